"""Removes near-duplicates with rensa, and a process pool for the shingles. It verifies by estimated similarity."""

import collections
import multiprocessing
from typing import Any

import pyarrow as pa
from common import get_path_arguments
from dedupe_common import (
    BAND_COUNT,
    BAND_WIDTH,
    THRESHOLD,
    iter_record_batches,
    list_shingles,
    normalize_texts,
    write_kept_rows,
)
from rensa import RMinHash, RMinHashDeduplicator

HASH_COUNT = BAND_COUNT * BAND_WIDTH


def sketch_batch(batch: pa.RecordBatch) -> list[tuple[str, Any]]:
    shingle_lists = map(list_shingles, normalize_texts(batch["text"]).to_pylist())
    return list(zip(batch["label"].to_pylist(), RMinHash.from_token_sets(shingle_lists, HASH_COUNT, 42), strict=True))


if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    indexes = collections.defaultdict[str, Any](lambda: RMinHashDeduplicator(THRESHOLD, HASH_COUNT, True, BAND_COUNT))
    with multiprocessing.get_context("fork").Pool() as pool:
        sketches = (pair for pairs in pool.imap(sketch_batch, iter_record_batches(corpus)) for pair in pairs)
        is_kept = [indexes[label].add(str(row), sketch) for row, (label, sketch) in enumerate(sketches)]
    write_kept_rows(corpus, output_path, is_kept)
