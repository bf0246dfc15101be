"""Load what a run fitted, and serialize a fitted vectorizer or model for the adapters."""

import base64
import json
from typing import Any

import pyarrow as pa

from fs_spark.feature_selection.feature_source import StoredFeatures
from fs_spark.feature_selection.features_table import to_feature_set
from fs_spark.models.model import Model
from fs_spark.models.predictor import Predictor
from fs_spark.runs.directory import ARRAYS_FILE, RunDirectory, deserialize_arrays, serialize_arrays
from fs_spark.runs.seen_texts import is_selected_with_labels, read_seen_texts
from fs_spark.text.settings import TermSettings
from fs_spark.text.term_keys import make_keys
from fs_spark.utils.arrays import to_strings
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.vectorizer import Encoder, Vectorizer
from fs_spark.vectorization.weighting import WEIGHTINGS, TermWeightTransformer


def load_features(run: RunDirectory, method: str | None, k: int | None) -> StoredFeatures:
    """Load the first `k` terms of `method`. The defaults are all terms and the run's first method."""
    settings = run.manifest["settings"]
    seen_texts = read_seen_texts(run)
    used_all_documents = not (settings.get("split_col") or settings.get("features"))
    used_labels = not seen_texts.is_complete and used_all_documents and is_selected_with_labels(run)
    encoder = load_vectorizer(run).encoder if run.job in ("vectorize", "train") else None
    table = to_feature_set(run.read_table("features"), method)[:k]
    return StoredFeatures(run.location.path, table, encoder, seen_texts, run.stats if used_labels else None)


def load_vectorizer(run: RunDirectory) -> Vectorizer:
    """Load the vectorizer. A `select` run has no weights, so it gets ltc weighting over its first method's terms."""
    if ARRAYS_FILE in run.manifest["files"]:
        return Vectorizer(run.settings, Encoder.from_arrays(_read_term_keys(run), run.read_arrays()))
    features = to_feature_set(run.read_table("features"))
    transformer = TermWeightTransformer.from_features(features, WEIGHTINGS["ltc"])
    return Vectorizer(run.settings, Encoder(make_keys(features), transformer))


def load_model(run: RunDirectory) -> Model:
    if run.job not in ("train", "cluster"):
        path = run.location.path
        raise UserError(f"{path} is the output of {run.job}, which has no model. train and cluster make one.")
    return Model.from_arrays(_read_term_keys(run), run.read_arrays())


def _read_term_keys(run: RunDirectory) -> pa.Array:
    return make_keys(run.read_table("vocabulary" if run.job == "cluster" else "features"))


def serialize_fitted(fitted: Vectorizer | Predictor) -> str:
    estimator = fitted.model if isinstance(fitted, Predictor) else fitted.encoder
    keys = (estimator.encoder if isinstance(estimator, Model) else estimator).keys
    arrays = base64.b64encode(serialize_arrays(estimator.to_arrays())).decode()
    return json.dumps({"terms": fitted.settings.to_json(), "keys": keys.to_pylist(), "arrays": arrays})


def deserialize_fitted(serialized: str) -> Any:
    fitted = json.loads(serialized)
    settings = TermSettings.from_json(fitted["terms"])
    keys = to_strings(fitted["keys"])
    arrays = deserialize_arrays(base64.b64decode(fitted["arrays"]), "The model")
    if "classifier" in arrays:
        return Predictor(settings, Model.from_arrays(keys, arrays))
    return Vectorizer(settings, Encoder.from_arrays(keys, arrays))
