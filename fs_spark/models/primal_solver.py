"""The primal solver's passes. Each pass evaluates every unconverged class of several models."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fs_spark.engine import Dataset, make_local_dataset
from fs_spark.engine.dataset import add_values
from fs_spark.models.lbfgs import Lbfgs
from fs_spark.models.loss_sums import LossBlock, LossSums, sum_losses
from fs_spark.native import LANE_COUNT
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import F32Matrix
from fs_spark.vectorization.packed_rows import DenseOperand

MAX_PASSES = 500
_MAX_CLASSES_PER_PASS = 32


class _Trial(NamedTuple):
    """The point at which to evaluate some classes of one model."""

    model_index: int
    columns: list[int]  # of the model's `LossBlock`s
    coefficients: F32Matrix
    with_curvature: bool


def split_classes(classes: Sequence[int], feature_count: int) -> list[Sequence[int]]:
    """Split `classes` into batches that are small enough to be fitted together."""
    batch_size = int(np.clip(thresholds.MAX_COEFFICIENTS_PER_PASS // feature_count, 1, _MAX_CLASSES_PER_PASS))
    return [classes[start : start + batch_size] for start in range(0, len(classes), batch_size)]


def minimize_losses(
    blocks: Dataset[Sequence[LossBlock]], optimizers: Sequence[Sequence[Lbfgs]], thread_count: int
) -> None:
    """Run the optimizers until they converge. `optimizers[i][j]` is for column j of element i of the items."""
    for _ in range(MAX_PASSES):
        trials = [trial for index, group in enumerate(optimizers) for trial in _iter_trials(index, group)]
        if not trials:
            return
        totals = blocks.map_partitions(functools.partial(_sum_partition, trials)).reduce(_add_precisely)
        updates = [
            functools.partial(_update_optimizer, optimizers[trial.model_index][column], sums, position)
            for trial, sums in zip(trials, totals, strict=True)
            for position, column in enumerate(trial.columns)
        ]
        make_local_dataset(*updates, thread_count=thread_count).map(lambda update: update()).collect()


def _iter_trials(model_index: int, optimizers: Sequence[Lbfgs]) -> Iterator[_Trial]:
    """Yield a trial per SIMD register of unconverged classes. More classes together would exceed the CPU cache."""
    active_columns = [column for column, optimizer in enumerate(optimizers) if not optimizer.is_finished]
    for start in range(0, len(active_columns), LANE_COUNT):
        columns = active_columns[start : start + LANE_COUNT]
        coefficients = np.column_stack([optimizers[column].get_trial_coefficients() for column in columns])
        yield _Trial(model_index, columns, coefficients, any(optimizers[column].needs_curvature for column in columns))


def _update_optimizer(optimizer: Lbfgs, sums: LossSums, position: int) -> None:
    curvature = sums.curvature[:, position] if len(sums.curvature) else None
    optimizer.update(float(sums.losses[position]), sums.gradient[:, position], curvature)


def _sum_partition(trials: Sequence[_Trial], items: Iterable[Sequence[LossBlock]]) -> Iterator[tuple[LossSums, ...]]:
    """Yield the partition's sums for each trial, in float32, which halves the task's result."""
    operands = [DenseOperand.from_matrix(trial.coefficients) for trial in trials]
    totals = None
    for blocks in items:
        sums = tuple(
            sum_losses(blocks[trial.model_index].take_classes(trial.columns), operand, trial.with_curvature)[0]
            for trial, operand in zip(trials, operands, strict=True)
        )
        totals = sums if totals is None else add_values(totals, sums)
    if totals is not None:
        yield totals


def _add_precisely(left: tuple[LossSums, ...], right: tuple[LossSums, ...]) -> tuple[LossSums, ...]:
    """Add in float64, so that the order in which tasks finish does not change the float32 total."""
    add = functools.partial(np.add, dtype=float)
    return tuple(LossSums(*map(add, *pair)) for pair in zip(left, right, strict=True))
