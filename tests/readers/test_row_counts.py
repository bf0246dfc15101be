"""For any texts, labels and file names, each row is read or counted as dropped, or the job raises `UserError`."""

import itertools
import json
import re
from collections import Counter
from xml.sax.saxutils import escape, quoteattr

import openpyxl
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fs_spark
from tests.support import format_delimited, make_table, write_file

AMBIGUOUS_WORDS = [
    "label",
    "text",
    "Total",
    "合计",
    "小计",
    "情感",
    "评论",
    "平均",
    "id",
    "README",
    "train",
    "12",
    "note",
]
AMBIGUOUS_TEXTS = [
    *AMBIGUOUS_WORDS,
    "Source: a survey",
    "导出时间：2024-03-01",
    "(150 rows)",
    "label,text",
    '"',
    'a "b" c',
    "3.5",
]
PLAIN_TEXTS = [f"{word}很好，第{number}家" for word in ("房间", "早餐", "服务") for number in range(9)]
FILE_STEMS = [
    "README",
    "license",
    "stopwords",
    "说明",
    "total",
    "labels",
    "test",
    "part-0",
    "data",
    "notes",
    "metadata",
]
HEADER = ("label", "text")


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in [HEADER, *rows]:
        workbook.active.append(row)
    workbook.save(path)


def make_writer(format_rows):
    def write_rows(path, rows):
        write_file(path.parent, path.name, format_rows(rows))

    return write_rows


# For each format: its suffix, its writer, and the options that it always needs.
FORMATS = {
    "csv": (".csv", make_writer(lambda rows: format_delimited([HEADER, *rows])), {}),
    "csv with no header": (".csv", make_writer(format_delimited), {"text_col": 2, "label_col": 1}),
    "tsv": (".tsv", make_writer(lambda rows: format_delimited([HEADER, *rows], "\t")), {}),
    "txt": (".txt", make_writer(lambda rows: format_delimited([HEADER, *rows], "\t")), {}),
    "jsonl": (".jsonl", make_writer(lambda rows: "\n".join(map(json.dumps, make_table(rows).to_pylist()))), {}),
    "json": (".json", make_writer(lambda rows: json.dumps(make_table(rows).to_pylist())), {}),
    "fasttext": (".txt", make_writer(lambda rows: "".join(f"__label__{label} {text}\n" for label, text in rows)), {}),
    "pattern": (
        ".txt",
        make_writer(lambda rows: "".join(f"{label} {text}\n" for label, text in rows)),
        {"pattern": r"(?P<label>\S+) (?P<text>.*)"},
    ),
    "xml": (
        ".xml",
        make_writer(lambda rows: "".join(f"<r label={quoteattr(label)}>{escape(text)}</r>\n" for label, text in rows)),
        {"record": "r"},
    ),
    "parquet": (".parquet", lambda path, rows: pq.write_table(make_table(rows), path, row_group_size=3), {}),
    "orc": (".orc", lambda path, rows: pyarrow.orc.write_table(make_table(rows), path), {}),
    "xlsx": (".xlsx", write_workbook, {}),
}
LABELS = st.lists(st.sampled_from(["pos", "neg", "pos", "neg", *AMBIGUOUS_WORDS]), min_size=2, max_size=4)
ROWS = LABELS.flatmap(
    lambda labels: st.lists(
        st.tuples(st.sampled_from(labels), st.sampled_from(PLAIN_TEXTS + AMBIGUOUS_TEXTS)), min_size=3, max_size=30
    )
)


def try_read_documents(source, **options):
    """Return the document counts and the dropped-row counts, or None if the job raises `UserError`."""
    try:
        run = fs_spark.tokenize(source, raw=True, **options)
    except fs_spark.UserError:
        return None
    return Counter((row["label"], "".join(row["tokens"])) for row in run.tokens.to_pylist()), run.manifest["dropped"]


def assert_majority_read(outcomes):
    """A rejected input satisfies each property, so a reader that rejected every input would otherwise pass."""
    assert outcomes["read"] > outcomes["rejected"], outcomes


@pytest.mark.parametrize("format_name", FORMATS)
def test_each_table_row_is_read_or_counted_as_dropped(format_name, tmp_path_factory, splittable_small_files):
    suffix, write_rows, options = FORMATS[format_name]
    outcomes = Counter()

    @settings(max_examples=40, derandomize=True)
    @given(
        files=st.dictionaries(st.sampled_from(FILE_STEMS), ROWS, min_size=1, max_size=3), partitions=st.integers(2, 9)
    )
    def check_rows(files, partitions):
        directory = tmp_path_factory.mktemp("tables")
        # In a file with no header, a first row equal to HEADER would be read as the header.
        files = {name: [("pos", PLAIN_TEXTS[0])] * (rows[0] == HEADER) + rows for name, rows in files.items()}
        for name, rows in files.items():
            write_rows(directory / f"{name}{suffix}", rows)
        expected = Counter(row for rows in files.values() for row in rows)
        for partition_count in (1, partitions):
            result = try_read_documents(directory, partitions=partition_count, **options)
            outcomes["read" if result else "rejected"] += 1
            if result:
                documents, dropped = result
                missing = expected - documents
                assert (documents - expected, missing.total()) == (Counter(), sum(dropped.values()))
                assert all(row == HEADER or re.fullmatch(r"[\d.]*", row[1]) for row in missing)

    check_rows()
    assert_majority_read(outcomes)


@pytest.mark.parametrize("format_name", FORMATS)
def test_unambiguous_rows_are_never_rejected(format_name, tmp_path):
    suffix, write_rows, options = FORMATS[format_name]
    rows = list(zip(itertools.cycle(["pos", "neg"]), PLAIN_TEXTS))
    write_rows(tmp_path / f"data{suffix}", rows)
    assert try_read_documents(tmp_path, **options) == (Counter(rows), {})


@pytest.mark.parametrize("layout", ["{label}.txt", "{label}/{index}.txt", "{label}/{name}.txt"])
def test_each_row_is_read_when_labels_are_in_paths(layout, tmp_path_factory, splittable_small_files):
    outcomes = Counter()

    @settings(derandomize=True)
    @given(rows=ROWS, partitions=st.integers(1, 5))
    def check_rows(rows, partitions):
        directory = tmp_path_factory.mktemp("paths")
        rows = [("pos", PLAIN_TEXTS[0]), ("neg", PLAIN_TEXTS[1]), *rows[:9]]
        for index, (label, text) in enumerate(rows):
            path = directory / layout.format(label=label, index=index, name=FILE_STEMS[index])
            write_file(path.parent, path.name, (path.read_text("utf-8") + "\n" if path.exists() else "") + text)
        try:
            manifest = fs_spark.count(directory, partitions=partitions).manifest
        except fs_spark.UserError:
            outcomes["rejected"] += 1
            return
        outcomes["read"] += 1
        assert (manifest["classes"], manifest["dropped"]) == (Counter(label for label, _ in rows), {})

    check_rows()
    assert_majority_read(outcomes)
