"""The `spark.python.daemon.module` of the tests' sessions: pyspark's daemon, with a lower cost per worker and per task.

Jobs that the tests start with spark-submit or with the fs-spark command use pyspark's own daemon.
"""

import gc
import importlib
import sys
import types


def collect_and_freeze():
    """A worker collects garbage after each task. Unless frozen, every imported module is traversed each time."""
    gc.collect()
    gc.freeze()


if __name__ == "__main__":
    # Spark's zip files have no bytecode, unlike the same packages in site-packages.
    sys.path[:] = [path for path in sys.path if not path.endswith((".zip", ".jar"))]
    for module_name in ("pyspark.worker", "pandas"):
        importlib.import_module(module_name)  # Forked workers inherit these.
    daemon = importlib.import_module("pyspark.daemon")
    daemon.gc = types.SimpleNamespace(collect=collect_and_freeze)
    gc.freeze()
    daemon.manager()
