"""Opening inputs: in-memory tables, labels, columns, paths, and the errors for ambiguous or corrupt files."""

import json

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from fs_spark.readers.listing import input_file
from tests.readers.test_hints import INVALID_CLASS_CASES
from tests.support import format_delimited, make_table, read_documents, write_file


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.to_pandas(),
        pl.from_arrow,
        lambda table: pl.from_arrow(table).lazy(),
        lambda table: table.to_pydict(),
        lambda table: table.to_batches()[0],
    ],
)
def test_in_memory_tables_give_the_same_features(convert, review_table):
    assert fs_spark.select(convert(review_table)).features == fs_spark.select(review_table).features


def test_pandas_columns_of_mixed_types_are_read():
    frame = pd.DataFrame({"label": [1.0, None, 2.0], "text": ["好", 5, float("nan")]})
    assert read_documents(frame) == [("1", "好"), (None, "5"), ("2", "")]


def test_equivalent_numeric_labels_are_one_class_and_na_is_not_null(tmp_path):
    path = write_file(tmp_path, "a.csv", "label,text\n1,NA\n1.0,null\n 1,x\n１,x\nNA,y\n1.10,y\n")
    assert read_documents(path) == [("1", "na"), ("1", "null"), ("1", "x"), ("1", "x"), ("NA", "y"), ("1.10", "y")]


def test_formula_errors_are_missing_labels_and_total_is_a_valid_class(tmp_path):
    path = write_file(tmp_path, "a.csv", "label,text,note\n#N/A,x,\nTotal,y,\nTotal,2,\n")
    assert read_documents(path) == [(None, "x"), ("Total", "y"), ("Total", "2")]


@pytest.mark.parametrize(
    ("name", "content", "expected_last"),
    [
        ("a.csv", "text,label\n很好很好,1\nNote: late,2\n", ("2", "note late")),
        ("a.csv", "label,text\n1,很好很好很好很好\n平均,不错\n", ("平均", "不错")),
        ("a.csv", "label,text\n1,很好\ntext,text\n", ("text", "text")),
        ("a.txt", "__label__a x\n__label__b,c y\n", ("b,c", "y")),
    ],
)
def test_data_that_resembles_a_footer_header_or_separator_is_kept(name, content, expected_last, tmp_path):
    assert read_documents(write_file(tmp_path, name, content))[-1] == expected_last


def test_concatenated_files_with_different_column_orders_are_rejected(tmp_path):
    with pytest.raises(fs_spark.UserError, match='second header, "text, label"'):
        read_documents(write_file(tmp_path, "a.csv", "label,text\n1,好\nText,Label\n差,0\n"))


@pytest.mark.parametrize("row", ["1,文字", "NA,很好，很好"])
def test_a_first_row_that_is_not_a_units_row_is_a_document(row, tmp_path):
    assert len(read_documents(write_file(tmp_path, "a.csv", f"label,text\n{row}\n" + "1,差\n5,好\n" * 10))) == 21


@pytest.mark.parametrize("units_by_file", [(True, True), (False, True), (True, False)])
def test_a_units_row_in_any_file_is_rejected(units_by_file, tmp_path):
    for index, has_units in enumerate(units_by_file):
        write_file(tmp_path, f"{index}.csv", "label,text\n" + "星,文字\n" * has_units + "1,差\n5,好\n" * 10)
    with pytest.raises(fs_spark.UserError, match="where='label!=星'"):
        fs_spark.count(tmp_path)
    assert fs_spark.count(tmp_path, where="label!=星").manifest["classes"] == {"1": 20, "5": 20}


def test_labels_that_differ_only_in_case_require_label_case(tmp_path):
    path = write_file(tmp_path, "a.csv", "label,text\nneg,差\nNEG,很差\npos,好\n")
    with pytest.raises(fs_spark.UserError, match="differ only in case"):
        fs_spark.count(path, tmp_path / "counts")
    assert list(tmp_path.iterdir()) == [path]
    assert fs_spark.count(path, label_case="lower").manifest["classes"] == {"neg": 2, "pos": 1}
    assert fs_spark.count(path, label_case="keep").manifest["classes"] == {"NEG": 1, "neg": 1, "pos": 1}


def test_one_table_like_document_does_not_determine_the_directory_format(tmp_path):
    for index in range(30):
        write_file(tmp_path, f"{index % 2}/{index}.txt", "plain words" if index else "Well, fine\nWell, clean\n" * 20)
    assert fs_spark.count(tmp_path).manifest["classes"] == {"0": 15, "1": 15}


def test_a_named_pandas_index_is_a_column():
    assert read_documents(pd.DataFrame({"label": ["a"], "text": ["x"]}).set_index("label")) == [("a", "x")]


def test_composed_and_decomposed_accents_give_the_same_term():
    assert fs_spark.cut(["cafe\u0301", "caf\u00e9"], tokenizer="words") == [["café"], ["café"]]


def test_a_list_of_numbers_is_several_labels(tmp_path):
    assert read_documents(write_file(tmp_path, "a.csv", 'label,text\n"[2, 10]",a\n[2],b\n')) == [
        (["10", "2"], "a"),
        (["2"], "b"),
    ]


def test_chinese_directory_names_define_a_split(tmp_path):
    for index in range(8):
        split = ("训练集", "测试集")[index // 6]
        label = "ab"[index % 2]
        # The test texts differ from the training texts, because metrics exclude texts seen in training.
        text = label if split == "训练集" else f"{label} unseen"
        write_file(tmp_path, f"{split}/{label}/{index}.txt", text)
    assert fs_spark.train(tmp_path, split_col="split").manifest["findings"]["per_class"]["a"]["documents"] == 1


def test_a_json_label_that_changes_type_is_one_class(tmp_path):
    lines = [{"label": 1, "text": "a"}] * 300 + [{"label": "1", "text": "b"}, {"text": "c"}]
    manifest = fs_spark.count(write_file(tmp_path, "a.jsonl", "\n".join(map(json.dumps, lines)))).manifest
    assert (manifest["classes"], manifest["dropped"]) == ({"1": 301}, {"no label": 1})


def test_every_row_is_read_or_counted_as_dropped(tmp_path, engine):
    content = (
        b"title\nlabel,text,use\na,good,y\n,lost,y\n\nb,,y\nb,bad\xff,y\na,go\0od,y\na,good,y\nb,other,n\nbroken\n"
    )
    manifest = fs_spark.select(
        write_file(tmp_path, "a.csv", content),
        where="use=y",
        dedupe=True,
        skip_bad_rows=True,
        encoding="utf-8",
        min_df=1,
        **engine,
    ).manifest
    reasons = ["row above the header", "no label", "empty row", "duplicate", "excluded by --where", "bad row"]
    assert (manifest["documents"], manifest["dropped"]) == (4, dict.fromkeys(reasons, 1))
    assert manifest["flagged"] == dict.fromkeys(["empty text", "undecodable bytes", "NUL in text"], 1)


def test_invalid_bytes_in_parquet_are_counted(tmp_path):
    pq.write_table(
        pa.table({"text": pa.array([b"good \xe4", b"\xed\xa0\x80 fine"]).view(pa.string())}), tmp_path / "a.parquet"
    )
    run = fs_spark.tokenize(tmp_path / "a.parquet")
    assert (run.tokens["tokens"].to_pylist(), run.manifest["flagged"]) == (
        [["good"], ["fine"]],
        {"undecodable bytes": 2},
    )


def test_columns_are_selected_by_position_or_case_insensitive_name(tmp_path):
    path = write_file(tmp_path, "a.csv", "key,stars,when,remark\nk1,5,2020,好\nk2,1,2021,差\n")
    rows = fs_spark.tokenize(path, text_col=4, label_col="STARS", id_col=1).tokens.to_pylist()
    assert rows == [{"id": "k1", "label": "5", "tokens": ["好"]}, {"id": "k2", "label": "1", "tokens": ["差"]}]


def test_where_combines_values_with_or_and_columns_with_and():
    corpus = pa.table(
        {"text": list("abcd"), "year": [1.0, 2.0, 3.0, 1.0], "split": ["Train", "train", "train", "test"]}
    )
    assert read_documents(corpus, where={"year": [1, 2], "split": "train"}) == [(None, "a"), (None, "b")]


def test_text_column_weights_multiply_term_frequencies():
    corpus = pa.table({"label": ["x"], "title": ["a b"], "body": ["a c"]})
    counts = fs_spark.count(corpus, text_col="title:3,body", ngrams="1-2").counts.to_pylist()
    assert {row["term"]: (row["docs"], row["tf"]) for row in counts} == {
        "a": (1, 4),
        "b": (1, 3),
        "c": (1, 1),
        "a b": (1, 3),
        "a c": (1, 1),
    }


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.jsonl", '{"label": ["y", "x"], "text": "a"}\n{"label": ["x"], "text": "b"}\n', {}),
        ("a.csv", format_delimited([("label", "text"), ("['x', 'y']", "a"), ("['x']", "b")]), {}),
        ("a.csv", "label,text\nx/y,a\nx,b\n", {"label_separator": "/"}),
        ("a.txt", "__label__x __label__y a\n__label__x b\n", {}),
    ],
)
def test_label_lists_are_read_from_each_format(name, content, options, tmp_path):
    assert read_documents(write_file(tmp_path, name, content), **options) == [(["x", "y"], "a"), (["x"], "b")]


def test_dedupe_keeps_the_first_copy_across_partitions(engine):
    corpus = make_table([("a", "one"), ("b", "one"), ("a", "two")] * 5)
    assert sorted(fs_spark.tokenize(corpus, dedupe=True, partitions=4, **engine).tokens["id"].to_pylist()) == [
        "1",
        "2",
        "3",
    ]


def test_overlapping_paths_are_read_once_with_labels_from_file_names(tmp_path):
    for name in ("one/pos.csv", "two/deep/neg.csv"):
        write_file(tmp_path, name, "text\n好\n")
    assert read_documents([tmp_path / "**/*.csv", tmp_path / "one"], label_col="file") == [("pos", "好"), ("neg", "好")]


def test_output_inside_the_input_directory_is_not_read_as_input(tmp_path):
    write_file(tmp_path, "a.csv", "label,text\n" + "a,x\nb,y\n" * 2)
    assert [fs_spark.select(tmp_path, tmp_path / name).manifest["documents"] for name in ("first", "second")] == [4, 4]


def test_tokenize_output_can_be_read_as_pretokenized_text(review_table, tmp_path):
    fs_spark.tokenize(review_table, tmp_path / "run")
    assert (
        fs_spark.select(tmp_path / "run/tokens.parquet", tokenizer="whitespace").features
        == fs_spark.select(review_table).features
    )


CHINESE_TEXT = "这家酒店的房间很干净，服务也很好。"
REJECTED_INPUTS = {
    "no label column": (
        {"a.csv": "日期,星级,评论\n1,5,好\n"},
        'no column named "label" .found: 日期, 星级, 评论.. Choose one with label_col',
    ),
    "two candidates": ({"a.csv": "class,topic,text\na,b,c\n"}, "several columns that could serve .class, topic"),
    "ids as labels": ({"a.csv": "label,text\n" + "".join(f"{index},x\n" for index in range(50))}, "look like ids"),
    "too many classes": (
        {"a.csv": "label,text\n" + "".join(f"{index // 2},x\n" for index in range(50_000))},
        "over 20,000 different labels",
    ),
    "free text as labels": ({"a.csv": f"label,text\n{CHINESE_TEXT * 20},pos\n"}, "looks like free text"),
    "labels in two cases": ({"a.csv": "label,text\nPos,x\npos,x\nneg,y\n"}, 'label_case="lower"'),
    "unquoted comma": ({"a.csv": "label,text\na,x\nb,y,z\na,x\n"}, 'the row "b,y,z" has 3'),
    "unclosed quote": ({"a.csv": 'label,text\na,"x,y"\nb,"y\na,x\n'}, "quote out of place"),
    "unclear header": ({"a.csv": "red,apple pie\nblue,sky high\n"}, "header=True or header=False"),
    "bad json": ({"a.jsonl": '{"label": 1, "text": "a"}\n{"label": 1, "te'}, "not a JSON object"),
    "unknown encoding": (
        {"a.csv": ("label,text\n" + "a,Это был очень хороший отель\n" * 9).encode("cp1251")},
        "Name it with encoding",
    ),
    "encoding changes late": (
        {"a.csv": b"label,text\n" + b"a,plain\n" * 200_000 + f"b,{CHINESE_TEXT}\n".encode("gbk")},
        "a.csv.* is garbled",
    ),
    "one utf-8 file among gbk": (
        {f"{index % 2}/{index}.txt": CHINESE_TEXT.encode("gbk" if index != 151 else "utf-8") for index in range(300)},
        "151.txt is in UTF-8",
    ),
    "one gbk file among utf-8": (
        {f"{index % 2}/{index}.txt": CHINESE_TEXT.encode("utf-8" if index != 151 else "gbk") for index in range(300)},
        "151.txt is garbled",
    ),
    "lines or documents": (
        {f"{split}/{label}.txt": "one\ntwo\n" for split in ("train", "test") for label in ("pos", "neg")},
        'format="documents" or format="lines"',
    ),
    "class files or tables": (
        {"pos.txt": "".join(f"不错\t第{index}家很干净\n" for index in range(9)), "neg.txt": "太差\t很脏\n" * 2},
        'format="csv" or format="lines"',
    ),
    "a directory for each class file": (
        {f"{label}/{label}.txt": "one\ntwo\n" for label in ("pos", "neg")},
        'format="lines"',
    ),
    "a table among documents": (
        {"big.csv": "label,text\n" + "a,x\n" * 99} | {f"{index % 2}/{index}.txt": "x" for index in range(30)},
        "30 text files such as",
    ),
    "a title and a longer text": ({"a.csv": f"label,标题,反馈\na,入住,{CHINESE_TEXT}\n"}, '"标题" or "反馈"'),
    "dates as text": ({"a.csv": "label,date\na,2024-03-01\nb,2024-03-02\n"}, "text_col"),
    "split names as labels": (
        {"a.csv": "text,split\n" + f"{CHINESE_TEXT},train\n{CHINESE_TEXT},test\n" * 3},
        "label_col",
    ),
    "a workbook named csv": ({"a.csv": b"PK\3\4\0\0"}, "its own suffix"),
    "nested directories": ({f"{parent}/{child}/1.txt": "x" for parent in "ab" for child in "cd"}, "folder1, folder2"),
    "lines without labels": ({"a.txt": "one\ntwo\n"}, "no labels"),
    "truncated parquet": ({"a.parquet": b"PAR1\0\0"}, "Cannot read .*a.parquet"),
    "truncated gzip": ({"a.csv.gz": b"\x1f\x8b\x08\0\0\0\0\0"}, "Cannot read .*a.csv.gz"),
    "not a workbook": ({"a.xlsx": b"label,text"}, "as a workbook"),
    "an archive": ({"a.data": b"PK\3\4\0\0"}, "Unpack it"),
    "a corrupt delta table": ({"_delta_log/0.json": "{}", "a.parquet": ""}, "Cannot read the table"),
}


@pytest.mark.parametrize("case", [*REJECTED_INPUTS, *INVALID_CLASS_CASES])
def test_ambiguous_or_corrupt_input_is_rejected_with_its_cause(case, tmp_path):
    files, message = (REJECTED_INPUTS | INVALID_CLASS_CASES)[case]
    for name, content in files.items():
        write_file(tmp_path, name, content)
    with pytest.raises(fs_spark.UserError, match=message):
        fs_spark.select(tmp_path)


def test_a_workbook_with_several_sheets_requires_the_sheet_option(tmp_path):
    workbook = openpyxl.Workbook()
    for sheet, text in ((workbook.active, "one"), (workbook.create_sheet("二"), "two")):
        sheet.append(["label", "text"])
        sheet.append([1, text])
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(fs_spark.UserError, match="Choose one with sheet"):
        read_documents(tmp_path / "a.xlsx")
    assert read_documents(tmp_path / "a.xlsx", sheet="二") == [("1", "two")]
    assert read_documents(tmp_path / "a.xlsx", sheet=2) == [("1", "two")]


def test_a_document_over_the_size_limit_is_rejected():
    with pytest.raises(fs_spark.UserError, match="over 64 MiB"):
        fs_spark.count(make_table([("a", "x" * (input_file.MAX_DOCUMENT_BYTES + 1))]))


def test_skip_bad_rows_does_not_parse_quoted_text_as_labels(tmp_path):
    path = write_file(tmp_path, "a.csv", 'label,text\na,"one\ntwo,three"\nb,"four "five" six, seven"\n')
    with pytest.raises(fs_spark.UserError, match="quote out of place"):
        fs_spark.select(path, skip_bad_rows=True)


def test_quotes_around_a_label_are_not_part_of_it(tmp_path):
    assert read_documents(write_file(tmp_path, "a.tsv", 'label\ttext\n"a"\t"one "two" three"\n')) == [
        ("a", "one two three")
    ]
