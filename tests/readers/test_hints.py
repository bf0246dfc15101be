"""Ambiguous layouts. Each is rejected, and the option that its error suggests reads every document."""

import json
import re
import shlex

import openpyxl
import pytest

import fs_spark
from tests.support import format_delimited, write_file

PRODUCTS = ["kettle", "pillow", "lamp", "towel", "backpack", "speaker"]
ROWS = [
    (label, f"This {product} is {word}, I think")
    for product in PRODUCTS
    for label, word in (("pos", "fine"), ("neg", "poor"))
]
NUMERIC_LABEL_ROWS = [({"pos": "1", "neg": "0"}[label], text) for label, text in ROWS]
RANGES = {"neg": "[0, 9]", "pos": "[10, 19]"}
NAMED_CLASS_SIZES = {"neg": 6, "pos": 6}
NUMERIC_CLASS_SIZES = {"0": 6, "1": 6}


def format_lines(template, rows=ROWS, only_label=None):
    return "".join(
        template.format(label, text, index) + "\n"
        for index, (label, text) in enumerate(rows)
        if only_label in (None, label)
    )


def make_class_files(name_template, template="{1}"):
    return {name_template.format(label): format_lines(template, only_label=label) for label in NAMED_CLASS_SIZES}


def format_json_lines(encode_label):
    return "".join(json.dumps({"text": text, "cats": encode_label(label)}) + "\n" for label, text in ROWS)


# Each case: the files, the keyword to apply among those that the error suggests, and the expected class sizes.
HINT_CASES = {
    "a number first": ({"a.txt": format_lines("{0} {1}", NUMERIC_LABEL_ROWS)}, "pattern", NUMERIC_CLASS_SIZES),
    "a word first": ({"a.txt": format_lines("{0} {1}")}, "pattern", NAMED_CLASS_SIZES),
    "a number last": ({"a.txt": format_lines("{1} {0}", NUMERIC_LABEL_ROWS)}, "pattern", NUMERIC_CLASS_SIZES),
    "commas with no quotes": ({"a.txt": format_lines("7{2},{0},{1}")}, "pattern", NAMED_CLASS_SIZES),
    "files of splits": (
        {"train.txt": format_lines("{0} {1}", ROWS[:8]), "test.txt": format_lines("{0} {1}", ROWS[8:])},
        "pattern",
        NAMED_CLASS_SIZES,
    ),
    "a label on each line of class files": (make_class_files("{}.txt", "{0}|{1}"), "pattern", NAMED_CLASS_SIZES),
    "classes in suffixes": (make_class_files("reviews.{}"), "label_col", NAMED_CLASS_SIZES),
    "parts in class directories": (make_class_files("{}/part-00000"), "label_col", NAMED_CLASS_SIZES),
    "a table for each class": (
        {name: "text\n" + body.replace(",", "") for name, body in make_class_files("{}.csv").items()},
        "label_col",
        NAMED_CLASS_SIZES,
    ),
    "a class named like a metadata file": (
        {"license.txt": format_lines("{1}", only_label="pos"), "login.txt": format_lines("{1}", only_label="neg")},
        "label_col",
        {"license": 6, "login": 6},
    ),
    "elements with an attribute": (
        {"a.xml": format_lines('<review label="{0}">\n{1}\n</review>')},
        "record",
        NAMED_CLASS_SIZES,
    ),
    "elements in a root": (
        {
            "a.xml": "<?xml version='1.0'?>\n<all>\n"
            + format_lines("<doc><label>{0}</label><body>{1}</body></doc>")
            + "</all>"
        },
        "record",
        NAMED_CLASS_SIZES,
    ),
    "an object of indicators": (
        {"a.jsonl": format_json_lines(lambda label: {"pos": int(label == "pos"), "neg": int(label == "neg")})},
        "label_col",
        NAMED_CLASS_SIZES,
    ),
    "an object with a name": (
        {"a.jsonl": format_json_lines(lambda label: {"name": label})},
        "label_col",
        NAMED_CLASS_SIZES,
    ),
    "ranges": (
        {"a.csv": format_delimited([("label", "text"), *((RANGES[label], text) for label, text in ROWS)])},
        "label_checks=False",
        {"[0, 9]": 6, "[10, 19]": 6},
    ),
    "a rare label first": (
        {"a.csv": format_delimited([("neutral", "okay"), *ROWS])},
        "header=False",
        NAMED_CLASS_SIZES | {"neutral": 1},
    ),
    "a class named like a column": (
        {"a.csv": format_delimited([("情感", "我爱你"), *ROWS])},
        "header=False",
        NAMED_CLASS_SIZES | {"情感": 1},
    ),
    "unknown names": ({"a.csv": format_delimited([("verdict", "remark"), *ROWS])}, "header=True", NAMED_CLASS_SIZES),
    "names in two languages": (
        {"a.csv": format_delimited([("label", "text"), ("类别", "文本"), *ROWS])},
        "where",
        NAMED_CLASS_SIZES,
    ),
    "a total under the texts": (
        {
            "a.csv": format_delimited(
                [("text", "label"), *((text, label) for label, text in NUMERIC_LABEL_ROWS), ("Total", 6)]
            )
        },
        "where",
        NUMERIC_CLASS_SIZES,
    ),
    "a subtotal": (
        {"a.csv": format_delimited([("label", "text"), *ROWS[:6], ("小计", 6), *ROWS[6:]])},
        "where",
        NAMED_CLASS_SIZES,
    ),
}


def count_with_hint(message, keyword, source, **options):
    """Run `count` with the last value that `message` suggests for `keyword`. A boolean `keyword` includes its value."""
    name, _, boolean_value = keyword.partition("=")
    if boolean_value:
        assert re.search(rf"\b{keyword}\b", message), message
        value = boolean_value == "True"
    else:
        hint = re.findall(rf"""\b{name}(?:=|: )('[^']*'|"[^"]*"|[\w.,]*\w)""", message)[-1]
        (value,) = shlex.split(hint.replace("COLUMN", "label"))
    return fs_spark.count(source, **{name: value}, **options)


@pytest.mark.parametrize("case", HINT_CASES)
def test_the_hint_reads_every_document(case, tmp_path, engine):
    files, keyword, expected_classes = HINT_CASES[case]
    for name, content in files.items():
        write_file(tmp_path, name, content)
    with pytest.raises(fs_spark.UserError) as error_info:
        fs_spark.select(tmp_path, **engine)
    assert count_with_hint(str(error_info.value), keyword, tmp_path, **engine).manifest["classes"] == expected_classes


def test_class_files_with_markup_need_record_and_label_col(tmp_path):
    for name, content in make_class_files("{}.txt", '<review id="{2}">\n\n{1}\n</review>').items():
        write_file(tmp_path, name, content)
    with pytest.raises(fs_spark.UserError, match='record="review", .* label_col="file"'):
        fs_spark.select(tmp_path)
    assert fs_spark.count(tmp_path, record="review", label_col="file").manifest["classes"] == NAMED_CLASS_SIZES


def test_the_hint_reads_one_workbook_per_class(tmp_path):
    for label in NAMED_CLASS_SIZES:
        workbook = openpyxl.Workbook()
        for _, text in (row for row in ROWS if row[0] == label):
            workbook.active.append([f"{text}!"])
        workbook.save(tmp_path / f"{label}.xlsx")
    with pytest.raises(fs_spark.UserError) as error_info:
        fs_spark.select(tmp_path)
    assert count_with_hint(str(error_info.value), "label_col", tmp_path).manifest["classes"] == NAMED_CLASS_SIZES


def test_plain_class_files_need_no_option(tmp_path):
    for name, content in make_class_files("{}.txt").items():
        write_file(tmp_path, name, content)
    assert fs_spark.count(tmp_path).manifest["classes"] == NAMED_CLASS_SIZES


INVALID_CLASS_CASES = {
    "splits": (
        {"train.txt": format_lines("{1}"), "test.txt": format_lines("{1}")},
        "does not seem to be named for a class",
    ),
    "parts": (
        {"part-00000": format_lines("{1}"), "part-00001": format_lines("{1}")},
        "does not seem to be named for a class",
    ),
    "a readme": (make_class_files("{}.txt") | {"README.txt": "About\n"}, "README.txt has one document a line"),
    "a file of labels": (
        {"texts.txt": format_lines("{1}"), "targets.txt": format_lines("{0}", NUMERIC_LABEL_ROWS)},
        "bare numbers",
    ),
    "a hidden class": (
        {f"{label}/{n}.txt": "x" for label in (".NET", "go", "java") for n in range(3)},
        ".NET has a hidden",
    ),
    "plain text next to a table": (
        {"a.csv": format_delimited([("label", "text"), *ROWS]), "more.txt": format_lines("{1}")},
        r"\*\.csv",
    ),
    "choices in a cell": (
        {"a.csv": format_delimited([("label", "text"), *ROWS * 30, ('{"choices": ["pos", "late"]}', "x")])},
        "holds nested values .* Save the classes' names",
    ),
    "scores": ({"a.jsonl": format_json_lines(lambda label: [0.7, 0.2, 0.1])}, "lists of scores"),
    "ids where another file has labels": (
        {"train.tsv": format_lines("{0}\t{1}"), "test.tsv": format_lines("{2}\t{1}")},
        "Column 1 holds labels in .*train.tsv, and ids or texts in .*test.tsv",
    ),
    "columns in two orders": ({"1.tsv": format_lines("{0}\t{1}"), "2.tsv": format_lines("{1}\t{0}")}, "ids or texts"),
    "a text under two names": (
        {
            "a.csv": format_delimited([("label", "text"), *ROWS]),
            "b.csv": format_delimited([("label", "review"), *ROWS]),
        },
        'b.csv has no column named "text"',
    ),
}
