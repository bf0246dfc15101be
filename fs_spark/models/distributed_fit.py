"""Fits linear models on executors, in few passes: each starts from a fit on a sample, which also preconditions it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.sampling import collect_sample, to_sample_cutoff
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import make_local_dataset
from fs_spark.models.data_encoder import DataEncoder
from fs_spark.models.lbfgs import Lbfgs
from fs_spark.models.linear import CoefficientPacker, PrunedModel, fit_binary_models, list_classes_to_fit
from fs_spark.models.loss_sums import LossBlock
from fs_spark.models.objective import DISTRIBUTED_TOLERANCE
from fs_spark.models.primal_solver import minimize_losses, split_classes
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64
from fs_spark.vectorization.training_set import Parameters, TrainingSet

_MAX_SAMPLE_FRACTION = 1 / 8
_MAX_SAMPLE_ENTRIES = 12_000_000
_MAX_SAMPLE_DOCUMENTS = 200_000
_SAMPLE_TOLERANCE = 0.02
# A class that is hard to learn has many documents near its boundary, so its predictions need a smaller error.
_MAX_ERROR_PER_CONSTANT_LOSS = 1.5e-4
_BYTES_PER_ENTRY = 4


class LinearProblem(NamedTuple):
    """One model to fit."""

    term_ids: I64 | None  # in the training set's vocabulary; None for all
    data_encoder: DataEncoder
    loss: int


class _ClassBatch(NamedTuple):
    problem_index: int
    problem: LinearProblem
    classes: Sequence[int]


def fit_distributed(training_set: TrainingSet, problems: Sequence[LinearProblem]) -> list[Parameters]:
    """Fit all `problems` in the same passes, as far as their coefficients fit in one."""
    stats, entry_count = training_set.size
    context = training_set.context
    fraction = min(
        _MAX_SAMPLE_FRACTION, _MAX_SAMPLE_ENTRIES / (entry_count + 1), _MAX_SAMPLE_DOCUMENTS / stats.documents
    )
    sample = collect_sample(training_set.blocks, to_sample_cutoff(fraction), context.seed, training_set.keys)
    if not len(sample):  # There are only a few distinct texts.
        sample = collect_sample(training_set.blocks, to_sample_cutoff(1), context.seed, training_set.keys)
    classes = list_classes_to_fit(len(stats.classes), stats.multi_labelled > 0)
    packers = [CoefficientPacker(len(stats.classes), problem.data_encoder.width) for problem in problems]
    models: list[list[PrunedModel]] = [[] for _ in problems]
    for batches in _group_batches(problems, classes):
        optimizers = _start_optimizers(batches, sample, stats, context.thread_count)
        blocks = training_set.blocks.map(functools.partial(_build_loss_blocks, batches)).persist()
        minimize_losses(blocks.prepare_for_iteration(_BYTES_PER_ENTRY * entry_count), optimizers, context.thread_count)
        blocks.unpersist()
        for (index, _, _), group in zip(batches, optimizers, strict=True):
            models[index] += [packers[index].prune(optimizer.get_model()) for optimizer in group]
    return [packer.pack(pruned_models) for packer, pruned_models in zip(packers, models, strict=True)]


def _group_batches(problems: Sequence[LinearProblem], classes: Sequence[int]) -> Iterator[list[_ClassBatch]]:
    group: list[_ClassBatch] = []
    coefficient_count = 0
    for index, problem in enumerate(problems):
        width = problem.data_encoder.width
        for batch in split_classes(classes, width):
            is_full = coefficient_count + width * len(batch) > thresholds.MAX_COEFFICIENTS_PER_PASS
            if group and (is_full or group[-1].problem_index == index):
                yield group
                group, coefficient_count = [], 0
            group.append(_ClassBatch(index, problem, batch))
            coefficient_count += width * len(batch)
    yield group


def _start_optimizers(
    batches: Sequence[_ClassBatch], sample: DocumentBlock, stats: CorpusStats, thread_count: int
) -> list[list[Lbfgs]]:
    def start_batch(pair: tuple[_ClassBatch, DocumentBlock]) -> list[Lbfgs]:
        (_, (_, data_encoder, loss), classes), block = pair
        data = data_encoder.encode(block)
        data = dataclasses.replace(data, tolerance=_SAMPLE_TOLERANCE, thread_count=max(1, thread_count // len(batches)))
        starts = fit_binary_models(data, loss, classes).collect()
        loss_block = data_encoder.to_loss_block(block, loss, classes)
        optimizers = []
        for column, (index, start) in enumerate(zip(classes, starts, strict=True)):
            class_size = stats.classes[data_encoder.classes[index]]
            # The squared hinge loss of the best constant score
            constant_loss = 4 * float(data.costs.mean()) * class_size * (1 - class_size / (stats.documents + 1))
            max_error = _MAX_ERROR_PER_CONSTANT_LOSS * constant_loss
            class_sample = loss_block.take_classes([column])
            optimizers.append(Lbfgs(start, data.get_scale(index), class_sample, DISTRIBUTED_TOLERANCE, max_error))
        return optimizers

    pairs = zip(batches, sample.iter_term_subsets(batch.problem.term_ids for batch in batches), strict=True)
    return make_local_dataset(*pairs, thread_count=thread_count).map(start_batch).collect()


def _build_loss_blocks(batches: Sequence[_ClassBatch], block: DocumentBlock) -> Sequence[LossBlock]:
    subsets = block.iter_term_subsets(batch.problem.term_ids for batch in batches)
    return [
        problem.data_encoder.to_loss_block(subset, problem.loss, classes)
        for (_, problem, classes), subset in zip(batches, subsets, strict=True)
    ]
