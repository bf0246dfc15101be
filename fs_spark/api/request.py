"""A job's input and parsed options, and the option groups that several jobs share."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

from fs_spark.engine import Engine, EngineOptions, start_engine
from fs_spark.engine.local import LocalEngine
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.readers.loader import InputSource
from fs_spark.readers.options import InputOptions
from fs_spark.runs.requirements import Requirement, parse_requirements
from fs_spark.scores import SCORES
from fs_spark.storage import get_scheme, redact_uri, redact_uris
from fs_spark.storage.local import LocalPath
from fs_spark.text.settings import TermOptions
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import (
    Options,
    format_flag,
    int_parser,
    option,
    parse_bool,
    parse_name,
    validate_option_names,
)

G = TypeVar("G", bound=Options)
Defaults = Callable[[Mapping[str, Any]], Mapping[str, Any]]  # maps the explicit options to a job's defaults


@dataclasses.dataclass(frozen=True)
class RunOptions(EngineOptions):
    title = "run"

    overwrite: bool = option(False, "replace an earlier run at --out", parse_bool, is_operational=True)
    reuse: bool = option(
        False, "skip the job if the run at --out has the same inputs and settings", parse_bool, is_operational=True
    )
    out_table: str | None = option(
        None, "also save the run's main table in Spark's catalog", parse_name, "NAME", is_operational=True
    )
    require: tuple[Requirement, ...] = option(
        (),
        "publish the run only if a metric meets this condition, such as 'documents>=1000'; repeatable",
        parse_requirements,
        "CONDITION",
        repeats=True,
        is_operational=True,
    )
    seed: int = option(0, "seed of the random number generator", int_parser(0), "N")

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"require": list(map(str, self.require))}


@dataclasses.dataclass(frozen=True)
class Request:
    source: InputSource
    groups: Sequence[Options]
    explicit_options: Mapping[str, Any]  # the options that the user passed
    with_defaults: Mapping[str, Any]

    @classmethod
    def parse(
        cls, job: str, groups: Sequence[type[Options]], inputs: Any, options: Mapping[str, Any], get_defaults: Defaults
    ) -> Self:
        explicit_options = {name: value for name, value in options.items() if value is not None}
        with_defaults = {**get_defaults(explicit_options), **explicit_options}
        validate_option_names(explicit_options, groups, job)
        source = _decode_file_uris(InputSource.from_argument(inputs))
        return cls(source, [group.parse(with_defaults) for group in groups], explicit_options, with_defaults)

    def get_option_names(self, trait: str) -> set[str]:
        return {name for group in self.groups for name in group.list_names(trait)}

    def get_options(self, group: type[G]) -> G:
        return next(options for options in self.groups if isinstance(options, group))

    def reject_options(self, names: Iterable[str], reason: str) -> None:
        """Raise if the user passed any of `names`, which would have no effect."""
        for name in names:
            if name in self.explicit_options:
                raise UserError(f"{format_flag(name, self.explicit_options[name])} does not apply here: {reason}.")

    def reject_metrics(self, names: Collection[str], reason: str) -> None:
        """Raise if --require has any of `names`, which the job declares but cannot produce for this request."""
        for requirement in self.get_options(RunOptions).require:
            if requirement.metric in names:
                raise UserError(f"--require names the metric {requirement.metric}, which is not measured: {reason}.")

    def start_engine(self, *outputs: str) -> AbstractContextManager[Engine]:
        values = (getattr(group, name) for group in self.groups for name in group.list_names("is_path"))
        option_paths = [path for value in values if value for path in ([value] if isinstance(value, str) else value)]
        sources = [self.source, *filter(None, (getattr(group, "against", None) for group in self.groups))]
        session = next((source.frame.sparkSession for source in sources if source.frame is not None), None)
        options = self.get_options(InputOptions)
        needs_sql = self.source.needs_spark_source(options) or "out_table" in self.explicit_options
        paths = [path for source in sources for path in source.paths]
        return start_engine(self.get_options(RunOptions), [*paths, *option_paths, *outputs], needs_sql, session)

    def start_adapter_engine(self) -> AbstractContextManager[Engine]:
        """Use no Spark for a table: scikit-learn's workers inherit spark-submit's environment, but not its JVM."""
        self.reject_options(["require"], "an estimator publishes no run")
        if self.source.table is not None and not self.explicit_options.keys() & {"master", "remote"}:
            return contextlib.nullcontext(LocalEngine())
        return self.start_engine()

    def to_json(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return every option's value for the manifest, with the credentials in addresses removed."""
        values = {key: value for group in self.groups for key, value in group.to_json().items()} | dict(overrides)
        values |= {key: values[key] and values[key].partition(";")[0] for key in ("remote", "master")}
        path_names = self.get_option_names("is_path") | set(TermOptions.list_names("is_path"))
        return values | {key: redact_uris(values[key]) for key in values.keys() & path_names}


def _decode_file_uris(source: InputSource) -> InputSource:
    """Percent-decode file URIs, since ids, labels and Spark's readers use the paths literally."""
    paths = (
        LocalPath.from_string(path).uri if get_scheme(path) == "file" and "%" in path else path for path in source.paths
    )
    return dataclasses.replace(source, paths=tuple(paths))


@dataclasses.dataclass(frozen=True)
class ExampleOptions(Options):
    title = "examples"

    examples: int | None = option(None, "also save N passages per top term or cluster", int_parser(1, 100), "N")


@dataclasses.dataclass(frozen=True)
class ReferenceOptions(Options):
    title = "comparison"

    against: InputSource | None = option(
        None, "find new, rising and falling terms against this corpus or counts", InputSource.from_argument, "INPUT..."
    )

    def to_json(self) -> dict[str, Any]:
        return {"against": self.against and (list(map(redact_uri, self.against.paths)) or ["a table"])}


def get_comparison_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """With --against, rank the input's and the reference's terms separately if the methods support it."""
    if options.get("against") is None:
        return {}
    methods = SelectionOptions.parse({"method": options.get("method", "llr")}).method
    scores = [SCORES[name] for name in methods]
    per_class = "aggregate" not in options and all(score.per_class or score.one_vs_rest for score in scores)
    return {"method": "llr", "per_class": per_class}
