"""The score registry. Help text, the reference page, option validation and the common tests are derived from it."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Concatenate

import numpy as np

from fs_spark.counting.contingency import Contingency
from fs_spark.utils.arrays import FloatArray

Formula = Callable[Concatenate[Contingency, ...], FloatArray]
NOT_APPLICABLE = -np.inf  # skipped by a maximum and by a per-class ranking; counted as 0 in a mean


@dataclasses.dataclass(frozen=True)
class Score:
    name: str
    title: str  # the plain name that pages display
    description: str  # one sentence, with no formula
    compute: Formula
    source: str
    per_class: bool = False  # shape (classes, terms), one-vs-rest; otherwise (terms,)
    one_vs_rest: Formula | None = None  # the one-vs-rest form of a score that is not per class
    sums: tuple[str, ...] = ()  # the sums that it reads, in addition to "docs"
    document_statistic: str | None = None  # a statistic that needs its own pass over the documents
    options: tuple[str, ...] = ()  # the selection options that its formula takes, by keyword
    supervised: bool = True
    signed: bool = False
    favors_rare: bool = False
    reconstructed: bool = False  # derived from a prose description, not the authors' own formula
    p_value: Callable[[FloatArray, float, int], FloatArray] | None = None  # (scores, document count, class count)
    # (df, class sizes, document count) -> the upper bound of a term's score in each class
    upper_bound: Callable[[int, FloatArray, int], FloatArray] | None = None

    @property
    def formula(self) -> str:
        return " ".join((inspect.getdoc(self.compute) or "").split())


SCORES: dict[str, Score] = {}


def register_score(name: str, title: str = "", description: str = "", **fields: Any) -> Callable[[Formula], Formula]:
    def register(compute: Formula) -> Formula:
        SCORES[name] = Score(name, title or name, description, compute, **fields)
        return compute

    return register
