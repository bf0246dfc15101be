import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fs_spark
from fs_spark.text.analyzer import Analyzer
from fs_spark.text.dictionary import find_bundled_dictionary
from fs_spark.text.normalization import Normalization
from fs_spark.text.settings import TermOptions, TermSettings
from fs_spark.text.word_lists import parse_dictionary
from fs_spark.utils.arrays import to_strings
from tests.support import make_table, write_file


def resolve_settings(content, **options):
    return TermSettings.from_options(TermOptions.parse(options), lambda name: content)


def analyze(text, settings):
    return Analyzer(settings).tokenize(to_strings([text])).to_pylist()[0]


def tokenize(text, list_option, content, **options):
    return analyze(text, resolve_settings(content, **{list_option: "list.txt"}, **options))


@pytest.mark.parametrize(
    "content",
    [
        "# keep good and never\n#good, never\nthe  # good\nwas #never",
        " | good and never\n |\nthe      | good\n|never\nwas| never",
        "the   was | good",
    ],
)
def test_stop_list_comments_are_not_words(content):
    assert tokenize("the good was never", "stopwords", content) == ["good", "never"]


def test_comment_markers_can_be_entries():
    assert tokenize("C# c # | ! 好", "stopwords", "# 好\nC#\n#\n|\n", keep_punctuation=True) == ["c", "!", "好"]
    assert tokenize("#nlp #ai #话题# ai", "stopwords", "#nlp, #ai\n#话题# # 注释", social=True) == ["ai"]


@pytest.mark.parametrize(
    "options", [{}, {"tokenizer": "words"}, {"tokenizer": "whitespace"}, {"social": True}], ids=str
)
def test_stop_phrase_matches_only_as_a_whole(options):
    text = "works well As  well\u3000as has well as well\nas"
    assert tokenize(text, "stopwords", "the\nas well as", **options) == [
        "works",
        "well",
        "has",
        "well",
        "as",
        "well",
        "as",
    ]


def test_stop_entry_matches_across_tokens_and_separates_ngrams():
    assert tokenize("房间性价比高 e-mail", "stopwords", "性价比高\ne-mail") == ["房间"]
    assert tokenize("a b as well as c", "stopwords", "the\nas well as", ngrams=2) == ["a b"]


def test_phrase_never_spans_documents(engine, tmp_path):
    stopwords = write_file(tmp_path, "stop.txt", "as well\0\nhot\0soup")
    corpus = make_table([("a", "as well hot"), ("a", "soup as"), ("b", "well")])
    tokens = fs_spark.tokenize(corpus, stopwords=stopwords, **engine).tokens["tokens"]
    assert tokens.to_pylist() == [["hot"], ["soup", "as"], ["well"]]


def test_built_in_stop_phrases_are_not_split():
    assert fs_spark.cut(["căn cắt, cắt"], stopwords="vi") == [["cắt"]]


WORDS = st.sampled_from(["a", "b", "ab", "é"])


@given(st.lists(WORDS, max_size=12), st.lists(st.lists(WORDS, min_size=1, max_size=3), min_size=1, max_size=4))
def test_phrase_matching_equals_leftmost_longest_search(words, phrases):
    expected = []
    index = 0
    while index < len(words):
        length = max((len(phrase) for phrase in phrases if words[index : index + len(phrase)] == phrase), default=0)
        if not length:
            expected.append(words[index])
        index += length or 1
    assert tokenize(" ".join(words), "stopwords", "\n".join(["the", *map(" ".join, phrases)])) == expected


def test_solr_synonyms():
    content = "#\n#some rules, for tests\n#---\n,,\nnew york, nyc\nnew jersey, nj\ni-pod, i pod => ipod\na\\,a => b\n"
    terms = tokenize("NYC new York nj new jersey, a new i-pod I pod a,a", "synonyms", content)
    assert terms == ["new york", "new york", "new jersey", "new jersey", "a", "new", "ipod", "ipod", "b"]


def test_cilin_groups_have_no_code_and_do_not_chain():
    content = "Aa01A01= 失望 灰心 算账\nAa01A02= 结账 算账 买单\nAa01A03# 白天 晚上\nAa01A04@ 房间"
    assert tokenize("灰心 算账 买单 晚上", "synonyms", content) == ["失望", "失望", "结账", "晚上"]


def test_dictionary_phrases():
    content = "# 手机, 型号\niPhone 15 Pro\npixel 8 pro\nWindows 10 100\n卡尔·马克思 9 nr  # 人名\nnew york 0"
    text = "配iPhone 15 Pro和Pixel 8 Pro，iPhone 15，Windows 10，卡尔·马克思 new york"
    expected = ["配", "iphone 15 pro", "和", "pixel 8 pro", "iphone", "15", "windows 10", "卡尔·马克思", "new", "york"]
    assert tokenize(text, "user_dict", content) == expected
    assert tokenize("deep learning", "user_dict", "deep learning 5 nz", tag_terms=True) == ["deep learning/nz"]


def test_jieba_dictionary_is_parsed_unchanged():
    content = find_bundled_dictionary().read_text("utf-8").strip()
    assert parse_dictionary(content, "dict.txt", Normalization.COMPATIBLE, is_main=True).jieba_lines == content


def test_dictionary_word_that_normalizes_to_a_phrase():
    assert tokenize("房间", "dictionary", "房间 100\nT恤\ufdfa 4\n\u200b 3") == ["房间"]


@pytest.mark.parametrize(
    ("list_option", "line"),
    [
        ("stopwords", "的 了 是"),
        ("stopwords", "a an the of to in on at by"),
        ("synonyms", "hotel"),
        ("synonyms", "big apple"),
        ("synonyms", "a => "),
        ("synonyms", "酒店\t宾馆 旅馆"),
        ("user_dict", "酒店 宾馆"),
        ("user_dict", "酒店 " + "9" * 400),
    ],
    ids=lambda value: value[:12],
)
def test_ambiguous_line_is_rejected_with_its_number(list_option, line):
    first_line = "new york, nyc" if list_option == "synonyms" else "房间"
    with pytest.raises(fs_spark.UserError, match="list.txt needs .* at line 4: "):
        tokenize("", list_option, f"# comment\n{first_line}\n\n{line}")


@pytest.mark.parametrize("ngrams", ["1", "1-2"])
def test_stored_run_matches_the_same_phrases(ngrams, tmp_path):
    corpus = make_table([("a", "love New  York"), ("b", "hate new rules"), ("a", "love nyc")])
    synonyms = write_file(tmp_path, "synonyms.txt", "new york, nyc")
    run = fs_spark.select(corpus, tmp_path / "run", synonyms=synonyms, ngrams=ngrams, min_df=1, examples=2)
    passages = {row["text"] for row in run.examples.to_pylist() if row["term"].split() == ["new", "york"]}
    assert passages == {"love New  York", "love nyc"}
    vectors = fs_spark.vectorize(corpus, features=tmp_path / "run", weighting="tf")
    column = [term.replace("\xa0", " ") for term in vectors.terms()].index("new york")
    assert vectors.to_scipy().toarray()[:, column].tolist() == [1, 0, 1]


def test_simplify_distinguishes_the_particle_from_the_verb():
    text = "看著 睡著了 等得很著急 意味著 盯著 看著書 著名 顯著 显著 原著 土著 編著 著作 著有 見微知著 什么"
    expected = "看着 睡着了 等得很着急 意味着 盯着 看着书 著名 显著 显著 原著 土著 编著 著作 著有 见微知著 什么"
    assert fs_spark.cut([text], simplify=True, tokenizer="whitespace") == [expected.split()]


def test_social_replaces_full_width_contact_details():
    text = "打１３８－１２３４－５６７８，ｂｏｂ＠ｅｘａｍｐｌｅ．ｃｏｍ，ｈｔｔｐ：／／ａ．ｃｎ／ｂ"
    assert fs_spark.cut([text], social=True) == [["打", "<phone>", "<email>", "<url>"]]
    run = fs_spark.select(make_table([("a", text), ("b", "很好")]), social=True, examples=1, min_df=1)
    assert "打<phone>，<email>，<url>" in run.examples["text"].to_pylist()


def test_strip_markup_removes_attributes_without_values():
    page = "<td nowrap>酒<span data-v-1a>店</span></td><VIDEO controls muted /><div foo><p hidden>a<b and c>d"
    assert fs_spark.cut([page], strip_markup=True, tokenizer="whitespace") == [["酒店", "a<b", "and", "c>d"]]


def test_strip_markup_decodes_long_character_references():
    assert fs_spark.cut([f"a &#{'9' * 5000}; &#{'0' * 5000}22909;"], strip_markup=True) == [["a", "好"]]


def test_revision_2_tokenizes_as_before():
    options = TermOptions(tokenizer="whitespace", simplify=True, social=True, strip_markup=True)
    stored = {
        "options": options.to_json(),
        "raw": False,
        "main_words": None,
        "user_words": "",
        "stopwords": ["as well"],
        "synonyms": {},
        "revision": 2,
    }
    settings = TermSettings.from_json(stored)
    terms = analyze("看著 １３８１２３４５６７８ <td nowrap> as well", settings)
    assert terms == ["看著", "13812345678", "<td", "nowrap>", "as", "well"]
    assert json.dumps(settings.to_json()) == json.dumps(stored)
    with pytest.raises(fs_spark.UserError, match="revision 99"):
        TermSettings.from_json(stored | {"revision": 99})


@pytest.mark.parametrize(("options", "note_count"), [({"stopwords": "zh,en"}, 0), ({"simplify": True}, 1)])
def test_merging_with_revision_2_warns_only_if_terms_can_differ(options, note_count, tmp_path, monkeypatch):
    from_options = TermSettings.from_options
    with monkeypatch.context() as patch:
        patch.setattr(TermSettings, "from_options", lambda *args: dataclasses.replace(from_options(*args), revision=2))
        fs_spark.count(make_table([("a", "看著房間")]), tmp_path / "old", **options)
    fs_spark.count(make_table([("b", "看著早餐")]), tmp_path / "new", **options)
    assert len(fs_spark.count([tmp_path / "old", tmp_path / "new"]).manifest["notes"]) == note_count
