import io
import random

import jieba
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fs_spark
from tests.support import get_default_jieba, get_package_file, make_jieba, make_table, mixed_text, tokenize_with_jieba


@settings(max_examples=300)
@given(st.lists(mixed_text, max_size=5), st.booleans())
def test_raw_tokens_equal_jieba_on_mixed_text(texts, hmm):
    assert fs_spark.cut(texts, raw=True, hmm=hmm) == [get_default_jieba().lcut(text, HMM=hmm) for text in texts]


def test_tokenize_raw_equals_jieba_on_real_reviews(reviews, review_file, engine):
    tokens = fs_spark.tokenize(review_file, raw=True, partitions=3, **engine).tokens
    assert tokens["tokens"].to_pylist() == [get_default_jieba().lcut(text) for _, text in reviews]
    assert tokens["label"].to_pylist() == [label for label, _ in reviews]
    assert tokens["id"].to_pylist() == [f"{review_file.as_posix()}:{row}" for row in range(1, 601)]


def test_default_tokens_equal_jieba_on_normalized_text_without_punctuation(reviews, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.TEXT_SLICE_BYTES", 3_000)
    texts = [text for _, text in reviews]
    assert fs_spark.cut(texts) == [tokenize_with_jieba(text) for text in texts]


def test_single_character_words_are_kept():
    assert (
        fs_spark.cut(["今天 是 个 阴天"])
        == fs_spark.cut(["今天 是 个 阴天"], tokenizer="whitespace")
        == [["今天", "是", "个", "阴天"]]
    )


def test_width_and_case_are_normalized_in_text_and_dictionary():
    assert fs_spark.cut(["２０１２", "2012", "买Ｔ恤", "酒\u200b店"]) == [["2012"], ["2012"], ["买", "t恤"], ["酒店"]]


@pytest.mark.parametrize("unit", ["中华人民共和国", "龘", "的", "a"])
def test_ten_megabytes_with_no_punctuation(unit):
    # A quadratic-time tokenizer would not finish.
    text = unit * (10_000_000 // len(unit.encode()))
    counts = fs_spark.count(make_table([("x", text)])).counts.to_pylist()
    assert sum(len(row["term"]) * row["tf"] for row in counts) == len(text)


def test_user_dictionary_behaves_as_in_jieba(reviews, tmp_path, monkeypatch):
    monkeypatch.setattr(jieba.finalseg, "Force_Split_Words", set())
    entries = "\ufeff酒店位置\n服务态度 3 n\n性价比高 nz\n"
    entries += "不错 0\n携程 0\n这本书 900000\nThinkPad\n\n前 台 5\n很好 0\n很好 50\n"
    (tmp_path / "words.txt").write_text(entries, "utf-8")
    texts = [text for _, text in reviews]
    actual = fs_spark.cut(texts, raw=True, user_dict=tmp_path / "words.txt")
    assert not jieba.finalseg.Force_Split_Words
    oracle = make_jieba()
    oracle.load_userdict(io.BytesIO(entries.encode()))
    assert actual == [oracle.lcut(text) for text in texts] != fs_spark.cut(texts, raw=True)


def test_runs_with_different_dictionaries_are_isolated(tmp_path, engine):
    (tmp_path / "added.txt").write_text("云原生数据湖\nＡＩ芯片 100\n", "utf-8")
    (tmp_path / "removed.txt").write_text("数据 0\n", "utf-8")
    corpus = make_table([("x", "云原生数据湖的AI芯片")] * 4)

    def tokenize_corpus(**options):
        rows = fs_spark.tokenize(corpus, partitions=2, **options, **engine).tokens["tokens"].to_pylist()
        assert rows == [rows[0]] * 4
        return rows[0]

    assert tokenize_corpus(user_dict=tmp_path / "added.txt") == ["云原生数据湖", "的", "ai芯片"]
    assert "数据" not in tokenize_corpus(user_dict=tmp_path / "removed.txt")
    assert tokenize_corpus() == tokenize_with_jieba("云原生数据湖的AI芯片")


def test_replacement_dictionary(reviews, tmp_path):
    small_dictionary = "".join(get_package_file("jieba", "dict.txt").read_text("utf-8").splitlines(True)[::40])
    (tmp_path / "small.txt").write_text(small_dictionary, "utf-8")
    texts = [text for _, text in reviews[:100]]
    oracle = make_jieba(small_dictionary)
    assert fs_spark.cut(texts, raw=True, dictionary=tmp_path / "small.txt") == [oracle.lcut(text) for text in texts]


def test_malformed_dictionary_is_rejected_with_its_line_number(tmp_path):
    (tmp_path / "bad.txt").write_text("酒店 5\n房间\n", "utf-8")
    with pytest.raises(fs_spark.UserError, match="line 2: 房间"):
        fs_spark.cut(["酒店"], dictionary=tmp_path / "bad.txt")


def test_long_words_and_long_blocks_equal_jieba(tmp_path):
    rng = random.Random(0)
    alphabet = "的一是在不了有和"
    words = ["".join(rng.choices(alphabet, k=length)) for length in [*range(2, 9)] * 30 + [255, 256, 257, 300]]
    entries = "".join(f"{word} {rng.randint(1, 50)}\n" for word in dict.fromkeys([*alphabet[1:], *words]))
    (tmp_path / "words.txt").write_text(entries, "utf-8")
    # The second text is one block that exceeds the work arrays, and the third has a CRLF at every window boundary.
    texts = ["，".join(words), "".join(rng.choices(words, k=1_000)), "的\r\n" * 3_000, "".join(words[-4:]) * 2]
    oracle = make_jieba(entries)
    assert fs_spark.cut(texts, raw=True, dictionary=tmp_path / "words.txt") == [oracle.lcut(text) for text in texts]


def test_a_dictionary_with_too_many_distinct_frequencies_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("fs_spark.text.lexicon._MAX_WEIGHT_COUNT", 3)
    (tmp_path / "words.txt").write_text("酒店 5\n房间 6\n早餐 7\n", "utf-8")
    with pytest.raises(fs_spark.UserError, match="has 3 distinct frequencies"):
        fs_spark.cut(["酒店"], dictionary=tmp_path / "words.txt")
