import csv
import os

import openpyxl
import pyarrow as pa
import pytest

import fs_spark
from fs_spark.report import workbook
from tests.support import make_table

FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "{=A1}", "<r>x</r>", "http://example.test", "007"]


def read_rows(sheet):
    header, *rows = sheet.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def export_workbook(run, directory):
    run.to_xlsx(directory / "run.xlsx")
    return openpyxl.load_workbook(directory / "run.xlsx")


def select_by_group(groups, **options):
    rows = [(group, *row) for group in groups for row in [("neg", "苹果 烂 了"), ("pos", "苹果 甜 了")] * 3]
    corpus = pa.table(dict(zip(["cat", "label", "text"], zip(*rows, strict=True), strict=True)))
    return fs_spark.select(corpus, group_by="cat", method="llr", per_class=True, k=1, **options)


def test_each_group_has_a_sheet_with_examples_beside_its_terms(tmp_path):
    exported_workbook = export_workbook(select_by_group(["水果", "书籍"], examples=1), tmp_path)
    assert exported_workbook.sheetnames == ["Groups", "书籍", "水果", "About"]
    columns = ["Class", "Term", "Share of class", "Share of the rest", "Example 1"]
    assert [[row[name] for name in columns] for row in read_rows(exported_workbook["水果"])] == [
        ["neg", "烂", 1, 0, "苹果 烂 了"],
        ["pos", "甜", 1, 0, "苹果 甜 了"],
    ]
    assert "--group-by cat" in dict(exported_workbook["About"].values)["Settings"]


def test_passthrough_column_headers_keep_their_names_and_state_the_time_zone(tmp_path):
    corpus = {"text": ["好"], "f1": [0.5], "when": pa.array([0], pa.timestamp("s", "+08:00"))}
    sheet = export_workbook(fs_spark.tokenize(corpus, keep="f1,when"), tmp_path)["Tokens"]
    assert list(read_rows(sheet)[0])[-2:] == ["f1", "when (UTC)"]


def test_groups_with_invalid_sheet_names_get_sheets_listed_in_the_index(tmp_path):
    groups = ["a/b", "a:b", "History", "About", "'q'", "长" * 40 + "1", "长" * 40 + "2"]
    exported_workbook = export_workbook(select_by_group(groups), tmp_path)
    sheet_by_group = {row["Group"]: row["Sheet"] for row in read_rows(exported_workbook["Groups"])}
    assert sorted(sheet_by_group) == sorted(groups)
    assert sorted(sheet_by_group.values()) == sorted(exported_workbook.sheetnames[1:-1])


def test_groups_beyond_max_group_sheets_share_one_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_GROUP_SHEETS", 2)
    exported_workbook = export_workbook(select_by_group("wxyz"), tmp_path)
    assert [row["Group"] for row in read_rows(exported_workbook["Other groups"])] == ["y", "y", "z", "z"]


def test_text_is_never_a_formula_a_link_or_a_number(tmp_path):
    run = fs_spark.tokenize(pa.table({"text": ["好"] * len(FORMULAS), "memo": FORMULAS}), text_col="text", keep="memo")
    cells = [row[-1] for row in export_workbook(run, tmp_path)["Tokens"].iter_rows(min_row=2)]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(text, "s", None) for text in FORMULAS]
    run.to_csv(tmp_path / "run.csv")
    assert (tmp_path / "run.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "run.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["memo"] for row in rows if row["memo"][0] == "'"] == [f"'{text}" for text in [*FORMULAS[:4], "007"]]
    assert rows[0]["Tokens"] == "好"


def export_csv_column(values, tmp_path):
    run = fs_spark.tokenize(pa.table({"text": ["x"] * len(values), "memo": values}), text_col="text", keep="memo")
    run.to_csv(tmp_path / "run.csv", overwrite=True)
    with (tmp_path / "run.csv").open(encoding="utf-8-sig", newline="") as stream:
        return [row["memo"] for row in csv.DictReader(stream)]


def test_csv_escapes_values_that_excel_would_convert(tmp_path):
    converted = ["TRUE", "false", "MAR1", "Sept 2", "1-Mar", "9 pm", "#N/A", "€5", "1234567890123456789"]
    unchanged = ["march", "market1", "true story", "a;b", "42"]
    assert export_csv_column(converted + unchanged, tmp_path) == [f"'{text}" for text in converted] + unchanged
    assert export_csv_column([1234567890123456789, -42], tmp_path) == ["'1234567890123456789", "-42"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_csv_has_no_formula_under_any_list_separator(delimiter, tmp_path):
    assert export_csv_column(["x;=1+1;y", "x\t=1+1", "x\n=1+1", 'x;"=1+1"'], tmp_path)[0] == "x;'=1+1;y"
    with (tmp_path / "run.csv").open(encoding="utf-8-sig", newline="") as stream:
        cells = [cell for row in csv.reader(stream, delimiter=delimiter) for cell in row]
    assert [cell for cell in cells if cell.startswith("=")] == []


def test_long_texts_and_tables_are_split_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 4)
    long_cells = ["长😀" * 20_000, "b", "c", "d"]
    run = fs_spark.tokenize(pa.table({"text": ["x"] * 4, "memo": long_cells}), text_col="text", keep="memo")
    exported_workbook = export_workbook(run, tmp_path)
    assert "".join(row["memo"] for sheet in exported_workbook.worksheets[:2] for row in read_rows(sheet)) == "".join(
        long_cells
    )
    notes = " ".join(
        text for sheet in exported_workbook.worksheets[2:] for name, text in sheet.values if name == "Note"
    )
    assert "goes on in Tokens (2)" in notes
    assert "too long for a cell" in notes


@pytest.mark.parametrize(
    ("job", "options", "sheet", "header"),
    [
        ("count", {}, "Counts", "Occurrences"),
        ("keywords", {}, "Keywords", "Term"),
        ("vectorize", {}, "Vectors", "Values"),
        ("train", {"split_col": "split"}, "Classes tested", "Recall"),
        ("evaluate", {"k": 5, "folds": 2}, "Results", "Macro-F1"),
        ("cluster", {"clusters": 3, "examples": 1}, "Typical documents", "Text"),
    ],
)
def test_every_job_exports_a_workbook_and_its_complete_main_table(job, options, sheet, header, topics, tmp_path):
    run = getattr(fs_spark, job)(topics, **options)
    assert read_rows(export_workbook(run, tmp_path)[sheet])[0][header] is not None
    run.to_csv(tmp_path / "run.csv")
    assert len((tmp_path / "run.csv").read_text("utf-8").splitlines()) == 1 + len(run.to_arrow())


def test_an_empty_selection_keeps_its_header_row(tmp_path):
    run = fs_spark.select(make_table([("a", "x"), ("b", "y")] * 2), method="chi", threshold=1e9)
    assert [row[:3] for row in export_workbook(run, tmp_path)["Features"].values] == [("Class", "Rank", "Term")]


@pytest.mark.parametrize("extension", ["xlsx", "csv", "html"])
def test_a_user_file_is_replaced_only_with_overwrite(extension, topics, tmp_path):
    export = getattr(fs_spark.select(topics, k=5), f"to_{extension}")
    path = tmp_path / "file"
    export(path)
    export(path)
    path.write_bytes(b"user data")
    with pytest.raises(fs_spark.UserError, match="overwrite=True"):
        export(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"user data", ["file"])
    export(path, overwrite=True)
    assert path.read_bytes() != b"user data"


def test_a_modified_workbook_is_not_overwritten(topics, tmp_path):
    run = fs_spark.select(topics, k=5)
    exported_workbook = export_workbook(run, tmp_path)
    exported_workbook.properties.lastModifiedBy = "a colleague"
    exported_workbook.save(tmp_path / "run.xlsx")
    with pytest.raises(fs_spark.UserError, match="overwrite=True"):
        run.to_xlsx(tmp_path / "run.xlsx")
