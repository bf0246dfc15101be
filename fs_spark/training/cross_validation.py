"""Out-of-fold scores, and what is derived from them: metrics, calibration, a threshold and misclassifications."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.corpus import TokenizedCorpus
from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.counting.packed_counts import persist_blocks
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.engine import Dataset
from fs_spark.engine.dataset import Broadcast, add_values
from fs_spark.feature_selection.features_table import renumber_ranks
from fs_spark.models.calibration import Calibration, HeldOutScores
from fs_spark.models.evaluation import EvaluationCounts
from fs_spark.models.label_thresholds import choose_label_thresholds
from fs_spark.models.model import Model, Scores, Threshold
from fs_spark.readers.passthrough_columns import make_output_table
from fs_spark.utils.arrays import U64, FloatArray, find_indices, take_rows, to_arrow, to_strings
from fs_spark.utils.errors import UserError

_MIN_POSITIVES = 10  # A precision estimated from fewer documents is unreliable.
_MAX_THRESHOLD_DOCUMENTS = 1_000_000
_MIN_CALIBRATION_DOCUMENTS = 50
_MAX_CALIBRATION_SCORES = 500_000
_MIN_LABEL_THRESHOLD_DOCUMENTS = 50  # With fewer held-out documents, every label's threshold is 0.
_LABEL_THRESHOLD_FOLDS = 5
_UNKNOWN_CLASS_PRIOR = 1e-9
_MAX_MISTAKE_ROWS = 100_000
_MAX_PERSISTED_SCORES = 100  # per document. More take more space than its terms, and are recomputed in each pass.


class ScoredBlock(NamedTuple):
    fold: int
    block: DocumentBlock
    scores: Scores


class ThresholdMetrics(NamedTuple):
    """A threshold, with its precision and recall on held-out documents."""

    threshold: Threshold
    precision: float
    recall: float


@dataclasses.dataclass(frozen=True)
class OutOfFold:
    blocks: Dataset[ScoredBlock]
    decision_model: Model  # has no weights: it converts the scores of every fold to labels and probabilities
    feature_keys: Sequence[pa.Array]  # of each fold's model
    converged: bool = True  # whether the solver did in every fold

    @classmethod
    def from_models(
        cls, corpus: TokenizedCorpus, models: Mapping[int, Model], decision_model: Model, seen_texts: SeenTexts
    ) -> "OutOfFold":
        """Score each fold of `corpus` with its model, except the texts whose labels selected all models' features."""
        parts = []
        for fold, model in models.items():
            blocks = corpus.select_split(held_out=True, fold=fold).restrict_to_vocabulary(model.encoder.keys)
            broadcast = corpus.blocks.engine.broadcast((model, seen_texts))
            score_block = functools.partial(_score_block, fold, broadcast, decision_model.classes)
            if len(decision_model.classes) <= _MAX_PERSISTED_SCORES:
                parts.append(blocks.flat_map(score_block).persist())
            else:
                parts.append(persist_blocks(blocks).flat_map(score_block))
        feature_keys = [model.encoder.keys for model in models.values()]
        scored_blocks = functools.reduce(lambda left, right: left.union(right), parts)
        return cls(scored_blocks, decision_model, feature_keys, all(model.converged for model in models.values()))

    def calibrate(self, with_offsets: bool) -> "OutOfFold":
        model = self.decision_model
        _, held_out = self._sample_calibration_scores()
        calibration = Calibration.fit(held_out, model.multi_label, with_offsets)
        return dataclasses.replace(self, decision_model=dataclasses.replace(model, calibration=calibration))

    def fit_label_thresholds(self) -> "OutOfFold":
        """Choose the thresholds of a calibrated multi-label `decision_model`.

        The blocks get cross-validated thresholds instead, so that no document is tested with one that its labels chose.
        """
        model = self.decision_model
        if not model.multi_label:
            return self
        hashes, held_out = self._sample_calibration_scores()
        if len(np.unique(hashes)) < _MIN_LABEL_THRESHOLD_DOCUMENTS:
            return self

        def fit_without_fold(fold: int) -> FloatArray:
            rows = hashes % _LABEL_THRESHOLD_FOLDS != fold
            subset = HeldOutScores(*(values[rows] for values in held_out))
            return choose_label_thresholds(subset, Calibration.fit(subset, multi_label=True, with_offsets=True))

        thresholds_by_fold = np.array(list(map(fit_without_fold, range(_LABEL_THRESHOLD_FOLDS))))

        def add_thresholds(part: ScoredBlock) -> ScoredBlock:
            assert part.block.exact_hashes is not None
            thresholds = thresholds_by_fold[part.block.exact_hashes % _LABEL_THRESHOLD_FOLDS]
            return part._replace(scores=part.scores._replace(label_thresholds=thresholds))

        model = dataclasses.replace(model, label_thresholds=choose_label_thresholds(held_out, model.get_calibration()))
        return dataclasses.replace(self, blocks=self.blocks.map(add_thresholds), decision_model=model)

    def evaluate(self, threshold: Threshold | None = None) -> EvaluationCounts:
        model = dataclasses.replace(self.decision_model, threshold=threshold)
        return self.blocks.map(lambda part: EvaluationCounts.from_scores(model, part.block, part.scores)).sum()

    def find_threshold(self, class_index: int, precision: float) -> ThresholdMetrics:
        """Return the lowest threshold on a class's probability that reaches `precision`."""
        model = self.decision_model
        classes = [model.classes[class_index]]
        _, held_out = self._sample_scores(
            lambda scores: model.predict_log_proba(scores)[:, [class_index]], classes, _MAX_THRESHOLD_DOCUMENTS
        )
        order = np.argsort(-held_out.scores[:, 0], kind="stable")
        p = np.exp(held_out.scores[order, 0])
        next_p = np.append(p[1:], 0)
        true_positives = held_out.y_true[order, 0].cumsum()
        positives = np.arange(1, len(order) + 1)
        precisions = np.where((p > next_p) & (positives >= _MIN_POSITIVES), true_positives / positives, 0)
        if precisions.max() < precision:
            raise UserError(
                f"No threshold gives that class a precision of {precision:g} in cross-validation. The best, on "
                f"{_MIN_POSITIVES} documents or more, is {precisions.max():.3f}. Lower --precision, or add documents."
            )
        index = np.flatnonzero(precisions >= precision)[-1]
        threshold = Threshold(class_index, float(p[index] + next_p[index]) / 2)
        return ThresholdMetrics(threshold, float(precisions[index]), float(true_positives[index] / true_positives[-1]))

    def _sample_calibration_scores(self) -> tuple[U64, HeldOutScores]:
        model = self.decision_model
        limit = max(_MIN_CALIBRATION_DOCUMENTS, _MAX_CALIBRATION_SCORES // len(model.classes))
        return self._sample_scores(lambda scores: model.normalize_scores(scores.values), model.classes, limit)

    def _sample_scores(
        self, convert: Callable[[Scores], FloatArray], classes: Sequence[str], limit: int
    ) -> tuple[U64, HeldOutScores]:
        """Return the `limit` lowest text hashes and their documents, in an order independent of partitioning."""

        def take_lowest(*parts: tuple[U64, HeldOutScores]) -> tuple[U64, HeldOutScores]:
            hashes = np.concatenate([part[0] for part in parts])
            held_out = HeldOutScores(*map(np.concatenate, zip(*(part[1] for part in parts), strict=True)))
            rows = np.lexsort((held_out.y_true.argmax(axis=1), hashes))[:limit]
            return hashes[rows], HeldOutScores(held_out.scores[rows], held_out.y_true[rows], held_out.weights[rows])

        def sample_part(part: ScoredBlock) -> tuple[U64, HeldOutScores]:
            block = part.block
            assert block.exact_hashes is not None
            weights = np.ones(len(block)) if block.weights is None else block.weights
            held_out = HeldOutScores(convert(part.scores), block.labels.to_indicators(classes), weights)
            return take_lowest((block.exact_hashes, held_out))

        return self.blocks.map(sample_part).reduce(take_lowest)


def _score_block(
    fold: int, broadcast: Broadcast[tuple[Model, SeenTexts]], classes: Sequence[str], block: DocumentBlock
) -> Iterator[ScoredBlock]:
    model, seen_texts = broadcast.value
    if len(block) and not seen_texts.is_empty:
        block = block.take(np.flatnonzero(~seen_texts.contains(block.get_text_hashes())))
    for batch in model.split_block(block) if len(block) else ():
        scores = _add_missing_classes(model.compute_scores(batch), model.classes, classes)
        no_terms = DocTermCounts.make_empty(len(batch))
        yield ScoredBlock(
            fold, dataclasses.replace(batch, keys=to_strings([]), doc_terms=no_terms, sequences=None), scores
        )


def _add_missing_classes(scores: Scores, model_classes: Sequence[str], classes: Sequence[str]) -> Scores:
    """Return a column for each of `classes`. A class that the model never saw gets less than its lowest score."""
    if len(classes) == len(model_classes):
        return scores
    columns = find_indices(to_strings(classes), to_strings(model_classes))  # -1 selects the appended column.
    values = np.column_stack([scores.values, np.minimum(scores.values.min(axis=1), 0) - 1e-6])[:, columns]
    priors = None if scores.priors is None else np.append(scores.priors, _UNKNOWN_CLASS_PRIOR)[columns]
    thresholds = None if scores.label_thresholds is None else np.append(scores.label_thresholds, np.inf)[columns]
    return Scores(values, scores.featureless_rows, priors, thresholds, np.flatnonzero(columns < 0))


class Mistakes(NamedTuple):
    table: pa.Table
    total_count: int  # including those beyond the table's `_MAX_MISTAKE_ROWS`
    evaluation_counts: EvaluationCounts


def find_mistakes(out_of_fold: OutOfFold, has_label_lists: bool) -> Mistakes:
    model = out_of_fold.decision_model

    def find_in_block(part: ScoredBlock) -> Mistakes:
        block = part.block
        predicted, top_classes = model.predict_labels(part.scores)
        log_p = model.predict_log_proba(part.scores)
        y_true = block.labels.to_indicators(model.classes)
        rows = np.flatnonzero((y_true != predicted.to_indicators(model.classes)).any(axis=1))
        # Rank by the least probable true label. In a multi-label model, each label's absence also has a probability.
        log_absent = np.log(np.maximum(-np.expm1(log_p[rows]), 1e-300)) if model.multi_label else 0
        columns = {
            "rank": to_arrow(np.where(y_true[rows], log_p[rows], log_absent).min(axis=1).round(9)),
            "id": take_rows(block.ids or to_strings([]), rows),
            "label": block.labels.take(rows).to_arrow(has_label_lists),
            "prediction": predicted.take(rows).to_arrow(model.multi_label),
            "probability": to_arrow(np.exp(log_p[rows, top_classes[rows]])),
        }
        table = make_output_table(columns, None if block.passthrough is None else take_rows(block.passthrough, rows))
        return Mistakes(table, len(rows), EvaluationCounts.from_scores(model, block, part.scores))

    def merge_mistakes(left: Mistakes, right: Mistakes) -> Mistakes:
        table = _take_least_probable(pa.concat_tables([left.table, right.table]))
        return Mistakes(
            table, left.total_count + right.total_count, add_values(left.evaluation_counts, right.evaluation_counts)
        )

    mistakes = out_of_fold.blocks.map(find_in_block).reduce(merge_mistakes)
    return mistakes._replace(table=renumber_ranks(_take_least_probable(mistakes.table)))


def _take_least_probable(table: pa.Table) -> pa.Table:
    """Until the final ranking, the `rank` column holds the log probability of the true label."""
    return table.take(pc.sort_indices(table, [("rank", "ascending"), ("id", "ascending")])[:_MAX_MISTAKE_ROWS])
