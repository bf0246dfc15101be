"""The sampler. A sample depends only on the texts' hashes and the seed, and never on partitioning or row order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.packed_counts import PackedBlock
from fs_spark.engine import Dataset
from fs_spark.utils.arrays import U64, to_numpy

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def sample_documents(
    blocks: Dataset[DocumentBlock],
    document_count: int,
    max_documents: int,
    seed: int,
    shared_keys: pa.Array | None = None,
) -> DocumentBlock:
    """Collect all documents, or above `max_documents` one copy each of that many texts.

    The sample and its order depend only on the texts and `seed`. `shared_keys` is as in `collect_sample`.
    """
    cutoff = find_sample_cutoff(blocks, max_documents, seed) if document_count > max_documents else None
    block = collect_sample(blocks, cutoff, seed, shared_keys)
    return block.take_terms(to_numpy(pc.sort_indices(block.keys))) if shared_keys is None else block


def compute_sample_priorities(hashes: U64, seed: int) -> U64:
    return hashes * np.uint64((2 * seed * _GOLDEN_RATIO + 1) % 2**64)


def to_sample_cutoff(fraction: float) -> int:
    """Return the priority up to which a sample has about `fraction` of the texts."""
    return min(int(fraction * 2**64), 2**64 - 1)


def find_sample_cutoff(blocks: Dataset[DocumentBlock], text_count: int, seed: int) -> int:
    """Return the highest priority among the `text_count` distinct texts of lowest priority."""
    lowest = blocks.map(lambda block: np.unique(compute_sample_priorities(block.get_text_hashes(), seed))[:text_count])
    return int(lowest.reduce(lambda left, right: np.union1d(left, right)[:text_count])[-1])


def collect_sample(
    blocks: Dataset[DocumentBlock], cutoff: int | None, seed: int, shared_keys: pa.Array | None
) -> DocumentBlock:
    """Collect one copy of each text whose priority is at most `cutoff`, or with None every document.

    `shared_keys` is the vocabulary of every block, or None if each has its own.
    """
    has_shared_keys = shared_keys is not None

    def select_rows(block: DocumentBlock) -> DocumentBlock:
        priorities = compute_sample_priorities(block.get_text_hashes(), seed)
        # Copies may differ in label, punctuation or weight, and their storage order must not choose among them.
        weights = np.ones(len(block)) if block.weights is None else block.weights
        assert block.exact_hashes is not None
        slice_keys = [] if block.slices is None else [block.slices.get_sort_keys()]
        rows = np.lexsort((*slice_keys, -weights, block.exact_hashes, block.labels.get_sort_keys(), priorities))
        if cutoff is not None:
            rows = rows[np.unique(priorities[rows], return_index=True)[1]]
            rows = rows[priorities[rows] <= cutoff]
        return block.take(rows)

    def pack_sample(block: DocumentBlock) -> PackedBlock:
        block = select_rows(block)
        if not has_shared_keys:
            block = block.take_terms(np.flatnonzero(block.count_document_frequencies()))
        return PackedBlock.from_block(block, has_shared_keys)

    parts = blocks.map(pack_sample).persist_on_driver().collect()
    return select_rows(DocumentBlock.concatenate([part.unpack(shared_keys) for part in parts]))
