"""Inputs with two possible readings are read correctly, or rejected with the option that resolves them."""

import json

import pytest

import fs_spark
from tests.support import make_table, write_file


def count_classes(source, **options):
    return fs_spark.count(source, tokenizer="whitespace", **options).manifest["classes"]


@pytest.mark.parametrize("labels", ["是否", "好差", "高低", "正負"])
def test_big5_labels_in_english_rows(labels, tmp_path):
    rows = "".join(f"the room was good {index},{labels[index % 2]}\n" for index in range(50))
    path = write_file(tmp_path, "a.csv", f"text,label\n{rows}".encode("big5"))
    assert count_classes(path) == dict.fromkeys(labels, 25)


@pytest.mark.parametrize("label", ["20 °C", "5 µm", "£5"])
def test_western_symbols_are_not_big5(label, tmp_path):
    text = "the room was clean and the staff were helpful but it is far from the station"
    path = write_file(tmp_path, "a.csv", f"text,label\n{text},{label}\nbad room,b\n".encode("cp1252"))
    assert count_classes(path) == {label: 1, "b": 1}


@pytest.mark.parametrize(
    ("name", "row"),
    [("a.txt", "{}\t房间很好{},服务不错"), ("a.csv", "{}\tgood {},clean"), ("a.csv", "{},good {}; clean")],
)
def test_tab_or_suffix_delimiter_wins_a_tie(name, row, tmp_path):
    content = "".join(row.format(index % 2, index) + "\n" for index in range(8))
    assert count_classes(write_file(tmp_path, name, content)) == {"0": 4, "1": 4}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1", "2", "3", "4", "5", "4,5", "3,2"], "decimal comma.*label_checks=False"),
        (["joy", "anger", "joy,anger", "joy,fear", "anger,fear"], "other labels joined"),
    ],
)
def test_labels_with_commas_are_rejected_with_the_likely_reading(labels, message):
    with pytest.raises(fs_spark.UserError, match=message):
        count_classes(make_table([(label, "some words") for label in labels * 3]))


@pytest.mark.parametrize("members", [{"columns": [], "data": 5}, {"columns": 5, "data": [[1]]}])
def test_json_record_with_members_named_columns_and_data(members, tmp_path):
    path = write_file(tmp_path, "a.json", json.dumps(members | {"text": "good room", "label": "a"}))
    assert count_classes(path) == {"a": 1}
