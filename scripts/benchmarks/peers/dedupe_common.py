"""Helpers for the dedupe peers. Like fs-spark, they compare 5-grams of the lower-case letters and digits."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import list_parquet_files

SHINGLE_LENGTH = 5
THRESHOLD = 0.8
BAND_COUNT = 16
BAND_WIDTH = 8
_BATCH_ROWS = 500


def iter_record_batches(corpus: Path) -> Iterator[pa.RecordBatch]:
    for file in list_parquet_files(corpus):
        yield from pq.ParquetFile(file).iter_batches(_BATCH_ROWS, columns=["label", "text"])


def normalize_texts(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN]+", "")


def list_shingles(text: str) -> list[str]:
    return [text[start : start + SHINGLE_LENGTH] for start in range(len(text) - SHINGLE_LENGTH + 1)] or [text]


def write_kept_rows(corpus: Path, output_path: Path, is_kept: Sequence[bool]) -> None:
    files = list_parquet_files(corpus)
    masks = np.split(np.array(is_kept), np.cumsum([pq.read_metadata(file).num_rows for file in files]))
    output_path.mkdir()

    def write_file(file: Path, mask: pa.Array) -> None:
        pq.write_table(pq.read_table(file).filter(mask), output_path / file.name)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(write_file, files, masks))
