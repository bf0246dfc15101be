"""Removes near-duplicates with rensa's batch API, on shingles that numpy hashes. It does not verify candidates."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from common import get_path_arguments
from dedupe_common import (
    BAND_COUNT,
    BAND_WIDTH,
    SHINGLE_LENGTH,
    THRESHOLD,
    iter_record_batches,
    normalize_texts,
    write_kept_rows,
)
from rensa import RMinHash, RMinHashLSH

HASH_COUNT = BAND_COUNT * BAND_WIDTH
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def sketch_batch(batch: pa.RecordBatch) -> Any:
    """Each text is padded, so that no shingle has characters of two texts."""
    padding = "\0" * (SHINGLE_LENGTH - 1)
    texts = [text + padding for text in normalize_texts(batch["text"]).to_pylist()]
    points = np.frombuffer("".join([padding, *texts]).encode("utf-32-le"), np.uint32)
    lengths = list(map(len, texts))
    label_hashes = np.array([zlib.crc32(str(label).encode()) for label in batch["label"].to_pylist()], np.uint64)
    hashes = np.repeat(label_hashes, lengths)
    for offset in range(SHINGLE_LENGTH):
        hashes *= MULTIPLIER
        hashes += points[offset : offset + len(hashes)]
    offsets = np.cumsum([0, *lengths]).astype(np.uint64)
    return RMinHash.digest_matrix_from_flat_token_hashes(hashes, offsets, HASH_COUNT, 42)


if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    index = RMinHashLSH(THRESHOLD, HASH_COUNT, BAND_COUNT)
    is_kept: list[bool] = []
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for matrix in pool.map(sketch_batch, iter_record_batches(corpus)):
            is_kept += [not flag for flag in index.insert_matrix_and_query_duplicate_flags(matrix, len(is_kept))]
    write_kept_rows(corpus, output_path, is_kept)
