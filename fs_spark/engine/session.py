"""Finds the caller's Spark context or Connect session, or starts one and stops it afterwards."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.find_spark_home import _find_spark_home
from pyspark.java_gateway import launch_gateway

from fs_spark.engine.compatibility import validate_java
from fs_spark.engine.dataframes import is_remote
from fs_spark.engine.submit import is_spark_submit
from fs_spark.native import cache
from fs_spark.utils.errors import UserError

# The JVM cannot archive a class path that has a non-empty directory, and these variables add one.
_CLASS_PATH_VARS = ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_DIST_CLASSPATH", "PYSPARK_SUBMIT_ARGS")
_CDS_LOG_OFF = "-Xlog:cds*=off"  # The CDS log would go to standard output.
_CONNECT_PORT = 15002
_CONNECT_TIMEOUT_SECONDS = 30
# These loggers stay on, since they report why a JVM crashed or why a job is waiting.
_ALWAYS_LOGGED = {"util.SparkUncaughtExceptionHandler": "ERROR", "scheduler.TaskSchedulerImpl": "WARN"}
_DEFAULT_CONF = {
    "spark.app.name": "fs-spark",
    "spark.python.worker.memory": "1g",  # above this, reduceByKey spills blocks that it immediately reads again
    "spark.ui.showConsoleProgress": "false",
}


@contextlib.contextmanager
def _use_class_archive(java_version: str, needs_sql: bool) -> Iterator[list[str]]:
    """Yield the JVM options for a class data sharing (CDS) archive. The JVM must exit before the context does."""
    spark_home = Path(_find_spark_home())
    has_conf = (spark_home / "conf").exists() or any(map(os.environ.get, _CLASS_PATH_VARS))
    # A dynamic archive needs Java 13 or later, and a base archive, which `java -version` reports as "sharing".
    is_old_java = any(f'version "{prefix}' in java_version for prefix in ("1.", 9, 10, 11, 12))
    can_archive = not has_conf and not is_old_java and "sharing" in java_version
    jars = [(jar.name, jar.stat().st_mtime) for jar in sorted(spark_home.glob("jars/*"))]
    name = f"fs_spark.classes-{cache.compute_digest(java_version, str(spark_home), str(jars), str(needs_sql))}"
    archive = cache.get_entry_path(name) if can_archive else None
    if not archive:
        yield []
    elif archive.exists():
        yield [f'"-XX:SharedArchiveFile={archive.as_posix()}"', "-XX:+VerifySharedSpaces", _CDS_LOG_OFF]
    else:
        temp_path = archive.with_name(f"{name}.{os.urandom(4).hex()}")
        try:
            yield [f'"-XX:ArchiveClassesAtExit={temp_path.as_posix()}"', _CDS_LOG_OFF]
            with contextlib.suppress(OSError):
                temp_path.replace(archive)
        finally:
            temp_path.unlink(missing_ok=True)


@contextlib.contextmanager
def open_connect_session(remote: str | None, master: str | None, session: Any) -> Iterator[Any]:
    """Yield the job's Spark Connect session, or None if the job uses classic Spark."""
    connect_module = sys.modules.get("pyspark.sql.connect.session")
    if connect_module and not (session or remote or master or SparkContext._active_spark_context):
        session = connect_module.SparkSession.getActiveSession()
    if remote and master and master != remote:
        raise UserError("--remote and --master both specify where to run. Give one of them.")
    if session and remote and not is_remote(session):
        raise UserError("The DataFrame belongs to a classic Spark session, so it cannot be used with --remote.")
    if not (remote or master):
        remote = os.environ.get("SPARK_REMOTE")
    if session or not remote:
        yield session if session and is_remote(session) else None
        return
    try:
        from pyspark.sql.connect.session import SparkSession
    except ImportError:
        raise UserError('--remote needs the Spark Connect client. Run: pip install "pyspark[connect]"') from None
    address = remote.partition(";")[0]  # The parameters may include a token.
    if not (match := re.fullmatch(r"sc://(\[.*\]|[^:/]+)(?::(\d+))?/?", address)):
        raise UserError(f"--remote needs an address such as sc://HOST:15002, not {address}.")
    host, port = match[1].strip("[]"), int(match[2] or _CONNECT_PORT)
    try:  # The client itself would retry silently for ten minutes.
        socket.create_connection((host, port), _CONNECT_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise OSError(f"Cannot reach the Spark Connect server at {address}: {error}") from None
    new_session = SparkSession(remote)
    try:
        yield new_session
    finally:
        with contextlib.suppress(Exception):
            new_session.client.release_session()
        new_session.client.close()


@contextlib.contextmanager
def open_spark_context(master: str | None, session: Any, needs_sql: bool) -> Iterator[SparkContext]:
    if context := (session.sparkContext if session else SparkContext._active_spark_context):
        if master and master != context.master:
            raise UserError(f"--master is {master}, but this process already uses {context.master}. Omit --master.")
        original_python = context.pythonExec
        if "PYSPARK_PYTHON" not in os.environ and str(context.master).startswith("local"):
            context.pythonExec = sys.executable  # The first python3 on PATH may not have fs-spark.
        try:
            yield context
        finally:
            context.pythonExec = original_python
        return

    launches_jvm = not is_spark_submit() and SparkContext._gateway is None
    with contextlib.ExitStack() as cleanup:
        if "PYSPARK_PYTHON" not in os.environ:  # Otherwise workers would start the first python3 on PATH.
            os.environ["PYSPARK_PYTHON"] = sys.executable
            cleanup.callback(os.environ.pop, "PYSPARK_PYTHON")
        if launches_jvm:
            cleanup.enter_context(_launch_jvm(master, needs_sql))
        context = _start_context(master)
        # spark-submit stops its own context, and on YARN a driver cannot start a second one.
        if not is_spark_submit():
            cleanup.callback(context.stop)
        yield context


def _start_context(master: str | None) -> SparkContext:
    SparkContext._ensure_initialized()
    conf = SparkConf()
    for key, value in _DEFAULT_CONF.items():
        conf.setIfMissing(key, value)
    # Spark 3.5 reads Hive tables under these settings, which a session cannot override.
    conf.set("spark.files.ignoreCorruptFiles", "false").set("spark.files.ignoreMissingFiles", "false")
    _disable_default_log(SparkContext._jvm, conf)
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        return SparkContext(master, conf=conf)
    except Py4JJavaError as error:
        cause = error.java_exception.getMessage()
        error_type = UserError if re.search("master URL|Unrecognized|must be set", cause or "", re.I) else OSError
        raise error_type(f"Cannot start Spark on {master or conf.get('spark.master')}: {cause}") from None
    finally:  # Spark's SIGINT handler calls the JVM during another call, and turns Ctrl-C into a py4j error.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, sigint_handler)


def _disable_default_log(jvm: Any, conf: SparkConf) -> None:
    """Turn off Spark's verbose default logging, unless the site has configured logging."""
    spark_utils = getattr(getattr(jvm.org.apache.spark.util, "Utils$"), "MODULE$")
    spark_utils.initializeLogIfNecessary(False)  # A later initialization would reset the levels below.
    log4j = jvm.org.apache.logging.log4j
    source = log4j.LogManager.getContext(False).getConfiguration().getConfigurationSource().getLocation() or ""
    if "!/org/apache/spark/" in source and not conf.contains("spark.log.level"):
        spark_utils.setLogLevel(log4j.Level.OFF)
        for name, level in _ALWAYS_LOGGED.items():
            log4j.core.config.Configurator.setLevel(f"org.apache.spark.{name}", log4j.Level.toLevel(level))


@contextlib.contextmanager
def _launch_jvm(master: str | None, needs_sql: bool) -> Iterator[None]:
    """Launch a JVM for this job only. Its stderr is shown only if it fails to start or crashes."""
    java_version = validate_java()
    is_local = (master or "").startswith("local")
    conf = SparkConf(loadDefaults=False).set("spark.ui.showConsoleProgress", "false")
    archive = _use_class_archive(java_version, needs_sql) if is_local else contextlib.nullcontext(list[str]())
    with tempfile.TemporaryFile("a+", errors="replace") as log, archive as java_options:
        if is_local:
            conf.set("spark.ui.enabled", "false")
            if not needs_sql:  # The JVM then only schedules tasks, so its optimizing compiler costs more than it saves.
                java_options.append("-XX:TieredStopAtLevel=1")
        if java_options:
            conf.set("spark.driver.defaultJavaOptions", " ".join(java_options))

        def read_error_log() -> str:
            log.seek(0)
            lines = [line for line in log.read().splitlines() if not line.startswith("\t")]
            error_lines = [line for line in lines if "Error" in line]
            return " ".join(" ".join(error_lines[:2] or lines).split())[-500:]

        try:
            SparkContext._ensure_initialized(gateway=launch_gateway(conf, {"stderr": log}))  # type: ignore[no-untyped-call]
        except RuntimeError:
            raise OSError(f"Spark did not start: {read_error_log()}") from None
        process = SparkContext._gateway.proc  # type: ignore[union-attr]
        try:
            yield
        except (Py4JError, ConnectionError) as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                raise OSError(f"Spark's JVM exited with status {process.wait(2)}. {read_error_log()}") from error
            raise
        finally:
            _stop_jvm()


def _stop_jvm() -> None:
    gateway: Any = SparkContext._gateway
    if gateway is not None:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.shutdown()
        gateway.proc.stdin.close()  # the JVM's signal to exit
        gateway.proc.wait()
