"""95% confidence intervals for accuracy and F1, and paired tests of two models, from the counts of label pairs.

Documents with the same true and predicted labels are interchangeable, so a leave-one-out jackknife needs one value
for each distinct combination, and no resampling. Nothing here imports SciPy, which would slow a small job.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fs_spark.models.metrics import (
    JointCounts,
    LabelPairs,
    LabelSet,
    LabelTriples,
    compute_class_metrics,
    compute_classification_metrics,
    is_multi_label,
)
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils.arrays import FloatArray

METRICS = ("accuracy", "macro_f1", "micro_f1")
_SUFFIXES = ("", "_low", "_high")  # of the names of a value and of the bounds of its interval
ESTIMATE_METRICS = tuple(name + suffix for name in METRICS for suffix in _SUFFIXES)
_DIFFERENCE_SUFFIXES = (*(f"_difference{suffix}" for suffix in _SUFFIXES), "_p_value")
COMPARISON_METRICS = (
    *ESTIMATE_METRICS,
    *(f"baseline_{name}" for name in ESTIMATE_METRICS),
    *(name + suffix for name in METRICS for suffix in _DIFFERENCE_SUFFIXES),
)
SIGNIFICANCE_LEVEL = 0.05
_Z = 1.959963984540054  # the standard normal quantile of 1 - SIGNIFICANCE_LEVEL / 2
_BISECTION_STEPS = 50
_MIN_VARIANCE = 1e-24  # Anything less is rounding error.


class Interval(NamedTuple):
    low: float
    high: float


def compute_wilson_interval(proportion: float, trial_count: float) -> Interval:
    """(p + z²/2n ± z sqrt(p (1 - p) / n + z²/4n²)) / (1 + z²/n); Wilson 1927."""
    weight = _Z**2 / trial_count
    center = proportion + weight / 2
    radius = math.sqrt(weight * proportion * (1 - proportion) + weight**2 / 4)
    low = (center - radius) / (1 + weight) if proportion > 0 else 0.0
    high = (center + radius) / (1 + weight) if proportion < 1 else 1.0
    return Interval(low, high)


def compute_f1_interval(true_positives: int, error_count: int) -> Interval:
    """F1 = 2J / (1 + J), and J = TP / (TP + FP + FN) is a binomial proportion, so transform its Wilson interval."""
    union_size = true_positives + error_count
    bounds = compute_wilson_interval(true_positives / union_size, union_size)
    return Interval(*(2 * jaccard / (1 + jaccard) for jaccard in bounds))


def estimate_class_metrics(label_pairs: LabelPairs) -> dict[str, dict[str, Any]]:
    """Return `compute_class_metrics`, with each class's `f1_low` and `f1_high`."""
    rows = compute_class_metrics(label_pairs)
    for row in rows.values():
        error_count = row["documents"] + row["predicted"] - 2 * row["right"]
        row["f1_low"], row["f1_high"] = compute_f1_interval(row["right"], error_count)
    return rows


def estimate_metrics(label_pairs: LabelPairs) -> dict[str, float]:
    """Return `ESTIMATE_METRICS`. Accuracy has a Wilson interval, and so has micro-F1 if it equals accuracy."""
    pairs, counts = _sort_counts(label_pairs)
    values = compute_classification_metrics(label_pairs)
    intervals = dict.fromkeys(METRICS, compute_wilson_interval(values["accuracy"], label_pairs.total()))
    changes = _compute_deletion_changes(pairs, counts)
    for name in _list_f1_metrics(label_pairs):
        intervals[name] = _compute_jackknife_interval(values[name], changes[name], counts)
    intervals["macro_f1"] = _widen_for_extreme_classes(intervals["macro_f1"], values["macro_f1"], label_pairs)
    return dict(zip(ESTIMATE_METRICS, (x for name in METRICS for x in (values[name], *intervals[name])), strict=True))


def estimate_comparison(label_triples: LabelTriples) -> dict[str, float]:
    """Return `COMPARISON_METRICS`. A difference's interval excludes 0 exactly if its p-value is below 0.05.

    Accuracy has McNemar's test and Tango's interval. An F1 has the same, for the table of wins and losses that has its
    difference and its jackknife variance.
    """
    triples, counts = _sort_counts(label_triples)
    baseline_pairs, candidate_pairs = LabelPairs(), LabelPairs()
    for (y_true, y_baseline, y_candidate), count in label_triples.items():
        baseline_pairs[y_true, y_baseline] += count
        candidate_pairs[y_true, y_candidate] += count
    values = estimate_metrics(candidate_pairs)
    values |= {f"baseline_{name}": value for name, value in estimate_metrics(baseline_pairs).items()}
    differences = {name: values[name] - values[f"baseline_{name}"] for name in METRICS}

    is_discordant = [(y_true == y_baseline) != (y_true == y_candidate) for y_true, y_baseline, y_candidate in triples]
    discordance = float(counts[is_discordant].sum() / counts.sum())
    tests = dict.fromkeys(METRICS, _test_discordance(differences["accuracy"], discordance, label_triples.total()))
    baseline_changes = _compute_deletion_changes([(y_true, y_pred) for y_true, y_pred, _ in triples], counts)
    candidate_changes = _compute_deletion_changes([(y_true, y_pred) for y_true, _, y_pred in triples], counts)
    # A single-label document is one trial at most. A multi-label one has a decision for each label.
    max_trial_count = math.inf if is_multi_label(label_triples) else label_triples.total()
    for name in _list_f1_metrics(label_triples):
        changes = candidate_changes[name] - baseline_changes[name]
        tests[name] = _test_f1_difference(differences[name], changes, counts, max_trial_count)
    for name in METRICS:
        values |= zip(
            (name + suffix for suffix in _DIFFERENCE_SUFFIXES), (differences[name], *tests[name]), strict=True
        )
    return values


def _sort_counts(counts: JointCounts) -> tuple[list[tuple[LabelSet, ...]], FloatArray]:
    """Sort the keys, so that the rounding of a floating-point sum does not depend on partitioning."""
    keys = sorted(counts)
    return keys, np.array([counts[key] for key in keys], float)


def _list_f1_metrics(counts: JointCounts) -> list[str]:
    """Return the metrics that can differ from accuracy."""
    return ["macro_f1", "micro_f1"] if is_multi_label(counts) else ["macro_f1"]


def _compute_jackknife_interval(f1: float, changes: FloatArray, counts: FloatArray) -> Interval:
    """Return the Wilson interval of a proportion that has the jackknife variance, around the bias-corrected `f1`.

    The F1 of a small class is biased downward, and that bias does not average out over many classes.
    """
    bias, variance = _compute_jackknife_moments(changes, counts)
    center = min(max(f1 - bias, f1 / 2), (1 + f1) / 2)
    trial_count = float(counts.sum())
    if variance > _MIN_VARIANCE and 0 < f1 < 1:
        trial_count = center * (1 - center) / variance
    low, high = compute_wilson_interval(center, trial_count)
    return Interval(min(low, f1), max(high, f1))


def _widen_for_extreme_classes(interval: Interval, macro_f1: float, label_pairs: LabelPairs) -> Interval:
    """A class whose F1 is 0 or 1 has it in every jackknife sample, so add its own margin in quadrature."""
    rows = estimate_class_metrics(label_pairs).values()
    lower_margins = [(1 - row["f1_low"]) / len(rows) for row in rows if row["f1"] == 1]
    upper_margins = [row["f1_high"] / len(rows) for row in rows if row["f1"] == 0]
    low = macro_f1 - math.hypot(macro_f1 - interval.low, *lower_margins)
    high = macro_f1 + math.hypot(interval.high - macro_f1, *upper_margins)
    return Interval(max(low, 0), min(high, 1))


def _compute_deletion_changes(pairs: Sequence[tuple[LabelSet, ...]], counts: FloatArray) -> dict[str, FloatArray]:
    """Return, for each of `pairs`, how macro-F1 and micro-F1 change if one of its `counts` documents is deleted."""
    class_indices: dict[str, int] = {}
    entries = [
        (row, class_indices.setdefault(label, len(class_indices)), label in y_true and label in y_pred)
        for row, (y_true, y_pred) in enumerate(pairs)
        for label in dict.fromkeys(y_true + y_pred)
    ]
    rows, classes, is_correct = np.array(entries).T
    # F1 = 2 TP / (2 TP + FP + FN), and each entry is one true positive or one error.
    numerator_parts, denominator_parts = 2.0 * is_correct, 1.0 + is_correct
    numerators = np.bincount(classes, counts[rows] * numerator_parts)
    denominators = np.bincount(classes, counts[rows] * denominator_parts)
    f1 = numerators / denominators

    remaining = denominators[classes] - denominator_parts
    # The classes are fixed: if deleting its only document removed a class, one stray label would dominate the variance.
    f1_changes = np.where(remaining > 0, safe_divide(numerators[classes] - numerator_parts, remaining) - f1[classes], 0)
    macro_f1 = (f1.sum() + np.bincount(rows, f1_changes)) / len(f1)
    micro_f1 = safe_divide(
        numerators.sum() - np.bincount(rows, numerator_parts), denominators.sum() - np.bincount(rows, denominator_parts)
    )
    return {"macro_f1": macro_f1 - f1.mean(), "micro_f1": micro_f1 - numerators.sum() / denominators.sum()}


def _compute_jackknife_moments(changes: FloatArray, counts: FloatArray) -> tuple[float, float]:
    """Return the jackknife estimates of a statistic's bias and variance."""
    document_count = float(counts.sum())
    mean_change = float((counts * changes).sum()) / document_count
    variance = float((counts * (changes - mean_change) ** 2).sum()) * (document_count - 1) / document_count
    return (document_count - 1) * mean_change, variance


def _test_f1_difference(
    difference: float, changes: FloatArray, counts: FloatArray, max_trial_count: float
) -> tuple[float, float, float]:
    """Treat `difference` as wins minus losses, each the size of a typical one of the deletion `changes`."""
    _, variance = _compute_jackknife_moments(changes, counts)
    trial_count = float(counts.sum())
    if variance > _MIN_VARIANCE:
        typical_change = math.sqrt((counts * changes**4).sum() / (counts * changes**2).sum())
        trial_count = min(max_trial_count, 1 / typical_change)
    discordance = min(max(trial_count * variance + difference**2, abs(difference)), 1)
    return _test_discordance(difference, discordance, trial_count)


def _test_discordance(difference: float, discordance: float, trial_count: float) -> tuple[float, float, float]:
    """Return Tango's (1998) score interval for `difference`, and the p-value of McNemar's test.

    `difference` is the candidate's win rate minus its loss rate, and `discordance` is their sum.
    """
    loss_rate = (discordance - difference) / 2

    def compute_z_score(null_difference: float) -> float:
        # The maximum-likelihood loss rate, given `null_difference`, is the root of 2 x² + b x + c.
        b = (2 - difference) * null_difference - discordance
        c = -loss_rate * null_difference * (1 - null_difference)
        null_loss_rate = (math.sqrt(max(b**2 - 8 * c, 0)) - b) / 4
        variance = (2 * null_loss_rate + null_difference * (1 - null_difference)) / trial_count
        return abs(difference - null_difference) / math.sqrt(max(variance, _MIN_VARIANCE))

    def find_bound(outside: float) -> float:
        inside = difference
        for _ in range(_BISECTION_STEPS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if compute_z_score(middle) < _Z else (inside, middle)
        return inside

    return find_bound(-1), find_bound(1), math.erfc(compute_z_score(0) / math.sqrt(2))
