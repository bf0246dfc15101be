"""Hashes that are equal for copies of a text, whatever their whitespace, punctuation, case and character width.

Runs store the normalized hashes, so their definition must not change.
"""

from typing import NamedTuple

import numpy as np

from fs_spark.native import inlined, kernel
from fs_spark.text.characters import Characters
from fs_spark.text.normalization import ALPHANUMERIC, DETACHED, MARK, SYMBOL
from fs_spark.utils.arrays import U64

_SEED = np.uint64(0xCBF29CE484222325)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FINAL_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_HALF_WIDTH = np.uint64(32)


class TextHashes(NamedTuple):
    normalized: U64  # hash of the letters, digits and accents, or of the symbols if there are none (emoji-only text)
    exact: U64  # hash of all characters; orders the duplicates of one text, whose terms may differ


def hash_texts(text: Characters) -> TextHashes:
    hashes = TextHashes(*np.empty((2, len(text.offsets) - 1), np.uint64))
    _hash_texts(text, hashes)
    return hashes


@inlined
def is_word_character(kind: int) -> bool:
    """Return whether a character of `kind` is a letter, a digit or an accent."""
    return (kind & ALPHANUMERIC != 0) | (kind & (MARK | DETACHED) == MARK)


@kernel
def _hash_texts(text: Characters, hashes: TextHashes) -> int:
    for row in range(len(hashes.exact)):
        start, end = np.uint64(text.offsets[row]), np.uint64(text.offsets[row + 1])
        normalized = exact = _SEED
        for index in range(start, end):
            point, kind = np.uint64(text.points[index]), text.kinds[index]
            exact = (exact ^ point) * _MULTIPLIER
            updated = (normalized ^ point) * _MULTIPLIER
            normalized = updated if is_word_character(kind) else normalized
        if normalized == _SEED:
            for index in range(start, end):
                if text.kinds[index] & SYMBOL:
                    normalized = (normalized ^ np.uint64(text.points[index])) * _MULTIPLIER
        hashes.normalized[row] = _finalize_hash(normalized)
        hashes.exact[row] = _finalize_hash(exact)
    return 0


@inlined
def _finalize_hash(value: np.uint64) -> np.uint64:
    value = (value ^ value >> _HALF_WIDTH) * _FINAL_MULTIPLIER
    return value ^ value >> _HALF_WIDTH
