"""A run of filter or dedupe as an input: its rows are the corpus, and its manifest names their columns."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self

from fs_spark.documents.whole_rows import CONFLICT_PREFIX, rename_conflicts
from fs_spark.readers.options import ColumnRequirements, InputOptions, restore_weights
from fs_spark.storage import StoragePath
from fs_spark.utils.errors import UserError, format_list

DOCUMENTS_TABLE = "documents"  # also the name of its directory
PROBABILITY_COLUMN = "probability"  # which filter adds


@dataclasses.dataclass(frozen=True)
class DocumentRun:
    name: str = dataclasses.field(compare=False)
    text_col: tuple[str, ...]  # with weights
    label_col: str | None
    label_separator: str | None
    label_case: str | None

    @classmethod
    def open(cls, name: str, location: StoragePath) -> Self:
        """Read the manifest, and verify that the run has exactly the part files that it lists."""
        prefix = f"{DOCUMENTS_TABLE}/part-"
        try:
            manifest = json.loads((location / "manifest.json").read())
            columns = next(record["columns"] for record in manifest["inputs"] if "columns" in record)
            settings = manifest["settings"]
            expected_sizes = {path: size for path, size in manifest["files"].items() if path.startswith(prefix)}
        except (ValueError, LookupError, TypeError, StopIteration):
            raise UserError(f"{name}/manifest.json is damaged. Restore it, or name {name}/{DOCUMENTS_TABLE}.") from None
        entries = (location / DOCUMENTS_TABLE).list_directory()
        sizes = {f"{DOCUMENTS_TABLE}/{entry.name}": entry.size_bytes for entry in entries}
        paths = sorted(path for path in sizes.keys() | expected_sizes.keys() if path.startswith(prefix))
        if changed_paths := [path for path in paths if sizes.get(path) != expected_sizes.get(path)]:
            raise UserError(f"{name} is incomplete: {format_list(changed_paths, 3)} is missing or has changed.")
        added_names = (PROBABILITY_COLUMN,) if manifest["job"] == "filter" else ()
        text_col = restore_weights(rename_conflicts(columns["text"], added_names), settings["text_col"])
        [label_col] = rename_conflicts([columns["label"]], added_names) if columns["label"] else [None]
        return cls(name, text_col, label_col, settings["label_separator"], settings["label_case"])


def inherit_options(runs: Sequence[DocumentRun], options: InputOptions) -> dict[str, Any]:
    """Return the options with which `runs` read their rows, for those that the user has not set."""
    if not runs:
        return {}
    run = runs[0]
    for other_run in runs:
        if other_run.text_col != run.text_col and not options.text_col:
            columns = f'"{",".join(run.text_col)}" and "{",".join(other_run.text_col)}"'
            raise UserError(f"{run.name} and {other_run.name} have the text columns {columns}. Choose with --text-col.")
    inherited: dict[str, Any] = {"label_separator": run.label_separator, "label_case": run.label_case}
    if len(run.text_col) > 1 or ":" in run.text_col[0]:
        inherited["text_col"] = run.text_col
    return {name: value for name, value in inherited.items() if value and not getattr(options, name)}


def inherit_columns(runs: Sequence[DocumentRun], requirements: ColumnRequirements) -> ColumnRequirements:
    """Make the columns of `runs` the defaults, in preference to those that a model was trained on."""
    if not runs:
        return requirements
    label_col = next(filter(None, (run.label_col for run in runs)), requirements.default_label_col)
    return dataclasses.replace(
        requirements,
        default_text_col=runs[0].text_col[0],
        default_label_col=label_col,
        generated_names=(PROBABILITY_COLUMN, CONFLICT_PREFIX + PROBABILITY_COLUMN),
    )
