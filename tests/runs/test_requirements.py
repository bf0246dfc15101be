"""`Run.metrics` and --require."""

import json
import pickle

import pyarrow as pa
import pytest

import fs_spark
from fs_spark.cli import main
from fs_spark.cli.parser import JOBS
from fs_spark.ml.sklearn import TextClassifier
from fs_spark.runs.metrics import compute_run_metrics
from fs_spark.runs.requirements import check_requirements, parse_requirements
from tests.support import ROOT, format_delimited, write_file

FIXTURES = ROOT / "tests/fixtures"
CORPUS = FIXTURES / "corpus.csv"


def read_files(directory):
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


def test_corpus_metrics_count_dropped_rows_but_not_those_that_where_excludes(tmp_path):
    rows = [("a", "red apple", 1)] * 4 + [("b", "blue sky", 1)] * 3 + [("b", "", 1), ("a", "red rose", 1)]
    rows += [("", "green tea", 1)] * 3 + [("c", "old news", 2)] * 20
    path = write_file(tmp_path, "days.csv", format_delimited([("label", "text", "day"), *rows]))
    expected = {"documents": 9, "classes": 2, "smallest_class": 4, "dropped_share": 3 / 12, "empty_share": 1 / 9}
    assert fs_spark.select(path, where="day=1").metrics == expected


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: "-".join(path.parts[-2:]))
def test_a_stored_run_has_metrics_that_its_job_declares(path):
    run = fs_spark.load(path)
    assert (run.metrics["documents"], run.metrics["dropped_share"]) == (run.manifest["documents"], 0)
    assert run.metrics.items() >= run.manifest["findings"].get("measures", {}).items()
    assert run.metrics.keys() <= set(getattr(fs_spark, run.manifest["job"]).metric_names)


def test_a_failed_requirement_exits_with_3_and_changes_no_file(tmp_path, capsys):
    arguments = ["select", str(CORPUS), "--out", str(tmp_path / "run"), "--overwrite", "--json"]
    failing = ["--require", "documents>12", "--require", "classes==2", "--require", "smallest_class >= 7"]
    assert main([*arguments, *failing]) == 3
    assert read_files(tmp_path) == {}
    assert "documents is 12, expected documents>12; smallest_class is 6, expected" in capsys.readouterr().err

    assert main([*arguments, "--require", "documents>=12"]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"] == fs_spark.load(tmp_path / "run").metrics
    earlier_files = read_files(tmp_path)
    assert main([*arguments, "-k", "1", *failing]) == 3
    assert main([*arguments, "--reuse", *failing]) == 3
    assert main([*arguments, "--reuse", "--require", "classes<3"]) == 0
    assert read_files(tmp_path) == earlier_files


@pytest.mark.parametrize("reuse", [False, True])
def test_a_failed_requirement_leaves_the_output_table(spark, tmp_path, reuse):
    options = {"out": tmp_path / "run", "out_table": "required_features", "overwrite": True}
    fs_spark.select(CORPUS, tmp_path / "run", k=3)
    with pytest.raises(fs_spark.RequirementError):
        fs_spark.select(CORPUS, k=3, reuse=reuse, require="documents>12", **options)
    assert not spark.catalog.tableExists("required_features")


def test_the_exception_has_the_failed_conditions_and_the_metrics(topics):
    accuracy = fs_spark.train(topics, split_col="split", require="accuracy>=0.9").metrics["accuracy"]
    with pytest.raises(fs_spark.RequirementError, match="accuracy is") as caught:
        fs_spark.train(topics, split_col="split", require=["auc>0.5", "accuracy<0.9"])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.failed, error.metrics["accuracy"]) == (["accuracy<0.9"], accuracy)
    assert not isinstance(error, fs_spark.UserError)


@pytest.mark.parametrize("condition", ["accuracy>=0", "accuracy<=1", "accuracy!=0.5"])
def test_a_missing_or_nan_metric_fails(condition):
    manifest = fs_spark.load(FIXTURES / "format-2/select").manifest
    for measures in ({}, {"accuracy": float("nan")}, {"accuracy": None}):
        metrics = compute_run_metrics(manifest | {"findings": {"measures": measures}})
        with pytest.raises(fs_spark.RequirementError, match="accuracy could not be measured"):
            check_requirements(parse_requirements(condition), metrics)


def test_a_value_is_not_rounded_to_one_that_would_pass():
    with pytest.raises(fs_spark.RequirementError, match=r"accuracy is 0\.899999,"):
        check_requirements(parse_requirements("accuracy>=0.9"), {"accuracy": 0.899999})


@pytest.mark.parametrize("job", JOBS)
def test_an_unknown_metric_is_rejected_before_the_input_is_opened(job):
    options = {"clusters": 2} if job == "cluster" else {}
    with pytest.raises(fs_spark.UserError, match=rf"which {job} does not report.*Did you mean documents"):
        getattr(fs_spark, job)("missing.csv", require="document>=1", **options)


def test_a_metric_that_the_request_cannot_produce_is_rejected(topics):
    unlabelled = pa.table({"text": ["很好"]})
    calls = [
        lambda **options: fs_spark.select(CORPUS, **options),
        lambda **options: fs_spark.evaluate(CORPUS, clusters=2, **options),
        lambda **options: fs_spark.predict(CORPUS, model=FIXTURES / "format-2/cluster", **options),
        lambda **options: fs_spark.predict(unlabelled, model=FIXTURES / "format-2/train", **options),
        lambda **options: TextClassifier(options=options).fit(topics["text"].to_pylist(), topics["label"].to_pylist()),
    ]
    for call in calls:
        with pytest.raises(fs_spark.UserError, match=r"names the metric accuracy|publishes no run"):
            call(require="accuracy>=0.5")


@pytest.mark.parametrize(
    "condition", ["documents", "documents=>1", "documents>=nan", "documents>=", "0<documents<9", "dropped_share<=5", 1]
)
def test_a_malformed_condition_is_rejected(condition):
    with pytest.raises(fs_spark.UserError, match="require needs"):
        fs_spark.select(CORPUS, require=condition)


def test_tested_documents_excludes_rows_without_a_label(topics):
    model = fs_spark.train(topics, where="split=train", ngrams=1)
    test_rows = [row for row in topics.to_pylist() if row["split"] == "test"]
    table = pa.Table.from_pylist([row | {"label": None} for row in test_rows[30:]] + test_rows[:30])
    with pytest.raises(fs_spark.RequirementError, match="tested_documents is 30"):
        fs_spark.predict(table, model=model, require=["documents>=50", "tested_documents>=50"])
