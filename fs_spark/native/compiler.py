"""Compiles kernels to object files. It imports numba, so it is imported only when the cache is cold."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from fs_spark.native import target
from fs_spark.native.arguments import ArgumentReader
from fs_spark.native.target import (
    INVALID_ARGUMENTS,
    LANES_BYTES,
    add_scaled,
    bit_length,
    count_trailing_zeros,
    load_lanes,
    prefetch,
    store_lanes,
)

# No reference counts, and no exception on division by zero: neither needs numba's runtime then.
_FLAGS = {"_nrt": False, "error_model": "numpy"}
_C_LIBRARY = {"memcpy", "memmove", "memset", "exp", "log", "sqrt"}


def compile_objects(kernels: Sequence[Callable[..., int]], helpers: Sequence[Callable[..., Any]]) -> list[bytes]:
    for helper in [*helpers, *kernels]:
        _register_helper(helper)
    module = llvm.parse_assembly("")
    for function in kernels:
        module.link_in(_compile_kernel(function))
    machine = target.create_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)

    declared = {function.name for function in module.functions if function.is_declaration}
    if missing := {name for name in declared - _C_LIBRARY if not name.startswith("llvm.")}:
        raise TypeError(f"a kernel of {kernels[0].__module__} allocates or may raise: it needs {sorted(missing)}")
    machines = map(target.create_machine, target.INSTRUCTION_SETS)
    return [bytes(machine.emit_object(_mark_selects(module))) for machine in machines]


def _mark_selects(module: Any) -> Any:
    """Mark selects as unpredictable, or LLVM's x86 back end would turn branchless code back into branches."""
    assembly = re.sub(r"(?m)^(  %\S+ = select (?!.*!unpredictable).*)$", r"\1, !unpredictable !{}", str(module))
    return llvm.parse_assembly(assembly)


@functools.cache
def _register_helper(helper: Callable[..., Any]) -> None:
    register_jitable(forceinline=True, **_FLAGS)(helper)


def _compile_kernel(function: Callable[..., int]) -> Any:
    """Return an LLVM module that exports the kernel as a C function, whose arguments `ArgumentReader` reads."""
    signature = types.Tuple([_to_numba_type(hint) for hint in target.get_field_types(function)])

    def emit_check(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return ArgumentReader(context, builder, arguments[0]).emit_check(signature)

    def emit_unpack(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return ArgumentReader(context, builder, arguments[0]).emit_unpack(signature)

    is_valid = intrinsic(lambda _, words: (types.boolean(words), emit_check))
    unpack = intrinsic(lambda _, words: (signature(words), emit_unpack))
    compile_entry = numba.cfunc(types.int64(types.CPointer(types.int64)), **_FLAGS)
    entry = compile_entry(lambda words: np.int64(function(*unpack(words))) if is_valid(words) else INVALID_ARGUMENTS)
    module = llvm.parse_assembly(entry.inspect_llvm())
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.name == entry.native_name:
            symbol.name = target.get_symbol_name(function)
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
    return module


def _to_numba_type(hint: Any) -> Any:
    if hint is int:
        return types.int64
    if hasattr(hint, "_fields"):
        return types.BaseTuple.from_types([_to_numba_type(field) for field in target.get_field_types(hint)], hint)
    dtype, dimensions = hint
    return types.Array(numba.from_dtype(dtype), dimensions, "C")


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    address = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, int32(0), int32(3), int32(1)])  # read access, maximum locality, data cache


_prefetch = intrinsic(lambda _, array, index: (types.void(array, types.int64), _emit_prefetch))
overload(prefetch, jit_options=_FLAGS, strict=False)(lambda array, index: lambda array, index: _prefetch(array, index))


def _emit_trailing_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], cgutils.true_bit)


def _emit_bit_length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.sub(ir.IntType(64)(64), builder.ctlz(arguments[0], cgutils.false_bit))


def _define_intrinsic(function: Callable[[Any], int], emit: Callable[..., Any]) -> None:
    instruction = intrinsic(lambda _, word: (types.int64(types.uint64), emit))
    overload(function, jit_options=_FLAGS, strict=False)(lambda word: lambda word: instruction(word))


_define_intrinsic(count_trailing_zeros, _emit_trailing_zeros)
_define_intrinsic(bit_length, _emit_bit_length)


# LLVM's vectorizer does not keep a sum of gathered rows in registers, so kernels get an explicit vector type.
class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"lanes({dtype})")
        self.dtype = dtype


@register_model(_LanesType)  # type: ignore[untyped-decorator]
def _make_lanes_model(manager: Any, numba_type: _LanesType) -> Any:
    vector_type = ir.VectorType(
        manager[numba_type.dtype].get_value_type(), 8 * LANES_BYTES // numba_type.dtype.bitwidth
    )
    return models.PrimitiveModel(manager, numba_type, vector_type)


def _get_lanes_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector_type = context.get_value_type(_LanesType(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), vector_type.as_pointer())


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_get_lanes_address(context, builder, signature, arguments), align=4)


def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    builder.store(arguments[2], _get_lanes_address(context, builder, signature, arguments), align=4)


def _emit_add_scaled(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    total, lanes, factor = arguments
    first_lane = builder.insert_element(lanes.type(ir.Undefined), factor, ir.IntType(32)(0))
    factors = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), lanes.type.count)(None))
    return builder.fadd(total, builder.fmul(lanes, factors))


_load = intrinsic(lambda _, array, index: (_LanesType(array.dtype)(array, types.uint64), _emit_load))
_store = intrinsic(
    lambda _, array, index, lanes: (types.void(array, types.uint64, _LanesType(array.dtype)), _emit_store)
)
_add = intrinsic(lambda _, total, lanes, factor: (lanes(lanes, lanes, lanes.dtype), _emit_add_scaled))
overload(load_lanes, jit_options=_FLAGS, strict=False)(lambda a, b: lambda a, b: _load(a, b))
overload(store_lanes, jit_options=_FLAGS, strict=False)(lambda a, b, c: lambda a, b, c: _store(a, b, c))
overload(add_scaled, jit_options=_FLAGS, strict=False)(lambda a, b, c: lambda a, b, c: _add(a, b, c))
