import dataclasses
import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight

import fs_spark
from fs_spark.models.classifiers import CLASSIFIERS
from tests.models.logistic_oracle import LogisticOracle

UNIGRAM_OPTIONS = {"ngrams": 1, "k": 400, "aggregate": "max", "weighting": "ltc"}


def get_accuracy(run):
    return run.manifest["findings"]["measures"]["accuracy"]


def load_arrays(run):
    return np.load(f"{run.path}/model.npz", allow_pickle=False)


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
@pytest.mark.parametrize(
    ("classifier", "oracle"), [("svm", LinearSVC(C=2, tol=1e-8)), ("logistic", LogisticOracle(cost=2))]
)
def test_linear_models_equal_scikit_learn(classifier, oracle, class_weight, review_table):
    corpus = review_table.sort_by("label")[150:]
    model = fs_spark.train(corpus, classifier=classifier, cost=2, class_weight=class_weight, **UNIGRAM_OPTIONS)
    texts = corpus["text"]
    labels = corpus["label"].to_pylist()
    oracle.fit(
        model.transform(texts),
        labels,
        compute_sample_weight("balanced", labels) if class_weight == "balanced" else None,
    )
    assert load_arrays(model)["fitted.coefficients"][1] == pytest.approx(oracle.coef_[0], abs=0.05)
    predictions = fs_spark.predict(corpus, model=model).to_pandas()
    expected = oracle.decision_function(model.transform(texts))
    has_features = predictions["features"] > 0
    signs = np.where(predictions["prediction"] == "pos", 1, -1)
    assert predictions["score"].to_numpy() == pytest.approx(signs * expected, abs=0.05)
    assert predictions["score"][has_features].to_numpy() == pytest.approx(abs(expected[has_features]), abs=0.05)


def test_each_class_is_scored_with_its_own_weights(topics):
    model = fs_spark.train(topics, ngrams=1)
    counts = fs_spark.vectorize(topics, features=model, weighting="log:none:none").to_scipy().toarray()
    decisions = []
    for label, scale in zip("abc", load_arrays(model)["scales"], strict=True):
        rows = counts * scale / np.linalg.norm(counts * scale, axis=1, keepdims=True)
        decisions.append(LinearSVC(C=1).fit(rows, np.array(topics["label"]) == label).decision_function(rows))
    assert fs_spark.predict(topics, model=model).predictions["score"].to_numpy() == pytest.approx(
        np.max(decisions, axis=0), abs=0.05
    )


def test_naive_bayes_equals_scikit_learn(topics, engine):
    model = fs_spark.train(topics, classifier="nb", ngrams=1, partitions=3, **engine)
    oracle = MultinomialNB().fit(model.transform(topics["text"]), topics["label"].to_pylist())
    assert load_arrays(model)["fitted.coefficients"] == pytest.approx(oracle.feature_log_prob_)
    assert load_arrays(model)["fitted.intercepts"] == pytest.approx(oracle.class_log_prior_)


def test_centroid_and_knn_follow_their_definitions(review_table):
    train, test = review_table[:500], review_table[500:]
    labels = np.array(train["label"])
    model = fs_spark.train(train, classifier="centroid", **UNIGRAM_OPTIONS)
    train_vectors = model.transform(train["text"]).toarray()
    test_vectors = model.transform(test["text"]).toarray()
    centroids = np.array([train_vectors[labels == label].mean(axis=0) for label in ("neg", "pos")])
    assert model.predict(test["text"]) == [
        ("neg", "pos")[class_index]
        for class_index in (test_vectors @ centroids.T / np.linalg.norm(centroids, axis=1)).argmax(axis=1)
    ]

    model = fs_spark.train(train, classifier="knn")
    train_vectors = model.transform(train["text"])
    test_vectors = model.transform(test["text"])
    oracle = KNeighborsClassifier(
        int(load_arrays(model)["fitted.neighbours"]), weights=lambda distance: 1 - distance + 1e-12, metric="cosine"
    )
    agreement = np.mean(oracle.fit(train_vectors, labels).predict(test_vectors) == model.predict(test["text"]))
    assert agreement >= 0.97  # Neighbors can tie.


def test_a_stored_tree_predicts_as_the_fitted_scikit_learn_tree(review_table, monkeypatch):
    fitted_trees = []
    original_fit = DecisionTreeClassifier.fit

    def record_fit(tree, *arguments):
        fitted_trees.append(original_fit(tree, *arguments))
        return tree

    monkeypatch.setattr(DecisionTreeClassifier, "fit", record_fit)
    model = fs_spark.train(review_table[:400], classifier="tree")
    # The trees with fewer samples are fitted for calibration.
    (full_tree,) = (tree for tree in fitted_trees if tree.tree_.n_node_samples[0] == 400)
    assert model.predict(review_table["text"]) == [
        ("neg", "pos")[class_index] for class_index in full_tree.predict(model.transform(review_table["text"]))
    ]


@pytest.mark.parametrize("classes", ["ab", "abc"])
@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_every_classifier_learns_and_round_trips(classifier, classes, topics, tmp_path):
    corpus = topics.filter([label in classes for label in topics["label"].to_pylist()])
    run = fs_spark.train(corpus, tmp_path / "model", classifier=classifier, split_col="split")
    assert get_accuracy(run) > 0.8
    predictions = fs_spark.predict(corpus, model=tmp_path / "model", partitions=3).predictions
    assert predictions["prediction"].to_pylist() == fs_spark.load(tmp_path / "model").predict(
        corpus["text"].to_pylist()
    )
    assert len(run.predict(["", "unseen"])) == 2
    assert run.predict([]) == []


def test_textcnn_with_two_channels(topics):
    run = fs_spark.train(topics, classifier="textcnn", channels=2, split_col="split")
    assert get_accuracy(run) > 0.8
    assert not np.allclose(load_arrays(run)["fitted.fixed"], load_arrays(run)["fitted.embedding"])


def test_models_and_predictions_are_equal_on_both_engines(review_table, spark):
    local_model = fs_spark.train(review_table)
    spark_model = fs_spark.train(review_table[::-1], master="local[2]", partitions=3)
    assert np.array_equal(
        load_arrays(local_model)["fitted.coefficients"], load_arrays(spark_model)["fitted.coefficients"]
    )
    options = {"model": local_model, "explain": 2, "partitions": 2}
    assert (
        fs_spark.predict(review_table, master="local[2]", **options).predictions
        == fs_spark.predict(review_table, **options).predictions
    )


def test_sampling_is_reported_in_the_summary_and_the_manifest(topics, monkeypatch):
    monkeypatch.setitem(CLASSIFIERS, "knn", dataclasses.replace(CLASSIFIERS["knn"], max_documents=100))
    run = fs_spark.train(topics, classifier="knn")
    assert run.manifest["notes"] == ["knn was fitted on a sample of 100 documents."]
    assert "sample of 100" in repr(run)


def test_multi_label_training_works_and_knn_rejects_it(topics):
    rows = topics.to_pylist()
    multi_label_rows = [
        {"label": sorted({left["label"], right["label"]}), "text": f"{left['text']} {right['text']}"}
        for left, right in itertools.pairwise(rows)
    ]
    model = fs_spark.train(pa.Table.from_pylist(multi_label_rows[:300]), ngrams=1)
    run = fs_spark.predict(pa.Table.from_pylist(multi_label_rows[300:]), model=model)
    assert run.manifest["findings"]["measures"]["micro_f1"] > 0.9
    assert model.predict(["a1 a2 a3 c1 c2 c3"]) == [["a", "c"]]
    with pytest.raises(fs_spark.UserError, match="one label a document"):
        fs_spark.train(pa.Table.from_pylist(multi_label_rows), classifier="knn")


def test_predict_explains_and_counts_documents_with_no_feature(topics):
    run = fs_spark.predict(
        pa.table({"text": ["b1 n3 b2 b3 c1", "nothing known"]}), model=fs_spark.train(topics, ngrams=1), explain=3
    )
    first, second = run.predictions.to_pylist()
    assert (first["prediction"], sorted(first["terms"]), second["terms"]) == ("b", ["b1", "b2", "b3"], [])
    assert ("label" in first, run.manifest["flagged"]) == (False, {"no feature": 1})


def test_train_reuses_the_features_of_an_earlier_run(topics):
    features = fs_spark.select(topics, k=20, ngrams="1-2")
    assert fs_spark.train(topics, features=features, method="ig").terms() == features.terms("ig")
    with pytest.raises(fs_spark.UserError, match="stem=True does not apply"):
        fs_spark.train(topics, features=features, stem=True)


@pytest.mark.parametrize(
    "defect", ["model.npz", "terms.json", "features.parquet/part-000000.parquet", "version", "job"]
)
def test_an_incomplete_or_incompatible_model_is_rejected(defect, topics, tmp_path):
    (fs_spark.select if defect == "job" else fs_spark.train)(topics, tmp_path)
    if defect == "version":
        (tmp_path / "manifest.json").write_text(
            json.dumps(json.loads((tmp_path / "manifest.json").read_text("utf-8")) | {"format_version": 99}), "utf-8"
        )
    elif defect != "job":
        (tmp_path / defect).unlink()
    with pytest.raises(
        fs_spark.UserError,
        match={"version": "format version 99", "job": "output of select"}.get(defect, f"{defect} is missing"),
    ):
        fs_spark.predict(topics, model=tmp_path)
