"""A run of train or cluster as an MLflow pyfunc model, which contains the run and fs-spark's own code."""

import contextlib
import dataclasses
import importlib.metadata
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

import fs_spark
from fs_spark.api.predict import get_training_columns
from fs_spark.api.run import Run, load
from fs_spark.api.text_columns import extract_texts
from fs_spark.models.classifiers import CLASSIFIERS
from fs_spark.readers.options import restore_weights
from fs_spark.runs.directory import RunDirectory
from fs_spark.runs.fitted import load_model
from fs_spark.vectorization.projections import PROJECTIONS

try:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import Array, ColSpec, DataType, Schema
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}. In the fs-spark checkout, run: pip install ".[mlflow]"') from None

# Every prediction imports these: jieba and numba on a cache miss, and pandas for MLflow's input and output.
_BASE_REQUIREMENTS = ("jieba", "llvmlite", "numba", "numpy", "pandas", "platformdirs", "psutil", "pyarrow", "xxhash")
_DATA_TYPES = {
    pa.bool_(): DataType.boolean,
    pa.int64(): DataType.long,
    pa.float64(): DataType.double,
    pa.string(): DataType.string,
    pa.large_string(): DataType.string,
}


def save_model(
    run: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    probabilities: bool = False,
    explain: int | None = None,
    **arguments: Any,
) -> None:
    """Write `run`, a `Run` or its path, as an MLflow model in the directory `path`.

    The model returns the columns that `Run.predict` adds to a frame, with the same `probabilities` and `explain`.
    The other `arguments` are those of `mlflow.pyfunc.save_model`.
    """
    with _stage_model(run, probabilities, explain, arguments) as all_arguments:
        mlflow.pyfunc.save_model(os.fspath(path), **all_arguments)


def log_model(
    run: str | os.PathLike[str],
    name: str = "model",
    *,
    probabilities: bool = False,
    explain: int | None = None,
    **arguments: Any,
) -> Any:
    """Log the model of `save_model` to MLflow's tracking store, and return its `ModelInfo`.

    The other `arguments`, such as `registered_model_name`, are those of `mlflow.pyfunc.log_model`.
    """
    with _stage_model(run, probabilities, explain, arguments) as all_arguments:
        return mlflow.pyfunc.log_model(name=name, **all_arguments)


@dataclasses.dataclass(frozen=True)
class _PyfuncModel:
    run: Run
    text_col: list[str]
    probabilities: bool
    explain: int | None

    def predict(self, frame: Any, params: Mapping[str, Any] | None = None) -> Any:
        return self.predict_table(extract_texts(frame, text_col=self.text_col)).to_pandas()

    def predict_table(self, texts: pa.Array | pa.ChunkedArray) -> pa.Table:
        table = self.run.predict(pa.table({"text": texts}), "text", self.probabilities, self.explain)
        return table.drop_columns("text")


def _load_pyfunc(data_path: str, model_config: Mapping[str, Any]) -> _PyfuncModel:
    """MLflow calls this by name. Saved models record the module's name and the keys of `model_config`."""
    return _PyfuncModel(load(data_path), **model_config)


@contextlib.contextmanager
def _stage_model(
    source: str | os.PathLike[str], probabilities: bool, explain: int | None, arguments: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield MLflow's arguments for a local copy of the run, which may be on any file system."""
    run = source if isinstance(source, Run) else load(source)
    with run.opened() as directory:
        requirements = _list_requirements(directory)
        names = get_training_columns(directory)["text"]
        has_token_lists = directory.settings.tokenizer == "none"
    # As in the predict job, weights apply only between several columns.
    text_col = restore_weights(names, run.manifest["settings"]["text_col"]) if len(names) > 1 else names
    config = {"text_col": list(text_col), "probabilities": probabilities, "explain": explain}
    output_schema = _PyfuncModel(run, **config).predict_table(pa.array([], pa.string())).schema  # type: ignore[arg-type]
    text_type = Array(DataType.string) if has_token_lists else DataType.string
    example = pa.table({name: [["text"] if has_token_lists else "text"] for name in names})
    signature = ModelSignature(
        Schema([ColSpec(text_type, name) for name in example.column_names]),
        Schema([ColSpec(_to_mlflow_type(field.type), field.name) for field in output_schema]),
    )
    overrides = dict(arguments)
    # MLflow rejects extra_pip_requirements together with pip_requirements.
    extra_requirements = overrides.pop("extra_pip_requirements", None) or []
    if isinstance(extra_requirements, str):  # MLflow reads a string as the path of a requirements file.
        extra_requirements = [f"-r {extra_requirements}"]
    with tempfile.TemporaryDirectory(prefix="fs-spark-") as temp_directory:
        run.save(Path(temp_directory, "run").as_uri())
        yield {
            "signature": signature,
            "input_example": example.to_pandas(),
            "pip_requirements": [*requirements, *extra_requirements],
            **overrides,
            "loader_module": __name__,
            "data_path": str(Path(temp_directory, "run")),
            "code_paths": [*fs_spark.__path__, *(overrides.get("code_paths") or [])],
            "model_config": config,
        }


def _list_requirements(run: RunDirectory) -> list[str]:
    """Pin the installed release of each package that this model's predictions import."""
    model = load_model(run)
    names = {*_BASE_REQUIREMENTS, *CLASSIFIERS[model.classifier].prediction_packages}
    if not model.linear_scorer:
        names.add("scipy")
    if model.encoder.projection:
        names.update(PROJECTIONS[model.encoder.projection].prediction_packages)
    if run.settings.options.simplify:
        names.add("opencc")
    if run.settings.options.stem:
        names.add("pystemmer")
    # A local version, as in torch's 2.4.0+cpu, is not on PyPI.
    pins = [f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in sorted(names)]
    return [f"mlflow-skinny=={mlflow.__version__}", *pins]


def _to_mlflow_type(data_type: pa.DataType) -> Any:
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return Array(_to_mlflow_type(data_type.value_type))
    return _DATA_TYPES[data_type]
