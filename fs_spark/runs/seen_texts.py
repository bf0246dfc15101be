"""Store a run's record of the texts whose labels it was fitted with."""

from collections.abc import Sequence

from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.runs.directory import RunDirectory, deserialize_arrays, serialize_arrays
from fs_spark.runs.writer import RunWriter

SEEN_TEXTS_FILE = "seen_texts.npz"


def write_seen_texts(writer: RunWriter, seen_texts: SeenTexts) -> None:
    writer.write_file(SEEN_TEXTS_FILE, serialize_arrays(seen_texts.to_arrays()))


def read_seen_texts(run: RunDirectory) -> SeenTexts:
    """A run from before release 0.3 has no record, so any labels that it used were those of unknown texts."""
    if SEEN_TEXTS_FILE in run.manifest["files"]:
        file = run.get_file(SEEN_TEXTS_FILE)
        return SeenTexts.from_arrays(deserialize_arrays(file.read(), file.location.path))
    may_have_used_labels = run.job in ("count", "train") or run.manifest["settings"].get("features")
    return SeenTexts(is_complete=not (may_have_used_labels or is_selected_with_labels(run)))


def is_selected_with_labels(run: RunDirectory) -> bool:
    settings = run.manifest["settings"]
    option_groups = (SelectionOptions, SearchOptions)
    return run.job != "cluster" and any(group.parse(settings).needs_labels for group in option_groups)


def has_same_text_layout(run: RunDirectory, text_col: Sequence[str]) -> bool:
    """Return whether `text_col` joins a row's fields as `run` did, so that their hashes are comparable.

    The columns may have other names, as in another file, but not another number, order or weight.
    """
    stored, current = run.manifest["settings"]["text_col"], list(text_col)
    if len(stored) <= 1 and len(current) <= 1:
        return True
    if len(stored) != len(current):
        return False
    is_reordered = any(spec in stored and spec != stored[index] for index, spec in enumerate(current))
    weights = [[spec.partition(":")[2] for spec in specs] for specs in (stored, current)]
    return not is_reordered and weights[0] == weights[1]
