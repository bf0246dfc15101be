"""Evaluates the grid of settings and the default pipeline on the same folds, and lists the best one's mistakes."""

import dataclasses
from typing import NamedTuple

import numpy as np

from fs_spark.counting.corpus import TextCorpus, TokenizedCorpus
from fs_spark.counting.passes import collect_seen_texts, validate_document_count
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.batch import TRAIN_FOLD
from fs_spark.feature_selection.feature_source import FeatureSource
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.models.classifiers import CLASSIFIERS, ClassifierOptions
from fs_spark.models.evaluation import count_by_bucket
from fs_spark.models.fitting import describe_non_convergence
from fs_spark.models.metrics import LabelPairs
from fs_spark.text.settings import TermOptions
from fs_spark.training.cross_validation import Mistakes, OutOfFold, ScoredBlock, find_mistakes
from fs_spark.training.defaults import get_training_defaults, has_scaled_k
from fs_spark.training.folds import Folds, list_held_out_splits, validate_two_classes
from fs_spark.training.grid_results import DEFAULT_PIPELINE, Candidate, Evaluation, FoldResult, clip_k_values
from fs_spark.training.grid_search import GridSearch, is_large_corpus
from fs_spark.training.trainer import TrainPlan
from fs_spark.utils.errors import UserError
from fs_spark.utils.grouping import hash_strings
from fs_spark.vectorization.options import ProjectionOptions
from fs_spark.vectorization.training_set import FitContext

_BYTES_PER_ENTRY = 8


class _Round(NamedTuple):
    """One use of held-out documents: to select a setting, to test the selected one, or both."""

    folds: Folds
    tested_count: int
    seen_count: int  # the held-out documents that are excluded, since an earlier split has their texts


def evaluate_settings(
    grid: GridSearch, texts: TextCorpus, split_col: str | None, context: FitContext
) -> tuple[Evaluation, Mistakes]:
    if grid.options.recipe and not texts.can_reread:
        texts = texts.persist_texts()
    corpus = texts.tokenize_corpus(persist=True, with_sequences=grid.needs_order, with_hashes=True, with_sizes=True)
    with context.stage("Counting and scoring"):
        stats, entry_count = corpus.blocks.map(lambda block: (block.stats, len(block.doc_terms.terms))).sum()
        corpus.validate_classes(stats)
        corpus = dataclasses.replace(corpus, validate_classes=validate_two_classes)
        if split_col:
            rounds = _plan_split_rounds(corpus, split_col)
        else:
            folds = Folds.from_corpus(corpus, grid.options.folds, context.seed, stats.documents)
            rounds = [_Round(folds, stats.documents - folds.untested_count, folds.untested_count)]
    dev_round = rounds[0]
    test_round = rounds[-1]

    results = grid.evaluate(corpus, dev_round.folds, entry_count, context)
    if grid.options.recipe:
        with context.stage("Testing the default pipeline"):
            default_plan, default_corpus = _make_default_plan(grid, texts)
            default_scores = {}
            costs = grid.list_costs(default_plan.estimator.classifier)
            cost_scores = default_plan.score_costs(default_corpus, dev_round.folds, stats, context, costs)
            if not all(out_of_fold.converged for out_of_fold in cost_scores):
                context.add_note(describe_non_convergence("The default pipeline"))
            for cost, out_of_fold in zip(costs, cost_scores, strict=True):
                plan = dataclasses.replace(default_plan, training=grid.training.with_cost(cost))
                default_scores[cost] = plan, out_of_fold
                results += _get_default_results(*default_scores[cost], dev_round.folds)
    evaluation = Evaluation(stats, clip_k_values(results), is_on_dev=len(rounds) > 1)

    with context.stage("Finding the mistakes"):
        if evaluation.recommended.method != DEFAULT_PIPELINE:
            blocks = corpus.blocks.prepare_for_iteration(_BYTES_PER_ENTRY * entry_count)
            corpus = dataclasses.replace(corpus, blocks=blocks)
            plan = grid.make_plan(evaluation.recommended, is_large_corpus(entry_count))
            out_of_fold = plan.score_folds(corpus, test_round.folds, stats, context)
        else:
            plan, out_of_fold = default_scores[evaluation.recommended.cost]
            if evaluation.is_on_dev:
                out_of_fold = plan.score_folds(default_corpus, test_round.folds, stats, context)
        mistakes = find_mistakes(out_of_fold, bool(texts.has_label_lists))
    validate_document_count(test_round.tested_count, mistakes.evaluation_counts.label_pairs.total())
    return evaluation, mistakes._replace(
        evaluation_counts=mistakes.evaluation_counts._replace(seen_count=test_round.seen_count)
    )


def _plan_split_rounds(corpus: TokenizedCorpus, split_col: str) -> list[_Round]:
    """Return a round for the dev rows and one for the test rows, where those exist."""
    _, split_sizes = list_held_out_splits(corpus, split_col)
    seen_texts, previous_split, rounds = SeenTexts(), TRAIN_FOLD, []
    for split in reversed(split_sizes):
        seen_texts += collect_seen_texts(corpus.select_split(held_out=True, fold=previous_split).blocks)
        folds = Folds.from_split(split, seen_texts)
        tested_count = folds.apply(corpus).select_split(held_out=True, fold=1).blocks.map(len).sum()
        if not tested_count:
            raise UserError(
                f"All {split_sizes[split]:,} texts of a held-out split of --split-col {split_col} are in another "
                "split too, so none can be tested. Correct the column, or omit --split-col to cross-validate."
            )
        rounds.append(_Round(folds, tested_count, split_sizes[split] - tested_count))
        previous_split = split
    return rounds


def _make_default_plan(grid: GridSearch, texts: TextCorpus) -> tuple[TrainPlan, TokenizedCorpus]:
    """Explicit term options and document-frequency bounds override the defaults, as in train."""
    term_options = texts.settings.options.get_non_defaults()
    bounds = {"min_df": grid.options.min_df, "max_df": grid.options.max_df}
    defaults = get_training_defaults(term_options)
    settings = dataclasses.replace(texts.settings, options=TermOptions.parse(defaults | term_options))
    options = SelectionOptions.parse(defaults | bounds)
    source = FeatureSource(FeatureSelector(options), scales_k=has_scaled_k(term_options))
    plan = TrainPlan(source, None, ProjectionOptions(), ClassifierOptions(), grid.training.with_cost(None), None)
    texts = dataclasses.replace(texts, settings=settings).prepare_for_iteration()
    return plan, plan.tokenize_texts(texts, persist=True)


def _get_default_results(plan: TrainPlan, out_of_fold: OutOfFold, folds: Folds) -> list[FoldResult]:
    model = out_of_fold.decision_model
    test_folds = folds.test_folds

    def count_block_pairs(part: ScoredBlock) -> tuple[LabelPairs, ...]:
        label_pairs = count_by_bucket(part.block, model.predict_labels(part.scores)[0])
        return tuple(label_pairs if fold == part.fold else LabelPairs() for fold in test_folds)

    pairs_by_fold = out_of_fold.blocks.map(count_block_pairs).sum()
    feature_counts = list(map(len, out_of_fold.feature_keys))
    weighting = CLASSIFIERS[model.classifier].choose_weighting(None, len(model.classes), max(feature_counts))
    candidate = Candidate(
        DEFAULT_PIPELINE, plan.source.selector.options.k, weighting, model.classifier, plan.training.cost
    )
    term_hashes = [np.sort(hash_strings(keys)) for keys in out_of_fold.feature_keys]
    rows = zip(test_folds, feature_counts, pairs_by_fold, term_hashes, strict=True)
    return [FoldResult(candidate, *row) for row in rows]
