"""Prediction from texts. A single text, a job's corpus and a Spark partition all use this code."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.documents.labels import Labels
from fs_spark.engine.spark_types import make_names_unique
from fs_spark.models.explainer import Explainer
from fs_spark.models.model import Model, Scores
from fs_spark.text.analyzer import AnalyzerPool, slice_texts
from fs_spark.text.feature_lookup import FeatureLocator
from fs_spark.text.settings import TermSettings
from fs_spark.utils.arrays import I64, FloatArray, to_arrow
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.vectorizer import Vectorizer, to_text_array

_MAX_PROBABILITY_COLUMNS = 1_000
_LABEL_TYPES: dict[str, tuple[Callable[[str], Any], pa.DataType]] = {
    "str": (str, pa.string()),
    "int": (int, pa.int64()),
    "float": (float, pa.float64()),
    "bool": ({"true": True, "false": False}.__getitem__, pa.bool_()),
}


class ScoredBatch(NamedTuple):
    rows: slice
    block: DocumentBlock
    scores: Scores


class BatchPredictions(NamedTuple):
    labels: Labels
    top_classes: I64
    log_p: FloatArray | None
    columns: dict[str, pa.Array]


@dataclasses.dataclass(frozen=True)
class Predictor:
    settings: TermSettings
    model: Model

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.settings, self.model)

    @functools.cached_property
    def class_order(self) -> list[int]:
        """The class indices, sorted by typed label, so that 2 precedes 10 if the labels were numbers."""
        _, typed_labels = self._label_mapping
        return sorted(range(len(typed_labels)), key=list(typed_labels.values()).__getitem__)

    @property
    def classes(self) -> list[Any]:
        _, typed_labels = self._label_mapping
        return [typed_labels[self.model.classes[index]] for index in self.class_order]

    def predict(self, texts: Any) -> list[Any]:
        parts = (self.model.predict_labels(batch.scores)[0] for batch in self.iter_batches(*to_text_array(texts)))
        return [label for labels in parts for label in self._to_python_labels(labels)]

    def decision_function(self, texts: Any) -> FloatArray:
        parts = [batch.scores.values for batch in self.iter_batches(*to_text_array(texts))]
        return np.concatenate(parts)[:, self.class_order]

    def predict_proba(self, texts: Any) -> FloatArray:
        parts = [self.model.predict_log_proba(batch.scores) for batch in self.iter_batches(*to_text_array(texts))]
        return np.exp(np.concatenate(parts)[:, self.class_order])

    def _to_python_labels(self, labels: Labels) -> list[Any]:
        """Return each document's label, or list of labels, in the type of the training labels."""
        _, typed_labels = self._label_mapping
        if self.model.multi_label:
            return [[typed_labels[label] for label in labels.sets[code]] for code in labels.codes.tolist()]
        return [typed_labels[labels.sets[code][0]] for code in labels.codes.tolist()]

    def to_typed_column(self, labels: Labels) -> pa.Array:
        arrow_type, _ = self._label_mapping
        return pa.array(self._to_python_labels(labels), pa.list_(arrow_type) if self.model.multi_label else arrow_type)

    def iter_batches(self, texts: pa.Array, are_lists: bool | None) -> Iterator[ScoredBatch]:
        """Score `texts` in batches. Yield at least one batch, even for no texts."""
        batch_size = self.model.batch_size
        for rows in slice_texts(texts):
            for start in range(rows.start, max(rows.stop, 1), batch_size):
                stop = min(start + batch_size, rows.stop)
                batch_texts = texts if stop - start == len(texts) else texts[start:stop]
                block = self._vectorizer.make_block(batch_texts, are_lists)
                yield ScoredBatch(slice(start, stop), block, self.model.compute_scores(block))

    def predict_batch(self, batch: ScoredBatch, all_classes: bool) -> BatchPredictions:
        """Predict, and build the columns that every predictions table has."""
        labels, top_classes = self.model.predict_labels(batch.scores)
        top = np.arange(len(batch.block)), top_classes
        log_p = self.model.predict_log_proba(batch.scores) if self.model.calibration else None
        columns = {
            "prediction": labels.to_arrow(self.model.multi_label),
            "score": to_arrow(batch.scores.values[top].astype(float)),
            "probability": pa.nulls(len(top_classes), pa.float64()) if log_p is None else to_arrow(np.exp(log_p[top])),
            "features": to_arrow(np.diff(batch.block.doc_terms.offsets)),
        }
        if all_classes and log_p is not None:
            names = make_names_unique(f"probability_{self.model.classes[index]}" for index in self.class_order)
            for name, index in zip(names, self.class_order, strict=True):
                columns[name] = to_arrow(np.exp(log_p[:, index]))
        return BatchPredictions(labels, top_classes, log_p, columns)

    def predict_table(self, texts: Any, all_classes: bool, explain: int | None) -> pa.Table:
        """Return the prediction columns for `texts`, with `prediction` in the type of the training labels."""
        column, are_lists = to_text_array(texts)
        parts = []
        for batch in self.iter_batches(column, are_lists):
            labels, top_classes, _, columns = self.predict_batch(batch, all_classes)
            if explain:
                columns |= self.explain_batch(column[batch.rows], are_lists, batch.block, top_classes, explain)
            parts.append(pa.table(columns | {"prediction": self.to_typed_column(labels)}))
        return pa.concat_tables(parts)

    def explain_batch(
        self, texts: pa.Array, are_lists: bool | None, block: DocumentBlock, top_classes: I64, max_terms: int
    ) -> dict[str, pa.Array]:
        occurrences = self._locators.call_with_analyzer(FeatureLocator.locate_features, texts, are_lists)
        return self._explainer.explain(block, occurrences, top_classes, max_terms)

    def validate_options(self, all_classes: bool, explain: int | None) -> None:
        """Reject options that this model does not support, before any text is read."""
        if explain and not self.model.linear_scorer:
            raise UserError("--explain needs a linear model on terms, such as svm, with no --project.")
        if all_classes and len(self.model.get_calibration().offsets) > _MAX_PROBABILITY_COLUMNS:
            raise UserError(f"--probabilities makes a column for each class, and allows {_MAX_PROBABILITY_COLUMNS:,}.")

    @functools.cached_property
    def _label_mapping(self) -> tuple[pa.DataType, dict[str, Any]]:
        """The Arrow type, and each class's typed label. Labels from mixed files that do not convert stay strings."""
        try:
            convert, arrow_type = _LABEL_TYPES[self.model.label_type]
            return arrow_type, {label: convert(label) for label in self.model.classes}
        except (ValueError, KeyError):
            return pa.string(), {label: label for label in self.model.classes}

    @functools.cached_property
    def _vectorizer(self) -> Vectorizer:
        return Vectorizer(self.settings, self.model.encoder)

    @functools.cached_property
    def _locators(self) -> AnalyzerPool[FeatureLocator]:
        return AnalyzerPool(self.settings, functools.partial(FeatureLocator, keys=self.model.encoder.keys))

    @functools.cached_property
    def _explainer(self) -> Explainer:
        assert self.model.linear_scorer
        return Explainer(self.model, self.model.linear_scorer)
