"""Measures clustering quality against the number of selected terms."""

import dataclasses
import math
from typing import Any

import pyarrow as pa

from fs_spark.clustering.algorithms import ClusterOptions
from fs_spark.clustering.clusters import fit_clusters
from fs_spark.counting.corpus import TextCorpus
from fs_spark.documents.stats import NO_FEATURE_REASON, CorpusStats
from fs_spark.feature_selection.options import DEFAULT_MIN_DF
from fs_spark.scores import SCORES
from fs_spark.training.grid_results import BASELINE
from fs_spark.training.grid_search import ComparisonOptions
from fs_spark.vectorization.training_set import FitContext

_TERM_FRACTIONS = (0.02, 0.05, 0.1, 0.25, 0.5)
_METRICS = ("cohesiveness", "davies_bouldin", "f_measure", "purity", "nmi")
_SCHEMA = pa.schema(
    {"method": pa.string(), "algorithm": pa.string(), "share": pa.float64(), "k": pa.int64(), "featureless": pa.int64()}
    | dict.fromkeys(_METRICS, pa.float64())
)


def compare_clusterings(
    texts: TextCorpus, options: ComparisonOptions, context: FitContext
) -> tuple[pa.Table, CorpusStats]:
    """An unsupervised score selects before k-means. A supervised one guides TCFS, with the clusters as classes."""
    texts = (texts if texts.can_reread else texts.persist_texts()).prepare_for_iteration()
    base_options = ClusterOptions(options.clusters, min_df=options.min_df or DEFAULT_MIN_DF, max_df=options.max_df)
    baseline, stats, term_count = _evaluate_clustering(texts, base_options, context.make_silent())
    rows = [{"method": BASELINE, "share": 1.0, "k": term_count, **baseline}]
    k_values = options.k or [max(math.ceil(fraction * term_count), 5) for fraction in _TERM_FRACTIONS]
    for method in options.method:
        algorithm = "tcfs" if SCORES[method].supervised else "kmeans"
        for k in sorted({min(k, term_count) for k in k_values}):
            trial_options = dataclasses.replace(base_options, method=method, algorithm=algorithm, k=k)
            with context.stage("Clustering"):
                metrics, *_ = _evaluate_clustering(texts, trial_options, context.make_silent())
            rows.append({"method": method, "share": k / term_count, "k": k, **metrics})
    return pa.Table.from_pylist(rows, _SCHEMA), stats


def _evaluate_clustering(
    texts: TextCorpus, options: ClusterOptions, context: FitContext
) -> tuple[dict[str, Any], CorpusStats, int]:
    result = fit_clusters(texts, options, None, context, lsa_only=True)
    totals = result.assignments.map(lambda part: part[1]).sum()
    result.unpersist()
    row = {
        "algorithm": options.algorithm,
        "featureless": totals.stats.flagged[NO_FEATURE_REASON],
        **result.compute_metrics(totals),
    }
    return row, totals.stats, len(result.model.encoder.keys)
