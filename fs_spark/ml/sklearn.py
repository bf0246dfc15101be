"""A scikit-learn transformer and classifier, which take texts."""

import inspect
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fs_spark.api import translate_method_errors
from fs_spark.api.text_columns import extract_texts
from fs_spark.api.train import fit_classifier
from fs_spark.api.vectorize import fit_vectorizer
from fs_spark.documents.cells import format_cell, is_list
from fs_spark.documents.stats import find_class_index
from fs_spark.ml.options import merge_options
from fs_spark.models.classifiers import ClassifierOptions
from fs_spark.readers.in_memory import to_column, to_label_column
from fs_spark.runs.fitted import deserialize_fitted, serialize_fitted
from fs_spark.utils.arrays import take_rows, to_lists, to_numpy, to_offsets, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.vectorizer import to_text_column

_LIST_OPTIONS = {"label_separator": "|"}  # Otherwise the reader could parse two class indices as a range.
_FITTED_NAMES = ("vectorizer_", "predictor_")


class _TextEstimator(BaseEstimator):  # type: ignore[misc]
    def _get_options(self) -> dict[str, Any]:
        defaults = inspect.signature(type(self)).parameters
        params = self.get_params()
        options = params.pop("options")
        explicit_params = {name: value for name, value in params.items() if value != defaults[name].default}
        return merge_options(explicit_params, options) | {"text_col": None}  # `_get_texts` has applied it.

    def _get_texts(self, X: Any) -> Any:
        return extract_texts(X, text_col=(self.options or {}).get("text_col"))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle fitted objects in the stored format, which later releases can read, and not as instances."""
        state = super().__getstate__()
        return {**state, **{name: serialize_fitted(state[name]) for name in _FITTED_NAMES if name in state}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {name: deserialize_fitted(state[name]) for name in _FITTED_NAMES if name in state})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags


@translate_method_errors
class TermSelector(TransformerMixin, _TextEstimator):  # type: ignore[misc]
    """Maps texts to a sparse matrix of the selected terms. `options` takes other options of `fs_spark.vectorize`."""

    def __init__(
        self,
        method: str = "chi",
        k: int | None = None,
        weighting: str = "ltc",
        tokenizer: str | None = None,
        ngrams: Any = None,
        char_ngrams: Any = None,
        stopwords: Any = None,
        min_df: float | None = None,
        aggregate: str = "max",
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.method, self.k, self.weighting, self.aggregate, self.min_df = method, k, weighting, aggregate, min_df
        self.tokenizer, self.ngrams, self.char_ngrams, self.stopwords = tokenizer, ngrams, char_ngrams, stopwords
        self.options = options

    def fit(self, X: Any, y: Any = None) -> Self:
        table = _make_table(text=to_text_column(self._get_texts(X)), label=None if y is None else to_label_column(y))
        is_indicator = y is not None and is_list(table["label"].type)
        result = fit_vectorizer(table, is_indicator, **self._get_options() | (_LIST_OPTIONS if is_indicator else {}))
        self.vectorizer_ = result.vectorizer
        self.features_ = result.features.table
        self.scores_ = to_numpy(self.features_["score"]).copy()
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        texts = to_text_column(self._get_texts(X))  # A generator can be read only once.
        return self.fit(texts, y).transform(texts)

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.vectorizer_.transform(self._get_texts(X))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return np.array(self.vectorizer_.get_feature_names(), object)


@translate_method_errors
class TextClassifier(ClassifierMixin, _TextEstimator):  # type: ignore[misc]
    """Classifies texts with the default pipeline of `fs_spark.train`. `options` takes that job's other options."""

    def __init__(
        self,
        classifier: str = "svm",
        method: str | None = None,
        k: int | None = None,
        weighting: str | None = None,
        cost: float | None = None,
        class_weight: str | None = None,
        precision: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.classifier, self.method, self.k, self.weighting, self.cost = classifier, method, k, weighting, cost
        self.class_weight, self.precision, self.options = class_weight, precision, options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on class indices, so that labels of any type are returned unchanged."""
        if y is None:
            raise UserError("TextClassifier requires y to be passed, but the target y is None.")
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        check_classification_targets(y)
        self.multi_label_ = type_of_target(y) == "multilabel-indicator"
        options = self._get_options()
        if self.multi_label_:  # An extra class stands for "no label", and is omitted from the results.
            self.classes_ = np.arange(y.shape[1])
            indicators = np.column_stack([y, ~y.any(axis=1)])
            offsets = to_offsets(np.count_nonzero(indicators, axis=1))
            labels = to_lists(offsets, take_rows(self._make_class_names(), np.nonzero(indicators)[1]))
            options |= _LIST_OPTIONS
        else:
            self.classes_, class_indices = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            labels = take_rows(self._make_class_names(), class_indices)
        weights = None if sample_weight is None else to_column(sample_weight)
        if weights is not None:
            options["weight_col"] = "weight"
        if target := ClassifierOptions.parse(options).precision:
            class_index = find_class_index(target[0], list(map(format_cell, self.classes_.tolist())), "precision")
            options["precision"] = self._make_class_names()[class_index].as_py(), target[1]
        table = _make_table(text=to_text_column(self._get_texts(X)), label=labels, weight=weights)
        self.predictor_, self.features_ = fit_classifier(table, **options)
        return self

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        predicted = self.predictor_.predict(self._get_texts(X))
        if not self.multi_label_:
            return self.classes_[np.array(predicted, int)]
        indicators = np.zeros((len(predicted), len(self.classes_) + 1), int)
        for row, class_indices in zip(indicators, predicted, strict=True):
            row[np.array(class_indices, int)] = 1
        return indicators[:, :-1]

    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._to_class_columns(self.predictor_.predict_proba(self._get_texts(X)), 0.0)

    def decision_function(self, X: Any) -> Any:
        """Return each class's score. With two classes, return one score per text, positive for the second class.

        For multi-label data, each label's threshold is subtracted, so that a label with a positive score is predicted.
        """
        check_is_fitted(self)
        scores = self.predictor_.decision_function(self._get_texts(X))
        if (thresholds := self.predictor_.model.label_thresholds) is not None:
            scores = scores - thresholds[self.predictor_.class_order]
        scores = self._to_class_columns(scores, float(np.finfo(np.float32).min))
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 and not self.multi_label_ else scores

    def _make_class_names(self) -> pa.Array:
        return to_strings(f"{index:05}" for index in range(len(self.classes_) + 1))

    def _to_class_columns(self, values: Any, fill_value: float) -> Any:
        columns = np.full((len(values), len(self.classes_) + 1), fill_value, float)
        columns[:, np.array(self.predictor_.classes, int)] = values
        return columns[:, :-1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _make_table(**columns: pa.Array | pa.ChunkedArray | None) -> pa.Table:
    arrays = {name: column for name, column in columns.items() if column is not None}
    for name, column in arrays.items():
        if len(column) != len(arrays["text"]):
            raise UserError(f"There are {len(arrays['text']):,} texts and {len(column):,} {name}s.")
    return pa.table(arrays)
