"""Record the inputs of a `count` run, so that a merge or a comparison never uses the same documents twice."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from fs_spark.documents.cells import normalize_name
from fs_spark.documents.stats import CorpusStats
from fs_spark.readers.conditions import are_disjoint, parse_conditions
from fs_spark.readers.options import InputOptions
from fs_spark.readers.read_plan import ReadPlan
from fs_spark.runs.directory import RunDirectory
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compute_checksum

_MIN_DOCUMENTS_FOR_DIGEST_MATCH = 100  # Smaller corpora can have equal counts by coincidence.


class CountedInput(NamedTuple):
    """One corpus that went into the counts."""

    name: str
    documents: int
    contents: str  # a digest of its counts, which is the same however it was stored or read
    files: str = ""  # a digest of each file's path, size and time, and of the columns that were read
    where: Sequence[str] = ()

    @classmethod
    def from_plan(cls, plan: ReadPlan, options: InputOptions) -> Self:
        read_options = f"{options.sheet} {options.record} {options.pattern} {plan.columns.texts}"
        files = (f"{file.location.path} {file.size} {file.modified} {read_options}" for file, _ in plan.files)
        name = ", ".join(plan.source.get("paths", [plan.source.get("spark", "a table in memory")]))
        return cls(name, 0, "", " ".join(map(_compute_digest, files)), list(map(str, plan.columns.conditions)))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["name"], stored["documents"], stored["contents"], stored["files"], stored["where"])

    def to_json(self) -> dict[str, Any]:
        return dict(zip(("name", "documents", "contents", "files", "where"), self, strict=True))

    def with_counts(self, stats: CorpusStats, term_checksum: int) -> Self:
        contents = _compute_digest([stats.documents, sorted(stats.classes.items()), term_checksum])
        return self._replace(documents=stats.documents, contents=contents)


def read_counted_inputs(runs: Sequence[RunDirectory]) -> list[CountedInput]:
    """Return the inputs of all `runs`. Raise `UserError` if two runs share documents."""
    seen: dict[str, list[tuple[RunDirectory, CountedInput]]] = {}
    run_inputs = [(run, counted) for run in runs for counted in _read_inputs(run)]
    for run, counted in run_inputs:
        for digest in [counted.contents, *counted.files.split()]:
            for earlier_run, earlier_input in seen.setdefault(digest, []):
                if earlier_run is not run and _has_overlap(counted, earlier_input, digest == counted.contents):
                    raise _make_overlap_error(earlier_run, run, counted.name)
            seen[digest].append((run, counted))
    for merged in runs:
        for part in runs:
            if "counted" not in merged.manifest["findings"] and _was_merged_into(part, merged.manifest):
                raise _make_overlap_error(merged, part, part.location.name)
    return [counted for _, counted in run_inputs]


def validate_comparable(corpora: Sequence[CountedInput], runs: Sequence[RunDirectory]) -> None:
    """Validate the first corpus of a comparison against the other `corpora` and `runs`."""
    corpus = corpora[0]
    files = set(corpus.files.split())
    other_inputs = [(counted.name, counted) for counted in corpora[1:]]
    other_inputs += [(run.location.path, counted) for run in runs for counted in _read_inputs(run)]
    for name, counted in other_inputs:
        if files.intersection(counted.files.split()) and _has_overlap(corpus, counted, has_same_counts=False):
            raise UserError(
                f"{name} has some of the same documents as {corpus.name}. Leave those out of one side of --against."
            )
        filtered_columns = {normalize_name(condition.column) for condition in parse_conditions(counted.where)}
        for condition in parse_conditions(corpus.where):
            if normalize_name(condition.column) not in filtered_columns:
                raise UserError(
                    f"--where {condition} cannot filter the counts in {name}, which were made with no condition on "
                    f"{condition.column}. Count those documents again with it. To compare the two as they are, "
                    f"run count on {corpus.name} with your --where, and give that run instead."
                )


def _read_inputs(run: RunDirectory) -> list[CountedInput]:
    manifest = run.manifest
    if "counted" in manifest["findings"]:
        return [CountedInput.from_json(stored) for stored in manifest["findings"]["counted"]]
    # A run that does not record its inputs is identified by its manifest.
    return [CountedInput(run.location.name, manifest["documents"], _compute_digest(manifest))]


def _has_overlap(left: CountedInput, right: CountedInput, has_same_counts: bool) -> bool:
    if are_disjoint(parse_conditions(left.where), parse_conditions(right.where)):
        return False
    may_be_coincidence = left.files and right.files and left.documents < _MIN_DOCUMENTS_FOR_DIGEST_MATCH
    return not (has_same_counts and may_be_coincidence and left.name != right.name)


def _was_merged_into(part: RunDirectory, merged_manifest: Mapping[str, Any]) -> bool:
    """Test a merged run that records only its parts' names. The part must also be older and smaller."""
    names = {source["run"].rstrip("/").rpartition("/")[2] for source in merged_manifest["inputs"] if "run" in source}
    is_older = part.manifest["created"] <= merged_manifest["created"]
    return part.location.name in names and is_older and part.manifest["documents"] < merged_manifest["documents"]


def _make_overlap_error(first: RunDirectory, second: RunDirectory, input_name: str) -> UserError:
    return UserError(
        f"{first.location.path} and {second.location.path} both hold counts of {input_name}, so merging them would "
        "count those documents twice. Leave one out."
    )


def _compute_digest(value: Any) -> str:
    return compute_checksum(json.dumps(value).encode())
