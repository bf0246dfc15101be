"""The input options, and the columns that a job requires."""

import codecs
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from fs_spark.readers.conditions import Condition, parse_conditions
from fs_spark.utils.options import Options, choice_parser, list_parser, option, parse_bool, parse_name, parse_pairs
from fs_spark.utils.strings import compile_lazily

QUOTE_STYLES = ("double", "backslash", "none")
# The names of a corpus's splits, in a column or as directories, and whether each is held out of training.
HELD_OUT_BY_SPLIT = dict.fromkeys(["train", "training", "训练集"], False)
HELD_OUT_BY_SPLIT |= dict.fromkeys(["test", "dev", "val", "valid", "validation", "测试集", "验证集"], True)
_ESCAPE = compile_lazily(r"\\(?:t|[0-7]{1,3}|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4})")


def _parse_encoding(value: Any) -> str:
    try:
        "".encode(str(value))
    except LookupError:
        raise ValueError("an encoding such as utf-8, gb18030 or big5") from None
    name = codecs.lookup(str(value)).name
    # Files declared as GBK or GB2312 nearly always contain characters of the superset GB18030.
    return {"gbk": "gb18030", "gb2312": "gb18030", "utf-8-sig": "utf-8"}.get(name, name)


def _parse_delimiter(value: Any) -> str:
    escaped = {"tab": "\t", "space": " ", "^A": "\x01"}.get(str(value), str(value))
    delimiter = _ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), escaped)
    if not delimiter or set(delimiter) & set('"\r\n\0'):
        raise ValueError(r"one or more characters other than quotes and line ends, such as ; or tab or \001")
    return delimiter


def _parse_pattern(value: Any) -> str:
    try:
        groups = re.compile(parse_name(value)).groupindex
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None
    if not groups:
        raise ValueError(r"named groups for the columns, as in (?P<label>\S+) (?P<text>.*)")
    return str(value)


def _parse_tag(value: Any) -> str:
    tag = parse_name(value).strip("<>")
    if not re.fullmatch(r"[\w:.-]+", tag):
        raise ValueError("the name of an element, such as review")
    return tag


def _parse_format(value: Any) -> str:
    name = parse_name(value)
    name = name if "." in name else name.lower()  # A Spark source may be named by its class.
    return {"tsv": "csv", "jsonl": "json"}.get(name, name)


def _parse_label_columns(value: str | int | Sequence[str | int]) -> str:
    return ",".join(map(parse_name, value)) if isinstance(value, list | tuple) and value else parse_name(value)


@dataclasses.dataclass(frozen=True)
class InputOptions(Options):
    title = "input"

    text_col: tuple[str, ...] = option(
        (),
        "the text column, by name, position from 1 or dotted path; several may have weights: title:3,body",
        list_parser(parse_name),
        "COL",
        repeats=True,
    )
    label_col: str | None = option(
        None, "the label column, several 0/1 columns, or the path's file, folder or suffix", _parse_label_columns, "COL"
    )
    id_col: str | None = option(None, "the id column (default: one named id, or file and row)", parse_name, "COL")
    where: tuple[Condition, ...] = option(
        (),
        "keep only the rows where COL=VALUE, or with != < <= > >=; repeat = for any of several values",
        parse_conditions,
        "CONDITION",
        repeats=True,
    )
    dedupe: bool = option(False, "keep one of the documents that have the same text and label", parse_bool)
    labels: bool = option(True, "read labels; without them, no label column is inferred", parse_bool)
    label_separator: str | None = option(None, "the separator between a document's labels", parse_name, "TEXT")
    label_case: str | None = option(
        None, "lower merges variants of case or form; keep does not", choice_parser(["lower", "keep"]), "HOW"
    )
    label_checks: bool = option(
        True, "reject labels that look like totals, ranges, joined labels or a continuous quantity", parse_bool
    )
    format: str | None = option(
        None,
        "a format (such as csv, json, lines, documents) or Spark source (default: detected)",
        _parse_format,
        "NAME",
    )
    pattern: str | None = option(None, "one record a line; the named groups are the columns", _parse_pattern, "REGEX")
    record: str | None = option(None, "the XML or SGML element that is one record", _parse_tag, "TAG")
    encoding: str | None = option(None, "the encoding of text files (default: detected)", _parse_encoding, "NAME")
    delimiter: str | None = option(
        None, r"the column separator, such as ; or _!_ or \001 (default: detected)", _parse_delimiter, "TEXT"
    )
    quote: str | None = option(
        None, 'how quotes are escaped: double (""), backslash, or none (no quoting)', choice_parser(QUOTE_STYLES), "HOW"
    )
    header: bool | None = option(None, "whether the first row names the columns (default: detected)", parse_bool)
    sheet: str | None = option(None, "the worksheet, by name or position from 1", parse_name, "NAME")
    skip_bad_rows: bool = option(False, "drop and count rows that cannot be parsed, instead of stopping", parse_bool)
    table: str | None = option(None, "read this table from Spark's catalog", parse_name, "NAME")
    sql: str | None = option(None, "read the rows of this Spark SQL query", parse_name, "QUERY")
    source_option: tuple[tuple[str, str], ...] = option(
        (), "an option for the Spark source that --format names", parse_pairs, "KEY=VALUE", repeats=True
    )

    @property
    def is_case_sensitive(self) -> bool:
        return self.label_case == "keep"

    def to_json(self) -> dict[str, Any]:
        keys = [key for key, _ in self.source_option]  # The values are often passwords.
        return super().to_json() | {"source_option": keys, "where": list(map(str, self.where))}


@dataclasses.dataclass(frozen=True)
class SplitOptions(Options):
    title = "testing"

    split_col: str | None = option(None, "the column that marks each document as train or test", parse_name, "COL")


@dataclasses.dataclass(frozen=True)
class SliceOptions(Options):
    title = "slices"

    slice_by: str | None = option(None, "also report the metrics for each value of this column", parse_name, "COL")


@dataclasses.dataclass(frozen=True)
class GroupOptions(Options):
    title = "groups"

    group_by: str | None = option(None, "process each value of this column separately, in one pass", parse_name, "COL")


@dataclasses.dataclass(frozen=True)
class KeepOptions(Options):
    title = "output"

    keep: tuple[str, ...] = option(
        (), "input columns to copy to the output, with their types", list_parser(parse_name), "COLS", repeats=True
    )


@dataclasses.dataclass(frozen=True)
class ColumnRequirements:
    """The columns that a job requires in addition to the text."""

    # True requires labels, and drops unlabelled rows. False keeps every row, and reads an unambiguous label column.
    # None is True if the input has a label column, and False if not.
    labels: bool | None
    ids: bool = False
    split_col: str | None = None
    weight_col: str | None = None
    keep: tuple[str, ...] = ()
    whole_rows: bool = False  # whether `DocumentBatch.passthrough` has every column, instead of those in `keep`
    is_resumable: bool = False  # whether a kill loses only the running tasks, which should therefore be short
    group_col: str | None = None
    slice_col: str | None = None
    generated_names: tuple[str, ...] = ()  # the columns that an earlier job added, which get no role by inference
    # The columns that a model was trained on. They are used where the input has them and no option names others.
    default_text_col: str | None = None
    default_label_col: str | None = None


def restore_weights(names: Sequence[str], specs: Sequence[str]) -> tuple[str, ...]:
    """Give each of a run's text columns the weight that it had in `specs`, its --text-col, which may have positions."""
    if len(specs) != len(names):
        return tuple(names)
    weighted_names = []
    for name, spec in zip(names, specs, strict=True):
        has_weight = ":" in spec and spec != name
        weighted_names.append(f"{name}:{spec.rpartition(':')[2]}" if has_weight else name)
    return tuple(weighted_names)
