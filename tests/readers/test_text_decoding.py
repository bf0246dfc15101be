"""Encodings, compression, delimiters and markup: a file decodes to the original text, or is rejected."""

import json

import pyarrow as pa
import pytest

import fs_spark
from fs_spark.storage.decoding import decode_word_list
from tests.support import format_delimited, write_file


def read_texts(path, **options):
    run = fs_spark.tokenize(path, raw=True, tokenizer="whitespace", **options)
    return ["".join(tokens) for tokens in run.tokens["tokens"].to_pylist()]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp949", "배송이 빠르고 품질도 정말 좋아요"),
        ("euc_jp", "この商品はとても良いです"),
        ("cp932", "この商品はとても良いです"),
        ("cp1254", "ürün çok güzel, teşekkür ederim, hızlı kargo için sağ olun"),
    ],
)
def test_other_legacy_encodings_are_rejected_unless_specified(encoding, text, tmp_path):
    path = write_file(tmp_path, "a.csv", format_delimited([("label", "text"), *[("a", text)] * 9]).encode(encoding))
    with pytest.raises(fs_spark.UserError, match="Name it with encoding"):
        read_texts(path)
    assert read_texts(path, encoding=encoding) == [text] * 9
    with pytest.raises(fs_spark.UserError, match="Save it as UTF-8"):
        decode_word_list(text.replace(" ", "\n").encode(encoding), "words.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030", "big5"])
@pytest.mark.parametrize("words", ["的", "很好", "的\n了\n是", "酒店\n服務\n我們"])
def test_short_word_lists_are_decoded(encoding, words):
    assert decode_word_list(words.encode(encoding), "words.txt") == words


@pytest.mark.parametrize(("encoding", "words"), [("utf-8", "我们很好"), ("gb18030", "我们很好"), ("big5", "我們很好")])
def test_mostly_english_text_with_a_truncated_chinese_character_is_decoded(encoding, words, tmp_path):
    text = "the room was clean and the staff were helpful " * 9 + words
    content = ("label,text\n" + f"a,{text}\n" * 9).encode(encoding) + b"b," + "好".encode(encoding)[:-1] + b"\n"
    assert read_texts(write_file(tmp_path, "a.csv", content))[:9] == [text] * 9


def compress_with_long_window(content):
    """Write one raw block in a frame that declares a 2 GiB window, as `zstd --long=31` does for a stream."""
    return b"\x28\xb5\x2f\xfd\x00\xa8" + (len(content) << 3 | 1).to_bytes(3, "little") + content


def test_multi_frame_zstd_with_a_long_window_is_read_unless_corrupt(tmp_path):
    first_line, second_line = (json.dumps({"text": text}).encode() + b"\n" for text in ("one", "two"))
    content = compress_with_long_window(first_line) + pa.compress(second_line, "zstd", asbytes=True)
    assert read_texts(write_file(tmp_path, "a.jsonl.zst", content)) == ["one", "two"]
    for corrupt_content in (content[:-3], b"not zstd at all"):
        with pytest.raises(fs_spark.UserError, match="Cannot read"):
            read_texts(write_file(tmp_path, "b.jsonl.zst", corrupt_content))


@pytest.mark.parametrize(
    ("name", "header", "texts"),
    [
        ("a.csv", "text", ["dirty; slow", "good room", "quiet street"]),
        ("a.csv", "text", ["dirty; slow", "good; cheap", "quiet; clean"]),
        ("a.csv", "remark", ["dirty | slow", "good, cheap", "quiet; clean", "fine"]),
        ("a.tsv", "text", ["dirty, slow", "good, cheap", "quiet street"]),
    ],
)
def test_a_single_column_whose_texts_contain_delimiters_is_not_split(name, header, texts, tmp_path):
    content = format_delimited([[header], *([text] for text in texts)], "\t" if name.endswith("tsv") else ",")
    assert read_texts(write_file(tmp_path, name, content), header=True) == texts


def test_two_delimiters_that_split_every_row_evenly_are_rejected(tmp_path):
    path = write_file(tmp_path, "a.csv", "".join(f"{index % 2};room {index}, clean\n" for index in range(20)))
    with pytest.raises(fs_spark.UserError, match="Name one with delimiter"):
        read_texts(path)


def test_html_table_cells_keep_their_indexes(tmp_path):
    rows = [
        "<tr><td><b>good</b><i>room</i></td><td>pos</td></tr>",
        "<TR height=19><TD nowrap x:str>slow<br>staff &amp; lift<TD>neg</TR>",
    ]
    path = write_file(tmp_path, "a.html", f"<html><body><table>{''.join(rows)}</table></body></html>")
    tokens = fs_spark.tokenize(path, record="tr", text_col="td.0", label_col="td.1").tokens
    assert tokens["label"].to_pylist() == ["pos", "neg"]
    assert tokens["tokens"].to_pylist() == [["good", "room"], ["slow", "staff", "lift"]]


def test_an_overlong_character_reference_is_text(tmp_path):
    reference = f"&#{'9' * 5000};"
    path = write_file(tmp_path, "a.xml", f"<r><d>{reference}</d><d>&#22909;</d></r>")
    assert read_texts(path, record="d") == [reference, "好"]
