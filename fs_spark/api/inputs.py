"""Opens everything that a job reads, and records it for the manifest and for --reuse."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fs_spark.api.request import Request, RunOptions
from fs_spark.counting.corpus import CorpusValidator, TextCorpus
from fs_spark.counting.passes import UnmergedCounts
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset, Engine
from fs_spark.feature_selection.comparison import REFERENCE
from fs_spark.feature_selection.term_lists import TermList, TermListOptions, TermLists
from fs_spark.readers.listing.document_runs import DOCUMENTS_TABLE
from fs_spark.readers.listing.file_listing import expand_glob
from fs_spark.readers.loader import InputSource, OpenedInput, open_input
from fs_spark.readers.options import ColumnRequirements, GroupOptions, InputOptions
from fs_spark.readers.read_plan import ReadPlan
from fs_spark.readers.shards import Shard, list_shards
from fs_spark.runs.counts import read_counts, validate_mergeable
from fs_spark.runs.directory import RunDirectory, read_manifest
from fs_spark.storage import StoragePath, get_scheme, redact_uri, translate_read_errors
from fs_spark.storage.decoding import decode_word_list
from fs_spark.storage.local import LocalPath
from fs_spark.text.analyzer import preload_tables
from fs_spark.text.settings import FILE_OPTIONS, TermOptions, TermSettings
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compute_checksum
from fs_spark.version import __version__


class OpenedSource(NamedTuple):
    """An input that no output may replace."""

    locations: Sequence[StoragePath]
    source: InputSource | None = None


class Inputs:
    def __init__(self, request: Request, engine: Engine, add_note: Callable[[str], None]) -> None:
        self.records: list[dict[str, Any]] = []  # the manifest's `inputs`
        self.plans: list[ReadPlan] = []
        self.sources: list[OpenedSource] = []
        self.settings: TermSettings | None = None
        self._request = request
        self._engine = engine
        self._add_note = add_note
        self._options = request.get_options(InputOptions)
        self._run_options = request.get_options(RunOptions)
        self._corpora: list[OpenedInput] = []
        self._runs: list[RunDirectory] = []
        self._side_file_digests: list[str] = []

    def make_class_validator(self, for_classifier: bool = False) -> CorpusValidator:
        options = self._options  # The closure is sent to executors, so it must not capture `self`.

        def validate_classes(stats: CorpusStats) -> None:
            if for_classifier and options.label_checks:
                stats.validate_discrete()
            stats.validate_classes()
            stats.validate_labels(options.is_case_sensitive, options.label_checks)

        return validate_classes

    def open_corpus(
        self,
        requirements: ColumnRequirements,
        settings_run: RunDirectory | None = None,
        options: InputOptions | None = None,
        source: InputSource | None = None,
        raw: bool = False,
        for_classifier: bool = False,
    ) -> TextCorpus:
        """Open `source`, by default the job's input. The term settings are `settings_run`'s, or else the request's."""
        source = source or self._request.source
        partitions = self._run_options.partitions
        corpus = open_input(source, options or self._options, requirements, self._engine, partitions)
        self.sources.append(OpenedSource(corpus.locations, source))
        self._corpora.append(corpus)
        self.plans.append(corpus.plan)
        self.records.append(corpus.plan.to_json() | self._get_side_field(source))

        columns = corpus.columns
        settings = self._get_stored_settings(settings_run) if settings_run else self.resolve_settings(raw)
        settings = self.adapt_settings(settings)
        if self.settings and (difference := self.settings.find_difference(settings)):
            raise UserError(f"The input and what --against names would have different terms: {difference}.")
        self.settings = settings
        has_label_lists = None if columns.label is None else columns.has_label_lists
        can_reread = "spark" not in corpus.plan.source
        validator = self.make_class_validator(for_classifier)
        return TextCorpus(
            corpus.splits,
            settings,
            corpus.size_bytes,
            can_reread,
            partitions,
            validator,
            has_label_lists,
            columns.label_type,
        )

    def list_shards(self, separates_files: bool = False) -> Dataset[Shard]:
        """Return the shards of the corpus that was opened last."""
        return list_shards(self._corpora[-1], separates_files)

    def adapt_settings(self, settings: TermSettings) -> TermSettings:
        """Adapt `settings` to the text columns of the corpus that was opened last, and load their tables."""
        columns = self._corpora[-1].columns
        if not settings.has_tokenizer_options:
            columns.validate_token_lists()
        settings = settings.adapt_to_input(bool(columns.list_text_columns))
        preload_tables(settings)
        return settings

    def resolve_settings(self, raw: bool = False) -> TermSettings:
        return TermSettings.from_options(TermOptions.parse(self._request.with_defaults), self._read_list, raw)

    def open_earlier_run(self, address: str, jobs: Sequence[str]) -> RunDirectory:
        return self._open_run(self._engine.storage.locate(address), redact_uri(address), jobs)

    def open_count_runs(self, source: InputSource) -> list[RunDirectory]:
        """Open the runs of count that `source` names. Return an empty list if it names a corpus."""
        paths = [] if source.needs_spark_source(self._options) else source.paths
        matches = [(match, path) for path in paths for match in expand_glob(path, self._engine.storage.locate(path))]
        candidates = matches[:1] if len(paths) == 1 else matches
        manifests = ((match.path, read_manifest(match)) for match, _ in candidates)
        run_paths = [path for path, manifest in manifests if manifest and DOCUMENTS_TABLE not in manifest["tables"]]
        if not run_paths:
            return []
        if not all(read_manifest(match) for match, _ in matches):
            raise UserError(
                f"{run_paths[0]} is a run and other inputs are not. Run count on those first, then give all the runs."
            )
        distinct_runs = {
            match.resolve().path: (match, redact_uri(path) if len(matches) == len(paths) else match.path)
            for match, path in matches
        }
        side_field = self._get_side_field(source)
        return [self._open_run(match, name, ["count"], **side_field) for match, name in distinct_runs.values()]

    def adopt_settings(self, runs: Sequence[RunDirectory], needs_labels: bool) -> RunDirectory:
        """Validate that `runs` can be merged, and return the run whose term settings the job now uses."""
        validate_mergeable(runs, needs_labels, self._request.get_options(GroupOptions).group_by)
        latest_run = max(runs, key=lambda run: run.settings.revision)
        self.settings = self._get_stored_settings(latest_run)
        if any(run.settings.revision < self.settings.revision for run in runs):
            self._add_note(
                "These counts have different tokenization revisions (see terms.json), so some foreign words, listed "
                "phrases or cleaned text are counted in two forms. Count the older inputs again if such terms matter."
            )
        return latest_run

    def reject_reader_options(self) -> None:
        names = (name for name in InputOptions.list_names() if name not in ("label_case", "label_checks"))
        self._request.reject_options(names, "the inputs are counts, not text")
        if self._options.label_case == "lower":
            raise UserError("--label-case lower merges labels as they are read. Give it to count.")

    def load_counts(self, runs: Sequence[RunDirectory], sums: Sequence[str]) -> UnmergedCounts:
        has_groups = bool(self._request.get_options(GroupOptions).group_by)
        return read_counts(runs, sums, self._engine, self._run_options.partitions, has_groups)

    def open_word_vectors(self) -> Callable[[], Any]:
        """Open --word-vectors, and return a function that loads or trains them once the term settings are known."""
        if (address := self._request.explicit_options.get("word_vectors")) is None:
            return lambda: None
        from fs_spark.runs.vectors import learn_run_vectors
        from fs_spark.vectorization.word_vectors import read_word_vectors

        file = self._locate_side_file(os.fspath(address), "--word-vectors takes a file, or a run of tokenize.")
        run = self._open_run(file, file.path, ["tokenize"]) if read_manifest(file) else None
        if not (run or isinstance(file, LocalPath)):
            raise UserError("--word-vectors needs a file on the driver's local disk.")
        if not run and Path(file.path).is_file():  # A pipe can be read only once.
            with translate_read_errors(file.path), Path(file.path).open("rb") as stream:
                self._side_file_digests.append(hashlib.file_digest(stream, "sha256").hexdigest())

        def load_vectors() -> Any:
            assert self.settings
            if run:
                return learn_run_vectors(run, self.settings, self._run_options.seed, self._add_note)
            with translate_read_errors(file.path):
                return read_word_vectors(file.path)

        return load_vectors

    def read_term_lists(self) -> TermLists:
        paths = {name: path for name, path in self._request.get_options(TermListOptions).to_json().items() if path}
        return TermLists(
            **{name: TermList.from_text(self._read_list(path), redact_uri(path)) for name, path in paths.items()}
        )

    def compute_fingerprint(self) -> str | None:
        """Hash all that determines the result. Return None if an input, such as a DataFrame, can change undetected."""
        states = [corpus.fingerprint for corpus in self._corpora]
        if None in states:
            return None
        return compute_checksum(json.dumps([self.compute_settings_fingerprint(), states], default=str).encode())

    def compute_layout_fingerprint(self) -> str | None:
        """Hash all that determines the result and the shards. Return None unless the corpus is in files."""
        split_count = self._corpora[-1].split_count
        layout = [self.compute_fingerprint(), split_count, self._engine.core_count]
        return compute_checksum(json.dumps(layout).encode()) if split_count else None

    def compute_settings_fingerprint(self) -> str:
        """Hash all that determines the result, including any model, except for the corpora."""
        assert self.settings
        request = self._request
        operational_names = request.get_option_names("is_operational")
        values = {name: value for group in request.groups for name, value in group.to_json().items()}
        values = {name: value for name, value in values.items() if name not in operational_names}
        # An explicit option can differ in effect from a default of the same value, as -k does with --features.
        explicit_names = sorted(request.explicit_options.keys() - operational_names)
        options = [values, explicit_names, request.explicit_options.get("source_option"), self.settings.to_json()]
        inputs = [self._side_file_digests, [run.manifest for run in self._runs]]
        return compute_checksum(json.dumps([__version__, *options, *inputs], default=str).encode())

    @contextlib.contextmanager
    def detect_changes(self) -> Iterator[None]:
        """Raise if an input file changes inside the context. That error replaces any other, as its probable cause."""
        try:
            yield
        except Exception:
            self._validate_unchanged()
            raise
        self._validate_unchanged()

    def _validate_unchanged(self) -> None:
        for plan in self.plans:
            plan.validate_unchanged()

    def _open_run(self, location: StoragePath, name: str, jobs: Sequence[str], **fields: str) -> RunDirectory:
        run = RunDirectory.open(location, jobs)
        self.sources.append(OpenedSource([run.location]))
        self._runs.append(run)
        self.records.append({"run": name, "job": run.job, **fields})
        return run

    def _get_side_field(self, source: InputSource) -> dict[str, str]:
        return {} if source is self._request.source else {"side": REFERENCE}

    def _get_stored_settings(self, run: RunDirectory) -> TermSettings:
        requested = TermOptions.parse(self._request.explicit_options).to_json()
        stored = run.settings.options.to_json()
        conflicts = (name for name in stored if requested[name] != stored[name] or name in FILE_OPTIONS)
        self._request.reject_options(conflicts, f"the terms are those of {run.location.path}")
        return run.settings

    def _locate_side_file(self, address: str, hint: str) -> StoragePath:
        """Locate a dictionary or list. A path with no scheme is local to the driver, regardless of `fs.defaultFS`."""
        file = self._engine.storage.locate(address) if get_scheme(address) else LocalPath.from_string(address)
        if not file.get_status():
            raise UserError(f"{redact_uri(address)} does not exist. {hint}")
        self.sources.append(OpenedSource([file]))
        return file

    def _read_list(self, address: str) -> str:
        hint = "Word lists and dictionaries are files; --stopwords also takes language codes such as zh and en."
        with translate_read_errors(redact_uri(address)):
            content = self._locate_side_file(address, hint).read()
            self._side_file_digests.append(compute_checksum(content))
            return decode_word_list(content, redact_uri(address))
