"""Paired t-tests of two settings' macro-F1, on the same folds."""

import math
import statistics
from collections.abc import Sequence

from fs_spark.models.metrics import JointCounts, LabelPairs, compute_class_metrics, split_by_last_column


def compute_replicates(counts_by_fold: Sequence[JointCounts]) -> list[float]:
    """Return the values of macro-F1 that `compute_p_value` pairs, from each fold's `count_by_bucket`.

    They are the jackknife pseudo-values of the hash buckets. The folds' own scores have so few degrees of freedom that
    a test on them misses large differences.
    """
    label_pairs = sum_buckets(counts_by_fold)
    buckets = split_by_last_column(sum(counts_by_fold, JointCounts()))
    class_scores = _compute_class_scores(label_pairs)
    macro_f1 = statistics.fmean(class_scores.values())
    if len(buckets) == 1:
        return [macro_f1]
    # A class that is only in the deleted bucket keeps its F1, so that one stray label cannot dominate the variance.
    remaining_scores = (class_scores | _compute_class_scores(label_pairs - buckets[name]) for name in sorted(buckets))
    remainders = (statistics.fmean(scores.values()) for scores in remaining_scores)
    return [len(buckets) * macro_f1 - (len(buckets) - 1) * remainder for remainder in remainders]


def compute_p_value(left: Sequence[float], right: Sequence[float], test_ratio: float) -> float:
    """Return the two-sided p-value of the corrected resampled t-test (Nadeau and Bengio 2003).

    The replicates share training documents, so the variance of their mean is 1 + `test_ratio` times that of independent
    ones. `test_ratio` is the number of tested documents in all folds, divided by the size of a training set.
    """
    from scipy.special import stdtr

    differences = [x - y for x, y in zip(left, right, strict=True)]
    mean = statistics.fmean(differences)
    if len(differences) < 2 or not mean:
        return 1.0
    standard_error = math.sqrt((1 + test_ratio) * statistics.variance(differences) / len(differences))
    t = abs(mean) / standard_error if standard_error else math.inf
    return float(2 * stdtr(len(differences) - 1, -t))


def sum_buckets(counts_by_fold: Sequence[JointCounts]) -> LabelPairs:
    label_pairs = LabelPairs()
    for counts in counts_by_fold:
        for key, count in counts.items():
            label_pairs[key[:-1]] += count
    return label_pairs


def _compute_class_scores(label_pairs: LabelPairs) -> dict[str, float]:
    return {label: row["f1"] for label, row in compute_class_metrics(label_pairs).items()}
