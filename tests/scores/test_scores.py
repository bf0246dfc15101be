import math
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import f_classif, mutual_info_classif
from sklearn.metrics.pairwise import cosine_similarity

import fs_spark
from fs_spark.counting.contingency import iter_tiles
from fs_spark.counting.count_block import FIRST_CLASS, CountBlock, TermClassSums
from fs_spark.documents.stats import CorpusStats
from fs_spark.scores import SCORES
from fs_spark.utils.arrays import to_strings
from tests.scores.literal import compute_literal_scores
from tests.support import get_scores, make_table

ONE_PASS_METHODS = [name for name, score in SCORES.items() if not score.document_statistic]
ALL_TERMS_OPTIONS = {"tokenizer": "whitespace", "min_df": 1, "k": 10_000}


def score_contingency_table(method, a, b, c, d):
    """Return the first class's score for the 2x2 contingency table (a, b, c, d)."""
    pairs = TermClassSums(np.zeros(2, np.uint32), np.arange(2, dtype=np.uint32) + FIRST_CLASS, np.array([[a], [b]]))
    block = CountBlock(
        to_strings(["wt"]),
        ["in", "out"],
        ("docs",),
        pairs,
        CorpusStats(a + b + c + d, Counter({"in": a + c, "out": b + d})),
    )
    return SCORES[method].compute(next(iter_tiles(block, np.arange(1)))).ravel()[0]


@pytest.mark.parametrize(
    ("method", "counts", "expected"),
    [
        *(
            (method, (49, 27652, 141, 774106), value)
            for method, value in {
                "ig-class": 0.000110535586,
                "chi": 284.286318,
                "mi": 2.900353,
                "cc": 16.860792,
                "gss": 5.291739e-5,
                "odds": 3.291749,
                "bns": 1.168712,
            }.items()
        ),
        ("chi", (51, 1835, 102, 98012), 818.9387),
        ("chi", (20, 3525, 133, 96322), 40.6741),
        ("chi", (34, 1118, 119, 98524), 596.0700),
        ("chi", (10, 23, 143, 99824), 1964.2933),
        ("ig-class", (51, 1835, 102, 98012), 0.00155369),
        ("ig-class", (10, 23, 143, 99824), 0.00064848),
        ("chi", (3, 2, 14, 10), 0.00473856),
        ("chi", (60_000, 40_000, 40_000, 60_000), 8_000),
        ("chi", (600_000_000, 400_000_000, 400_000_000, 600_000_000), 80_000_000),
    ],
)
def test_published_tables(method, counts, expected):
    """Manning, Raghavan and Schütze's poultry and coffee; quanteda's keyness; and counts that overflow integers."""
    assert score_contingency_table(method, *counts) == pytest.approx(expected, rel=1e-5)


def test_keyness_order_of_quanteda():
    rows = [("target", word) for word in "aaabbccccccdefghh"] + [("reference", word) for word in "aabccddddefh"]
    scores = get_scores(
        fs_spark.select(make_table(rows), method="llr", per_class=True, two_sided=True, **ALL_TERMS_OPTIONS),
        "llr",
        "target",
    )
    assert "".join(scores) == "cgbhaefd"
    assert (scores["c"], scores["d"]) == pytest.approx((1.274238, -3.779441), rel=1e-6)


@pytest.mark.parametrize(
    ("method", "expected"),
    {
        "ig": [0.918296, 0.207519, 0.540852, 0.650022],
        "chir": [1.8, 0.666667, 3, 6],
        "wet": [1.09862, 0.367711, 0.615282, 0.283503],
        "qemi": [0.361111, 0.0555556, 0.166667, 0.211111],
        "tc": [5.58967, 2.88272, 4.80453, 0],
        "ig-disp": [0.306099, 0.0362334, 0.172772, 0.325011],
        "chi-freq": [31.1769, 1.923, 12.9802, 36],
        "chi-dist": [3.42857, 0.169312, 3.31364, 12],
        "newchi": [190.698, 24.2573, 266.393, 659.167],
    }.items(),
)
def test_regression_corpus(method, expected):
    rows = list(zip("000112", ["a a b e", "a c e", "a a a b e", "b c c e", "c e", "a d d e"], strict=True))
    scores = get_scores(fs_spark.select(make_table(rows), method=method, **ALL_TERMS_OPTIONS), method)
    assert [scores[term] for term in "abcde"] == pytest.approx([*expected, 0], rel=1e-5)


def test_repeats_within_a_document_do_not_count():
    rows = [("pos", "weak weak weak")] * 100 + [("pos", "strong")] * 200 + [("pos", "")] * 700 + [("neg", "")] * 1000
    scores = get_scores(fs_spark.select(make_table(rows)), "chi")
    assert (list(scores), scores) == (["strong", "weak"], pytest.approx({"strong": 222.222, "weak": 105.263}, abs=1e-3))


def test_term_absence_contributes_to_chi():
    rows = [("pos", "x y")] * 4 + [("pos", "x")] * 6 + [("neg", "x")] * 5 + [("neg", "")] * 5
    assert get_scores(fs_spark.select(make_table(rows)), "chi") == pytest.approx({"x": 6.667, "y": 5.0}, abs=1e-3)


def test_a_term_in_every_document_scores_exactly_zero():
    run = fs_spark.select(make_table([("a", "all own")] * 3 + [("b", "all")] * 4))
    assert (get_scores(run, "chi"), get_scores(run, "ig")["all"]) == ({"own": 7, "all": 0}, 0)


corpora = st.lists(
    st.tuples(st.sampled_from("pqr"), st.lists(st.sampled_from("abcde"), max_size=6).map(" ".join)),
    min_size=2,
    max_size=14,
).filter(lambda rows: len({label for label, _ in rows}) > 1 and any(text for _, text in rows))


@given(corpora, st.sampled_from(["max", "weighted", "mean"]))
def test_every_score_equals_its_literal_definition(rows, aggregate):
    methods = [name for name in ONE_PASS_METHODS if aggregate == "max" or not SCORES[name].signed]
    features = fs_spark.select(
        make_table(rows), method=methods, aggregate=aggregate, **ALL_TERMS_OPTIONS
    ).features.to_pylist()
    scores_by_term = {term: compute_literal_scores(rows, term) for _, text in rows for term in text.split()}
    sizes = [size for _, size in sorted(Counter(label for label, _ in rows).items())]
    assert len(features) == len(methods) * len(scores_by_term)
    for row in features:
        expected = scores_by_term[row["term"]][row["method"]]
        if isinstance(expected, list) and aggregate == "max":
            expected = max(value for value in expected if value is not None)
        elif isinstance(expected, list):
            expected = np.average(
                [value or 0 for value in expected], weights=sizes if aggregate == "weighted" else None
            )
        assert row["score"] == pytest.approx(expected, rel=1e-6, abs=1e-6), row


def test_scores_equal_scipy_and_scikit_learn(topics):
    vectorizer = CountVectorizer(analyzer=str.split)
    labels = np.array(topics["label"].to_pylist())
    counts = vectorizer.fit_transform(topics["text"].to_pylist()).toarray()
    run = fs_spark.select(topics, method="chi,chi-multi,ig,anova", **ALL_TERMS_OPTIONS)
    terms = vectorizer.get_feature_names_out()

    def compute_pearson_chi(presence, classes):
        return stats.chi2_contingency(stats.contingency.crosstab(presence, classes).count, correction=False).statistic

    expected = {
        "ig": mutual_info_classif(counts > 0, labels, discrete_features=True) / math.log(2),
        "anova": f_classif(counts, labels)[0],
        "chi-multi": [compute_pearson_chi(column > 0, labels) for column in counts.T],
        "chi": [max(compute_pearson_chi(column > 0, labels == label) for label in "abc") for column in counts.T],
    }
    for method, values in expected.items():
        assert get_scores(run, method) == pytest.approx(dict(zip(terms, values, strict=True)), rel=1e-8)


def test_chi_multi_equals_mllib(topics, spark):
    from pyspark.ml.feature import CountVectorizer
    from pyspark.ml.stat import ChiSquareTest

    rows = [(float("abc".index(row["label"])), row["text"].split()) for row in topics.to_pylist()]
    frame = spark.createDataFrame(rows, "label double, words array<string>")
    model = CountVectorizer(inputCol="words", outputCol="features", binary=True).fit(frame)
    statistics = ChiSquareTest.test(model.transform(frame), "features", "label").first().statistics
    actual = get_scores(fs_spark.select(topics, method="chi-multi", **ALL_TERMS_OPTIONS), "chi-multi")
    assert actual == pytest.approx(dict(zip(model.vocabulary, statistics, strict=True)), rel=1e-8)


def test_term_strength_equals_a_count_over_related_pairs(topics):
    vectorizer = CountVectorizer(analyzer=str.split)
    counts = vectorizer.fit_transform(topics["text"].to_pylist()).toarray()
    cosines = cosine_similarity(counts * np.log(len(counts) / (counts > 0).sum(axis=0)))
    np.fill_diagonal(cosines, 0)
    first, second = np.nonzero(cosines > np.sort(cosines, axis=None)[-15 * len(counts) - 1] + 1e-12)
    expected = ((counts[first] > 0) & (counts[second] > 0)).sum(axis=0) / (counts[first] > 0).sum(axis=0)
    actual = get_scores(fs_spark.select(topics.select(["text"]), method="ts", **ALL_TERMS_OPTIONS), "ts")
    assert actual == pytest.approx(dict(zip(vectorizer.get_feature_names_out(), expected, strict=True)))


def test_cwfs_counts_the_documents_in_which_a_term_has_the_highest_gain(topics):
    run = fs_spark.select(topics, method="ig,cwfs", **ALL_TERMS_OPTIONS)
    ig_ranking = run.terms("ig")
    win_counts = Counter(min(text.split(), key=ig_ranking.index) for text in topics["text"].to_pylist())
    assert run.terms("cwfs") == sorted(ig_ranking, key=lambda term: -win_counts[term])


@pytest.fixture(scope="module")
def features_by_configuration(review_table, spark):
    rows = review_table.to_pylist()
    random.Random(0).shuffle(rows)
    configurations = [
        (review_table, {"partitions": 1}),
        (pa.Table.from_pylist(rows), {"partitions": 7}),
        (review_table, {"partitions": 2, "master": "local[2]"}),
    ]
    return [
        fs_spark.select(corpus, method=list(SCORES), k=300, **options).features.to_pylist()
        for corpus, options in configurations
    ]


@pytest.mark.parametrize("method", SCORES)
def test_every_score_is_finite_documented_and_independent_of_partitioning_and_engine(method, features_by_configuration):
    baseline, *variants = ([row for row in rows if row["method"] == method] for rows in features_by_configuration)
    assert len(baseline) == 300
    assert all(math.isfinite(row["score"]) for row in baseline)
    assert variants == [baseline, baseline]
    assert SCORES[method].formula
    assert SCORES[method].source


@pytest.mark.parametrize("method", [name for name, score in SCORES.items() if not score.supervised])
def test_unsupervised_scores_need_no_label_column(method, topics):
    assert get_scores(fs_spark.select(topics.select(["text"]), method=method), method) == get_scores(
        fs_spark.select(topics, method=method), method
    )


def test_absence_weight_scales_only_the_absence_part_of_ig(topics):
    rows = list(zip(topics["label"].to_pylist(), topics["text"].to_pylist(), strict=True))
    actual = get_scores(fs_spark.select(topics, method="ig-dist", absence_weight=0.25, **ALL_TERMS_OPTIONS), "ig-dist")
    for term in ("a0", "n3"):
        scores = compute_literal_scores(rows, term)
        assert actual[term] == pytest.approx(
            (scores["ece"] + (scores["ig"] - scores["ece"]) / 4) * scores["ig-dist"] / scores["ig"]
        )


def test_ig_uniform_equals_ig_on_balanced_classes():
    minority_rows = [("x", "p q"), ("x", "p"), ("x", "r")]
    majority_rows = [("y", "q r"), ("y", "r p"), ("y", "r")] * 3
    for per_class in (False, True):
        options = {"per_class": per_class, **ALL_TERMS_OPTIONS}
        balanced_scores = (
            fs_spark.select(make_table(minority_rows * 3 + majority_rows), method="ig", **options)
            .features["score"]
            .to_pylist()
        )
        imbalanced_scores = (
            fs_spark.select(make_table(minority_rows + majority_rows), method="ig-uniform", **options)
            .features["score"]
            .to_pylist()
        )
        assert imbalanced_scores == pytest.approx(balanced_scores)
