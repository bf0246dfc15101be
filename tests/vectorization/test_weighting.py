import math
from collections import Counter

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer

import fs_spark
from fs_spark.vectorization.weighting import GLOBAL_WEIGHTS, LOCAL_WEIGHTS
from tests.scores.literal import compute_z_score
from tests.support import make_table


@pytest.mark.parametrize(
    ("weighting", "settings"),
    [("boolean", {"binary": True}), ("tf", {}), ("log:none:cosine", {"sublinear_tf": True, "norm": "l2"})],
)
def test_weights_equal_scikit_learn(weighting, settings, topics):
    run = fs_spark.vectorize(topics, weighting=weighting, k=30)
    oracle = TfidfVectorizer(analyzer=str.split, vocabulary=run.terms(), use_idf=False, **({"norm": None} | settings))
    assert run.to_scipy().toarray() == pytest.approx(oracle.fit_transform(topics["text"].to_pylist()).toarray())


def test_ltc_equals_scikit_learn_without_its_idf_offset(topics, engine):
    run = fs_spark.vectorize(topics, k=30, partitions=3, **engine)
    texts = topics["text"].to_pylist()
    oracle = TfidfVectorizer(analyzer=str.split, vocabulary=run.terms(), sublinear_tf=True, smooth_idf=False).fit(texts)
    oracle.idf_ = oracle.idf_ - 1
    assert run.to_scipy().toarray() == pytest.approx(oracle.transform(texts).toarray())
    assert run.transform(texts).toarray() == pytest.approx(run.to_scipy().toarray())


@pytest.mark.parametrize(
    ("local_name", "global_name"),
    [*((name, "idf") for name in LOCAL_WEIGHTS), *(("count", name) for name in GLOBAL_WEIGHTS)],
)
def test_every_local_and_global_weight_equals_its_formula(local_name, global_name, topics):
    run = fs_spark.vectorize(topics, weighting=f"{local_name}:{global_name}:none", k=20)
    documents = [Counter(text.split()) for text in topics["text"].to_pylist()]
    labels = topics["label"].to_pylist()
    terms = run.terms()
    n = len(documents)
    mean_length = np.mean([term_counts.total() for term_counts in documents])
    class_dfs = {}
    for class_name in "abc":
        class_documents = [counts for counts, label in zip(documents, labels, strict=True) if label == class_name]
        class_dfs[class_name] = np.array([sum(term in counts for counts in class_documents) for term in terms])
    df = sum(class_dfs.values())

    def compute_log_ratio(class_df, column):
        inside, outside = class_df + 0.25, df - class_df + 0.25
        return abs(math.log(inside[column] / inside.sum() / outside[column] * outside.sum()))

    def compute_bns(label, column):
        true_positive_rate = class_dfs[label][column] / labels.count(label)
        false_positive_rate = (df - class_dfs[label])[column] / (n - labels.count(label))
        return abs(compute_z_score(true_positive_rate) - compute_z_score(false_positive_rate))

    def compute_global_weight(column):
        tfs = [term_counts[terms[column]] for term_counts in documents if terms[column] in term_counts]
        max_log_ratio = max(compute_log_ratio(class_df, column) for class_df in class_dfs.values())
        return {
            "none": 1,
            "idf": math.log(n / df[column]),
            "idf2": math.log2(n / df[column]),
            "idf10": math.log10(n / df[column]),
            "prob-idf": max(0, math.log((n - df[column]) / df[column])),
            "bm25-idf": math.log(1 + (n - df[column] + 0.5) / (df[column] + 0.5)),
            "gf-idf": sum(tfs) / df[column],
            "entropy": 1 + sum(tf / sum(tfs) * math.log(tf / sum(tfs)) for tf in tfs) / math.log(n),
            "nb": max_log_ratio,
            "nb-idf": math.sqrt(max_log_ratio * math.log(1 + n / df[column])),
            "bns": max(compute_bns(label, column) for label in class_dfs),
            "rf": max(
                math.log2(2 + class_df[column] / max(1, (df - class_df)[column])) for class_df in class_dfs.values()
            ),
        }[global_name]

    def compute_local_weight(tf, term_counts):
        return {
            "binary": 1,
            "count": tf,
            "share": tf / term_counts.total(),
            "log": 1 + math.log(tf),
            "log1p": math.log1p(tf),
            "augmented": 0.5 + 0.5 * tf / max(term_counts.values()),
            "bm25": 2.2 * tf / (tf + 1.2 * (0.25 + 0.75 * term_counts.total() / mean_length)),
        }[local_name]

    local_weights = [
        [compute_local_weight(term_counts[term], term_counts) if term in term_counts else 0 for term in terms]
        for term_counts in documents
    ]
    expected = np.array(local_weights) * [compute_global_weight(column) for column in range(20)]
    assert run.to_scipy().toarray() == pytest.approx(expected, rel=1e-6)


def test_a_column_maps_back_to_its_term_after_save_and_load(review_table, tmp_path):
    fs_spark.select(review_table, tmp_path / "features")
    fs_spark.vectorize(make_table([("x", "不错")]), tmp_path / "vectors", features=tmp_path / "features", method="ig")
    ((column,),) = fs_spark.load(tmp_path / "vectors").vectors["indices"].to_pylist()
    assert fs_spark.load(tmp_path / "features").terms("ig")[column] == "不错"


@pytest.mark.parametrize("weighting", ["ltc", "nb", "bm25"])
def test_new_documents_get_the_weights_that_were_fitted(weighting, topics):
    fitted = fs_spark.vectorize(topics, weighting=weighting)
    applied = fs_spark.vectorize(topics[:5].select(["text"]), features=fitted)
    assert applied.to_scipy().toarray() == pytest.approx(fitted.to_scipy()[:5].toarray())


def test_libsvm_output_loads_into_scikit_learn(topics, tmp_path, engine):
    run = fs_spark.vectorize(topics, tmp_path / "run", libsvm=True, partitions=1, **engine)
    rows, labels = load_svmlight_file(
        next((tmp_path / "run/vectors.libsvm").iterdir()), n_features=96, zero_based=False
    )
    assert rows.toarray() == pytest.approx(run.to_scipy().toarray())
    assert labels.tolist() == list(map("abc".index, topics["label"].to_pylist()))


def test_vectors_load_into_spark_ml(topics, spark, tmp_path):
    run = fs_spark.vectorize(topics, tmp_path / "run")
    rows = sorted(run.to_spark_ml().collect(), key=lambda row: int(row.id))
    assert np.array([row.features.toArray() for row in rows]) == pytest.approx(run.to_scipy().toarray())


def test_published_tfidf_example_is_reproduced_in_base_10():
    """Of 900 documents, one has 100 words, of which 5, 35 and 15 are terms that 50, 900 and 450 documents have."""
    first_text = " ".join(["rare"] * 5 + ["every"] * 35 + ["half"] * 15 + ["filler"] * 45)
    corpus = {
        "text": [first_text, *(f"every filler {'rare ' * (row < 50)}{'half' * (row < 450)}" for row in range(1, 900))]
    }
    run = fs_spark.vectorize(corpus, method="df", weighting="share:idf10:none")
    weights = dict(zip(run.terms(), run.to_scipy().toarray()[0], strict=True))
    assert [round(weights[term], 3) for term in ("rare", "every", "half")] == [0.063, 0, 0.045]
    keywords = fs_spark.keywords(corpus, weighting="share:idf10:none", threshold=0.05).keywords.to_pylist()
    assert [(row["term"], round(row["score"], 3)) for row in keywords if row["id"] == keywords[0]["id"]] == [
        ("rare", 0.063)
    ]


def test_keyword_threshold_keeps_every_weight_above_it(topics):
    weights = fs_spark.vectorize(topics, method="df", min_df=1).to_scipy().data
    keywords = fs_spark.keywords(topics, weighting="ltc", threshold=0.2).keywords
    assert sorted(keywords["score"].to_pylist()) == pytest.approx(sorted(weights[weights > 0.2]))
    assert max(keywords["rank"].to_pylist()) > 10
    assert fs_spark.keywords(topics, threshold=1e9).manifest["flagged"] == {"no term above the threshold": 360}
