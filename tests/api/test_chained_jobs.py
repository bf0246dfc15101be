"""Chained jobs must be consistent, and must not inflate metrics."""

import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_svmlight_file

import fs_spark
from fs_spark.cli.parser import parse_arguments


@pytest.fixture(scope="module")
def two_task_table(topics):
    """The target is `kind` and the input is `remark`. `label` and `text` are unrelated columns with default names."""
    unrelated_columns = {"label": ["x", "y"] * 180, "text": ["same words"] * 360}
    return pa.table(unrelated_columns | {"kind": topics["label"], "remark": topics["text"], "split": topics["split"]})


def test_libsvm_class_indices_are_stable_when_classes_are_missing(topics, tmp_path):
    trained = fs_spark.vectorize(topics, libsvm=True)
    fs_spark.vectorize(topics, tmp_path / "test", where="label=c", features=trained, libsvm=True)
    assert set(load_svmlight_file(str(next(tmp_path.glob("test/vectors.libsvm/*"))))[1]) == {2}


@pytest.mark.parametrize(("options", "feature_count"), [({"k": 5}, 5), ({"weighting": "bm25"}, 20)])
def test_stored_weights_are_reused_with_a_smaller_k_or_the_same_weighting(options, feature_count, topics):
    trained = fs_spark.vectorize(topics, weighting="bm25", k=20)
    reused = fs_spark.vectorize(topics[:50], features=trained, **options)
    np.testing.assert_allclose(reused.to_scipy().toarray(), trained.to_scipy().toarray()[:50, :feature_count])


def test_a_stored_projection_is_reused_or_the_options_are_rejected(topics):
    trained = fs_spark.vectorize(topics, project="lsa", dimensions=3)
    reused = fs_spark.vectorize(topics[:50], features=trained, project="lsa", weighting="ltc")
    np.testing.assert_allclose(reused.to_scipy().toarray(), trained.to_scipy().toarray()[:50])
    with pytest.raises(fs_spark.UserError, match='project="lsa" to fit it anew'):
        fs_spark.vectorize(topics, features=trained, k=5)


def test_the_recommended_command_preserves_input_options(two_task_table, tmp_path):
    pq.write_table(two_task_table, tmp_path / "a.parquet")
    column_options = {"label_col": "kind", "text_col": "remark", "where": "label=x", "split_col": "split", "hmm": False}
    findings = fs_spark.evaluate(tmp_path / "a.parquet", method="chi", k=10, **column_options).manifest["findings"]
    job, options = parse_arguments(shlex.split(findings["facts"]["to train it"])[1:])
    trained = getattr(fs_spark, job)(**options | {"inputs": tmp_path / "a.parquet", "out": None})
    assert trained.manifest["findings"]["per_class"] == findings["per_class"]


def test_features_selected_with_test_labels_are_rejected(topics):
    with pytest.raises(fs_spark.UserError, match='where="split=train"'):
        fs_spark.train(topics, features=fs_spark.select(topics), split_col="split")
    for features in (fs_spark.select(topics, where="split=train"), fs_spark.select(topics, method="df")):
        assert fs_spark.train(topics, features=features, split_col="split").manifest["documents"] == 360


def test_train_counts_the_documents_that_have_no_feature(topics, review_table):
    run = fs_spark.train(topics, features=fs_spark.select(review_table, k=5), split_col="split")
    assert run.manifest["flagged"] == {"no feature": 360}
    assert "none of the features" in run.manifest["notes"][0]


def test_predict_defaults_to_the_training_columns(two_task_table):
    model = fs_spark.train(two_task_table[:200], label_col="kind", text_col="remark")
    assert fs_spark.predict(two_task_table, model=model).manifest["findings"]["measures"]["accuracy"] > 0.95
    manifest = fs_spark.predict(two_task_table.select(["label", "text"]), model=model).manifest
    assert "measures" not in manifest["findings"]
    assert "knows none of the labels" in manifest["notes"][0]


def test_explanation_terms_are_unique(review_table):
    run = fs_spark.predict(review_table, model=fs_spark.train(review_table), explain=5)
    assert all(len(set(terms)) == len(terms) for terms in run.predictions["terms"].to_pylist())


def test_terms_accepts_a_label_in_its_input_type():
    run = fs_spark.select({"label": [0, 1] * 3, "text": ["bad", "good"] * 3})
    assert run.terms(label=1) == ["good"]
    with pytest.raises(fs_spark.UserError, match="found: 0, 1"):
        run.terms(label="pos")


@pytest.mark.parametrize(
    ("job", "options", "expected_prefixes"),
    [
        ("select", {"pool": 50}, ["--pool had no effect"]),
        ("select", {"search": "cmim", "judge": "nb", "pool": 50}, ["--judge had no effect"]),
        ("select", {"aggregate": "mean", "method": "ig"}, ["--aggregate had no effect"]),
        ("select", {"threshold": 1e6, "k": 9_999}, ["No term passes"]),
        ("select", {"search": "ga", "evaluations": 31, "judge": "nb", "aggregate": "mean"}, []),
        ("train", {"classifier": "nb", "cost": 2, "channels": 2}, ["--cost had no", "--channels had no"]),
        ("train", {"cost": 2}, []),
        ("cluster", {"clusters": 3, "damping": 0.1}, ["The features only describe", "--damping had no effect"]),
    ],
)
def test_an_unused_option_adds_a_note(job, options, expected_prefixes, topics):
    actual_notes = getattr(fs_spark, job)(topics, **{"method": "chi", "k": 5} | options).manifest["notes"]
    assert all(note.startswith(prefix) for note, prefix in zip(actual_notes, expected_prefixes, strict=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((["很好" * 200, "很差"],), '"text": texts'), ((pd.Series(["很好"]), pd.Series(["pos"])), "second argument")],
)
def test_texts_passed_instead_of_a_table_are_rejected(arguments, message):
    with pytest.raises(fs_spark.UserError, match=message):
        fs_spark.select(*arguments)
