import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import write_file


@pytest.fixture(scope="module")
def model(topics):
    return fs_spark.train(topics, ngrams=1)


@pytest.fixture(scope="module")
def records(topics):
    """Every text occurs three times, so that a cutoff divides tied rows."""
    return [{"id": index, **row} for index, row in enumerate(topics.to_pylist()[:100] * 3)]


@pytest.fixture(scope="module")
def shard_directory(records, mounted_directory):
    for name, start, end in [("a", 0, 40), ("b", 40, 220), ("c", 220, 300)]:
        lines = "".join(f"{json.dumps(record)}\n" for record in records[start:end])
        write_file(mounted_directory, f"filter-input/{name}.jsonl.gz", gzip.compress(lines.encode()))
    return mounted_directory / "filter-input"


@pytest.fixture(scope="module")
def probabilities(model, records):
    predictions = fs_spark.predict(pa.Table.from_pylist(records), model=model, probabilities=True).predictions
    return predictions["probability_a"].to_pylist()


def get_best_rows(records, probabilities, count):
    indices = sorted(sorted(range(len(records)), key=lambda index: -probabilities[index])[:count])
    return [records[index] | {"probability": probabilities[index]} for index in indices]


def test_a_threshold_keeps_the_rows_that_reach_it(model, records, probabilities, shard_directory):
    expected = get_best_rows(records, probabilities, 60)
    threshold = min(row["probability"] for row in expected)
    run = fs_spark.filter(shard_directory, model=model, target_class="a", threshold=threshold)
    assert run.documents.to_pylist() == expected
    assert [run.metrics[name] for name in ("documents", "kept_documents", "kept_share")] == [300, 60, 0.2]


@pytest.mark.parametrize(("share", "count"), [(0.001, 1), (0.1, 30), (0.103, 31), (0.505, 152), (1, 300)])
def test_a_share_keeps_the_best_rows_and_the_earliest_of_tied_ones(
    share, count, model, records, probabilities, shard_directory, monkeypatch
):
    monkeypatch.setattr("fs_spark.utils.thresholds.BATCH_BYTES", 4_000)
    monkeypatch.setattr("fs_spark.utils.thresholds.PERSISTED_BATCH_BYTES", 2_000)
    for source in (shard_directory, pa.Table.from_pylist(records)):
        run = fs_spark.filter(source, model=model, target_class="a", share=share, partitions=2)
        assert run.documents.to_pylist() == get_best_rows(records, probabilities, count)


@pytest.mark.parametrize("output_format", ["jsonl.gz", "parquet"])
def test_hadoop_input_and_output_give_the_same_rows(
    output_format, model, records, probabilities, shard_directory, mounted_directory, spark, monkeypatch
):
    monkeypatch.setattr("fs_spark.utils.thresholds.CHUNK_BYTES", 500)
    if output_format == "parquet":  # Spark streams the lines of a large file.
        monkeypatch.setattr("fs_spark.utils.thresholds.MAX_WHOLE_HADOOP_FILE_BYTES", 2_500)
    options = {"model": model, "target_class": "a", "share": 0.103, "output_format": output_format}
    run = fs_spark.filter("viewfs://test/data/filter-input", f"viewfs://test/data/kept-{output_format}", **options)
    expected = get_best_rows(records, probabilities, 31)
    assert fs_spark.load(mounted_directory / f"kept-{output_format}").documents.to_pylist() == expected
    assert [row.asDict() for row in run.to_spark().orderBy("id").collect()] == expected


def test_a_dataframe_keeps_its_nested_columns(model, records, probabilities, spark):
    frame = spark.createDataFrame(records).selectExpr("id", "text", "named_struct('sizes', array(id)) AS meta")
    rows = fs_spark.filter(frame, model=model, target_class="a", share=0.103).documents.to_pylist()
    expected_ids = [row["id"] for row in get_best_rows(records, probabilities, 31)]
    assert [(row["id"], row["meta"]) for row in rows] == [(index, {"sizes": [index]}) for index in expected_ids]


def test_connect_gives_the_same_rows(model, records, probabilities, shard_directory, remote, tmp_path):
    run = fs_spark.filter(shard_directory, tmp_path / "run", model=model, target_class="a", share=0.103, remote=remote)
    assert run.documents.to_pylist() == get_best_rows(records, probabilities, 31)


def test_the_summary_and_the_page_show_the_distribution_and_the_driving_terms(model, shard_directory, tmp_path):
    run = fs_spark.filter(shard_directory, tmp_path / "run", model=model, target_class="a", share=0.2)
    findings = run.manifest["findings"]
    assert [sum(findings["histogram"][name]) for name in ("documents", "kept")] == [300, 60]
    assert findings["kept_classes"] == {"a": 60}
    assert {term[0] for term in findings["driving_terms"]["for"][:10]} == {"a"}
    assert {term[0] for term in findings["driving_terms"]["against"][:10]} <= {"b", "c"}
    assert "60 (20.0%)" in repr(run)
    assert "0.9 to 1.0" in repr(run)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "Kept 60 of 300 documents" in page
    assert f'<span class="term">{findings["driving_terms"]["for"][0]}</span>' in page


def test_a_nonlinear_model_lists_its_selected_terms(topics):
    run = fs_spark.filter(topics, model=fs_spark.train(topics, classifier="knn"), target_class="b", share=0.1)
    assert {term[0] for term in run.manifest["findings"]["driving_terms"]["for"][:5]} == {"b"}


@pytest.mark.parametrize("output_format", ["jsonl.gz", "parquet"])
def test_no_kept_row_gives_an_empty_table_that_a_requirement_can_reject(output_format, model, shard_directory):
    options = {"model": model, "target_class": "a", "threshold": 1, "output_format": output_format}
    assert len(fs_spark.filter(shard_directory, **options).documents) == 0
    with pytest.raises(fs_spark.RequirementError, match="kept_share is 0"):
        fs_spark.filter(shard_directory, require="kept_share>0", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_class": "a"}, "Give either threshold"),
        ({"target_class": "a", "share": 0.1, "threshold": 0.5}, "not both"),
        ({"share": 0.1}, "The model has a, b, c"),
        ({"target_class": "d", "share": 0.1}, "found: a, b, c"),
        ({"target_class": "a", "share": 10}, "at most 1"),
        ({"target_class": "a", "share": 0.1, "where": "label=d"}, "no documents left"),
    ],
)
def test_invalid_requests_are_rejected(options, message, model, topics):
    with pytest.raises(fs_spark.UserError, match=message):
        fs_spark.filter(topics, model=model, **options)


def test_a_model_trained_against_a_reference_keeps_the_rows_that_resemble_its_input(topics, tmp_path):
    rows = topics.to_pylist()
    good = write_file(tmp_path, "good.txt", "".join(f"{row['text']}\n" for row in rows[:200] if row["label"] == "a"))
    pq.write_table(topics[200:], tmp_path / "raw.parquet")
    model = fs_spark.train(good, against=tmp_path / "raw.parquet", ngrams=1)
    assert model.manifest["classes"] == {"input": len(good.read_text().splitlines()), "reference": 160}
    assert "class reference" in repr(model)
    model.to_html(tmp_path / "model.html")
    assert "A trained classifier" in (tmp_path / "model.html").read_text("utf-8")
    labels = fs_spark.filter(tmp_path / "raw.parquet", model=model, share=0.1).documents["label"].to_pylist()
    assert labels == ["a"] * 16
    with pytest.raises(fs_spark.UserError, match="same documents"):
        fs_spark.train(good, against=good)
    with pytest.raises(fs_spark.UserError, match="the classes are the two corpora"):
        fs_spark.train(topics, against=good, label_col="label")
