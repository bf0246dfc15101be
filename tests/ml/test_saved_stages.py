"""Spark ML stages saved by earlier releases must load and reproduce their recorded output."""

import json

import pytest

from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("spark-ml-*")))
def fixture_directory(request):
    return FIXTURES / request.param


@pytest.fixture
def expected(fixture_directory):
    return json.loads((fixture_directory / "expected.json").read_text("utf-8"))


@pytest.fixture
def frame(spark, expected):
    return spark.createDataFrame([(row["label"], row["text"]) for row in expected["rows"]], "label string, text string")


def test_a_saved_model_reproduces_its_recorded_results(fixture_directory, expected, frame):
    from pyspark.ml import PipelineModel

    model = PipelineModel.load(str(fixture_directory / "model"))
    assert model.stages[0].vocabulary == expected["vocabulary"]
    for actual, expected_row in zip(model.transform(frame).collect(), expected["rows"], strict=True):
        assert actual.features.indices.tolist() == expected_row["indices"]
        assert actual.features.values.tolist() == pytest.approx(expected_row["values"])
        if "prediction" in expected_row:
            assert actual.prediction == expected_row["prediction"]
            assert actual.probability.tolist() == pytest.approx(expected_row["probability"])


def test_a_saved_estimator_keeps_its_options(fixture_directory, frame):
    from pyspark.ml import Pipeline

    vocabulary = Pipeline.load(str(fixture_directory / "estimator")).fit(frame).stages[0].vocabulary
    assert "云 原生" in vocabulary
    assert len(vocabulary) <= 40
