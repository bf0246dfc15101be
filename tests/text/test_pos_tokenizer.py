import io
import re

import jieba.posseg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fs_spark
from tests.support import make_jieba, make_table, mixed_text, write_file


def tag_with_posseg(texts, tagger=jieba.posseg, hmm=True):
    return [[f"{word}/{tag}" for word, tag in tagger.cut(text, HMM=hmm)] for text in texts]


@settings(max_examples=150)
@given(st.lists(mixed_text, max_size=3), st.booleans())
def test_raw_tags_equal_posseg_on_mixed_text(texts, hmm):
    assert fs_spark.cut(texts, raw=True, tag_terms=True, hmm=hmm) == tag_with_posseg(texts, hmm=hmm)


def test_raw_tags_equal_posseg_on_real_reviews(reviews, engine):
    tokens = fs_spark.tokenize(make_table(reviews[:120]), raw=True, tag_terms=True, partitions=2, **engine).tokens
    assert tokens["tokens"].to_pylist() == tag_with_posseg(text for _, text in reviews[:120])


def test_user_dictionary_tags_equal_posseg(tmp_path):
    entries = "云原生 50 nz\n酒店 v\n数据湖\n"
    texts = ["云原生数据湖的酒店"]
    tagger = jieba.posseg.POSTokenizer(make_jieba())
    tagger.load_userdict(io.BytesIO(entries.encode()))
    actual = fs_spark.cut(texts, raw=True, tag_terms=True, user_dict=write_file(tmp_path, "words.txt", entries))
    assert actual == tag_with_posseg(texts, tagger) != tag_with_posseg(texts)


def test_part_of_speech_filter_follows_posseg(reviews):
    texts = [re.sub(r"[^\u4e00-\u9fa5。]", "", text) for _, text in reviews[:12]]
    expected = [[pair.word for pair in jieba.posseg.cut(text) if pair.flag[0] in "nv"] for text in texts]
    assert fs_spark.cut(texts, pos="n,v") == expected


def test_stop_words_match_untagged_words_and_ngrams_join_tagged_terms():
    actual = fs_spark.cut(["我爱北京的café"], tag_terms=True, stopwords="zh", ngrams="1-2")
    assert actual == [["爱/v", "北京/ns", "café/eng", "爱/v 北京/ns"]]


def test_unknown_tag_is_rejected():
    with pytest.raises(fs_spark.UserError, match='pos="noun" matches no tag'):
        fs_spark.cut(["酒店"], pos="noun")


def test_long_run_of_unknown_ideographs_is_preserved():
    assert "".join(fs_spark.cut(["龘" * 50_000], tag_terms=True)[0]).count("龘") == 50_000
