"""The selection options: scores and cut-offs."""

import dataclasses
import difflib
import math
from typing import Any

from fs_spark.scores import SCORES
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import (
    Options,
    choice_parser,
    float_parser,
    format_flag,
    int_parser,
    list_parser,
    option,
    parse_bool,
    parse_proportion,
)

DEFAULT_K = 1000
ALL_TERMS = 2**31 - 1
ERROR_RATES = ("fpr", "fdr", "fwe")
_DEFAULT_METHODS = ("chi", "ig", "mi", "df")
_AGGREGATES = ("max", "weighted", "mean", "round-robin")
DEFAULT_MIN_DF = 2
_MAX_DEFAULT_MIN_DF = 20


def parse_df_bound(value: Any) -> int | float:
    """Parse a document count, or with a decimal point a proportion of the documents."""
    try:
        is_share = "." in str(value) or "e" in str(value)
        return float_parser(0, 1)(value) if is_share else int_parser(1, 2**62)(value)
    except ValueError:
        raise ValueError("a number of documents, or a share such as 0.8") from None


def parse_method_name(value: Any) -> str:
    if (name := str(value).strip().lower()) not in SCORES:
        suggestions = " or ".join(difflib.get_close_matches(name, SCORES, 2)) or "chi or ig"
        raise ValueError(f"names that `fs-spark methods` lists, such as {suggestions}")
    return name


@dataclasses.dataclass(frozen=True)
class SelectionOptions(Options):
    title = "selection"

    method: tuple[str, ...] = option(
        _DEFAULT_METHODS,
        "scores to rank by; see `fs-spark methods`",
        list_parser(parse_method_name),
        "NAMES",
        repeats=True,
    )
    k: int | None = option(None, f"terms to keep (default: {DEFAULT_K}, if no other cut-off)", int_parser(1), "N")
    per_class: bool = option(False, "rank for each class against the rest, with the cut-off per class", parse_bool)
    two_sided: bool = option(False, "with --per-class, also list each class's underrepresented terms", parse_bool)
    aggregate: str = option(
        "max", "how to combine per-class scores: max, weighted, mean or round-robin", choice_parser(_AGGREGATES), "HOW"
    )
    min_df: int | float | None = option(
        None, "minimum document frequency (default: 2, and up to 20 for mi, odds and entropy)", parse_df_bound, "N"
    )
    max_df: int | float | None = option(None, "maximum document frequency, or a share such as 0.8", parse_df_bound, "N")
    share: float | None = option(None, "keep this share of the terms, such as 0.1", float_parser(0, 1), "X")
    threshold: float | None = option(None, "keep the terms that score above this", float_parser(), "X")
    fpr: float | None = option(None, "keep terms whose p-value is at most this", float_parser(0, 1), "ALPHA")
    fdr: float | None = option(None, "maximum false-discovery rate (Benjamini-Hochberg)", float_parser(0, 1), "ALPHA")
    fwe: float | None = option(None, "maximum family-wise error rate (Bonferroni)", float_parser(0, 1), "ALPHA")
    absence_weight: float = option(1.0, "for ig-dist: the weight of a term's absence in IG", parse_proportion, "W")

    def __post_init__(self) -> None:
        if not self.method:
            raise UserError("--method needs at least one name.")
        for group in (ERROR_RATES, ("k", "share")):
            flags = [format_flag(name) for name in group if getattr(self, name) is not None]
            if len(flags) > 1:
                raise UserError(f"{flags[0]} and {flags[1]} each set the same cut-off. Give one.")
        if self.per_class and self.aggregate != "max":
            raise UserError(f"--per-class ranks each class, so it cannot go with --aggregate {self.aggregate}.")
        if self.two_sided and not self.per_class:
            raise UserError("--two-sided needs --per-class.")
        if self.min_df and self.max_df and type(self.min_df) is type(self.max_df) and self.min_df > self.max_df:
            raise UserError(f"--min-df {self.min_df} is above --max-df {self.max_df}, so no term could be kept.")
        for name in self.method:
            self._validate_method(name)

    @property
    def ranks_by_class(self) -> bool:
        return self.per_class or self.aggregate == "round-robin"

    @property
    def needs_labels(self) -> bool:
        return self.ranks_by_class or any(SCORES[name].supervised for name in self.method)

    @property
    def sums(self) -> list[str]:
        return [name for method in self.method for name in SCORES[method].sums]

    @property
    def error_rate(self) -> tuple[str, float] | None:
        return next(((name, getattr(self, name)) for name in ERROR_RATES if getattr(self, name)), None)

    def get_max_terms(self, eligible_count: int) -> int | None:
        """Return the maximum number of terms, or None if only a threshold or an error rate limits them."""
        if self.share is not None:
            return max(1, math.ceil(round(self.share * eligible_count, 6)))
        return self.k or (None if self.threshold is not None or self.error_rate else DEFAULT_K)

    def get_df_range(self, method: str, document_count: int) -> tuple[float, float]:
        default_min_df = DEFAULT_MIN_DF
        if SCORES[method].favors_rare:
            default_min_df = min(max(DEFAULT_MIN_DF, document_count // 100), _MAX_DEFAULT_MIN_DF)
        bounds = (self.min_df or default_min_df, self.max_df or document_count)
        min_df, max_df = (round(bound * document_count, 6) if isinstance(bound, float) else bound for bound in bounds)
        return math.ceil(min_df), math.floor(max_df)

    def _validate_method(self, name: str) -> None:
        score = SCORES[name]
        if self.ranks_by_class and not (score.per_class or score.one_vs_rest):
            flag = "--per-class" if self.per_class else "--aggregate round-robin"
            raise UserError(f"{name} gives a term one score for all classes, so it cannot go with {flag}.")
        if score.signed and self.aggregate in ("weighted", "mean"):
            raise UserError(f"{name} is signed: classes would cancel with --aggregate {self.aggregate}. Use max.")
        if self.error_rate and not score.p_value:
            supported = ", ".join(method for method in SCORES if SCORES[method].p_value)
            flag = format_flag(self.error_rate[0])
            raise UserError(f"{name} has no p-value, which {flag} needs. Choose --method from {supported}.")
