"""A trained model can be saved, and applied to any library's frame."""

import shutil

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fs_spark
from fs_spark.ml.sklearn import TermSelector, TextClassifier
from tests.support import ROOT

TEXTS = ["a1 a2 n3", "b4 b5", None, "c1 c7 n2"]
FRAME_TYPES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "lazy": pl.LazyFrame, "arrow": pa.table}


@pytest.fixture(scope="module")
def model(topics):
    return fs_spark.train(topics.rename_columns({"text": "message"}), text_col="message", ngrams=1)


def test_a_saved_run_outlives_its_temporary_directory(topics, tmp_path):
    run = fs_spark.cluster(topics, clusters=3)
    expected = run.predict(TEXTS), run.assignments
    scratch_path = run.path
    copy = run.save(tmp_path / "new/run")
    run._scratch.remove()
    for saved in (copy, fs_spark.load(tmp_path / "new/run")):
        assert (saved.predict(TEXTS), saved.assignments) == expected
    assert scratch_path not in (tmp_path / "new/run/report.html").read_text("utf-8")
    assert (tmp_path / "new/run/_SUCCESS").exists()


@pytest.mark.parametrize("run_path", sorted(ROOT.glob("tests/fixtures/format-*/*/manifest.json")), ids=str)
def test_stored_runs_can_be_saved(run_path, tmp_path):
    run = fs_spark.load(run_path.parent)
    run.save(tmp_path / "copy")
    assert fs_spark.load(tmp_path / "copy").manifest == run.manifest


def test_save_replaces_only_a_run_and_only_with_overwrite(model, topics, tmp_path):
    earlier = fs_spark.select(topics, tmp_path / "run")
    with pytest.raises(fs_spark.UserError, match="Choose another path, or replace it with overwrite=True"):
        model.save(tmp_path / "run")
    with pytest.raises(fs_spark.UserError, match="is not a run"):
        model.save(tmp_path, overwrite=True)
    for path in (tmp_path / "run", tmp_path / "run/copy"):
        with pytest.raises(fs_spark.UserError, match="overlaps"):
            earlier.save(path, overwrite=True)
    model.save(tmp_path / "run", overwrite=True)
    assert fs_spark.load(tmp_path / "run").manifest == model.manifest


def test_save_publishes_nothing_from_a_corrupt_run(model, tmp_path):
    run = fs_spark.load(shutil.copytree(model.path, tmp_path / "source"))
    terms_path = tmp_path / "source/terms.json"
    terms_path.write_bytes(terms_path.read_bytes()[::-1])
    with pytest.raises(fs_spark.UserError, match="damaged"):
        run.save(tmp_path / "copy")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_save_writes_to_an_object_store(model, bucket):
    model.save("s3://corpus/models/first")
    assert fs_spark.load("s3://corpus/models/first").predict(TEXTS) == model.predict(TEXTS)


@pytest.mark.parametrize("library", FRAME_TYPES)
def test_predict_adds_columns_to_a_frame(library, model):
    frame = FRAME_TYPES[library]({"text": ["b1"] * 4, "message": TEXTS})
    result = model.predict(frame, probabilities=True)
    assert type(result) is (pl.DataFrame if library == "lazy" else type(frame))
    columns = pa.table(result).to_pydict()
    assert list(columns)[:6] == ["text", "message", "prediction", "score", "probability", "features"]
    assert columns["prediction"] == model.predict(TEXTS)
    assert columns["probability_b"] == pytest.approx(model.predict_proba(TEXTS)[:, 1])
    assert (model.predict_proba(frame) == model.predict_proba(TEXTS)).all()
    assert (model.decision_function(frame) == model.decision_function(TEXTS)).all()
    assert (model.transform(frame) != model.transform(TEXTS)).nnz == 0
    assert list(pa.table(model.predict(frame, text_col="text")).to_pydict()["prediction"]) == ["b"] * 4
    with pytest.raises(fs_spark.UserError, match="already has prediction"):
        model.predict(result)


def test_predict_keeps_a_pandas_index_with_duplicates(model):
    frame = pd.DataFrame({0: TEXTS}, index=[7, 7, 3, 1])
    result = model.predict(frame, explain=1)
    assert (result.index.tolist(), result["prediction"].tolist()) == ([7, 7, 3, 1], model.predict(TEXTS))
    assert frame.columns.tolist() == [0]
    assert model.predict(frame[:0]).shape == (0, 5)
    with pytest.raises(fs_spark.UserError, match='no column named "message"'):
        model.predict(pd.DataFrame({"left": TEXTS, "right": TEXTS}))


def test_weighted_and_nested_columns_give_the_scores_of_the_predict_job(topics):
    texts = topics["text"].to_pylist()
    table = pa.table({"label": topics["label"], "title": texts[::-1], "post": [{"body": text} for text in texts]})
    model = fs_spark.train(table, text_col="title,post.body:3", ngrams=1)
    expected = fs_spark.predict(table, model=model).predictions["score"].to_pylist()
    assert model.predict(table.to_pandas())["score"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_estimators_take_frames(library, topics):
    texts = topics["text"].to_pylist()
    frame = FRAME_TYPES[library]({"label": topics["label"].to_pylist(), "left": texts, "right": texts[::-1]})
    expected = TermSelector(k=9).fit_transform(texts, topics["label"])
    assert (TermSelector(k=9).fit_transform(frame[["left"]], frame[["label"]]) != expected).nnz == 0
    classifier = TextClassifier(options={"text_col": "left", "ngrams": 1}).fit(frame, frame["label"])
    assert (classifier.predict_proba(frame) == classifier.predict_proba(texts)).all()
    assert classifier.score(frame, frame["label"]) > 0.95
    with pytest.raises(fs_spark.UserError, match="text_col"):
        TextClassifier().fit(frame, frame["label"])


def test_save_copies_to_and_from_a_hadoop_file_system(model, spark, tmp_path):
    remote_copy = model.save("viewfs://test/data/saved-model")
    assert remote_copy.save(tmp_path / "copy").predict(TEXTS) == model.predict(TEXTS)
