"""Variants of a corpus. Each function writes one under `temp_directory` and returns its path."""

import gzip
import json
import math
import random
import re
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import fs_spark


def _read_corpus(corpus: Path) -> pa.Table:
    return pq.read_table(corpus, columns=["label", "text"])


def _write_parquet(table: pa.Table, temp_directory: Path, row_group_size: int | None = 10_000) -> Path:
    pq.write_table(table, temp_directory / "corpus.parquet", row_group_size=row_group_size)
    return temp_directory / "corpus.parquet"


def write_csv(corpus: Path, temp_directory: Path) -> Path:
    pyarrow.csv.write_csv(_read_corpus(corpus), temp_directory / "corpus.csv")
    return temp_directory / "corpus.csv"


def write_json_lines(corpus: Path, temp_directory: Path) -> Path:
    with (temp_directory / "corpus.jsonl").open("w", encoding="utf-8") as file:
        for batch in _read_corpus(corpus).to_batches():
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in batch.to_pylist())
    return temp_directory / "corpus.jsonl"


def write_gzip_shards(corpus: Path, temp_directory: Path) -> Path:
    """Write 32 shards of gzipped JSON Lines, whose records have an id and a nested field, as a crawl's do."""
    table = _read_corpus(corpus)
    (temp_directory / "shards").mkdir()
    for shard_index, row_indices in enumerate(np.array_split(np.arange(len(table)), 32)):
        with gzip.open(temp_directory / f"shards/{shard_index:02}.jsonl.gz", "wt", 6, "utf-8") as file:
            for index, row in zip(row_indices.tolist(), table.take(row_indices).to_pylist(), strict=True):
                record = {"id": index, "text": row["text"], "meta": {"source": row["label"]}}
                file.write(json.dumps(record, ensure_ascii=False) + "\n")
    return temp_directory / "shards"


def get_first_label(corpus: Path) -> str:
    """Return a class that `write_sample` includes."""
    return str(ds.dataset(corpus).head(1, columns=["label"])["label"][0].as_py())


def write_single_row_group(corpus: Path, temp_directory: Path) -> Path:
    return _write_parquet(_read_corpus(corpus), temp_directory, 1 << 26)


def write_small_text_files(corpus: Path, temp_directory: Path) -> Path:
    """Write the first 50,000 documents as GB18030 files, with one directory per class."""
    for index, row in enumerate(_read_corpus(corpus)[:50_000].to_pylist()):
        (temp_directory / "files" / row["label"]).mkdir(parents=True, exist_ok=True)
        (temp_directory / "files" / row["label"] / f"{index}.txt").write_text(row["text"], "gb18030")
    return temp_directory / "files"


def write_small_csv_files(corpus: Path, temp_directory: Path) -> Path:
    """Split the corpus into 1,000 CSV files."""
    table = _read_corpus(corpus)
    (temp_directory / "tables").mkdir()
    for index, row_indices in enumerate(np.array_split(np.arange(len(table)), 1_000)):
        pyarrow.csv.write_csv(table[row_indices[0] : row_indices[-1] + 1], temp_directory / "tables" / f"{index}.csv")
    return temp_directory / "tables"


def write_long_articles(corpus: Path, temp_directory: Path) -> Path:
    """Concatenate every 100 documents of a class into one document."""
    class_groups = _read_corpus(corpus).group_by("label").aggregate([("text", "list")]).to_pylist()
    rows = [
        {"label": group["label"], "text": "\n".join(group["text_list"][start : start + 100])}
        for group in class_groups
        for start in range(0, len(group["text_list"]), 100)
    ]
    return _write_parquet(pa.Table.from_pylist(rows), temp_directory, 100)


def write_sample(corpus: Path, temp_directory: Path) -> Path:
    """Write at most 2,000 documents, sampled at a fixed stride."""
    table = _read_corpus(corpus)
    return _write_parquet(table.take(np.arange(0, len(table), math.ceil(len(table) / 2_000))), temp_directory)


def write_headlines(corpus: Path, temp_directory: Path) -> Path:
    """Write each clause of at least 4 characters as a document."""
    rows = [
        (row["label"], clause)
        for row in _read_corpus(corpus).to_pylist()
        for clause in re.findall(r"[^。！？，\n]{4,}", row["text"])
    ]
    return _write_parquet(
        pa.table(list(map(list, zip(*rows, strict=True))), ["label", "text"]), temp_directory, 100_000
    )


def write_many_classes(corpus: Path, temp_directory: Path) -> Path:
    table = _read_corpus(corpus)
    labels = [f"c{zlib.crc32(text.encode()) % 500}" for text in table["text"].to_pylist()]
    return _write_parquet(table.set_column(0, "label", pa.array(labels)), temp_directory)


def write_group_columns(corpus: Path, temp_directory: Path) -> Path:
    """Add the columns `ten` and `thousand`, which assign each document to one of 10 and 1,000 random groups."""
    table = _read_corpus(corpus)
    group_ids = np.random.default_rng(0).integers(1_000, size=len(table))
    return _write_parquet(
        table.append_column("ten", [group_ids % 10]).append_column("thousand", [group_ids]), temp_directory
    )


def link_ten_copies(corpus: Path, temp_directory: Path) -> Path:
    (temp_directory / "copies").mkdir()
    for file in sorted(corpus.glob("*.parquet")) or [corpus]:
        for copy_index in range(10):
            (temp_directory / "copies" / f"{copy_index}-{file.name}").symlink_to(file)
    return temp_directory / "copies"


def write_growing_vocabulary(corpus: Path, temp_directory: Path, fraction: float = 1.0) -> Path:
    """Write `fraction` of the corpus, adding 5 Zipf-distributed synthetic words per document to grow the vocabulary."""
    table = _read_corpus(corpus)
    table = table[: int(fraction * len(table))]
    word_ids = np.random.default_rng(0).zipf(1.2, (len(table), 5)).tolist()
    suffixes = pa.array([" ".join(f"w{word_id}" for word_id in row) for row in word_ids])
    return _write_parquet(
        table.set_column(1, "text", pc.binary_join_element_wise(table["text"], suffixes, " ")), temp_directory
    )


def write_million_terms(_: Path, temp_directory: Path) -> Path:
    """Write a synthetic corpus of 1,000 classes and 1,000,000 terms, each with a document frequency of about 10."""
    term_ids = np.random.default_rng(0).permutation(np.arange(10_000_000) % 1_000_000)
    label_rng = random.Random(0)
    texts = [" ".join(f"t{term_id}" for term_id in row) for row in term_ids.reshape(-1, 100).tolist()]
    return _write_parquet(
        pa.table({"label": [f"c{label_rng.randrange(1_000)}" for _ in texts], "text": texts}), temp_directory
    )


def write_counts(corpus: Path, temp_directory: Path) -> Path:
    return Path(fs_spark.count(corpus, temp_directory / "counts").path)
