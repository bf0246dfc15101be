"""The input of a search: a pool of candidate terms and a budget, which Ctrl-C ends early."""

import contextlib
import contextvars
import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fs_spark.counting.contingency import Contingency, iter_tiles
from fs_spark.counting.passes import collect_counts
from fs_spark.feature_selection.ranking import round_scores
from fs_spark.utils.arrays import I64, FloatArray
from fs_spark.vectorization.training_set import TrainingSet

History = list[tuple[int, float]]  # (step, objective value)
DEFAULT_EVALUATIONS = 1_500
_interrupt_event = contextvars.ContextVar[threading.Event | None]("interrupt_event", default=None)


class Hyperparameters(NamedTuple):
    crossover: float
    mutation: float
    temperature: float


class Budget(NamedTuple):
    max_evaluations: float  # infinite if only `seconds` is given
    seconds: float | None
    classifier_name: str
    rates: Hyperparameters


@dataclasses.dataclass(frozen=True)
class Pool:
    """Terms are numbered in the filter's order, best first."""

    training_set: TrainingSet
    size: int
    k: int
    budget: Budget
    history: History = dataclasses.field(default_factory=list)
    baseline_history: History = dataclasses.field(default_factory=list)  # a greedy criterion on the filter's order

    @functools.cached_property
    def table(self) -> Contingency:
        counts = collect_counts(self.training_set.blocks, ["tf", "tf_squared"])
        return next(iter_tiles(counts, np.arange(self.size), width=self.size))


def sort_by_score(scores: FloatArray) -> I64:
    """Return the term indices by descending score. Ties keep the filter's order."""
    return np.argsort(-round_scores(np.nan_to_num(scores, neginf=-1e100)), kind="stable")


class TerminationRequest(KeyboardInterrupt):
    """Raised on SIGTERM. It unwinds like Ctrl-C, but no search catches it."""


@contextlib.contextmanager
def track_interrupts() -> Iterator[threading.Event]:
    """Yield an event that is set once any search in the context has been interrupted."""
    event = threading.Event()
    token = _interrupt_event.set(event)
    try:
        yield event
    finally:
        _interrupt_event.reset(token)


def record_interrupt(interrupt: KeyboardInterrupt) -> None:
    """Record a Ctrl-C for `track_interrupts`. A `TerminationRequest` is raised again."""
    if isinstance(interrupt, TerminationRequest):
        raise interrupt
    if event := _interrupt_event.get():
        event.set()
