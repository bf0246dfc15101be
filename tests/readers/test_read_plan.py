"""The read plan for every kind of input, the generic format options, and the plan's record in the manifest."""

import datetime
import json

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from fs_spark.counting import block_builder
from tests.support import format_delimited, make_table, read_documents, run_command, write_file


def read_ids(source, **options):
    return fs_spark.tokenize(source, **options).tokens["id"].to_pylist()


@pytest.fixture(params=["arrow", "csv", "jsonl", pytest.param("frame", marks=pytest.mark.spark)])
def make_source(request, tmp_path):
    def convert_columns(columns):
        frame = pd.DataFrame(columns)
        if request.param == "frame":
            return request.getfixturevalue("spark").createDataFrame(frame)
        if request.param == "arrow":
            return pa.table(columns)
        content = frame.to_csv(index=False) if request.param == "csv" else frame.to_json(orient="records", lines=True)
        return write_file(tmp_path, f"a.{request.param}", content)

    return convert_columns


def test_every_input_kind_rejects_an_ambiguous_text_column(make_source):
    source = make_source(
        {"label": ["a", "b"], "title": ["x", "y"], "description": ["a longer text", "and another one"]}
    )
    with pytest.raises(fs_spark.UserError, match='could be "title" or "description"'):
        read_documents(source)


def test_vectors_of_indicators_are_read_by_position(make_source):
    source = make_source({"labels": [[1, 0, 1], [0, 1, 0], [0, 0, 0]], "text": list("xyz")})
    assert sorted(read_documents(source)) == [([], "z"), (["0", "2"], "x"), (["1"], "y")]


def test_indicator_columns_are_read_as_label_lists(make_source):
    source = make_source({"text": list("xyz"), "pos": [1, 0, 1], "late": [True, True, False]})
    assert sorted(read_documents(source, label_col="pos,late")) == [
        (["late"], "y"),
        (["late", "pos"], "x"),
        (["pos"], "z"),
    ]
    with pytest.raises(fs_spark.UserError, match='holds "[xz]", where an indicator needs 0 or 1'):
        read_documents(source, text_col="pos", label_col="text,late")


def test_a_column_named_id_provides_document_ids(make_source):
    assert sorted(read_ids(make_source({"ID": [71, 72], "label": ["a", "b"], "text": ["x", "y"]}))) == ["71", "72"]


def test_an_empty_column_is_not_inferred_as_the_text_column(tmp_path):
    record = {"id": 1, "data": "some words", "label": ["a"], "Comments": []}
    assert read_documents(write_file(tmp_path, "a.jsonl", json.dumps(record))) == [(["a"], "some words")]


NESTED_RECORDS = [{"doc": {"body": text}, "marks": [{"choices": [label]}]} for label, text in (("a", "x"), ("b", "y"))]


@pytest.mark.parametrize(
    "source_kind", ["arrow", "a.json", "a.jsonl", "a.parquet", pytest.param("frame", marks=pytest.mark.spark)]
)
def test_dotted_paths_select_nested_fields(source_kind, tmp_path, request):
    source = pa.Table.from_pylist(NESTED_RECORDS)
    if source_kind == "a.parquet":
        pq.write_table(source, source := tmp_path / source_kind)
    elif source_kind == "frame":
        schema = "doc struct<body: string>, marks array<struct<choices: array<string>>>"
        source = request.getfixturevalue("spark").createDataFrame(NESTED_RECORDS, schema)
    elif source_kind != "arrow":
        content = json.dumps(NESTED_RECORDS) if source_kind == "a.json" else "\n".join(map(json.dumps, NESTED_RECORDS))
        source = write_file(tmp_path, source_kind, content)
    assert sorted(read_documents(source, text_col="doc.body", label_col="marks.0.choices")) == [
        (["a"], "x"),
        (["b"], "y"),
    ]
    with pytest.raises(fs_spark.UserError, match="Choose a member with text_col: doc.body"):
        read_documents(source, label_col="marks.0.choices")
    with pytest.raises(fs_spark.UserError, match='text_col="doc.bod" leads to nothing'):
        read_documents(source, text_col="doc.bod")


@pytest.mark.parametrize(
    ("delimiter_option", "delimiter"), [("_!_", "_!_"), (r"\001", "\x01"), ("，", "，"), (r"\t\t", "\t\t")]
)
def test_delimiters_of_any_length_are_read(delimiter_option, delimiter, tmp_path):
    lines = [delimiter.join(row) for row in [("1", "one, two"), ("0", "three"), (r"\N", "four"), ("1", r"\N")]]
    path = write_file(tmp_path, "a.txt", "\n".join(lines))
    assert read_documents(path, delimiter=delimiter_option, text_col=2, label_col=1) == [
        ("1", "one two"),
        ("0", "three"),
        (None, "four"),
        ("1", ""),
    ]


def test_a_quoted_field_may_contain_a_long_delimiter(tmp_path):
    path = write_file(tmp_path, "a.txt", 'label||text\na||"x||y"\n')
    assert "".join(fs_spark.tokenize(path, delimiter="||", raw=True).tokens["tokens"][0].as_py()) == "x||y"


def test_a_pattern_must_match_every_line(tmp_path):
    path = write_file(tmp_path, "a.txt", "label text\n体育 a b\nbroken\n\n财经 c\n")
    pattern = r"(?P<label>\w+) (?P<text>.*)"
    with pytest.raises(fs_spark.UserError, match='does not match whole: "broken"'):
        read_documents(path, pattern=pattern)
    run = fs_spark.tokenize(path, pattern=pattern, skip_bad_rows=True)
    assert [(row["id"][-2:], row["label"]) for row in run.tokens.to_pylist()] == [(":1", "体育"), (":4", "财经")]
    assert run.manifest["dropped"] == {"bad row": 1, "empty row": 1}


def test_markup_records_keep_all_text_in_any_syntax(tmp_path):
    content = """<!DOCTYPE lewis SYSTEM "lewis.dtd"><!-- <DOC>not one</DOC> -->
    <DOC label=a>AT&T <b>up</b> a<b &nbsp;&#3; one<br>two</DOC>
    <DOC><label>b</label><![CDATA[x <y> z]]></DOC><DOC
    label='c &amp; d'/>"""
    assert read_documents(write_file(tmp_path, "a.sgm", content), record="DOC") == [
        ("a", "at&t up a b one two"),
        ("b", "x y z"),
        ("c & d", ""),
    ]


def test_the_children_of_a_record_are_columns(tmp_path):
    content = "<R><TOPICS><D>a</D><D>b</D></TOPICS><TEXT><TITLE>x</TITLE><BODY>y z</BODY></TEXT></R>"
    assert read_documents(write_file(tmp_path, "a.sgm", content), record="R") == [(["a", "b"], "x y z")]
    assert read_documents(tmp_path / "a.sgm", record="R", text_col="TEXT.BODY") == [(["a", "b"], "y z")]


def test_an_unclosed_record_is_rejected_or_skipped(tmp_path):
    path = write_file(tmp_path, "a.xml", "<r>x</r>\n<r>y\n<r>z</r>\n<r>cut of")
    with pytest.raises(fs_spark.UserError, match="do not pair up"):
        read_documents(path, record="r")
    assert [row_id[-1] for row_id in read_ids(path, record="r", skip_bad_rows=True)] == ["1", "3"]


def test_external_entities_are_not_resolved(tmp_path):
    secret_path = write_file(tmp_path, "secret", "hunter2")
    path = write_file(tmp_path, "a.xml", f'<!DOCTYPE r [<!ENTITY x SYSTEM "{secret_path.as_uri()}">]><r>a &x; b</r>')
    assert "hunter2" not in read_documents(path, record="r")[0][1]


DAYS = [datetime.datetime(2024, 3, day, 12) for day in (1, 2, 10, 20)]
WHERE_COLUMNS = {"text": list("abcd"), "n": [2, 10, 9.5, None], "day": DAYS, "word": ["Apple", "pear", "fig", "007"]}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("n>=9.5", "bc"),
        ("n<10", "ac"),
        (["n>2", "n<10"], "c"),
        ("n!=2", "bcd"),
        ("n=2.0", "a"),
        ("day<=2024-03-02", "ab"),
        ("day>2024/3/2", "cd"),
        ("day=2024-03-10", "c"),
        ("day<2024-03-02 11:00", "a"),
        ("word<b", "ad"),
        (["word!=apple", "word!=7"], "bcd"),
    ],
)
def test_where_compares_numbers_dates_and_strings(where, expected, tmp_path):
    path = write_file(tmp_path, "a.csv", pd.DataFrame(WHERE_COLUMNS).to_csv(index=False))
    for source in (pa.table(WHERE_COLUMNS), path):
        assert "".join(text for _, text in read_documents(source, where=where, labels=False)) == expected


@pytest.mark.parametrize(("where", "message"), [("word>3", 'holds "Apple"'), ("day>01/02/2024", "such as 2024-03-31")])
def test_where_rejects_incomparable_values(where, message):
    with pytest.raises(fs_spark.UserError, match=message):
        read_documents(pa.table(WHERE_COLUMNS), where=where)


def test_globs_and_named_partitions_keep_their_columns(tmp_path):
    pq.write_to_dataset(make_table([("a", "x"), ("b", "y")]), tmp_path, ["label"])
    for source in (tmp_path / "label=*", tmp_path / "*/*.parquet", sorted(tmp_path.iterdir())):
        assert read_documents(source) == [("a", "x"), ("b", "y")]


def test_a_file_without_the_label_column_has_null_labels(tmp_path):
    write_file(tmp_path, "a.csv", "category,text\nhotel,x\n")
    write_file(tmp_path, "b.csv", "category,Label,TEXT\nbook,pos,y\n")
    assert read_documents(tmp_path) == [(None, "x"), ("pos", "y")]


def test_a_data_row_with_known_column_names_is_not_a_header(tmp_path):
    rows = [(f"第{index}条，很好", "评论", ("体育", "情感")[index % 2]) for index in range(12)]
    path = write_file(tmp_path, "a.csv", format_delimited([("帖子", "来源", "分类"), *rows]))
    for options in ({}, {"header": True}):
        assert fs_spark.count(path, text_col=1, **options).manifest["classes"] == {"体育": 6, "情感": 6}


def test_a_last_row_whose_text_is_total_is_a_document(tmp_path):
    path = write_file(tmp_path, "a.csv", "text,label\n" + "good,1\nbad,0\n" * 3 + "Total,1\n合计,0\n")
    assert fs_spark.count(path).manifest["classes"] == {"0": 4, "1": 4}


def test_a_notes_sheet_is_dropped_and_the_table_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported on Monday"])
    sheet = workbook.create_sheet("data")
    for row in [("label", "text"), ("a", "x")]:
        sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    manifest = fs_spark.count(tmp_path / "a.xlsx").manifest
    assert (manifest["classes"], manifest["dropped"]) == ({"a": 1}, {"sheet of notes": 1})


@pytest.mark.parametrize("partitions", [1, 5])
def test_an_id_counts_every_record_below_the_header(partitions, tmp_path, splittable_small_files):
    body = 'a,"one\nline more"\n\n,\nlabel,text\nbroken\nb,two\n'
    path = write_file(tmp_path, "a.csv", "title\nlabel,text\n" + body * 4)
    row_numbers = [
        int(row_id.rpartition(":")[2]) for row_id in read_ids(path, skip_bad_rows=True, partitions=partitions)
    ]
    assert row_numbers == [1, 6, 7, 12, 13, 18, 19, 24]


def test_a_pandas_index_provides_document_ids(tmp_path):
    frame = pd.DataFrame({"text": list("wxyz")}).iloc[[3, 0, 1]]
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    assert [read_ids(source) for source in (frame, tmp_path / "a.parquet", tmp_path / "a.csv")] == [["3", "0", "1"]] * 3


def test_a_masked_list_of_labels_stays_null():
    frame = pl.DataFrame({"label": [["a"], ["b"]], "text": ["x", "y"]})
    masked = frame.with_columns(pl.when(pl.col("text") == "x").then("label").alias("label"))
    assert read_documents(masked) == [(["a"], "x"), ([], "y")]


def test_numeric_codes_in_a_string_column_remain_distinct():
    codes = make_table([("250", "x"), ("250.0", "y")] * 2)
    with pytest.raises(fs_spark.UserError, match='label_case="keep"'):
        fs_spark.select(codes)
    assert fs_spark.select(codes, label_case="keep").manifest["classes"] == {"250": 2, "250.0": 2}
    assert read_documents(codes, where="label=250") == [("250", "x")] * 2


def test_large_integers_after_floats_remain_distinct(tmp_path):
    labels = [1.0] * 300 + [2**60, 2**60 + 1]
    path = write_file(
        tmp_path, "a.jsonl", "".join(json.dumps({"label": label, "text": "x"}) + "\n" for label in labels)
    )
    assert fs_spark.count(path).manifest["classes"] == {"1": 300, str(2**60): 1, str(2**60 + 1): 1}


@pytest.mark.parametrize(
    "convert",
    [
        pd.Categorical,
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pd.array(values, "string"),
        lambda values: [pd.NA if value is None else value for value in values],
        lambda values: pa.array(["z", *values])[1:],
        lambda values: pa.array(["z", *values]).dictionary_encode()[1:],
        lambda values: pl.Series(["z", *values], dtype=pl.Categorical)[1:],
        lambda values: pl.Series(["z", *values])[1:],
    ],
)
def test_categorical_nullable_and_sliced_columns_are_read(convert):
    assert read_documents({"label": convert(["a", None, "b"]), "text": convert(["x", "y", None])}) == [
        ("a", "x"),
        (None, "y"),
        ("b", ""),
    ]
    assert fs_spark.cut(convert(["x", None])) == [["x"], []]


def test_the_manifest_records_the_plan_and_the_skipped_files(tmp_path):
    path = write_file(tmp_path, "in/a.csv", "label;text\na;这家酒店的房间很干净\n".encode("gb18030"))
    for name in ("b.csv._COPYING_", "_tmp/c.csv", "_SUCCESS", "photo.jpg"):
        write_file(tmp_path, f"in/{name}", "label;text\nb;y\n")
    manifest = fs_spark.count(tmp_path / "in").manifest
    (group,) = manifest["inputs"][0]["groups"]
    skipped_by_reason = manifest["inputs"][0]["left_out"]
    assert (group["text"]["encoding"], group["dialect"]["delimiter"], group["columns"]) == (
        "gb18030",
        ";",
        ["label", "text"],
    )
    assert group["files"] == [{"name": path.as_posix(), "bytes": path.stat().st_size, "modified": path.stat().st_mtime}]
    names = sorted(name.rpartition("/")[2] for entry in skipped_by_reason.values() for name in entry["names"])
    assert (names, sum(manifest["dropped"].values())) == (["_SUCCESS", "_tmp", "b.csv._COPYING_", "photo.jpg"], 3)


@pytest.mark.parametrize(
    "modify_input", [lambda path: path.write_text("label,text\nb,y\n" * 2), lambda path: path.unlink()]
)
def test_a_job_whose_input_changes_fails_and_preserves_the_previous_output(modify_input, tmp_path, monkeypatch):
    path = write_file(tmp_path, "a.csv", "label,text\na,x\n")

    def modify_input_and_build_blocks(*args, **kwargs):
        modify_input(path)
        return block_builder.build_blocks(*args, **kwargs)

    fs_spark.count(path, tmp_path / "run")
    monkeypatch.setattr("fs_spark.counting.corpus.build_blocks", modify_input_and_build_blocks)
    with pytest.raises(OSError, match="a.csv changed while the job read it"):
        fs_spark.count(path, tmp_path / "run", overwrite=True)
    assert fs_spark.load(tmp_path / "run").manifest["classes"] == {"a": 1}


def write_last_cell_workbook(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["label", "text"])
    workbook.active["XFD1048576"] = "x"
    workbook.save(path)


def write_repeated_texts(path):
    texts = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 15_000), ["好" * 40_000, "差" * 40_000])
    pq.write_table(pa.table({"label": ["a", "b"] * 15_000, "text": texts}), path, store_schema=False)


MEMORY_INTENSIVE_FILES = {
    "a.xlsx": (write_last_cell_workbook, "reaches column XFD"),
    "a.parquet": (write_repeated_texts, "unpacks to over"),
    "blank.csv": (
        lambda path: path.write_text(format_delimited([("label", "text", *[""] * 3_000), ("a", "x", *[""] * 3_000)])),
        "",
    ),
    "deep.jsonl": (
        lambda path: path.write_text('{"label": "a", "text": ' + "[" * 500_000 + "]" * 500_000 + "}"),
        "not a JSON",
    ),
    "accents.csv": (lambda path: path.write_text("label,text\na,e" + "\u0301\u0316" * 50_000, "utf-8"), ""),
}


@pytest.mark.parametrize("name", MEMORY_INTENSIVE_FILES)
def test_small_files_that_could_exhaust_memory_are_read_or_rejected(name, tmp_path):
    write_input, message = MEMORY_INTENSIVE_FILES[name]
    write_input(tmp_path / name)
    result = run_command("count", tmp_path / name, "--out", tmp_path / "run")
    assert result.returncode == (2 if message else 0), result.stderr
    assert message in result.stderr


def test_rows_of_string_views_can_be_dropped(tmp_path):
    views = {"label": pa.array(["a", "b"], pa.string_view()), "text": pa.array(["x", "y"], pa.string_view())}
    pq.write_table(pa.table(views), tmp_path / "views.parquet")
    assert read_documents(tmp_path / "views.parquet", where="label=b") == [("b", "y")]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ("<r label='a'><by>bob</by><body>good</body></r>" * 2 + "<r label='a'><body>good</body>oops</r>", "good"),
        ("<r label='a'>intro<p>good</p><p>film</p></r>" * 3, "intro good film"),
        ('<r label="a" text="x > y"/>' * 3, "x y"),
        ("<r><label>a</label><r>good</r></r>" * 3, "good"),
    ],
)
def test_markup_text_is_extracted_per_record(records, expected, tmp_path):
    assert read_documents(write_file(tmp_path, "a.xml", records), record="r") == [("a", expected)] * 3


@pytest.mark.parametrize("condition", ["n>=1,000", "n>=1k", "day<=2024-03"])
def test_a_malformed_bound_is_not_compared_as_a_string(condition):
    with pytest.raises(fs_spark.UserError, match="neither a number"):
        read_documents({"text": ["x"], "n": [5], "day": ["2024-03-31"]}, where=condition)


def test_a_glob_keeps_partitions_above_a_plain_directory(tmp_path):
    write_file(tmp_path, "label=pos/2024/a.csv", "text\ngood\nfine\n")
    assert read_documents(f"{tmp_path}/*/*/*.csv") == read_documents(tmp_path) == [("pos", "good"), ("pos", "fine")]


def test_label_col_may_first_appear_after_the_sampled_json_lines(tmp_path):
    lines = '{"text": "x"}\n' * 250 + '{"text": "y", "label": "a"}\n'
    assert read_documents(write_file(tmp_path, "a.jsonl", lines), label_col="label")[-2:] == [(None, "x"), ("a", "y")]


def test_duplicate_or_blank_ids_fall_back_to_row_numbers(tmp_path):
    paths = [write_file(tmp_path, f"both/{name}.csv", "id,text\n0,x\n1,y\n") for name in "ab"]
    assert read_ids(tmp_path / "both") == [f"{path.as_posix()}:{row}" for path in paths for row in (1, 2)]
    path = write_file(tmp_path, "blank.csv", "key,text\nk,x\n,y\n")
    assert read_ids(path, id_col="key") == ["k", f"{path.as_posix()}:2"]
