"""A returned or reused run is complete, and matches the requested inputs and options."""

import gc
import os
import pickle
import signal

import pytest

import fs_spark
from fs_spark.cli import main
from fs_spark.feature_selection.search import wrappers
from tests.support import posix_only, write_file

REUSE_OPTIONS = {"reuse": True, "overwrite": True}


@pytest.fixture
def corpus(tmp_path):
    return write_file(tmp_path, "rows.csv", "label,text\n" + "a,x z\nb,y w z\na,x z\nb,y z\n" * 5)


def test_reuse_distinguishes_an_explicit_default(corpus, tmp_path):
    features = fs_spark.select(corpus, method="df,chi", k=2)
    first_terms = fs_spark.vectorize(corpus, tmp_path / "run", features=features).terms()
    expected = fs_spark.vectorize(corpus, features=features, method="chi").terms()
    assert expected != first_terms
    assert (
        fs_spark.vectorize(corpus, tmp_path / "run", features=features, method="chi", **REUSE_OPTIONS).terms()
        == expected
    )


def test_reuse_compares_a_term_list_by_content(corpus, tmp_path):
    for term in "xy":
        term_list = write_file(tmp_path, "terms.txt", term)
        os.utime(term_list, (1, 1))
        assert fs_spark.select(corpus, tmp_path / "run", terms=term_list, **REUSE_OPTIONS).terms() == [term]


def test_reuse_replaces_a_corrupt_run(corpus, tmp_path):
    expected = fs_spark.select(corpus, tmp_path / "run").features
    part = next((tmp_path / "run/features.parquet").iterdir())
    part.write_bytes(bytes(part.stat().st_size))
    assert fs_spark.select(corpus, tmp_path / "run", **REUSE_OPTIONS).features == expected


@pytest.fixture
def run_search(corpus, tmp_path, monkeypatch):
    """A function that runs a search in this process, raises `signal_number` if given, and returns the exit status."""
    old_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    arguments = ["select", str(corpus), "--out", str(tmp_path / "run"), "--overwrite", "--reuse"]
    arguments += ["--method", "chi", "-k", "2", "--search", "ga"]

    def run_cli(signal_number=None, evaluations=20):
        with monkeypatch.context() as patch:
            if signal_number:
                patch.setattr(wrappers, "_evaluate_subsets", lambda *_: signal.raise_signal(signal_number))
            return main([*arguments, "--evaluations", str(evaluations)])

    yield run_cli
    for number, handler in old_handlers.items():
        signal.signal(number, handler)


@posix_only("Windows has no SIGTERM")
def test_sigterm_during_a_search_publishes_nothing(run_search, tmp_path):
    assert (run_search(signal.SIGTERM), os.listdir(tmp_path)) == (1, ["rows.csv"])


def test_an_interrupted_search_is_never_reused_and_replaces_no_run(run_search, tmp_path):
    assert run_search(signal.SIGINT) == 1
    assert fs_spark.load(tmp_path / "run").manifest["interrupted"]
    assert run_search() == 0
    manifest = fs_spark.load(tmp_path / "run").manifest
    assert "interrupted" not in manifest
    assert run_search(signal.SIGINT, evaluations=30) == 1
    assert fs_spark.load(tmp_path / "run").manifest == manifest


def test_a_pickled_run_outlives_its_temporary_directory(corpus):
    run = fs_spark.select(corpus)
    expected = run.features
    original_path = run.path
    payload = pickle.dumps(run)
    del run
    gc.collect()
    assert not os.path.exists(original_path)
    restored = pickle.loads(payload)
    assert restored.features == expected
    assert fs_spark.vectorize(corpus, features=restored).terms() == restored.terms()
