"""An input's candidate columns: their sampled cells, and lookups by name, position and dotted path."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from fs_spark.documents import cells
from fs_spark.documents.cells import normalize_name
from fs_spark.readers.conditions import Condition, compute_row_mask
from fs_spark.utils.errors import UserError, format_list
from fs_spark.utils.strings import compile_lazily

UNNAMED_COLUMN = compile_lazily(r"|Unnamed: \d+|__index_level_\d+__")
MAX_WEIGHT = 10
SAMPLE_ROWS = 200


class Sample(NamedTuple):
    """The first rows of a source. Each column is read lazily."""

    names: Sequence[str]
    get_cells: Callable[[str], list[str]]
    list_columns: Collection[str] = ()  # the columns that contain lists
    paths: Collection[str] = ()  # additional columns with dotted names, which get a role only from an option
    types: Mapping[str, pa.DataType] = {}  # of the columns that have a stored type
    struct_fields: Collection[str] = ()  # dotted paths that the schema declares, in columns that `types` omits

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        types = {field.name: field.type for field in table.schema}  # large_binary stays, as it marks untyped text.
        return cls.from_schema(table.schema, table[:SAMPLE_ROWS].column)._replace(types=types)

    @classmethod
    def from_schema(cls, schema: pa.Schema, read_column: Callable[[str], pa.ChunkedArray]) -> Self:
        lists = {field.name for field in schema if cells.is_list(field.type)}
        get_cells = functools.cache(lambda name: cells.to_cells(read_column(name)).to_pylist())
        types = {field.name: cells.to_declared_type(field.type) for field in schema}
        return cls(schema.names, get_cells, lists, (), types)

    @classmethod
    def from_records(cls, records: Sequence[dict[str, Any]]) -> Self:
        records = records[:SAMPLE_ROWS]
        names = list(dict.fromkeys(name for record in records for name in record))
        lists = {name for record in records for name, value in record.items() if isinstance(value, list)}
        return cls(names, lambda name: [cells.format_cell(record.get(name)) for record in records], lists)


class Column(NamedTuple):
    """The stored column `root`, or the nested field at the path `steps` in it."""

    root: str
    steps: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ".".join([self.root, *self.steps])


@dataclasses.dataclass
class ColumnSource:
    """The candidate columns of an input, with lookups by name, position and dotted path."""

    title: str
    sample: Sample
    path_columns: Collection[str] = ()  # columns from directory names, which get a role only by name
    virtual_columns: Collection[str] = ()  # additional columns that an option may name
    is_id_candidate: Callable[[str], bool] = lambda name: True
    label_hint: str = "Choose one with --label-col."
    nested_columns: dict[str, Column] = dataclasses.field(default_factory=dict)  # the dotted paths resolved so far

    def get_cells(self, name: str) -> list[str]:
        root, steps = self.nested_columns.get(name, Column(name))
        if root not in self.sample.names and root not in self.sample.paths:
            return []
        root_cells = self.sample.get_cells(root)
        return [_extract_nested_cell(cell, steps) for cell in root_cells] if steps else root_cells

    def filter_cells(self, name: str, conditions: Sequence[Condition]) -> list[str]:
        """Return the sampled cells of column `name` in the rows that `conditions` do not exclude."""
        sampled_cells = self.get_cells(name)
        mask = np.ones(len(sampled_cells), bool)
        for column in {condition.column for condition in conditions}:
            # A directory's columns are sampled by file, not by row.
            is_row_aligned = column == name or not (column in self.path_columns or name in self.path_columns)
            if is_row_aligned and len(self.get_cells(column)) == len(mask):
                untyped_cells = cells.format_cells(self.get_cells(column)).view(pa.large_binary())
                with contextlib.suppress(UserError):  # Reading the row reports a cell that cannot be compared.
                    column_conditions = [condition for condition in conditions if condition.column == column]
                    mask &= compute_row_mask({column: untyped_cells}, column_conditions)
        return list(itertools.compress(sampled_cells, mask))

    def has_lists(self, name: str) -> bool:
        if name in self.nested_columns and self.nested_columns[name].steps:
            return any(cell.endswith(cells.LIST_SEPARATOR) for cell in self.get_cells(name))
        return name in self.sample.list_columns

    def count_distinct_bytes(self, name: str) -> int:
        return sum(len(cell.strip().encode(errors="replace")) for cell in set(self.get_cells(name)))

    def match_top_level(self, reference: str) -> list[str]:
        """Return the columns that `reference` identifies by name or else by 1-based position. Reads no rows."""
        matches = self._match_name(reference)
        if not matches and reference.isdecimal() and 1 <= int(reference) <= len(self.sample.names):
            return [self.sample.names[int(reference) - 1]]
        return matches

    def find_column(self, reference: str, option: str) -> str:
        """Resolve `reference`, which is a column's name, position or dotted path."""
        matches = self.match_top_level(reference)
        if len(matches) == 1 or (not matches and reference in self.virtual_columns):
            return matches[0] if matches else reference
        root, *steps = reference.split(".")
        if matches or len(roots := self._match_name(root)) != 1:
            raise self.create_missing_error(reference, option, "several columns" if matches else "no column")
        column = Column(roots[0], tuple(steps))
        self.nested_columns[column.name] = column
        root_type = self.sample.types.get(column.root)
        is_declared = column.name in self.sample.struct_fields or cells.has_path(root_type, steps)
        if is_declared or self.count_distinct_bytes(column.name):  # A declared field may be NULL in every sampled row.
            return column.name
        raise UserError(f"{option} {reference} leads to nothing in {self.title}. {self.format_paths(roots[0], option)}")

    def find_weighted_column(self, spec: str) -> tuple[str, int]:
        name, _, weight = spec.rpartition(":")
        if spec in self.sample.names or not name:
            return self.find_column(spec, "--text-col"), 1
        if not (weight.isdecimal() and 1 <= int(weight) <= MAX_WEIGHT):
            raise UserError(f'--text-col needs a whole weight from 1 to {MAX_WEIGHT} after the colon, not "{spec}".')
        return self.find_column(name, "--text-col"), int(weight)

    def find_labels(self, spec: str) -> list[str]:
        references = [spec] if self._match_name(spec) else spec.split(",")
        return list(dict.fromkeys(self.find_column(reference, "--label-col") for reference in references))

    def find_inherited(self, spec: str | None) -> list[str]:
        """Find the columns that another input used. Positions and virtual columns do not carry over."""
        if spec is None or spec in self.sample.names:
            return [spec] if spec else []
        with contextlib.suppress(UserError):
            return [] if spec.isdecimal() or spec in self.virtual_columns else self.find_labels(spec)
        return []

    def find_common_name(self, candidates: Sequence[str], tiers: Sequence[str], option: str) -> str | None:
        for tier in tiers:
            matches = filter_names(candidates, tier.split())
            if len(matches) > 1:
                names = format_list(matches)
                raise UserError(f"{self.title} has several columns that could serve ({names}). Choose with {option}.")
            if matches:
                return matches[0]
        return None

    def format_paths(self, name: str, option: str) -> str:
        paths = [
            path
            for cell in self.get_cells(name)[:1]
            for path, _ in cells.iter_dotted_paths(cells.parse_cell(cell), name)
        ]
        return f"Choose a member with {option}: {', '.join(paths[:12])}."

    def create_missing_error(self, name: str, option: str, problem: str = "no column") -> UserError:
        if problem == "no column" and filter_names(self.sample.names, [name]):
            return UserError(f'"{name}" has another role here, so choose the {name} of {self.title} with {option}.')
        available = format_list((column for column in self.sample.names if not UNNAMED_COLUMN.fullmatch(column)), 20)
        hint = self.label_hint if option == "--label-col" else f"Choose one with {option}."
        return UserError(f'{self.title} has {problem} named "{name}" (found: {available}). {hint}')

    def _match_name(self, reference: str) -> list[str]:
        names = [*dict.fromkeys([*self.sample.names, *self.sample.paths])] if self.sample.paths else self.sample.names
        return [name for name in names if name == reference] or filter_names(names, [normalize_name(reference)])


def _extract_nested_cell(cell: str, steps: Sequence[str]) -> str:
    try:
        return cells.format_cell(cells.get_nested_value(cells.parse_cell(cell), steps))
    except UserError:  # Reading the row reports it, unless --where excludes the row.
        return ""


def filter_names(names: Sequence[str], normalized_names: Collection[str]) -> list[str]:
    return [name for name in names if normalize_name(name) in normalized_names]
