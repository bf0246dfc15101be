"""Definitions shared by the compiler and the loader: instruction sets, symbols, argument types and intrinsics."""

import functools
import platform
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

# Kernels are compiled for each set, and a process loads the last that its CPU supports, so a driver's code runs on all
# its executors. No set has fused multiply-add, so all give the same results.
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
INSTRUCTION_SETS: list[tuple[str, ...]] = [(), ("avx2", "bmi", "bmi2", "lzcnt", "popcnt")] if _IS_X86 else [()]

INVALID_ARGUMENTS = -(1 << 63)  # what a kernel returns, without running, if an argument has the wrong type


class CallHeader(NamedTuple):
    """The first words of every call: what the machine code must know about the process that it runs in."""

    object_bytes: int = object.__basicsize__
    tuple_bytes: int = tuple.__basicsize__
    array_type: int = id(np.ndarray)


LANES_BYTES = 32
LANE_COUNT = LANES_BYTES // 4  # of float32
Lanes = NDArray[np.floating]  # In a kernel, `LANES_BYTES` of floats in SIMD registers.


def load_lanes(array: NDArray[np.floating], index: Any) -> Lanes:
    return array[index : index + LANES_BYTES // array.itemsize].copy()


def store_lanes(array: NDArray[np.floating], index: Any, lanes: Lanes) -> None:
    array[index : index + len(lanes)] = lanes


def add_scaled(total: Lanes, lanes: Lanes, factor: Any) -> Lanes:
    """Return `total` + `factor` x `lanes`, where `factor` is cast to the lanes' type."""
    return np.add(total, lanes * lanes.dtype.type(factor))


def prefetch(array: NDArray[Any], index: Any) -> None:
    """In a kernel, prefetch array.flat[index] into the CPU cache."""


def count_trailing_zeros(word: Any) -> int:
    """Return the index of a nonzero uint64's lowest set bit. In a kernel this is one instruction."""
    return (int(word) & -int(word)).bit_length() - 1


def bit_length(word: Any) -> int:
    """Return one more than the index of a uint64's highest set bit, or 0."""
    return int(word).bit_length()


@functools.cache
def get_field_types(annotated: Any) -> tuple[Any, ...]:
    """Return the types of a function's parameters or a named tuple's fields. An array's type is (dtype, ndim)."""
    hints = get_type_hints(annotated, include_extras=True)
    return tuple(getattr(hint, "__metadata__", hint) for name, hint in hints.items() if name != "return")


def get_symbol_name(function: Callable[..., int]) -> str:
    return f"{function.__module__}.{function.__name__}"


def create_machine(features: Sequence[str] = ()) -> Any:
    """Return the LLVM target machine for this architecture's baseline CPU, with `features` added."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(features=",".join(f"+{name}" for name in features), opt=3, jit=True)
