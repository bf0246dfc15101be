"""A trained model: an encoder, a classifier's parameters, the classes, and the decision rule."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.models.calibration import Calibration
from fs_spark.models.classifiers import CLASSIFIERS
from fs_spark.models.linear import compute_class_scores, compute_pooled_scores
from fs_spark.models.linear_scorer import LinearScorer
from fs_spark.text.term_keys import get_kinds, get_terms
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, TEXT, FloatArray, to_arrow, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.training_set import Parameters
from fs_spark.vectorization.vectorizer import Encoder, extract_prefixed
from fs_spark.vectorization.weighting import WEIGHTINGS, TermWeightTransformer


class Threshold(NamedTuple):
    """The class is predicted if and only if its probability is at least `probability`."""

    class_index: int
    probability: float


class Scores(NamedTuple):
    values: FloatArray  # (documents, classes)
    featureless_rows: I64
    priors: FloatArray | None  # the probabilities of the featureless rows; None to use their scores
    label_thresholds: FloatArray | None = None  # of the model that computed `values`; they broadcast to its shape
    missing_classes: I64 | None = (
        None  # the columns of `values` that are placeholders, since that model lacks the class
    )


@dataclasses.dataclass(frozen=True)
class Model:
    """The vocabulary of every input block must be `encoder.keys`."""

    encoder: Encoder
    classifier: str
    parameters: Parameters
    classes: Sequence[str]
    multi_label: bool = False
    calibration: Calibration | None = None
    threshold: Threshold | None = None
    label_type: str = "str"  # the Python type of the training labels
    priors: FloatArray | None = None  # the class priors, which are the probabilities of a featureless text
    label_thresholds: FloatArray | None = None  # the score above which each of several labels is predicted; None for 0

    @classmethod
    def from_classes(cls, classifier: str, stats: CorpusStats) -> "Model":
        """Build a model with no features, which predicts a corpus's classes from scores that other models computed."""
        encoder = Encoder(to_strings([]), TermWeightTransformer(WEIGHTINGS["ltc"], np.zeros((1, 0))))
        return cls(encoder, classifier, {}, sorted(stats.classes), stats.multi_labelled > 0)

    @functools.cached_property
    def linear_scorer(self) -> LinearScorer | None:
        """The model in term-major layout, or None if its scores are not linear in the term weights."""
        score_function = CLASSIFIERS[self.classifier].decision_function
        if self.encoder.projection or score_function not in (compute_class_scores, compute_pooled_scores):
            return None
        scales = self.encoder.weight_transformer.scales
        if score_function is compute_pooled_scores:
            scales = scales.max(axis=0, keepdims=True)
        return LinearScorer.from_parameters(
            self.parameters, scales, self.encoder.weight_transformer.weighting.norm == "cosine"
        )

    @property
    def converged(self) -> bool:
        return bool(self.parameters.get("converged", True))

    @functools.cached_property
    def batch_size(self) -> int:
        """The number of documents to score together, so that memory does not grow with documents x classes."""
        return max(1, thresholds.MAX_SCORES_PER_BATCH // (len(self.classes) + (0 if self.linear_scorer else 200)))

    def split_block(self, block: DocumentBlock) -> Iterator[DocumentBlock]:
        return block.split_at_rows(np.arange(self.batch_size, len(block), self.batch_size))

    def compute_scores(self, block: DocumentBlock) -> Scores:
        if self.linear_scorer:
            offsets, terms, _ = block.doc_terms
            values = self.linear_scorer.compute_scores(
                offsets, terms, self.encoder.weight_transformer.compute_local_weights(block)
            )
        else:
            values = CLASSIFIERS[self.classifier].decision_function(self.parameters, self.encoder.encode(block), block)
        return Scores(values, block.find_featureless_rows(), self.priors, self.label_thresholds)

    def normalize_scores(self, scores: FloatArray) -> FloatArray:
        """Return the scores as calibration takes them: comparable across documents."""
        if not CLASSIFIERS[self.classifier].scores_are_log_likelihoods:
            return scores
        second, best = np.partition(scores, -2, axis=1)[:, -2:, np.newaxis].swapaxes(0, 1)
        margins: FloatArray = np.where(scores == best, best - second, scores - best)
        return np.arcsinh(margins)  # A long text has a large margin, but is not much more certain.

    def predict_log_proba(self, scores: Scores) -> FloatArray:
        log_probabilities = self.get_calibration().predict_log_proba(self.normalize_scores(scores.values))
        if scores.priors is not None and len(scores.featureless_rows):
            log_probabilities[scores.featureless_rows] = np.log(scores.priors)
        return log_probabilities

    def get_calibration(self) -> Calibration:
        if self.calibration is None:
            raise UserError("A model from cluster or from a release before 0.2 has no probabilities. Train it again.")
        return self.calibration

    def predict_labels(self, scores: Scores) -> tuple[Labels, I64]:
        """Return the predicted labels, and the index of each document's top predicted class."""
        margins = scores.values
        if scores.label_thresholds is not None:
            margins = self.normalize_scores(margins) - scores.label_thresholds
        if scores.priors is not None and len(scores.featureless_rows):
            margins = margins.copy()
            margins[scores.featureless_rows] = scores.priors - 0.5
        if self.threshold:
            class_index, min_probability = self.threshold
            is_above = np.exp(self.predict_log_proba(scores)[:, class_index]) >= min_probability
            margins = margins.copy()
            margins[:, class_index] = np.where(is_above, np.inf, -np.inf)
        best = margins.argmax(axis=1)
        if not self.multi_label:
            return Labels(best.astype(np.uint32), self._single_labels), best
        is_predicted = margins > 0  # Every class with a positive margin is predicted, and so is the top class.
        is_predicted[np.arange(len(best)), best] = True
        unique_masks, codes = np.unique(np.packbits(is_predicted, axis=1), axis=0, return_inverse=True)
        index_sets = (np.flatnonzero(np.unpackbits(mask)).tolist() for mask in unique_masks)
        label_sets = [tuple(self.classes[index] for index in indices) for indices in index_sets]
        return Labels(codes.ravel().astype(np.uint32), label_sets), best

    @functools.cached_property
    def _single_labels(self) -> list[tuple[str, ...]]:
        return [(label,) for label in self.classes]

    def to_arrays(self) -> dict[str, Any]:
        values = {
            "classifier": self.classifier,
            "classes": self.classes,
            "multi_label": self.multi_label,
            "label_type": self.label_type,
            "threshold": self.threshold,
            "priors": self.priors,
            "label_thresholds": self.label_thresholds,
        }
        arrays = self.encoder.to_arrays() | {key: np.array(value) for key, value in values.items() if value is not None}
        arrays |= {f"fitted.{name}": array for name, array in self.parameters.items()}
        return arrays | (self.calibration.to_arrays() if self.calibration else {})

    @classmethod
    def from_arrays(cls, keys: pa.Array, arrays: Parameters) -> "Model":
        classifier, classes, multi_label = (arrays[name].tolist() for name in ("classifier", "classes", "multi_label"))
        encoder = Encoder.from_arrays(keys, arrays)
        parameters = extract_prefixed(arrays, "fitted.")
        calibration = Calibration.from_arrays(extract_prefixed(arrays, "calibration."), multi_label)
        pair = arrays.get("threshold")
        threshold = None if pair is None else Threshold(int(pair[0]), float(pair[1]))
        label_type = str(arrays.get("label_type", "str"))
        model = cls(encoder, classifier, parameters, classes, multi_label, calibration, threshold, label_type)
        return dataclasses.replace(model, priors=arrays.get("priors"), label_thresholds=arrays.get("label_thresholds"))


def build_coefficients_table(model: Model) -> pa.Table | None:
    """Return a row per intercept and coefficient; None if nonlinear, or if there are too many term weights to list."""
    scorer = model.linear_scorer
    if scorer is None or (scorer.is_sparse and scorer.scales.shape[1] > 1):
        return None
    terms, classes = scorer.get_coordinates()
    width, class_count = len(scorer.scales), len(model.classes)
    parts = [
        (np.full(class_count, width), np.arange(class_count), scorer.intercepts, np.ones(class_count)),
        (terms, classes, scorer.coefficients, scorer.get_scales(terms, classes)),
    ]
    if scorer.is_sparse:  # A term contributes to a vector's norm even in the classes where it has no coefficient.
        parts.append((np.arange(width), np.full(width, class_count), np.zeros(width), scorer.scales[:, 0]))
    terms, classes, coefficients, weights = map(np.concatenate, zip(*parts, strict=True))
    term_indices = to_arrow(terms.astype(np.int32))
    columns = {
        "label": pa.concat_arrays([to_strings(model.classes), pa.nulls(1, TEXT)]).take(to_arrow(classes)),
        "term": pa.concat_arrays([get_terms(model.encoder.keys), to_strings([""])]).take(term_indices),
        "kind": pa.concat_arrays([get_kinds(model.encoder.keys), to_strings(["intercept"])]).take(term_indices),
    }
    return pa.table(columns | {"coefficient": to_arrow(coefficients), "weight": to_arrow(weights)})
