"""Linear-time grouping by integer key, string or hash."""

import numpy as np
import pyarrow as pa

from fs_spark.native import inlined, kernel, prefetch, to_signed
from fs_spark.utils.arrays import I64, U32, U64, RaggedArray, Utf8Buffers, take_rows, to_offsets

_FNV_OFFSET_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_HALF_BITS, _LOW_MASK = np.uint64(32), np.uint64(0xFFFFFFFF)
_PREFETCH_DISTANCE = 16
_MIX_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


def group_indices(groups: U32, group_count: int) -> RaggedArray:
    """Return, for each group from 0 to `group_count` - 1, its indices in `groups`, in ascending order."""
    members = RaggedArray(np.empty(len(groups), np.uint32), to_offsets(np.bincount(groups, minlength=group_count)))
    _scatter_indices(groups, members.offsets.copy(), members.values)
    return members


def dictionary_encode(values: pa.Array) -> tuple[U32, pa.Array]:
    """Return each string's code, and the distinct strings in order of first appearance."""
    # Arrow's dictionary_encode stalls on every cache miss, and this step dominates the merging of counts.
    codes, first_rows = np.empty((2, len(values)), np.uint32)
    slots = np.zeros(2 << len(values).bit_length(), np.uint64)
    count = _encode_rows(Utf8Buffers.from_arrow(values), hash_strings(values), slots, codes, first_rows)
    return codes, values if count == len(values) else take_rows(values, first_rows[:count])


def hash_strings(texts: pa.Array) -> U64:
    """Return hashes that are stable across processes and releases. They serve to partition and sample, not as ids."""
    hashes = np.empty(len(texts), np.uint64)
    _hash_rows(Utf8Buffers.from_arrow(texts), hashes)
    return hashes


def hash_partition(texts: pa.Array, partition_count: int) -> U32:
    return (hash_strings(texts) % np.uint64(partition_count)).astype(np.uint32)


@kernel
def _scatter_indices(groups: U32, next_offsets: I64, indices: U32) -> int:
    for index in range(len(groups)):
        indices[next_offsets[groups[index]]] = index
        next_offsets[groups[index]] += 1
    return 0


@kernel
def _hash_rows(texts: Utf8Buffers, hashes: U64) -> int:
    for row in range(len(hashes)):
        value = _FNV_OFFSET_BASIS
        for index in range(texts.offsets[row], texts.offsets[row + 1]):
            value = (value ^ np.uint64(texts.data[index])) * _FNV_PRIME
        value = (value ^ value >> _HALF_BITS) * _MIX_MULTIPLIER
        hashes[row] = value ^ value >> _HALF_BITS
    return 0


@kernel
def _encode_rows(texts: Utf8Buffers, hashes: U64, slots: U64, codes: U32, first_rows: U32) -> int:
    """Encode the strings and return the distinct count. A slot holds the low half of a hash, and 1 + the code."""
    count = 0
    mask = np.uint64(len(slots) - 1)
    for row in range(len(hashes)):
        prefetch(slots, hashes[min(row + _PREFETCH_DISTANCE, len(hashes) - 1)] >> _HALF_BITS & mask)
        slot = hashes[row] >> _HALF_BITS & mask
        tag = hashes[row] << _HALF_BITS
        while slots[slot] != 0:
            if slots[slot] ^ tag <= _LOW_MASK and _are_equal(texts, first_rows[to_signed(slots[slot] ^ tag) - 1], row):
                break
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] == 0:
            first_rows[count] = row
            count += 1
            slots[slot] = tag | np.uint64(count)
        codes[row] = to_signed(slots[slot] & _LOW_MASK) - 1
    return count


@inlined
def _are_equal(texts: Utf8Buffers, left: int, right: int) -> bool:
    index, end = texts.offsets[left], texts.offsets[left + 1]
    shift = texts.offsets[right] - texts.offsets[left]
    if texts.offsets[right + 1] != end + shift:
        return False
    while index < end and texts.data[index] == texts.data[index + shift]:
        index += 1
    return bool(index == end)
