import json
import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fs_spark
from fs_spark.text.analyzer import Analyzer
from fs_spark.text.settings import TermOptions, TermSettings
from tests.support import make_table, tokenize_with_jieba, write_file

LATIN_WORDS = [
    "ai",
    "it",
    "app",
    "ic",
    "t",
    "a",
    "le",
    "wait",
    "apple",
    "public",
    "mp3",
    "3",
    "café",
    "caf",
    "it's",
    "ok",
]
HAN_WORDS = ["卡", "恤", "芯片", "的", "卡拉", "股", "好"]


def tokenize(text, **options):
    return fs_spark.cut([text], **options)[0]


@pytest.fixture(scope="module")
def substring_dictionary(tmp_path_factory):
    """Every substring of LATIN_WORDS, alone and joined to HAN_WORDS, with a frequency above any real word's."""
    substrings = {word[start:end] for word in LATIN_WORDS for start in range(6) for end in range(start + 1, 7)} - {""}
    words = [
        word
        for substring in sorted(substrings)
        for han in ["", *HAN_WORDS]
        for word in (substring + han, han + substring)
    ]
    return write_file(tmp_path_factory.mktemp("lists"), "words.txt", "".join(f"{word} 9000000\n" for word in words))


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(LATIN_WORDS + HAN_WORDS + [" ", ","]), max_size=12).map("".join),
    st.booleans(),
    st.booleans(),
)
def test_no_dictionary_splits_a_latin_word(substring_dictionary, text, hmm, tagged):
    terms = tokenize(text, user_dict=substring_dictionary, hmm=hmm, tag_terms=tagged)
    terms = [term.rpartition("/")[0] for term in terms] if tagged else terms
    word_pattern = r"[a-zé][a-zé0-9']*"
    assert [word for term in terms for word in re.findall(word_pattern, term)] == re.findall(word_pattern, text)
    assert "".join(terms) == re.sub("[ ,]", "", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("public卡 IC卡 买T恤 2009A股", "public 卡 ic卡 买 t恤 2009 a股"),
        (
            "Café cafe\u0301 Привет 안녕하세요 ありがとう ｶﾞｲﾄﾞ iPhoneの",
            "café café привет 안녕하세요 ありがとう ガイド iphone の",
        ),
        ("使⽤⽅便 ⻓江 oﬃce 𝐁𝐨𝐥𝐝 5㎏ \u1112\u1161\u11ab", "使用方便 长江 office bold 5kg 한"),
        ("don’t isn't 'quoted' ‘好’", "don't isn't quoted 好"),
        ("10² ①2019 Apple™", "10 ² ① 2019 apple"),
    ],
)
def test_words_are_not_split(text, expected):
    assert tokenize(text) == expected.split()


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"aZ09.%_-, \n的好", "c++", "AT&T", " " * 70, "word " * 14]), max_size=30).map(" ".join)
)
def test_plain_text_tokens_equal_jieba_where_the_dictionary_is_skipped(text):
    assert tokenize(text) == tokenize_with_jieba(text)


@settings(max_examples=300)
@given(st.text("ab019.%_-+ 的", max_size=20))
def test_number_tokens_equal_jieba(text):
    assert tokenize(text) == tokenize_with_jieba(text)


def test_revision_1_tokenizes_as_before():
    stored = json.loads(json.dumps(TermSettings(TermOptions()).to_json()))
    del stored["revision"]
    terms = Analyzer(TermSettings.from_json(stored)).tokenize(pa.array(["Café isn't public卡 ⽅便"]))
    assert terms.to_pylist() == [["caf", "é", "isn", "t", "publ", "ic卡", "便"]]


@pytest.mark.parametrize(
    "line",
    ["{} \t 200", "{}\tnz\t200", "{},200,nz", "{}，200", "{}  200  NZ", "{} nz", " {}\u3000200 ", "{},,", "{},200,"],
)
def test_dictionary_line_variants_are_parsed(line, tmp_path):
    path = write_file(tmp_path, "words.txt", line.format("星河快运站") + "\r\n")
    tag = "nz" if "nz" in line.lower() else "x"
    assert tokenize("去星河快运站", user_dict=path, tag_terms=True)[1:] == [f"星河快运站/{tag}"]


@pytest.mark.parametrize("line", ["酒店,宾馆,旅馆", "酒店\t住的地方", "酒店 1.5", "酒店 -3", "酒店:200"])
def test_invalid_dictionary_line_is_rejected(line, tmp_path):
    with pytest.raises(fs_spark.UserError, match="at line 3: 酒店"):
        tokenize("", user_dict=write_file(tmp_path, "words.txt", f"房间\n\n{line}\n"))


def test_entries_that_raw_output_can_never_match_are_counted(tmp_path, caplog):
    tokenize(
        "",
        raw=True,
        user_dict=write_file(tmp_path, "partly_unmatchable.txt", "房间\nmachine learning\n卡尔·马克思 9\n"),
    )
    assert "2 of the 3 entries in" in caplog.text
    with pytest.raises(fs_spark.UserError, match="1 of the 1 entries .* can never match"):
        tokenize("", raw=True, user_dict=write_file(tmp_path, "unmatchable.txt", "酒店 宾馆 旅馆\n"))


def test_built_in_stop_lists_keep_negation():
    terms = tokenize("这 不 是 没有 的 The soup isn’t hot and we never don't", stopwords="zh,en")
    assert terms == ["不", "没有", "soup", "isn't", "hot", "never", "don't"]


def test_list_items_are_terms_unless_a_tokenizer_is_specified(engine):
    corpus = {"label": ["a", "b"], "tokens": [["机器学习", " New York ", "C++"], []]}
    assert fs_spark.tokenize(corpus, **engine).tokens["tokens"].to_pylist() == [["机器学习", "new york", "c++"], []]
    assert fs_spark.cut(corpus["tokens"], tokenizer="jieba") == [["机器", "学习", "new", "york", "c++"], []]
    assert len(set(tokenize(["a b", "a", "b"], ngrams="1-2"))) == 5


def test_mismatch_between_token_lists_and_raw_text_is_rejected():
    sentences = {"label": ["a", "b"], "text": [["房间很大，床很软。"], ["太吵了。"]]}
    with pytest.raises(fs_spark.UserError, match='tokenizer="jieba"'):
        fs_spark.tokenize(sentences)
    assert fs_spark.tokenize(sentences, tokenizer="jieba").tokens["tokens"][0][0].as_py() == "房间"
    model = fs_spark.train({"label": ["a", "b"] * 2, "text": [["机器学习"], ["深度学习"]] * 2}, ngrams=1)
    assert list(model.predict([["深度学习"]])) == ["b"]
    with pytest.raises(fs_spark.UserError, match="not lists"):
        model.predict(["深度学习"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("//@张三_a:看http://t.cn/Ab1?x=1#y#。", "<mention> 看 <url>"),
        ("打13812345678或010-62345678，订单138123456789", "打 <phone> 或 <phone> 订单 138123456789"),
        ("写给a.b@example.com", "写给 <email>"),
        ("#今日话题#好[二哈]", "#今日话题# 好 [二哈]"),
        ("#café @José #love,#peace 2023#iPhone 15发布# @_@ ▶️", "#café <mention> #love #peace 2023 #iphone\t15发布# ▶"),
        ("C#和C# #fun and #sun", "c# 和 c# #fun and #sun"),
        ("👨‍👩‍👧👍🏽❤️🇨🇳\x0e好\x0f", "👨‍👩‍👧 👍🏽 ❤ 🇨🇳 好"),
    ],
)
def test_social_text(text, expected):
    assert tokenize(text, social=True) == [term.replace("\t", " ") for term in expected.split(" ")]
    assert len(tokenize(text, social=True, tag_terms=True)) >= len(expected.split(" "))


def test_social_terms_are_counted_on_each_engine(engine):
    counts = fs_spark.count(make_table([("x", "@a http://a.cn"), ("x", "@b")]), social=True, **engine).counts
    assert sorted(zip(counts["term"].to_pylist(), counts["docs"].to_pylist(), strict=True)) == [
        ("<mention>", 2),
        ("<url>", 1),
    ]


def test_edited_word_list_takes_effect_in_the_next_call(tmp_path):
    assert tokenize("我的", stopwords=write_file(tmp_path, "stop.txt", "我")) == ["的"]
    assert tokenize("我的", stopwords=write_file(tmp_path, "stop.txt", "的")) == ["我"]


def test_tokenization_is_thread_safe(reviews):
    texts = [text for _, text in reviews]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(tokenize, texts)) == fs_spark.cut(texts)


def test_placeholders_appear_in_word_ngrams_but_not_character_ngrams():
    assert tokenize("love #python http://a.cn", social=True, ngrams=2) == ["love #python", "#python <url>"]
    assert tokenize("好吃 http://a.cn @somebody", social=True, char_ngrams=2) == ["好吃"]


def test_token_lists_are_unaffected_by_blank_rows_and_the_item_separator():
    assert fs_spark.cut([["北京大学生"], ""]) == [["北京大学生"], []]
    assert tokenize(["#nlp", "#ai"], social=True) == tokenize(["#nlp", "#ai"], raw=True) == ["#nlp", "#ai"]
    assert fs_spark.cut([], tokenizer="none") == []


def test_product_name_in_a_dictionary_line_is_not_parsed_as_a_tag(tmp_path):
    assert tokenize("小米", user_dict=write_file(tmp_path, "words.txt", "酒店\n小米 SU7\n"), tag_terms=True) == [
        "小米/n"
    ]


def test_stop_lists_with_commas_spaces_and_curly_apostrophes(tmp_path):
    path = write_file(tmp_path, "stop.txt", "好吃，味道\nNew York\nit's\n")
    assert tokenize(["好吃", "味道", "new york", "it’s", "酒店"], stopwords=path) == ["酒店"]
