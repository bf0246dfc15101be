"""Describes a run's data and settings for a page or a workbook."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fs_spark.feature_selection.comparison import INPUT, REFERENCE
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.report.terminal import format_count
from fs_spark.text.settings import TermOptions
from fs_spark.utils.options import format_arguments

Manifest = Mapping[str, Any]
Context = dict[str, Any]  # template variables

# These options do not affect the results, and source_option often contains passwords.
_HIDDEN_OPTIONS = {"master", "remote", "partitions", "overwrite", "reuse", "out_table", "source_option"}
_MAX_PATHS = 5
_ENABLED_BY_DEFAULT = {"labels", "label_checks", "hmm", "recipe"}
_HIDDEN_DEFAULTS = SearchOptions().to_json() | {"absence_weight": 1.0, "aggregate": "max", "channels": 1}
_HIDDEN_DEFAULTS |= {"class_weight": "none", "seed": 0, "tokenizer": "jieba"}


def describe_run(manifest: Manifest) -> list[tuple[str, str]]:
    date = f"{manifest['created'][:16].replace('T', ' ')} UTC, when the job ran"
    command = shlex.join([manifest["job"], *_iter_arguments(manifest["settings"])])
    return [("Data", _describe_inputs(manifest)), ("Date", date), ("Settings", command)]


def describe_sides(manifest: Manifest) -> list[tuple[str, str]]:
    """Return the paths and the size of the input and of the reference, for a run with --against."""
    names = {INPUT: _format_input_name(manifest), REFERENCE: _format_paths(manifest["settings"]["against"])}
    return [
        (side.capitalize(), f"{name}: {format_count(manifest['classes'][side], 'document')}")
        for side, name in names.items()
    ]


def find_input_directory(manifest: Manifest) -> str:
    """Return the directory prefix that all input paths share. Default document ids start with it."""
    paths = [path.rstrip("/") for source in manifest["inputs"] for path in source.get("paths") or ()]
    literal_prefix = re.split(r"[*?\[{]", os.path.commonprefix(paths))[0]  # noqa: RUF071 (paths can be URIs)
    return literal_prefix[: literal_prefix.rfind("/") + 1]


def has_change_lists(manifest: Manifest) -> bool:
    """Return whether the terms are listed as new, rising and falling, and not by class."""
    return bool(manifest["job"] == "select" and manifest["settings"].get("against"))


def sort_by_size(sizes: Mapping[str, float]) -> list[str]:
    return sorted(sizes, key=lambda name: -sizes[name])


def sort_groups(manifest: Manifest) -> list[str]:
    return sort_by_size({name: group["documents"] for name, group in manifest["findings"]["groups"].items()})


def _describe_inputs(manifest: Manifest) -> str:
    if manifest["settings"].get("against"):
        return ", against ".join(description for _, description in describe_sides(manifest))
    classes = manifest["classes"]
    class_suffix = f" in {format_count(len(classes), 'class', 'classes')}" if classes else ""
    return f"{_format_input_name(manifest)}: {format_count(manifest['documents'], 'document')}{class_suffix}"


def _format_input_name(manifest: Manifest) -> str:
    inputs = [source for source in manifest["inputs"] if source.get("side") != REFERENCE]
    inputs = [source for source in inputs if source.get("job") in (None, "count")]  # A model's run is not data.
    paths = [path for source in inputs for path in source.get("paths") or [source.get("run")] if path]
    return _format_paths(paths) or manifest["settings"].get("table") or "a table"


def _format_paths(paths: Sequence[str]) -> str:
    """Join the first `_MAX_PATHS` paths. No path is truncated, because paths often differ only in their suffix."""
    suffix = f" and {len(paths) - _MAX_PATHS:,} more" if len(paths) > _MAX_PATHS else ""
    return ", ".join(paths[:_MAX_PATHS]) + suffix


def _iter_arguments(settings: Mapping[str, Any]) -> Iterator[str]:
    hidden_names = _HIDDEN_OPTIONS
    if settings.get("model") or settings.get("vectors"):  # The job inherits these options, and does not accept them.
        hidden_names = hidden_names | set(TermOptions.list_names())
    for name, value in settings.items():
        if name in hidden_names or value in (None, [], ()) or value == _HIDDEN_DEFAULTS.get(name):
            continue
        is_default_flag = isinstance(value, bool) and value == (name in _ENABLED_BY_DEFAULT)
        if not is_default_flag or name == "header":  # By default the header is detected, and the value is None.
            yield from format_arguments(name, value)
