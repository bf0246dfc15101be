"""Searches that cluster similar terms and keep one term per cluster."""

import numpy as np

from fs_spark.feature_selection.search.pool import Pool, sort_by_score
from fs_spark.feature_selection.search.redundancy import compute_mutual_information, compute_pair_sums
from fs_spark.models import kmeans
from fs_spark.scores.arithmetic import compute_presence_entropy, safe_divide
from fs_spark.scores.association import compute_fisher_score
from fs_spark.scores.information import compute_information_gain
from fs_spark.utils.arrays import I64, BoolArray, FloatArray
from fs_spark.vectorization.matrices import CompactRows, Vectors, encode_one_hot, make_sparse, to_presence_matrix

_CLUSTERS_PER_FEATURE = 4
_KMEANS_ITERATIONS = 10
_MIN_SYMMETRICAL_UNCERTAINTY = 0.1
_MIN_CORRELATION = 0.3
_MAX_NEIGHBORHOOD_DOCUMENTS = 20_000


def select_by_cluster_ig(pool: Pool) -> list[int]:
    """K-means on the terms into up to 4k clusters; of the terms nearest the centres, the best by IG."""
    # K-means needs only the term columns' cosines, in which idf cancels.
    cosines = _to_cosines(compute_pair_sums(pool, use_counts=True).toarray())
    gain = compute_information_gain(pool.table)
    leaders = _find_leaders(cosines > 0.5, sort_by_score(gain))[: _CLUSTERS_PER_FEATURE * pool.k]
    similarity = cosines[:, leaders]
    for _ in range(_KMEANS_ITERATIONS):
        members = encode_one_hot(similarity.argmax(axis=1), len(leaders))
        sums = (members.T @ cosines).T
        similarity = safe_divide(sums, np.sqrt(members.multiply(sums).sum(axis=0)))
    return _take_top_k(_find_best_per_cluster(similarity.argmax(axis=1), similarity.max(axis=1)), gain, pool.k)


def select_by_fisher_cluster(pool: Pool) -> list[int]:
    """Average linkage on abs(Pearson), down to 0.3 or k groups; of each group's best term by Fisher, the best k."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    tf = pool.table.get_total("tf")
    products = compute_pair_sums(pool, use_counts=True).toarray()
    similarity = np.abs(_to_cosines(products - np.outer(tf, tf) / pool.table.n))
    tree = linkage(squareform(np.maximum(1 - similarity, 0), checks=False), "average")
    # Always merging down to k clusters would join unrelated terms, and give noise its own clusters.
    clusters = max(fcluster(tree, pool.k, "maxclust"), fcluster(tree, 1 - _MIN_CORRELATION, "distance"), key=np.max)
    scores = compute_fisher_score(pool.table)
    return _take_top_k(_find_best_per_cluster(clusters, scores), scores, pool.k)


def select_by_fsfc(pool: Pool) -> list[int]:
    """Leader clustering of the terms by symmetrical uncertainty; keep each cluster's most central term."""
    df, n = pool.table.df, pool.table.n
    joint_df = compute_pair_sums(pool).toarray()
    entropy = compute_presence_entropy(df, n)
    similarity = np.empty_like(joint_df)
    for term in range(pool.size):  # a row at a time, since the formula makes several temporary arrays
        information = compute_mutual_information(joint_df[term], df, df[term], n)
        similarity[term] = safe_divide(2 * information, entropy + entropy[term])
    leaders = _find_leaders(similarity >= _MIN_SYMMETRICAL_UNCERTAINTY, sort_by_score(similarity.mean(axis=1)))
    clusters = similarity[:, leaders].argmax(axis=1)
    centrality = (encode_one_hot(clusters, len(leaders)).T @ similarity)[clusters, np.arange(pool.size)]
    return list(_find_best_per_cluster(clusters, centrality)[: pool.k].tolist())


def select_by_neighborhood(pool: Pool) -> list[int]:
    """Add the term that most lowers the Davies-Bouldin index of clusters started from the classes."""
    # Squared scatter and separation are sums over terms, so all candidates are scored at once.
    block = pool.training_set.sample_documents(_MAX_NEIGHBORHOOD_DOCUMENTS, "neighbourhood")
    classes = pool.training_set.classes
    presence = to_presence_matrix(block)
    unit_weights = np.ones(pool.size)
    vectors = Vectors(presence, unit_weights[np.newaxis], cosine=True).to_matrix()
    centers = kmeans.compute_centers(vectors, block.labels.to_class_indices(classes).astype(np.uint32), len(classes))
    clusters = kmeans.assign_clusters(CompactRows.from_matrix(vectors), centers, unit_weights).clusters
    members = make_sparse(encode_one_hot(clusters, len(classes)).T)
    sizes = members.sum(axis=1)
    means = (members @ presence).toarray()[sizes > 0] / sizes[sizes > 0, np.newaxis]
    variances = means * (1 - means)
    squared_scatter = np.zeros((len(means), 1))
    squared_distances = np.zeros((len(means), len(means)))
    selected: list[int] = []
    while len(selected) < pool.k:
        scatter = np.sqrt(squared_scatter + variances)
        davies_bouldin = np.zeros(pool.size)
        for cluster in range(len(means)):
            distances = np.sqrt(squared_distances[cluster, :, np.newaxis] + (means[cluster] - means) ** 2 + 1e-6)
            overlap = (scatter[cluster] + scatter + 1e-3) / distances
            overlap[cluster] = 0
            davies_bouldin += overlap.max(axis=0) / len(means)
        davies_bouldin[selected] = np.inf
        term = int(davies_bouldin.round(10).argmin())
        selected.append(term)
        squared_scatter += variances[:, [term]]
        squared_distances += (means[:, [term]] - means[:, term]) ** 2
        pool.history.append((len(selected), float(davies_bouldin[term])))
    return selected


def _take_top_k(terms: I64, scores: FloatArray, k: int) -> list[int]:
    return list(terms[sort_by_score(scores[terms])][:k].tolist())


def _to_cosines(products: FloatArray) -> FloatArray:
    norms = np.sqrt(np.maximum(products.diagonal(), 0))
    return safe_divide(products, np.outer(norms, norms))


def _find_leaders(is_similar: BoolArray, order: I64) -> list[int]:
    """Leader clustering: in `order`, select each term that is similar to no earlier leader."""
    leaders = []
    is_covered = np.zeros(len(order), bool)
    for term in order.tolist():
        if not is_covered[term]:
            leaders.append(term)
            is_covered |= is_similar[term]
    return leaders


def _find_best_per_cluster(clusters: I64, scores: FloatArray) -> I64:
    """Return the best term of each cluster, in the filter's order."""
    order = sort_by_score(scores)
    return np.sort(order[np.unique(clusters[order], return_index=True)[1]])
