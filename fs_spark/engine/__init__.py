"""Execution back ends: classic Spark, Spark Connect, and a thread pool in this process."""

from fs_spark.engine.dataset import Dataset, Engine
from fs_spark.engine.local import count_usable_cores, make_local_dataset
from fs_spark.engine.start import EngineOptions, start_engine

__all__ = ["Dataset", "Engine", "EngineOptions", "count_usable_cores", "make_local_dataset", "start_engine"]
