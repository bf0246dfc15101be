"""Apply the cut-offs (k, share, threshold and error rates) to the candidates, and build the features table."""

import dataclasses
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.engine import Dataset
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.ranking import Ranking
from fs_spark.feature_selection.top_k import TopKCandidates
from fs_spark.utils.arrays import (
    I64,
    TEXT,
    FloatArray,
    enumerate_groups,
    filter_rows,
    repeat_string,
    take_rows,
    to_arrow,
    to_numpy,
    to_strings,
)

_BYTES_PER_TEST = 16


def build_features_table(top_k: TopKCandidates, options: SelectionOptions) -> pa.Table:
    tables = []
    for method in options.method:
        ranking = Ranking.from_method(method, options, top_k.stats)
        selected = _select_candidates(ranking, top_k)
        tables.append(to_features(selected, _compute_ranks(selected, options.per_class), ranking))
    return pa.concat_tables(tables)


def find_min_selected_scores(top_k: TopKCandidates, options: SelectionOptions) -> FloatArray:
    """Return the lowest selected score in each group of the first method, or -inf if the selection is not full."""
    ranking = Ranking.from_method(options.method[0], options, top_k.stats)
    selected = _select_candidates(ranking, top_k)
    groups = to_numpy(selected["group"])
    min_scores = np.full(ranking.group_count, np.inf)
    np.minimum.at(min_scores, groups, to_numpy(selected["score"]))
    min_group_size = np.bincount(groups, minlength=ranking.group_count).min()
    is_full = len(selected) == options.get_max_terms(0) and min_group_size >= len(selected) // ranking.group_count
    return min_scores if is_full else np.full(ranking.group_count, -np.inf)


def _select_candidates(ranking: Ranking, top_k: TopKCandidates) -> pa.Table:
    method = ranking.score.name
    table = top_k.candidates[method]
    max_terms = ranking.options.get_max_terms(top_k.eligible_counts[method])
    return filter_rows(table, _compute_ranks(table, ranking.options.per_class) <= max_terms) if max_terms else table


def to_features(selected: pa.Table, ranks: I64, ranking: Ranking) -> pa.Table:
    per_class = ranking.options.per_class
    classes = sorted(ranking.stats.classes)
    label = take_rows(to_strings(classes), to_numpy(selected["group"])) if per_class else pa.nulls(len(selected), TEXT)
    sizes = to_arrow(np.array([ranking.stats.classes[name] for name in classes], np.int64))
    columns = {
        "method": repeat_string(ranking.score.name, len(selected)),
        "label": label,
        "rank": to_arrow(ranks),
        **{name: selected[name] for name in ("term", "kind", "score", "df", "top_label")},
        "class_df": selected["class_df"] if classes else pa.nulls(len(selected), pa.int64()),
        "class_size": sizes.take(pc.index_in(label if per_class else selected["top_label"], to_strings(classes))),
        "documents": to_arrow(np.full(len(selected), ranking.stats.documents)),
    }
    return pa.table(columns)


def _compute_ranks(table: pa.Table, per_class: bool) -> I64:
    return 1 + (enumerate_groups(np.bincount(to_numpy(table["group"]))) if per_class else np.arange(len(table)))


def apply_cutoffs(shards: Dataset[TopKCandidates], options: SelectionOptions) -> Dataset[TopKCandidates]:
    """Filter the persisted `shards` by the threshold and the error rate. Each group is one family of tests."""
    eligible = shards.map(lambda shard: shard.eligible_counts).sum()
    max_p_values = {method: _find_max_p_values(shards, options, method, eligible[method]) for method in options.method}

    def filter_shard(shard: TopKCandidates) -> TopKCandidates:
        candidates = {}
        for method, table in shard.candidates.items():
            keep_mask = to_numpy(table["score"]) > (-np.inf if options.threshold is None else options.threshold)
            if options.error_rate:
                groups, p_values = _compute_p_values(shard, options, method)
                keep_mask &= p_values <= max_p_values[method].take(groups, mode="clip")
            candidates[method] = filter_rows(table, keep_mask)
        return dataclasses.replace(shard, candidates=candidates)

    return shards.map(filter_shard)


def _find_max_p_values(shards: Dataset[TopKCandidates], options: SelectionOptions, method: str, m: int) -> FloatArray:
    """Return the largest p-value that passes among `m` tests: one for all groups, or with --fdr one per group."""
    kind, alpha = options.error_rate or ("fpr", 1.0)
    if kind != "fdr":
        return np.array([alpha if kind == "fpr" else alpha / max(m, 1)])
    group_count = shards.map(lambda shard: Ranking.from_method(method, options, shard.stats).group_count).reduce(max)
    persisted = shards.map(lambda shard: _compute_p_values(shard, options, method)).persist()
    tests = persisted.prepare_for_iteration(_BYTES_PER_TEST * m * group_count)
    # The Benjamini-Hochberg rank is the largest r with r p-values <= alpha r / m. This iteration never skips it.
    ranks = np.full(group_count, m)
    while True:
        max_p_values: FloatArray = alpha * ranks / max(m, 1)
        passing_counts = tests.map(functools.partial(_count_passing, max_p_values=max_p_values)).sum()
        if (passing_counts == ranks).all():
            persisted.unpersist()
            return max_p_values
        ranks = passing_counts


def _compute_p_values(shard: TopKCandidates, options: SelectionOptions, method: str) -> tuple[I64, FloatArray]:
    table = shard.candidates[method]
    ranking = Ranking.from_method(method, options, shard.stats)
    return to_numpy(table["group"]), ranking.compute_p_values(to_numpy(table["score"]))


def _count_passing(tests: tuple[I64, FloatArray], max_p_values: FloatArray) -> I64:
    groups, p_values = tests
    return np.bincount(groups[p_values <= max_p_values[groups]], minlength=len(max_p_values))
