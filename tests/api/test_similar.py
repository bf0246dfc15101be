import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist

import fs_spark
from fs_spark.vectorization.matrices import make_sparse
from fs_spark.vectorization.neighbors import find_nearest

DISTANCES = {
    "cosine": ("cosine", {}),
    "euclidean": ("euclidean", {}),
    "manhattan": ("cityblock", {}),
    3: ("minkowski", {"p": 3}),
}


@pytest.fixture(scope="module")
def corpus(topics, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parts")
    rows = topics.append_column("id", pa.array([f"d{index:03}" for index in range(360)]))
    for start in (0, 120, 240):
        pq.write_table(rows[start : start + 120], directory / f"{start:03}.parquet")
    return directory


@pytest.mark.parametrize("options", [{}, {"project": "lsa", "dimensions": 8}, {"weighting": "bm25"}], ids=str)
@pytest.mark.parametrize("distance", DISTANCES)
def test_neighbours_equal_scipy_cdist(distance, options, corpus, topics, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.DISTANCE_TILE_CELLS", 100)
    run = fs_spark.vectorize(corpus, partitions=3, keep="split", **options)
    texts = [topics["text"][7].as_py(), "a1 a2 b3 unknown", "c1 n4"]
    neighbors = fs_spark.similar({"id": list("xyz"), "text": texts}, vectors=run, k=5, distance=distance).neighbours
    metric, metric_options = DISTANCES[distance]
    expected = cdist(run.transform(texts).toarray(), run.to_scipy().toarray(), metric, **metric_options).round(9)
    order = np.argsort(expected, kind="stable")[:, :5]
    assert neighbors.column_names == ["query", "rank", "id", "distance", "label", "split"]
    assert neighbors["id"].to_pylist() == [f"d{row:03}" for row in order.ravel()]
    assert neighbors["split"].to_pylist() == topics["split"].take(order.ravel()).to_pylist()
    assert neighbors["distance"].to_numpy() == pytest.approx(np.take_along_axis(expected, order, 1).ravel(), abs=1e-7)
    assert (neighbors["query"].to_pylist(), neighbors["rank"].to_pylist()) == (sorted("xyz" * 5), [1, 2, 3, 4, 5] * 3)


@pytest.mark.parametrize("power", [1, 1.5, 2, 4, 7, 10])
@pytest.mark.parametrize("shared_count", [40, 10**4, 10**8])
def test_a_large_shared_weight_does_not_cancel_the_distance(power, shared_count):
    rows = np.array([[shared_count, 1, 0], [shared_count, 2, 1], [shared_count, 0, 2], [shared_count + 1, 0, 0]], float)
    result = find_nearest(make_sparse(rows[2:]), make_sparse(rows), pa.array(list("abcd")), float(power), 4)
    expected = cdist(rows[2:], rows, "minkowski", p=power)[result["query"].to_numpy(), result["row"].to_numpy()]
    assert len(result) == 8
    assert result["distance"].to_numpy() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize("project", [None, "pca"])
def test_a_text_with_no_features_has_no_neighbours_and_is_counted(distance, project, corpus):
    run = fs_spark.similar(
        {"text": ["unknown"]}, vectors=fs_spark.vectorize(corpus, project=project), distance=distance
    )
    assert (len(run.neighbours), sum(run.manifest["flagged"].values())) == (0, 1)


def test_spark_finds_the_same_neighbours(corpus, spark):
    options = {"vectors": fs_spark.vectorize(corpus, partitions=3), "k": 3}
    assert (
        fs_spark.similar(corpus, master="local[2]", **options).neighbours
        == fs_spark.similar(corpus, **options).neighbours
    )
