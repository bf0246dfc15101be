"""Excel and OpenDocument worksheets."""

import contextlib
import dataclasses
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fs_spark.documents.cells import format_cell
from fs_spark.readers.formats.base import FileRange, InferredFormat, RowBatch, register_format
from fs_spark.readers.formats.grid import GridReader
from fs_spark.readers.inference.column_source import Sample
from fs_spark.readers.inference.columns import find_known_names
from fs_spark.readers.inference.header import HEADER_ROWS, Header, find_header
from fs_spark.readers.inference.label_columns import is_categorical
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import to_strings
from fs_spark.utils.errors import UserError, format_list
from fs_spark.utils.strings import compile_lazily

MAX_EMPTY_CELLS = 10_000_000  # calamine allocates every cell of a sheet's bounding rectangle, even an empty one.
_CELL_ADDRESS = compile_lazily(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>/]*>')
_MAX_NOTE_ROWS = 20


@register_format("xlsx", ".xlsx", ".xlsm", ".xls", ".ods")
def infer_workbook(file: InputFile, options: InputOptions) -> InferredFormat:
    with _open_workbook(file, checks_size=True) as workbook:
        sheet, note_sheets = _choose_sheet(workbook, options.sheet, file.name)
        first_rows = _read_grid(workbook, sheet, HEADER_ROWS)
    header = find_header(first_rows, options, file.name)
    reader = WorkbookReader(header.names, header, sheet, note_sheets)
    return InferredFormat(reader, lambda: Sample.from_table(reader.make_batch(first_rows, file.name).table))


@dataclasses.dataclass(frozen=True)
class WorkbookReader(GridReader):
    format = "xlsx"
    header: Header
    sheet: str
    note_sheets: tuple[str, ...]

    @property
    def dropped_counts(self) -> Mapping[str, int]:
        return {**super().dropped_counts, "sheet of notes": len(self.note_sheets)}

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"sheet": self.sheet, "sheets_of_notes": self.note_sheets}

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        with _open_workbook(file_range.file) as workbook:
            yield self.make_batch(_read_grid(workbook, self.sheet), file_range.file.name)._replace(ends_file=True)

    def make_batch(self, grid: Sequence[Sequence[str]], file_name: str) -> RowBatch:
        rows = grid[self.header.first_data_row :]
        columns = [to_strings(row[index] for row in rows) for index in range(len(self.names))]
        return self.filter_data_rows(RowBatch(pa.table(columns, self.names)), file_name)


@contextlib.contextmanager
def _open_workbook(file: InputFile, checks_size: bool = False) -> Iterator[Any]:
    import python_calamine

    content = file.read_head(1 << 31)
    try:
        if checks_size and zipfile.is_zipfile(io.BytesIO(content)):
            _validate_sheet_sizes(zipfile.ZipFile(io.BytesIO(content)), file.name)
        yield python_calamine.load_workbook(io.BytesIO(content))
    except UserError:
        raise
    except (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, ValueError) as error:
        hint = "If it is a text file, add --format csv."
        raise UserError(f"Cannot read {file.name} as a workbook: {error}. {hint}") from None


def _validate_sheet_sizes(archive: zipfile.ZipFile, file_name: str) -> None:
    for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
        cell_count = last_row = 0
        last_column = b"A"
        with archive.open(name) as sheet:
            for chunk in iter(lambda: sheet.read(thresholds.BATCH_BYTES), b""):
                if addresses := _CELL_ADDRESS.findall(chunk):
                    cell_count += len(addresses)
                    last_row = max(last_row, int(addresses[-1][1]))
                    last_column = max({last_column, *(column for column, _ in addresses)}, key=_to_column_number)
        if last_row * _to_column_number(last_column) - cell_count > MAX_EMPTY_CELLS:
            extent = f"column {last_column.decode()} and row {last_row:,}, with only {cell_count:,} cells filled"
            hint = "Delete the stray cells far from the table, or save it as CSV."
            raise UserError(f"{file_name} has a sheet that reaches {extent}. {hint}")


def _to_column_number(letters: bytes) -> int:
    return sum((digit - ord("A") + 1) * 26**power for power, digit in enumerate(reversed(letters)))


def _choose_sheet(workbook: Any, reference: str | None, file_name: str) -> tuple[str, tuple[str, ...]]:
    """Return the sheet with the name or number `reference`, or else the only visible table; and the note sheets."""
    from python_calamine import SheetVisibleEnum

    names: list[str] = workbook.sheet_names
    note_sheets: list[str] = []
    if reference is None:
        matches = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if len(matches) > 1:
            grids = {name: _read_grid(workbook, name, HEADER_ROWS) for name in matches}
            nonempty = [name for name in matches if grids[name]] or names[:1]
            note_sheets = [name for name in nonempty if len(nonempty) > 1 and _is_note_sheet(grids[name])]
            matches = [name for name in nonempty if name not in note_sheets] or nonempty
    else:
        matches = [name for name in names if name.casefold() == reference.casefold()]
        if not matches and reference.isdecimal() and 1 <= int(reference) <= len(names):
            matches = [names[int(reference) - 1]]
    if len(matches) != 1:
        problem = f'no worksheet named "{reference}"' if reference else "several worksheets with data"
        raise UserError(f"{file_name} has {problem} (found: {format_list(matches or names)}). Choose one with --sheet.")
    return matches[0], tuple(note_sheets)


def _is_note_sheet(grid: Sequence[Sequence[str]]) -> bool:
    rows = [row for row in grid if any(row)]
    has_header = any(find_known_names(row) for row in rows[:1])
    has_labels = any(map(is_categorical, zip(*rows, strict=True)))
    return len(rows) <= _MAX_NOTE_ROWS and not (has_header or has_labels)


def _read_grid(workbook: Any, sheet_name: str, max_rows: int | None = None) -> list[list[str]]:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        merged_ranges = []
    rows = sheet.to_python(skip_empty_area=False, nrows=max_rows)
    # Fill merged cells down, so that each row has its label, but not across, so that a title stays one cell.
    for (top, column), (bottom, _) in merged_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return [list(map(format_cell, row)) for row in rows]
