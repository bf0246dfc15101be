import ast
import builtins
import importlib.util
import sys
from pathlib import Path

import pandas as pd
import pytest

import fs_spark
from fs_spark.text import cleaning

TEXTS = ["a1 a2 n3", "b4 b5 臺灣 running", "", "c1 c7 n2"]

PACKAGE_NAMES = {"mlflow": "mlflow-skinny", "sklearn": "scikit-learn", "Stemmer": "pystemmer"}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:mlflow")


@pytest.fixture
def adapter(monkeypatch):
    """Import MLflow only for these tests. Loading a model prepends its code to `sys.path`, so restore that."""
    from fs_spark.ml import mlflow

    monkeypatch.setattr(sys, "path", list(sys.path))
    return mlflow


def load_pyfunc(path):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(str(path))


def read_requirements(path):
    return {line.partition("==")[0] for line in (path / "requirements.txt").read_text().split()}


def test_a_saved_model_returns_the_columns_of_predict(adapter, topics, tmp_path):
    frame = topics.to_pandas().assign(title=lambda rows: rows["text"].str[:2], label=lambda rows: rows["label"] == "a")
    run = fs_spark.train(frame, text_col="4:3,text", ngrams=1)
    adapter.save_model(run, tmp_path / "model", probabilities=True, explain=2, extra_pip_requirements=["polars"])
    model = load_pyfunc(tmp_path / "model")
    expected = run.predict(frame, probabilities=True, explain=2).drop(columns=frame.columns)
    pd.testing.assert_frame_equal(model.predict(frame[["text", "title"]]), expected)
    assert model.metadata.get_input_schema().input_names() == ["title", "text"]
    assert model.metadata.get_output_schema().input_names() == list(expected)
    assert "polars" in read_requirements(tmp_path / "model")


def test_a_logged_model_takes_token_lists(adapter, topics, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    frame = pd.DataFrame({"tokens": topics["text"].to_pandas().str.split()})
    run = fs_spark.cluster(frame, tmp_path / "run", clusters=3)
    model_info = adapter.log_model(tmp_path / "run")
    assert load_pyfunc(model_info.model_uri).predict(frame)["prediction"].tolist() == run.predict(frame["tokens"])


def test_a_run_without_a_model_is_rejected(adapter, topics, tmp_path):
    with pytest.raises(fs_spark.UserError, match="has no model"):
        adapter.save_model(fs_spark.select(topics), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def list_module_level_imports(root_module):
    """List the modules that importing `root_module` imports from fs-spark's own code, transitively."""
    modules = [root_module]
    for module in modules:
        if module.startswith("fs_spark"):
            for node in ast.parse(Path(importlib.util.find_spec(module).origin).read_text("utf-8")).body:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                if isinstance(node, ast.ImportFrom):
                    names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
                names += [module.rpartition(".")[0]]
                modules += [name for name in dict.fromkeys(names) if name in sys.modules and name not in modules]
    return modules


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stem": True, "simplify": True, "stopwords": "en", "strip_markup": True, "ngrams": 1},
        {"project": "topics", "dimensions": 2, "classifier": "centroid"},
    ],
    ids=["default", "terms", "topics"],
)
def test_the_requirements_are_the_packages_that_prediction_imports(options, adapter, topics, tmp_path, monkeypatch):
    adapter.save_model(fs_spark.train(topics[:60], **options), tmp_path / "model")
    modules = list_module_level_imports(adapter.__name__)
    original_import = builtins.__import__

    def record_import(name, namespace=None, *arguments, **keywords):
        if (namespace or {}).get("__name__", "").startswith("fs_spark."):
            modules.append(name)
        return original_import(name, namespace, *arguments, **keywords)

    cleaning._load_converter.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "__import__", record_import)
        load_pyfunc(tmp_path / "model").predict(pd.DataFrame({"text": TEXTS}))
    top_level_names = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"fs_spark"}
    imported = {PACKAGE_NAMES.get(name, name) for name in top_level_names}
    indirect = {"mlflow-skinny", "pandas", "jieba", "numba", "llvmlite"}  # for MLflow, and for a cold cache
    assert read_requirements(tmp_path / "model") == imported | indirect
    assert (tmp_path / "model/code/fs_spark/ml/mlflow.py").exists()
