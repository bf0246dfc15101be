"""Lists the files of paths and globs. A file is skipped only by the naming conventions of the tool that wrote it."""

import dataclasses
import fnmatch
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar
from urllib.parse import unquote

from fs_spark.documents.cells import strip_trailing_zeros
from fs_spark.readers.listing.document_runs import DOCUMENTS_TABLE, DocumentRun
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.tables.lake_tables import LakeTable, detect_table, probe_for_table
from fs_spark.storage import FileStatus, StoragePath, map_concurrently, redact_uri
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compile_lazily

T = TypeVar("T")
R = TypeVar("R")
TOOL_FILE_REASON = "file that a tool keeps for itself"
_TOOL_FILE_NAME = compile_lazily(
    r"\.(DS_Store|git\w*|svn|hg|idea|vscode|cache|ipynb_checkpoints|Trash.*|keep|_.*|.*\.(crc|sw[op]|previous))"
    r"|\..*\.(staging|lock|checkpoint)-.*|\.(hive|spark)-staging.*|\.~lock\..*|~\$.*|__MACOSX|__pycache__|Icon\r"
    r"|(?i:Thumbs\.db|desktop\.ini)|_(SUCCESS|temporary|(common_)?metadata|(started|committed)_\w+)|.*_\$folder\$"
    r"|dataset_(dict|infos?)\.json|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow",
    re.S,
)
_INCOMPLETE_SUFFIXES = ("._COPYING_", ".inprogress", ".crdownload", ".partial", ".tmp")
_BACKUP_SUFFIXES = ("~", ".bak", ".BAK", ".orig")
_PARTITION_NAME = compile_lazily(r"[^=]+(?<![<>!])=(?!=).*", re.S)  # not a comparison, such as stars>=4
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = compile_lazily(r"[*?[]")
_Match = tuple[str, StoragePath, FileStatus]  # display name, location and status


@dataclasses.dataclass
class Listing:
    files: dict[str, InputFile] = dataclasses.field(default_factory=dict)  # by path, which removes duplicates
    explicit_paths: set[str] = dataclasses.field(default_factory=set)  # the paths that the user named without a glob
    hidden_files: list[InputFile] = dataclasses.field(default_factory=list)  # names that Spark would skip
    hidden_directories: list[str] = dataclasses.field(default_factory=list)
    tables: list[LakeTable] = dataclasses.field(default_factory=list)
    runs: list[DocumentRun] = dataclasses.field(default_factory=list)
    left_out: dict[str, list[str]] = dataclasses.field(default_factory=lambda: defaultdict(list))  # names, by reason

    def extend(self, other: "Listing") -> None:
        for path, file in other.files.items():
            self.files.setdefault(path, file)
        self.explicit_paths |= other.explicit_paths
        self.hidden_files += other.hidden_files
        self.hidden_directories += other.hidden_directories
        self.tables += other.tables
        self.runs += other.runs
        for reason, names in other.left_out.items():
            self.left_out[reason] += names


def find_files(addresses: Sequence[str], locate: Callable[[str], StoragePath]) -> Listing:
    def add_address(lister: _Lister, address: str) -> None:
        lister.add_location(to_display_name(address) or "/", locate(address))
        lister.listing.tables = [dataclasses.replace(table, address=address) for table in lister.listing.tables]

    root_lister = _Lister()
    root_lister.visit_all(add_address, addresses)
    return root_lister.listing


def expand_glob(address: str, location: StoragePath) -> list[StoragePath]:
    """Return the matches if `location` is a glob, or else `location` itself."""
    if not _WILDCARD.search(location.path) or location.get_status():
        return [location]
    return [match for _, match, _ in _Lister().match_glob(to_display_name(address), location)[1]]


def to_display_name(address: str) -> str:
    """Redact `address` and use forward slashes, so that document ids do not depend on the operating system."""
    return redact_uri(address).replace(os.sep, "/").rstrip("/")


@dataclasses.dataclass(frozen=True)
class _Lister:
    _table_cache: dict[str, LakeTable | None] = dataclasses.field(default_factory=dict)
    listing: Listing = dataclasses.field(default_factory=Listing)

    def visit_all(self, visit: Callable[["_Lister", T], R], items: Sequence[T]) -> list[R]:
        """Visit `items` concurrently, each with a new lister. Add their listings in order, as a serial walk would."""

        def visit_item(item: T) -> tuple[Listing, R]:
            lister = _Lister(self._table_cache)
            return lister.listing, visit(lister, item)

        results = map_concurrently(visit_item, items)
        for listing, _ in results:
            self.listing.extend(listing)
        return [result for _, result in results]

    def add_location(self, name: str, location: StoragePath) -> None:
        """Add `location` as a literal path if it exists, or else as a glob."""
        if entry := location.get_status():
            self.listing.explicit_paths.add(location.resolve().path)
            self._add_entry(name, location, entry)
            return
        root, matches = self.match_glob(name, location)
        self.visit_all(lambda lister, match: lister._add_entry(*match, glob_root=root.path), matches)

    def match_glob(self, name: str, location: StoragePath) -> tuple[StoragePath, list[_Match]]:
        """Return the directory above the glob's first wildcard, and the glob's matches."""
        patterns: list[str] = []
        while _WILDCARD.search(location.path) and not location.get_status():
            patterns.insert(0, location.name)
            location, name = location.parent, name.rpartition("/")[0]
        matches = self._list_matches(name, location, patterns) if patterns else []
        if not matches:
            full_name = "/".join(filter(None, [name, *patterns]))
            raise UserError(f"Nothing matches {full_name}." if patterns else f"The input {full_name} does not exist.")
        return location, matches

    def _add_entry(self, name: str, location: StoragePath, entry: FileStatus, glob_root: str | None = None) -> None:
        resolved = location.resolve()
        directory = resolved if entry.is_directory else resolved.parent
        if table := self._find_table(directory):
            self.listing.tables.append(dataclasses.replace(table, name=name, part=resolved))
        elif resolved != location and (table := self._find_table(location.parent)):  # a symlink out of a table
            root = table.root.resolve()
            part = root / location.path.removeprefix(table.root.path).lstrip("/")
            self.listing.tables.append(dataclasses.replace(table, name=name, root=root, part=part))
        elif entry.is_directory:
            self._walk(name, resolved, parse_partitions(location.path, glob_root), ())
        else:
            fields = parse_partitions(location.parent.path, glob_root)
            self.listing.files.setdefault(resolved.path, InputFile.from_status(name, location, entry, fields))

    def _find_table(self, directory: StoragePath) -> LakeTable | None:
        """Return the table whose root is `directory` or one of its ancestors."""
        if directory.path not in self._table_cache:
            has_parent = directory.parent.path != directory.path and not directory.parent.path.endswith((":", ":/"))
            table = probe_for_table(directory) or (self._find_table(directory.parent) if has_parent else None)
            self._table_cache[directory.path] = table
        return self._table_cache[directory.path]

    def _list_matches(self, name: str, directory: StoragePath, patterns: Sequence[str]) -> list[_Match]:
        pattern, *tail = patterns
        matches_pattern = fnmatch.fnmatch if directory.ignores_case else fnmatch.fnmatchcase
        is_leaf = pattern != "**" and not tail
        includes_hidden = pattern.startswith((".", "_"))

        def match_entry(lister: _Lister, entry: FileStatus) -> list[_Match]:
            child = f"{name}/{entry.name}" if name else entry.name
            location = directory / entry.name
            if not includes_hidden and lister._skip_entry(child, location, entry, parse_partitions(directory.path)):
                return []
            if is_leaf:
                return [(child, location, entry)]
            return lister._list_matches(child, location, patterns if pattern == "**" else tail)

        matches = self._list_matches(name, directory, tail or ["*"]) if pattern == "**" else []
        entries = [entry for entry in sorted(directory.list_directory()) if entry.is_directory or is_leaf]
        entries = [entry for entry in entries if matches_pattern(entry.name, pattern)]
        return list(itertools.chain(matches, *self.visit_all(match_entry, entries)))

    def _walk(self, name: str, directory: StoragePath, fields: Mapping[str, str], ancestors: tuple[str, ...]) -> None:
        entries = sorted(directory.list_directory())
        resolved = directory.resolve()
        names = [entry.name for entry in entries]
        is_run_directory = "manifest.json" in names and "terms.json" in names
        visited_paths = (*ancestors, resolved.path)
        if is_run_directory and not ancestors:
            if DOCUMENTS_TABLE not in names:
                raise UserError(
                    f"{name} is a run directory, not a corpus. Name one of its tables, or the corpus itself."
                )
            self.listing.runs.append(DocumentRun.open(name, directory))
            self._walk(f"{name}/{DOCUMENTS_TABLE}", directory / DOCUMENTS_TABLE, fields, visited_paths)
        elif is_run_directory or resolved.path in ancestors:
            self.listing.left_out[TOOL_FILE_REASON].append(name)
        elif table := detect_table(name, resolved, {entry.name for entry in entries if entry.is_directory}):
            self.listing.tables.append(dataclasses.replace(table, fields=fields))
        elif "dataset_dict.json" in names:  # Hugging Face's DatasetDict.save_to_disk
            for split, *_ in self._select_listed(name, directory, entries, "dataset_dict.json"):
                self._walk(f"{name}/{split}", directory / split, {**fields, "split": split}, visited_paths)
        else:
            if "state.json" in names and "dataset_info.json" in names:  # Dataset.save_to_disk
                entries = self._select_listed(name, directory, entries, "state.json")

            def visit_entry(lister: _Lister, entry: FileStatus) -> None:
                child, location = f"{name}/{entry.name}", directory / entry.name
                if lister._skip_entry(child, location, entry, fields):
                    return
                if entry.is_directory:
                    lister._walk(child, location, {**fields, **parse_partitions(entry.name)}, visited_paths)
                else:
                    lister.listing.files.setdefault(
                        location.path, InputFile.from_status(child, location, entry, fields)
                    )

            if any(entry.is_directory for entry in entries):
                self.visit_all(visit_entry, entries)
            else:  # A file needs no further call to the file system.
                for entry in entries:
                    visit_entry(self, entry)

    def _select_listed(
        self, name: str, directory: StoragePath, entries: list[FileStatus], index_name: str
    ) -> list[FileStatus]:
        """Return the `entries` that a Hugging Face index file lists. The others are caches or stale shards."""
        try:
            index = json.loads((directory / index_name).read())
            if "_data_files" in index:
                listed_names = {item["filename"] for item in index["_data_files"]}
            else:
                listed_names = set(index["splits"])
        except (ValueError, LookupError, TypeError):
            raise UserError(f'{name}/{index_name} is invalid; expected JSON with "_data_files" or "splits".') from None
        if missing_names := listed_names.difference(entry.name for entry in entries):
            raise UserError(f"{name}/{min(missing_names)} does not exist, although {index_name} lists it.")
        for entry in entries:
            if entry.name not in listed_names:
                is_metadata = entry.name == index_name or _TOOL_FILE_NAME.fullmatch(entry.name)
                reason = TOOL_FILE_REASON if is_metadata else f"file that {index_name} does not list"
                self.listing.left_out[reason].append(f"{name}/{entry.name}")
        return [entry for entry in entries if entry.name in listed_names]

    def _skip_entry(self, name: str, location: StoragePath, entry: FileStatus, fields: Mapping[str, str]) -> bool:
        """Record `entry` and return True if it is a tool's file, incomplete, a backup or hidden."""
        if entry.is_directory and is_partition_name(entry.name) and not entry.name.startswith("."):
            return False
        if _TOOL_FILE_NAME.fullmatch(entry.name) or entry.name in ("_delta_log", "_spark_metadata", ".hoodie"):
            self.listing.left_out[TOOL_FILE_REASON].append(name)
        elif entry.name.endswith(_INCOMPLETE_SUFFIXES) and not entry.is_directory:
            self.listing.left_out["file still being written"].append(name)
        elif entry.name.endswith(_BACKUP_SUFFIXES):
            self.listing.left_out["backup file"].append(name)
        elif not (entry.name.startswith(".") or (entry.name.startswith("_") and "=" not in entry.name)):
            return False
        elif entry.is_directory:
            self.listing.hidden_directories.append(name)
        else:
            self.listing.hidden_files.append(InputFile.from_status(name, location, entry, fields))
        return True


def is_partition_name(name: str) -> bool:
    return _PARTITION_NAME.fullmatch(name) is not None


def parse_partitions(directory: str, glob_root: str | None = None) -> dict[str, str]:
    """Parse the KEY=VALUE directories at the end of the path, and those below `glob_root`."""
    root = directory if glob_root is None else glob_root
    trailing_names = list(itertools.takewhile(is_partition_name, reversed(root.split("/"))))
    names = filter(is_partition_name, [*reversed(trailing_names), *directory[len(root) :].split("/")])
    pairs = (name.partition("=") for name in names)
    values = {unquote(key): unquote(value) for key, _, value in pairs}
    return {key: "" if value == _HIVE_NULL else strip_trailing_zeros(value) for key, value in values.items()}
