"""Lays out a trie as a double array, in which a node's child for a code is at the node's base plus the code."""

import numpy as np

from fs_spark.native import kernel
from fs_spark.utils.arrays import I64, U8, U32, to_offsets

NO_NODE = 0  # the result of a failed transition, and the code of every symbol outside the alphabet
NO_PARENT = 0xFFFFFFFF
_IS_SLOT, _IS_BASE = 1, 2


def assign_slots(parents: I64, codes: U32, alphabet_size: int) -> tuple[I64, I64]:
    """Return each prefix's slot, and the base of its children. A prefix whose parent is -1 has its code as slot.

    A leaf's base is 0. The other bases are distinct, so a slot and its code determine the parent.
    """
    children = np.flatnonzero(parents >= 0)
    children = children[np.lexsort((codes[children], parents[children]))]
    child_counts = np.bincount(parents[children], minlength=len(parents))
    # Nodes with many children go first, while the array is sparse. Single children fill the gaps.
    order = np.argsort(-child_counts, kind="stable")[: np.count_nonzero(child_counts)]
    bases = np.zeros(len(parents), np.int64)
    offsets = to_offsets(child_counts)
    capacity = 2 * (len(parents) + alphabet_size)
    while not _assign_bases(order, offsets, codes[children], alphabet_size, np.zeros(capacity, np.uint8), bases):
        capacity *= 2
    return bases[parents] * (parents >= 0) + codes.astype(np.int64), bases


@kernel
def _assign_bases(order: I64, offsets: I64, codes: U32, alphabet_size: int, occupied: U8, bases: I64) -> int:
    """Assign bases by first fit; restart the scan when the child count drops by 1/4. Return 0 if out of slots."""
    slot = last_count = 0
    for parent in order:
        first, end = offsets[parent], offsets[parent + 1]
        if not last_count or 4 * (end - first) <= 3 * last_count:
            slot, last_count = alphabet_size + 1, end - first
        sibling = first
        while sibling < end:
            if slot + alphabet_size >= len(occupied):
                return 0
            base = slot - codes[first]
            if occupied[base + codes[sibling]] & _IS_SLOT or occupied[base] & _IS_BASE:
                slot += 1
                sibling = first
            else:
                sibling += 1
        bases[parent] = slot - codes[first]
        occupied[bases[parent]] |= _IS_BASE
        for sibling in range(first, end):
            occupied[bases[parent] + codes[sibling]] |= _IS_SLOT
    return 1
