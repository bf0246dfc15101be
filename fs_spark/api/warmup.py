"""Fills the cache with every kernel and the default dictionary, so that no job or prediction compiles them.

`python -m fs_spark.api.warmup DIRECTORY` also writes the entries to DIRECTORY, for a packed environment.
"""

import sys
from pathlib import Path

import fs_spark
from fs_spark.native import cache
from fs_spark.native.kernel import compile_kernels
from fs_spark.text.analyzer import preload_tables


def warm_up_cache(model: str | None = None, directory: Path | None = None) -> Path:
    """Also compile the dictionary of the run `model`. Return the cache directory; raise OSError if it is read-only."""
    settings = None
    if model is not None:
        with fs_spark.load(model).opened() as run:
            settings = run.settings
    for name in fs_spark.__all__:  # The jobs import every module that declares a kernel.
        getattr(fs_spark, name)
    compile_kernels()
    fs_spark.cut(["预热"])
    if settings:
        preload_tables(settings)
    directory = directory or cache.get_directory()
    cache.export_entries(directory)
    return directory


if __name__ == "__main__":
    warm_up_cache(directory=Path(sys.argv[1]) if len(sys.argv) > 1 else None)
