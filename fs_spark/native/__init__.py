"""Kernels: plain Python functions that numba compiles once and that later processes load without numba."""

from fs_spark.native.kernel import inlined, kernel, to_signed
from fs_spark.native.target import (
    LANE_COUNT,
    LANES_BYTES,
    add_scaled,
    bit_length,
    count_trailing_zeros,
    load_lanes,
    prefetch,
    store_lanes,
)

__all__ = [
    "LANES_BYTES",
    "LANE_COUNT",
    "add_scaled",
    "bit_length",
    "count_trailing_zeros",
    "inlined",
    "kernel",
    "load_lanes",
    "prefetch",
    "store_lanes",
    "to_signed",
]
