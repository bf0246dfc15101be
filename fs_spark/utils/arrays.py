"""Array types, and zero-copy conversion between numpy and Arrow.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas, which takes as long as a whole small job.
These helpers go through buffers instead.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# The annotations give a kernel's compiler the element type and the number of dimensions.
U8 = Annotated[NDArray[np.uint8], np.dtype(np.uint8), 1]
U16 = Annotated[NDArray[np.uint16], np.dtype(np.uint16), 1]
U32 = Annotated[NDArray[np.uint32], np.dtype(np.uint32), 1]
U64 = Annotated[NDArray[np.uint64], np.dtype(np.uint64), 1]
I64 = Annotated[NDArray[np.int64], np.dtype(np.int64), 1]
F64 = Annotated[NDArray[np.float64], np.dtype(np.float64), 1]
F32 = Annotated[NDArray[np.float32], np.dtype(np.float32), 1]
U8Matrix = Annotated[NDArray[np.uint8], np.dtype(np.uint8), 2]
U64Matrix = Annotated[NDArray[np.uint64], np.dtype(np.uint64), 2]
U32Matrix = Annotated[NDArray[np.uint32], np.dtype(np.uint32), 2]
I64Matrix = Annotated[NDArray[np.int64], np.dtype(np.int64), 2]
F32Matrix = Annotated[NDArray[np.float32], np.dtype(np.float32), 2]
F64Matrix = Annotated[NDArray[np.float64], np.dtype(np.float64), 2]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

TEXT = pa.large_string()


class Utf8Buffers(NamedTuple):
    """The buffers of a string array: string i is data[offsets[i]:offsets[i + 1]]."""

    data: U8
    offsets: I64

    @classmethod
    def from_arrow(cls, texts: pa.Array) -> "Utf8Buffers":
        texts = texts if texts.type == TEXT else texts.cast(TEXT)
        if len(texts) == 0:
            return cls(np.empty(0, np.uint8), np.zeros(1, np.int64))
        _, offsets, data = texts.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(texts) + 1, texts.offset * 8)
        return cls(np.frombuffer(data or b"", np.uint8), offsets)

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(TEXT, len(self.offsets) - 1, buffers)


class RaggedArray(NamedTuple):
    """Lists of numbers: list i is values[offsets[i]:offsets[i + 1]]."""

    values: U32
    offsets: I64


def to_offsets(lengths: NDArray[Any]) -> I64:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])  # `np.cumsum` has several times the call overhead
    return offsets


def enumerate_groups(lengths: I64) -> I64:
    """Return each element's index within its group, for consecutive groups of these `lengths`."""
    offsets = to_offsets(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def concat_ragged(parts: Sequence[RaggedArray]) -> RaggedArray:
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    return RaggedArray(np.concatenate([part.values for part in parts]), to_offsets(lengths))


def grow_array(array: NDArray[Any], size: int) -> NDArray[Any]:
    """Return `array`, or a zero-padded copy of at least twice its length if it is shorter than `size`."""
    if len(array) >= size:
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger


def pack_bytes(values: Iterable[bytes]) -> Utf8Buffers:
    chunks = list(values)
    offsets = np.fromiter(itertools.accumulate(map(len, chunks), initial=0), np.int64, len(chunks) + 1)
    return Utf8Buffers(np.frombuffer(b"".join(chunks), np.uint8), offsets)


def to_strings(values: Iterable[str]) -> pa.Array:
    return pack_bytes(value.encode(errors="replace") for value in values).to_arrow()


def find_indices(values: pa.Array, value_set: pa.Array) -> I64:
    """Return the index of each of `values` in `value_set`, or -1 if it is absent."""
    missing_index = to_arrow(np.array([-1], np.int32))[0]
    return to_numpy(pc.coalesce(pc.index_in(values, value_set), missing_index)).astype(np.int64)


def to_scalar(value: str) -> pa.Scalar:
    return to_strings([value])[0]


def repeat_string(value: str, count: int) -> pa.Array:
    return pa.repeat(to_scalar(value), count)


def to_lists(offsets: I64, values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(to_arrow(offsets), values)


def to_arrow(values: NDArray[Any]) -> pa.Array:
    if values.dtype == bool:
        return to_arrow(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(values: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Convert an Arrow column of numbers or booleans, which must have no nulls, to numpy."""
    values = combine_chunks(values)
    if values.type == pa.bool_():
        return to_numpy(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


def combine_chunks(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    if values.num_chunks == 1:
        return values.chunk(0)
    return pa.concat_arrays(values.chunks) if values.num_chunks else pa.nulls(0, values.type)


def take_rows(values: Any, indices: NDArray[Any]) -> Any:
    return values.take(to_arrow(indices))


def filter_rows(values: Any, mask: BoolArray) -> Any:
    return values if mask.all() else take_rows(values, np.flatnonzero(mask))


def map_masked(function: Callable[[str], str], texts: pa.Array, mask: pa.Array) -> pa.Array:
    replacements = to_strings(map(function, texts.filter(mask).to_pylist()))
    return combine_chunks(pc.replace_with_mask(texts, mask, replacements))
