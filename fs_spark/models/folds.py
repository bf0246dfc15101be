"""Folds for cross-validation."""

import numpy as np

from fs_spark.documents.labels import Labels
from fs_spark.utils.arrays import I64, U64


def assign_stratified_folds(text_hashes: U64, labels: Labels, fold_count: int, seed: int) -> I64:
    """Return each document's fold index, stratified by class. Duplicates of a text are in the same fold."""
    label_keys = labels.get_sort_keys()
    # Duplicates may have different labels, and the result must not depend on the row order.
    order = np.lexsort((label_keys, text_hashes))
    unique_hashes, first_indices = np.unique(text_hashes[order], return_index=True)
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(first_indices)), label_keys[order[first_indices]]))
    return (np.argsort(shuffled) % fold_count)[unique_hashes.searchsorted(text_hashes)]
