"""The read plan: everything inferred about an input, computed once on the driver before any task runs."""

import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from fs_spark.documents.cells import normalize_cell, normalize_name
from fs_spark.documents.stats import CorpusStats
from fs_spark.readers.conditions import PRUNED_REASON, is_partition_excluded
from fs_spark.readers.formats import FORMATS
from fs_spark.readers.formats.base import DeferredInference, InferredFormat, Reader
from fs_spark.readers.formats.columnar import list_class_names
from fs_spark.readers.formats.whole_file import DocumentReader
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, ColumnSource, Sample
from fs_spark.readers.inference.columns import Columns, choose_columns
from fs_spark.readers.inference.directory_layout import infer_layout
from fs_spark.readers.inference.label_columns import is_categorical
from fs_spark.readers.input_splits import get_stored_names
from fs_spark.readers.listing.document_runs import inherit_columns, inherit_options
from fs_spark.readers.listing.file_listing import TOOL_FILE_REASON, Listing, find_files, to_display_name
from fs_spark.readers.listing.input_file import PATH_COLUMNS, InputFile
from fs_spark.readers.options import ColumnRequirements, InputOptions
from fs_spark.readers.tables.table_logs import Snapshot, read_snapshot
from fs_spark.storage import Storage, StoragePath, map_concurrently, redact_uri, translate_read_errors
from fs_spark.utils import thresholds
from fs_spark.utils.errors import InputChangedError, UserError, format_list

_MAX_LISTED = 1_000  # The manifest names this many files of a kind, and counts them all.
_MAX_SAMPLED_FILES = 16
_BINARY_TYPES = {pa.binary(), pa.large_binary(), pa.binary_view()}
_MIN_FILES_TO_LIST = 8  # From this many files, one directory listing replaces a status call for each.
_Samples = list[tuple[InputFile, Reader, Callable[[], Sample]]]


@dataclasses.dataclass(frozen=True)
class ReadPlan:
    source: Mapping[str, Any]  # the user's input arguments
    columns: Columns
    files: Sequence[tuple[InputFile, Reader]] = ()  # none for a table in memory or a DataFrame
    left_out: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # names, by reason
    inherited_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # from runs of filter or dedupe

    @functools.cached_property
    def files_by_reader(self) -> dict[Reader, list[InputFile]]:
        groups: dict[Reader, list[InputFile]] = {}
        for reader, pairs in itertools.groupby(self.files, key=lambda pair: pair[1]):
            groups.setdefault(reader, []).extend(file for file, _ in pairs)
        return groups

    def compute_stats(self) -> CorpusStats:
        """Count the files and rows that are dropped before any task runs."""
        dropped = Counter({reason: len(names) for reason, names in self.left_out.items() if reason != TOOL_FILE_REASON})
        for reader, files in self.files_by_reader.items():
            dropped.update({reason: count * len(files) for reason, count in reader.dropped_counts.items()})
        return CorpusStats.from_dropped(dropped)

    def to_json(self) -> dict[str, Any]:
        entry = {**self.source, "columns": self.columns.to_json()}
        if not self.files:
            return entry
        groups = [{**reader.to_json(), **_describe_files(files)} for reader, files in self.files_by_reader.items()]
        left_out = {}
        for reason, names in self.left_out.items():
            left_out[reason] = {"count": len(names), "names": names[:_MAX_LISTED]}
        total_bytes = sum(group["bytes"] for group in groups)
        return entry | {"files": len(self.files), "bytes": total_bytes, "groups": groups, "left_out": left_out}

    def validate_unchanged(self) -> None:
        """Raise InputChangedError if a file has changed, since tasks may have read rows of two versions."""
        files_by_directory: dict[str, list[InputFile]] = defaultdict(list)
        for file, _ in self.files:
            if file.modified is not None:
                files_by_directory[file.directory].append(file)
        map_concurrently(_validate_directory_unchanged, list(files_by_directory.values()))


def _validate_directory_unchanged(files: Sequence[InputFile]) -> None:
    paths = [file.location for file in files[:_MIN_FILES_TO_LIST] if isinstance(file.location, StoragePath)]
    should_list = len(files) >= _MIN_FILES_TO_LIST
    statuses = paths[0].parent.list_directory() if should_list else [path.get_status() for path in paths]
    versions = {status.name: (status.size_bytes, status.modified_time) for status in statuses if status}
    for file in files:
        if versions.get(file.location.name) != (file.size, file.modified):
            hint = "Run the job again once it is complete."
            raise InputChangedError(f"{file.name} changed while the job read it. {hint}")


def plan_files(
    paths: Sequence[str], options: InputOptions, requirements: ColumnRequirements, storage: Storage, prune: bool = True
) -> ReadPlan:
    names = list(map(redact_uri, paths))
    with translate_read_errors(", ".join(names)):
        listing = find_files(paths, storage.locate)
        inherited_options = inherit_options(listing.runs, options)
        requirements = inherit_columns(listing.runs, requirements)
        snapshots = {table.name: read_snapshot(table, options) for table in listing.tables}
        if options.where and prune:
            _prune_partitions(listing, snapshots.values(), options)
        file_formats = infer_layout(listing, options, requirements)
    files, samples = _infer_readers(file_formats, options, listing.left_out)
    for snapshot in snapshots.values():
        files += snapshot.files
        if snapshot.files:
            samples.append((*snapshot.files[0], functools.partial(Sample, *snapshot.sample)))
    if listing.left_out.get(PRUNED_REASON) and (not files or _has_partition_column(files)):
        return plan_files(paths, options, requirements, storage, prune=False)
    if snapshots:
        files = list({file.location.path: (file, reader) for file, reader in files}.values())
    left_out = {reason: file_names for reason, file_names in listing.left_out.items() if file_names}
    if not files:
        if len(names) == 1 and left_out.get("empty file") == [to_display_name(paths[0])]:
            raise UserError(f"{names[0]} is empty.")
        reasons = "; ".join(f"{reason}: {format_list(file_names, 3)}" for reason, file_names in left_out.items())
        details = f" (left out: {reasons})" if reasons else ""
        raise UserError(f"There are no data files in {', '.join(names)}{details}.")

    with translate_read_errors(files[0][0].name):
        columns = choose_columns(
            _merge_columns(files, samples), dataclasses.replace(options, **inherited_options), requirements
        )
        source: dict[str, Any] = {"paths": names}
        if snapshots:
            source["table_versions"] = {name: snapshot.version for name, snapshot in snapshots.items()}
        files = [(file._replace(plan_index=index), reader) for index, (file, reader) in enumerate(files)]
        plan = ReadPlan(source, columns, files, left_out, inherited_options)
        _validate_role_columns(plan)
        _validate_class_conditions(plan)
        _validate_no_variants(columns, samples)
        _validate_headerless_files(plan, samples)
    return plan


def _has_partition_column(files: Sequence[tuple[InputFile, Reader]]) -> bool:
    """Return whether a file stores a partition column. That overrides its directory, which makes pruning invalid."""
    layouts = {(reader.names, tuple(file.fields)) for file, reader in files if file.modified is not None}
    return any({*map(normalize_name, names)} & {*map(normalize_name, fields)} for names, fields in layouts)


def _prune_partitions(listing: Listing, snapshots: Iterable[Snapshot], options: InputOptions) -> None:
    """Remove the files of partitions that --where excludes, before any of them is opened."""
    is_excluded = functools.cache(lambda fields: is_partition_excluded(options.where, dict(fields)))

    def keep_or_record(file: InputFile) -> bool:
        if is_excluded(tuple(file.fields.items())):
            listing.left_out[PRUNED_REASON].append(file.name)
            return False
        return True

    listing.files = {path: file for path, file in listing.files.items() if keep_or_record(file)}
    for snapshot in snapshots:
        snapshot.files[:] = [(file, reader) for file, reader in snapshot.files if keep_or_record(file)]


def _infer_readers(
    file_formats: Sequence[tuple[InputFile, str]], options: InputOptions, left_out: dict[str, list[str]]
) -> tuple[list[tuple[InputFile, Reader]], _Samples]:
    """Return each file's reader, and samples of a few files, including the first with each set of columns."""
    if file_formats and file_formats[0][1] == "documents":
        document_reader = DocumentReader.from_files([file for file, _ in file_formats], options)
        samples: _Samples = [(file_formats[0][0], document_reader, lambda: Sample(document_reader.names, lambda _: []))]
        return [(file, document_reader) for file, _ in file_formats], samples
    files: list[tuple[InputFile, Reader]] = []
    samples = []
    seen_names = set()
    for index, (file, inference) in enumerate(_iter_inferences(file_formats, options)):
        previous_reader = files[-1][1] if files else None
        with translate_read_errors(file.name):
            reader, sample = inference if isinstance(inference, InferredFormat) else inference(previous_reader)
        if not reader.names:
            left_out["empty file"].append(file.name)
            continue
        files.append((file, reader))
        if reader.names not in seen_names or index % math.ceil(len(file_formats) / _MAX_SAMPLED_FILES) == 0:
            samples.append((file, reader, functools.cache(sample)))
            seen_names.add(reader.names)
    return files, samples


def _iter_inferences(
    file_formats: Sequence[tuple[InputFile, str]], options: InputOptions
) -> Iterator[tuple[InputFile, InferredFormat | DeferredInference]]:
    def infer_format(file_format: tuple[InputFile, str]) -> tuple[InputFile, InferredFormat | DeferredInference]:
        file, format_name = file_format
        with translate_read_errors(file.name):
            return file, FORMATS[format_name].infer(file, options)

    for start in range(0, len(file_formats), thresholds.INFERENCE_BATCH_FILES):
        yield from map_concurrently(infer_format, file_formats[start : start + thresholds.INFERENCE_BATCH_FILES])


def _merge_columns(files: Sequence[tuple[InputFile, Reader]], samples: _Samples) -> ColumnSource:
    """Merge the columns of all files into one table's, so that each role has one column name."""
    occurrences: dict[str, list[tuple[str, Callable[[], Sample]]]] = {}  # each file's stored name and sample
    spellings: dict[str, str] = {}
    for _, reader, sample in samples:
        merged_names = {name: spellings.get(normalize_name(name), name) for name in reader.names}
        for name, merged_name in merged_names.items():
            occurrences.setdefault(name if name in occurrences else merged_name, []).append((name, sample))
        spellings = {normalize_name(name): name for name in reversed(occurrences)}
    path_names = list(dict.fromkeys(name for file, _ in files for name in file.fields if name not in occurrences))

    def get_cells(name: str) -> list[str]:
        if name in path_names:
            return [file.fields.get(name, "") for file, _ in files[:: math.ceil(len(files) / SAMPLE_ROWS)]]
        file_cells = (sample().get_cells(stored) for stored, sample in occurrences.get(name, [(name, samples[0][2])]))
        return next(filter(None, file_cells), [])

    first_sample = samples[0][2]()
    list_names = {name for name, ((stored, sample), *_) in occurrences.items() if stored in sample().list_columns}
    stored_types = ((name, sample().types.get(stored)) for name, ((stored, sample), *_) in occurrences.items())
    types = {name: data_type for name, data_type in stored_types if data_type is not None}
    # A table's log declares the types of its partition columns.
    for log_types in (sample().types for file, _, sample in samples if file.modified is None):
        types |= {name: log_types[name] for name in path_names if name in log_types}
    merged_sample = Sample([*occurrences, *path_names], get_cells, list_names, first_sample.paths, types)

    def is_id_candidate(name: str) -> bool:
        """Check that ids are unique across files: pandas' index restarts in each, and a column named id may too."""
        is_in_all = all(get_stored_names(reader, [name])[name] in reader.names for _, reader, _ in samples)
        if not is_in_all or len(files) == 1:
            return is_in_all
        id_sets = (set(sample().get_cells(get_stored_names(reader, [name])[name])) for _, reader, sample in samples)
        return normalize_name(name) == "id" and max(Counter(itertools.chain(*id_sets)).values(), default=1) == 1

    title = "The directory of documents" if isinstance(files[0][1], DocumentReader) else files[0][0].name
    return ColumnSource(title, merged_sample, path_names, PATH_COLUMNS, is_id_candidate, _format_label_hint(files))


def _format_label_hint(files: Sequence[tuple[InputFile, Reader]]) -> str:
    sampled_columns = [file.path_columns for file, _ in files[:: math.ceil(len(files) / _MAX_LISTED)]]
    for name in ("folder", "file", "suffix"):
        classes = sorted({columns[name] for columns in sampled_columns})
        if len(classes) > 1:
            examples = format_list(classes, 4)
            return f"Choose one with --label-col, or if the classes are {examples}, add --label-col {name}."
    return "Choose one with --label-col."


def _validate_role_columns(plan: ReadPlan) -> None:
    """Reject a file that lacks the column of any role except the label. Without that, its rows are unlabelled."""
    labels = plan.columns.labels.names if plan.columns.labels else ()
    roots = [source.root for source in plan.columns.sources if source.name not in labels]
    for reader, files in plan.files_by_reader.items():
        for root, name in get_stored_names(reader, roots).items():
            if name in reader.names or name in PATH_COLUMNS or name.partition(".")[0] in reader.names:
                continue
            lacking_file = next((file for file in files if name not in file.fields), None)
            if lacking_file and not isinstance(reader, DocumentReader):
                raise UserError(
                    f'{lacking_file.name} has no column named "{root}" (found: {format_list(reader.names)}), which '
                    "other files have. Give it one name in all of them, or name only the files that agree."
                )


def _validate_class_conditions(plan: ReadPlan) -> None:
    """Reject a class index in --where. A `ClassLabel` column is read as names, so no index would equal a cell."""
    sources = {source.name: source for source in plan.columns.sources}
    for condition in plan.columns.conditions:
        if condition.relation in ("=", "!=") and isinstance(condition.operand, Decimal):
            root, steps = sources[condition.column]
            paths = {reader: [get_stored_names(reader, [root])[root], *steps] for reader in plan.files_by_reader}
            names = dict.fromkeys(name for reader, path in paths.items() for name in list_class_names(reader, path))
            if names and normalize_cell(condition.value) not in names:
                raise UserError(
                    f"--where {condition} needs a class name of the ClassLabel column ({format_list(names, 20)}), not "
                    f"an index. The index -1 is the empty value, as in '{condition.column}{condition.relation}'."
                )


def _validate_no_variants(columns: Columns, samples: _Samples) -> None:
    """Reject paths into a VARIANT, which Arrow returns undecoded, as a struct of binary `metadata` and `value`."""
    for file, reader, sample in samples:
        for source in columns.sources:
            data_type = sample().types.get(get_stored_names(reader, [source.root])[source.root])
            for step in (*source.steps, None):
                data_type = getattr(data_type, "storage_type", data_type)
                fields = data_type if isinstance(data_type, pa.StructType) else ()
                members = {field.name: field.type for field in fields}
                if members.get("metadata") in _BINARY_TYPES and members.keys() & {"value", "typed_value"}:
                    raise UserError(
                        f'The column "{source.name}" of {file.name} is stored in a VARIANT, which cannot be read by '
                        "path. Extract it with --sql and variant_get."
                    )
                data_type = members.get(step)


def _validate_headerless_files(plan: ReadPlan, samples: _Samples) -> None:
    """Reject headerless files in which the same column holds labels in one file, and ids or texts in another."""
    headerless = [(file, reader, sample) for file, reader, sample in samples if not reader.has_header]
    if len(headerless) < 2:
        return
    hint = "Give the files headers, or name only those that agree."
    first_file, first_reader, _ = headerless[0]
    for file, reader, _ in headerless:
        if reader.names != first_reader.names:
            raise UserError(f"{first_file.name} and {file.name} have no headers, and different columns. {hint}")
    if (column := plan.columns.label) in first_reader.names:
        cells_by_file = {file.name: sample().get_cells(column) for file, _, sample in headerless}
        labelled = [name for name, cells in cells_by_file.items() if is_categorical(cells)]
        known_labels = {cell for name in labelled for cell in cells_by_file[name]}
        for name, cells in cells_by_file.items():
            if labelled and len(set(cells) - known_labels) > max(0.75 * len(cells), 2):
                raise UserError(f"Column {column} holds labels in {labelled[0]}, and ids or texts in {name}. {hint}")


def _describe_files(files: Sequence[InputFile]) -> dict[str, Any]:
    entries = [{"name": file.name, "bytes": file.size, "modified": file.modified} for file in files[:_MAX_LISTED]]
    return {"count": len(files), "bytes": sum(file.size for file in files), "files": entries}
