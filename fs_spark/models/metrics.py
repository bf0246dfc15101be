"""Metrics of predictions, probabilities and clusterings, from counts that can be summed across blocks."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fs_spark.documents.labels import Labels
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils.arrays import I64, BoolArray, FloatArray

LabelSet = tuple[str, ...]
JointCounts = Counter[tuple[LabelSet, ...]]  # document counts by their true labels and their value in other columns
LabelPairs = JointCounts  # by (true labels, predicted labels)
LabelTriples = JointCounts  # by (true labels, the baseline's prediction, the candidate's prediction)
_MAX_CONFUSION_CLASSES = 50
MAX_HISTOGRAM_CLASSES = 200  # With more classes, only the calibration error is computed.
_BIN_COUNT, _MAX_LOG_ODDS = 2_000, 20.0  # The bins are uniform in log odds, from -_MAX_LOG_ODDS to _MAX_LOG_ODDS.
_CONFIDENCE_BIN_COUNT = 15
_MAX_CURVES, _POINTS_PER_CURVE = 10, 50


def count_predictions(y_true: Labels, *columns: Labels) -> JointCounts:
    """Count each combination of `y_true` and `columns`, such as predicted labels, among the labelled documents."""
    codes = y_true.codes.astype(np.int64)
    for column in columns:
        _, rows, codes, counts = np.unique(
            codes << 32 | column.codes, return_index=True, return_inverse=True, return_counts=True
        )
    label_sets = ([column.sets[code] for code in column.codes[rows].tolist()] for column in (y_true, *columns))
    joint_counts = JointCounts()
    for key, count in zip(zip(*label_sets, strict=True), counts.tolist(), strict=True):
        if key[0]:
            joint_counts[key] += count
    return joint_counts


def split_by_last_column(counts: JointCounts) -> dict[str, JointCounts]:
    """Return the counts of the other columns for each value of the last one, which has one label a document."""
    parts = defaultdict[str, JointCounts](JointCounts)
    for key, count in counts.items():
        parts[key[-1][0]][key[:-1]] = count
    return dict(parts)


def is_multi_label(counts: JointCounts) -> bool:
    return any(len(labels) != 1 for key in counts for labels in key)


def compute_class_metrics(label_pairs: LabelPairs) -> dict[str, dict[str, Any]]:
    support, predicted, correct = Counter[str](), Counter[str](), Counter[str]()
    for (y_true, y_pred), count in label_pairs.items():
        for labels, counter in ((y_true, support), (y_pred, predicted), (set(y_true) & set(y_pred), correct)):
            counter.update(dict.fromkeys(labels, count))
    return {
        label: {
            "documents": support[label],
            "predicted": predicted[label],
            "right": correct[label],
            "precision": correct[label] / max(predicted[label], 1),
            "recall": correct[label] / max(support[label], 1),
            "f1": 2 * correct[label] / (support[label] + predicted[label]),
        }
        for label in sorted(support | predicted)
    }


def compute_classification_metrics(label_pairs: LabelPairs) -> dict[str, float]:
    """Return accuracy, macro F1 and micro F1. For multi-label data, accuracy is subset accuracy (exact match)."""
    rows = compute_class_metrics(label_pairs).values()
    match_count = sum(count for (y_true, y_pred), count in label_pairs.items() if y_true == y_pred)
    return {
        "accuracy": match_count / label_pairs.total(),
        "macro_f1": math.fsum(row["f1"] for row in rows) / len(rows),
        "micro_f1": 2 * sum(row["right"] for row in rows) / sum(row["documents"] + row["predicted"] for row in rows),
    }


def compute_macro_f1(y_true: I64, y_pred: I64) -> float:
    """Compute macro F1 directly from class indices, for the searches, which call it thousands of times."""
    totals = np.bincount(np.concatenate([y_true, y_pred]))
    correct = np.bincount(y_true[y_true == y_pred], minlength=len(totals))
    return float(np.mean(2 * correct[totals > 0] / totals[totals > 0]))


def _build_contingency_matrix(label_pairs: LabelPairs, rows: list[str], columns: list[str]) -> FloatArray:
    """Tabulate true against predicted labels. A multi-label document is divided equally among its cells."""
    row_index, column_index = ({label: index for index, label in enumerate(labels)} for labels in (rows, columns))
    matrix = np.zeros((len(rows), len(columns)))
    for (y_true, y_pred), count in label_pairs.items():
        for row, column in itertools.product(y_true, y_pred):
            if row in row_index and column in column_index:
                matrix[row_index[row], column_index[column]] += count / (len(y_true) * len(y_pred))
    return matrix


def compute_confusion_matrix(label_pairs: LabelPairs) -> dict[str, Any]:
    """Return the confusion matrix of the largest classes."""
    classes = compute_class_metrics(label_pairs)
    labels = sorted(sorted(classes, key=lambda label: -classes[label]["documents"])[:_MAX_CONFUSION_CLASSES])
    return {"labels": labels, "counts": _build_contingency_matrix(label_pairs, labels, labels).round(1).tolist()}


def compute_clustering_metrics(label_pairs: LabelPairs) -> dict[str, float]:
    classes, clusters = (sorted({label for pair in label_pairs for label in pair[axis]}) for axis in (0, 1))
    p = _build_contingency_matrix(label_pairs, classes, clusters) / label_pairs.total()
    p_class, p_cluster = p.sum(axis=1, keepdims=True), p.sum(axis=0, keepdims=True)
    mutual_information = float(np.sum(p * np.log(np.where(p > 0, p / (p_class * p_cluster), 1))))
    mean_entropy = -sum(float(np.sum(marginal * np.log(marginal))) for marginal in (p_class, p_cluster)) / 2
    return {
        "purity": float(p.max(axis=0).sum()),
        "f_measure": float(np.sum(p_class[:, 0] * (2 * p / (p_class + p_cluster)).max(axis=1))),
        "nmi": mutual_information / mean_entropy if mean_entropy > 1e-12 else 1.0,
    }


def compute_cohesiveness(sizes: FloatArray, sums: FloatArray) -> float:
    """Return the mean cosine of two documents in the same cluster, from each cluster's sum of unit vectors."""
    return float(safe_divide((sums**2).sum(axis=1), sizes).sum() / sizes.sum())


def compute_davies_bouldin(scatter: FloatArray, centers: FloatArray) -> float:
    squared_norms = (centers**2).sum(axis=1)
    distances = np.sqrt(np.maximum(squared_norms[:, np.newaxis] + squared_norms - 2 * centers @ centers.T, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(distances > 0, (scatter[:, np.newaxis] + scatter) / distances, np.inf)
    np.fill_diagonal(ratios, 0)
    return float(ratios.max(axis=1).mean())


class Histograms(NamedTuple):
    document_counts: FloatArray  # indexed by (is in the class, class, probability bin)
    overconfidence: FloatArray  # by bin of the top probability: its sum, minus the number of correct predictions

    @classmethod
    def from_predictions(cls, log_probabilities: FloatArray, y_true: BoolArray) -> "Histograms":
        p = np.exp(log_probabilities)
        class_count = y_true.shape[1] if y_true.shape[1] <= MAX_HISTOGRAM_CLASSES else 0
        log_odds = log_probabilities[:, :class_count] - np.log(np.maximum(1 - p[:, :class_count], 1e-300))
        bins = ((log_odds + _MAX_LOG_ODDS) * (_BIN_COUNT / 2 / _MAX_LOG_ODDS)).clip(0, _BIN_COUNT - 1).astype(np.int64)
        cells = (y_true[:, :class_count] * class_count + np.arange(class_count)) * _BIN_COUNT + bins
        counts = np.bincount(cells.ravel(), minlength=2 * class_count * _BIN_COUNT).reshape(2, class_count, _BIN_COUNT)
        confidence = p.max(axis=1)
        is_correct = y_true[np.arange(len(p)), p.argmax(axis=1)]
        confidence_bins = np.minimum(confidence * _CONFIDENCE_BIN_COUNT, _CONFIDENCE_BIN_COUNT - 1).astype(np.int64)
        overconfidence = np.bincount(confidence_bins, confidence - is_correct, _CONFIDENCE_BIN_COUNT)
        return cls(counts.astype(float), overconfidence.astype(float))

    def drop_classes(self, class_indices: I64) -> "Histograms":
        """Return a copy whose documents are left out of the AUC and the curves of these classes."""
        keep_mask = ~np.isin(np.arange(self.document_counts.shape[1]), class_indices)
        return self._replace(document_counts=self.document_counts * keep_mask[:, np.newaxis])

    def compute_metrics(self, document_count: int) -> dict[str, float]:
        """Return the expected calibration error, and the mean ROC AUC of the classes that occur."""
        metrics = {"calibration_error": float(np.abs(self.overconfidence).sum() / document_count)}
        negatives, positives = self.document_counts
        pair_counts = positives.sum(axis=1) * negatives.sum(axis=1)
        if pair_counts.any():
            concordant_counts = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
            metrics["auc"] = float(safe_divide(concordant_counts, pair_counts)[pair_counts > 0].mean())
        return metrics

    def compute_pr_curves(self, classes: Sequence[str]) -> dict[str, Any]:
        """Return points on the precision-recall curves of the largest classes."""
        fp, tp = self.document_counts[:, :, ::-1].cumsum(axis=2)  # false and true positives, by class and threshold
        support = tp[:, -1]
        curves = {}
        for index in np.argsort(-support, kind="stable")[: min(_MAX_CURVES, np.count_nonzero(support))]:
            bins = np.unique(tp[index].searchsorted(np.linspace(0, support[index], _POINTS_PER_CURVE + 1)[1:]))
            curves[classes[index]] = {
                "recall": (tp[index, bins] / support[index]).round(4).tolist(),
                "precision": (tp[index, bins] / (tp[index, bins] + fp[index, bins])).round(4).tolist(),
            }
        return curves
