"""Character shingles, and the exact Jaccard similarity of two texts' sets of them."""

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.native import bit_length, inlined, kernel, to_signed
from fs_spark.text.characters import Characters, decode_utf8
from fs_spark.text.normalization import SYMBOL, Normalization
from fs_spark.text.text_hashes import is_word_character
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import F64, I64, U64, Utf8Buffers, take_rows

SHINGLE_LENGTH = 5  # `_hash_windows` is written for this length.
_POINT_BITS = np.uint64(21)
_WINDOW_MASK = np.uint64((1 << 63) - 1)  # three code points
_HALF_BITS = np.uint64(32)
_WINDOW_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SHINGLE_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_ONE = np.uint64(1)


class Shingles(NamedTuple):
    """Text i has the shingles hashes[offsets[i]:offsets[i + 1]]. It has at least one, and no hash is 0."""

    hashes: U64
    offsets: I64


class TextPairs(NamedTuple):
    """Rows of two arrays of texts. `left_rows` is sorted."""

    left_rows: I64
    right_rows: I64


def hash_shingles(texts: pa.Array) -> Shingles:
    """Hash each window of `SHINGLE_LENGTH` normalized letters, digits and accents.

    A text with none of these is represented by its symbols, such as emoji. A shorter text is one shingle.
    """
    text = decode_utf8(texts, Normalization.COMPATIBLE)
    shingles = Shingles(np.empty(text.offsets[-1], np.uint64), np.zeros(len(texts) + 1, np.int64))
    _hash_shingles(text, shingles)
    return shingles


def compute_similarities(left_texts: pa.Array, right_texts: pa.Array, pairs: TextPairs, threshold: float) -> F64:
    """Return the Jaccard similarity of each pair, or 0 if it is below `threshold`."""
    left_sizes, right_sizes = (np.diff(Utf8Buffers.from_arrow(texts).offsets) for texts in (left_texts, right_texts))
    chunk_indices = np.cumsum(left_sizes[pairs.left_rows] + right_sizes[pairs.right_rows]) // thresholds.BATCH_BYTES
    bounds = [*np.flatnonzero(np.diff(chunk_indices, prepend=-1)).tolist(), len(chunk_indices)]
    similarities = np.zeros(len(chunk_indices))
    for start, end in itertools.pairwise(bounds):
        left_rows, left_indices = np.unique(pairs.left_rows[start:end], return_inverse=True)
        right_rows, right_indices = np.unique(pairs.right_rows[start:end], return_inverse=True)
        left = hash_shingles(take_rows(left_texts, left_rows))
        right = hash_shingles(take_rows(right_texts, right_rows))
        max_length = int(max(np.diff(left.offsets).max(), np.diff(right.offsets).max()))
        slots = np.empty(4 << max_length.bit_length(), np.uint64)
        _drop_repeats(right, slots)
        chunk_pairs = TextPairs(left_indices, right_indices)
        _compare_pairs(left, right, chunk_pairs, np.array([threshold], float), slots, similarities[start:end])
    return similarities


@kernel
def _hash_shingles(text: Characters, shingles: Shingles) -> int:
    """Compact each text into the unused part of `shingles.hashes`, and hash it there."""
    count = 0
    for row in range(len(text.offsets) - 1):
        start, end = np.uint64(text.offsets[row]), np.uint64(text.offsets[row + 1])
        compacted_end = start
        for index in range(start, end):
            is_retained = is_word_character(text.kinds[index])
            shingles.hashes[compacted_end] = text.points[index]
            compacted_end += np.uint64(is_retained)
        if compacted_end == start:
            for index in range(start, end):
                shingles.hashes[compacted_end] = text.points[index]
                compacted_end += np.uint64(text.kinds[index] & SYMBOL != 0)
        count = _hash_windows(shingles.hashes, start, compacted_end, count)
        shingles.offsets[row + 1] = count
    return 0


@inlined
def _hash_windows(values: U64, start: np.uint64, end: np.uint64, count: int) -> int:
    """Hash the code points values[start:end] to values[count:], where count <= start. Return the new count."""
    window = older = old = shingle = np.uint64(0)
    first_full = start + np.uint64(SHINGLE_LENGTH - 1)
    for index in range(start, end):
        window = (window << _POINT_BITS | values[index]) & _WINDOW_MASK
        current = window * _WINDOW_MULTIPLIER
        # The windows of three characters that end here and two characters earlier cover the shingle.
        shingle = (current + (older << _HALF_BITS | older >> _HALF_BITS) ^ current >> _HALF_BITS) * _SHINGLE_MULTIPLIER
        older, old = old, current
        values[np.uint64(count)] = shingle | _ONE
        count += to_signed(index >= first_full)
    if end <= first_full:
        values[count] = shingle | _ONE
        count += 1
    return count


@inlined
def _clear_slots(slots: U64, shingle_count: int) -> np.uint64:
    """Prepare a hash set for `shingle_count` shingles, and return its index mask."""
    slot_count = 4 << bit_length(np.uint64(shingle_count))
    for slot in range(slot_count):
        slots[np.uint64(slot)] = 0
    return np.uint64(slot_count - 1)


@inlined
def _find_slot(slots: U64, mask: np.uint64, shingle: np.uint64) -> np.uint64:
    """Return the slot that holds `shingle`, or else the empty slot for it."""
    slot = shingle >> _HALF_BITS & mask
    while min(slots[slot], slots[slot] ^ shingle) != 0:
        slot = (slot + _ONE) & mask
    return slot


@kernel
def _drop_repeats(shingles: Shingles, slots: U64) -> int:
    count = start = 0
    for row in range(len(shingles.offsets) - 1):
        end = shingles.offsets[row + 1]
        mask = _clear_slots(slots, end - start)
        for index in range(start, end):
            shingle = shingles.hashes[np.uint64(index)]
            slot = _find_slot(slots, mask, shingle)
            shingles.hashes[np.uint64(count)] = shingle
            count += slots[slot] == 0
            slots[slot] = shingle
        shingles.offsets[row + 1] = count
        start = end
    return 0


@kernel
def _compare_pairs(
    left: Shingles, right: Shingles, pairs: TextPairs, threshold: F64, slots: U64, similarities: F64
) -> int:
    """Set the similarities that reach threshold[0]. No text of `right` may repeat a shingle."""
    mask = np.uint64(0)
    left_size = 0
    for pair in range(len(similarities)):
        left_row, right_row = pairs.left_rows[pair], pairs.right_rows[pair]
        if pair == 0 or left_row != pairs.left_rows[pair - 1]:
            mask = _clear_slots(slots, left.offsets[left_row + 1] - left.offsets[left_row])
            left_size = 0
            for index in range(left.offsets[left_row], left.offsets[left_row + 1]):
                slot = _find_slot(slots, mask, left.hashes[np.uint64(index)])
                left_size += slots[slot] == 0
                slots[slot] = left.hashes[np.uint64(index)]
        right_size = right.offsets[right_row + 1] - right.offsets[right_row]
        min_overlap = to_signed((left_size + right_size) * threshold[0] / (1 + threshold[0]))
        if min(left_size, right_size) < min_overlap:
            continue
        overlap = right_size  # an upper bound, until the loop ends
        for index in range(right.offsets[right_row], right.offsets[right_row + 1]):
            overlap -= slots[_find_slot(slots, mask, right.hashes[np.uint64(index)])] == 0
            if overlap < min_overlap:
                break
        similarity = overlap / (left_size + right_size - overlap)
        if similarity >= threshold[0]:
            similarities[pair] = similarity
    return 0
