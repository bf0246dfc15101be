"""One method's ranking, and the order of terms: by rounded score, then document frequency, then code point."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.contingency import Contingency, max_over_classes, sum_over_classes
from fs_spark.documents.stats import CorpusStats
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.scores import SCORES, Score
from fs_spark.utils.arrays import I64, BoolArray, FloatArray, enumerate_groups, to_numpy
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import format_flag

SIGNIFICANT_DIGITS = 11
ROUNDING_MARGIN = 10.0 ** (1 - SIGNIFICANT_DIGITS)
TIE_BREAKS = [("df", "descending"), ("term", "ascending"), ("kind", "descending")]
_SORT_KEYS = [("group", "ascending"), ("score", "descending"), *TIE_BREAKS]


def round_scores(scores: FloatArray) -> FloatArray:
    """Round to `SIGNIFICANT_DIGITS`, so that mathematically equal scores tie despite floating-point error."""
    magnitudes = np.abs(scores)
    decimals = SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.where(magnitudes > 1e-200, magnitudes, 1.0)))
    multiplier = 10.0 ** np.maximum(decimals, 0)
    divisor = 10.0 ** np.maximum(-decimals, 0)
    result: FloatArray = np.round(scores * multiplier / divisor) * divisor / multiplier
    return result + 0.0  # the addition turns -0.0 into 0.0


def find_top_rows(candidates: pa.Table, k: int | None) -> I64:
    """Return the sorted row indices of each group's top `k`."""
    order = to_numpy(pc.sort_indices(candidates, _SORT_KEYS)).astype(np.int64)
    return order if k is None else order[enumerate_groups(np.bincount(to_numpy(candidates["group"]))) < k]


@dataclasses.dataclass(frozen=True)
class Ranking:
    score: Score
    options: SelectionOptions
    stats: CorpusStats

    @classmethod
    def from_method(cls, method: str, options: SelectionOptions, stats: CorpusStats) -> "Ranking":
        ranking = cls(SCORES[method], options, stats)
        if not stats.has_one_label_each and ranking.score.supervised and not ranking.is_one_vs_rest:
            raise UserError(
                f"{method} needs one label a document, and some have several or none. "
                "Use a score that takes each class against the rest, such as chi or ig."
            )
        is_aggregated = ranking.is_one_vs_rest and not options.per_class
        is_binary_test = len(stats.classes) <= 2 and stats.has_one_label_each and options.aggregate == "max"
        if options.error_rate and is_aggregated and not is_binary_test:
            raise UserError(
                f"A score pooled over several classes' {method} has no p-value, "
                f"which {format_flag(options.error_rate[0])} needs. Add --per-class, or use chi-multi."
            )
        return ranking

    @property
    def is_one_vs_rest(self) -> bool:
        needs_class_scores = self.options.ranks_by_class or (
            self.score.supervised and not self.stats.has_one_label_each
        )
        return self.score.per_class or (needs_class_scores and self.score.one_vs_rest is not None)

    @property
    def group_count(self) -> int:
        return len(self.stats.classes) if self.options.ranks_by_class else 1

    def is_eligible(self, df: FloatArray) -> BoolArray:
        min_df, max_df = self.options.get_df_range(self.score.name, self.stats.documents)
        return (df >= min_df) & (df <= max_df)

    def compute_scores(self, tile: Contingency) -> FloatArray:
        """Return the scores of `tile`, with shape (group_count, terms)."""
        settings = {name: getattr(self.options, name) for name in self.score.options}
        if not self.is_one_vs_rest:
            return self.score.compute(tile, **settings)[np.newaxis]
        class_scores = (self.score.one_vs_rest or self.score.compute)(tile, **settings)
        if self.options.per_class and not self.options.two_sided:
            return np.where(tile.association > 0, class_scores, -np.inf)
        if self.options.ranks_by_class:
            return class_scores
        if self.options.aggregate == "max":
            return max_over_classes(class_scores)[np.newaxis]
        weights = tile.prior if self.options.aggregate == "weighted" else 1 / tile.m
        return sum_over_classes(weights * np.where(np.isfinite(class_scores), class_scores, 0))[np.newaxis]

    def compute_p_values(self, scores: FloatArray) -> FloatArray:
        assert self.score.p_value
        # The larger of two classes' signed scores is a two-tailed test.
        tail_count = 2 if self.score.signed and not self.options.per_class else 1
        class_count = 2 if self.is_one_vs_rest else len(self.stats.classes)
        return tail_count * self.score.p_value(scores, self.stats.documents, class_count)

    def compute_min_score(self) -> float:
        """Return a lower bound on the scores that can pass the threshold and the error rate."""
        min_score = -np.finfo(float).max if self.options.threshold is None else self.options.threshold
        if self.options.error_rate:
            grid = np.geomspace(1e-15, 1e6, 2_000)
            min_score = max(
                min_score, grid[self.compute_p_values(grid) > self.options.error_rate[1]].max(initial=min_score)
            )
        return float(min_score)
