"""Helpers for the tests that start real servers."""

import contextlib
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest

from tests.jvm import SESSION_SETTINGS, get_spark_env
from tests.support import ROOT

_IS_ENABLED = os.environ.get("CI") == "true" or os.environ.get("FS_SPARK_HADOOP") == "1"


def require_programs(*programs):
    """Return the marks for a test module that downloads its servers or jars with `programs`."""
    reason = f"needs {' and '.join(programs)}, and CI=true or FS_SPARK_HADOOP=1"
    can_run = _IS_ENABLED and all(map(shutil.which, programs))
    return [pytest.mark.hadoop, pytest.mark.spark, pytest.mark.skipif(not can_run, reason=reason)]


def run_cluster_script(*arguments):
    env = os.environ | {"PYSPARK_DRIVER_PYTHON": sys.executable}
    return subprocess.check_output([ROOT / "scripts/cluster", *arguments], env=env, text=True).strip()


@contextlib.contextmanager
def start_server(command, state_directory):
    """Run scripts/cluster `command`, yield the client configuration directory, and stop the server on exit."""
    conf_directory = run_cluster_script(command, state_directory)
    try:
        yield conf_directory
    finally:
        run_cluster_script("stop", state_directory)


def get_listening_addresses(state_directory):
    sockets = psutil.Process(int((state_directory / "pids").read_text())).net_connections()
    return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}


@contextlib.contextmanager
def start_driver(working_directory, settings, **env):
    """Yield a function that calls `function(*arguments)` in a subprocess with its own Spark session.

    A JVM's jars and catalog are fixed when it starts, so these tests cannot use the shared session.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def call_in_driver(function, *arguments):
            return pool.submit(function, *arguments).result()

        jvm_process = psutil.Process(call_in_driver(_start_session, working_directory, settings, env))
        yield call_in_driver
    jvm_process.wait(timeout=60)


def get_session():
    from pyspark.sql import SparkSession

    return SparkSession.getActiveSession()


def _start_session(working_directory, settings, env):
    from pyspark.sql import SparkSession

    os.chdir(working_directory)  # Derby and the warehouse are created in the working directory.
    os.environ.update(get_spark_env() | env, PYSPARK_PYTHON=sys.executable)
    context = SparkSession.builder.master("local[2]").config(map=SESSION_SETTINGS | settings).getOrCreate().sparkContext
    context.setLogLevel("OFF")
    return context._gateway.proc.pid
