"""Term-class sums, and `CountBlock`, which packs the sums of many terms into the arrays that Spark shuffles."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.native import inlined, kernel, prefetch
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import (
    I64,
    U32,
    BoolArray,
    I64Matrix,
    RaggedArray,
    U32Matrix,
    enumerate_groups,
    filter_rows,
    take_rows,
    to_offsets,
    to_strings,
)
from fs_spark.utils.grouping import dictionary_encode, group_indices, hash_partition

# With x the term's count in a document, L the document's tokens and U its distinct terms. Ratios and logarithms are in
# fixed point, with these units, so that sums are exact in any order.
_LOG_UNIT, _RATIO_UNIT = 2.0**-24, 2.0**-32
UNITS = {
    "docs": 1.0,  # 1
    "tf": 1.0,  # x
    "tf_squared": 1.0,  # x^2
    "tf_log": _LOG_UNIT,  # x ln x
    "share": _RATIO_UNIT,  # x / L
    "density": _RATIO_UNIT,  # x / (L + U)
    "density_squared": _RATIO_UNIT,
}
ALL_SUMS = tuple(UNITS)
# Two columns precede the classes. A document with j labels is also counted j - 1 times as surplus, so a term's
# total is always unlabelled + classes - surplus, and a corpus with one label a document stores neither.
UNLABELLED, SURPLUS, FIRST_CLASS = range(3)
_PREFETCH_DISTANCE = 16
# While a class is summed, a term has its last document plus 1, and its document count or later its pair's index.
_STAMP, _VALUE = range(2)


class TermClassSums(NamedTuple):
    """The (term, column) pairs that occur, and a row of sums for each."""

    terms: U32
    columns: U32
    sums: I64Matrix


class _SumIndices(NamedTuple):
    """The index of each optional sum in a row, or 0 if it is not requested."""

    tf: int
    tf_squared: int
    tf_log: int
    share: int
    density: int
    density_squared: int


def _allocate_sums(pair_count: int, sum_count: int) -> TermClassSums:
    """Allocate one extra pair, because the kernels write an entry before they know whether it is new."""
    size = pair_count + 1
    return TermClassSums(np.empty(size, np.uint32), np.empty(size, np.uint32), np.zeros((size, sum_count), np.int64))


def order_sum_names(sums: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in ALL_SUMS if name == "docs" or name in sums)


def _group_documents_by_column(labels: Labels, classes: Sequence[str]) -> RaggedArray:
    column_ids = {label: column for column, label in enumerate(classes, FIRST_CLASS)}
    column_sets = [
        [column_ids.get(label, UNLABELLED) for label in names] + [SURPLUS] * (len(names) - 1) or [UNLABELLED]
        for names in labels.sets
    ]
    set_sizes = np.array([len(columns) for columns in column_sets], np.int64)
    column_counts = set_sizes[labels.codes]
    flat_sets = np.array([column for columns in column_sets for column in columns], np.uint32)
    columns = flat_sets[np.repeat(to_offsets(set_sizes)[labels.codes], column_counts) + enumerate_groups(column_counts)]
    positions, offsets = group_indices(columns, FIRST_CLASS + len(classes))
    return RaggedArray(np.repeat(np.arange(len(labels.codes)), column_counts)[positions].astype(np.uint32), offsets)


@kernel
def _sum_counts(
    doc_terms: DocTermCounts, members: RaggedArray, indices: _SumIndices, by_term: U32Matrix, pairs: TermClassSums
) -> int:
    """Sum one class at a time. `by_term` is all zeros between classes.

    A document is counted once for a term that it lists several times, so "docs" alone needs no `doc_terms.counts`.
    """
    size = 0
    for column in range(len(members.offsets) - 1):
        first_pair = size
        rows = members.values[members.offsets[column] : members.offsets[column + 1]]
        for row in rows:
            stamp = np.uint32(row + 1)
            for entry in range(np.uint64(doc_terms.offsets[row]), np.uint64(doc_terms.offsets[row + 1])):
                term = doc_terms.terms[entry]
                last_stamp = by_term[term, _STAMP]
                by_term[term, _STAMP] = stamp
                by_term[term, _VALUE] += last_stamp != stamp
                if not last_stamp:
                    pairs.terms[size] = term
                    size += 1
        for pair in range(first_pair, size):
            term = pairs.terms[pair]
            pairs.columns[pair], pairs.sums[pair, 0] = column, by_term[term, _VALUE]
            by_term[term, _VALUE] = pair
        if pairs.sums.shape[1] > 1:
            for row in rows:
                _add_frequencies(
                    doc_terms, doc_terms.offsets[row], doc_terms.offsets[row + 1], indices, by_term, pairs.sums
                )
        for pair in range(first_pair, size):
            by_term[pairs.terms[pair], _STAMP] = by_term[pairs.terms[pair], _VALUE] = 0
    return size


@inlined
def _add_frequencies(
    doc_terms: DocTermCounts, start: int, end: int, indices: _SumIndices, by_term: U32Matrix, sums: I64Matrix
) -> None:
    length = 0
    for entry in range(start, end):
        length += doc_terms.counts[entry]
    per_token, per_size = 1.0 / max(length, 1), 1.0 / max(length + end - start, 1)
    for entry in range(start, end):
        pair, x = by_term[doc_terms.terms[entry], _VALUE], np.int64(doc_terms.counts[entry])
        if indices.tf:
            sums[pair, indices.tf] += x
        if indices.tf_squared:
            sums[pair, indices.tf_squared] += x * x
        if indices.tf_log and x > 1:
            sums[pair, indices.tf_log] += np.int64(x * math.log(x) / _LOG_UNIT + 0.5)
        if indices.share:
            sums[pair, indices.share] += np.int64(x * per_token / _RATIO_UNIT + 0.5)
        if indices.density:
            sums[pair, indices.density] += np.int64(x * per_size / _RATIO_UNIT + 0.5)
        if indices.density_squared:
            sums[pair, indices.density_squared] += np.int64(x * per_size * x * per_size / _RATIO_UNIT + 0.5)


@dataclasses.dataclass(frozen=True)
class CountBlock:
    """Term-class sums with their own term keys and class names, so blocks merge with no first pass for labels."""

    keys: pa.Array
    classes: Sequence[str]
    sums: tuple[str, ...]
    pairs: TermClassSums
    stats: CorpusStats
    seen_texts: SeenTexts = dataclasses.field(default_factory=SeenTexts)  # Shards each hold a part of it.

    @classmethod
    def from_block(cls, block: DocumentBlock, sums: tuple[str, ...], record_texts: bool = False) -> "CountBlock":
        classes = sorted(block.labels.count_classes())
        members = _group_documents_by_column(block.labels, classes)
        entry_count = int(np.diff(block.doc_terms.offsets)[members.values].sum())
        pairs = _allocate_sums(min(entry_count, len(block.keys) * (FIRST_CLASS + len(classes))), len(sums))
        indices = _SumIndices(*(sums.index(name) if name in sums else 0 for name in _SumIndices._fields))
        size = _sum_counts(block.doc_terms, members, indices, np.zeros((len(block.keys), 2), np.uint32), pairs)
        pairs = TermClassSums(pairs.terms[:size], pairs.columns[:size], pairs.sums[:size])
        seen_texts = SeenTexts.from_hashes(block.get_text_hashes()) if record_texts else SeenTexts()
        return cls(block.keys, classes, sums, pairs, block.stats, seen_texts)

    def split_into_shards(self, shard_count: int) -> Iterator["CountBlock"]:
        """Hash-partition the block by term. Every shard gets a copy of `stats`."""
        is_used = np.zeros(len(self.keys), bool)
        is_used[self.pairs.terms] = True
        term_shards = np.where(is_used, hash_partition(self.keys, shard_count), np.uint32(shard_count))
        terms = group_indices(term_shards, shard_count + 1)
        pairs = group_indices(term_shards[self.pairs.terms], shard_count)
        new_ids = np.empty(len(self.keys), np.uint32)
        new_ids[terms.values] = np.arange(len(self.keys)) - terms.offsets[term_shards[terms.values]]
        for shard, seen_texts in enumerate(self.seen_texts.split(shard_count)):
            rows = pairs.values[pairs.offsets[shard] : pairs.offsets[shard + 1]]
            keys = take_rows(self.keys, terms.values[terms.offsets[shard] : terms.offsets[shard + 1]])
            columns, sums = self.pairs.columns.take(rows), self.pairs.sums.take(rows, axis=0)
            part = TermClassSums(new_ids.take(self.pairs.terms.take(rows)), columns, sums)
            yield dataclasses.replace(self, keys=keys, pairs=part, seen_texts=seen_texts)

    def filter_terms(self, keep_mask: BoolArray) -> "CountBlock":
        rows = keep_mask[self.pairs.terms]
        new_ids = (np.cumsum(keep_mask) - 1).astype(np.uint32)
        pairs = TermClassSums(new_ids[self.pairs.terms[rows]], self.pairs.columns[rows], self.pairs.sums[rows])
        return dataclasses.replace(self, keys=filter_rows(self.keys, keep_mask), pairs=pairs)

    def take_terms(self, terms: I64) -> "CountBlock":
        """Return the block with only `terms`, numbered in that order. It must be a result of `add_blocks`."""
        pair_counts = np.diff(self.term_offsets)[terms]
        rows = np.repeat(self.term_offsets[terms], pair_counts) + enumerate_groups(pair_counts)
        new_terms = np.repeat(np.arange(len(terms), dtype=np.uint32), pair_counts)
        pairs = TermClassSums(new_terms, self.pairs.columns[rows], self.pairs.sums[rows])
        return dataclasses.replace(self, keys=take_rows(self.keys, terms), pairs=pairs)

    def drop_stats(self) -> "CountBlock":
        """Return the block with empty `stats`, and only the classes that occur in `pairs`."""
        used_columns = np.union1d(self.pairs.columns, np.arange(FIRST_CLASS))
        pairs = self.pairs._replace(columns=used_columns.searchsorted(self.pairs.columns).astype(np.uint32))
        classes = [self.classes[column - FIRST_CLASS] for column in used_columns[FIRST_CLASS:].tolist()]
        return CountBlock(self.keys, classes, self.sums, pairs, CorpusStats(), self.seen_texts)

    @classmethod
    def from_stats(cls, stats: CorpusStats, sums: tuple[str, ...]) -> "CountBlock":
        empty_pairs = TermClassSums(np.zeros(0, np.uint32), np.zeros(0, np.uint32), np.zeros((0, len(sums)), np.int64))
        return cls(to_strings([]), sorted(stats.classes), sums, empty_pairs, stats)

    @functools.cached_property
    def term_offsets(self) -> I64:
        """The index of each term's first pair. It is valid only for a result of `add_blocks`."""
        return to_offsets(np.bincount(self.pairs.terms, minlength=len(self.keys)))


@dataclasses.dataclass(frozen=True)
class PendingCounts:
    """Unsummed blocks of one shard. `merge` sums them once the rest are twice the size of the largest."""

    blocks: list[CountBlock]

    def merge(self, other: "PendingCounts") -> "PendingCounts":
        blocks = self.blocks + other.blocks
        sizes = [len(block.pairs.terms) + len(block.classes) + 100 for block in blocks]
        if sum(sizes) > max(3 * max(sizes), thresholds.MIN_COMPACTION_PAIRS):
            blocks = [add_blocks(blocks)]
        return PendingCounts(blocks)

    def compute_total(self) -> CountBlock:
        return add_blocks(self.blocks)

    def sum_stats(self) -> CorpusStats:
        return sum((block.stats for block in self.blocks), CorpusStats())


def add_blocks(blocks: Sequence[CountBlock]) -> CountBlock:
    """Sum `blocks` into one with distinct terms and pairs, classes in code-point order and pairs in term order."""
    ids, keys = dictionary_encode(pa.concat_arrays([block.keys for block in blocks]))
    classes = sorted({label for block in blocks for label in block.classes})
    column_ids = {label: column for column, label in enumerate(classes, FIRST_CLASS)}
    starts = to_offsets(np.array([len(block.keys) for block in blocks]))
    column_maps = (np.array([*range(FIRST_CLASS), *map(column_ids.get, block.classes)], np.uint32) for block in blocks)
    stacked = TermClassSums(
        np.concatenate([ids[start:].take(block.pairs.terms) for start, block in zip(starts, blocks, strict=False)]),
        np.concatenate([columns.take(block.pairs.columns) for columns, block in zip(column_maps, blocks, strict=True)]),
        np.concatenate([block.pairs.sums for block in blocks]),
    )
    merged = _allocate_sums(len(stacked.terms), len(blocks[0].sums))
    last_pairs = np.zeros(FIRST_CLASS + len(classes), np.uint32)
    size = _merge_pairs(stacked, group_indices(stacked.terms, len(keys)), last_pairs, merged)
    pairs = TermClassSums(merged.terms[:size].copy(), merged.columns[:size].copy(), merged.sums[:size].copy())
    seen_texts = sum((block.seen_texts for block in blocks), SeenTexts())
    return CountBlock(keys, classes, blocks[0].sums, pairs, PendingCounts(list(blocks)).sum_stats(), seen_texts)


@kernel
def _merge_pairs(stacked: TermClassSums, by_term: RaggedArray, last_pairs: U32, merged: TermClassSums) -> int:
    size = 0
    for term in range(len(by_term.offsets) - 1):
        first_pair = size
        for index in range(by_term.offsets[term], by_term.offsets[term + 1]):
            prefetch_index = by_term.values[min(index + _PREFETCH_DISTANCE, len(by_term.values) - 1)]
            prefetch(stacked.columns, prefetch_index)
            prefetch(stacked.sums, prefetch_index * stacked.sums.shape[1])
            source = by_term.values[index]
            column = stacked.columns[source]
            is_new = last_pairs[column] <= first_pair
            merged.terms[size], merged.columns[size] = term, column
            size += is_new
            pair = np.uint32(max(np.int64(last_pairs[column]), size * is_new))
            last_pairs[column] = pair
            for sum_index in range(stacked.sums.shape[1]):
                merged.sums[np.uint32(pair - 1), sum_index] += stacked.sums[source, sum_index]
    return size
