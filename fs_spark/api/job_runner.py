"""Wraps a job as a public function: parse options, start an engine, open inputs, stage the output, commit."""

import contextlib
import dataclasses
import datetime
import functools
import inspect
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from fs_spark.api import translate_errors
from fs_spark.api.config import merge_config
from fs_spark.api.inputs import Inputs
from fs_spark.api.outputs import Outputs
from fs_spark.api.request import Defaults, Request, RunOptions
from fs_spark.api.run import Run, ScratchDirectory
from fs_spark.engine import Engine, count_usable_cores
from fs_spark.feature_selection.search.pool import track_interrupts
from fs_spark.readers.options import InputOptions
from fs_spark.runs import commit
from fs_spark.runs.checkpoint import Checkpoint
from fs_spark.runs.directory import REPORT_FILE, RunDirectory, list_files
from fs_spark.runs.metrics import CORPUS_METRICS, compute_run_metrics
from fs_spark.runs.requirements import check_requirements, validate_metric_names
from fs_spark.runs.selection_findings import JobResult
from fs_spark.runs.unused_options import iter_unused_option_notes
from fs_spark.runs.workspace import SUCCESS
from fs_spark.runs.writer import RunWriter
from fs_spark.storage import StoragePath, redact_uri, translate_read_errors
from fs_spark.storage.errors import explain_full_disk
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, describe_option
from fs_spark.vectorization.training_set import FitContext

log = logging.getLogger("fs_spark")

JobBody = Callable[[RunWriter], JobResult]  # A job function opens its inputs, and returns this to do the work.
# A stage's key in the manifest's `timings` is its title in lower case, except for these.
_TIMING_KEYS = {"Tokenizing": "cutting", "Testing the default pipeline": "testing train's recipe"}


class Job:
    """A running job: its request, its inputs, and the context that its fits receive."""

    def __init__(self, request: Request, engine: Engine) -> None:
        self.request = request
        self.get_options = request.get_options
        self._engine = engine
        self._notes: list[str] = []
        self._timings: dict[str, float] = {}
        self.add_note = self._notes.append
        self.inputs = Inputs(request, engine, self.add_note)
        self._load_word_vectors = self.inputs.open_word_vectors()

    @functools.cached_property
    def context(self) -> FitContext:
        """The first access may train word vectors, so only a `JobBody` should use it."""
        seed = self.get_options(RunOptions).seed
        return FitContext(seed, self.add_note, self._time_stage, self._load_word_vectors(), count_usable_cores())

    def build_manifest(self, name: str, result: JobResult, fingerprint: str | None, seconds: float) -> dict[str, Any]:
        """Return the manifest fields that describe the finished job."""
        terms = self.inputs.settings
        assert terms
        settings = self.request.to_json(terms.options.to_json() | {"tokenizer": terms.tokenizer, **result.settings})
        settings |= self.inputs.plans[0].inherited_options if self.inputs.plans else {}
        unused_notes = iter_unused_option_notes(
            self.request.explicit_options, settings, result.stats.multi_labelled > 0
        )
        return {
            "job": name,
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "engine": self._engine.name,
            "application": self._engine.application_id,
            "fingerprint": fingerprint,
            **sum((plan.compute_stats() for plan in self.inputs.plans), result.stats).to_json(),
            "settings": settings,
            "inputs": self.inputs.records,
            "timings": self._timings | {"total": round(seconds, 3)},
            "findings": dict(result.findings),
            "notes": list(dict.fromkeys([*self._notes, *result.notes, *unused_notes])),
        }

    @contextlib.contextmanager
    def _time_stage(self, title: str) -> Iterator[None]:
        start_time = time.perf_counter()
        with self._engine.track_stage(title):
            yield
        key = _TIMING_KEYS.get(title, title.lower())
        self._timings[key] = round(self._timings.get(key, 0) + time.perf_counter() - start_time, 3)


@dataclasses.dataclass(frozen=True)
class JobFunction:
    """A job as the Python API and the command line call it."""

    prepare: Callable[[Job], JobBody]
    groups: tuple[type[Options], ...]
    defaults: Defaults  # overrides of the options' declared defaults
    common_options: tuple[str, ...]  # the options that --help shows
    writes_page: bool
    metric_names: tuple[str, ...]  # the metrics that --require accepts

    def __call__(self, inputs: Any = None, out: str | os.PathLike[str] | None = None, **options: Any) -> Run:
        start_time = time.perf_counter()
        options = merge_config(self.prepare.__name__, self.groups, {"inputs": inputs, "out": out, **options})
        inputs = options.pop("inputs", None)
        out = options.pop("out", None)
        request = Request.parse(self.prepare.__name__, self.groups, inputs, options, self.defaults)
        validate_metric_names(request.get_options(RunOptions).require, self.metric_names, self.prepare.__name__)
        if out is not None:
            address = _parse_output_address(out)
            with explain_full_disk(redact_uri(address)):
                return Run(self._write_run(request, address, start_time))
        scratch = ScratchDirectory()
        try:
            with explain_full_disk(None):
                return Run(self._write_run(request, f"file://{scratch.path}/run", start_time, is_scratch=True), scratch)
        except BaseException:
            scratch.remove()
            raise

    def _write_run(self, request: Request, address: str, start_time: float, is_scratch: bool = False) -> RunDirectory:
        requirements = request.get_options(RunOptions).require
        with request.start_engine(address) as engine:
            with translate_read_errors(redact_uri(address)):
                target = engine.storage.locate(address).resolve()
            outputs = Outputs.open(request, engine, target)
            existing_run = self._find_complete_run(target) if request.get_options(RunOptions).reuse else None
            if not existing_run:  # Reject an existing output before any input is opened.
                outputs.validate_replaceable()

            job = Job(request, engine)
            run_body = self.prepare(job)
            fingerprint = job.inputs.compute_fingerprint()
            outputs.validate_table_not_input(job.inputs.sources)
            if existing_run and _is_reusable(existing_run, fingerprint):
                check_requirements(requirements, compute_run_metrics(existing_run.manifest))
                log.info("%s has the same inputs and settings, and is kept.", target.path)
                outputs.save_table(existing_run)  # Another run may have replaced the table.
                return existing_run
            outputs.validate_replaceable(job.inputs.sources)

            with commit.create_staging(target) as staging, Checkpoint(target, staging) as checkpoint:
                writer = outputs.create_writer(staging, checkpoint, is_scratch)
                with job.inputs.detect_changes(), track_interrupts() as interrupt_event:
                    result = run_body(writer)
                assert job.inputs.settings
                seconds = time.perf_counter() - start_time
                fields = job.build_manifest(self.prepare.__name__, result, fingerprint, seconds)
                if interrupt_event.is_set():
                    fields |= {"interrupted": True, "fingerprint": None}
                check_requirements(requirements, compute_run_metrics(fields))
                staged = RunDirectory(staging, writer.finish(fields, job.inputs.settings))
                if self.writes_page:
                    from fs_spark.report.page import render_page

                    (staging / REPORT_FILE).write(
                        render_page(staged.manifest, target.path, staged.read_table, staged.iter_batches)
                    )
                outputs.publish_run(staged)
        return outputs.open_published_run(staged.manifest)

    def _find_complete_run(self, target: StoragePath) -> RunDirectory | None:
        try:
            run = RunDirectory.open(target, [self.prepare.__name__])
        except UserError:
            return None
        required_names = [SUCCESS, REPORT_FILE] if self.writes_page else [SUCCESS]
        is_complete = run.location == target and all((target / name).get_status() for name in required_names)
        return run if is_complete and run.manifest.get("fingerprint") else None


def _is_reusable(run: RunDirectory, fingerprint: str | None) -> bool:
    if run.manifest["fingerprint"] != fingerprint or list_files(run.location).keys() - run.manifest["files"].keys():
        return False
    try:
        run.verify_checksums()
    except UserError as error:
        log.warning("Not reusing the run: %s", error)
        return False
    return True


def _parse_output_address(out: str | os.PathLike[str]) -> str:
    if isinstance(out, Run):
        raise UserError("The second argument is the output directory. Name a run by keyword, as in model=run.")
    if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise UserError("--out, the second argument in Python, needs the name of a directory.")
    address = os.fspath(out)
    if address.lower().endswith((".xlsx", ".xls", ".csv")):
        kind = "csv" if address.lower().endswith(".csv") else "xlsx"
        raise UserError(f"--out names a directory. For a spreadsheet, then run: fs-spark show DIR --{kind} FILE")
    return address


def declare_job(
    *groups: type[Options],
    common: str,
    defaults: Defaults = lambda _: {},
    page: bool = False,
    metrics: Sequence[str] = (),
) -> Callable[[Callable[[Job], JobBody]], JobFunction]:
    """Declare a job that takes `groups` besides the input and run options. `common` lists its options for --help.

    `metrics` lists the keys of the job's `findings["measures"]` that --require accepts, besides `CORPUS_METRICS`.
    """
    all_groups: tuple[type[Options], ...] = (InputOptions, *groups, RunOptions)
    common_options = ("inputs", "out", "config", "text_col", "where", "overwrite", *common.split())
    metric_names = (*CORPUS_METRICS, *metrics)
    return lambda prepare: _wrap_in_function(
        JobFunction(prepare, all_groups, defaults, common_options, page, metric_names)
    )


def _wrap_in_function(job_function: JobFunction) -> JobFunction:
    """Return a plain function with the same attributes, since help() shows no signature for a callable object."""

    @functools.wraps(job_function.prepare, assigned=("__module__", "__name__", "__qualname__"))
    def run_job(*arguments: Any, **options: Any) -> Run:
        return job_function(*arguments, **options)

    fields = [field for group in job_function.groups for field in dataclasses.fields(group)]
    defaults = job_function.defaults({})
    make_keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    keywords = [make_keyword(field.name, default=defaults.get(field.name, field.default)) for field in fields]
    inputs, out, _ = inspect.signature(job_function.__call__).parameters.values()
    config = make_keyword("config", default=None)
    option_lines = "\n".join(f"{field.name}: {describe_option(field, defaults)}" for field in fields)
    run_job.__doc__ = f"{inspect.getdoc(job_function.prepare)}\n\n{option_lines}"
    vars(run_job).update(vars(job_function), __signature__=inspect.Signature([inputs, out, config, *keywords]))
    return cast(JobFunction, translate_errors(run_job))
