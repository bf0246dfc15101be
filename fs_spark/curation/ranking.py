"""Sorts documents by id across partitions, so that one integer, the rank, both orders and identifies them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.curation.messages import Inbox, Outbox, deliver_messages, group_by_destination
from fs_spark.engine import Dataset
from fs_spark.utils.arrays import I64, U64, Utf8Buffers, combine_chunks, take_rows, to_arrow, to_numpy

# A rank is the index of a range of ids, followed by the document's index in that range.
RANK_BITS = 40
_INDEX_BITS = 27
MAX_RANGES = 1 << (RANK_BITS - _INDEX_BITS)
_SAMPLE_ROWS = 32
_DOCUMENT_OVERHEAD_BYTES = 400  # its band keys, and their entries


def estimate_sizes(documents: pa.Table) -> I64:
    """Return the bytes that a task needs for each document."""
    return np.diff(Utf8Buffers.from_arrow(combine_chunks(documents["text"])).offsets) + _DOCUMENT_OVERHEAD_BYTES


def sample_ids(documents: pa.Table) -> pa.Table:
    """Return the sort keys of evenly spaced documents, each with the total size that it represents."""
    cumulative_sizes = np.cumsum(estimate_sizes(documents))
    size_bounds = np.linspace(0, cumulative_sizes[-1], _SAMPLE_ROWS + 1)[1:]
    rows = np.unique(np.searchsorted(cumulative_sizes, size_bounds))
    sizes = to_arrow(np.diff(cumulative_sizes[rows], prepend=0))
    return take_rows(documents.select(["id", "row_number"]), rows).append_column("size", sizes)


def rank_documents(documents: Dataset[pa.Table], sample: pa.Table, range_count: int) -> Dataset[pa.Table]:
    """Add the column `rank`. As with --dedupe, shorter ids sort first, so that numbers sort by value."""
    sample = take_rows(sample, _sort_by_id([sample]))
    cumulative_sizes = np.cumsum(to_numpy(sample["size"]))
    size_bounds = cumulative_sizes[-1] * np.arange(1, range_count) // range_count
    shared_bounds = documents.engine.broadcast(take_rows(sample, np.searchsorted(cumulative_sizes, size_bounds)))

    def send_to_ranges(table: pa.Table) -> Outbox:
        order = _sort_by_id([table, shared_bounds.value])
        is_bound = order >= len(table)
        rows = order[~is_bound]
        for index, indices in group_by_destination(np.cumsum(is_bound)[~is_bound], range_count):
            yield index, (index, take_rows(table, rows[indices]))

    def assign_ranks(inbox: Inbox) -> pa.Table:
        indices, tables = zip(*inbox, strict=True)
        order = _sort_by_id(tables)
        assert len(order) <= 1 << _INDEX_BITS
        ranks = np.empty(len(order), np.uint64)
        ranks[order] = np.arange(len(order)) + (indices[0] << _INDEX_BITS)
        return pa.concat_tables(tables).append_column("rank", to_arrow(ranks))

    return deliver_messages(documents.flat_map(send_to_ranges), range_count).map(assign_ranks)


def get_range_indices(ranks: U64) -> U64:
    return ranks >> np.uint64(_INDEX_BITS)


def sort_by_rank(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate `tables`, and sort the rows by their column `rank`."""
    table = pa.concat_tables(tables)
    return take_rows(table, np.argsort(to_numpy(table["rank"]))).combine_chunks()


def _sort_by_id(tables: Sequence[pa.Table]) -> Any:
    """Return the sort order of the concatenation of `tables`. Equal ids are in input order."""
    keys = pa.concat_tables([table.select(["id", "row_number"]) for table in tables]).combine_chunks()
    keys = keys.add_column(0, "length", pc.binary_length(keys["id"]))
    return to_numpy(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])).astype(np.int64)
