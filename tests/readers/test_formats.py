"""The same corpus gives the same result in every supported format and layout."""

import bz2
import csv
import gzip
import json
import random

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fs_spark
from fs_spark.engine.local import LocalEngine
from fs_spark.readers.loader import InputSource, open_input
from fs_spark.readers.options import ColumnRequirements, InputOptions
from tests.support import UNDER_WINE, format_delimited, make_table

HEADER = ("label", "text")


def make_records(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def format_json_lines(rows, **json_options):
    return "".join(json.dumps(record, **json_options) + "\n" for record in make_records(rows))


def add_quotes(rows):
    return [(label, f'"{text}",\n\n\\') for label, text in rows]


def format_csv(rows):
    return format_delimited([HEADER, *rows])


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in [("评论导出",), (), HEADER, *rows, ("合计", None)]:
        workbook.active.append(row)
    for cell in workbook.active["B"]:
        cell.data_type = "s" if cell.value else cell.data_type
    workbook.create_sheet("empty")
    workbook.create_sheet("lookup").append(["pos", "neg"])
    workbook["lookup"].sheet_state = "hidden"
    workbook.save(path)


def write_class_directories(path, rows, encoding="utf-8", trailing_bytes=b"", by_split=False):
    for index, (label, text) in enumerate(rows):
        split = ("train", "test")[index % 2] if by_split else ""
        directory = path / split / label
        directory.mkdir(parents=True, exist_ok=True)
        file_name = (f"{index}.txt", f"{index}.TXT", f"_{index}", f"第 {index} 条 [图] 5%.txt")[index % 4]
        (directory / file_name).write_bytes(text.encode(encoding) + trailing_bytes * (index % 50 == 3))
    (path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (path / "README.txt").write_text("about this corpus")
    (directory / "1.txt.bak").write_text("an older copy")
    (directory / "photo.jpg").write_bytes(b"\xff\xd8\xff")


def write_class_files(path, rows):
    path.mkdir()
    for name in ("pos", "neg"):
        (path / f"{name}.txt").write_bytes(
            "".join(f"{text}\r\n\r\n" for label, text in rows if label == name).encode("gb18030")
        )


def write_mixed_parts(path, rows):
    path.mkdir()
    (path / "a.csv").write_text(
        format_delimited([("text", "label"), *((text, label) for label, text in rows[:50])], ";"), "utf-8", "gb18030"
    )
    (path / "b.jsonl").write_text(format_json_lines(rows[50:100]), "utf-8")
    pq.write_table(make_table(rows[100:]), path / "c.parquet")
    (path / "empty.csv").touch()
    (path / "_SUCCESS").touch()


def write_same_header_parts(path, rows):
    """Write files with the same header, whose bodies differ in quoting, encoding and last line."""
    path.mkdir()
    backslash_dialect = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL}
    body_encoders = [
        lambda part_rows: format_delimited(part_rows).encode(),
        lambda part_rows: format_delimited(add_quotes(part_rows)).encode(),
        lambda part_rows: format_delimited(part_rows).encode("gb18030"),
        lambda part_rows: format_delimited([*part_rows, ("", "")]).encode(),
        lambda part_rows: format_delimited(part_rows).encode().rstrip(),
        lambda part_rows: format_delimited(add_quotes(part_rows), **backslash_dialect).encode(),
    ]
    for index, encode_body in enumerate(body_encoders):
        (path / f"{index}.csv").write_bytes(b"label,text\r\n" + encode_body(rows[index :: len(body_encoders)]))


FORMATTERS = {
    "clean.csv": format_csv,
    "semicolon.csv": lambda rows: "sep=;\n" + format_delimited([HEADER, *rows], ";"),
    "pipes.txt": lambda rows: format_delimited([HEADER, *rows], "|"),
    "all-quoted.csv": lambda rows: format_delimited([HEADER, *rows], quoting=csv.QUOTE_ALL),
    "title.csv": lambda rows: "评论导出\n导出时间,2024-01-01\n,\n" + format_csv(rows),
    "padded-title.csv": lambda rows: format_delimited([("评论导出", ""), ("", ""), HEADER, *rows]),
    "total.csv": lambda rows: format_csv([*rows, ("total", len(rows))]),
    "footers.csv": lambda rows: format_csv([*rows, ("平均", 3.5), ("导出时间：2024-03-01", ""), ("(150 rows)", "")]),
    "joined-in-two-cases.csv": lambda rows: format_csv([*rows[:70], ("Label", "Text"), *rows[70:]]),
    "nested.json": lambda rows: json.dumps({"code": 0, "data": {"page": 1, "list": make_records(rows)}}),
    "pandas-values.json": lambda rows: pd.DataFrame(rows).to_json(orient="values"),
    "indented.txt": lambda rows: json.dumps(make_records(rows), indent=2),
    "wide-space.txt": lambda rows: "".join(f"__label__{label}\u3000{text}\n" for label, text in rows),
    "no-break-space.txt": lambda rows: "".join(f"__label__{label}\xa0{text}\n" for label, text in rows),
    "empty-rows.csv": lambda rows: format_delimited(
        [HEADER, *(line for row in rows for line in (row, (), ("", ""), (" ",)))]
    ),
    "CASE.CSV": lambda rows: format_delimited([("Label ", " TEXT"), *rows]),
    "chinese.csv": lambda rows: format_delimited([("类别", "评论内容"), *rows]),
    "unknown-names.csv": lambda rows: format_delimited([("verdict", "remark"), *rows]),
    "padded-labels.csv": lambda rows: format_csv(
        [(" " * (index % 2) + label, text) for index, (label, text) in enumerate(rows)]
    ),
    "pandas-index.csv": lambda rows: pd.DataFrame(rows, columns=HEADER).to_csv(),
    "pandas-unnamed.csv": lambda rows: pd.DataFrame(rows).to_csv(),
    "trailing-delimiter.csv": lambda rows: format_delimited([HEADER, *((*row, "") for row in rows)]),
    "joined-files.csv": lambda rows: "\ufeff" + format_csv(rows[:70]) + "\ufeff" + format_csv(rows[70:]),
    "old-mac.csv": lambda rows: format_delimited([HEADER, *rows], lineterminator="\r"),
    "line-breaks.csv": lambda rows: format_csv(add_quotes(rows)),
    "line-breaks.tsv": lambda rows: format_delimited([HEADER, *add_quotes(rows)], "\t"),
    "written-by-spark.csv": lambda rows: format_delimited(
        [HEADER, *add_quotes(rows)], doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL
    ),
    "stray-quotes.tsv": lambda rows: "".join(
        label + "\t" + '"' * (index % 7 == 1) + text + "\n" for index, (label, text) in enumerate([HEADER, *rows])
    ),
    "paired-stray-quotes.tsv": lambda rows: "".join(
        label + "\t" + '"' * (index == 5) + text.replace('"', " ") + '"' * (index == 9) + "\n"
        for index, (label, text) in enumerate(rows)
    ),
    "no-header.csv": format_delimited,
    "000000_0": lambda rows: "".join(f"{label}\x01{text}\n" for label, text in rows),
    "label-first.txt": lambda rows: "".join(f"{label}\t{text}\n" for label, text in rows),
    "label-last.tsv": lambda rows: "\n".join(f"{text}\t{label}" for label, text in rows),
    "fasttext.txt": lambda rows: "".join(f"__label__{label} {text}\n" for label, text in rows),
    "fasttext-commas.txt": lambda rows: "".join(f"__label__{label},{text}\n" for label, text in rows),
    "fasttext-last.train": lambda rows: "".join(f"{text}\t__label__{label}\n" for label, text in rows),
    "escaped.jsonl": format_json_lines,
    "gaps.json": lambda rows: format_json_lines(rows, ensure_ascii=False).replace("\n", "\r\n\r\n"),
    "array.json": lambda rows: json.dumps(make_records(rows), indent=1),
    "wrapped.json": lambda rows: json.dumps({"total": len(rows), "data": make_records(rows)}),
    "pandas-columns.json": lambda rows: pd.DataFrame(rows, columns=HEADER).to_json(),
    "pandas-split.json": lambda rows: pd.DataFrame(rows, columns=HEADER).to_json(orient="split"),
    "导出 [1] 10:30.csv": format_csv,
    "bom.csv": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "gb18030.csv": lambda rows: format_csv(add_quotes(rows)).encode("gb18030"),
    "gb18030.jsonl": lambda rows: format_json_lines(rows, ensure_ascii=False).encode("gb18030"),
    "excel-unicode.txt": lambda rows: format_delimited([HEADER, *rows], "\t").encode("utf-16"),
    "utf-16-without-bom.csv": lambda rows: format_csv(rows).encode("utf-16-le"),
    "stray-bytes.csv": lambda rows: (
        format_csv([(label, text + "\0¤" * (index == 3)) for index, (label, text) in enumerate(rows)])
        .encode()
        .replace("¤".encode(), b"\xff")
    ),
    "clean.csv.gz": lambda rows: gzip.compress(format_csv(rows).encode()),
    "lines.jsonl.bz2": lambda rows: bz2.compress(format_json_lines(rows).encode()),
    "clean.tsv.zst": lambda rows: pa.compress(format_delimited([HEADER, *rows], "\t").encode(), "zstd", asbytes=True),
}
WRITERS = {
    "one.parquet": lambda path, rows: pq.write_table(make_table(rows), path),
    "no-suffix": lambda path, rows: pq.write_table(make_table(rows), path),
    "categories.parquet": lambda path, rows: (
        pd.DataFrame(rows, columns=HEADER).astype({"label": "category"}).sample(frac=1, random_state=0).to_parquet(path)
    ),
    "partitioned": lambda path, rows: pq.write_to_dataset(make_table(rows), path, ["label"]),
    "one.orc": lambda path, rows: pyarrow.orc.write_table(make_table(rows), path),
    "title.xlsx": write_workbook,
    "merged.xlsx": lambda path, rows: (
        pd.DataFrame(sorted(rows), columns=HEADER)
        .rename_axis("id")
        .reset_index()
        .set_index(["label", "id"])
        .to_excel(path)
    ),
    "directories": write_class_directories,
    "directories-gb18030": lambda path, rows: write_class_directories(path, rows, "gb18030", b"\0"),
    "directories-damaged": lambda path, rows: write_class_directories(path, rows, "gb18030", b"\xff"),
    "directories-by-split": lambda path, rows: write_class_directories(path, rows, by_split=True),
    "class-files": write_class_files,
    "mixed-parts": write_mixed_parts,
    "same-header-parts": write_same_header_parts,
}


def write_corpus(name, directory, rows):
    if name in WRITERS:
        WRITERS[name](directory / name, rows)
    else:
        content = FORMATTERS[name](rows)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


@pytest.fixture(scope="module")
def rows(reviews):
    return reviews[:150]


@pytest.fixture(scope="module")
def expected_run(rows):
    return fs_spark.select(make_table(rows))


@pytest.mark.parametrize("name", [*FORMATTERS, *WRITERS])
def test_every_format_gives_the_same_features(name, rows, expected_run, tmp_path, engine):
    run = fs_spark.select(write_corpus(name, tmp_path, rows), **engine)
    assert (run.manifest["classes"], run.features) == (expected_run.manifest["classes"], expected_run.features)


@pytest.mark.parametrize("name", [*FORMATTERS, *WRITERS])
def test_every_format_gives_the_same_tokens_when_partitioned(name, rows, tmp_path):
    path = write_corpus(name, tmp_path, rows)
    single_partition_run, partitioned_run = (fs_spark.tokenize(path, partitions=partitions) for partitions in (1, 7))
    assert (partitioned_run.tokens, partitioned_run.manifest["dropped"]) == (
        single_partition_run.tokens,
        single_partition_run.manifest["dropped"],
    )
    assert len(set(partitioned_run.tokens["id"].to_pylist())) == len(rows)


@pytest.mark.parametrize(
    "name", ["gb18030.csv", "clean.csv.gz", "title.xlsx", "partitioned", "directories-gb18030", "mixed-parts"]
)
def test_hadoop_file_systems_use_the_same_readers(name, rows, expected_run, spark, mounted_directory):
    write_corpus(name, mounted_directory, rows)
    assert fs_spark.select(f"viewfs://test/data/{name}").features == expected_run.features


@pytest.mark.parametrize(
    "name", ["title.csv", "line-breaks.csv", "clean.csv.gz", "gb18030.jsonl", "one.parquet", "one.orc"]
)
def test_large_hadoop_files_are_split_by_spark(name, rows, expected_run, spark, mounted_directory, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_WHOLE_HADOOP_FILE_BYTES", 1_000)
    (mounted_directory / "large").mkdir(exist_ok=True)
    write_corpus(name, mounted_directory / "large", rows)
    spark.conf.set("spark.sql.files.maxPartitionBytes", 15_000)
    try:
        assert fs_spark.select(f"viewfs://test/data/large/{name}").features == expected_run.features
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


@given(
    texts=st.lists(st.text(alphabet='ab,"\n\\好 ', min_size=1, max_size=40).map("x{}".format), min_size=4, max_size=30),
    partitions=st.integers(1, 9),
)
def test_partitioned_quoted_csv_preserves_every_text(texts, partitions, tmp_path_factory, splittable_small_files):
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    path.write_text(format_csv([("pos", text) for text in texts]), "utf-8", newline="")
    tokens = fs_spark.tokenize(path, raw=True, tokenizer="whitespace", partitions=partitions).tokens
    assert ["".join(row) for row in tokens["tokens"].to_pylist()] == texts


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize(("last_field", "expected"), [('"say \\"hi\\""', 'say "hi"'), ('"ends in \\"', "ends in \\")])
def test_one_quoting_style_applies_to_the_entire_file(last_field, expected, partitions, tmp_path):
    padding_rows = "a,some plain words\n" * 20_000
    (tmp_path / "a.csv").write_text(f"label,text\n{padding_rows}b,dir\\file\n{padding_rows}b,{last_field}\n")
    tokens = fs_spark.tokenize(tmp_path / "a.csv", raw=True, where="label=b", partitions=partitions).tokens["tokens"]
    assert ["".join(row) for row in tokens.to_pylist()] == ["dir\\file", expected]


def test_a_backslash_quote_beyond_the_scan_limit_is_rejected_with_a_hint(tmp_path, monkeypatch):
    monkeypatch.setattr("fs_spark.readers.inference.csv_dialect._MAX_SCANNED_BYTES", 0)
    (tmp_path / "a.csv").write_text("label,text\n" + "a,some plain words\n" * 100_000 + 'b,"say \\"hi\\""\n')
    with pytest.raises(fs_spark.UserError, match='quote="backslash"'):
        fs_spark.count(tmp_path / "a.csv")
    assert fs_spark.count(tmp_path / "a.csv", quote="backslash").manifest["classes"] == {"a": 100_000, "b": 1}


def test_a_document_larger_than_an_input_split_is_read(tmp_path):
    rng = random.Random(0)
    long_text = "".join(rng.choice(["很好,", "不错\n", "a"]) for _ in range(1_500_000))
    (tmp_path / "rows.csv").write_text(
        format_csv([("a", long_text), ("b", "短"), ("a", "短"), ("b", long_text)]), "utf-8"
    )
    run = fs_spark.count(tmp_path / "rows.csv", partitions=7)
    assert run.manifest["classes"] == {"a": 2, "b": 2}
    assert run.counts.sort_by("term")["tf"].to_pylist().count(long_text.count("不错")) == 2


def test_an_unquoted_file_with_a_late_stray_quote_is_read(tmp_path):
    lines = [f"{index % 2}\tplain text number {index}" for index in range(20_000)]
    lines[15_000] = '0\t"an opening quote'
    (tmp_path / "rows.tsv").write_text("\n".join(lines), "utf-8")
    assert fs_spark.select(tmp_path / "rows.tsv", partitions=3).manifest["classes"] == {"0": 10_000, "1": 10_000}


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("big5", "這家餐廳的服務態度很好，環境也很乾淨。"), ("cp1252", "the café wasn’t bad at all, naïve décor")],
)
def test_big5_and_cp1252_are_detected(encoding, text, tmp_path):
    (tmp_path / "rows.csv").write_text(format_csv([("a", text)] * 5), encoding)
    assert "".join(fs_spark.tokenize(tmp_path / "rows.csv", raw=True).tokens["tokens"][0].as_py()) == text


def test_many_small_files_are_grouped_into_few_splits(tmp_path, monkeypatch):
    file_count = 500 if UNDER_WINE else 25_000  # Wine searches the whole directory for each new name.
    for label in ("体育 新闻", "财经"):
        (tmp_path / label).mkdir()
        for index in range(file_count):
            (tmp_path / label / f"{index}.txt").write_bytes(f"今天的{label}".encode("gb18030"))
    source = InputSource.from_argument(tmp_path)
    opened_input = open_input(source, InputOptions(), ColumnRequirements(labels=True), LocalEngine(2), None)
    assert len(opened_input.splits.collect()) <= 4
    counts = fs_spark.count(tmp_path).counts.to_pylist()
    assert {(row["label"], row["docs"]) for row in counts} == {("体育 新闻", file_count), ("财经", file_count)}
