"""Runs that earlier releases wrote must load completely and produce the same results."""

import pytest

import fs_spark
from fs_spark.cli.parser import JOBS
from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures"
CORPUS = FIXTURES / "corpus.csv"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("format-*")))
def load_stored_run(request):
    def load_run(name):
        return fs_spark.load(FIXTURES / request.param / name)

    return load_run


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_every_stored_run_loads_and_exports(path, tmp_path):
    run = fs_spark.load(path)
    assert {name: len(run.to_arrow(name)) for name in run.manifest["tables"]} == run.manifest["tables"] != {}
    assert " in 2 classes" in repr(run)
    run.to_html(tmp_path / "page.html")
    run.to_xlsx(tmp_path / "book.xlsx")


def test_each_job_has_a_stored_run():
    assert {path.name for path in FIXTURES.glob("format-*/*")} >= set(JOBS)


def test_stored_counts_features_and_models_reproduce_the_stored_results(load_stored_run):
    assert (
        fs_spark.select(load_stored_run("count")).features.to_pylist() == load_stored_run("select").features.to_pylist()
    )
    vectors = fs_spark.vectorize(CORPUS, features=load_stored_run("select")).to_scipy()
    assert vectors.toarray() == pytest.approx(load_stored_run("vectorize").to_scipy().toarray())
    scores = fs_spark.predict(CORPUS, model=load_stored_run("train")).predictions["score"].to_pylist()
    assert scores == pytest.approx(load_stored_run("predict").predictions["score"].to_pylist())
    clusters = fs_spark.predict(CORPUS, model=load_stored_run("cluster")).predictions["prediction"].to_pylist()
    assert list(map(int, clusters)) == load_stored_run("cluster").assignments["cluster"].to_pylist()


def test_stored_groups_vectors_and_thresholds_reproduce_the_stored_results():
    def load_stored_run(name):
        return fs_spark.load(FIXTURES / "format-2" / name)

    expected_features = fs_spark.select(FIXTURES / "groups.csv", group_by="day").features
    assert (
        fs_spark.select(load_stored_run("grouped-count"), group_by="day").features.to_pylist()
        == expected_features.to_pylist()
    )
    distances = fs_spark.similar(CORPUS, vectors=load_stored_run("vectorize"), k=2).neighbours["distance"].to_pylist()
    assert distances == pytest.approx(load_stored_run("similar").neighbours["distance"].to_pylist(), abs=1e-6)
    actual = fs_spark.predict(CORPUS, model=load_stored_run("thresholded-train"), probabilities=True).predictions
    expected = load_stored_run("thresholded-predict").predictions
    assert actual["prediction"].to_pylist() == expected["prediction"].to_pylist()
    assert actual["probability_差评"].to_pylist() == pytest.approx(expected["probability_差评"].to_pylist())
