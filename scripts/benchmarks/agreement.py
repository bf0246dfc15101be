"""Compares a peer's output with that of fs-spark."""

from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# For each fs-spark table, the columns to compare, as (fs-spark column, peer column).
_COLUMN_PAIRS = {
    "features": [("term", "term")],
    "words": [("term", "term")],
    "keywords": [("term", "term")],
    "counts": [("term", "term"), ("label", "label"), ("docs", "docs"), ("docs", "count")],
    "tokens": [("tokens", "tokens"), ("tokens", "words")],
}


def describe_agreement(run_directory: Path, peer_output: Path) -> str:
    """Return "" if the outputs cannot be compared by row. Peers that write a model print their own metrics."""
    try:
        peer_table = pq.read_table(peer_output)
    except (OSError, pa.ArrowInvalid):
        return ""
    if (run_directory / "predictions.parquet").exists():
        table = pq.read_table(run_directory / "predictions.parquet")
        # Spark does not preserve the input order, so a Spark peer writes its own label column.
        peer_labels = (peer_table if "label" in peer_table.column_names else table)["label"]
        accuracy = _compute_accuracy(table["prediction"], table["label"])
        peer_accuracy = _compute_accuracy(peer_table["prediction"], peer_labels)
        return f"accuracy {accuracy:.1%} : {peer_accuracy:.1%}"
    if (run_directory / "vectors.parquet").exists() or (run_directory / "assignments.parquet").exists():
        row_count = pq.read_table(next(run_directory.glob("[av]*s.parquet")), columns=["id"]).num_rows
        return "as many rows" if row_count == len(peer_table) else f"{row_count:,} rows : {len(peer_table):,}"
    for table_name, column_pairs in _COLUMN_PAIRS.items():
        common_pairs = [pair for pair in column_pairs if pair[1] in peer_table.column_names]
        if common_pairs and (run_directory / f"{table_name}.parquet").exists():
            table = pq.read_table(run_directory / f"{table_name}.parquet")
            if table_name == "features":
                table = table.filter(pc.field("method") == table["method"][0])
            row_counts = _count_rows(table, [name for name, _ in common_pairs])
            peer_row_counts = _count_rows(peer_table, [name for _, name in common_pairs])
            return f"it has {(row_counts & peer_row_counts).total() / row_counts.total():.1%} of the {table_name}"
    return ""


def _compute_accuracy(predictions: pa.ChunkedArray, labels: pa.ChunkedArray) -> float:
    accuracy: float = pc.mean(pc.equal(predictions, labels)).as_py()
    return accuracy


def _count_rows(table: pa.Table, column_names: list[str]) -> Counter[Any]:
    if len(column_names) > 1:
        return Counter(zip(*(table[name].to_pylist() for name in column_names), strict=True))
    column = table[column_names[0]]
    values = pc.list_flatten(column) if column_names[0] in ("tokens", "words") else column
    values = pc.utf8_ltrim(values.cast(pa.string()), " ")  # The peers prefix character n-grams with a space.
    return Counter({row["values"]: row["counts"] for row in pc.value_counts(values).to_pylist()})
