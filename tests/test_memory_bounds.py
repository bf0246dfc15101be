"""Memory follows the output: no job holds a column per output row, every copy of a text, or classes x terms."""

import gc
import pickle
import random
import tracemalloc
import weakref

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import fs_spark
from fs_spark.api import similar
from fs_spark.cli import main
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.labels import Labels
from fs_spark.engine import make_local_dataset
from fs_spark.feature_selection import top_k
from fs_spark.models.explainer import Explainer
from fs_spark.native import cache
from fs_spark.readers.dedupe import drop_duplicates
from fs_spark.readers.input_splits import InMemorySplit
from fs_spark.scores import association
from fs_spark.text.dictionary import Dictionary
from fs_spark.text.normalization import Normalization
from fs_spark.text_mining import keywords
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import TEXT
from fs_spark.utils.row_sizes import measure_rows


@pytest.fixture
def record_results(monkeypatch):
    """Return a function that wraps `owner.name`, and returns the list of `measure(result)` for its calls."""

    def wrap_function(owner, name, measure):
        measurements = []
        original = getattr(owner, name)

        def call_original(*arguments, **options):
            result = original(*arguments, **options)
            measurements.append(measure(result))
            return result

        monkeypatch.setattr(owner, name, call_original)
        return measurements

    return wrap_function


@pytest.fixture
def padded_topics(topics):
    payloads = [f"{row}{'x' * 2_000}" for row in range(len(topics))]
    return topics.append_column("payload", pa.array(payloads)).append_column("id", pa.array(range(len(topics))))


@pytest.fixture
def small_output_slices(monkeypatch):
    monkeypatch.setattr(thresholds, "OUTPUT_SLICE_BYTES", 100_000, raising=False)


def assert_payloads_match_ids(table):
    assert [payload.rstrip("x") for payload in table["payload"].to_pylist()] == table["id"].to_pylist()


@pytest.mark.usefixtures("small_output_slices")
def test_keywords_repeats_a_passthrough_column_in_bounded_slices(padded_topics, record_results):
    sizes = record_results(keywords, "make_output_table", lambda table: table.nbytes)
    run = fs_spark.keywords(padded_topics, k=3, keep="payload", id_col="id", text_col="text")
    table = run.to_arrow("keywords")
    assert len(table) == 3 * len(padded_topics)
    assert run.manifest["documents"] == len(padded_topics)
    assert_payloads_match_ids(table)
    assert max(sizes) < 110_000


@pytest.mark.usefixtures("small_output_slices")
def test_similar_reads_passthrough_columns_after_the_search(padded_topics, record_results, engine, tmp_path):
    options = {"id_col": "id", "text_col": "text", "partitions": 3}
    vectors = fs_spark.vectorize(padded_topics, tmp_path / "vectors", keep="payload", **options)
    match_sizes = record_results(similar, "find_neighbors", lambda table: table.nbytes)
    queries = padded_topics[:10].select(["id", "text"])
    run = fs_spark.similar(queries, tmp_path / "run", vectors=vectors, k=30, **options, **engine)
    table = run.to_arrow("neighbours")
    assert table["query"].to_pylist() == [str(query) for query in range(10) for _ in range(30)]
    assert table["rank"].to_pylist() == list(range(1, 31)) * 10
    assert_payloads_match_ids(table)
    assert 0 < max(match_sizes) < 100 * len(table)
    assert max(pq.read_table(part).nbytes for part in (tmp_path / "run/neighbours.parquet").glob("part-*")) < 110_000


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["", "x" * 1_000, None, "y"]),
        pa.array([[], ["x" * 500] * 2, None, ["y"]]),
        pa.array([["", ""], ["x" * 500] * 2, None, ["y", ""]], pa.list_(pa.string(), 2)),
        pa.array([{"a": b""}, {"a": b"x" * 1_000}, None, {"a": b"y"}]),
        pa.array([[], [("a", "x" * 1_000)], None, [("a", "y")]], pa.map_(pa.string(), pa.string())),
    ],
    ids=lambda column: str(column.type),
)
def test_row_sizes_include_nested_values(column):
    sizes = measure_rows(pa.table({"value": pa.chunked_array([column[1:], column[:0], column[:1]])}))
    assert 1_000 <= sizes[0] < 1_050
    assert all(sizes[1:] < 50)


@pytest.mark.parametrize("batch_rows", [2, 500], ids=["copies in separate batches", "copies in one batch"])
def test_dedupe_never_holds_all_copies_of_a_text(batch_rows, record_results, monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_COMPACTED_BUCKET_BYTES", 1_000, raising=False)
    ids = pa.array([str(number) for number in random.Random(0).sample(range(1_000), 1_000)], TEXT)
    copies = DocumentBatch(pa.array(["same text"] * 1_000, TEXT), Labels.make_unlabelled(1_000), ids)
    batches = [copies.take(rows) for rows in np.arange(1_000).reshape(-1, batch_rows)]
    row_counts = record_results(DocumentBatch, "concatenate", len)
    buckets = drop_duplicates(make_local_dataset(InMemorySplit(batches)), 1)
    [documents] = buckets.flat_map(lambda bucket: bucket.read()).collect()
    assert documents.ids.to_pylist() == ["0"]
    assert documents.input_stats.dropped == {"duplicate": 999}
    assert max(row_counts) < 100


def test_explaining_a_long_text_allocates_little_per_occurrence(topics, monkeypatch):
    model = fs_spark.train(topics.drop_columns("split"))
    long_text = pa.table({"text": [" ".join(topics["text"].to_pylist() * 8)]})
    expected = fs_spark.predict(long_text, model=model, explain=5).to_arrow("predictions")
    bytes_per_occurrence = []
    explain = Explainer.explain

    def explain_traced(self, block, occurrences, *arguments):
        tracemalloc.start()
        try:
            return explain(self, block, occurrences, *arguments)
        finally:
            bytes_per_occurrence.append(tracemalloc.get_traced_memory()[1] / max(len(occurrences.features), 1))
            tracemalloc.stop()

    monkeypatch.setattr(Explainer, "explain", explain_traced)
    monkeypatch.setattr(thresholds, "MAX_EXPLAINED_OCCURRENCES", 2_000, raising=False)
    assert fs_spark.predict(long_text, model=model, explain=5).to_arrow("predictions") == expected
    assert max(bytes_per_occurrence) < 40


def test_grouped_workbook_holds_neither_cells_nor_open_files(topics, monkeypatch, tmp_path):
    shops = pa.array([f"shop{row % 6}" for row in range(len(topics))])
    run = fs_spark.select(topics.append_column("shop", shops), tmp_path / "run", group_by="shop", method="chi", k=20)
    sheets = []
    close = xlsxwriter.Workbook.close

    def close_after_inspection(workbook):
        sheets.extend((len(sheet.table), sheet.row_data_fh_closed) for sheet in workbook.worksheets())
        close(workbook)

    monkeypatch.setattr(xlsxwriter.Workbook, "close", close_after_inspection)
    assert main(["show", str(tmp_path / "run"), "--xlsx", str(tmp_path / "run.xlsx")]) == 0
    assert sheets == [(1, True)] * 8  # Only the last row of each sheet is in memory.
    workbook = openpyxl.load_workbook(tmp_path / "run.xlsx")
    assert sum(workbook[f"shop{index}"].max_row - 1 for index in range(6)) == run.manifest["tables"]["features"]


def test_only_recent_and_referenced_dictionaries_stay_loaded(monkeypatch, tmp_path):
    dictionaries = [Dictionary("新词 5\n", f"词{index}", Normalization.COMPATIBLE) for index in range(13)]
    first = dictionaries.pop(0)
    first_array = weakref.ref(first.load_lexicon()[0])
    monkeypatch.setenv("FS_SPARK_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_entries", cache.get_entries())
    arrays = [weakref.ref(dictionaries.pop().load_lexicon()[0]) for _ in range(12)]
    gc.collect()
    assert [array() is not None for array in arrays] == [False] * 6 + [True] * 6
    assert first.load_lexicon()[0] is first_array()
    assert any(entry[0] is first_array() for entry in cache.get_entries().values())
    assert len(pickle.dumps(first)) < 1_000


def make_skewed_classes(class_count, vocabulary_size):
    """Most classes have two short documents, so they soon exhaust their own terms and compete for the same others."""
    rng = random.Random(class_count)
    words = [f"w{index}x" for index in range(vocabulary_size)]
    labels = [f"c{index:03}" for index in range(class_count) for _ in range(2 + (index % 7 == 0) + 20 * (index < 3))]
    texts = [
        " ".join(rng.choices(words, k=40 if label < "c003" else 3) + rng.choices(words[:4], k=2)) for label in labels
    ]
    return pa.table({"label": labels, "text": texts})


def select_by_cycling(per_class_features, k):
    rankings = {}
    for row in per_class_features.select(["label", "term", "score"]).to_pylist():
        rankings.setdefault(row["label"], []).append(row)
    queues = [iter(rankings[label]) for label in sorted(rankings)]
    scores = {}
    while queues:
        queue = queues.pop(0)
        if row := next((row for row in queue if row["term"] not in scores), None):
            scores[row["term"]] = row["score"]
            queues.append(queue)
    return list(scores.items())[:k]


@pytest.mark.parametrize("cutoff", [{"k": 250}, {"k": 1_000}, {"threshold": 0.01}], ids=str)
@pytest.mark.parametrize("class_count", [12, 60])
def test_round_robin_in_many_passes_equals_cycling_through_full_rankings(class_count, cutoff, monkeypatch):
    monkeypatch.setattr(thresholds, "MAX_ROUND_ROBIN_CANDIDATES", 200, raising=False)
    table = make_skewed_classes(class_count, 300)
    methods = ["cc", "chi", "mi"]
    options = {"method": methods, "min_df": 1, "partitions": 2}
    full_cutoff = cutoff | {"k": 1_000}
    rankings = fs_spark.select(table, per_class=True, two_sided=True, **options, **full_cutoff).to_arrow("features")
    features = fs_spark.select(table, aggregate="round-robin", **options, **cutoff).to_arrow("features")
    for method in methods:
        is_method = pc.field("method") == method
        actual = [(row["term"], row["score"]) for row in features.filter(is_method).to_pylist()]
        assert actual == select_by_cycling(rankings.filter(is_method), cutoff.get("k"))


def test_round_robin_candidates_do_not_grow_with_classes_times_k(record_results):
    row_counts = record_results(top_k, "find_top_rows", len)
    run = fs_spark.select(make_skewed_classes(300, 900), method="cc", aggregate="round-robin", k=800, min_df=1)
    assert len(run.terms()) == 800
    assert sum(row_counts) < 300 * 800 / 10


def test_top_labels_are_computed_from_only_the_classes_that_have_the_term(record_results):
    cell_counts = record_results(association, "safe_divide", np.size)
    table = make_skewed_classes(300, 900)
    features = fs_spark.select(table, method="df", k=800, min_df=1).to_arrow("features")
    assert sum(cell_counts) < 300 * 800 / 10
    documents = [(row["label"], set(row["text"].split())) for row in table.to_pylist()]
    for row in features[::40].to_pylist():
        class_df = sum(label == row["top_label"] and row["term"] in words for label, words in documents)
        assert row["class_df"] == class_df > 0
