"""The results of a grid search, their tests against the best setting, and the recommended setting."""

import collections
import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.documents.stats import CorpusStats
from fs_spark.models.intervals import ESTIMATE_METRICS, METRICS, SIGNIFICANCE_LEVEL, estimate_metrics
from fs_spark.models.metrics import JointCounts
from fs_spark.training.paired_tests import compute_p_value, compute_replicates, sum_buckets
from fs_spark.utils.arrays import U64

BASELINE = "all"  # the method name of the settings that use every term
DEFAULT_PIPELINE = "recipe"  # the method name of train's default pipeline, which has its own term options
_RESULTS_SCHEMA = pa.schema(
    {"method": pa.string(), "k": pa.int64(), "classifier": pa.string(), "fold": pa.int64()}
    | dict.fromkeys(METRICS, pa.float64())
    | {"weighting": pa.string(), "features": pa.int64(), "cost": pa.float64()}
    | {name: pa.float64() for name in ESTIMATE_METRICS if name not in METRICS}
)
_SUMMARY_SCHEMA = pa.schema(
    {"method": pa.string(), "k": pa.int64(), "weighting": pa.string(), "classifier": pa.string(), "cost": pa.float64()}
    | dict.fromkeys([*ESTIMATE_METRICS, "difference", "p_value", "stability"], pa.float64())
    | {"recommended": pa.bool_()}
)


class Candidate(NamedTuple):
    method: str
    k: int | None  # None for all terms
    weighting: str
    classifier: str
    cost: float | None = None  # None for the default C, or for a classifier that has none

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class FoldResult(NamedTuple):
    candidate: Candidate
    fold: int
    feature_count: int
    bucket_counts: JointCounts  # from `count_by_bucket`
    term_hashes: U64 | None  # of the selected terms, sorted; None for the baseline


@dataclasses.dataclass(frozen=True)
class Evaluation:
    stats: CorpusStats
    results: Sequence[FoldResult]
    is_on_dev: bool = False  # whether the settings were compared on dev rows, and the best one tested on test rows

    @functools.cached_property
    def estimates(self) -> dict[Candidate, dict[str, float]]:
        """Each candidate's metrics over all folds' predictions together, since one fold may lack a rare class."""
        return {
            candidate: estimate_metrics(sum_buckets([result.bucket_counts for result in results]))
            for candidate, results in self._results_by_candidate.items()
        }

    @functools.cached_property
    def macro_f1(self) -> dict[Candidate, float]:
        return {candidate: values["macro_f1"] for candidate, values in self.estimates.items()}

    @functools.cached_property
    def best(self) -> Candidate:
        """The candidate with the highest macro-F1, and of several the smallest."""
        return min(self.macro_f1, key=lambda candidate: (-self.macro_f1[candidate], candidate.k or math.inf))

    @functools.cached_property
    def p_values(self) -> dict[Candidate, float]:
        """Each candidate's p-value in a paired test of its macro-F1 against that of `best`."""
        replicates = {
            candidate: compute_replicates([result.bucket_counts for result in results])
            for candidate, results in self._results_by_candidate.items()
        }
        folds = self._results_by_candidate[self.best]
        if len(folds) > 1:
            test_ratio = len(folds) / (len(folds) - 1)
        else:
            tested_count = folds[0].bucket_counts.total()
            test_ratio = tested_count / (self.stats.documents - tested_count)
        return {
            candidate: compute_p_value(values, replicates[self.best], test_ratio)
            for candidate, values in replicates.items()
        }

    @functools.cached_property
    def recommended(self) -> Candidate:
        """The smallest selection that is not significantly worse than `best`; if all are, the highest-scoring one."""
        scores = {candidate: f1 for candidate, f1 in self.macro_f1.items() if candidate.k is not None}
        if near_best := [candidate for candidate in scores if self.p_values[candidate] >= SIGNIFICANCE_LEVEL]:
            return min(near_best, key=lambda candidate: (candidate.k, -scores[candidate]))
        return min(scores, key=lambda candidate: (-scores[candidate], candidate.k))

    @functools.cached_property
    def summary(self) -> dict[Candidate, dict[str, Any]]:
        """Each candidate's row of the table `summary`."""
        return {
            candidate: candidate.to_json()
            | self.estimates[candidate]
            | {
                "difference": self.macro_f1[candidate] - self.macro_f1[self.best],
                "p_value": self.p_values[candidate],
                "stability": compute_stability([row.term_hashes for row in results if row.term_hashes is not None]),
                "recommended": candidate == self.recommended,
            }
            for candidate, results in self._results_by_candidate.items()
        }

    def to_summary_table(self) -> pa.Table:
        return pa.Table.from_pylist(list(self.summary.values()), _SUMMARY_SCHEMA)

    def to_table(self) -> pa.Table:
        rows = [
            result.candidate.to_json()
            | {"fold": result.fold, "features": result.feature_count}
            | estimate_metrics(sum_buckets([result.bucket_counts]))
            for result in self.results
        ]
        return pa.Table.from_pylist(rows, _RESULTS_SCHEMA)

    @functools.cached_property
    def _results_by_candidate(self) -> dict[Candidate, list[FoldResult]]:
        grouped: dict[Candidate, list[FoldResult]] = {result.candidate: [] for result in self.results}
        for result in sorted(self.results, key=lambda result: result.fold):
            grouped[result.candidate].append(result)
        return grouped


def compute_stability(term_sets: Sequence[U64]) -> float | None:
    """Return the mean Jaccard index of all pairs of `term_sets`, or None if there are fewer than two."""
    similarities = []
    for left, right in itertools.combinations(term_sets, 2):
        common_count = len(np.intersect1d(left, right, assume_unique=True))
        similarities.append(common_count / (len(left) + len(right) - common_count))
    return statistics.fmean(similarities) if similarities else None


def clip_k_values(results: Sequence[FoldResult]) -> list[FoldResult]:
    """Clip each k to the largest feature count of its folds, and drop the duplicates that result."""
    max_features = collections.Counter[Candidate]()
    for result in results:
        max_features[result.candidate] = max(max_features[result.candidate], result.feature_count)
    clipped = {}
    for result in results:
        k = result.candidate.k and min(result.candidate.k, max_features[result.candidate])
        candidate = result.candidate._replace(k=k)
        clipped[candidate, result.fold] = result._replace(candidate=candidate)
    return list(clipped.values())
