"""Assigns roles to the columns of a file, table or DataFrame: from options, by common names, or from sampled cells."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from fs_spark.documents import cells
from fs_spark.documents.cells import NUMBER, normalize_name
from fs_spark.readers.conditions import Condition, get_cell_type
from fs_spark.readers.inference.column_source import UNNAMED_COLUMN, Column, ColumnSource, filter_names
from fs_spark.readers.inference.label_columns import LabelColumns, is_categorical, is_nested
from fs_spark.readers.options import HELD_OUT_BY_SPLIT, ColumnRequirements, InputOptions
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compile_lazily

# Each string is a tier of names. The first tier with a match is used; two matches in one tier are ambiguous.
TEXT_NAMES = (
    "text texts 文本",
    "content contents review reviews reviewtext reviewbody body comment comments commenttext sentence document doc "
    "message article tweet tokens 正文 内容 內容 评论 評論 评论内容 評論內容 评价内容 文本内容 句子 文章 留言",
    "title headline 标题 標題",
)
LABEL_NAMES = (
    "label labels 标签 標籤",
    "class classes category categories cat sentiment polarity target topic topics tag tags y "
    "类别 類別 分类 分類 类型 情感 情绪 极性 情感倾向 主题",
)
KNOWN_NAMES = frozenset(" ".join(TEXT_NAMES + LABEL_NAMES).split())
PANDAS_INDEX = "__index_level_0__"
_ID_NAMES = compile_lazily(r"id|index|no|序号|编号|.*_id|[qgu]u?id")
_DATE = r"\d+[/.-]\d+[/.-]\d+([ T]\d+:[\d:.+Z-]+)?"
_SENTENCE = compile_lazily(r"[^\W\d]{2}[，。！？]|(?:\w+[,.]? ){6}|[\u4e00-\u9fff]{20}")


@dataclasses.dataclass(frozen=True)
class Columns:
    """The column of each role, as the name of one of `sources`."""

    sources: tuple[Column, ...]
    texts: tuple[tuple[str, int], ...]  # name, weight
    list_text_columns: tuple[str, ...]  # the text columns that contain lists
    has_sentence_lists: bool  # whether the items of those lists seem to be sentences and not tokens
    labels: LabelColumns | None
    id: str | None
    split: str | None
    weight: str | None
    conditions: tuple[Condition, ...]
    frequent_labels: frozenset[str]  # the label cells that occur more than once in the sample
    passthrough: tuple[tuple[str, pa.DataType | None], ...] = ()  # name, and the type that it must have for every file
    label_type: str = "str"  # or int, float or bool
    group: str | None = None
    slice: str | None = None
    partition_types: tuple[tuple[str, pa.DataType], ...] = ()  # those that a table's log declares

    @property
    def roots(self) -> list[str]:
        return list(dict.fromkeys(source.root for source in self.sources))

    @property
    def label(self) -> str | None:
        return ",".join(self.labels.names) if self.labels else None

    @property
    def has_label_lists(self) -> bool:
        return bool(self.labels and self.labels.has_lists)

    def validate_token_lists(self) -> None:
        if self.list_text_columns and (self.has_sentence_lists or len(self.list_text_columns) < len(self.texts)):
            hint = "Add --tokenizer jieba to tokenize it, or --tokenizer none to use each item as a term."
            raise UserError(
                f'"{self.list_text_columns[0]}" holds lists, but not all the text is already tokenized. {hint}'
            )

    def to_json(self) -> dict[str, Any]:
        return {"text": [name for name, _ in self.texts], "label": self.label, "id": self.id}


def choose_columns(source: ColumnSource, options: InputOptions, requirements: ColumnRequirements) -> Columns:
    texts, labels = _find_explicit_roles(source, options, requirements)
    conditions = [_resolve_condition(source, condition) for condition in options.where]
    slice_column = requirements.slice_col and source.find_column(requirements.slice_col, "--slice-by")
    filter_columns = [*(condition.column for condition in conditions), slice_column]
    split = requirements.split_col and source.find_column(requirements.split_col, "--split-col")
    weight = requirements.weight_col and source.find_column(requirements.weight_col, "--weight-col")
    id_column = options.id_col and source.find_column(options.id_col, "--id-col")
    group = requirements.group_col and source.find_column(requirements.group_col, "--group-by")
    if group in (*labels, *dict(texts)):
        raise UserError(f'The column "{group}" of {source.title} cannot be the group, and the label or the text too.')

    assigned = (*labels, split, weight, group, *dict(texts), *requirements.generated_names)
    unassigned = [
        name for name in source.sample.names if name not in assigned and not UNNAMED_COLUMN.fullmatch(name.strip())
    ]
    if not labels and options.labels and (label := source.find_common_name(unassigned, LABEL_NAMES, "--label-col")):
        labels = [label]
        unassigned = [name for name in unassigned if name != label]
    candidates = [name for name in unassigned if name not in (id_column, *filter_columns, *source.path_columns)]
    candidates = [name for name in candidates if not _ID_NAMES.fullmatch(name.strip().lower())]
    if not texts:
        texts = [(_choose_text_column(source, unassigned, candidates, bool(labels)), 1)]
    candidates = [name for name in candidates if name not in dict(texts)]
    if not labels and options.labels and len(candidates) == 1:
        labels = candidates if _is_label_candidate(source, candidates[0], texts[0][0], requirements) else []
    if not labels and requirements.labels:
        raise source.create_missing_error("label", "--label-col")

    text_lists = tuple(filter(source.has_lists, dict(texts)))
    id_column = (id_column or _find_id_column(source, [*labels, *dict(texts)])) if requirements.ids else None
    label_counts = Counter(source.get_cells(labels[0]) if len(labels) == 1 else [])
    passthrough = dict.fromkeys(source.find_column(name, "--keep") for name in requirements.keep)
    used_names = filter(None, [*dict(texts), *labels, id_column, split, weight, group, *filter_columns, *passthrough])
    encoding = _infer_label_encoding(source, labels, conditions, options) if labels else None
    has_typed_labels = encoding and len(labels) == 1 and not (encoding.vector_length or encoding.has_ranges)
    list_samples = (source.filter_cells(name, conditions) or source.get_cells(name) for name in text_lists)
    return Columns(
        sources=tuple(source.nested_columns.get(name, Column(name)) for name in dict.fromkeys(used_names)),
        texts=tuple(texts),
        list_text_columns=text_lists,
        has_sentence_lists=any(_SENTENCE.search(cell) for sample in list_samples for cell in sample),
        labels=encoding,
        id=id_column,
        split=split,
        weight=weight,
        conditions=tuple(conditions),
        frequent_labels=frozenset(cell for cell, count in label_counts.items() if count > 1 and cell),
        group=group,
        slice=slice_column,
        partition_types=tuple(pair for pair in source.sample.types.items() if pair[0] in source.path_columns),
        passthrough=tuple((name, source.sample.types.get(name)) for name in passthrough),
        label_type=cells.get_python_type(source.sample.types.get(labels[0]) if has_typed_labels else None),
    )


def _resolve_condition(source: ColumnSource, condition: Condition) -> Condition:
    """Untyped partition values compare as numbers, as Spark infers, unless that would merge two, as 7 and 007."""
    column = source.find_column(condition.column, "--where")
    if column not in source.path_columns:
        return dataclasses.replace(condition, column=column)
    if (data_type := source.sample.types.get(column)) is not None:
        return dataclasses.replace(condition, column=column, cell_type=get_cell_type(data_type))
    numbers = [Decimal(value) for value in set(source.get_cells(column)) if NUMBER.fullmatch(value)]
    are_distinct = len(set(numbers)) == len(numbers)
    return dataclasses.replace(condition, column=column, cell_type="number" if are_distinct else "string")


def _infer_label_encoding(
    source: ColumnSource, labels: Sequence[str], conditions: Sequence[Condition], options: InputOptions
) -> LabelColumns:
    """Use the sampled rows that pass --where. Excluded rows never cause an error."""
    if included_cells := source.filter_cells(labels[0], conditions):
        return LabelColumns.from_sample(labels, included_cells, options)
    with contextlib.suppress(UserError):  # The excluded rows are the only evidence of the encoding.
        return LabelColumns.from_sample(labels, source.get_cells(labels[0]), options)
    return LabelColumns(tuple(labels), has_lists=source.has_lists(labels[0]))


def _find_explicit_roles(
    source: ColumnSource, options: InputOptions, requirements: ColumnRequirements
) -> tuple[list[tuple[str, int]], list[str]]:
    """Return the text and label columns that `options` names, or else that a model was trained on."""
    texts = list(map(source.find_weighted_column, options.text_col))
    labels = source.find_labels(options.label_col) if options.label_col else []
    if conflicts := [name for name in labels if name in dict(texts)]:
        raise UserError(f'The column "{conflicts[0]}" of {source.title} cannot be both the text and the label.')
    texts = texts or [(name, 1) for name in source.find_inherited(requirements.default_text_col) if name not in labels]
    if not labels and options.labels:
        labels = [name for name in source.find_inherited(requirements.default_label_col) if name not in dict(texts)]
    return texts, labels


def _choose_text_column(source: ColumnSource, unassigned: list[str], candidates: list[str], has_label: bool) -> str:
    """Choose among `unassigned` by name, or else among `candidates`, which have no other likely role, by content."""
    if text := source.find_common_name(unassigned, TEXT_NAMES[:1], "--text-col"):
        return text
    matches = filter_names(unassigned, " ".join(TEXT_NAMES).split())
    if len(candidates) > 1:  # An empty column is not the text, whatever its name.
        matches = list(filter(source.count_distinct_bytes, matches))
    text = source.find_common_name(matches, TEXT_NAMES[1:], "--text-col")
    if text and filter_names([text], TEXT_NAMES[-1].split()):
        for name in candidates:
            if source.count_distinct_bytes(name) > 2 * source.count_distinct_bytes(text):
                raise UserError(f'The text of {source.title} could be "{text}" or "{name}". Choose with --text-col.')
    text = text or _find_text_by_content(source, candidates, 1 if has_label else 2)
    if not text:
        raise source.create_missing_error("text", "--text-col")
    values = list(filter(None, source.get_cells(text)))
    if values and all(map(is_nested, values)):
        raise UserError(f'The column "{text}" holds nested values, not text. {source.format_paths(text, "--text-col")}')
    return text


def _find_text_by_content(source: ColumnSource, names: Sequence[str], max_candidates: int) -> str | None:
    """Return the only non-empty column of `names` or, of two, the one with at least twice the distinct bytes."""
    names = list(filter(source.count_distinct_bytes, names)) if len(names) > 1 else names
    if not 1 <= len(names) <= max_candidates:
        return None
    *smaller, largest = sorted(names, key=source.count_distinct_bytes)
    is_clear = all(source.count_distinct_bytes(largest) >= 2 * source.count_distinct_bytes(name) for name in smaller)
    return largest if is_clear and not _match_all(source.get_cells(largest), rf"{_DATE}|[\d.+-]+") else None


def _is_label_candidate(source: ColumnSource, name: str, text: str, requirements: ColumnRequirements) -> bool:
    values = source.get_cells(name)
    if {value.strip().lower() for value in values} <= HELD_OUT_BY_SPLIT.keys() or _match_all(values, _DATE):
        return False
    if requirements.labels:  # Required labels are validated later, when they are counted.
        return source.count_distinct_bytes(name) <= source.count_distinct_bytes(text)
    return is_categorical(values) and not any(map(is_nested, values))


def _find_id_column(source: ColumnSource, assigned: Collection[str]) -> str | None:
    """Find a column named id, or the index that pandas wrote, if its sampled cells are unique."""
    names = [name for name in source.sample.names if name not in assigned]
    index_names = [
        name for name in names if name == PANDAS_INDEX or (name == names[0] and UNNAMED_COLUMN.fullmatch(name))
    ]
    for name in filter(source.is_id_candidate, [*filter_names(names, ["id"]), *index_names]):
        if len(set(filter(str.strip, source.get_cells(name)))) == len(source.get_cells(name)):
            return name
    return None


def find_known_names(row: Sequence[str]) -> frozenset[str]:
    return KNOWN_NAMES.intersection(map(normalize_name, row))


def _match_all(values: Sequence[str], pattern: str) -> bool:
    return any(values) and all(re.fullmatch(pattern, value) for value in values if value)
