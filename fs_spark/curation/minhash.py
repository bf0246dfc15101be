"""MinHash signatures by one-permutation hashing, and their LSH band keys.

A shingle's hash selects one of `_BIN_COUNT` bins, and each bin keeps its minimum. An empty bin takes the minimum of
its own hash function over all the shingles. Two texts then agree in a bin with probability equal to their Jaccard
similarity, whatever their lengths, and a long text costs one hash for each shingle.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.curation.shingles import Shingles, hash_shingles
from fs_spark.documents.labels import Labels
from fs_spark.native import inlined, kernel, to_signed
from fs_spark.text.analyzer import slice_texts
from fs_spark.utils.arrays import U32, U64, U64Matrix, to_strings
from fs_spark.utils.grouping import hash_strings

_BIN_COUNT = 128
_BIN_SHIFT = np.uint64(57)
_VALUE_SHIFT = np.uint64(25)  # A bin's value is the 32 bits below those that select the bin.
_EMPTY = np.uint32(0xFFFFFFFF)
_VECTOR_LENGTH = 32  # Padding a loop to a multiple of this avoids its scalar remainder.
_MIN_CANDIDATE_PROBABILITY = 0.98  # for a pair whose similarity equals the threshold
_HALF_BITS = np.uint64(32)
_MIX_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_BAND_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _Workspace(NamedTuple):
    signature: U32
    values: U32  # one text's shingles, for its empty bins
    multipliers: U32  # one hash function for each bin


def choose_band_width(threshold: float) -> int:
    """Return the most bins for each band with which a pair at `threshold` still almost always shares a band."""
    widths = np.arange(1, _BIN_COUNT + 1)
    probabilities = 1 - (1 - threshold**widths) ** (_BIN_COUNT // widths)
    return int(widths[probabilities >= _MIN_CANDIDATE_PROBABILITY].max(initial=1))


def hash_labels(labels: Labels) -> U64:
    """Hash each document's set of labels."""
    return hash_strings(to_strings(repr(sorted(names)) for names in labels.sets))[labels.codes]


def compute_band_keys(texts: pa.Array, label_hashes: U64, band_width: int) -> U64Matrix:
    """Return the keys, of shape (texts, 1 + bands). Texts with different labels share no key.

    Column 0 is a hash of all the shingles, so only texts that are equal after normalization share it.
    """
    keys = np.empty((len(texts), 1 + _BIN_COUNT // band_width), np.uint64)
    multipliers = np.empty(_BIN_COUNT, np.uint32)
    for rows in slice_texts(texts):
        shingles = hash_shingles(texts[rows])
        values = np.empty(np.diff(shingles.offsets).max(initial=0) + _VECTOR_LENGTH, np.uint32)
        workspace = _Workspace(np.empty(_BIN_COUNT, np.uint32), values, multipliers)
        _compute_keys(shingles, label_hashes[rows], band_width, workspace, keys[rows])
    return keys


@kernel
def _compute_keys(
    shingles: Shingles, label_hashes: U64, band_width: int, workspace: _Workspace, keys: U64Matrix
) -> int:
    signature = workspace.signature
    for index in range(_BIN_COUNT):
        workspace.multipliers[index] = _mix_bits(np.uint64(index + 1) * _BAND_MULTIPLIER) | np.uint64(1)
    for row in range(len(label_hashes)):
        start, end = np.uint64(shingles.offsets[row]), np.uint64(shingles.offsets[row + 1])
        for index in range(_BIN_COUNT):
            signature[index] = _EMPTY
        total = label_hashes[row]
        for position in range(start, end):
            shingle = shingles.hashes[position]
            signature[shingle >> _BIN_SHIFT] = min(signature[shingle >> _BIN_SHIFT], np.uint32(shingle >> _VALUE_SHIFT))
            total += shingle ^ shingle >> _HALF_BITS
        _fill_empty_bins(shingles.hashes, start, end, workspace)
        keys[row, 0] = _mix_bits(total)
        for band in range(keys.shape[1] - 1):
            key = label_hashes[row] + np.uint64(band)
            for index in range(band * band_width, (band + 1) * band_width):
                key = key * _BAND_MULTIPLIER + np.uint64(signature[np.uint64(index)])
            keys[row, band + 1] = _mix_bits(key)
    return 0


@inlined
def _fill_empty_bins(hashes: U64, start: np.uint64, end: np.uint64, workspace: _Workspace) -> None:
    padded_count = 0
    for index in range(_BIN_COUNT):
        if workspace.signature[index] != _EMPTY:
            continue
        if padded_count == 0:
            padded_count = (to_signed(end - start) + _VECTOR_LENGTH - 1) // _VECTOR_LENGTH * _VECTOR_LENGTH
            for offset in range(padded_count):
                shingle = hashes[min(start + np.uint64(offset), end - np.uint64(1))]
                workspace.values[offset] = np.uint32(shingle >> _HALF_BITS)
        multiplier = workspace.multipliers[index]
        minimum = _EMPTY
        for offset in range(padded_count):
            minimum = min(minimum, np.uint32(workspace.values[offset] * multiplier))
        workspace.signature[index] = minimum


@inlined
def _mix_bits(value: np.uint64) -> np.uint64:
    value = (value ^ value >> _HALF_BITS) * _MIX_MULTIPLIER
    return value ^ value >> _HALF_BITS
