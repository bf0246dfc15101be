import math
from collections import Counter

import pyarrow as pa
import pytest
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectFdr, SelectFpr, SelectFwe

import fs_spark
from tests.scores.literal import compute_literal_scores
from tests.support import get_scores, make_table


def test_ties_are_broken_by_df_then_code_point():
    rows = [("a", "z 乙 b 𠀀 ￦x common"), ("a", "common")] + [("b", "other")] * 2 + [("c", "")] * 2
    run = fs_spark.select(make_table(rows * 2), method="mi", tokenizer="whitespace", partitions=3)
    assert run.terms() == ["common", "other", "b", "z", "₩x", "乙", "𠀀"]


@pytest.mark.parametrize("k", [1, 7, 40])
@pytest.mark.parametrize("mode", [{}, {"per_class": True}, {"aggregate": "round-robin"}])
def test_top_k_is_a_prefix_of_the_full_ranking(review_table, k, mode, monkeypatch):
    full_ranking = fs_spark.select(review_table, k=10**6, partitions=1, **mode).features.to_pylist()
    monkeypatch.setattr("fs_spark.utils.thresholds.SCORE_TILE_CELLS", 200)
    assert fs_spark.select(review_table, k=k, partitions=3, **mode).features.to_pylist() == [
        row for row in full_ranking if row["rank"] <= k
    ]


def test_per_class_scores_and_counts_equal_their_definitions(topics):
    rows = [(row["label"], row["text"]) for row in topics.to_pylist()]
    features = fs_spark.select(topics, per_class=True, k=4).features.to_pylist()
    assert Counter((row["method"], row["label"]) for row in features) == {
        (method, label): 4 for method in ("chi", "ig", "mi", "df") for label in "abc"
    }
    for row in features:
        class_df = sum(row["term"] in text.split() for label, text in rows if label == row["label"])
        expected_scores = compute_literal_scores(rows, row["term"]) | {"df": [class_df] * 3}
        assert row["score"] == pytest.approx(
            expected_scores[row["method"].replace("ig", "ig-class")]["abc".index(row["label"])]
        )
        assert (row["class_df"], row["documents"], row["top_label"]) == (class_df, 360, row["term"][0])


def test_round_robin_alternates_between_classes():
    rows = [("a", "a1 a2 a3 a4")] * 9 + [("b", "b1 b2")] * 2 + [("b", "")] * 3 + [("c", "c1")] * 2 + [("c", "")] * 3
    assert fs_spark.select(make_table(rows), method="cc", aggregate="round-robin", k=5).terms() == [
        "a1",
        "b1",
        "c1",
        "a2",
        "b2",
    ]


def test_k_above_the_vocabulary_size_keeps_all_terms_with_a_note():
    run = fs_spark.select(make_table([("a", "x"), ("b", "y")] * 2), method="chi", k=50)
    assert run.terms() == ["x", "y"]
    assert "k is above the 2 terms" in repr(run)


def test_document_frequency_bounds(topics):
    df = get_scores(fs_spark.select(topics, method="df"), "df")
    selected_terms = fs_spark.select(topics, min_df=35, max_df=0.125).terms()
    assert 0 < len(selected_terms) < len(df)
    assert set(selected_terms) == {term for term, count in df.items() if 35 <= count <= 45}


def test_scores_biased_to_rare_terms_have_a_higher_default_min_df(review_table):
    def get_min_df(**options):
        return min(fs_spark.select(review_table, method="mi", **options).features["df"].to_pylist())

    assert (get_min_df(), get_min_df(min_df=2)) == (6, 2)


def test_share_and_threshold(topics, engine):
    all_scores = get_scores(fs_spark.select(topics, method="chi"), "chi")
    assert (
        fs_spark.select(topics, method="chi", share=0.1, partitions=3, **engine).terms()
        == list(all_scores)[: math.ceil(len(all_scores) / 10)]
    )
    threshold = list(all_scores.values())[20]
    assert fs_spark.select(topics, method="chi", threshold=threshold, **engine).terms() == list(all_scores)[:20]


@pytest.mark.parametrize(("rate", "selector_class"), [("fpr", SelectFpr), ("fdr", SelectFdr), ("fwe", SelectFwe)])
def test_error_rates_equal_scikit_learn(rate, selector_class, review_table):
    vectorizer = CountVectorizer(analyzer=list, min_df=2)
    counts = vectorizer.fit_transform(fs_spark.cut(review_table["text"]))
    expected = vectorizer.get_feature_names_out()[
        selector_class(alpha=0.05).fit(counts, review_table["label"].to_pylist()).get_support()
    ]
    assert (
        set(fs_spark.select(review_table, method="anova", partitions=3, **{rate: 0.05}).terms())
        == set(expected)
        != set()
    )


def test_equivalent_methods_select_the_same_terms_by_p_value(review_table):
    terms_by_method = {
        method: set(fs_spark.select(review_table, method=method, fpr=0.01).terms())
        for method in ("chi", "chi-multi", "cc", "ig", "ig-class", "llr")
    }
    chi_scores = get_scores(fs_spark.select(review_table, method="chi", k=10**6), "chi")
    assert (
        terms_by_method["chi"]
        == terms_by_method["chi-multi"]
        == terms_by_method["cc"]
        == {term for term, chi in chi_scores.items() if stats.chi2.sf(chi, 1) <= 0.01}
    )
    assert terms_by_method["ig"] == terms_by_method["ig-class"] == terms_by_method["llr"] != terms_by_method["chi"]


def test_multi_label_scores_are_one_vs_rest():
    labels = [["a", "b"], ["a"], ["b"], ["c"], ["a", "c"]]
    texts = ["x y", "x", "y", "y", "x"]
    corpus = pa.table({"label": labels, "text": texts})
    run = fs_spark.select(corpus, method="chi,ig")
    for method, literal_method in (("chi", "chi"), ("ig", "ig-class")):
        one_vs_rest_corpora = [
            [
                ("in" if label in document_labels else "out", text)
                for document_labels, text in zip(labels, texts, strict=True)
            ]
            for label in "abc"
        ]
        assert get_scores(run, method) == pytest.approx(
            {
                term: max(compute_literal_scores(rows, term)[literal_method][0] for rows in one_vs_rest_corpora)
                for term in "xy"
            }
        )
    with pytest.raises(fs_spark.UserError, match="one label a document"):
        fs_spark.select(corpus, method="fisher")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"k": 0}, "^k needs a whole number from 1"),
        ({"method": "cc", "aggregate": "mean"}, "would cancel"),
        ({"method": "mi", "fdr": 0.1}, "no p-value"),
        ({"method": "chi", "fdr": 0.1}, "Add per_class=True, or use chi-multi"),
        ({"method": "fisher", "per_class": True}, "one score for all classes"),
        ({"k": 5, "share": 0.5}, "Give one"),
        ({"min_df": 9, "max_df": 3}, "above max_df=3"),
        ({"min_df": 9_000}, "None of the 96 terms"),
        ({"min_dff": 2}, "Did you mean min_df"),
    ],
)
def test_invalid_options_are_rejected_with_the_reason(options, reason, topics):
    with pytest.raises(fs_spark.UserError, match=reason):
        fs_spark.select(topics, **options)


def test_keywords_are_the_top_terms_by_tfidf(reviews, review_table, engine):
    documents = list(map(Counter, fs_spark.cut(review_table["text"])))
    df = Counter(term for term_counts in documents for term in term_counts)
    expected = []
    for row_number, term_counts in enumerate(documents, 1):
        weights = {term: tf * math.log(len(documents) / df[term]) for term, tf in term_counts.items()}
        top_terms = sorted(term_counts, key=lambda term: (-round(weights[term], 9), -df[term], term))[:3]
        expected += [
            {"id": str(row_number), "rank": rank, "term": term, "score": pytest.approx(weights[term])}
            for rank, term in enumerate(top_terms, 1)
        ]
    assert (
        fs_spark.keywords(review_table.select(["text"]), k=3, partitions=3, **engine).keywords.to_pylist() == expected
    )


@pytest.mark.parametrize("options", [{"threshold": 0.5, "method": "chi,df"}, {"fdr": 0.5, "per_class": True}])
def test_distributed_ranking_equals_driver_ranking(options, topics, engine, monkeypatch):
    options = {"method": "chi", "partitions": 3} | options
    expected = fs_spark.select(topics, **options)
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_DRIVER_FEATURES", 10)
    monkeypatch.setattr("fs_spark.utils.thresholds.ROWS_PER_SORT_RANGE", 40)
    monkeypatch.setattr("fs_spark.feature_selection.filtering._SAMPLES_PER_RANGE", 40)
    actual = fs_spark.select(topics, **options, **engine)
    assert sum("features" in name for name in actual.manifest["files"]) > 1
    assert actual.features == expected.features
    assert actual.manifest["findings"]["features"] == expected.manifest["findings"]["features"]


def test_selection_is_unchanged_above_max_stats_copies(topics, monkeypatch):
    expected = fs_spark.select(topics, per_class=True, method="chi")
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_STATS_COPIES", 1)
    actual = fs_spark.select(topics, per_class=True, method="chi", partitions=90)
    assert (actual.features, actual.manifest["classes"]) == (expected.features, expected.manifest["classes"])


def test_selection_is_unchanged_when_candidates_are_fetched_in_batches(topics, engine, monkeypatch):
    expected = fs_spark.select(topics, k=20).features
    monkeypatch.setattr("fs_spark.utils.thresholds.CHUNK_BYTES", 2_000)
    monkeypatch.setattr("fs_spark.utils.thresholds.FETCH_PAGE_BYTES", 4_000)
    assert fs_spark.select(topics, k=20, partitions=2, **engine).features == expected
