"""A word list is read as its author meant it, or rejected with a line number and the layout to use."""

import pytest

import fs_spark
from tests.support import write_file


@pytest.fixture
def tokenize(tmp_path):
    def tokenize_text(text, list_option, content, **options):
        return fs_spark.cut([text], **{list_option: write_file(tmp_path, "list.txt", content)}, **options)[0]

    return tokenize_text


@pytest.mark.parametrize("content", ["the a an of and", "the 1200\nand 900", "the a an\nof and to\n!"])
def test_stop_list_with_no_single_word_is_rejected(content, tokenize):
    with pytest.raises(fs_spark.UserError, match="own line.*in quotes.*at line 2: the "):
        tokenize("the cat", "stopwords", f"# words\n{content}")


@pytest.mark.parametrize("content", ['"as well as"', "as well as\nthe"])
def test_stop_phrase_is_accepted_in_quotes_or_beside_a_single_word(content, tokenize):
    assert tokenize("cats as well as dogs do well", "stopwords", content) == ["cats", "dogs", "do", "well"]


@pytest.mark.parametrize(
    ("list_option", "line"),
    [
        ("stopwords", "the | and | of"),
        ("stopwords", "the   | and   | of"),
        ("stopwords", "| the | and |"),
        ("stopwords", "the | and"),
        ("stopwords", "the|and|of"),
        ("synonyms", "car auto | automobile"),
        ("synonyms", "car  auto  | automobile"),
        ("synonyms", "car, auto|automobile"),
        ("user_dict", "酒店 | 宾馆"),
    ],
)
def test_bar_that_could_be_a_separator_is_rejected(list_option, line, tokenize):
    with pytest.raises(fs_spark.UserError, match=r'"\|" could mean either, but has at line 2'):
        tokenize("the car", list_option, f"# words\n{line}")


@pytest.mark.parametrize("content", [" | a list\nthe | good\nwas", "the     | good\nwas | never"])
def test_bar_starts_a_comment_in_a_snowball_list(content, tokenize):
    assert tokenize("the good was never", "stopwords", content) == ["good", "never"]


def test_bar_without_spaces_separates_synonyms(tokenize):
    assert tokenize("auto automobile", "synonyms", "car auto|automobile") == ["car", "car"]


def test_stem_applies_to_each_word_of_a_synonym_phrase(tokenize):
    assert tokenize("running shoes; trainers", "synonyms", "running shoes, trainers", stem=True) == ["run shoe"] * 2


@pytest.mark.parametrize(
    "text", ["他著有三本书", "本书由王明所著", "鲁迅著", "王跃著", "余华著", "王力等著", "她著的书"]
)
def test_simplify_keeps_correct_simplified_text(text):
    assert fs_spark.cut([text], simplify=True, tokenizer="whitespace") == [[text]]


def test_simplify_converts_the_particle_after_a_verb():
    terms = fs_spark.cut(["看著 寫著 趴著 魯迅著 所著"], simplify=True, tokenizer="whitespace")
    assert terms == [["看着", "写着", "趴着", "鲁迅著", "所著"]]


@pytest.mark.parametrize(("words", "encoding"), [("我们", "gbk"), ("手機", "big5"), ("à\nde\nété\nle", "cp1252")])
def test_list_in_an_unclear_encoding_is_rejected_with_an_applicable_hint(words, encoding, tokenize):
    with pytest.raises(fs_spark.UserError, match=r"list.txt is in\. Save it as UTF-8\.$"):
        tokenize("", "stopwords", words.encode(encoding))
