"""Finds the header of a CSV file or worksheet. A row that could be a header or a document causes an error."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fs_spark.documents.cells import NUMBER, normalize_name
from fs_spark.readers.inference.columns import KNOWN_NAMES, LABEL_NAMES, TEXT_NAMES
from fs_spark.readers.inference.label_columns import is_categorical
from fs_spark.readers.listing.input_file import MAX_COLUMNS
from fs_spark.readers.options import InputOptions
from fs_spark.utils.errors import UserError, truncate_text

Row = Sequence[str]
HEADER_ROWS = 1_000  # how many rows `find_header` needs
_MAX_TITLE_ROWS = 20
_MAX_NAME_LENGTH = 30
_MIN_EVIDENCE_ROWS = 10
_PRIMARY_NAMES = set(f"{TEXT_NAMES[0]} {LABEL_NAMES[0]}".split())
_CLASS_LIKE_NAMES = set(LABEL_NAMES[1].split())


class Header(NamedTuple):
    cells: tuple[str, ...] | None  # None if the grid has no header
    width: int
    title_count: int = 0  # the non-empty rows above the header
    empty_count: int = 0  # the empty rows above the header

    @property
    def first_data_row(self) -> int:
        return self.title_count + self.empty_count + (self.cells is not None)

    @property
    def names(self) -> tuple[str, ...]:
        """Unique names, as Arrow requires. Duplicates get trailing spaces, so a lookup still finds them ambiguous."""
        if self.cells is None:
            return tuple(str(number) for number in range(1, self.width + 1))
        name_counts = Counter[str]()
        names = []
        for index, name in enumerate(map(str.strip, self.cells)):
            names.append(name + " " * name_counts[name] if name else f"Unnamed: {index}")
            name_counts[name] += 1
        return tuple(names)


def find_header(rows: Sequence[Row], options: InputOptions, file_name: str) -> Header:
    """Find the header among `rows`, the first rows of the grid, which may be ragged."""
    if not any(map(_count_values, rows)):
        return Header(None, 0)
    grid = _Grid(rows, options, file_name)
    if (index := grid.find_header_index()) is None:
        return Header(None, grid.width)
    grid.validate_no_second_header(index)
    title_count = grid.nonempty_indices.index(index)
    cells = grid.get_header_cells(index)
    return Header(cells, len(cells), title_count, index - title_count)


def is_header_like(row: Row) -> bool:
    return not any(_is_prose(cell) or NUMBER.fullmatch(cell.strip()) for cell in row)


class _Grid:
    def __init__(self, rows: Sequence[Row], options: InputOptions, file_name: str) -> None:
        self._rows = [list(map(str.strip, row)) for row in rows]
        self._options = options
        self._file_name = file_name
        self._value_counts = list(map(_count_values, rows))
        self.nonempty_indices = [index for index, count in enumerate(self._value_counts) if count]
        self.width = Counter(len(rows[index]) for index in reversed(self.nonempty_indices)).most_common(1)[0][0]
        if self.width > MAX_COLUMNS:
            problem = f"{file_name} has {self.width:,} columns, and the limit is {MAX_COLUMNS:,}"
            raise UserError(f"{problem}. Check --delimiter.")
        references = [*(spec.partition(":")[0] for spec in options.text_col), *(options.label_col or "").split(",")]
        self._explicit_names = {normalize_name(name) for name in references if name and not name.isdecimal()}

    def find_header_index(self) -> int | None:
        if self._options.header is False:
            return None
        top_indices = self.nonempty_indices[:_MAX_TITLE_ROWS]
        min_values = min(Counter(filter(None, reversed(self._value_counts))).most_common(1)[0][0], 2)
        # A header may lack the field of R's row names, or the delimiter that ends each row.
        candidates = [index for index in top_indices if 0 <= self.width - len(self._rows[index]) <= 1]
        wide = [index for index in candidates if self._value_counts[index] >= min_values]
        if self.width == 2:  # The name of a pandas index is empty, so such a header has only one value.
            wide += [index for index in candidates if not self._rows[index][0] and self._match_names(index)]
        first = min(wide, default=top_indices[0])
        is_header = self._is_header(first)
        later = None if is_header and self._match_names(first) else self._find_later_header(first, candidates)
        if is_header and later is None:
            return first
        if later is not None and self._has_only_titles_above(later):
            return later
        if self._options.header:
            return first
        if later is not None:
            hint = "If it does, name them with --text-col and --label-col. If not, add --no-header."
            raise UserError(f"Cannot tell whether the row {self._format_row(later)} names the columns. {hint}")
        if is_header is None:
            hint = "Add --header or --no-header."
            raise UserError(f"Cannot tell whether the row {self._format_row(first)} names the columns. {hint}")
        if first != top_indices[0] and len(self._rows[top_indices[0]]) == self.width:
            hint = "Remove it, or add --no-header."
            raise UserError(f"{self._format_row(top_indices[0])} could be a title or a row of data. {hint}")
        return None

    def validate_no_second_header(self, header_index: int) -> None:
        """Reject a row of units or of translated names. It could be a document, so it is not dropped silently."""
        index = header_index + 1
        if self._options.header or len(self._get_rows_below(index)) < _MIN_EVIDENCE_ROWS or self._has_repeat(index):
            return
        row, names = self._rows[index], self._rows[header_index]
        excluded = {condition.value for condition in self._options.where if condition.relation == "!="}
        is_suspect = len(self._match_names(index)) > 1 or (is_header_like(row) and self._is_above_numbers(index))
        if is_suspect and row != names and len(row) == len(names) and excluded.isdisjoint(row):
            name, cell = next((name, cell) for name, cell in zip(names, row, strict=True) if cell)
            hint = f"Drop it with --where '{name or 1}!={cell}', or keep it as a document with --header."
            raise UserError(f"The row {self._format_row(index)} could belong to the header. {hint}")

    def get_header_cells(self, index: int) -> tuple[str, ...]:
        """Return the cells of row `index`, with an empty one added if the data rows have one more field."""
        cells = tuple(self._rows[index])
        rows = self._get_rows_below(index)
        if len(cells) == self.width - 1 and len(rows) == sum(later > index for later in self.nonempty_indices):
            first_column = [row[0] for row in rows]
            if not any(row[-1] for row in rows):  # A delimiter ends every row.
                return (*cells, "")
            if all(map(str.isdecimal, first_column)) and not is_categorical(first_column):  # R's row names
                return ("", *cells)
        return cells

    def _is_header(self, index: int) -> bool | None:
        """Return whether row `index` is a header, or None if the evidence is inconclusive."""
        names = self._match_names(index)
        cells = list(filter(None, self._rows[index]))
        if self._has_explicit_names(index) or (len(cells) > 1 and cells == list(map(str, range(len(cells))))):
            return True  # pandas numbers the columns that have no names.
        has_prose = any(map(_is_prose, cells))
        if self._has_repeat(index):
            if has_prose or len(names) < 2:
                return False
            return True if names & _PRIMARY_NAMES else None
        if len(names) > 1:
            return True
        pairs = self._pair_with_columns(index)
        if any(NUMBER.fullmatch(cell) and _is_numeric(column) for cell, column in pairs):
            return False
        if has_prose:
            return None if names or any(is_categorical(column) for _, column in pairs) else False
        # A class may be named 情感 or "topic", and its text may be as short as a name.
        may_be_document = len(cells) == 2 and names <= _CLASS_LIKE_NAMES and not "".join(cells).isascii()
        if (names and not may_be_document) or self._is_above_numbers(index):
            return True
        # ASCII identifiers above a column of texts in another script are names.
        are_identifiers = all(cell.isascii() and cell.isidentifier() for cell, _ in pairs)
        has_texts = any(not any(map(str.isascii, column)) and not is_categorical(column) for _, column in pairs)
        return True if are_identifiers and has_texts else None

    def _find_later_header(self, first: int, candidates: Sequence[int]) -> int | None:
        indices = (index for index in candidates if index > first and self._match_names(index))
        indices = (index for index in indices if not any(map(_is_prose, self._rows[index])))
        return next(filter(self._is_header, indices), None)

    def _has_only_titles_above(self, header_index: int) -> bool:
        """Titles have fewer values than the header, or an empty row separates them from it."""
        above = self.nonempty_indices[: self.nonempty_indices.index(header_index)]
        if any(self._has_repeat(index) for index in above if self._value_counts[index] > 1):
            return False
        is_separated = header_index - 1 not in above and header_index + 1 in self.nonempty_indices
        are_shorter = all(self._value_counts[index] < self._value_counts[header_index] for index in above)
        return are_shorter or is_separated or self._has_explicit_names(header_index)

    def _has_explicit_names(self, index: int) -> bool:
        names = self._explicit_names - {"file", "folder", "suffix"}
        return bool(names) and names <= set(map(normalize_name, self._rows[index]))

    def _match_names(self, index: int) -> set[str]:
        return set(map(normalize_name, filter(None, self._rows[index]))) & (KNOWN_NAMES | self._explicit_names)

    def _has_repeat(self, index: int) -> bool:
        """Return whether a cell recurs in its column, as a label does. A repeated header does not count."""
        rows = self._get_rows_below(index)
        if self._match_names(index):
            header = [cell.lower() for cell in self._rows[index]]
            rows = [row for row in rows if [cell.lower().lstrip("\ufeff") for cell in row] != header]
        return any(cell and cell == below for row in rows for cell, below in zip(self._rows[index], row, strict=False))

    def _is_above_numbers(self, index: int) -> bool:
        pairs = self._pair_with_columns(index)
        return any(cell and _is_numeric(column) and not NUMBER.fullmatch(cell) for cell, column in pairs)

    def _get_rows_below(self, index: int) -> list[list[str]]:
        return [row for row in self._rows[index + 1 :] if any(row) and len(row) == self.width]

    def _pair_with_columns(self, index: int) -> list[tuple[str, Sequence[str]]]:
        return list(zip(self._rows[index], zip(*self._get_rows_below(index), strict=True), strict=False))

    def _format_row(self, index: int) -> str:
        return f'"{truncate_text(", ".join(self._rows[index]))}" of {self._file_name}'


def _count_values(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_prose(cell: str) -> bool:
    return len(cell) > _MAX_NAME_LENGTH or re.search("[，。！？!?]", cell) is not None


def _is_numeric(cells: Sequence[str]) -> bool:
    return any(cells) and all(NUMBER.fullmatch(cell) for cell in cells if cell)
