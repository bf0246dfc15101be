"""The clustering algorithms, their options, and the choice of the number of clusters."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fs_spark.clustering.space import Clustering, ClusterSpace
from fs_spark.feature_selection.options import parse_df_bound, parse_method_name
from fs_spark.models import kmeans
from fs_spark.scores import SCORES
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils.arrays import I64, BoolArray, FloatArray
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, choice_parser, float_parser, int_parser, option
from fs_spark.vectorization.matrices import make_sparse, normalize_rows

AUTO = "auto"
_SELECTED_FRACTION = 0.05
_TCFS_ROUNDS = 20
_ENSEMBLE_ROUNDS = 10
_DROP_FRACTION = 0.1  # of the remaining terms, in each round of `iterative`
_LINKAGE_SAMPLE_SIZE = 5_000
_MIN_GROUP_FRACTION = 0.2  # of the mean size
_MAX_AUTO_CLUSTERS = 30
_KNEE_SAMPLE_SIZE = 3_000
_KNEE_RESTARTS = 4
_MIN_KNEE_HEIGHT = 0.1


def _parse_cluster_count(value: int | str) -> int | str:
    try:
        return AUTO if str(value).strip().lower() == AUTO else int_parser(2, 1_000)(value)
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


@dataclasses.dataclass(frozen=True)
class ClusterOptions(Options):
    title = "clustering"

    clusters: Any = option(None, "number of clusters, or auto", _parse_cluster_count, "N")
    algorithm: str = option(
        "kmeans", "kmeans, tcfs, iterative, ensemble, hierarchical", lambda key: choice_parser(ALGORITHMS)(key), "NAME"
    )
    method: str | None = option(
        None,
        "the score that selects terms: before clustering if it is unsupervised, as ts and tc; otherwise during tcfs, "
        "iterative and ensemble, and after the others (default: chir)",
        parse_method_name,
        "NAME",
    )
    k: int | None = option(None, f"terms to select (default: {_SELECTED_FRACTION:.0%} of them)", int_parser(1), "N")
    min_df: int | float = option(2, "minimum document frequency of a term", parse_df_bound, "N")
    max_df: int | float | None = option(
        None, "maximum document frequency, or a fraction such as 0.8", parse_df_bound, "N"
    )
    damping: float = option(0.5, "for tcfs: the factor that scales unselected terms", float_parser(0, 1), "F")
    rounds: int | None = option(
        None,
        f"maximum rounds of tcfs (default: {_TCFS_ROUNDS}), or rounds of ensemble (default: {_ENSEMBLE_ROUNDS})",
        int_parser(1, 1_000),
        "N",
    )
    restarts: int = option(10, "random initializations, of which the best is used", int_parser(1, 1_000), "N")
    start: str = option(
        "lsa", "initialization space: lsa, or random for the original vectors", choice_parser(["lsa", "random"]), "HOW"
    )

    def __post_init__(self) -> None:
        if self.clusters is None:
            raise UserError("Say how many clusters to find, with --clusters N or --clusters auto.")
        if self.method == "cwfs":
            raise UserError("cwfs needs a new pass whenever classes change, so it cannot guide clustering. Use chir.")

    @property
    def preselects_terms(self) -> bool:
        return self.method is not None and not SCORES[self.method].supervised

    @property
    def supervised_method(self) -> str:
        return "chir" if self.preselects_terms else self.method or "chir"

    def choose_k(self, term_count: int) -> int:
        explicit_k = None if self.preselects_terms else self.k
        return min(term_count, explicit_k or max(math.ceil(_SELECTED_FRACTION * term_count), 100))


def run_kmeans(space: ClusterSpace, options: ClusterOptions, term_scales: FloatArray | None = None) -> Clustering:
    term_scales = np.ones(space.term_count) if term_scales is None else term_scales
    return space.run_kmeans(space.init_centers(options.clusters, term_scales, options.restarts, options.start == "lsa"))


def run_tcfs(space: ClusterSpace, options: ClusterOptions) -> Clustering:
    clustering = run_kmeans(space, options)
    max_rounds = options.rounds or _TCFS_ROUNDS
    for _ in range(max_rounds):
        previous = clustering
        is_selected = _mask_top_k(
            space.score_terms(previous, options.supervised_method), options.choose_k(space.term_count)
        )
        term_scales = np.where(is_selected, 1, options.damping)
        # Damping applies to the original vectors, so the previous round's scales are removed first.
        centers = normalize_rows(previous.centers / previous.term_scales * term_scales)
        clustering = space.run_kmeans(Clustering(centers, term_scales), max_iterations=1)
        if np.allclose(clustering.centers, previous.centers, atol=1e-9):
            return clustering
    space.training_set.context.add_note(f"TCFS had not converged when it stopped at --rounds {max_rounds}.")
    return clustering


def run_iterative(space: ClusterSpace, options: ClusterOptions) -> Clustering:
    clustering = run_kmeans(space, options)
    k = options.choose_k(space.term_count)
    while (remaining_count := int(clustering.term_scales.sum())) > k:
        scores = np.nan_to_num(space.score_terms(clustering, options.supervised_method))
        scores = np.where(clustering.term_scales > 0, scores, -np.inf)
        is_selected = _mask_top_k(scores, max(k, int(remaining_count * (1 - _DROP_FRACTION))))
        clustering = space.run_kmeans(Clustering(clustering.centers, is_selected.astype(float)))
    return clustering


def run_ensemble(space: ClusterSpace, options: ClusterOptions) -> Clustering:
    rng = np.random.default_rng(space.training_set.context.seed)
    unit_scales = np.ones(space.term_count)
    vectors = space.vectorize_sample(unit_scales)
    score_sums = np.zeros(space.term_count)
    for _ in range(options.rounds or _ENSEMBLE_ROUNDS):
        cluster_count = int(rng.integers(max(2, options.clusters // 2), 2 * options.clusters + 1))
        centers = vectors[rng.choice(vectors.shape[0], min(cluster_count, vectors.shape[0]), replace=False)].toarray()
        clustering = space.run_kmeans(Clustering(centers, unit_scales))
        score_sums += np.nan_to_num(space.score_terms(clustering, options.supervised_method), neginf=0)
    return run_kmeans(space, options, _mask_top_k(score_sums, options.choose_k(space.term_count)).astype(float))


def run_hierarchical(space: ClusterSpace, options: ClusterOptions) -> Clustering:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    vectors = space.vectorize_sample(np.ones(space.term_count))[:_LINKAGE_SAMPLE_SIZE]
    vectors = vectors[np.flatnonzero(np.diff(vectors.indptr))]
    note = f"The hierarchy was built on {vectors.shape[0]:,} documents; each document then joined the nearest group."
    space.training_set.context.add_note(note)
    lsa_vectors = space.project_to_lsa(vectors)
    tree = linkage(squareform(np.maximum(1 - lsa_vectors @ lsa_vectors.T, 0), checks=False), "average")
    # Outliers merge last, so k groups would be one group and k - 1 outliers. Cut lower until k groups are large enough.
    for group_count in range(options.clusters, max(len(lsa_vectors) // 10, options.clusters) + 1):
        assignments = fcluster(tree, group_count, "maxclust") - 1
        sizes = np.bincount(assignments, minlength=group_count)
        if np.count_nonzero(sizes >= _MIN_GROUP_FRACTION * len(lsa_vectors) / options.clusters) >= options.clusters:
            break
    largest_groups = np.argsort(-sizes, kind="stable")[: options.clusters]
    return Clustering(
        kmeans.compute_centers(vectors, assignments, group_count)[largest_groups], np.ones(space.term_count)
    )


def _mask_top_k(scores: FloatArray, k: int) -> BoolArray:
    """Return a mask of the `k` best terms. A tie selects the lower index, which is the more frequent term."""
    mask = np.zeros(len(scores), bool)
    mask[np.argsort(-scores, kind="stable")[:k]] = True
    return mask


class Algorithm(NamedTuple):
    run: Callable[[ClusterSpace, ClusterOptions], Clustering]
    explanation: str
    selects_terms: bool = True  # whether the selected terms determine the clusters


ALGORITHMS: dict[str, Algorithm] = {
    "kmeans": Algorithm(run_kmeans, "spherical k-means, from the best of several initializations", selects_terms=False),
    "tcfs": Algorithm(
        run_tcfs, "k-means, then repeat: damp the terms outside the top k and reassign (Li, Luo and Chung 2008)"
    ),
    "iterative": Algorithm(
        run_iterative, "k-means, then repeat: drop the worst 10% of terms, refit (Liu, Liu, Chen and Ma 2003)"
    ),
    "ensemble": Algorithm(
        run_ensemble, "select by the scores summed over --rounds random clusterings, then k-means (Liu, Wu and Chen)"
    ),
    "hierarchical": Algorithm(
        run_hierarchical,
        f"average linkage on LSA vectors of up to {_LINKAGE_SAMPLE_SIZE:,} documents",
        selects_terms=False,
    ),
}


def find_knee(vectors: FloatArray, seed: int, is_centered: bool) -> int:
    """Return the k at the knee of the k-means objective: furthest above the chord from the first k to the last.

    On real text the objective grows about as ln k, and this gives a small k. If it clearly exceeds ln k and then levels
    off, that knee is used. Davies-Bouldin and the silhouette keep improving with k, so they cannot choose it.
    Centered vectors have no meaningful objective at k = 1, so for them k starts at 2.
    """
    rows = make_sparse(vectors[:_KNEE_SAMPLE_SIZE])
    rng = np.random.default_rng(seed)
    k_values = np.arange(2 if is_centered else 1, int(np.clip(rows.shape[0] // 2, 3, _MAX_AUTO_CLUSTERS)) + 1)
    gains = _rescale_to_unit(np.array([kmeans.fit_centers(rows, k, _KNEE_RESTARTS, rng)[1] for k in k_values.tolist()]))
    heights = gains - _rescale_to_unit(np.log(k_values))
    heights = heights if heights.max() > _MIN_KNEE_HEIGHT else gains - _rescale_to_unit(k_values)
    return int(k_values[k_values > 1][np.argmax(heights[k_values > 1].round(6))])


def _rescale_to_unit(values: FloatArray | I64) -> FloatArray:
    return safe_divide((values - values[0]).astype(float), float(values[-1] - values[0]))
