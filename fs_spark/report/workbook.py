"""Writes a run as an Excel workbook, without type conversion or truncation of text."""

import datetime
import decimal
import itertools
import math
import pickle
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import xlsxwriter

from fs_spark.feature_selection.features_table import group_rows
from fs_spark.report import plain_tables
from fs_spark.report.plain_tables import (
    BatchReader,
    Examples,
    TableReader,
    apply_headings,
    read_examples,
    to_display_table,
)
from fs_spark.report.run_description import Manifest, describe_run, sort_by_size, sort_groups
from fs_spark.report.summary import build_summary
from fs_spark.report.terminal import escape_controls, format_cell, get_display_width
from fs_spark.utils.arrays import take_rows

MAX_GROUP_SHEETS = 1_000
MAX_ROWS = 1_048_576
_MAX_CELL_LENGTH = 32_767
_MAX_NAME_LENGTH = 31
_MAX_EXACT_DIGITS = 15
_MAX_COLUMN_WIDTH = 60
_WIDTH_SAMPLE_ROWS = 100
_CONVERTED_ROWS = 2_000  # This many rows are Python objects at a time.
_AUTHOR = "fs-spark"
_INVALID_NAME_PATTERN = re.compile(r"[\[\]:*?/\\\x00-\x1f\x7f-\x9f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")
_INTERNAL_TABLES = ("map", "vocabulary", "surplus")
_TABLE_HELP = {
    "features": "A share is the part of the documents that have the term. The rest are those of the other classes.",
    "terms": "Terms has each cluster's most telling terms, and Features those that the clustering used.",
    "counts": "The sums that only scores need are left in counts.parquet.",
    "mistakes": "The documents whose labels the model doubts most come first.",
    "assignments": "A distance near 0 means that the document is typical of its cluster.",
}
_STYLES: dict[str, dict[str, Any]] = {
    "heading": {"bold": True, "bottom": 1, "bg_color": "#EEF2F7"},
    "text": {"num_format": "@"},  # The cell remains text after an edit.
    "long text": {},  # Some Excel versions display a long cell in the text format as ###.
    "percent": {"num_format": "0.00%"},
    "date": {"num_format": "yyyy-mm-dd"},
    "time": {"num_format": "yyyy-mm-dd hh:mm:ss"},
}


def write_workbook(file: Path, manifest: Manifest, path: str, read: TableReader, iter_batches: BatchReader) -> None:
    is_grouped = "groups" in manifest["findings"] and "features" in manifest["tables"]
    with tempfile.TemporaryDirectory(prefix="fs-spark-") as temp_directory:
        options = {"constant_memory": True, "tmpdir": temp_directory, "remove_timezone": True, "use_zip64": True}
        workbook = xlsxwriter.Workbook(str(file), options)
        workbook.set_properties({"author": _AUTHOR, "created": datetime.datetime.fromisoformat(manifest["created"])})
        writer = _SheetWriter(workbook)
        if is_grouped:
            with tempfile.TemporaryFile(dir=temp_directory) as spill_file:
                features = _GroupedRows(iter_batches("features"), spill_file)
                _write_groups(writer, manifest, features, read_examples(manifest, read))
        else:
            _write_tables(writer, manifest, read, iter_batches)
        facts = [(name.capitalize(), text) for name, text in build_summary(manifest, path).facts if name != "documents"]
        help_rows = [("How to read it", _TABLE_HELP[name]) for name in manifest["tables"] if name in _TABLE_HELP]
        rows = [*describe_run(manifest), *help_rows, *facts, *(("Note", note) for note in writer.notes)]
        writer.write_sheet("About", [pa.Table.from_pylist([{"About": name, "This run": text} for name, text in rows])])
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def is_unmodified_workbook(file: Path) -> bool:
    """Return whether this module wrote `file` and nobody has saved it since, so that replacing it loses no edits."""
    try:
        with zipfile.ZipFile(file) as archive, archive.open("docProps/core.xml") as stream:
            properties = stream.read(10_000).decode(errors="replace")
    except (zipfile.BadZipFile, KeyError, RuntimeError):
        return False
    timestamps = set(re.findall(r"<dcterms:\w+ [^>]*>([^<]*)<", properties))
    return f"<cp:lastModifiedBy>{_AUTHOR}<" in properties and len(timestamps) == 1


def iter_display_batches(
    manifest: Manifest, name: str, read: TableReader, iter_batches: BatchReader
) -> Iterator[pa.Table]:
    examples = read_examples(manifest, read) if name == "features" else None
    return (to_display_table(manifest, name, batch, examples) for batch in iter_batches(name))


def _write_tables(writer: "_SheetWriter", manifest: Manifest, read: TableReader, iter_batches: BatchReader) -> None:
    if sizes := manifest["findings"].get("clusters"):
        names = manifest["findings"].get("cluster_names", {})
        rows = [{"cluster": key, "name": names.get(key), "documents": sizes[key]} for key in sort_by_size(sizes)]
        writer.write_sheet(writer.reserve_name("Clusters"), [apply_headings(pa.Table.from_pylist(rows))])
    for name in manifest["tables"]:
        if name not in _INTERNAL_TABLES and (name != "examples" or sizes):
            title = "Typical documents" if name == "examples" else name.capitalize()
            writer.write_sheet(writer.reserve_name(title), iter_display_batches(manifest, name, read, iter_batches))
    if per_class := manifest["findings"].get("per_class"):
        rows = [{"label": label} | metrics for label, metrics in per_class.items()]
        writer.write_sheet(writer.reserve_name("Classes tested"), [apply_headings(pa.Table.from_pylist(rows))])


class _GroupedRows:
    """A table's rows by group. They are spilled to `spill_file`, so that only one group is in memory at a time."""

    def __init__(self, batches: Iterable[pa.Table], spill_file: IO[bytes]) -> None:
        self._file = spill_file
        self._offsets: dict[str, list[int]] = {}
        for batch in batches:
            for group, rows in group_rows(batch, "group"):
                self._offsets.setdefault(group, []).append(spill_file.tell())
                pickle.dump(take_rows(batch, rows), spill_file)

    def __contains__(self, group: str) -> bool:
        return group in self._offsets

    def read_group(self, group: str) -> pa.Table:
        tables = []
        for offset in self._offsets[group]:
            self._file.seek(offset)
            tables.append(pickle.load(self._file))
        return pa.concat_tables(tables, promote_options="permissive")


def _write_groups(writer: "_SheetWriter", manifest: Manifest, features: _GroupedRows, examples: Examples) -> None:
    groups = [group for group in sort_groups(manifest) if group in features]
    index_sheet = writer.reserve_name("Groups")
    overflow_sheet = writer.reserve_name("Other groups") if len(groups) > MAX_GROUP_SHEETS else None
    sheet_names = {group: writer.reserve_name(group) for group in groups[:MAX_GROUP_SHEETS]}

    def build_index_row(group: str) -> dict[str, object]:
        findings = manifest["findings"]["groups"][group]
        row = {"group": group or "(blank)", "documents": findings["documents"]}
        if group in sheet_names:
            return row | {"sheet": sheet_names[group], "note": None}
        if group in features:
            note = f"Only the {MAX_GROUP_SHEETS:,} largest groups have their own sheets."
            return row | {"sheet": overflow_sheet, "note": note}
        return row | {"sheet": None, "note": findings.get("skipped", "No terms.")}

    def build_group_table(group: str) -> pa.Table:
        rows = features.read_group(group)
        order = np.argsort(plain_tables.get_term_labels(rows).to_numpy(zero_copy_only=False), kind="stable")
        return to_display_table(manifest, "features", take_rows(rows, order), examples)

    index_rows = [build_index_row(group) for group in sort_groups(manifest)]
    writer.write_sheet(index_sheet, [apply_headings(pa.Table.from_pylist(index_rows))])
    for group, name in sheet_names.items():
        writer.write_sheet(name, [build_group_table(group).drop_columns("Group")])
    if overflow_sheet:
        writer.write_sheet(overflow_sheet, map(build_group_table, groups[MAX_GROUP_SHEETS:]))


class _SheetWriter:
    def __init__(self, workbook: Any) -> None:
        self.notes: dict[str, None] = {}  # an ordered set
        self._workbook = workbook
        self._styles = {name: workbook.add_format(style) for name, style in _STYLES.items()}
        self._reserved_names = {"history", "about"}

    def reserve_name(self, title: str) -> str:
        """Return a unique sheet name. Excel ignores case, and rejects some characters and the name History."""
        title = _INVALID_NAME_PATTERN.sub("-", title).strip("' ")
        name = _truncate_name(title, _MAX_NAME_LENGTH) or "(blank)"
        suffixes = (f" ({number})" for number in itertools.count(2))
        while name.upper().casefold() in self._reserved_names:
            suffix = next(suffixes)
            name = _truncate_name(title, _MAX_NAME_LENGTH - len(suffix)) + suffix
        self._reserved_names.add(name.upper().casefold())
        return name

    def write_sheet(self, name: str, batches: Iterable[pa.Table]) -> None:
        batches = iter(batches)
        first_batch = next(batches)
        is_percent = [field.metadata == plain_tables.PERCENT_METADATA for field in first_batch.schema]
        worksheet = self._add_worksheet(name, first_batch)
        row = 0
        for values in self._iter_rows(name, itertools.chain([first_batch], batches)):
            if row + 1 == MAX_ROWS:
                _finish_worksheet(worksheet, row, len(is_percent))
                worksheet = self._add_worksheet(self.reserve_name(name), first_batch)
                row = 0
                self.notes[f"{name} has more rows than a sheet holds, and goes on in {worksheet.name}."] = None
            row += 1
            for column, value in enumerate(values):
                self._write_cell(worksheet, row, column, value, is_percent[column])
        _finish_worksheet(worksheet, row, len(is_percent))

    def _add_worksheet(self, name: str, sample: pa.Table) -> Any:
        worksheet = self._workbook.add_worksheet(name)
        worksheet.freeze_panes(1, 0)
        for column, heading in enumerate(sample.column_names):
            width = get_display_width(heading) + 2
            for value in sample[column][:_WIDTH_SAMPLE_ROWS].to_pylist():
                text = format_cell(value)[:_MAX_COLUMN_WIDTH]
                width = max(width, 9 if isinstance(value, float) else get_display_width(text))
            worksheet.set_column(column, column, min(width + 2, _MAX_COLUMN_WIDTH))
            self._write_text(worksheet, 0, column, escape_controls(heading), "heading")
        return worksheet

    def _iter_rows(self, name: str, batches: Iterator[pa.Table]) -> Iterator[Sequence[Any]]:
        for batch in (batch for table in batches for batch in table.to_batches(_CONVERTED_ROWS)):
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                cells = [_split_value(value) for value in row]
                if any(len(chunks) > 1 for chunks in cells):
                    self.notes[f"In {name}, a text that is too long for a cell goes on in the cells below it."] = None
                yield from itertools.zip_longest(*cells)

    def _write_cell(self, worksheet: Any, row: int, column: int, value: Any, is_percent: bool) -> None:
        if isinstance(value, str):
            self._write_text(worksheet, row, column, value, "text" if len(value) < 256 else "long text")
        elif isinstance(value, bool):
            worksheet.write_boolean(row, column, value)
        elif isinstance(value, datetime.date):
            style = "time" if isinstance(value, datetime.datetime) else "date"
            worksheet.write_datetime(row, column, value, self._styles[style])
        elif value is not None:
            worksheet.write_number(row, column, value, self._styles["percent"] if is_percent else None)

    def _write_text(self, worksheet: Any, row: int, column: int, text: str, style: str) -> None:
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would write this as rich text XML.
            worksheet.write_rich_string(row, column, text[0], text[1], text[2:], self._styles[style])
        else:
            worksheet.write_string(row, column, text, self._styles[style])


def _finish_worksheet(worksheet: Any, last_row: int, column_count: int) -> None:
    worksheet.autofilter(0, 0, last_row, column_count - 1)
    # Each sheet has an open temporary file, and the sheet count can exceed the open file limit. XlsxWriter reopens it.
    worksheet._opt_close()


def _truncate_name(name: str, max_utf16_units: int) -> str:
    return name.encode("utf-16-le")[: 2 * max_utf16_units].decode("utf-16-le", "ignore").rstrip("' ")


def _split_value(value: Any) -> list[Any]:
    """Return `[value]` if Excel can store it exactly, or else its text in chunks that each fit in a cell."""
    if value is None or _is_representable(value):
        return [value]
    text = escape_controls(format_cell(value))
    if len(text.encode("utf-16-le")) <= 2 * _MAX_CELL_LENGTH and not text.startswith("<r>"):
        return [text or None]
    # Allow for surrogate pairs, and for XML escapes in rich text.
    chunk_length = _MAX_CELL_LENGTH // 8 * (1 if "<r>" in text else 4)
    return [text[start : start + chunk_length] for start in range(0, len(text), chunk_length)]


def _is_representable(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return bool(abs(value) < 10**_MAX_EXACT_DIGITS)
    if isinstance(value, decimal.Decimal):
        return len(value.as_tuple().digits) <= _MAX_EXACT_DIGITS
    return isinstance(value, datetime.date) and value.year > 1900
