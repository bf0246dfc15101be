"""Exact, fast feature selection for Chinese and English text, on Spark or on one machine."""

import gc
import importlib
from typing import Any

from fs_spark.utils.errors import RequirementError, UserError
from fs_spark.version import __version__

# Type checkers read __init__.pyi, which scripts/generate_stub.py writes for these names.
__all__ = ["RequirementError", "Run", "UserError", "__version__", "cut", "load", "score"]
__all__ += ["count", "discover", "keywords", "select", "similar", "tokenize", "vectorize"]
__all__ += ["cluster", "compare", "dedupe", "evaluate", "filter", "predict", "train"]
_MODULE_NAMES = {"Run": "run", "load": "run"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that an executor or a job loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'fs_spark' has no attribute {name!r}")
    was_gc_enabled = gc.isenabled()
    gc.disable()  # Imports allocate many objects and no garbage.
    try:
        return getattr(importlib.import_module(f"fs_spark.api.{_MODULE_NAMES.get(name, name)}"), name)
    finally:
        if was_gc_enabled:
            gc.enable()


def __dir__() -> list[str]:
    return __all__
