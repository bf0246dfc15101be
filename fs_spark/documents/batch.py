"""A batch of documents: the input of every job."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.utils.arrays import F64, I64, TEXT, U8, Utf8Buffers, take_rows, to_numpy

TRAIN_FOLD, TEST_FOLD, DEV_FOLD = range(3)  # the folds that --split-col assigns
EXCLUDED_FOLD = 255  # This fold's documents are neither trained on nor tested.
_EMPTY_TEXT, _NUL_IN_TEXT = 1, 2
EMPTY_REASON = "empty text"
_ROW_FLAG_NAMES = {_EMPTY_TEXT: EMPTY_REASON, _NUL_IN_TEXT: "NUL in text"}


@dataclasses.dataclass(frozen=True)
class DocumentBatch:
    texts: pa.Array
    labels: Labels
    ids: pa.Array | None = None
    folds: U8 | None = None
    weights: F64 | None = None  # from --weight-col
    passthrough: pa.Table | None = None  # the columns of --keep, or whole rows
    input_stats: CorpusStats = dataclasses.field(default_factory=CorpusStats)  # drops and flags since the last batch
    slices: Labels | None = None  # from --slice-by

    def __len__(self) -> int:
        return len(self.texts)

    def compute_stats(self) -> CorpusStats:
        return self.input_stats + compute_row_stats(self.labels, self.compute_row_flags())

    def compute_row_flags(self) -> U8:
        """Return each document's warnings as a bit mask. `_ROW_FLAG_NAMES` names the bits."""
        data, offsets = Utf8Buffers.from_arrow(self.texts)
        has_bytes = offsets[:-1] < offsets[1:]
        flags = np.zeros(len(self), np.uint8)
        flags[to_numpy(pc.utf8_is_space(self.texts)) | ~has_bytes] = _EMPTY_TEXT
        content = data[offsets[0] : offsets[-1]]
        has_nul = content.min(initial=1) == 0
        if has_nul:
            min_bytes = np.minimum.reduceat(content, offsets[:-1][has_bytes] - offsets[0])
            flags[np.flatnonzero(has_bytes)[min_bytes == 0]] |= _NUL_IN_TEXT
        return flags

    def take(self, rows: NDArray[Any]) -> "DocumentBatch":
        """Return the documents at `rows`, without `input_stats`."""
        ids = None if self.ids is None else take_rows(self.ids, rows)
        return self._select_rows(rows, take_rows(self.texts, rows), ids)

    def select_split(self, held_out: bool, fold: int) -> "DocumentBatch":
        return self.take(find_split_rows(self.folds, held_out, fold))

    def slice_metadata(self, rows: slice) -> "DocumentBatch":
        """Return the documents at `rows` with null texts, so that the text buffers can be freed."""
        ids = None if self.ids is None else self.ids[rows]
        return self._select_rows(rows, pa.nulls(len(self.labels.codes[rows])), ids)

    def _select_rows(self, rows: NDArray[Any] | slice, texts: pa.Array, ids: pa.Array | None) -> "DocumentBatch":
        folds = None if self.folds is None else self.folds[rows]
        weights = None if self.weights is None else self.weights[rows]
        passthrough = self.passthrough
        if passthrough is not None:
            passthrough = take_rows(passthrough, np.arange(len(self))[rows] if isinstance(rows, slice) else rows)
        slices = None if self.slices is None else self.slices.take(rows)
        return DocumentBatch(texts, self.labels.take(rows), ids, folds, weights, passthrough, slices=slices)

    @classmethod
    def concatenate(cls, batches: Sequence["DocumentBatch"]) -> "DocumentBatch":
        input_stats = sum((batch.input_stats for batch in batches), CorpusStats())
        batches = [batch for batch in batches if len(batch)] or batches[:1]
        texts = pa.concat_arrays([batch.texts for batch in batches])
        labels = Labels.concatenate([batch.labels for batch in batches])
        ids = concat_optional(pa.concat_arrays, [batch.ids for batch in batches])
        folds = concat_optional(np.concatenate, [batch.folds for batch in batches])
        weights = concat_optional(np.concatenate, [batch.weights for batch in batches])
        passthrough = concat_optional(_concat_columns, [batch.passthrough for batch in batches])
        slices = concat_optional(Labels.concatenate, [batch.slices for batch in batches])
        return cls(texts, labels, ids, folds, weights, passthrough, input_stats, slices)

    @classmethod
    def from_stats(cls, input_stats: CorpusStats) -> "DocumentBatch":
        return cls(pa.nulls(0, TEXT), Labels.make_unlabelled(0), input_stats=input_stats)


def _concat_columns(tables: list[pa.Table]) -> pa.Table:
    """Whole rows of different files may have different columns."""
    is_uniform = all(table.schema == tables[0].schema for table in tables)
    return pa.concat_tables(tables, promote_options="none" if is_uniform else "permissive")


def concat_optional(concat: Callable[[list[Any]], Any], columns: list[Any]) -> Any:
    return None if columns[0] is None else concat(columns)


def compute_row_stats(labels: Labels, row_flags: U8 | None) -> CorpusStats:
    if row_flags is None:
        return labels.compute_stats()
    flag_counts = {name: int(np.count_nonzero(row_flags & bit)) for bit, name in _ROW_FLAG_NAMES.items()}
    return labels.compute_stats() + CorpusStats(flagged=Counter(flag_counts))


def find_split_rows(folds: U8 | None, held_out: bool, fold: int) -> I64:
    """Return the rows in `fold` if `held_out`, or else its training rows. `folds` is None only for an empty batch."""
    if folds is None:
        return np.zeros(0, np.int64)
    return np.flatnonzero(folds == fold if held_out else (folds != fold) & (folds != EXCLUDED_FOLD))
