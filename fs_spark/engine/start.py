"""Chooses the engine for a job, without importing pyspark."""

import contextlib
import dataclasses
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from fs_spark.engine.dataset import Engine
from fs_spark.engine.local import LocalEngine
from fs_spark.engine.submit import is_spark_submit
from fs_spark.storage import needs_hadoop
from fs_spark.utils.options import Options, int_parser, option, parse_name

# Engines whose SparkContext was started for the job. The caller cannot use its in-memory catalog afterwards.
engines_with_own_context = weakref.WeakSet[Engine]()


@dataclasses.dataclass(frozen=True)
class EngineOptions(Options):
    title = "engine"

    master: str | None = option(
        None, "run on this Spark master, such as local[*] or yarn", parse_name, "URL", is_operational=True
    )
    remote: str | None = option(
        None, "run through this Spark Connect server, such as sc://HOST:15002", parse_name, "URL", is_operational=True
    )
    partitions: int | None = option(
        None, "number of splits and shards (default: by input size)", int_parser(1, 100_000), "N", is_operational=True
    )


@contextlib.contextmanager
def start_engine(
    options: EngineOptions, locations: Iterable[str], needs_sql: bool = False, session: Any = None
) -> Iterator[Engine]:
    """Use Spark under spark-submit, with a master, or if only Spark can open `locations`. Otherwise use threads."""
    needs_sql = needs_sql or any(map(needs_hadoop, locations))
    remote = options.remote or (options.master if (options.master or "").startswith("sc://") else None)
    if not (remote or needs_sql or session or options.master or is_spark_submit()):
        yield LocalEngine()
        return

    from pyspark import SparkContext

    from fs_spark.engine.compatibility import validate_python
    from fs_spark.engine.session import open_connect_session, open_spark_context
    from fs_spark.engine.spark import SparkEngine
    from fs_spark.engine.spark_errors import preserve_interrupts

    validate_python(needs_sql=bool(needs_sql or remote or session))
    with open_connect_session(remote, options.master, session) as remote_session:
        if remote_session:
            from fs_spark.engine.connect import ConnectEngine

            with ConnectEngine(remote_session) as remote_engine:
                yield remote_engine
            return
    caller_context = SparkContext._active_spark_context
    with (
        preserve_interrupts(),
        open_spark_context(options.master, session, needs_sql) as context,
        SparkEngine(context, session, stops_context=context is not caller_context and not is_spark_submit()) as engine,
    ):
        if context is not caller_context:
            engines_with_own_context.add(engine)
        yield engine
