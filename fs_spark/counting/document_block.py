"""`DocumentBlock`: documents as term counts, the input of every step after tokenization."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fs_spark.documents.batch import compute_row_stats, concat_optional, find_split_rows
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import NO_FEATURE_REASON, CorpusStats
from fs_spark.native import kernel, to_signed
from fs_spark.utils.arrays import (
    F64,
    I64,
    U8,
    U32,
    U64,
    BoolArray,
    RaggedArray,
    concat_ragged,
    enumerate_groups,
    find_indices,
    take_rows,
    to_offsets,
)
from fs_spark.utils.grouping import dictionary_encode

_DROPPED = 0xFFFFFFFF  # the term id -1
_ROW_FIELDS = ("folds", "weights", "hashes", "exact_hashes", "row_flags")


class DocTermCounts(NamedTuple):
    """A CSR matrix: document i has the distinct terms `terms[offsets[i]:offsets[i + 1]]`, with `counts`."""

    offsets: I64
    terms: U32
    counts: U32

    @classmethod
    def make_empty(cls, row_count: int) -> "DocTermCounts":
        return cls(np.zeros(row_count + 1, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.uint32))

    def copy_rows(self, rows: NDArray[Any], new_ids: I64) -> "DocTermCounts":
        """Copy `rows`, mapping each term to its entry in `new_ids`. A term that maps to -1 is dropped."""
        capacity = int(np.diff(self.offsets)[rows].sum()) + 1
        offsets = np.zeros(len(rows) + 1, np.int64)
        copy = DocTermCounts(offsets, np.empty(capacity, np.uint32), np.empty(capacity, np.uint32))
        size = _copy_rows(self, rows.astype(np.int64), new_ids.astype(np.uint32), copy)
        return DocTermCounts(copy.offsets, copy.terms[:size], copy.counts[:size])

    def reduce_rows(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """Reduce each document's `values` with `operation`. An empty document gets 0."""
        nonempty_rows = np.flatnonzero(np.diff(self.offsets))
        results = np.zeros(len(self.offsets) - 1, values.dtype)
        results[nonempty_rows] = operation.reduceat(values, self.offsets[nonempty_rows], dtype=values.dtype)
        return results


@dataclasses.dataclass(frozen=True)
class DocumentBlock:
    keys: pa.Array  # by term id; some may be in no document
    doc_terms: DocTermCounts
    labels: Labels
    input_stats: CorpusStats = dataclasses.field(default_factory=CorpusStats)  # what reading dropped or repaired
    ids: pa.Array | None = None
    folds: U8 | None = None
    weights: F64 | None = None
    hashes: U64 | None = None  # normalized, for samples, folds and overlap checks
    sequences: RaggedArray | None = None  # the terms in order, for the few methods that read it
    sizes: NDArray[np.uint32] | None = None  # each document's length and maximum count before terms were dropped
    passthrough: pa.Table | None = None
    row_flags: U8 | None = None
    exact_hashes: U64 | None = None  # for a row order that does not depend on partitioning
    slices: Labels | None = None  # from --slice-by

    @functools.cached_property
    def stats(self) -> CorpusStats:
        """The statistics are derived, so they describe exactly these rows however the block was made."""
        return self.input_stats + compute_row_stats(self.labels, self.row_flags)

    def __len__(self) -> int:
        return len(self.labels.codes)

    def get_original_sizes(self) -> NDArray[np.uint32]:
        if self.sizes is not None:
            return self.sizes
        counts = self.doc_terms.counts
        return np.stack([self.doc_terms.reduce_rows(operation, counts) for operation in (np.add, np.maximum)], axis=1)

    def count_document_frequencies(self) -> I64:
        return np.bincount(self.doc_terms.terms, minlength=len(self.keys))

    def restrict_to_vocabulary(self, keys: pa.Array) -> "DocumentBlock":
        """Return the block with only the terms `keys`, numbered in that order."""
        return self.remap_terms(find_indices(self.keys, keys), keys)

    def take_terms(self, terms: NDArray[Any]) -> "DocumentBlock":
        new_ids = np.full(len(self.keys), -1)
        new_ids[terms] = np.arange(len(terms))
        return self.remap_terms(new_ids, take_rows(self.keys, terms))

    def iter_term_subsets(self, subsets: Iterable[I64 | None]) -> Iterator["DocumentBlock"]:
        """Yield `take_terms` of each subset, or for None the whole block. A prefix of the previous one costs less."""
        previous_terms, block = np.zeros(0, np.int64), self
        for terms in subsets:
            if terms is None:
                yield self
                continue
            if block is self or not np.array_equal(terms, previous_terms[: len(terms)]):
                block = self.take_terms(terms)
            elif len(terms) < len(previous_terms):
                block = block.take_terms(np.arange(len(terms)))
            previous_terms = terms
            yield block

    def remap_terms(self, new_ids: I64, keys: pa.Array) -> "DocumentBlock":
        sequences = self.sequences
        if sequences:
            values = new_ids[sequences.values]
            sequences = RaggedArray(values[values >= 0].astype(np.uint32), to_offsets(values >= 0)[sequences.offsets])
        doc_terms = self.doc_terms.copy_rows(np.arange(len(self)), new_ids)
        sizes = self.get_original_sizes()
        return dataclasses.replace(self, keys=keys, doc_terms=doc_terms, sequences=sequences, sizes=sizes)

    def take(self, rows: NDArray[Any]) -> "DocumentBlock":
        """Return the documents index `rows`, without `input_stats`."""
        sequences = self.sequences
        if sequences:
            lengths = np.diff(sequences.offsets)[rows]
            entries = np.repeat(sequences.offsets[rows], lengths) + enumerate_groups(lengths)
            sequences = RaggedArray(sequences.values[entries], to_offsets(lengths))
        columns = {name: getattr(self, name) for name in (*_ROW_FIELDS, "sizes")}
        return DocumentBlock(
            self.keys,
            self.doc_terms.copy_rows(rows, np.arange(len(self.keys))),
            self.labels.take(rows),
            CorpusStats(),
            None if self.ids is None else take_rows(self.ids, rows),
            sequences=sequences,
            passthrough=None if self.passthrough is None else take_rows(self.passthrough, rows),
            slices=None if self.slices is None else self.slices.take(rows),
            **{name: column[rows] for name, column in columns.items() if column is not None},
        )

    def get_text_hashes(self) -> U64:
        assert self.hashes is not None
        return self.hashes

    def select_split(self, held_out: bool, fold: int) -> "DocumentBlock":
        """Return the documents in `fold` if `held_out`, and otherwise those outside it."""
        return self.take(find_split_rows(self.folds, held_out, fold))

    def split_by_entries(self, max_entries: int) -> Iterator["DocumentBlock"]:
        starts = np.arange(max_entries, len(self.doc_terms.terms), max_entries)
        return self.split_at_rows(self.doc_terms.offsets.searchsorted(starts))

    def split_at_rows(self, bounds: I64) -> Iterator["DocumentBlock"]:
        """Split the block at the row indices `bounds`. The first part carries the `input_stats`."""
        if not len(bounds):
            yield self
            return
        first_rows, *other_rows = np.split(np.arange(len(self)), bounds)
        yield dataclasses.replace(self.take(first_rows), input_stats=self.input_stats)
        yield from map(self.take, other_rows)

    def find_featureless_rows(self) -> I64:
        offsets = self.doc_terms.offsets
        is_empty: BoolArray = offsets[1:] == offsets[:-1]
        return is_empty.nonzero()[0]

    def compute_feature_stats(self) -> CorpusStats:
        """Return `stats`, with the documents that contain no term flagged as featureless."""
        return self.stats + CorpusStats(flagged=Counter({NO_FEATURE_REASON: len(self.find_featureless_rows())}))

    def replace_labels(self, labels: Labels) -> "DocumentBlock":
        return dataclasses.replace(self, labels=labels)

    @classmethod
    def concatenate(cls, blocks: Sequence["DocumentBlock"]) -> "DocumentBlock":
        """Concatenate `blocks`, without `ids` or `passthrough`. Term ids are unchanged if all have equal `keys`."""
        if len(blocks) == 1:
            return dataclasses.replace(blocks[0], ids=None, passthrough=None)
        if not all(block.keys.equals(blocks[0].keys) for block in blocks):
            term_ids, keys = dictionary_encode(pa.concat_arrays([block.keys for block in blocks]))
            new_ids = np.split(term_ids.astype(np.int64), np.cumsum([len(block.keys) for block in blocks[:-1]]))
            blocks = [block.remap_terms(ids, keys) for block, ids in zip(blocks, new_ids, strict=True)]
        terms = concat_ragged([RaggedArray(block.doc_terms.terms, block.doc_terms.offsets) for block in blocks])
        nonempty_blocks = [block for block in blocks if len(block)] or blocks[:1]
        columns = {name: [getattr(block, name) for block in nonempty_blocks] for name in _ROW_FIELDS}
        sequences = [block.sequences for block in blocks if block.sequences]
        return cls(
            blocks[0].keys,
            DocTermCounts(terms.offsets, terms.values, np.concatenate([block.doc_terms.counts for block in blocks])),
            Labels.concatenate([block.labels for block in blocks]),
            sum((block.input_stats for block in blocks), CorpusStats()),
            sequences=concat_ragged(sequences) if sequences else None,
            sizes=np.concatenate([block.get_original_sizes() for block in blocks]),
            slices=concat_optional(Labels.concatenate, [block.slices for block in nonempty_blocks]),
            **{name: np.concatenate(parts) for name, parts in columns.items() if parts[0] is not None},
        )


@kernel
def _copy_rows(doc_terms: DocTermCounts, rows: I64, new_ids: U32, copy: DocTermCounts) -> int:
    """Look up a row's terms and then compact them, since a store whose address waits for a load stalls the CPU."""
    size = np.uint64(0)
    for index in range(len(rows)):
        start, end = doc_terms.offsets[rows[index]], doc_terms.offsets[rows[index] + 1]
        terms, counts, new_terms = doc_terms.terms[start:end], doc_terms.counts[start:end], copy.terms[size:]
        for entry in range(np.uint64(len(terms))):
            new_terms[entry] = new_ids[terms[entry]]
        for entry in range(np.uint64(len(terms))):
            term = new_terms[entry]
            copy.terms[size], copy.counts[size] = term, counts[entry]
            size += np.uint64(term != _DROPPED)
        copy.offsets[index + 1] = size
    return to_signed(size)
