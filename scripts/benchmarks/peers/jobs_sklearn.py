"""Peer jobs implemented with scikit-learn and rjieba, tokenizing in parallel. The third argument is the job name."""

import sys
from itertools import pairwise
from typing import Any

import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import extract_ngrams, get_path_arguments, is_term, read_corpus, tokenize_text
from counting import count_terms
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import RFE, SelectKBest, chi2, f_classif
from sklearn.metrics import normalized_mutual_info_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

corpus, output_path = get_path_arguments()
labels, texts = read_corpus(corpus)


def compute_presence_chi2(counts: Any, labels: Any) -> Any:
    return chi2(counts > 0, labels)


def count_words(min_df: int = 2) -> tuple[Any, Any]:
    counts, terms = count_terms(texts, tokenize_text, min_df)
    keep_mask = np.array([bool(is_term(term)) for term in terms])
    return counts[:, keep_mask], terms[keep_mask]


def build_pipeline(k: int, *final_steps: Any) -> Any:
    return make_pipeline(SelectKBest(compute_presence_chi2, k=k), TfidfTransformer(sublinear_tf=True), *final_steps)


def compute_tfidf(counts: Any, max_terms: int) -> Any:
    frequent_columns = np.sort(np.argsort(-counts.getnnz(axis=0))[:max_terms])
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, frequent_columns])


def write_vectors(vectors: Any) -> None:
    columns = {name: pa.ListArray.from_arrays(vectors.indptr, getattr(vectors, name)) for name in ("indices", "data")}
    pq.write_table(pa.table(columns), output_path)


def run_keywords() -> None:
    counts, terms = count_words(min_df=1)
    scores = counts.data * np.log(len(texts) / counts.getnnz(axis=0))[counts.indices]
    top_indices = np.concatenate(
        [start + np.argsort(-scores[start:end])[:10] for start, end in pairwise(counts.indptr)]
    )
    pq.write_table(pa.table({"term": terms[counts.indices[top_indices]], "score": scores[top_indices]}), output_path)


def run_vectorize() -> None:
    write_vectors(build_pipeline(1_000).fit_transform(count_words()[0], labels))


def run_train_on_ngrams() -> None:
    counts, terms = count_terms(texts, extract_ngrams)
    model = build_pipeline(50_000, LinearSVC()).fit(counts, labels)
    joblib.dump((terms[model[0].get_support()], model[1:]), output_path)


def run_evaluate() -> None:
    """Cross-validate fs-spark's default grid, all terms and its default pipeline, tokenizing once for all folds."""
    from sklearn.model_selection import GridSearchCV

    score_functions = [
        compute_presence_chi2,
        f_classif,
        lambda counts, _: counts.getnnz(axis=0),
        lambda counts, _: counts.sum(axis=0).A1,
    ]
    steps = [("select", SelectKBest()), ("weight", TfidfTransformer(sublinear_tf=True)), ("svm", LinearSVC(C=0.5))]
    word_grid = [
        {"select__score_func": score_functions, "select__k": [100, 300, 1_000, 3_000, 10_000]},
        {"select": ["passthrough"]},
    ]
    ngram_grid = {"select__score_func": [compute_presence_chi2], "select__k": [50_000]}
    searches = (
        GridSearchCV(Pipeline(steps), grid, scoring="f1_macro", cv=5, n_jobs=-1, refit=False).fit(counts, labels)
        for grid, counts in ((word_grid, count_words()[0]), (ngram_grid, count_terms(texts, extract_ngrams)[0]))
    )
    print(f"result: macro-F1 {max(search.cv_results_['mean_test_score'].max() for search in searches):.1%}")


def run_cluster() -> None:
    """Match fs-spark: remove stop words, run 10 restarts on a sample in 100 LSA dimensions, then fit all vectors."""
    import stopwordsiso
    from sklearn.cluster import KMeans
    from sklearn.decomposition import TruncatedSVD
    from sklearn.preprocessing import normalize

    counts, terms = count_words()
    stop_words = stopwordsiso.stopwords(["zh", "en"])
    vectors = compute_tfidf(counts[:, [term not in stop_words for term in terms]], 100_000).astype(np.float32)
    sample = vectors[np.random.default_rng(0).permutation(vectors.shape[0])[:20_000]]
    lsa_vectors = normalize(TruncatedSVD(100, random_state=0).fit_transform(sample))
    sample_assignments = KMeans(9, n_init=10, random_state=0).fit_predict(lsa_vectors)
    centroids = np.vstack([sample[sample_assignments == cluster_id].mean(axis=0).A1 for cluster_id in range(9)])
    assignments = KMeans(9, init=centroids, max_iter=50).fit_predict(vectors)
    pq.write_table(pa.table({"cluster": assignments}), output_path)
    print(f"result: NMI {normalized_mutual_info_score(labels, assignments):.1%}")


def run_lsa() -> None:
    from scipy.sparse import csr_array
    from sklearn.decomposition import TruncatedSVD

    write_vectors(csr_array(TruncatedSVD(100, random_state=0).fit_transform(compute_tfidf(count_words()[0], 20_000))))


def run_rfe() -> None:
    # step=56 gives 35 iterations, the same number as eliminating 10% of the remaining features per iteration.
    build_pipeline(2_000, RFE(LinearSVC(C=0.5), n_features_to_select=50, step=56)).fit(count_words()[0], labels)


def run_mrmr() -> None:
    import pandas as pd
    from mrmr import mrmr_classif

    candidate_matrix = SelectKBest(chi2, k=5_000).fit_transform(count_words()[0].sign(), labels)
    mrmr_classif(pd.DataFrame(candidate_matrix.toarray()), pd.Series(labels), 500, show_progress=False)


JOBS = {
    "keywords": run_keywords,
    "vectorize": run_vectorize,
    "train_on_ngrams": run_train_on_ngrams,
    "evaluate": run_evaluate,
    "cluster": run_cluster,
    "lsa": run_lsa,
    "rfe": run_rfe,
    "mrmr": run_mrmr,
}

JOBS[sys.argv[3]]()
