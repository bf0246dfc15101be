"""The metrics, settings and notes of train and evaluate describe what was done."""

from unittest import mock

import pyarrow as pa
import pytest

import fs_spark

EVALUATE_OPTIONS = {"method": "chi", "k": 50, "folds": 2, "ngrams": 1}


@pytest.fixture(scope="module")
def table(topics):
    return topics.drop_columns("split")


@pytest.mark.parametrize(("job", "options"), [("train", {"ngrams": 1}), ("evaluate", EVALUATE_OPTIONS)])
def test_a_class_with_one_document_does_not_lower_the_auc(job, options, table):
    with_singleton = pa.concat_tables([table, pa.table({"label": ["stray"], "text": ["a1 a2 a3 n1"]})])
    expected, actual = (getattr(fs_spark, job)(inputs, **options).metrics["auc"] for inputs in (table, with_singleton))
    assert actual == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("options", "expected_k", "feature_count"),
    [({}, 40, 40), ({"k": 200_000}, 200_000, 96), ({"classifier": "knn"}, 5_000, 96)],
)
def test_only_the_default_k_is_scaled_and_the_manifest_records_it(
    options, expected_k, feature_count, table, monkeypatch
):
    monkeypatch.setattr("fs_spark.feature_selection.ngram_selection._MIN_DEFAULT_K", 40)
    run = fs_spark.train(table, ngrams=1, **options)
    assert (run.manifest["settings"]["k"], len(run.features)) == (expected_k, feature_count)


@pytest.mark.parametrize("recipe", [True, False])
def test_cost_is_unused_only_without_the_default_pipeline(recipe, table):
    run = fs_spark.evaluate(table, classifier="nb", cost=0.5, recipe=recipe, **EVALUATE_OPTIONS)
    assert any("had no effect" in note for note in run.manifest["notes"]) != recipe


def test_calibration_error_without_a_split_is_rejected_before_any_work(topics, monkeypatch):
    options = {"ngrams": 1, "require": "calibration_error<0.5"}
    assert "calibration_error" in fs_spark.train(topics, split_col="split", **options).metrics
    monkeypatch.setattr("fs_spark.training.trainer.TrainPlan.fit", mock.Mock(side_effect=AssertionError))
    with pytest.raises(fs_spark.UserError, match=r"calibration_error.*split_col"):
        fs_spark.train(topics, **options)


def test_the_auc_of_too_many_classes_is_rejected_before_predicting(table, monkeypatch):
    monkeypatch.setattr("fs_spark.api.predict.MAX_HISTOGRAM_CLASSES", 2)
    with pytest.raises(fs_spark.UserError, match="over 2 classes"):
        fs_spark.predict(table, model=fs_spark.train(table[:100], ngrams=1), require="auc>0.5")


@pytest.mark.parametrize(
    ("job", "options", "subject"),
    [
        ("train", {"distributed": True}, "In the held-out estimate, svm"),  # Only the estimate has the dual solver.
        ("evaluate", {"classifier": "nb", **EVALUATE_OPTIONS}, "The default pipeline"),
    ],
)
def test_non_convergence_in_cross_validation_is_reported(job, options, subject, table, monkeypatch):
    monkeypatch.setattr("fs_spark.models.dual_solver.MAX_EPOCHS", 1)
    notes = getattr(fs_spark, job)(table, **options).manifest["notes"]
    assert [note.partition(":")[0] for note in notes] == [f"{subject} did not converge"]
