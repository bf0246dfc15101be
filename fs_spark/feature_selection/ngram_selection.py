"""Selects features from a corpus whose n-grams are too many to count, once or for each fold.

A rare term cannot score high. So selection estimates a minimum document frequency, selects among the terms above it,
and verifies that no rarer term could have been selected. If one could, it lowers the minimum and selects again.

For a classifier on a large corpus, candidates are selected on a sample instead, and then counted in the whole corpus.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.contingency import sum_term_totals
from fs_spark.counting.corpus import NgramSketch, TextSample, TokenizedCorpus
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.fold_counts import iter_training_counts
from fs_spark.counting.passes import count_terms_by_class, shuffle_counts
from fs_spark.engine.dataset import Broadcast, Dataset
from fs_spark.feature_selection.candidates import make_sample_options, select_candidates
from fs_spark.feature_selection.cutoffs import find_min_selected_scores
from fs_spark.feature_selection.filtering import Selection
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.scores import SCORES
from fs_spark.utils.arrays import to_numpy
from fs_spark.vectorization.training_set import FitContext

MAX_DEFAULT_K = 200_000
_MIN_DEFAULT_K = 50_000
_DEFAULT_K_WITH_SAMPLE = 100_000  # A sample has too few occurrences of rarer terms to rank them.
_MIN_DOCUMENTS_FOR_LARGER_K = 5_000
_MAX_DEFAULT_COEFFICIENTS = 3_000_000
_CANDIDATES_PER_FEATURE = 16
_MIN_USEFUL_DF = 3
_ROUNDING_FACTOR = 1 + 1e-9


class FoldSelections(NamedTuple):
    selections: list[Selection]
    corpus: TokenizedCorpus  # the smallest one that has all documents and all selected terms
    k: int | None  # after any scaling
    sample: TextSample | None = None  # with all its terms, if one was drawn


def select_for_folds(
    selector: FeatureSelector,
    corpus: TokenizedCorpus,
    test_folds: Sequence[int],
    context: FitContext,
    may_sample: bool,
    scales_k: bool,
) -> FoldSelections:
    """Select on the training documents of each of `test_folds`, or if there are none, once on all documents.

    With `scales_k`, the corpus's size determines k.
    """
    options = selector.options
    has_other_cutoff = options.threshold is not None or options.error_rate or options.share or options.max_df
    is_plain_top_k = not (has_other_cutoff or options.per_class or selector.search.search or selector.term_lists)
    has_upper_bound = SCORES[options.method[0]].upper_bound and options.aggregate in ("max", "round-robin")
    may_prune = is_plain_top_k and has_upper_bound
    sample = corpus.draw_sample(context.seed) if may_sample and may_prune else None
    if scales_k:
        k = _choose_default_k(corpus, sample)
        selector = dataclasses.replace(selector, options=dataclasses.replace(options, k=k))
    if sample and (result := _select_through_sample(selector, corpus, sample, test_folds)):
        return result
    sketch = corpus.sketch_ngrams() if may_prune else None
    if sketch and (result := _select_frequent_first(selector, sketch, test_folds)):
        return result
    parts = [corpus.select_split(held_out=False, fold=fold) for fold in test_folds] or [corpus]
    return FoldSelections([selector.select(part, context) for part in parts], corpus, selector.options.k)


def _choose_default_k(corpus: TokenizedCorpus, sample: TextSample | None) -> int:
    stats = sample.stats if sample else corpus.count_split_sizes()[0]
    if stats.documents < _MIN_DOCUMENTS_FOR_LARGER_K:
        return _MIN_DEFAULT_K
    k = _DEFAULT_K_WITH_SAMPLE if sample else MAX_DEFAULT_K
    return max(_MIN_DEFAULT_K, min(k, _MAX_DEFAULT_COEFFICIENTS // max(len(stats.classes), 1)))


def _select_through_sample(
    selector: FeatureSelector, corpus: TokenizedCorpus, sample: TextSample, test_folds: Sequence[int]
) -> FoldSelections | None:
    """Return None if the candidates do not supply k features."""
    options = make_sample_options(selector.options, sample.stats.documents, sample.uniform_cutoff / 2**64)
    k = selector.options.get_max_terms(0) or 0
    # Each fold has its own candidates, so that its held-out labels choose none of its features.
    candidates = [select_candidates(shards, options) for shards in _iter_counts(options, sample.corpus, test_folds)]
    if min(map(len, candidates)) < k:
        return None
    reduced_corpus = corpus.persist_terms(pc.unique(pa.concat_arrays(candidates)))
    selections = _select_by_counts(selector, reduced_corpus, test_folds, candidates if len(candidates) > 1 else ())
    if any(len(selection.features) < k for selection in selections):
        reduced_corpus.blocks.unpersist()
        return None
    return FoldSelections(selections, reduced_corpus, selector.options.k, sample)


def _select_frequent_first(
    selector: FeatureSelector, sketch: NgramSketch, test_folds: Sequence[int]
) -> FoldSelections | None:
    """Return None if too few n-grams are rare enough to be dropped."""
    candidate_count = min(_CANDIDATES_PER_FEATURE * (selector.options.get_max_terms(0) or 0), len(sketch.counts) // 2)
    min_df = int(np.partition(sketch.counts, -candidate_count)[-candidate_count])
    while min_df >= _MIN_USEFUL_DF:
        pruned_corpus = sketch.drop_rare_ngrams(min_df)
        selections = _select_by_counts(selector, pruned_corpus, test_folds)
        safe_min_df = min(_find_safe_min_df(selection, selector, min_df) for selection in selections)
        if safe_min_df == min_df:
            corpus = pruned_corpus if sketch.is_persisted else sketch.corpus
            return FoldSelections(selections, corpus, selector.options.k)
        pruned_corpus.blocks.unpersist()
        min_df = safe_min_df
    return None


def _select_by_counts(
    selector: FeatureSelector, corpus: TokenizedCorpus, test_folds: Sequence[int], candidates: Sequence[pa.Array] = ()
) -> list[Selection]:
    return [
        dataclasses.replace(selector.select_from_counts(shards, corpus.validate_classes), has_all_terms=False)
        for shards in _iter_counts(selector.options, corpus, test_folds, candidates)
    ]


def _iter_counts(
    options: SelectionOptions, corpus: TokenizedCorpus, test_folds: Sequence[int], candidates: Sequence[pa.Array] = ()
) -> Iterator[Dataset[CountBlock]]:
    """Count `corpus` once, and yield each fold's training counts. `candidates`, if set, limits each fold's terms."""
    if test_folds:
        fold_shards = iter_training_counts(corpus, test_folds, options.sums)
    else:
        counts = count_terms_by_class(corpus.blocks, options.sums, record_texts=True)
        fold_shards = iter([shuffle_counts(counts, corpus.shard_count)])
    for index, all_shards in enumerate(fold_shards):
        keys = all_shards.engine.broadcast(candidates[index]) if candidates else None
        # Selection may make several passes, and most terms are too rare to be eligible.
        shards = all_shards.map(functools.partial(_keep_eligible_terms, options, keys)).persist()
        yield shards
        shards.unpersist()


def _keep_eligible_terms(options: SelectionOptions, keys: Broadcast[pa.Array] | None, block: CountBlock) -> CountBlock:
    keep_mask = sum_term_totals(block) >= options.get_df_range(options.method[0], block.stats.documents)[0]
    if keys:
        keep_mask &= to_numpy(pc.is_in(block.keys, keys.value))
    return block.filter_terms(keep_mask)


def _find_safe_min_df(selection: Selection, selector: FeatureSelector, min_df: int) -> int:
    """Return the lowest df at which a term could outscore a selected one, or `min_df` if that is lower."""
    stats = selection.top_k.stats
    upper_bound = SCORES[selector.options.method[0]].upper_bound
    assert upper_bound
    class_sizes = np.array([size for _, size in sorted(stats.classes.items())], float)
    min_scores = find_min_selected_scores(selection.top_k, selector.options)
    for df in range(1, min(min_df, stats.documents)):
        if (upper_bound(df, class_sizes, stats.documents) * _ROUNDING_FACTOR >= min_scores).any():
            return df
    return min_df
