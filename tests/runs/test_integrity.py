"""Corrupt runs and cache entries never load, and merged counts never include a document twice."""

import shutil

import numpy as np
import pytest

import fs_spark
from fs_spark.native import cache
from tests.support import ROOT, format_delimited, make_table, write_file


def flip_bit(path, offset=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if offset is None else offset] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["terms.json", "model.npz", "features.parquet/part-000000.parquet"])
def test_a_flipped_bit_in_a_model_is_detected(name, topics, tmp_path):
    fs_spark.train(topics, tmp_path / "model")
    flip_bit(tmp_path / "model" / name)
    for use_model in (
        lambda: fs_spark.load(tmp_path / "model"),
        lambda: fs_spark.predict(topics, model=tmp_path / "model"),
    ):
        with pytest.raises(fs_spark.UserError, match=f"{name} is damaged"):
            use_model()


def test_a_flipped_bit_in_counts_or_their_manifest_is_detected(topics, tmp_path, engine):
    fs_spark.count(topics, tmp_path / "counts", **engine)
    flip_bit(next((tmp_path / "counts/counts.parquet").iterdir()))
    with pytest.raises(fs_spark.UserError, match="parquet is damaged"):
        fs_spark.select(tmp_path / "counts", **engine)
    manifest_path = tmp_path / "counts/manifest.json"
    flip_bit(manifest_path, manifest_path.read_bytes().index(b'"documents": 360') + 15)
    with pytest.raises(fs_spark.UserError, match="manifest.json is damaged"):
        fs_spark.select(tmp_path / "counts")


def test_a_corrupt_cache_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("FS_SPARK_CACHE", str(tmp_path))
    for _ in range(2):
        monkeypatch.setattr(cache, "_entries", {})
        assert cache.get_or_build("numbers", lambda: [np.arange(1_000)])[0].tolist() == list(range(1_000))
        flip_bit(tmp_path / "numbers")


@pytest.fixture
def daily_counts(reviews, tmp_path):
    for day in (1, 2):
        rows = [(*row, index % 5) for index, row in enumerate(reviews[day * 120 :][:120])]
        write_file(tmp_path, f"in/{day}.csv", format_delimited([("label", "text", "stars"), *rows]))
    return [fs_spark.count(tmp_path / f"in/{day}.csv", tmp_path / f"day{day}") for day in (1, 2)]


def test_counts_with_overlapping_inputs_are_not_merged(daily_counts, tmp_path):
    total = fs_spark.count(daily_counts)
    assert total.manifest["documents"] == 240
    copied_run = shutil.copytree(tmp_path / "day2", tmp_path / "copy")
    copied_input_counts = fs_spark.count(shutil.copy(tmp_path / "in/2.csv", tmp_path / "again.csv"))
    subset_counts = fs_spark.count(tmp_path / "in/2.csv", where="stars>2")
    for job in (fs_spark.count, fs_spark.select):
        for overlapping_counts in (
            daily_counts[1],
            copied_run,
            copied_input_counts,
            subset_counts,
            fs_spark.count(tmp_path / "in"),
        ):
            with pytest.raises(fs_spark.UserError, match="would count those documents twice"):
                job([total, overlapping_counts])


@pytest.mark.parametrize("conditions", [("stars=0", "stars!=0"), ("stars<2", "stars>=2"), ("label=pos", "label=neg")])
def test_counts_of_disjoint_rows_of_one_file_are_merged(conditions, daily_counts, tmp_path):
    subset_counts = [fs_spark.count(tmp_path / "in/1.csv", where=condition) for condition in conditions]
    assert fs_spark.select(subset_counts).features == fs_spark.select(daily_counts[0]).features


def test_counts_of_one_path_with_different_content_are_merged(daily_counts, tmp_path):
    shutil.copy(tmp_path / "in/2.csv", tmp_path / "in/1.csv")
    assert fs_spark.count([daily_counts[0], fs_spark.count(tmp_path / "in/1.csv")]).manifest["documents"] == 240


def test_overlap_is_detected_for_a_stored_run_without_input_metadata():
    stored_run = ROOT / "tests/fixtures/format-1/count"
    total = fs_spark.count([stored_run, fs_spark.count(make_table([("pos", "new")]))])
    with pytest.raises(fs_spark.UserError, match="twice"):
        fs_spark.count([total, stored_run])
