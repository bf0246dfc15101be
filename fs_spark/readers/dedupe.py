"""Removes duplicate documents, by their bytes: within each batch, and then after a shuffle by hash."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.groups import encode_ignoring_case
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.readers.input_splits import InputSplit
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import U32, to_numpy
from fs_spark.utils.grouping import dictionary_encode, group_indices, hash_partition

_COMPACTION_FACTOR = 2  # A bucket is compacted again when it has grown by this factor, so the work stays linear.


@dataclasses.dataclass(frozen=True)
class _Bucket(InputSplit):
    batches: list[DocumentBatch]
    size_bytes: int
    compacted_bytes: int  # the size of the largest batch, which has no duplicates

    @classmethod
    def from_distinct(cls, documents: DocumentBatch) -> "_Bucket":
        columns = (documents.texts, documents.ids, documents.passthrough)
        size_bytes = sum(column.nbytes for column in columns if column is not None)
        return cls([documents], size_bytes, size_bytes)

    def merge(self, other: "_Bucket") -> "_Bucket":
        batches = self.batches + other.batches
        size_bytes = self.size_bytes + other.size_bytes
        compacted_bytes = max(self.compacted_bytes, other.compacted_bytes)
        if size_bytes > max(thresholds.MIN_COMPACTED_BUCKET_BYTES, _COMPACTION_FACTOR * compacted_bytes):
            return _Bucket.from_distinct(_drop_copies(DocumentBatch.concatenate(batches)))
        return _Bucket(batches, size_bytes, compacted_bytes)

    def read(self) -> Iterator[DocumentBatch]:
        documents = _drop_copies(DocumentBatch.concatenate(self.batches))
        yield dataclasses.replace(documents.take(_sort_by_priority(documents)), input_stats=documents.input_stats)


def _drop_copies(documents: DocumentBatch) -> DocumentBatch:
    """Retain the first copy by priority of each text with the same labels, and count the others. It is associative."""
    text_ids, distinct_texts = dictionary_encode(documents.texts)
    if len(distinct_texts) == len(documents):
        return documents
    keys = text_ids.astype(np.int64) << 32 | encode_ignoring_case(documents.labels)
    order = _sort_by_priority(documents)
    first_rows = np.sort(order[np.unique(keys[order], return_index=True)[1]])
    stats = documents.input_stats + CorpusStats.from_dropped({"duplicate": len(documents) - len(first_rows)})
    return dataclasses.replace(documents.take(first_rows), input_stats=stats)


def _sort_by_priority(documents: DocumentBatch) -> U32:
    # Of a group's spellings, and then of the copies' slices, the first in sort order is retained.
    slice_keys = [] if documents.slices is None else [documents.slices.get_sort_keys()]
    order = np.lexsort((*slice_keys, documents.labels.get_sort_keys())).astype(np.uint32)
    if documents.ids is not None:  # The copy with the lowest id is retained, regardless of input order.
        id_table = pa.table({"length": pc.binary_length(documents.ids), "id": documents.ids})
        sort_keys = [("length", "ascending"), ("id", "ascending")]
        order = to_numpy(pc.sort_indices(id_table, sort_keys)).astype(np.uint32)
    if documents.weights is not None:  # The copy with the largest weight is retained.
        order = order[np.argsort(-documents.weights[order], kind="stable")]
    if documents.folds is not None:  # A text in both splits is retained for training, which prevents leakage.
        order = order[np.argsort(documents.folds[order], kind="stable")]
    return order


def drop_duplicates(splits: Dataset[InputSplit], bucket_count: int) -> Dataset[InputSplit]:
    def partition_split(split: InputSplit) -> Iterator[tuple[int, _Bucket]]:
        for documents in map(_drop_copies, split.read()):
            yield 0, _Bucket.from_distinct(DocumentBatch.from_stats(documents.input_stats))
            rows, offsets = group_indices(hash_partition(documents.texts, bucket_count), bucket_count)
            for bucket in np.flatnonzero(np.diff(offsets)).tolist():
                yield bucket, _Bucket.from_distinct(documents.take(rows[offsets[bucket] : offsets[bucket + 1]]))

    with splits.engine.track_stage("Finding duplicates"):
        return splits.flat_map(partition_split).reduce_by_key(_Bucket.merge, bucket_count)  # type: ignore[return-value]
