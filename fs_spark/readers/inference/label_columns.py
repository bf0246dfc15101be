"""How labels are encoded in their columns. The driver infers the encoding, and tasks apply it to every cell."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents import cells
from fs_spark.documents.cells import LIST_SEPARATOR, NUMBER, normalize_cell, strip_trailing_zeros, to_cells
from fs_spark.documents.labels import MAX_LABEL_LENGTH, Labels
from fs_spark.documents.stats import normalize_label
from fs_spark.readers.options import InputOptions
from fs_spark.utils.arrays import take_rows, to_scalar, to_strings
from fs_spark.utils.errors import UserError, format_list, truncate_text
from fs_spark.utils.grouping import dictionary_encode
from fs_spark.utils.strings import compile_lazily

_ITEM = r"""'[^']*'|"[^"]*"|-?\d++(?:\.\d*+)?|[Tt]rue|[Ff]alse"""
_LIST_LITERAL = compile_lazily(rf"\[\s*(?:(?:{_ITEM})[\s,]*)*\]")  # as pandas writes a list to CSV
_NESTED = compile_lazily(r"""[\[\s]*\{\s*(?:["'][^"']*["']\s*:|\})|\[\s*\[""")
_FORMULA_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_TRUE_VALUES = {"1", "true", "yes", "y", "是"}
_FALSE_VALUES = {"", "0", "false", "no", "n", "否"}


@dataclasses.dataclass(frozen=True)
class LabelColumns:
    names: tuple[str, ...]  # If there are several, each is the indicator of the class with its name.
    has_lists: bool = False
    vector_length: int = 0  # If not 0, each cell is a list of this many indicators, whose indices are the classes.
    has_ranges: bool = False  # If true, [0, 10] is one label.

    @classmethod
    def from_sample(cls, names: Sequence[str], sample: Sequence[str], options: InputOptions) -> Self:
        """Infer the label encoding from a `sample` of the first column."""
        if len(names) > 1 or options.label_separator:
            return cls(tuple(names), has_lists=True)
        values = [cell for cell in dict.fromkeys(sample) if cell.strip()]
        for cell in values:
            _validate_not_nested(cell, names[0], values)
        lists = [items for items in map(_parse_list, values) if items is not None]
        lengths = set(map(len, lists))
        if len(lists) < len(values) or len(lengths) != 1 or lengths <= {0, 1}:
            return cls(tuple(names), has_lists=any(_parse_list(cell) is not None for cell in sample))
        if all(_normalize_item(item) in ("0", "1", "true", "false") for items in lists for item in items):
            return cls(tuple(names), has_lists=True, vector_length=lengths.pop())
        is_numeric = all(NUMBER.fullmatch(item) for items in lists for item in items)
        if is_numeric and lengths == {2} and all(float(low) <= float(high) for low, high in lists):
            if not options.label_checks:
                return cls(tuple(names), has_ranges=True)
            problem = f'The label [{", ".join(lists[0])}] in the column "{names[0]}" could be a range or two classes'
            raise UserError(f"{problem}. Keep it intact with --no-label-checks, or split it with --label-separator ,")
        if is_numeric and any("." in _normalize_item(item) for items in lists for item in items):
            raise UserError(f'The column "{names[0]}" holds lists of scores, not classes. Choose with --label-col.')
        return cls(tuple(names), has_lists=True)

    def read(self, table: pa.Table, options: InputOptions) -> Labels:
        if len(self.names) > 1:
            return self._read_indicator_columns(table)
        column = table[self.names[0]]
        codes, distinct_cells = dictionary_encode(to_cells(column))
        strips_zeros = cells.is_untyped(column) and not options.is_case_sensitive
        return Labels(codes, [self._parse_labels(cell, options, strips_zeros) for cell in distinct_cells.to_pylist()])

    def _parse_labels(self, cell: str, options: InputOptions, strips_zeros: bool) -> tuple[str, ...]:
        _validate_not_nested(cell, self.names[0], [])
        items = _parse_list(cell)
        if self.vector_length and cell.strip():
            if items is None or len(items) != self.vector_length:
                raise UserError(
                    f'The column "{self.names[0]}" starts with vectors of {self.vector_length} indicators, and also '
                    f'holds "{truncate_text(cell)}". If its lists name classes, add --label-separator ,'
                )
            bits = "".join(_parse_indicator(item, self.names[0]) for item in items)
            return _select_classes([str(index) for index in range(len(bits))], bits)
        if self.has_ranges and items is not None:
            items = [f"[{', '.join(items)}]"]
        elif items is None or LIST_SEPARATOR in cell:
            items = cell.replace(options.label_separator or LIST_SEPARATOR, LIST_SEPARATOR).split(LIST_SEPARATOR)
        labels = {re.sub(r'^"(.*)"$', r"\1", normalize_cell(item)).strip() for item in items}
        labels -= {"", *_FORMULA_ERRORS}
        if long_labels := [label for label in labels if len(label) > MAX_LABEL_LENGTH]:
            problem = f'The label "{truncate_text(long_labels[0], 30)}" has over {MAX_LABEL_LENGTH} characters'
            raise UserError(
                f"{problem}, so it looks like free text. Name the classes with --label-col, or add --no-labels."
            )
        if options.label_case == "lower":
            return tuple(sorted(set(map(normalize_label, labels))))
        return tuple(sorted(set(map(strip_trailing_zeros, labels)) if strips_zeros else labels))

    def _read_indicator_columns(self, table: pa.Table) -> Labels:
        bit_columns = []
        for name in self.names:
            codes, values = dictionary_encode(to_cells(table[name]))
            bits = to_strings(_parse_indicator(cell, name) for cell in values.to_pylist())
            bit_columns.append(take_rows(bits, codes))
        codes, bit_strings = dictionary_encode(pc.binary_join_element_wise(*bit_columns, to_scalar("")))
        parents = {name.rpartition(".")[0] for name in self.names}  # cats.pos and cats.neg are the classes pos and neg.
        classes = [normalize_cell(name.rpartition(".")[2] if len(parents) == 1 else name) for name in self.names]
        return Labels(codes, [_select_classes(classes, bits) for bits in bit_strings.to_pylist()])


def is_categorical(sample: Sequence[str]) -> bool:
    values = [cell for cell in sample if cell.strip()]
    return bool(values) and 2 * len(set(values)) <= len(values) and max(map(len, values)) <= 40


def is_nested(cell: str) -> bool:
    """Return whether `cell` is an object, or a list of lists or objects, in JSON or Python syntax."""
    return _NESTED.match(cell) is not None and cell.rstrip().endswith(("}", "]"))


def _parse_list(cell: str) -> list[str] | None:
    if LIST_SEPARATOR in cell:
        return cell.removesuffix(LIST_SEPARATOR).split(LIST_SEPARATOR)
    if _LIST_LITERAL.fullmatch(cell.strip()):
        return [item[1:-1] if item[0] in "'\"" else item for item in re.findall(_ITEM, cell)]
    return None


def _normalize_item(item: str) -> str:
    return strip_trailing_zeros(normalize_cell(item).lower()).removesuffix(".")


def _parse_indicator(cell: str, column: str) -> str:
    value = _normalize_item(cell)
    if value not in _TRUE_VALUES and value not in _FALSE_VALUES:
        raise UserError(f'The column "{column}" holds "{truncate_text(cell, 40)}", where an indicator needs 0 or 1.')
    return "1" if value in _TRUE_VALUES else "0"


def _select_classes(classes: Sequence[str], bits: str) -> tuple[str, ...]:
    return tuple(sorted(label for label, bit in zip(classes, bits, strict=True) if bit == "1"))


def _validate_not_nested(cell: str, column: str, sample: Sequence[str]) -> None:
    """Reject a nested `cell`. The message suggests dotted paths only if they lose no label in `sample`."""
    if not is_nested(cell):
        return
    hint = "Save the classes' names in it, or lists of them."
    with contextlib.suppress(UserError):
        leaves = [leaf for text in sample for leaf in cells.iter_dotted_paths(cells.parse_cell(text), column)]
        paths = list(dict.fromkeys(path for path, _ in leaves))
        if len(paths) > 1 and all(value in (0, 1, None) for _, value in leaves):
            hint = f"Read its members as indicators with --label-col {','.join(paths)}"
        elif paths and not any(isinstance(value, list) and len(value) > 1 for value in map(cells.parse_cell, sample)):
            hint = f"Choose a member with --label-col: {format_list(paths)}."
    raise UserError(f'The column "{column}" holds nested values such as {truncate_text(cell)}, not labels. {hint}')
