"""The per-label thresholds of multi-label models."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import f1_score

import fs_spark
from fs_spark.ml.sklearn import TextClassifier
from fs_spark.models.calibration import Calibration, HeldOutScores
from fs_spark.models.label_thresholds import choose_label_thresholds

LABELS = [f"c{index:02}" for index in range(12)]
WORDS = {"ngrams": 1, "tokenizer": "whitespace"}


@pytest.fixture(scope="module")
def corpus():
    """Two frequent and ten rare labels, whose words also occur in other documents. Returns (table, indicators)."""
    rng = np.random.default_rng(0)
    y = rng.random((1200, 12)) < [0.5, 0.5, *[0.03] * 10]
    y[~y.any(axis=1), 0] = True
    has_word = rng.random((*y.shape, 5)) < np.where(y, 0.4, 0.04)[:, :, np.newaxis]
    texts = [
        " ".join([*(f"w{word}" for word in np.flatnonzero(row)), *(f"n{word}" for word in rng.integers(0, 300, 12))])
        for row in has_word
    ]
    labels = [[LABELS[index] for index in np.flatnonzero(row)] for row in y]
    return pa.table({"text": texts, "label": labels, "split": ["train", "test"] * 600}), y


@pytest.fixture(scope="module")
def model(corpus):
    return fs_spark.train(corpus[0], split_col="split", **WORDS)


def to_indicators(label_lists):
    return np.array([[label in labels for label in LABELS] for labels in label_lists])


def apply_thresholds(margins):
    return (margins > 0) | (margins == margins.max(axis=1, keepdims=True))


def get_thresholds(run):
    return np.array([run.manifest["findings"]["scoring"]["thresholds"][label] for label in LABELS])


def test_stored_thresholds_determine_the_predictions_and_raise_macro_f1(corpus, model):
    texts, y = corpus[0]["text"].to_pylist()[1::2], corpus[1][1::2]
    scores = model.decision_function(texts)
    predicted = to_indicators(model.predict(texts))
    assert (predicted == apply_thresholds(scores - get_thresholds(model))).all()
    assert model.metrics["macro_f1"] == pytest.approx(f1_score(y, predicted, average="macro"))
    assert model.metrics["macro_f1"] > f1_score(y, apply_thresholds(scores), average="macro") + 0.05
    probabilities = model.predict_proba(texts)
    assert predicted[probabilities > 0.5].all()
    assert not predicted[(probabilities < 0.1) & (predicted.sum(axis=1, keepdims=True) > 1)].any()


def test_test_labels_and_partitioning_do_not_change_the_thresholds(corpus, model):
    training_only = fs_spark.train(corpus[0], where="split=train", partitions=3, **WORDS)
    assert get_thresholds(training_only) == pytest.approx(get_thresholds(model), abs=1e-3)
    assert training_only.metrics["macro_f1"] == pytest.approx(model.metrics["macro_f1"], abs=0.15)


def test_evaluate_measures_the_models_that_train_would_fit(corpus, model):
    run = fs_spark.evaluate(corpus[0], split_col="split", method="chi", k=60, **WORDS)
    macro_f1 = dict(zip(run.results["method"].to_pylist(), run.results["macro_f1"].to_pylist(), strict=True))
    options = {"method": "chi", "k": 60, "weighting": "ltc", "aggregate": "max"}
    chi_model = fs_spark.train(corpus[0], split_col="split", **options, **WORDS)
    assert macro_f1["chi"] == pytest.approx(chi_model.metrics["macro_f1"])
    assert macro_f1["recipe"] == pytest.approx(model.metrics["macro_f1"])
    assert run.metrics["macro_f1"] == pytest.approx(run.manifest["findings"]["recommended"]["macro_f1"])


def test_precision_replaces_only_the_threshold_of_its_class(corpus):
    run = fs_spark.train(corpus[0], where="split=train", precision="c01=0.97", **WORDS)
    texts = corpus[0]["text"].to_pylist()[1::2]
    predicted = to_indicators(run.predict(texts))
    min_probability = run.manifest["findings"]["threshold"]["probability"]
    assert (predicted[:, 1] == (run.predict_proba(texts)[:, 1] >= min_probability)).all()
    assert predicted[:, 2:][(run.decision_function(texts) > get_thresholds(run))[:, 2:]].all()
    assert (get_thresholds(run)[2:] < 0).all()


def test_the_scikit_learn_decision_function_is_positive_above_the_threshold(corpus):
    texts = corpus[0]["text"].to_pylist()
    classifier = TextClassifier(options=WORDS).fit(texts[::2], corpus[1][::2])
    assert (classifier.predict(texts[1::2]) == apply_thresholds(classifier.decision_function(texts[1::2]))).all()


def test_a_label_with_few_or_unranked_positives_gets_a_moderate_threshold():
    scores = np.tile(np.linspace(-6, 6, 1000)[:, np.newaxis], 5)
    y_true = np.zeros(scores.shape, bool)  # Label 0 has no positives.
    y_true[0, 1] = y_true[-1, 2] = True  # a single positive with the lowest score, and one with the highest
    y_true[::20, 3] = True  # unrelated to the scores
    y_true[500:, 4] = True
    identity = Calibration(np.array([-6.0, 6.0]), np.array([-6.0, 6.0]), np.zeros(5), multi_label=True)
    thresholds = choose_label_thresholds(HeldOutScores(scores, y_true, np.ones(1000)), identity)
    assert 1 / (1 + np.exp(-thresholds)) == pytest.approx([0.1, 0.1, 0.2, 0.1, 0.5], abs=0.003)


def test_spark_chooses_the_same_thresholds(corpus, model, spark):
    run = fs_spark.train(corpus[0], split_col="split", master="local[2]", partitions=2, **WORDS)
    assert get_thresholds(run) == pytest.approx(get_thresholds(model), abs=1e-3)
    assert run.metrics["macro_f1"] == pytest.approx(model.metrics["macro_f1"], abs=1e-3)
