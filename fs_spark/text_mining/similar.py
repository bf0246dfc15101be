"""Nearest-neighbor search of stored vectors for query texts."""

import operator
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fs_spark.counting.corpus import TextCorpus
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.readers.passthrough_columns import make_output_table
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, take_rows, to_arrow, to_numpy
from fs_spark.utils.errors import UserError
from fs_spark.utils.row_sizes import find_slice_bounds, measure_rows
from fs_spark.vectorization.matrices import SparseMatrix, stack_rows
from fs_spark.vectorization.neighbors import compute_ranks, find_nearest, keep_nearest, zero_featureless_rows
from fs_spark.vectorization.vectorizer import Encoder

_MAX_QUERIES = 100_000
_MAX_RESULT_ROWS = 5_000_000
_ROW_BITS = 32  # A stored document's address is its part's index, followed by this many bits of its row.

StoredPart = tuple[int, pa.Table]  # the index of a part of the `vectors` table, and its rows
_SliceRows = tuple[int, I64, pa.Table]  # the index of an output slice, and addresses with their stored columns


def encode_queries(texts: TextCorpus, encoder: Encoder, k: int) -> tuple[pa.Array, SparseMatrix, CorpusStats]:
    """Return the ids, vectors and statistics of `texts`."""
    max_count = min(_MAX_QUERIES, _MAX_RESULT_ROWS // k)
    corpus = texts.tokenize_corpus(with_sizes=encoder.weight_transformer.weighting.needs_sizes)
    ids, matrices, stats = [], [], CorpusStats()
    for block in corpus.restrict_to_vocabulary(encoder.keys).to_local_iterator():
        stats += block.compute_feature_stats()
        if stats.documents > max_count:
            raise UserError(
                f"With this -k, similar takes up to {max_count:,} texts. The corpus to search is --vectors."
            )
        if len(block):
            ids.append(block.ids)
            matrices.append(encoder.encode_as_matrix(block))
    stats.validate_documents()
    return pa.concat_arrays(ids), stack_rows(matrices), stats


def find_neighbors(
    parts: Dataset[tuple[StoredPart, SparseMatrix]], queries: SparseMatrix, blank: SparseMatrix, power: float, k: int
) -> pa.Table:
    """Return the `k` nearest rows of `parts` for each query. `blank` is the vector of an empty text.

    A match has the `address` and the `size` of its stored columns, which `join_stored_columns` reads.
    """
    broadcast = parts.engine.broadcast(zero_featureless_rows(queries, blank))

    def search_part(part: tuple[StoredPart, SparseMatrix]) -> pa.Table:
        (part_index, table), vectors = part
        matches = find_nearest(broadcast.value, zero_featureless_rows(vectors, blank), table["id"], power, k)
        rows = to_numpy(matches["row"])
        matches = matches.drop_columns("row").append_column("address", to_arrow(part_index << _ROW_BITS | rows))
        return matches.append_column("size", to_arrow(measure_rows(_get_stored_columns(table))[rows]))

    return parts.map(search_part).reduce(lambda *pair: keep_nearest(pair, k))


def list_matched_parts(matches: pa.Table) -> list[int]:
    """Return the indices of the parts with a match, or else the first part, which supplies the schema."""
    return np.unique(to_numpy(matches["address"]) >> _ROW_BITS).tolist() or [0]


def join_stored_columns(matches: pa.Table, query_ids: pa.Array, parts: Dataset[StoredPart]) -> Dataset[pa.Table]:
    """Return the `neighbours` table in slices. A document is shuffled once to each slice that has it as a match."""
    columns = {"query": take_rows(query_ids, to_numpy(matches["query"])), "rank": to_arrow(compute_ranks(matches))}
    columns |= {name: matches[name] for name in ("id", "distance", "address")}
    broadcast = parts.engine.broadcast(pa.table(columns).combine_chunks())
    bounds = find_slice_bounds(to_numpy(matches["size"]), thresholds.OUTPUT_SLICE_BYTES)

    def get_slice(slice_index: int) -> pa.Table:
        return broadcast.value[bounds[slice_index] : bounds[slice_index + 1]]

    def partition_part(part: StoredPart) -> Iterator[tuple[int, list[_SliceRows]]]:
        part_index, table = part
        stored = _get_stored_columns(table).combine_chunks()
        for slice_index in range(len(bounds) - 1):
            addresses = to_numpy(get_slice(slice_index)["address"])
            addresses = np.unique(addresses[addresses >> _ROW_BITS == part_index])
            if len(addresses) or bounds[-1] == 0:
                yield slice_index, [(slice_index, addresses, take_rows(stored, addresses % (1 << _ROW_BITS)))]

    def build_slice(slice_rows: list[_SliceRows]) -> pa.Table:
        slice_indices, address_arrays, tables = zip(*slice_rows, strict=True)
        slice_matches = get_slice(slice_indices[0])
        addresses = np.concatenate(address_arrays)
        order = np.argsort(addresses)
        rows = order[addresses.searchsorted(to_numpy(slice_matches["address"]), sorter=order)]
        job_columns = {name: slice_matches[name] for name in ("query", "rank", "id", "distance")}
        return make_output_table(job_columns, take_rows(pa.concat_tables(tables), rows))

    return parts.flat_map(partition_part).reduce_by_key(operator.add, len(bounds) - 1).map(build_slice)


def _get_stored_columns(vectors: pa.Table) -> pa.Table:
    """Return the labels and the passthrough columns."""
    return vectors.drop_columns(["id", "indices", "values"])
