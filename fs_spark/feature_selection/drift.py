"""--against: `drift`, the distance between two corpora's vectors of document frequencies."""

from typing import NamedTuple

import numpy as np

from fs_spark.counting.count_block import FIRST_CLASS, CountBlock
from fs_spark.documents.stats import GROUP_SEPARATOR
from fs_spark.engine import Dataset
from fs_spark.feature_selection.comparison import INPUT, REFERENCE
from fs_spark.utils.arrays import I64


class _SharedTerms(NamedTuple):
    """The number of terms that two different documents share, summed over all ordered pairs of documents."""

    within_input: int
    within_reference: int
    across: int


def compute_drift(shards: Dataset[CountBlock], input_size: int, reference_size: int) -> float | None:
    """Estimate |p - q|² / (|p|² + |q|²), where p and q are the fractions of each corpus's documents with each term.

    No document is paired with itself, so each of |p|², |q|² and p·q is estimated without bias at any corpus size.
    Return None if a corpus has only one document, or if no two documents of the same corpus share a term.
    """
    if min(input_size, reference_size) < 2:
        return None
    shared = shards.map(_count_shared_terms).sum()
    squared_norms = shared.within_input / (input_size * (input_size - 1))
    squared_norms += shared.within_reference / (reference_size * (reference_size - 1))
    if not squared_norms:
        return None
    return max(0.0, 1 - 2 * shared.across / (input_size * reference_size) / squared_norms)


def _count_shared_terms(shard: CountBlock) -> _SharedTerms:
    input_df = _sum_document_frequencies(shard, INPUT)
    reference_df = _sum_document_frequencies(shard, REFERENCE)
    products = (input_df * (input_df - 1), reference_df * (reference_df - 1), input_df * reference_df)
    # Python's integers cannot overflow, and their sum does not depend on the partitioning.
    return _SharedTerms(*(sum(product[product > 0].tolist()) for product in products))


def _sum_document_frequencies(shard: CountBlock, corpus_label: str) -> I64:
    """Return each term's document frequency in the corpus `corpus_label`, over all groups."""
    is_in_corpus = np.array(
        [False] * FIRST_CLASS + [name.rpartition(GROUP_SEPARATOR)[2] == corpus_label for name in shard.classes]
    )
    counts = shard.pairs.sums[:, shard.sums.index("docs")] * is_in_corpus[shard.pairs.columns]
    return np.bincount(shard.pairs.terms, counts, len(shard.keys)).astype(np.int64)
