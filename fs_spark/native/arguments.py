"""Emits the code that reads and checks a kernel's arguments, straight from their Python objects.

Doing this in Python would take most of the time of a call on one short text. The code runs without the GIL, which is
safe because it only reads tuples and arrays that the caller holds. Integers have no stable layout, so they are passed
as machine words, after the fields of `CallHeader`.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from fs_spark.native.target import CallHeader

# Word offsets from the end of an object's header. They are part of the ABIs of CPython and of numpy 2.
_TYPE_FIELD = -1
_TUPLE_LENGTH_FIELD = 0
_DATA_FIELD, _NDIM_FIELD, _SHAPE_FIELD, _DTYPE_FIELD, _FLAGS_FIELD = 0, 1, 2, 5, 6
_KIND_FIELD, _ITEMSIZE_FIELD = 1, 3  # of a dtype
_C_CONTIGUOUS = 1
_WORD = ir.IntType(64)


class ArgumentReader:
    def __init__(self, context: Any, builder: Any, words: Any) -> None:
        self._context = context
        self._builder = builder
        self._words: Iterator[Any] = (builder.load(cgutils.gep(builder, words, index)) for index in itertools.count())
        self._header = CallHeader(*itertools.islice(self._words, len(CallHeader._fields)))
        self._arguments = next(self._words)

    def emit_check(self, signature: Any) -> Any:
        """Return whether each tuple has the expected length, and each array is contiguous and of the expected type."""
        builder = self._builder
        is_valid = cgutils.alloca_once_value(builder, cgutils.false_bit)
        exit_block = builder.append_basic_block()
        for condition in self._iter_conditions(signature, self._arguments):
            next_block = builder.append_basic_block()  # A condition makes the later loads safe.
            builder.cbranch(condition, next_block, exit_block)
            builder.position_at_end(next_block)
        builder.store(cgutils.true_bit, is_valid)
        builder.branch(exit_block)
        builder.position_at_end(exit_block)
        return builder.load(is_valid)

    def emit_unpack(self, signature: Any) -> Any:
        return self._unpack_value(signature, self._arguments)

    def _iter_conditions(self, numba_type: Any, address: Any) -> Iterator[Any]:
        builder = self._builder
        if isinstance(numba_type, types.BaseTuple):
            yield self._is_equal(self._load_field(address, _TUPLE_LENGTH_FIELD), len(numba_type))
            for index, field_type in enumerate(numba_type):
                yield from self._iter_conditions(field_type, self._load_item(address, index))
        elif isinstance(numba_type, types.Array):
            yield builder.icmp_unsigned("==", self._load_field(address, _TYPE_FIELD), self._header.array_type)
            yield self._is_equal(self._load_field(address, _NDIM_FIELD, bit_count=32), numba_type.ndim)
            flags = self._load_field(address, _FLAGS_FIELD, bit_count=32)
            yield self._is_equal(builder.and_(flags, flags.type(_C_CONTIGUOUS)), _C_CONTIGUOUS)
            dtype, expected = self._load_field(address, _DTYPE_FIELD), as_dtype(numba_type.dtype)
            yield self._is_equal(self._load_field(dtype, _KIND_FIELD, bit_count=8), ord(expected.kind))
            yield self._is_equal(self._load_field(dtype, _ITEMSIZE_FIELD), expected.itemsize)

    def _unpack_value(self, numba_type: Any, address: Any) -> Any:
        context, builder = self._context, self._builder
        if isinstance(numba_type, types.BaseTuple):
            members = [
                self._unpack_value(field, self._load_item(address, index)) for index, field in enumerate(numba_type)
            ]
            return context.make_tuple(builder, numba_type, members)
        if not isinstance(numba_type, types.Array):
            return next(self._words)
        array = context.make_array(numba_type)(context, builder)
        data = builder.inttoptr(self._load_field(address, _DATA_FIELD), array.data.type)
        shape = [self._load_word(self._load_field(address, _SHAPE_FIELD), axis) for axis in range(numba_type.ndim)]
        strides = [_WORD(as_dtype(numba_type.dtype).itemsize)]
        for extent in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        return populate_array(array, data, shape, strides, itemsize=strides[-1], meminfo=None)._getvalue()

    def _is_equal(self, value: Any, expected: int) -> Any:
        return self._builder.icmp_unsigned("==", value, value.type(expected))

    def _load_item(self, address: Any, index: int) -> Any:
        return self._load_word(self._builder.add(address, self._header.tuple_bytes), index)

    def _load_field(self, address: Any, index: int, bit_count: int = 64) -> Any:
        return self._load_word(self._builder.add(address, self._header.object_bytes), index, bit_count)

    def _load_word(self, address: Any, index: int, bit_count: int = 64) -> Any:
        """Load the first `bit_count` bits of word `index`."""
        word_address = self._builder.add(address, _WORD(8 * index))
        return self._builder.load(self._builder.inttoptr(word_address, ir.IntType(bit_count).as_pointer()))
