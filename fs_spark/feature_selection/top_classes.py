"""Finds each term's most correlated class from its (term, class) counts, with no work for the classes that lack it."""

import numpy as np
import pyarrow as pa

from fs_spark.counting.contingency import Contingency, iter_tiles
from fs_spark.counting.count_block import FIRST_CLASS, UNITS, CountBlock
from fs_spark.feature_selection.ranking import ROUNDING_MARGIN
from fs_spark.scores.association import compute_correlation
from fs_spark.utils.arrays import (
    I64,
    TEXT,
    BoolArray,
    FloatArray,
    enumerate_groups,
    find_indices,
    take_rows,
    to_arrow,
    to_strings,
)

CLASS_SHIFT = 40
_MIN_Z_SCORE = 3.29  # a two-sided p-value of 0.001


class _PairContingency(Contingency):
    """The tables of only the (term, class) pairs that have counts. Each array has one element per pair."""

    def __init__(self, block: CountBlock, terms: I64, df: FloatArray) -> None:
        starts = block.term_offsets[terms]
        pair_counts = block.term_offsets[terms + 1] - starts
        pairs = np.repeat(starts, pair_counts) + enumerate_groups(pair_counts)
        is_class = block.pairs.columns[pairs] >= FIRST_CLASS
        pairs = pairs[is_class]
        self.term_indices = np.repeat(np.arange(len(terms)), pair_counts)[is_class]  # indices in `terms`
        self.classes = block.pairs.columns[pairs].astype(np.int64) - FIRST_CLASS
        class_sizes = np.array([block.stats.classes[label] for label in block.classes], float)
        super().__init__(block, terms[self.term_indices], class_sizes[self.classes], {})
        self.df = df[self.terms]
        self._pairs = pairs

    def get_per_class(self, name: str) -> FloatArray:
        sums: FloatArray = self._block.pairs.sums[self._pairs, self._block.sums.index(name)] * float(UNITS[name])
        return sums


def add_class_columns(table: pa.Table, block: CountBlock, df: FloatArray, terms: I64, classes: I64 | None) -> pa.Table:
    """Add `top_label`, each term's most correlated class, and `class_df`, its df in `classes` or else in that class.

    For one ranking of three or more classes, `class_pairs` lists the classes that the term is significantly associated
    with, each as its index << `CLASS_SHIFT` | the term's df in it.
    """
    pair_counts, packed_pairs = np.zeros(len(terms), np.int64), np.zeros(0, np.int64)
    top_classes, class_df = np.zeros((2, len(terms)), np.int64)
    if block.classes and len(terms):
        distinct_terms, term_indices = np.unique(terms, return_inverse=True)
        pairs = _PairContingency(block, distinct_terms, df)
        correlations = compute_correlation(pairs)
        top_classes = _find_top_classes(block, distinct_terms, pairs, correlations)[term_indices]
        row_keys = term_indices << 32 | (top_classes if classes is None else classes)
        pair_rows = find_indices(to_arrow(row_keys), to_arrow(pairs.term_indices << 32 | pairs.classes))
        class_df = np.append(pairs.a, 0).astype(np.int64)[pair_rows]
        if classes is None and len(block.classes) > 2:
            significant = np.flatnonzero(correlations > _MIN_Z_SCORE)
            counts = np.bincount(pairs.term_indices[significant], minlength=len(distinct_terms))
            pair_counts = counts[term_indices]
            rows = significant[
                np.repeat((counts.cumsum() - counts)[term_indices], pair_counts) + enumerate_groups(pair_counts)
            ]
            packed_pairs = pairs.classes[rows] << CLASS_SHIFT | pairs.a[rows].astype(np.int64)
    labels = to_strings(block.classes) if block.classes else pa.nulls(1, TEXT)
    table = table.append_column("top_label", take_rows(labels, top_classes))
    pair_offsets = to_arrow(np.append(0, pair_counts.cumsum()))
    table = table.append_column("class_pairs", pa.LargeListArray.from_arrays(pair_offsets, to_arrow(packed_pairs)))
    return table.append_column("class_df", to_arrow(class_df))


def _find_top_classes(block: CountBlock, terms: I64, pairs: _PairContingency, correlations: FloatArray) -> I64:
    maxima = np.zeros(len(terms))
    np.maximum.at(maxima, pairs.term_indices, correlations)
    is_top = _is_tied(correlations, maxima[pairs.term_indices])
    top_classes = np.full(len(terms), len(block.classes))
    np.minimum.at(top_classes, pairs.term_indices[is_top], pairs.classes[is_top])
    # If no correlation is positive, as for a term in every document, a class that lacks the term can be the top one.
    for tile in iter_tiles(block, terms[maxima == 0]):
        correlations = compute_correlation(tile)
        top_classes[terms.searchsorted(tile.terms)] = _is_tied(correlations, correlations.max(axis=0)).argmax(axis=0)
    return top_classes


def _is_tied(correlations: FloatArray, maxima: FloatArray) -> BoolArray:
    return correlations >= maxima - np.abs(maxima) * ROUNDING_MARGIN
