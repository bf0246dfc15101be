"""Document-term counts in 4 bytes per entry, for blocks that are persisted or read in many passes."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.engine.dataset import Broadcast, Dataset
from fs_spark.utils.arrays import I64, U32, to_strings

ENTRY_BITS = 32


class PackedCounts(NamedTuple):
    """A CSR matrix. An entry has its term in the low `term_bits` bits, and its count in the others."""

    offsets: I64
    entries: U32
    term_bits: int

    @classmethod
    def from_counts(cls, doc_terms: DocTermCounts, term_count: int) -> "PackedCounts | None":
        """Return None if a count is too large for the remaining bits."""
        term_bits = term_count.bit_length()
        if int(doc_terms.counts.max(initial=0)).bit_length() + term_bits > ENTRY_BITS:
            return None
        entries = doc_terms.counts << np.uint32(term_bits)
        entries |= doc_terms.terms
        return cls(doc_terms.offsets, entries, term_bits)

    def unpack(self) -> DocTermCounts:
        terms = self.entries & np.uint32((1 << self.term_bits) - 1)
        return DocTermCounts(self.offsets, terms, self.entries >> np.uint32(self.term_bits))


class PackedBlock(NamedTuple):
    """A block for storage or transfer. A vocabulary that all blocks share is left out."""

    metadata: DocumentBlock  # It has the counts only if they could not be packed.
    counts: PackedCounts | None

    @classmethod
    def from_block(cls, block: DocumentBlock, has_shared_keys: bool) -> "PackedBlock":
        counts = PackedCounts.from_counts(block.doc_terms, len(block.keys))
        doc_terms = DocTermCounts.make_empty(0) if counts else block.doc_terms
        keys = to_strings([]) if has_shared_keys else block.keys
        return cls(dataclasses.replace(block, keys=keys, doc_terms=doc_terms), counts)

    def unpack(self, shared_keys: pa.Array | None) -> DocumentBlock:
        doc_terms = self.counts.unpack() if self.counts else self.metadata.doc_terms
        keys = self.metadata.keys if shared_keys is None else shared_keys
        return dataclasses.replace(self.metadata, keys=keys, doc_terms=doc_terms)


def persist_blocks(blocks: Dataset[DocumentBlock], keys: Broadcast[pa.Array] | None = None) -> Dataset[DocumentBlock]:
    """Persist `blocks` with packed counts. `keys` is their shared vocabulary, if they have one."""
    packed_blocks = blocks.map(functools.partial(PackedBlock.from_block, has_shared_keys=keys is not None))
    return packed_blocks.persist().map(lambda packed: packed.unpack(keys.value if keys else None))
