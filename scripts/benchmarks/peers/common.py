"""Helpers for the peers, which are idiomatic implementations of fs-spark's jobs with other libraries."""

import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq
import rjieba

is_term = re.compile(r"[^\W_]").search


def tokenize_text(text: str) -> list[str]:
    return rjieba.cut(text.lower())


def extract_ngrams(text: str) -> list[str]:
    """Return word 1-2-grams, and character 1-3-grams prefixed with a space."""
    words = tokenize_text(text)
    runs = re.findall(r"\w+", text.lower())
    bigrams = [f"{left} {right}" for left, right in itertools.pairwise(words) if left.isalnum() and right.isalnum()]
    char_ngrams = [
        " " + run[offset : offset + n] for run in runs for n in (1, 2, 3) for offset in range(len(run) - n + 1)
    ]
    return words + bigrams + char_ngrams


def get_path_arguments() -> tuple[Path, Path]:
    """Return the corpus path and the output path from the command line."""
    return Path(sys.argv[1]), Path(sys.argv[2])


def list_parquet_files(corpus: Path) -> list[Path]:
    return sorted(corpus.glob("*.parquet")) if corpus.is_dir() else [corpus]


def iter_batches(corpus: Path, batch_size: int = 500) -> Iterator[tuple[list[str], list[str]]]:
    for file in list_parquet_files(corpus):
        for batch in pq.ParquetFile(file).iter_batches(batch_size, columns=["label", "text"]):
            yield batch["label"].to_pylist(), batch["text"].to_pylist()


def read_corpus(corpus: Path) -> tuple[list[str], list[str]]:
    """Return the labels and texts of Parquet files, or of GB18030 files with one directory per class."""
    if not list_parquet_files(corpus):
        files = sorted(corpus.glob("*/*"))
        return [file.parent.name for file in files], [file.read_text("gb18030") for file in files]
    batches = list(iter_batches(corpus, 10_000))
    return [label for labels, _ in batches for label in labels], [text for _, texts in batches for text in texts]
