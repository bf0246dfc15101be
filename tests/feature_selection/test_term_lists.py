import pytest
from sklearn.feature_extraction.text import CountVectorizer

import fs_spark
from tests.support import get_scores, make_table, write_file


def test_term_list_defines_the_features_without_labels(topics, tmp_path):
    terms_path = write_file(tmp_path, "terms.txt", "A1\r\n\r\n n3 \nb2 b7\nabsent\n".encode("utf-16"))
    run = fs_spark.vectorize(topics.select(["text"]), terms=terms_path, weighting="tf")
    expected = CountVectorizer(vocabulary=run.terms(), ngram_range=(1, 2)).transform(topics["text"].to_pylist())
    assert sorted(run.terms()) == ["a1", "b2 b7", "n3"]
    assert (run.to_scipy() != expected).nnz == 0
    assert [note[:19] for note in run.manifest["notes"]] == ["1 of the 4 terms of"]


def test_listed_chinese_phrase_matches_across_tokens(tmp_path):
    corpus = make_table([("pos", "房间很干净"), ("neg", "房间不干净 a part"), ("neg", "服务不好")])
    run = fs_spark.train(corpus, terms=write_file(tmp_path, "terms.txt", "很干净，服务，apart".encode("gbk")))
    assert sorted(run.terms()) == ["很 干净", "服务"]
    with pytest.raises(fs_spark.UserError, match="none of the terms"):
        fs_spark.select(corpus, terms=write_file(tmp_path, "other.txt", b"absent"))


@pytest.mark.parametrize(
    "options",
    [
        {"k": 5},
        {"k": 5, "search": "cmim"},
        {"k": 6, "aggregate": "round-robin"},
        {"threshold": 1e9},
        {"k": 3, "per_class": True},
    ],
    ids=str,
)
def test_keep_terms_are_ranked_after_the_selected_terms_with_their_own_scores(options, topics, tmp_path):
    baseline = fs_spark.select(topics, method="chi", **options)
    terms_path = write_file(tmp_path, "keep.txt", "\n".join(["n7", "n8", *baseline.terms()[:1]]).encode())
    run = fs_spark.select(topics, method="chi", keep_terms=terms_path, **options)
    rows = run.features.to_pylist()
    assert [row for row in rows if row["term"] not in ("n7", "n8")] == baseline.features.to_pylist()
    assert set(run.terms()) - set(baseline.terms()) == {"n7", "n8"}
    if not options.get("per_class"):
        assert [row["rank"] for row in rows] == list(range(1, len(baseline.features) + 3))
        all_scores = get_scores(fs_spark.select(topics, method="chi"), "chi")
        assert {row["term"]: row["score"] for row in rows[-2:]} == {term: all_scores[term] for term in ("n7", "n8")}


def test_lists_apply_to_saved_counts_and_to_each_group(topics, tmp_path):
    terms_path = write_file(tmp_path, "terms.txt", b"a1\nn3\nabsent")
    counts = fs_spark.count(topics, group_by="split")
    run = fs_spark.select(counts, method="chi", terms=terms_path, group_by="split")
    assert [run.terms(group=group) for group in ("train", "test")] == [["a1", "n3"]] * 2
    assert [note[:19] for note in run.manifest["notes"]] == ["1 of the 3 terms of"]


def test_listed_terms_are_normalized_like_the_text(tmp_path):
    corpus = make_table([("a", "rising prices 房間"), ("b", "price fell 宾馆")])
    terms_path = write_file(tmp_path, "terms.txt", "# 酒店, 位置\nprices\n房間\n宾馆".encode())
    synonyms = tmp_path / "synonyms.txt"
    synonyms.write_text("酒店 宾馆", "utf-8")
    for job in (fs_spark.select, fs_spark.vectorize):
        run = job(corpus, terms=terms_path, stem=True, simplify=True, synonyms=synonyms)
        assert (sorted(run.terms()), run.manifest["notes"]) == (["price", "房间", "酒店"], [])


def test_term_list_with_a_second_column_is_rejected(topics, tmp_path):
    with pytest.raises(fs_spark.UserError, match="could be a table"):
        fs_spark.select(topics, terms=write_file(tmp_path, "terms.csv", b"term,count\na1,120\n"))


def test_comments_are_not_terms(tmp_path):
    terms_path = write_file(tmp_path, "terms.txt", "#languages, by name\nC#  # not java\n | java\ngo | java")
    run = fs_spark.select(make_table([("a", "C# java"), ("b", "go java")]), terms=terms_path)
    assert (sorted(run.terms()), run.manifest["notes"]) == (["c#", "go"], [])


def test_term_longer_than_the_ngrams_is_rejected(tmp_path):
    corpus = make_table([("a", "state of the art"), ("b", "old art")])
    terms_path = write_file(tmp_path, "terms.txt", "old\nstate of the art")
    with pytest.raises(fs_spark.UserError, match='terms.txt needs ngrams="1-4" .* at line 2'):
        fs_spark.select(corpus, terms=terms_path)
    assert sorted(fs_spark.select(corpus, terms=terms_path, ngrams="1-4").terms()) == ["old", "state of the art"]


def test_listed_term_matches_a_synonym_phrase(tmp_path):
    corpus = make_table([("a", "big apple hotels"), ("b", "old york")])
    terms_path = write_file(tmp_path, "terms.txt", "nyc\nbig apple hotels")
    run = fs_spark.select(
        corpus, terms=terms_path, synonyms=write_file(tmp_path, "synonyms.txt", "new york, nyc, big apple")
    )
    assert sorted(run.terms()) == ["new\xa0york", "new\xa0york hotels"]
