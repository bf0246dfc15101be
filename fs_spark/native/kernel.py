"""Declares and calls kernels.

Importing numba and loading its own cache takes about a second in every process, on the driver and on each executor.
So a module's kernels are compiled to one object file, which llvmlite alone can load. As a result, a kernel
cannot allocate or raise: its caller passes every array, and it returns one integer.
"""

import ctypes
import functools
import importlib.util
import operator
import pkgutil
import platform
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from fs_spark.native import cache
from fs_spark.native.target import (
    INSTRUCTION_SETS,
    INVALID_ARGUMENTS,
    CallHeader,
    create_machine,
    get_field_types,
    get_symbol_name,
)

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

_kernels: dict[str, list[Callable[..., int]]] = defaultdict(list)
_helpers: list[Callable[..., Any]] = []
_loaded_modules: set[str] = set()
_ENTRY_POINT_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)  # ctypes releases the GIL for the call


def inlined(function: F) -> F:
    """Mark a function that kernels may call."""
    _helpers.append(function)
    return function


@inlined
def to_signed(value: Any) -> int:
    """Cast to int64. numba adds two unsigned integers as uint64, and a uint64 and a signed integer as a float."""
    return np.int64(value)  # type: ignore[return-value]


def kernel(function: Callable[P, int]) -> Callable[P, int]:
    """Run `function` as machine code. Parameters are ints, typed arrays, or named tuples of those."""
    _kernels[function.__module__].append(function)

    @functools.wraps(function)
    def call_kernel(*arguments: P.args, **_: P.kwargs) -> int:
        return _make_caller(function)(arguments)

    return call_kernel


def compile_kernels() -> None:
    """Compile, or load from the cache, every kernel imported so far."""
    for module in list(_kernels):
        _get_machine_code(module)


@functools.cache
def _make_caller(function: Callable[..., int]) -> Callable[[tuple[Any, ...]], int]:
    """Return a caller that passes the `CallHeader`, the arguments' address and each int, as machine words."""
    int_paths = list(_iter_int_paths(function))
    pack_words = functools.partial(struct.Struct(f"{len(CallHeader()) + 1 + len(int_paths)}q").pack, *CallHeader())
    entry_point = _load_entry_point(function)

    def call_kernel(arguments: tuple[Any, ...]) -> int:
        ints = [functools.reduce(operator.getitem, path, arguments) for path in int_paths]
        result: int = entry_point(pack_words(id(arguments), *ints))
        if result == INVALID_ARGUMENTS:
            raise TypeError(f"{function.__name__} needs contiguous arrays of its annotated types, not {arguments!r}")
        return result

    return call_kernel


def _iter_int_paths(annotated: Any) -> Iterator[tuple[int, ...]]:
    """Yield the indices that lead to each int among a function's parameters or a named tuple's fields."""
    for index, hint in enumerate(get_field_types(annotated)):
        if hint is int:
            yield (index,)
        elif hasattr(hint, "_fields"):
            yield from ((index, *path) for path in _iter_int_paths(hint))


def _load_entry_point(function: Callable[..., int]) -> Any:
    import llvmlite.binding as llvm

    with cache.lock:
        if function.__module__ not in _loaded_modules:
            cpu_features = llvm.get_host_cpu_features() if len(INSTRUCTION_SETS) > 1 else {}
            supported = [index for index, names in enumerate(INSTRUCTION_SETS) if all(map(cpu_features.get, names))]
            code = _get_machine_code(function.__module__)[max(supported)]
            _get_jit_engine().add_object_file(llvm.ObjectFileRef.from_data(code.tobytes()))
            _get_jit_engine().finalize_object()
            _loaded_modules.add(function.__module__)
        return _ENTRY_POINT_TYPE(_get_jit_engine().get_function_address(get_symbol_name(function)))


@functools.cache
def _get_jit_engine() -> Any:
    import llvmlite.binding as llvm

    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_machine())


def _get_machine_code(module: str) -> cache.Arrays:
    """Return one object file for each instruction set."""

    def build() -> cache.Arrays:
        _log_first_run()
        from fs_spark.native.compiler import compile_objects

        return [np.frombuffer(code, np.uint8) for code in compile_objects(_kernels[module], _helpers)]

    return cache.get_or_build(f"{module}-{sys.platform}-{platform.machine()}-{_compute_fingerprint(module)}", build)


@functools.cache
def _compute_fingerprint(module: str) -> str:
    """Hash the compiler's inputs: the module, the helpers and types that it imports, and its constants."""
    namespace = vars(sys.modules[module])
    modules = {getattr(value, "__module__", None) or "" for value in namespace.values() if callable(value)}
    sources = [cache.read_source(name) for name in sorted(modules | {module}) if name.startswith("fs_spark.")]
    constants = [(name, value) for name, value in namespace.items() if isinstance(value, int | float | np.number)]
    compiler = b"".join(
        pkgutil.get_data(__name__, name) or b"" for name in ("compiler.py", "arguments.py", "target.py")
    )
    constants_text = repr([(name, float(value)) for name, value in constants])
    return cache.compute_digest(compiler, _read_compiler_versions(), *sources, constants_text)


@functools.cache
def _read_compiler_versions() -> bytes:
    """Read the version files directly, since importing numba or the packages' metadata is slow."""
    origins = (importlib.util.find_spec(package).origin for package in ("numba", "llvmlite"))  # type: ignore[union-attr]
    return b"".join(Path(str(origin)).with_name("_version.py").read_bytes() for origin in origins)


@functools.cache
def _log_first_run() -> None:
    cache.log.warning("First run: compiling kernels. This takes up to a minute, and later runs skip it.")
