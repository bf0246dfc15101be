"""Data for the searchable table at the end of a page."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.report import plain_tables
from fs_spark.report.plain_tables import PERCENT_METADATA, BatchReader, Examples, TableReader
from fs_spark.report.run_description import Context, Manifest
from fs_spark.report.terminal import escape_controls, format_cell, truncate_middle

MAX_ROWS = 20_000
_MAX_DOCUMENT_ROWS = 5_000
_MAX_CELL_LENGTH = 300
_MAX_MISTAKE_CHARACTERS = 10_000_000  # per column
_TABLE_PRIORITY = ("mistakes", "terms", "features", "words", "keywords", "predictions", "neighbours")


def build_lookup(manifest: Manifest, read_table: TableReader, iter_batches: BatchReader, examples: Examples) -> Context:
    name = next((name for name in _TABLE_PRIORITY if manifest["tables"].get(name)), None)
    if name is None:
        return {}
    is_ranked = name in ("terms", "features")
    max_length = _MAX_CELL_LENGTH
    if name == "mistakes":  # These texts are searched and read in full, within a limit on the page's size.
        max_length = max(max_length, _MAX_MISTAKE_CHARACTERS // min(manifest["tables"][name], _MAX_DOCUMENT_ROWS))
    if is_ranked:
        table = read_table(name)
    else:
        table = plain_tables.read_head(iter_batches(name), _MAX_DOCUMENT_ROWS, max_length)
    if is_ranked and len(table) > MAX_ROWS:  # Keep the top terms of every method, group and class.
        table = table.take(pc.sort_indices(table["rank"])[:MAX_ROWS].sort())
    term_keys = plain_tables.list_term_keys(table) if is_ranked and examples else []
    table = plain_tables.to_display_table(manifest, name, table)
    table = table.select([index for index, column in enumerate(table.columns) if column.null_count < len(table)])
    columns = [
        [_format_value(value, field.metadata == PERCENT_METADATA, max_length) for value in column.to_pylist()]
        for field, column in zip(table.schema, table.columns, strict=True)
    ]
    is_numeric = [pa.types.is_integer(dtype) or pa.types.is_floating(dtype) for dtype in table.schema.types]
    data = {"headings": table.column_names, "isNumeric": is_numeric, "rows": list(zip(*columns, strict=True))}
    data["examples"] = [[text for _, text in examples.get(key, ())] for key in term_keys]
    return {"name": name, "order": "best-ranked" if is_ranked else "first", "data": data}


def _format_value(value: Any, is_percent: bool, max_length: int) -> str:
    if isinstance(value, float):
        if is_percent:
            return f"{value:.2%}"
        return f"{value:.0f}" if abs(value) >= 1_000 else f"{value:.4g}"
    return truncate_middle(escape_controls(format_cell(value)), max_length)
