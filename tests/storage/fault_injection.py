"""Simulates a driver crash at each storage modification (a step) of a job, and reruns the job as another host."""

import contextlib
import itertools
import multiprocessing
import os
import threading

import pytest

import fs_spark
from fs_spark.runs import workspace
from fs_spark.storage import get_scheme, needs_hadoop
from fs_spark.storage.hadoop import HadoopPath
from fs_spark.storage.local import LocalPath
from fs_spark.storage.object_stores import ObjectStorePath
from tests.support import ON_WINDOWS, make_table

KILL_AT_EVERY_STEP = os.environ.get("FS_SPARK_EVERY_STEP") == "1"
OLD_CORPUS, NEW_CORPUS = (make_table([("a", f"{word} x"), ("b", "y")] * 2) for word in ("old", "new"))


class SimulatedCrash(BaseException):
    """A simulated driver crash. Once it is raised, every later storage modification by the job raises it too."""


def list_mutating_methods(uri):
    """Return (class, method name) for each method that modifies the file system of `uri`."""
    if get_scheme(uri) == "s3":
        return [(ObjectStorePath, name) for name in ("write", "remove", "_copy_file", "_delete_file")]
    if needs_hadoop(uri):
        return [(HadoopPath, name) for name in ("write", "remove", "_rename")]
    return [(LocalPath, name) for name in ("write", "remove", "move_to")]


def kill_and_rerun(uri_template, overwrite, steps=None):
    """Kill and rerun a job at each of `steps`, by default all. Return whether it finished before the last one.

    `uri_template` has a {} placeholder for the output directory's name.
    """
    for step in steps or itertools.count(3):  # Earlier steps write only to the staging directory.
        with pytest.MonkeyPatch.context() as patch:
            out = uri_template.format(f"run{step}")
            if overwrite:
                fs_spark.select(OLD_CORPUS, out, method="df")
            has_finished = _run_until_step(step, out, overwrite)
            if overwrite:
                assert {"old", "new"} & set(fs_spark.load(out).terms()), out
            patch.setattr(workspace, "LEASE_SECONDS", 0.5)
            patch.setattr(workspace, "_HOST_ID", f"host{step}")
            with contextlib.suppress(fs_spark.UserError):  # Without overwrite, a committed run is not replaced.
                fs_spark.select(NEW_CORPUS, out, method="df", overwrite=overwrite)
            run = fs_spark.load(out)
            assert "new" in run.terms(), out
            assert (run._directory.location / "_SUCCESS").get_status(), out
        if has_finished:
            break
    assert step > 5
    return has_finished


def _run_until_step(step, out, overwrite):
    """Run a job that crashes at `step`. Return whether it finished before that step."""
    remaining_steps = itertools.count(step, -1)
    driver_thread = threading.current_thread()

    def inject_crash(method):
        def call_or_crash(*arguments):
            # Ignore the lease renewal thread, whose timing would make step numbers nondeterministic.
            if threading.current_thread() is driver_thread and next(remaining_steps) <= 0:
                raise SimulatedCrash
            return method(*arguments)

        return call_or_crash

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SimulatedCrash):
        for path_class, name in list_mutating_methods(out):
            patch.setattr(path_class, name, inject_crash(getattr(path_class, name)))
        fs_spark.select(NEW_CORPUS, out, method="df", overwrite=overwrite)
    return next(remaining_steps) >= 0


def run_killed_driver(out, step, can_exchange):
    """Run a job in a process that kills itself just before its disk modification number `step`. Return its status."""
    context = multiprocessing.get_context("spawn" if ON_WINDOWS else "forkserver")
    if not ON_WINDOWS:
        context.set_forkserver_preload([__name__, "fs_spark.api.select"])
    process = context.Process(target=_select_until_killed, args=(out, step, can_exchange), daemon=True)
    process.start()
    process.join(300)
    return process.exitcode


def _select_until_killed(out, step, can_exchange):
    step_numbers = itertools.count(1)

    def inject_kill(method):
        def call_or_kill(*arguments):
            if next(step_numbers) == step:
                os.kill(os.getpid(), 9)
            return method(*arguments)

        return call_or_kill

    if not can_exchange:
        LocalPath.exchange = lambda *_: False
    for name in ("write", "remove", "move_to", "exchange"):
        setattr(LocalPath, name, inject_kill(getattr(LocalPath, name)))
    fs_spark.select(NEW_CORPUS, out, overwrite=True)
