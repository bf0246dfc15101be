"""Measures the recall and precision of dedupe against brute force, on a corpus with planted near-copies."""

import argparse
import random
import re
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

import fs_spark

_SHINGLE_LENGTH = 5
_MAX_EDIT_RATE = 0.04  # gives similarities from about 0.67 to 1
_COPY_SHARE = 0.1
_TILE_ROWS = 1_000


def plant_copies(table: pa.Table) -> tuple[pa.Table, list[tuple[int, int]]]:
    """Add edited copies of random rows, and shuffle. Return the table with ids, and the (original, copy) id pairs."""
    rng = random.Random(0)
    source_rows = rng.choices(range(len(table)), k=round(_COPY_SHARE * len(table)))
    copies = table.take(source_rows)
    texts = pa.array([_edit_text(text, rng) for text in copies["text"].to_pylist()], table["text"].type)
    table = pa.concat_tables([table, copies.set_column(copies.column_names.index("text"), "text", texts)])
    order = np.random.default_rng(0).permutation(len(table))
    ids = np.argsort(order).tolist()
    pairs = [(ids[row], copy_id) for row, copy_id in zip(source_rows, ids[len(table) - len(copies) :], strict=True)]
    return table.take(order).append_column("id", [np.arange(len(table))]), pairs


def write_planted_copies(corpus: Path, temp_directory: Path, fraction: float = 1.0) -> Path:
    """Write `fraction` of the corpus, with planted copies, as 8 files."""
    table = pq.read_table(corpus, columns=["label", "text"])
    table = table.set_column(1, "text", table["text"].cast(pa.large_string()))  # `take` joins all the chunks.
    table, _ = plant_copies(table[: int(fraction * len(table))].combine_chunks())
    (temp_directory / "planted").mkdir()
    for index, rows in enumerate(np.array_split(np.arange(len(table)), 8)):
        pq.write_table(table.take(rows), temp_directory / "planted" / f"{index}.parquet", row_group_size=2_000)
    return temp_directory / "planted"


def _edit_text(text: str, rng: random.Random) -> str:
    """Delete, replace or insert characters at random offsets."""
    characters = list(text)
    for offset in rng.sample(range(len(text)), round(rng.uniform(0, _MAX_EDIT_RATE) * len(text))):
        characters[offset] = rng.choice(["", rng.choice(text), text[offset] + rng.choice(text)])
    return "".join(characters)


def _build_shingle_matrix(table: pa.Table) -> Any:
    """Return the 0/1 matrix of documents by (label, shingle). It uses none of fs-spark's code."""
    columns: dict[tuple[str, str], int] = {}
    rows = []
    for label, text in zip(map(str, table["label"].to_pylist()), table["text"].to_pylist(), strict=True):
        text = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower()) or "".join(text.split())
        shingles = {text[start : start + _SHINGLE_LENGTH] for start in range(max(len(text) - _SHINGLE_LENGTH, 0) + 1)}
        rows.append(np.array([columns.setdefault((label, shingle), len(columns)) for shingle in shingles]))
    indices = np.concatenate(rows)
    return scipy.sparse.csr_array((np.ones(len(indices), np.int32), indices, np.cumsum([0, *map(len, rows)])))


def _compute_similarities(matrix: Any, pairs: Any) -> Any:
    left, right = matrix[pairs[:, 0]], matrix[pairs[:, 1]]
    overlaps = left.multiply(right).sum(axis=1)
    return overlaps / (left.sum(axis=1) + right.sum(axis=1) - overlaps)


def _find_max_similarities(matrix: Any) -> Any:
    """Return each row's highest similarity to an earlier row, by comparing all pairs."""
    sizes, transposed = matrix.sum(axis=1), matrix.T.tocsr()
    maximums = np.zeros(len(sizes))
    for start in range(0, len(sizes), _TILE_ROWS):
        overlaps = scipy.sparse.tril(matrix[start : start + _TILE_ROWS] @ transposed, start - 1)
        rows = overlaps.row + start
        np.maximum.at(maximums, rows, overlaps.data / (sizes[rows] + sizes[overlaps.col] - overlaps.data))
    return maximums


def measure_quality(table: pa.Table) -> dict[str, str]:
    table, planted_pairs = plant_copies(table)
    with tempfile.TemporaryDirectory() as directory:
        duplicates = fs_spark.dedupe(table, Path(directory, "run"), label_col="label").to_arrow("duplicates")
    removed_pairs = np.column_stack([duplicates[name].cast(pa.int64()) for name in ("id", "kept_id")])
    matrix = _build_shingle_matrix(table)
    kept_ids = np.arange(len(table))
    kept_ids[removed_pairs[:, 0]] = removed_pairs[:, 1]
    close_pairs = np.array(planted_pairs)[_compute_similarities(matrix, np.array(planted_pairs)) >= 0.9]
    is_kept = kept_ids == np.arange(len(table))
    remaining = _find_max_similarities(matrix[np.flatnonzero(is_kept)])
    return {
        "documents": f"{len(table):,}",
        "planted pairs of 0.9 or more": f"{len(close_pairs):,}",
        "not both kept": f"{1 - is_kept[close_pairs].all(axis=1).mean():.2%}",
        "in one group": f"{np.mean(kept_ids[close_pairs[:, 0]] == kept_ids[close_pairs[:, 1]]):.2%}",
        "removed": f"{len(removed_pairs):,}",
        "lowest similarity to the kept text": f"{_compute_similarities(matrix, removed_pairs).min():.3f}",
        "kept duplicates of 0.8 or more": f"{np.count_nonzero(remaining >= 0.8):,}",
        "of 0.9 or more": f"{np.count_nonzero(remaining >= 0.9):,}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", help="Parquet files with `label` and `text` columns")
    parser.add_argument("--max-rows", type=int, default=20_000, help="read only this many rows of each corpus")
    arguments = parser.parse_args()
    for index, corpus in enumerate(arguments.corpora):
        results = measure_quality(pq.read_table(corpus, columns=["label", "text"])[: arguments.max_rows])
        if index == 0:
            print(f"| corpus | {' | '.join(results)} |\n|---|{'--:|' * len(results)}")
        print(f"| {corpus.stem} | {' | '.join(results.values())} |", flush=True)


if __name__ == "__main__":
    main()
