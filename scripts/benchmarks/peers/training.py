"""Shared by the peers of train: reading the labelled texts, and reporting the test accuracy."""

import multiprocessing
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow.parquet as pq
from common import list_parquet_files, tokenize_text

Row = tuple[str, str]  # a label and a text


def join_tokens(text: str) -> str:
    return " ".join(" ".join(tokenize_text(text)).split())


def read_splits(corpus: Path, transform: Callable[[str], str] | None) -> tuple[list[Row], list[Row]]:
    """Return the training and test rows, shuffled for online learners. A process pool applies `transform`."""
    table = pq.read_table(list_parquet_files(corpus))
    splits = table["split"].to_pylist() if "split" in table.column_names else ["train"] * len(table)
    texts = table["text"].to_pylist()
    if transform:
        with multiprocessing.get_context("fork").Pool() as pool:
            texts = pool.map(transform, texts, 500)
    rows = list(zip(splits, table["label"].to_pylist(), texts, strict=True))
    random.Random(0).shuffle(rows)
    return [row[1:] for row in rows if row[0] == "train"], [row[1:] for row in rows if row[0] == "test"]


def print_accuracy(predictions: Sequence[str], test_rows: Sequence[Row]) -> None:
    correct_count = sum(prediction == label for prediction, (label, _) in zip(predictions, test_rows, strict=True))
    print(f"result: accuracy {correct_count / len(test_rows):.1%}")
