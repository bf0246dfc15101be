import pickle

import numpy as np
import pytest
import scipy.sparse

from fs_spark.engine import make_local_dataset
from fs_spark.engine.local import LocalDataset
from fs_spark.models import kmeans
from fs_spark.vectorization.matrices import CompactRows, normalize_rows


@pytest.mark.parametrize("block_sizes", [(60,), (3, 57), (0, 3, 4)], ids=["dense", "mixed", "sparse"])
def test_a_step_sums_each_clusters_unit_vectors(block_sizes):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((sum(block_sizes), 20), density=0.3, format="csr", dtype=np.float32, rng=rng)
    centers = normalize_rows(rng.random((4, 20)))
    scale = rng.random(20)
    ends = np.cumsum(block_sizes)
    blocks = [CompactRows.from_matrix(matrix[end - size : end]) for size, end in zip(block_sizes, ends, strict=True)]
    vectors = normalize_rows(matrix.toarray() * scale)
    expected = np.eye(4)[(vectors @ centers.T).argmax(axis=1)].T @ vectors
    np.testing.assert_allclose(kmeans.run_step(make_local_dataset(*blocks), centers, scale).sums, expected)


def test_a_blocks_result_is_not_sized_by_clusters_times_terms(monkeypatch):
    matrix = scipy.sparse.random_array((50, 5_000), density=0.002, format="csr", rng=0)
    centers = normalize_rows(matrix.toarray())
    results = []
    reduce_items = LocalDataset._reduce_items

    def record_results(dataset, combine):
        results.extend(dataset.collect())
        return reduce_items(dataset, combine)

    monkeypatch.setattr(LocalDataset, "_reduce_items", record_results)
    kmeans.run_step(make_local_dataset(CompactRows.from_matrix(matrix)), centers, np.ones(5_000))
    assert len(pickle.dumps(results)) < centers.nbytes / 100
