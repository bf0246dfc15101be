"""Converts byte masks to bit masks inside kernels."""

import numpy as np

from fs_spark.native import inlined
from fs_spark.utils.arrays import U8

_LOW_BITS = np.uint64(0x0101010101010101)
_HIGH_BITS = np.uint64(0x8080808080808080)
_GATHER_MULTIPLIER = np.uint64(0x0002040810204081)  # moves each byte's high bit into the top byte


@inlined
def pack_bits(flags: U8, mask: int) -> np.uint64:
    """Return a word whose bit i is set if `flags[i] & mask` is not 0, for the first 64 of `flags`."""
    bits = np.uint64(0)
    if len(flags) < 64:
        for index in range(len(flags)):
            bits |= np.uint64(flags[index] & mask != 0) << np.uint64(index)
        return bits
    for first in range(0, 64, 8):
        word = np.uint64(0)
        for index in range(8):  # This compiles to one load.
            word |= np.uint64(flags[first + index]) << np.uint64(8 * index)
        word &= _LOW_BITS * np.uint64(mask)
        nonzero_bytes = ((word & ~_HIGH_BITS) + ~_HIGH_BITS | word) & _HIGH_BITS
        bits |= nonzero_bytes * _GATHER_MULTIPLIER >> np.uint64(56) << np.uint64(first)
    return bits
