"""From a labelled corpus to a model: select features, weight them, fit a classifier, calibrate it, and test it."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fs_spark.counting.corpus import TextCorpus, TextSample, TokenizedCorpus
from fs_spark.counting.passes import collect_seen_texts, validate_document_count
from fs_spark.counting.sampling import collect_sample
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.batch import TRAIN_FOLD
from fs_spark.documents.stats import NO_FEATURE_REASON, CorpusStats, find_class_index
from fs_spark.engine import make_local_dataset
from fs_spark.feature_selection.feature_source import Features, FeatureSource
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.models.calibration import Calibration
from fs_spark.models.classifiers import CLASSIFIERS, ClassifierOptions, TrainingOptions
from fs_spark.models.evaluation import EvaluationCounts, evaluate_on_split
from fs_spark.models.fitting import (
    FitRequest,
    compute_mean_weight,
    describe_non_convergence,
    fit_models,
    validate_classifier_options,
    validate_training_corpus,
)
from fs_spark.models.model import Model, Threshold
from fs_spark.text.term_keys import make_keys
from fs_spark.training.cross_validation import OutOfFold, ScoredBlock, ThresholdMetrics
from fs_spark.training.folds import Folds, collect_holdout_sample, list_held_out_splits, validate_two_classes
from fs_spark.training.leakage import has_seen_majority, has_seen_split
from fs_spark.training.vectorizer_trainer import fit_encoder
from fs_spark.utils.arrays import FloatArray
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.options import ProjectionOptions
from fs_spark.vectorization.projections import PROJECTIONS
from fs_spark.vectorization.training_set import FitContext, TrainingSet
from fs_spark.vectorization.vectorizer import Encoder
from fs_spark.vectorization.weighting import Weighting

_THRESHOLD_FOLDS = 5
_SAMPLE_SVM_TOLERANCE = 0.02


class Estimate(NamedTuple):
    """The cross-validation that calibrates a model."""

    calibration: Calibration
    evaluation_counts: EvaluationCounts | None  # None if the folds do not estimate the model's accuracy on new texts
    held_out_count: int
    training_count: int  # the documents that each fold's model was fitted on, on average
    label_thresholds: FloatArray | None = None
    converged: bool = True  # whether the solver did in every fold


class TrainResult(NamedTuple):
    features: Features
    model: Model
    seen_texts: SeenTexts
    stats: CorpusStats  # of the training and the test documents
    training_count: int
    estimate: Estimate
    threshold_metrics: ThresholdMetrics | None  # by --precision
    counts_by_split: Mapping[int, EvaluationCounts]  # by fold of --split-col, test first


@dataclasses.dataclass(frozen=True)
class TrainPlan:
    """Everything that determines a model except its corpus. Incompatible options are rejected on construction."""

    source: FeatureSource
    weighting_name: str | None
    projection: ProjectionOptions
    estimator: ClassifierOptions  # the classifier, and whether it is fitted distributed
    training: TrainingOptions  # the cost and weights
    split_col: str | None

    def __post_init__(self) -> None:
        validate_classifier_options(
            self.estimator.classifier, self.projection.project, self.training, self.estimator.distributed
        )

    def fit(self, texts: TextCorpus, context: FitContext) -> TrainResult:
        """Fit a model. With a split column, fit on the training documents and test on the others."""
        persist = self.source.stored_features is None or bool(self.split_col or self.estimator.precision)
        corpus = self.tokenize_texts(texts, persist)
        if not self.split_col:
            return self._fit_corpus(corpus, texts.label_type, context)
        stats, split_sizes = list_held_out_splits(corpus, self.split_col)
        corpus.validate_classes(stats)  # A held-out row may spell its label differently from the training rows.
        self._validate_features_for_split(corpus, stats, next(iter(split_sizes)))
        result = self._fit_corpus(corpus.select_split(held_out=True, fold=TRAIN_FOLD), texts.label_type, context)
        fitted_stats = result.stats
        keys = result.model.encoder.keys
        counts_by_split = {}
        with context.stage("Testing"):
            for split in split_sizes:
                blocks = corpus.select_split(held_out=True, fold=split).restrict_to_vocabulary(keys)
                split_stats, counts_by_split[split] = evaluate_on_split(result.model, blocks, result.seen_texts)
                fitted_stats += split_stats
        validate_document_count(stats.documents, fitted_stats.documents)
        featureless = CorpusStats(flagged=Counter({NO_FEATURE_REASON: fitted_stats.flagged[NO_FEATURE_REASON]}))
        return result._replace(stats=stats + featureless, counts_by_split=counts_by_split)

    def tokenize_texts(self, texts: TextCorpus, persist: bool) -> TokenizedCorpus:
        classifier = CLASSIFIERS[self.estimator.classifier]
        with_sizes = Weighting.from_name(self.weighting_name or classifier.weighting).needs_sizes
        with_sequences = classifier.needs_sequences or self.projection.needs_sequences
        return texts.tokenize_corpus(persist, with_sequences, with_hashes=True, with_sizes=with_sizes)

    @property
    def has_size_limit(self) -> bool:
        """Whether `validate_size` can raise. The default weighting adapts to the size."""
        is_supervised = self.weighting_name and Weighting.from_name(self.weighting_name).supervised
        return bool(is_supervised or not CLASSIFIERS[self.estimator.classifier].loss)

    def validate_size(self, stats: CorpusStats, feature_count: int) -> None:
        """Check the limits on classes x features."""
        validate_training_corpus(self.estimator.classifier, stats, 0 if self.projection.project else feature_count)
        if self.weighting_name:
            Weighting.from_name(self.weighting_name).validate_size(len(stats.classes), feature_count)

    def score_folds(self, corpus: TokenizedCorpus, folds: Folds, stats: CorpusStats, context: FitContext) -> OutOfFold:
        """Select, weight and fit separately for each fold, and calibrate the combined out-of-fold scores."""
        return self.score_costs(corpus, folds, stats, context, [self.training.cost])[0]

    def score_costs(
        self,
        corpus: TokenizedCorpus,
        folds: Folds,
        stats: CorpusStats,
        context: FitContext,
        costs: Sequence[float | None],
    ) -> list[OutOfFold]:
        """Return `score_folds` for each of `costs`. They share the features and the solver's passes."""
        corpus = dataclasses.replace(folds.apply(corpus), validate_classes=validate_two_classes)
        context = context.make_silent()
        plans = [dataclasses.replace(self, training=self.training.with_cost(cost)) for cost in costs]
        fold_features, reduced_corpus = self.source.get_fold_features(
            corpus, folds.test_folds, context, may_sample=True
        )
        fold_models: list[dict[int, Model]] = [{} for _ in plans]
        for fold, features in zip(folds.test_folds, fold_features, strict=True):
            training_set = _make_fold_set(features, reduced_corpus.select_split(held_out=False, fold=fold), context)
            encoder = self._fit_encoder(training_set)
            requests = [FitRequest(training_set, encoder, self.estimator.classifier, plan.training) for plan in plans]
            all_terms = (features.sample or corpus).select_split(held_out=False, fold=fold)
            for index, model in enumerate(fit_models(requests, self.estimator.distributed)):
                fold_models[index][fold] = model
                if not self.estimator.precision:  # That option chooses the thresholds from these folds' scores.
                    fold_models[index][fold] = plans[index].add_label_thresholds(model, all_terms, training_set)
            training_set.blocks.unpersist()
        return [self._score_held_out(reduced_corpus, models, stats) for models in fold_models]

    def add_label_thresholds(
        self, model: Model, corpus: TokenizedCorpus | TextSample, training_set: TrainingSet
    ) -> Model:
        """Give a multi-label `model` the thresholds that `fit` would choose. `corpus` has its training documents."""
        estimate = self._prepare_estimate(corpus, training_set, model.encoder)() if model.multi_label else None
        return dataclasses.replace(model, label_thresholds=estimate.label_thresholds) if estimate else model

    def _fit_corpus(self, corpus: TokenizedCorpus, label_type: str, context: FitContext) -> TrainResult:
        source = self.source.with_size_validator(self.validate_size) if self.has_size_limit else self.source
        features, reduced_corpus = source.get_features(corpus, context, may_sample=True)
        with context.stage("Training"):
            training_set = TrainingSet.from_corpus(reduced_corpus, make_keys(features.table), context)
            stats = training_set.size.stats
            corpus.validate_classes(stats)
            features.validate_document_count(stats)
            precision_target = self._find_precision_target(stats)
            seen_texts = features.seen_texts
            if not (features.selection and self.source.needs_labels):  # Otherwise the selection has recorded them.
                seen_texts += collect_seen_texts(training_set.blocks)
            encoder = self._fit_encoder(training_set)
            if precision_target:
                self._validate_features_for_threshold(training_set)
                model = self._fit_model(training_set, encoder)
            else:
                model, estimate = self._fit_and_estimate(features.sample or corpus, training_set, encoder)
        threshold_metrics = None
        if precision_target:
            with context.stage("Choosing the threshold"):
                folds = Folds.from_corpus(corpus, _THRESHOLD_FOLDS, context.seed, stats.documents)
                out_of_fold = self.score_folds(corpus, folds, stats, context)
                threshold_metrics = out_of_fold.find_threshold(*precision_target)
                training_count = stats.documents - stats.documents // _THRESHOLD_FOLDS
                estimate = _make_estimate(out_of_fold, training_count, threshold_metrics.threshold)
        if not estimate.converged:
            context.add_note(describe_non_convergence(f"In the held-out estimate, {self.estimator.classifier}"))
        if not features.seen_texts.is_complete:
            estimate = estimate._replace(evaluation_counts=None)
        if 2 * stats.flagged[NO_FEATURE_REASON] > stats.documents:
            context.add_note("Most documents have none of the features. Raise -k, or check --features and --text-col.")
        threshold = threshold_metrics.threshold if threshold_metrics else None
        model = dataclasses.replace(model, label_type=label_type, calibration=estimate.calibration, threshold=threshold)
        model = dataclasses.replace(model, label_thresholds=estimate.label_thresholds)
        return TrainResult(features, model, seen_texts, stats, stats.documents, estimate, threshold_metrics, {})

    def _fit_and_estimate(
        self, corpus: TokenizedCorpus | TextSample, training_set: TrainingSet, encoder: Encoder
    ) -> tuple[Model, Estimate]:
        """Fit the model while another thread cross-validates on a sample, since a binary fit leaves a core idle."""
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(self._prepare_estimate(corpus, training_set, encoder))
            model = self._fit_model(training_set, encoder)
            estimate = future.result()
        return model, estimate or Estimate(self._calibrate_on_training_texts(training_set, model), None, 0, 0)

    def _prepare_estimate(
        self, corpus: TokenizedCorpus | TextSample, training_set: TrainingSet, encoder: Encoder
    ) -> Callable[[], Estimate | None]:
        """Collect a sample, and return a function that cross-validates on it in this process."""
        context = training_set.context
        is_leaked = self._has_label_leakage(training_set)
        plan = self._make_sample_plan(training_set, encoder, is_leaked)
        selection_corpus = None if plan.source.stored_features else corpus
        sample, folds = collect_holdout_sample(training_set, selection_corpus, context.seed)
        sample_context = dataclasses.replace(context.make_silent(), svm_tolerance=_SAMPLE_SVM_TOLERANCE)
        stats = training_set.size.stats

        def compute_estimate() -> Estimate | None:
            estimate = plan._estimate_on_sample(sample, folds, stats, sample_context)
            return estimate._replace(evaluation_counts=None) if estimate and is_leaked else estimate

        return compute_estimate

    def _has_label_leakage(self, training_set: TrainingSet) -> bool:
        """Return whether --features may have been selected with the labels of most training documents."""
        if (stored_features := self.source.stored_features) is None:
            return False
        return not stored_features.seen_texts.is_complete or has_seen_majority(stored_features, training_set.blocks)

    def _make_sample_plan(self, training_set: TrainingSet, encoder: Encoder, is_leaked: bool) -> "TrainPlan":
        """Return this plan without its searches, whose budget is for the model itself.

        If `is_leaked`, each fold selects the same number of features again, instead of using the stored ones.
        """
        selector = self.source.selector
        options = selector.options
        if is_leaked or selector.search.search:
            options = dataclasses.replace(options, k=len(training_set.keys))
        stored_features = None if is_leaked else self.source.stored_features
        scales_k = self.source.scales_k and not is_leaked
        source = FeatureSource(FeatureSelector(options, term_lists=selector.term_lists), stored_features, scales_k)
        projection = self.projection
        if projection.project and PROJECTIONS[projection.project].is_searched:
            projection = dataclasses.replace(projection, project="lsa", dimensions=encoder.width)
        # Use the full model's C and weighting, so that the sample model's scores are on a similar scale.
        classifier = CLASSIFIERS[self.estimator.classifier]
        training = self.training
        if "cost" in classifier.options and not training.cost:
            cost = classifier.default_cost(training_set.size.stats.documents)
            if training.weight_col:
                cost /= compute_mean_weight(training_set)
            training = dataclasses.replace(training, cost=cost)
        weighting_name = ":".join(encoder.weight_transformer.weighting)
        estimator = ClassifierOptions(self.estimator.classifier)
        return TrainPlan(source, weighting_name, projection, estimator, training, None)

    def _estimate_on_sample(
        self, sample: TokenizedCorpus, folds: Folds, stats: CorpusStats, context: FitContext
    ) -> Estimate | None:
        fold_corpus = folds.apply(sample)
        models = {}
        for fold in folds.test_folds:
            with contextlib.suppress(UserError):  # A small training fold may have one class, or no repeated term.
                models[fold] = self._fit_fold(fold_corpus, fold, context)
        if not models:
            return None
        training_count = fold_corpus.select_split(held_out=False, fold=next(iter(models))).blocks.map(len).sum()
        return _make_estimate(self._score_held_out(fold_corpus, models, stats), training_count)

    def _calibrate_on_training_texts(self, training_set: TrainingSet, model: Model) -> Calibration:
        """Calibrate when no text can be held out. Each distinct text counts once, to limit overconfidence."""
        block = collect_sample(training_set.blocks, 2**64 - 1, training_set.context.seed, training_set.keys)
        out_of_fold = OutOfFold(make_local_dataset(ScoredBlock(0, block, model.compute_scores(block))), model, [])
        return out_of_fold.calibrate(self._needs_offsets(block.stats)).decision_model.get_calibration()

    def _fit_fold(self, corpus: TokenizedCorpus, fold: int, context: FitContext) -> Model:
        training_corpus = corpus.select_split(held_out=False, fold=fold)
        training_set = _make_fold_set(*self.source.get_features(training_corpus, context), context)
        return self._fit_model(training_set, self._fit_encoder(training_set))

    def _score_held_out(self, corpus: TokenizedCorpus, models: Mapping[int, Model], stats: CorpusStats) -> OutOfFold:
        seen_texts = self.source.stored_features.seen_texts if self.source.stored_features else SeenTexts()
        model = Model.from_classes(self.estimator.classifier, stats)
        return OutOfFold.from_models(corpus, models, model, seen_texts).calibrate(self._needs_offsets(stats))

    def _fit_encoder(self, training_set: TrainingSet) -> Encoder:
        name = self.estimator.classifier
        stats = training_set.size.stats
        width = len(training_set.keys)
        validate_training_corpus(name, stats, 0 if self.projection.project else width)
        default = CLASSIFIERS[name].choose_weighting(self.projection.project, len(stats.classes), width)
        weighting = Weighting.from_name(self.weighting_name or default)
        return fit_encoder(training_set, weighting, self.projection, self.source.selector.search)

    def _fit_model(self, training_set: TrainingSet, encoder: Encoder) -> Model:
        request = FitRequest(training_set, encoder, self.estimator.classifier, self.training)
        return fit_models([request], self.estimator.distributed)[0]

    def _needs_offsets(self, stats: CorpusStats) -> bool:
        """Return whether calibration needs intercepts, since the decision boundary may not be at probability 0.5."""
        return stats.multi_labelled > 0 or self.training.class_weight == "balanced"

    def _find_precision_target(self, stats: CorpusStats) -> tuple[int, float] | None:
        if not self.estimator.precision:
            return None
        label, precision = self.estimator.precision
        return find_class_index(label, sorted(stats.classes), "--precision"), precision

    def _validate_features_for_split(self, corpus: TokenizedCorpus, stats: CorpusStats, split: int) -> None:
        """Reject stored features selected with most of the held-out texts. A few such texts are only excluded."""
        stored_features = self.source.stored_features
        if stored_features and has_seen_split(stored_features, corpus, stats, split):
            raise UserError(
                f"{stored_features.name} was fitted with the labels of the test documents, so its terms would inflate "
                f"the test's metrics. Select them with --where {self.split_col}=train."
            )

    def _validate_features_for_threshold(self, training_set: TrainingSet) -> None:
        stored_features = self.source.stored_features
        if stored_features and has_seen_majority(stored_features, training_set.blocks):
            raise UserError(
                f"{stored_features.name} was fitted with these documents' labels, so --precision cannot be measured "
                "on them. Omit --features, or select them from other documents."
            )


def _make_fold_set(features: Features, corpus: TokenizedCorpus, context: FitContext) -> TrainingSet:
    training_set = TrainingSet.from_corpus(corpus, make_keys(features.table), context)
    validate_two_classes(training_set.size.stats)
    features.validate_document_count(training_set.size.stats)
    return training_set


def _make_estimate(out_of_fold: OutOfFold, training_count: int, threshold: Threshold | None = None) -> Estimate:
    out_of_fold = out_of_fold.fit_label_thresholds()
    counts = out_of_fold.evaluate(threshold)
    model = out_of_fold.decision_model
    held_out_count = counts.label_pairs.total()
    return Estimate(
        model.get_calibration(), counts, held_out_count, training_count, model.label_thresholds, out_of_fold.converged
    )
