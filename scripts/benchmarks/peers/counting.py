"""Builds CountVectorizer's document-term matrix, tokenizing and counting in a process pool."""

import math
import multiprocessing
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, vstack
from sklearn.feature_extraction.text import CountVectorizer

_worker_state: dict[str, Any] = {}  # Forked workers inherit it, so the texts are never pickled.


def _count_partition(partition: slice) -> tuple[Any, list[str]]:
    vectorizer = CountVectorizer(analyzer=_worker_state["analyzer"], dtype=np.int32)
    return vectorizer.fit_transform(_worker_state["texts"][partition]), vectorizer.get_feature_names_out().tolist()


def count_terms(texts: list[str], analyzer: Callable[[str], list[str]], min_df: int = 2) -> tuple[Any, Any]:
    """Return the count matrix and the term of each column."""
    _worker_state.update(texts=texts, analyzer=analyzer)
    partition_size = math.ceil(len(texts) / (os.cpu_count() or 1))
    with multiprocessing.get_context("fork").Pool() as pool:
        partition_counts = pool.map(
            _count_partition, [slice(start, start + partition_size) for start in range(0, len(texts), partition_size)]
        )
    vocabulary: dict[str, int] = {}
    column_mappings = [
        np.array([vocabulary.setdefault(term, len(vocabulary)) for term in terms], np.int32)
        for _, terms in partition_counts
    ]
    counts = vstack(
        [
            csr_matrix((matrix.data, column_mapping[matrix.indices], matrix.indptr), (matrix.shape[0], len(vocabulary)))
            for (matrix, _), column_mapping in zip(partition_counts, column_mappings, strict=True)
        ]
    )
    keep_mask = np.bincount(counts.indices, minlength=len(vocabulary)) >= min_df
    return counts if keep_mask.all() else counts[:, keep_mask], np.array(list(vocabulary), object)[keep_mask]
