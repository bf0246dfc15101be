"""`Run`, which every job returns."""

import contextlib
import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fs_spark.api import translate_errors, translate_method_errors
from fs_spark.api.text_columns import append_columns, extract_texts, is_local_frame
from fs_spark.documents.cells import normalize_cell, strip_trailing_zeros
from fs_spark.engine import EngineOptions, start_engine
from fs_spark.engine.submit import is_spark_submit
from fs_spark.feature_selection.features_table import filter_by_group, filter_positive_terms
from fs_spark.report.summary import build_summary
from fs_spark.runs.directory import RunDirectory, get_table_path
from fs_spark.runs.metrics import compute_run_metrics
from fs_spark.storage.local import LocalPath
from fs_spark.utils.errors import UserError, format_list


class ScratchDirectory:
    """The temporary directory of a job with no `out`. It is removed with this object, except in a forked process."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="fs-spark-")
        self.remove = weakref.finalize(self, _remove_if_owner, self.path, os.getpid())

    def __getstate__(self) -> dict[str, bytes]:
        """Pickle the files, since the directory is removed with this object."""
        paths = (path for path in Path(self.path).rglob("*") if path.is_file())
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in paths}

    def __setstate__(self, file_contents: dict[str, bytes]) -> None:
        ScratchDirectory.__init__(self)
        for name, content in file_contents.items():
            (LocalPath.from_string(self.path) / name).write(content)


def _remove_if_owner(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(path, ignore_errors=True)


@translate_method_errors
class Run:
    """A finished run directory. Its tables are attributes, such as `run.features`, and are read on access."""

    def __init__(self, directory: RunDirectory, scratch: ScratchDirectory | None = None) -> None:
        self.manifest = directory.manifest
        self._directory = directory
        self._scratch = scratch

    @property
    def path(self) -> str:
        location = self._directory.location
        # Under spark-submit a bare path would be resolved against `fs.defaultFS`.
        return location.uri if is_spark_submit() else location.path

    @property
    def metrics(self) -> dict[str, float]:
        """The numbers that `require` checks, by name. A metric that could not be measured is absent."""
        return compute_run_metrics(self.manifest)

    def to_arrow(self, table: str | None = None) -> pa.Table:
        """Return `table`, by default the job's main table."""
        with self.opened() as directory:
            return directory.read_table(self._get_table_name(table))

    def to_pandas(self, table: str | None = None) -> Any:
        return self.to_arrow(table).to_pandas()

    def to_polars(self, table: str | None = None) -> Any:
        import polars

        return polars.from_arrow(self.to_arrow(table))

    def to_spark(self, table: str | None = None) -> Any:
        from fs_spark.engine.dataframes import read_parts, to_frame

        name = self._get_table_name(table)
        self._directory.list_parts(name)  # Raises for an unknown name.
        if self._scratch:  # The temporary directory is local to the driver, and the DataFrame may outlive it.
            return to_frame(self.to_arrow(name))
        with self.opened() as directory:
            return read_parts((directory.location / get_table_path(name)).uri, directory.has_json_lines(name))

    def terms(self, method: str | None = None, label: object = None, group: object = None) -> list[str]:
        """Return the selected terms in rank order, for `method` (default: the first) and one `label` or `group`."""
        rows = filter_by_group(self.to_arrow("features"), None if group is None else normalize_cell(str(group)))
        if label is not None and not (rows["label"].null_count or self.manifest["settings"].get("two_sided")):
            rows = filter_positive_terms(rows)  # Older runs also ranked negatively associated terms.
        rows = rows.select(["method", "label", "top_label", "term"]).to_pylist()
        methods = list(dict.fromkeys(row["method"] for row in rows)) or [method]
        if method not in (None, *methods):
            raise UserError(f"This run has no method named {method} (found: {format_list(methods)}).")
        rows = [row for row in rows if row["method"] == (method or methods[0])]
        if label is not None:
            label = normalize_cell(str(label))
            classes = self.manifest["findings"].get("clusters", self.manifest["classes"])
            label = label if label in classes else strip_trailing_zeros(label)
            rows = [row for row in rows if label == (row["label"] or row["top_label"])]
            if not rows and label not in classes:
                raise UserError(f'This run has no class named "{label}" (found: {format_list(classes)}).')
        return list(dict.fromkeys(row["term"] for row in rows))

    def to_scipy(self) -> Any:
        """Return `vectors` as a sparse matrix, with rows in the table's order."""
        from fs_spark.runs.vectors import to_scipy

        return to_scipy(self.to_arrow("vectors"), self.manifest["findings"]["columns"])

    def to_spark_ml(self) -> Any:
        """Return `vectors` as a DataFrame of id, label and `features`, a column of Spark ML vectors."""
        from fs_spark.engine.dataframes import add_vectors
        from fs_spark.runs.vectors import to_scipy

        width = self.manifest["findings"]["columns"]
        frame = add_vectors(self.to_spark("vectors"), "features", width, functools.partial(to_scipy, width=width))
        return frame.select("id", "label", "features")

    def transform(self, texts: Any) -> Any:
        """Return `texts` as a sparse matrix over this run's features."""
        return self._vectorizer.transform(extract_texts(texts, self.manifest))

    @property
    def classes(self) -> list[Any]:
        """The model's classes, in the order of the columns of `predict_proba` and `decision_function`."""
        return list(self._predictor.classes)

    def predict(self, texts: Any, text_col: Any = None, probabilities: bool = False, explain: int | None = None) -> Any:
        """Return each text's predicted label, or list of labels, with the type of the training labels.

        For a pandas, polars, Arrow or Spark frame, return it with the predict job's columns added, lazily for Spark.
        The other parameters apply only to a frame.
        """
        if hasattr(type(texts), "mapInArrow"):
            from fs_spark.api.dataframe_prediction import add_predictions

            return add_predictions(texts, self._predictor, self.manifest, text_col, probabilities, explain)
        if is_local_frame(texts):
            self._predictor.validate_options(probabilities, explain)
            frame = texts.collect() if hasattr(type(texts), "collect") else texts  # a polars LazyFrame
            columns = self._predictor.predict_table(
                extract_texts(frame, self.manifest, text_col), probabilities, explain
            )
            return append_columns(frame, columns)
        if text_col or probabilities or explain:
            raise UserError(f"text_col, probabilities and explain need a DataFrame, not a {type(texts).__name__}.")
        return self._predictor.predict(texts)

    def predict_proba(self, texts: Any) -> Any:
        """Return each text's calibrated probability of each of `classes`."""
        return self._predictor.predict_proba(extract_texts(texts, self.manifest))

    def decision_function(self, texts: Any) -> Any:
        """Return each text's score for each of `classes`."""
        return self._predictor.decision_function(extract_texts(texts, self.manifest))

    def register_udf(self, spark: Any, name: str, probabilities: bool = False, explain: int | None = None) -> Any:
        """Register the SQL function `name` in the session `spark`, and return it for use on DataFrames.

        The function maps a text to a struct of the columns that `predict` adds to a frame.
        """
        from fs_spark.api.dataframe_prediction import register_prediction_udf

        return register_prediction_udf(spark, name, self._predictor, probabilities, explain)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> "Run":
        """Atomically copy the run to the directory `path`, and return the copy. `overwrite` replaces a run there."""
        from fs_spark.api.run_copy import copy_run

        address = os.fspath(path)
        if not address:
            raise UserError("path is empty; expected the name of a directory.")
        with start_engine(EngineOptions(), [self.path, address]) as engine, self.opened() as source:
            return Run(copy_run(source, engine.storage.locate(address), overwrite))

    def to_html(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the run as one self-contained page. Without `overwrite`, only an earlier page is replaced."""
        from fs_spark.report.output_file import replace_atomically
        from fs_spark.report.page import is_generated_page, render_page

        with replace_atomically(path, overwrite, "page", is_generated_page) as temp_path, self.opened() as run:
            temp_path.write_bytes(render_page(self.manifest, run.location.path, run.read_table, run.iter_batches))

    def to_xlsx(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the run as a workbook, with a sheet for each group or else for each table.

        Without `overwrite`, only an unedited earlier workbook is replaced.
        """
        from fs_spark.report.output_file import replace_atomically
        from fs_spark.report.workbook import is_unmodified_workbook, write_workbook

        with replace_atomically(path, overwrite, "workbook", is_unmodified_workbook) as temp_path, self.opened() as run:
            write_workbook(temp_path, self.manifest, run.location.path, run.read_table, run.iter_batches)

    def to_csv(self, path: str | os.PathLike[str], table: str | None = None, overwrite: bool = False) -> None:
        """Write `table`, by default the job's main table, as CSV for a spreadsheet."""
        from fs_spark.report.output_file import replace_atomically, write_csv
        from fs_spark.report.workbook import iter_display_batches

        name = self._get_table_name(table)
        self._directory.list_parts(name)  # Raises for an unknown name.
        with replace_atomically(path, overwrite, "CSV file") as temp_path, self.opened() as directory:
            write_csv(
                temp_path, iter_display_batches(self.manifest, name, directory.read_table, directory.iter_batches)
            )

    @functools.cached_property
    def _vectorizer(self) -> Any:
        from fs_spark.runs.fitted import load_vectorizer

        with self.opened() as directory:
            return load_vectorizer(directory)

    @functools.cached_property
    def _predictor(self) -> Any:
        from fs_spark.models.predictor import Predictor
        from fs_spark.runs.fitted import load_model

        with self.opened() as directory:
            return Predictor(directory.settings, load_model(directory))

    @contextlib.contextmanager
    def opened(self) -> Iterator[RunDirectory]:
        """Yield the run directory. Start Spark if it is on a Hadoop file system."""
        if self._directory.location.opens_on_executors:
            yield self._directory.validate_unchanged()
        else:
            with start_engine(EngineOptions(), [self.path]) as engine:
                yield RunDirectory(engine.storage.locate(self.path), self.manifest).validate_unchanged()

    def _get_table_name(self, table: str | None) -> str:
        return table or str(next(iter(self.manifest["tables"])))

    def __getattr__(self, name: str) -> pa.Table:
        if name in vars(self).get("manifest", {}).get("tables", ()):
            return self.to_arrow(name)
        raise AttributeError(f"a Run has no attribute or table named {name}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._scratch:  # Unpickling has written the files to a new temporary directory.
            self._directory = RunDirectory(
                LocalPath.from_string(self._scratch.path) / self._directory.location.name, self.manifest
            )

    def __fspath__(self) -> str:
        """Return the path. Raise if another run has replaced this one, so that a job does not read the wrong run."""
        if self._directory.location.opens_on_executors:
            self._directory.validate_unchanged()
        return self.path

    def __repr__(self) -> str:
        return build_summary(self.manifest, self._directory.location.path).to_text()

    def _repr_html_(self) -> str:
        return build_summary(self.manifest, self._directory.location.path).to_html()


@translate_errors
def load(address: str | os.PathLike[str]) -> Run:
    """Open the run directory that a job wrote."""
    address = os.fspath(address)
    with start_engine(EngineOptions(), [address]) as engine:
        directory = RunDirectory.open(engine.storage.locate(address))
        directory.verify()
        return Run(directory)
