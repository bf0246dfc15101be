"""Spark ML estimators and models, and the compiled tokenizer as a column function."""

import functools
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pyspark import SparkContext
from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params, TypeConverters, shared
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame, SparkSession

from fs_spark.api.cut import BatchTokenizer
from fs_spark.api.train import fit_classifier
from fs_spark.api.vectorize import fit_vectorizer
from fs_spark.documents.labels import Labels
from fs_spark.engine.dataframe_columns import add_sparse_vectors, apply_udf, get_column, validate_new_columns
from fs_spark.ml.options import merge_options
from fs_spark.models.predictor import Predictor
from fs_spark.runs.fitted import deserialize_fitted, serialize_fitted
from fs_spark.text.analyzer import preload_tables
from fs_spark.utils.arrays import to_arrow, to_lists
from fs_spark.utils.errors import UserError, format_list
from fs_spark.vectorization.vectorizer import to_text_array

_MAX_ABSENT_LABELS = 100  # Sparser labels, such as years or ids, are not treated as indices.
_ABSENT_LABEL_SCORE = float(np.finfo(np.float32).min)


def _make_param(name: str, description: str, converter: Any) -> Param[Any]:
    return Param(Params._dummy(), name, description, converter)


class _Stage(shared.HasInputCol, DefaultParamsReadable[Any], DefaultParamsWritable):
    """Each parameter of a subclass gets the setter and getter that Spark's stages have, such as setK and getK."""

    _defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(inputCol="text", **self._defaults)
        self.setParams(**params)

    def __init_subclass__(cls) -> None:
        for name in [name for name in dir(cls) if isinstance(getattr(cls, name, None), Param)]:
            suffix = name[0].upper() + name[1:]
            setattr(cls, f"set{suffix}", lambda self, value, name=name: self._set(**{name: value}))
            setattr(cls, f"get{suffix}", lambda self, name=name: self._get_or_none(name))

    def _get_or_none(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def setParams(self, **params: Any) -> Any:
        return self._set(**params)

    def _get_column(self, dataset: DataFrame, name: str) -> Column:
        if name not in dataset.columns:
            raise UserError(f'The DataFrame has no column named "{name}" (found: {format_list(dataset.columns)}).')
        return get_column(name)


class _TermEstimator(_Stage, shared.HasLabelCol):
    method = _make_param("method", "the score to rank terms by", TypeConverters.toString)
    k = _make_param("k", "the number of terms to select", TypeConverters.toInt)
    weighting = _make_param("weighting", "the term weighting", TypeConverters.toString)
    options = _make_param("options", "a dict of other options", dict)

    def _get_options(self, dataset: DataFrame, *extra_names: str) -> dict[str, Any]:
        names = ("method", "k", "weighting", "options", *extra_names)
        values = {name: self.getOrDefault(name) for name in names if self.isDefined(name)}
        options = values.pop("options", None)
        self._get_column(dataset, self.getInputCol())
        has_labels = self.getLabelCol() in dataset.columns or self.isSet(self.labelCol)
        labels = {"label_col": self.getLabelCol()} if has_labels else {"labels": False}
        return merge_options(values | {"text_col": [self.getInputCol()]}, options) | labels


class _TermModel(_Stage, Model):
    fitted = _make_param("fitted", "the term settings, terms and fitted parameters, as JSON", TypeConverters.toString)

    def _load_fitted(self) -> Any:
        fitted = deserialize_fitted(self.getOrDefault(self.fitted))
        preload_tables(fitted.settings)
        return fitted


class TermSelector(_TermEstimator, shared.HasOutputCol, Estimator["TermSelectorModel"]):
    """Maps text to a sparse vector of the selected terms. `options` takes other options of `fs_spark.vectorize`."""

    _defaults: ClassVar[dict[str, Any]] = {"outputCol": "features"}

    def _fit(self, dataset: DataFrame) -> "TermSelectorModel":
        fitted = serialize_fitted(fit_vectorizer(dataset, **self._get_options(dataset)).vectorizer)
        return TermSelectorModel(inputCol=self.getInputCol(), outputCol=self.getOutputCol(), fitted=fitted)


class TermSelectorModel(_TermModel, shared.HasOutputCol):
    _defaults: ClassVar[dict[str, Any]] = {"outputCol": "features"}

    @property
    def vocabulary(self) -> list[str]:
        return list(self._load_fitted().get_feature_names())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        vectorizer = self._load_fitted()
        source = self._get_column(dataset, self.getInputCol())
        return add_sparse_vectors(dataset, source, self.getOutputCol(), vectorizer.encoder.width, vectorizer.transform)  # type: ignore[no-any-return]


class _HasPredictionCols(shared.HasPredictionCol, shared.HasProbabilityCol, shared.HasRawPredictionCol):
    def _get_output_names(self) -> dict[str, str]:
        return {name: self.getOrDefault(name) for name in ("predictionCol", "probabilityCol", "rawPredictionCol")}


class TextClassifier(_TermEstimator, _HasPredictionCols, shared.HasWeightCol, Estimator["TextClassifierModel"]):
    """Classifies text with the default pipeline of `fs_spark.train`. `options` takes that job's other options."""

    classifier = _make_param("classifier", "which classifier to fit", TypeConverters.toString)
    cost = _make_param("cost", "C, the inverse regularization strength", TypeConverters.toFloat)

    def _fit(self, dataset: DataFrame) -> "TextClassifierModel":
        self._get_column(dataset, self.getLabelCol())
        options = self._get_options(dataset, "classifier", "cost")
        options |= {"weight_col": self.getWeightCol()} if self.isDefined(self.weightCol) else {}
        label_type = dict(dataset.dtypes)[self.getLabelCol()]
        if label_type.startswith(("double", "float", "decimal")):  # Check the labels, which may be continuous.
            explicit_options = self.getOptions() or {}  # type: ignore[attr-defined]
            options |= {name: explicit_options.get(name) for name in ("label_case", "label_checks")}
        fitted = serialize_fitted(fit_classifier(dataset, **options)[0])
        return TextClassifierModel(
            inputCol=self.getInputCol(), fitted=fitted, indexByLabel=True, **self._get_output_names()
        )


class TextClassifierModel(_TermModel, _HasPredictionCols):
    """Adds the prediction, and vectors of scores and probabilities in the order of `classes`."""

    # Earlier releases saved no such parameter, so their models keep one entry for each trained class.
    indexByLabel = _make_param("indexByLabel", "whether small whole labels index the vectors", TypeConverters.toBoolean)
    _defaults: ClassVar[dict[str, Any]] = {"indexByLabel": False}

    @property
    def classes(self) -> list[Any]:
        return self._list_classes(self._load_fitted())

    def _list_classes(self, predictor: Predictor) -> list[Any]:
        """Spark's evaluators read a vector at the label's value, so include any whole number that training lacked."""
        classes = predictor.classes
        are_indices = all(type(label) in (int, float) and label >= 0 and label % 1 == 0 for label in classes)
        if not (
            self.getOrDefault(self.indexByLabel) and are_indices and classes[-1] < len(classes) + _MAX_ABSENT_LABELS
        ):
            return classes
        return list(map(type(classes[0]), range(int(classes[-1]) + 1)))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        predictor = self._load_fitted()
        classes = self._list_classes(predictor)
        classify = functools.partial(_classify_texts, predictor, classes)
        source = self._get_column(dataset, self.getInputCol())
        schema = classify([]).schema
        result = apply_udf(dataset.sparkSession, source, classify, schema)
        # With the size in the metadata, BinaryClassificationEvaluator rejects a vector that it would misread.
        metadata = {"ml_attr": {"num_attrs": len(classes)}}
        names = {param: name for param, name in self._get_output_names().items() if name and param in schema.names}
        validate_new_columns(dataset, list(names.values()))
        columns = [
            result[param].alias(name)
            if param == "predictionCol"
            else array_to_vector(result[param]).alias(name, metadata=metadata)
            for param, name in names.items()
        ]
        return dataset.select("*", *columns)


def _classify_texts(predictor: Predictor, classes: list[Any], texts: Any) -> pa.Table:
    def to_class_lists(values: Any, fill_value: float) -> pa.Array:
        vectors = np.full((len(values), len(classes)), fill_value)
        vectors[:, np.isin(classes, predictor.classes)] = values[:, predictor.class_order]
        return to_lists(np.arange(len(values) + 1) * len(classes), to_arrow(vectors.ravel()))

    model = predictor.model
    batches = [batch.scores for batch in predictor.iter_batches(*to_text_array(texts))]
    predicted = predictor.to_typed_column(Labels.concatenate([model.predict_labels(scores)[0] for scores in batches]))
    # Spark's evaluators take a numeric prediction only as a double.
    predicted = predicted.cast(pa.float64()) if pa.types.is_integer(predicted.type) else predicted
    raw_scores = np.concatenate([scores.values for scores in batches])
    columns = {"predictionCol": predicted, "rawPredictionCol": to_class_lists(raw_scores, _ABSENT_LABEL_SCORE)}
    if model.calibration:
        log_p = np.concatenate(list(map(model.predict_log_proba, batches)))
        columns["probabilityCol"] = to_class_lists(np.exp(log_p), 0.0)
    return pa.table(columns)


def cut(column: Column | str, **options: Any) -> Column:
    """Return a column of each text's terms. The options are those of `fs_spark.cut`."""
    has_context = SparkContext._active_spark_context is not None
    session = SparkSession.getActiveSession() or (has_context and SparkSession.builder.getOrCreate())
    if not session:
        raise UserError("Start a Spark session first.")
    tokenizer = BatchTokenizer(**options)
    schema = pa.schema({"terms": pa.list_(pa.string())})
    return apply_udf(session, column, lambda texts: pa.table({"terms": tokenizer.tokenize(texts)}), schema)["terms"]
