"""The conditions of --where: parsing, evaluation, and pushdown to files and to Spark.

NULL is the empty cell. A timestamp column with a time zone compares in UTC, unless the value has an offset.
"""

import contextlib
import dataclasses
import datetime
import functools
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from fs_spark.documents.cells import LIST_SEPARATOR, NUMBER, is_list, normalize_cell, normalize_name, to_cells
from fs_spark.utils.arrays import U32, BoolArray
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.utils.grouping import dictionary_encode
from fs_spark.utils.options import parse_pairs
from fs_spark.utils.strings import compile_lazily

CellType = Literal["string", "number", "untyped"]  # CSV is untyped.
_COMPARATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = compile_lazily(r"([^=<>]*[^=<>!\s])\s*(!=|<>|<=|>=|==|=|<|>)(.*)", re.S)
_DATE = compile_lazily(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?(?:[ T](\d\d?)(:\d\d\S*))?")
_YEAR_LAST_DATE = compile_lazily(r"\d\d?([-/.])\d\d?\1\d{2,4}\b.*")
PRUNED_REASON = "file in a partition that --where excludes"
_SQL_INTEGER_TYPES = ("tinyint", "smallint", "int", "bigint")


@dataclasses.dataclass(frozen=True)
class Condition:
    column: str
    relation: str
    value: str
    cell_type: CellType | None = None  # overrides the Arrow type, which is always string for a partition directory

    def __str__(self) -> str:
        return f"{self.column}{self.relation}{self.value}"

    @functools.cached_property
    def operand(self) -> Decimal | datetime.date | str:
        """The value, parsed to the type in which it is compared."""
        value = normalize_cell(self.value)
        return Decimal(value) if NUMBER.fullmatch(value) else _parse_date(value) or value.casefold()

    def matches(self, items: Sequence[str], cell_type: CellType) -> bool:
        """Return whether a cell satisfies the condition. `items` holds the cell, or its items if it is a list."""
        if self.relation in _COMPARATORS:
            compare = _COMPARATORS[self.relation]
            return any(compare(self._parse_comparable(item), self.operand) for item in items if item)
        is_equal = any(self._equals(item, cell_type) for item in items)
        return is_equal if self.relation == "=" else not is_equal

    def _equals(self, item: str, cell_type: CellType) -> bool:
        is_number = cell_type == "number" or (cell_type == "untyped" and "." in item + self.value)
        if isinstance(self.operand, Decimal) and not is_number:
            return item == normalize_cell(self.value)  # The codes 007 and 7 are not the same.
        return bool(self._parse_item(item) == self.operand)

    def _parse_comparable(self, item: str) -> Any:
        is_malformed = isinstance(self.operand, str) and self.operand[0].isdigit()
        if is_malformed and (NUMBER.fullmatch(item) or _parse_date(item)):
            raise UserError(
                f'--where {self} is compared with "{item}", and {self.value} is neither a number such as 1000 nor a '
                "date such as 2024-03-31."
            )
        if (value := self._parse_item(item)) is None:
            expected = "numbers" if isinstance(self.operand, Decimal) else "dates such as 2024-03-31"
            raise UserError(f'--where {self} compares {expected}, and the column holds "{truncate_text(item, 40)}".')
        return value

    def _parse_item(self, item: str) -> Any:
        if isinstance(self.operand, str):
            return item.casefold()
        if isinstance(self.operand, Decimal):
            return Decimal(item) if NUMBER.fullmatch(item) or item in ("inf", "-inf") else None
        if (date := _parse_date(item)) is None:
            return None
        timestamp = datetime.datetime.fromisoformat(date.isoformat())
        if not isinstance(self.operand, datetime.datetime):
            return timestamp.date()  # An operand with no time matches the entire day.
        return timestamp if self.operand.tzinfo and timestamp.tzinfo else timestamp.replace(tzinfo=self.operand.tzinfo)


def parse_conditions(value: str | Sequence[str] | Mapping[str, Any]) -> tuple[Condition, ...]:
    """Parse strings such as stars>=4, or a mapping from columns to a value or a list of values."""
    if isinstance(value, Mapping):
        return tuple(Condition(column, "=", item) for column, item in parse_pairs(value))
    return tuple(map(_parse_condition, value if isinstance(value, list | tuple) else [value]))


def _parse_condition(text: Any) -> Condition:
    if isinstance(text, list | tuple) and len(text) == 2:  # Stored runs may hold a column and a value as a pair.
        text = "=".join(map(str, text))
    match = _CONDITION.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise ValueError("COL=VALUE, or the same with one of != < <= > >=")
    condition = Condition(match[1], {"<>": "!=", "==": "="}.get(match[2], match[2]), match[3])
    is_invalid_date = isinstance(condition.operand, str) and (_YEAR_LAST_DATE.match(match[3]) or _DATE.match(match[3]))
    if condition.relation in _COMPARATORS and (is_invalid_date or condition.operand == ""):
        raise ValueError("a number, a word or a date such as 2024-03-31 to compare with")
    return condition


def compute_row_mask(columns: pa.Table | Mapping[str, pa.Array], where: Sequence[Condition]) -> BoolArray:
    """Return the mask of rows that satisfy every condition of `where`, which must not be empty.

    A cell that cannot be compared raises UserError, unless a condition on another column excludes its row.
    """
    names = dict.fromkeys(condition.column for condition in where)
    evaluations = [_evaluate_column(columns[name], _filter_by_column(where, name)) for name in names]
    mask: BoolArray = np.logical_and.reduce([column_mask for column_mask, _, _ in evaluations])
    for _, codes, errors in evaluations:
        failed_codes = np.intersect1d(codes[mask], list(errors)).tolist() if errors else []
        if failed_codes:
            raise errors[failed_codes[0]]
    return mask


def _evaluate_column(column: Any, where: Sequence[Condition]) -> tuple[BoolArray, U32, dict[int, UserError]]:
    """Return the mask of rows not excluded, each row's dictionary code, and the comparison errors by code."""
    codes, distinct_cells = dictionary_encode(to_cells(column))
    cell_type = where[0].cell_type or get_cell_type(column.type)
    results = np.ones(len(distinct_cells), bool)
    errors = {}
    for code, cell in enumerate(distinct_cells.to_pylist()):
        try:
            results[code] = _matches_cell(cell, where, cell_type)
        except UserError as error:
            errors[code] = error
    return results[codes], codes, errors


def get_cell_type(data_type: pa.DataType) -> CellType:
    while is_list(data_type) or pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    if pa.types.is_string(data_type) or pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type):
        return "string"
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        return "number"
    return "untyped"


def _matches_cell(cell: str, where: Sequence[Condition], cell_type: CellType) -> bool:
    """Return whether `cell` satisfies any of the = conditions, and all the other conditions."""
    items = list(map(normalize_cell, cell.removesuffix(LIST_SEPARATOR).split(LIST_SEPARATOR)))
    equalities = [condition.matches(items, cell_type) for condition in where if condition.relation == "="]
    inequalities = [condition for condition in where if condition.relation != "="]
    inequalities.sort(key=lambda condition: condition.relation in _COMPARATORS)
    return any(equalities or [True]) and all(condition.matches(items, cell_type) for condition in inequalities)


def are_disjoint(left: Sequence[Condition], right: Sequence[Condition]) -> bool:
    """Return whether no row can satisfy both `left` and `right`."""
    for first, second in ((left, right), (right, left)):
        for column in {condition.column for condition in first}:
            first_where, second_where = _filter_by_column(first, column), _filter_by_column(second, column)
            values = [condition.value for condition in first_where if condition.relation == "="]
            with contextlib.suppress(UserError, TypeError):  # Operands of different types are inconclusive.
                if values and not any(_matches_cell(value, second_where, "string") for value in values):
                    return True
                if any(_is_empty_range(upper, lower) for upper in first_where for lower in second_where):
                    return True
    return False


def _filter_by_column(where: Sequence[Condition], column: str) -> list[Condition]:
    return [condition for condition in where if condition.column == column]


def _is_empty_range(upper: Condition, lower: Condition) -> bool:
    if not (upper.relation in ("<", "<=") and lower.relation in (">", ">=")):
        return False
    both_inclusive = (upper.relation, lower.relation) == ("<=", ">=")
    return bool(_COMPARATORS["<" if both_inclusive else "<="](upper.operand, lower.operand))


def _parse_date(text: str) -> datetime.date | None:
    """Parse a year-first date, with an optional time."""
    if match := _DATE.fullmatch(text):
        day = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}"
        with contextlib.suppress(ValueError):
            if match[4]:
                return datetime.datetime.fromisoformat(f"{day} {match[4]:0>2}{match[5]}")
            return datetime.date.fromisoformat(day)
    return None


def is_partition_excluded(conditions: Sequence[Condition], partition: Mapping[str, str]) -> bool:
    """Return whether no row of a file with the `partition` values can satisfy `parse_conditions`."""
    for name, value in partition.items():
        cell = value.encode(errors="replace").decode()  # A directory name may be invalid UTF-8.
        where = [condition for condition in conditions if normalize_name(condition.column) == normalize_name(name)]
        # The column's type is not inferred yet, so the partition must be excluded as either type.
        with contextlib.suppress(UserError):  # Reading the file will report a value that cannot be compared.
            if where and not (_matches_cell(cell, where, "string") or _matches_cell(cell, where, "number")):
                return True
    return False


def build_sql_filters(conditions: Sequence[Condition], types: Mapping[str, str]) -> list[str]:
    """Return SQL filters that pass a superset of the matching rows. `parse_conditions` must still be applied."""
    filters = []
    alternatives: dict[str, list[str | None]] = {}
    for condition in conditions:
        sql = _to_sql(condition, types.get(condition.column, ""))
        if condition.relation == "=":
            alternatives.setdefault(condition.column, []).append(sql)
        elif sql and condition.relation != "!=":
            filters.append(sql)
    return filters + [" OR ".join(map(str, clauses)) for clauses in alternatives.values() if all(clauses)]


def build_partition_filters(conditions: Sequence[Condition], partitions: Mapping[str, Collection[str]]) -> list[str]:
    """Return filters that list the excluded partitions, for a source that cannot prune by `build_sql_filters`."""
    filters = []
    for name in dict.fromkeys(condition.column for condition in conditions):
        excluded = [value for value in partitions.get(name, ()) if is_partition_excluded(conditions, {name: value})]
        if excluded:
            literals = ", ".join(map(_format_sql_string, sorted(excluded)))
            filters.append(f"{_quote_column(name)} IS NULL OR {_quote_column(name)} NOT IN ({literals})")
    return filters


def _quote_column(column: str) -> str:
    return f"`{column.replace('`', '``')}`"


def _format_sql_string(text: str) -> str:
    return f"CAST(X'{text.encode().hex()}' AS STRING)"


def _to_sql(condition: Condition, sql_type: str) -> str | None:
    """Translate `condition` to SQL. To prevent injection, literals are parsed numbers, dates or hex strings."""
    column = _quote_column(condition.column)
    relation, operand = condition.relation, condition.operand
    is_date = type(operand) is datetime.date
    integer = int(operand) if isinstance(operand, Decimal) and abs(operand) < 2**63 else None
    if sql_type in _SQL_INTEGER_TYPES and integer == operand:
        return f"{column} {relation} {integer}"
    if sql_type == "date" and is_date:
        return f"{column} {relation} DATE'{operand}'"
    if operand == "" and relation == "=" and sql_type in (*_SQL_INTEGER_TYPES, "date"):
        return f"{column} IS NULL"
    if sql_type != "string":
        return None
    # Only strings in canonical form are compared. All others pass the filter.
    if is_date:
        return f"(NOT {column} RLIKE '^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}\\\\z' OR {column} {relation} '{operand}')"
    if integer is not None and integer == operand and abs(integer) < 10**18:
        comparison = f"CAST({column} AS BIGINT) {relation} {integer}"
        return f"CASE WHEN {column} RLIKE '^[0-9]{{1,18}}\\\\z' THEN {comparison} ELSE true END"
    if isinstance(operand, str) and relation == "=":
        cell = f"coalesce({column}, '')" if operand == "" else column  # NULL is the empty cell.
        return f"(NOT {cell} RLIKE '^[0-9A-Za-z_-]+\\\\z' OR lower({cell}) = {_format_sql_string(operand)})"
    return None
