"""Probabilities, thresholds, explanations, and scoring from exported coefficients."""

import bisect
import itertools
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import fs_spark
from fs_spark.models.calibration import Calibration, HeldOutScores
from fs_spark.models.classifiers import CLASSIFIERS
from tests.support import ROOT


def make_noisy_corpus(document_count, seed, positive_rate=0.5):
    """Return texts of 10 words. Each word is from the vocabulary of its class with probability 0.7."""
    rng = random.Random(seed)
    labels = [int(rng.random() < positive_rate) for _ in range(document_count)]

    def draw_word(label):
        return f"{'xy'[label if rng.random() < 0.7 else 1 - label]}{rng.randrange(30)}"

    return {"label": labels, "text": [" ".join(draw_word(label) for _ in range(10)) for label in labels]}


@pytest.mark.parametrize("multi_label", [False, True])
def test_calibration_recovers_known_probabilities(multi_label):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 3))
    logits = np.where(scores > 0, 3 * scores, scores) + np.array([0, -1, 1])
    true_probabilities = expit(logits) if multi_label else softmax(logits, axis=1)
    y_true = (
        rng.random(true_probabilities.shape) < true_probabilities
        if multi_label
        else rng.multinomial(1, true_probabilities) > 0
    )
    calibration = Calibration.fit(HeldOutScores(scores, y_true, np.ones(len(scores))), multi_label, with_offsets=True)
    assert np.abs(np.exp(calibration.predict_log_proba(scores)) - true_probabilities).mean() < 0.012


@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name != "textcnn"])
def test_every_classifier_is_calibrated(name):
    model = fs_spark.train(make_noisy_corpus(1_500, 0), classifier=name, ngrams=1)
    test = make_noisy_corpus(4_000, 1)
    probabilities = model.predict_proba(test["text"])
    predicted = np.array(model.predict(test["text"]))
    assert model.classes == [0, 1]
    assert (probabilities.sum(axis=1), probabilities.argmax(axis=1).tolist()) == (pytest.approx(1), predicted.tolist())
    is_confident = probabilities.max(axis=1) >= np.median(probabilities.max(axis=1))
    assert probabilities.max(axis=1).mean() == pytest.approx(np.mean(predicted == test["label"]), abs=0.05)
    assert probabilities.max(axis=1)[is_confident].mean() == pytest.approx(
        np.mean((predicted == test["label"])[is_confident]), abs=0.05
    )


def test_balanced_class_weights_preserve_calibration():
    model = fs_spark.train(make_noisy_corpus(3_000, 0, 0.1), class_weight="balanced", ngrams=1)
    assert model.predict_proba(make_noisy_corpus(3_000, 1, 0.1)["text"])[:, 1].mean() == pytest.approx(0.1, abs=0.02)


def test_auc_equals_scikit_learn_and_each_class_has_a_probability_column():
    model = fs_spark.train(make_noisy_corpus(1_000, 0), ngrams=1)
    test = make_noisy_corpus(1_000, 1)
    run = fs_spark.predict(test, model=model, probabilities=True)
    expected = roc_auc_score(test["label"], model.decision_function(test["text"])[:, 1])
    assert run.manifest["findings"]["measures"]["auc"] == pytest.approx(expected, abs=1e-3)
    assert run.predictions["probability_1"].to_pylist() == pytest.approx(model.predict_proba(test["text"])[:, 1])
    assert run.predictions["features"].to_pylist() == [len(set(text.split())) for text in test["text"]]


def test_a_threshold_reaches_its_precision_on_new_texts_and_is_stored(tmp_path):
    run = fs_spark.train(make_noisy_corpus(6_000, 0, 0.2), tmp_path, precision="1=0.95", ngrams=1)
    test = make_noisy_corpus(10_000, 1, 0.2)
    y_true = np.array(test["label"])
    predicted = np.array(fs_spark.load(tmp_path).predict(test["text"]))
    assert y_true[predicted == 1].mean() == pytest.approx(0.95, abs=0.03)
    assert predicted[y_true == 1].mean() == pytest.approx(run.manifest["findings"]["threshold"]["recall"], abs=0.06)


@pytest.mark.parametrize(
    ("precision", "message"), [("1=0.99", "No threshold"), ("z=0.5", "no document"), ("1", "neg=")]
)
def test_an_invalid_or_unreachable_precision_is_rejected(precision, message):
    corpus = make_noisy_corpus(300, 0) | {"label": make_noisy_corpus(300, 1)["label"]}
    with pytest.raises(fs_spark.UserError, match=message):
        fs_spark.train(corpus, precision=precision)


@pytest.mark.parametrize("labels", [(2, 10), (0.0, 1.5), (False, True), ("0", "1")])
def test_predicted_labels_have_their_input_type(labels, tmp_path):
    fs_spark.train({"text": ["good", "bad"] * 9, "label": list(labels) * 9}, tmp_path)
    model = fs_spark.load(tmp_path)
    assert repr(model.predict(["good", "bad"])) == repr(model.classes) == repr(list(labels))
    assert model.predict_proba(["good"]).argmax() == 0


def test_a_format_1_model_predicts_and_reports_missing_probabilities():
    model = fs_spark.load(ROOT / "tests/fixtures/format-1/train")
    run = fs_spark.predict({"text": ["很好"]}, model=model)
    assert (run.predictions["probability"].null_count, len(run.manifest["notes"])) == (1, 1)
    with pytest.raises(fs_spark.UserError, match="no probabilities"):
        model.predict_proba(["很好"])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_documented_formula_reproduces_scores_from_the_coefficients(is_sparse, topics, monkeypatch):
    for module in ("training_data", "linear") if is_sparse else ():
        monkeypatch.setattr(f"fs_spark.models.{module}.MAX_DENSE_COEFFICIENTS", 10)
    model = fs_spark.train(topics)
    rows = defaultdict(dict)
    scoring = model.manifest["findings"]["scoring"]
    for row in model.coefficients.to_pylist():
        rows[row["kind"], row["term"]][row["label"]] = row

    def compute_score(text, label):
        words = text.split()
        counts = Counter(("word", term) for term in [*words, *map(" ".join, itertools.pairwise(words))])
        counts.update(
            ("char", word[start : start + n]) for word in words for n in (1, 2, 3) for start in range(len(word) - n + 1)
        )
        matches = [
            (1 + math.log(tf), rows[key].get(label) or rows[key][None]) for key, tf in counts.items() if key in rows
        ]
        norm = math.sqrt(sum((local_weight * row["weight"]) ** 2 for local_weight, row in matches)) or 1
        total = sum(local_weight * row["weight"] * row["coefficient"] for local_weight, row in matches)
        return total / norm + rows["intercept", ""][label]["coefficient"]

    def compute_logit(score, label):
        knots, logits = scoring["knots"], scoring["logits"]
        index = bisect.bisect(knots[1:-1], score)
        slope = (logits[index + 1] - logits[index]) / (knots[index + 1] - knots[index])
        return logits[index] + slope * (score - knots[index]) + scoring["offsets"].get(label, 0)

    texts = [*topics["text"].to_pylist()[:30], "", "a1 a1 a1 unseen"]
    scores = [[compute_score(text, label) for label in "abc"] for text in texts]
    assert model.decision_function(texts) == pytest.approx(np.array(scores))
    expected = softmax([list(map(compute_logit, row, "abc")) for row in scores], axis=1)
    expected[texts.index("")] = [scoring["priors"][label] for label in "abc"]
    assert model.predict_proba(texts) == pytest.approx(expected)


def test_an_explanation_has_whole_words_and_keeps_a_negation_with_its_word():
    rows = [("pos", "房间，满意"), ("neg", "房间，不满意"), ("neg", "服务，失望"), ("pos", "服务，不差")] * 10
    model = fs_spark.train({"label": [label for label, _ in rows], "text": [text for _, text in rows]})
    first, second = fs_spark.predict(
        {"text": ["早餐，失望", "早餐不满意"]}, model=model, explain=5
    ).predictions.to_pylist()
    assert (first["terms"][0], second["terms"][0]) == ("失望", "不满意")
    assert set(first["terms"]) <= {"失望", ","}
    assert first["weights"] == sorted(first["weights"], reverse=True)


def test_explanation_weights_sum_to_the_score():
    model = fs_spark.train({"text": ["good fine", "bad awful"] * 9, "label": ["pos", "neg"] * 9})
    (row,) = fs_spark.predict({"text": ["awful bad bad"]}, model=model, explain=9).predictions.to_pylist()
    assert sum(row["weights"]) == pytest.approx(row["score"] - model.decision_function([""])[0, 0])


def test_dataframe_prediction_is_lazy_and_supports_streaming(topics, spark, tmp_path):
    model = fs_spark.train(topics)
    frame = spark.createDataFrame(topics.to_pandas()).withColumnRenamed("text", "a.b")
    frame.write.partitionBy("split").parquet(str(tmp_path / "rows"))
    stored = spark.read.parquet(str(tmp_path / "rows"))
    test_predictions = model.predict(stored, text_col="a.b", probabilities=True, explain=2).where("split = 'test'")
    assert "PartitionFilters: [isnotnull(split" in test_predictions._jdf.queryExecution().executedPlan().toString()
    rows = test_predictions.collect()
    assert [row.prediction for row in rows] == model.predict([row["a.b"] for row in rows]) != []
    assert rows[0].probability_b == pytest.approx(model.predict_proba([rows[0]["a.b"]])[0, 1])

    stream = spark.readStream.schema(stored.schema).parquet(str(tmp_path / "rows")).withColumnRenamed("a.b", "text")
    sink = model.predict(stream).writeStream.format("memory").queryName("predicted").trigger(availableNow=True)
    sink.start().awaitTermination()
    assert spark.sql("select * from predicted where prediction = label").count() > 350


@pytest.mark.parametrize("classifier", ["svm", "nb", "knn"])
def test_a_text_with_no_feature_gets_the_class_priors(classifier, tmp_path):
    corpus = make_noisy_corpus(600, 0, 0.7)
    texts = ["", "👍👍👍"]
    fs_spark.train(corpus, tmp_path, classifier=classifier)
    model = fs_spark.load(tmp_path)
    prior = np.mean(corpus["label"])
    assert model.predict_proba(texts) == pytest.approx(np.array([[1 - prior, prior]] * 2))
    predictions = fs_spark.predict({"text": texts}, model=model).predictions.to_pydict()
    assert (predictions["prediction"], predictions["probability"]) == (["1", "1"], pytest.approx([prior] * 2))


def test_featureless_texts_get_the_class_of_featureless_training_texts():
    corpus = {
        "text": [f"{('spam', 'offer offer spam')[index % 2] if index < 300 else ''} u{index}" for index in range(400)],
        "label": [1] * 300 + [0] * 100,
    }
    model = fs_spark.train(corpus, ngrams=1)
    assert model.predict(["unknown"]) == [0]
    assert model.predict_proba(["unknown"])[0, 0] > 0.9


def test_a_multi_label_summary_names_micro_f1_and_exact_match(topics):
    labels = [[label, "x"] if index % 2 else [label] for index, label in enumerate(topics["label"].to_pylist())]
    summary = repr(fs_spark.train(topics.set_column(0, "label", [labels]), split_col="split"))
    assert ("micro-F1" in summary, "exact match" in summary, "accuracy" in summary) == (True, True, False)
