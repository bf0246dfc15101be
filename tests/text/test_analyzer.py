import itertools
import json
import re
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fs_spark
from tests.support import make_table


def tokenize(text, **options):
    return fs_spark.cut([text], **options)[0]


def test_words_tokenizer():
    expected = ["don't", "pay", "1,000.50", "at", "the", "café", "мир", "a_b", "中", "文"]
    assert tokenize("Don't pay $1,000.50 at the CAFÉ... Мир! a_b中文", tokenizer="words") == expected


@given(st.lists(st.text(alphabet="ab好é𠀀12", min_size=1, max_size=14), max_size=40))
def test_whitespace_tokenizer_round_trips_any_word(words):
    assert tokenize(" ".join(words * 2), tokenizer="whitespace") == words * 2


def test_many_distinct_terms_keep_their_own_counts():
    words = [f"term{number}" for number in range(60_000)] + [str(number) for number in range(60_000)]
    counts = fs_spark.count(
        make_table([("x", " ".join(words)), ("x", " ".join(words[::2]))]), tokenizer="whitespace"
    ).counts
    assert dict(zip(counts["term"].to_pylist(), counts["docs"].to_pylist(), strict=True)) == dict(
        zip(words, itertools.cycle([2, 1]))
    )


@given(
    st.lists(st.sampled_from(["a", "bb", "好", "long-word", ",", "\n"]), max_size=25),
    st.integers(1, 3),
    st.integers(0, 2),
)
def test_ngrams_equal_a_sliding_window(tokens, min_length, extra_length):
    lengths = range(min_length, min_length + extra_length + 1)
    text = " ".join(tokens)
    phrases = [part.split() for part in re.split("[,\n]", text)]
    words = [
        " ".join(words[start : start + length])
        for length in lengths
        for words in phrases
        for start in range(len(words) - length + 1)
    ]
    char_ngrams = [
        run[start : start + length]
        for length in lengths
        for run in re.findall(r"\w+", text)
        for start in range(len(run) - length + 1)
    ]
    length_range = (min_length, min_length + extra_length)
    assert tokenize(text, tokenizer="whitespace", ngrams=length_range, char_ngrams=length_range) == words + char_ngrams
    assert tokenize(text, tokenizer="whitespace", char_ngrams=length_range) == char_ngrams


def test_word_and_character_ngram_with_the_same_spelling_are_distinct_terms():
    counts = fs_spark.count(make_table([("x", "酒店")]), ngrams=1, char_ngrams=2).counts
    assert sorted(zip(counts["term"].to_pylist(), counts["kind"].to_pylist(), strict=True)) == [
        ("酒店", "char"),
        ("酒店", "word"),
    ]


def test_kept_punctuation_appears_in_character_ngrams_but_not_word_ngrams():
    assert tokenize("好！差 😀", keep_punctuation=True, ngrams="1-2", char_ngrams=2) == [
        "好",
        "!",
        "差",
        "😀",
        "好!",
        "!差",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gb18030", "utf-16"])
def test_stop_word_file_with_a_bom_and_crlf(tmp_path, encoding):
    (tmp_path / "stop.txt").write_bytes("的\r\nP4\r\n".encode(encoding))
    assert tokenize("我的P4电脑", stopwords=tmp_path / "stop.txt") == ["我", "电脑"]


def test_built_in_stop_words_are_off_by_default():
    assert tokenize("the 的 酒店") == ["the", "的", "酒店"]
    assert tokenize("the 的 酒店", stopwords="zh,en") == ["酒店"]


def test_markup_is_stripped_and_comparisons_are_not():
    page = "<p class='x'>好<em>酒</em>店&nbsp;&#22909;</p><script>var a</script><!-- no -->a<b and c>d"
    assert tokenize(page, strip_markup=True, tokenizer="whitespace") == ["好酒店", "好", "a<b", "and", "c>d"]


def test_simplify_converts_traditional_chinese():
    assert tokenize("這家餐廳很乾淨", simplify=True) == tokenize("这家餐厅很干净")


def test_synonym_groups_are_transitive_and_apply_before_stemming(tmp_path):
    (tmp_path / "synonyms.txt").write_text("酒店 宾馆\n旅馆，宾馆\nRunning sprinting\n", "utf-8")
    actual = tokenize("旅馆 宾馆 sprinting runs", synonyms=tmp_path / "synonyms.txt", stem=True, ngrams="1-2")
    assert actual == ["酒店", "酒店", "run", "run", "酒店 酒店", "酒店 run", "run run"]


def test_run_stores_its_word_lists_for_later_jobs(tmp_path):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/words.txt").write_text("云原生数据湖\nＡＩ芯片 100\n", "utf-8")
    (tmp_path / "lists/stop.txt").write_text("的\n", "utf-8")
    corpus = make_table([("a", "云原生数据湖的"), ("b", "酒店的")] * 2)
    fs_spark.select(
        corpus, tmp_path / "run", user_dict=tmp_path / "lists/words.txt", stopwords=tmp_path / "lists/stop.txt"
    )
    shutil.rmtree(tmp_path / "lists")
    assert json.loads((tmp_path / "run/terms.json").read_text("utf-8"))["stopwords"] == ["的"]
    run = fs_spark.vectorize(corpus, features=tmp_path / "run", weighting="tf")
    assert (run.terms(), run.to_scipy().toarray().tolist()) == (["云原生数据湖", "酒店"], [[1, 0], [0, 1]] * 2)


def test_discovered_words_serve_as_a_user_dictionary(tmp_path, engine):
    texts = [
        f"{prefix}云原生数据湖{suffix}，中华人民共和国"
        for prefix, suffix in zip("甲乙丙丁戊己", "子丑寅卯辰巳", strict=True)
    ]
    run = fs_spark.discover(make_table([("x", text) for text in texts]), tmp_path / "run", partitions=2, **engine)
    assert run.words.to_pylist() == [{"term": "云原生数据湖", "count": 6, "df": 6}]
    assert tokenize("用云原生数据湖", user_dict=tmp_path / "run/user_dict.txt") == ["用", "云原生数据湖"]


def test_tag_weights_multiply_term_counts_within_elements():
    page = (
        "<TITLE>酒店</TITLE><!-- <b>隐藏</b> --><h2 class='x'>早餐\n<strong>丰富</strong></h2>"
        "<body>房间<br><b>干净</b>&amp;安静<b>结束</body>"
    )
    actual = Counter(tokenize(page, tag_weights={"title": 4, "heading": 3, "bold": 2}))
    assert actual == {"酒店": 4, "早餐": 3, "丰富": 4, "干净": 2, "房间": 1, "安静": 1, "结束": 1}
