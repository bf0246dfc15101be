"""The grid of settings that evaluate compares. A trial is one fold and one method, and selects once for every k."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.corpus import TokenizedCorpus
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.fold_counts import iter_training_counts
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import make_local_dataset
from fs_spark.feature_selection.feature_source import FeatureSource
from fs_spark.feature_selection.features_table import to_feature_set
from fs_spark.feature_selection.options import ALL_TERMS, DEFAULT_MIN_DF, SelectionOptions, parse_df_bound
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.models.classifiers import (
    CLASSIFIER_HELP,
    CLASSIFIERS,
    COST_HELP,
    ClassifierOptions,
    CommonTrainingOptions,
    parse_cost,
)
from fs_spark.models.evaluation import count_label_pairs
from fs_spark.models.fitting import FitRequest, fit_models, validate_classifier_options
from fs_spark.text.term_keys import make_keys
from fs_spark.training.folds import Folds, validate_two_classes
from fs_spark.training.grid_results import BASELINE, Candidate, FoldResult
from fs_spark.training.trainer import TrainPlan
from fs_spark.training.vectorizer_trainer import fit_encoder
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError
from fs_spark.utils.grouping import dictionary_encode, hash_strings
from fs_spark.utils.options import Options, choice_parser, int_parser, list_parser, option, parse_bool, reuse_option
from fs_spark.vectorization.options import WEIGHTING_HELP, ProjectionOptions
from fs_spark.vectorization.training_set import FitContext, TrainingSet
from fs_spark.vectorization.weighting import Weighting, parse_weighting

_FILTER_K_VALUES = (100, 300, 1_000, 3_000, 10_000)
_SEARCH_K_VALUES = (50, 200)
_K_HELP = "numbers of terms to try (default: 100,300,1000,3000,10000; 50,200 with --search)"
_CLUSTERS_HELP = "compare clusterings with N clusters, not classifiers (default: df,tc,ts,chir on 2% to 50% of terms)"
_MAX_NOTES = 3
_MAX_BASELINE_TERMS = 500_000  # The baseline has the most frequent terms of a larger vocabulary.


@dataclasses.dataclass(frozen=True)
class ComparisonOptions(Options):
    title = "comparison"

    method: tuple[str, ...] = reuse_option(SelectionOptions, "method")
    k: tuple[int, ...] = option((), _K_HELP, list_parser(int_parser(1)), "LIST", repeats=True)
    weighting: tuple[str, ...] = option(("ltc",), WEIGHTING_HELP, list_parser(parse_weighting), "NAMES", repeats=True)
    classifier: tuple[str, ...] = option(
        ("svm",), CLASSIFIER_HELP, list_parser(choice_parser(CLASSIFIERS)), "NAMES", repeats=True
    )
    cost: tuple[float, ...] = option((), COST_HELP, list_parser(parse_cost), "LIST", repeats=True)
    folds: int = option(5, "folds of cross-validation", int_parser(2, 100), "N")
    recipe: bool = option(True, "also compare train's default pipeline", parse_bool)
    clusters: int | None = option(None, _CLUSTERS_HELP, int_parser(2, 1_000), "N")
    aggregate: str = reuse_option(SelectionOptions, "aggregate")
    min_df: int | float | None = option(
        None, f"minimum document frequency of a term, for every method (default: {DEFAULT_MIN_DF})", parse_df_bound, "N"
    )
    max_df: int | float | None = reuse_option(SelectionOptions, "max_df")


class _Trial(NamedTuple):
    method: str
    search: SearchOptions
    fold: int
    ranking: pa.Array | None  # the top terms' keys, if the method needs only counts


_TrialResult = tuple[list[FoldResult], list[str]]  # with the notes, since a trial may run on another machine


def is_large_corpus(entry_count: int) -> bool:
    """Return whether the settings share distributed passes. Otherwise each trial is a task with the whole corpus."""
    return entry_count > thresholds.MAX_BROADCAST_ENTRIES


@dataclasses.dataclass(frozen=True)
class GridSearch:
    options: ComparisonOptions
    search: SearchOptions
    projection: ProjectionOptions
    training: CommonTrainingOptions

    def __post_init__(self) -> None:
        if not (self.options.method and self.options.weighting and self.options.classifier):
            raise UserError("--method, --weighting and --classifier each need at least one name.")
        for method, classifier in itertools.product(self.options.method, self.options.classifier):
            self._make_selector(method, max(self.k_values), self.search)
            validate_classifier_options(classifier, self.projection.project, self.training)

    @property
    def needs_order(self) -> bool:
        return self.projection.needs_sequences or any(
            CLASSIFIERS[name].needs_sequences for name in self.options.classifier
        )

    @property
    def k_values(self) -> list[int]:
        return sorted(self.options.k or (_SEARCH_K_VALUES if self.search.search else _FILTER_K_VALUES))

    def evaluate(
        self, corpus: TokenizedCorpus, folds: Folds, entry_count: int, context: FitContext
    ) -> list[FoldResult]:
        corpus = folds.apply(corpus)
        with context.stage("Testing"):
            fold_trials = self._iter_fold_trials(corpus, folds.test_folds)
            if is_large_corpus(entry_count):
                outcomes = [self._run_trials(trials, corpus, context, distributed=True) for trials in fold_trials]
            else:
                outcomes = self._run_as_tasks(list(itertools.chain.from_iterable(fold_trials)), corpus, context)
        for note in itertools.islice(dict.fromkeys(note for _, notes in outcomes for note in notes), _MAX_NOTES):
            context.add_note(note)
        results = [result for results, _ in outcomes for result in results]
        method_names = list(dict.fromkeys(result.candidate.method for result in results))
        return sorted(results, key=lambda result: (method_names.index(result.candidate.method), result.fold))

    def list_costs(self, classifier: str) -> Sequence[float | None]:
        return self.options.cost if self.options.cost and "cost" in CLASSIFIERS[classifier].options else [None]

    def make_plan(self, candidate: Candidate, distributed: bool = False) -> TrainPlan:
        method, _, search = candidate.method.partition("+")
        k = candidate.k or ALL_TERMS
        source = FeatureSource(self._make_selector(method, k, self.search if search else SearchOptions()))
        training = self.training.with_cost(candidate.cost)
        classifier_options = ClassifierOptions(
            candidate.classifier, distributed and bool(CLASSIFIERS[candidate.classifier].loss)
        )
        return TrainPlan(source, candidate.weighting, self.projection, classifier_options, training, None)

    def _iter_fold_trials(self, corpus: TokenizedCorpus, test_folds: Sequence[int]) -> Iterator[list[_Trial]]:
        methods = [BASELINE, *self.options.method]
        no_search = SearchOptions()
        selectors = {method: self._make_selector(method, max(self.k_values), no_search) for method in methods}
        if self._list_size_limited_plans():  # The baseline is selected first, and has every method's terms.
            selectors[BASELINE] = dataclasses.replace(selectors[BASELINE], validate_size=self._validate_size)
        sums = [name for selector in selectors.values() for name in selector.options.sums]
        for fold, counts in zip(test_folds, iter_training_counts(corpus, test_folds, sums), strict=True):
            shards = counts.persist()
            trials = []
            for method, selector in selectors.items():
                ranking = None
                if not selector.needs_documents:
                    selection = selector.select_from_counts(shards, validate_two_classes)
                    ranking = make_keys(to_feature_set(selection.features))
                trials.append(_Trial(method, no_search, fold, ranking))
                if self.search.search and method != BASELINE:
                    trials.append(_Trial(method, self.search, fold, None))
            shards.unpersist()
            yield trials

    def _list_size_limited_plans(self) -> list[TrainPlan]:
        pairs = itertools.product(self.options.weighting, self.options.classifier)
        plans = (self.make_plan(Candidate(BASELINE, None, weighting, classifier)) for weighting, classifier in pairs)
        return [plan for plan in plans if plan.has_size_limit]

    def _validate_size(self, stats: CorpusStats, term_count: int) -> None:
        """Check the limits on classes x features for the largest k, and then for the baseline's `term_count`."""
        for plan in self._list_size_limited_plans():
            plan.validate_size(stats, min(term_count, max(self.k_values)))
            try:
                plan.validate_size(stats, term_count)
            except UserError:  # Its advice is to lower -k, which the baseline ignores.
                raise UserError(
                    f"The baseline's {term_count:,} terms are too many for {plan.estimator.classifier} with "
                    f"{plan.weighting_name} weights and {len(stats.classes):,} classes. Raise --min-df, or choose "
                    "another --classifier or --weighting."
                ) from None

    def _make_selector(self, method: str, k: int, search: SearchOptions) -> FeatureSelector:
        aggregate = self.options.aggregate
        if method == BASELINE:
            method, k, aggregate = "df", max(_MAX_BASELINE_TERMS, *self.k_values), "max"
        min_df = self.options.min_df or DEFAULT_MIN_DF  # One default, so that every method ranks the same vocabulary.
        options = SelectionOptions((method,), k, aggregate=aggregate, min_df=min_df, max_df=self.options.max_df)
        return FeatureSelector(options, search)

    def _run_as_tasks(self, trials: list[_Trial], corpus: TokenizedCorpus, context: FitContext) -> list[_TrialResult]:
        engine = corpus.blocks.engine
        task_context = FitContext(context.seed, word_vectors=context.word_vectors)
        broadcast = engine.broadcast(DocumentBlock.concatenate(corpus.blocks.collect()))

        def run_task(trial: _Trial) -> _TrialResult:
            local_corpus = TokenizedCorpus(make_local_dataset(broadcast.value), 1, validate_two_classes)
            return self._run_trials([trial], local_corpus, task_context)

        return engine.parallelize(trials).map(run_task).collect()

    def _run_trials(
        self, trials: Sequence[_Trial], corpus: TokenizedCorpus, context: FitContext, distributed: bool = False
    ) -> _TrialResult:
        """Fit and test every setting of `trials`, which have one fold, in shared passes."""
        notes = list[str]()
        context = dataclasses.replace(context, add_note=notes.append)
        fold = trials[0].fold
        training = corpus.select_split(held_out=False, fold=fold)
        feature_sets = [item for trial in trials for item in self._iter_feature_sets(trial, training, context)]
        term_ids, all_keys = dictionary_encode(pa.concat_arrays([keys for _, _, keys in feature_sets]))
        subsets = np.split(
            term_ids.astype(np.int64), np.cumsum([len(keys) for _, _, keys in feature_sets[:-1]], dtype=int)
        )
        source = TrainingSet.from_corpus(training, all_keys, context)
        requests: dict[Candidate, FitRequest] = {}
        for (method, k, _), training_set in zip(feature_sets, source.take_term_subsets(subsets), strict=True):
            requests |= dict(self._iter_requests(method, k, training_set))

        models = [
            self.make_plan(candidate).add_label_thresholds(model, training, requests[candidate].training_set)
            for candidate, model in zip(requests, fit_models(list(requests.values()), distributed), strict=True)
        ]
        test_blocks = corpus.select_split(held_out=True, fold=fold).restrict_to_vocabulary(all_keys)
        model_terms = [request.training_set.get_source()[1] for request in requests.values()]
        results = []
        for candidate, model, counts in zip(
            requests, models, count_label_pairs(models, model_terms, test_blocks), strict=True
        ):
            keys = model.encoder.keys
            term_hashes = None if candidate.k is None else np.sort(hash_strings(keys))
            results.append(FoldResult(candidate, fold, len(keys), counts, term_hashes))
        source.blocks.unpersist()
        return results, notes

    def _iter_requests(
        self, method: str, k: int | None, training_set: TrainingSet
    ) -> Iterator[tuple[Candidate, FitRequest]]:
        for weighting in self.options.weighting:
            encoder = fit_encoder(training_set, Weighting.from_name(weighting), self.projection, self.search)
            for classifier in self.options.classifier:
                for cost in self.list_costs(classifier):
                    request = FitRequest(training_set, encoder, classifier, self.training.with_cost(cost))
                    yield Candidate(method, k, weighting, classifier, cost), request

    def _iter_feature_sets(
        self, trial: _Trial, training: TokenizedCorpus, context: FitContext
    ) -> Iterator[tuple[str, int | None, pa.Array]]:
        """Yield the method's name, k and the keys, from the largest k down."""

        def select_keys(k: int) -> pa.Array:
            selection = self._make_selector(trial.method, k, trial.search).select(training, context)
            return make_keys(to_feature_set(selection.features))

        name = "+".join(filter(None, [trial.method, trial.search.search]))
        if trial.method == BASELINE:
            yield name, None, trial.ranking
        elif trial.search.search:
            yield from ((name, k, select_keys(k)) for k in reversed(self.k_values))
        else:  # A filter's top k is a prefix of its top 2k. A search's is not.
            ranking = select_keys(self.k_values[-1]) if trial.ranking is None else trial.ranking
            yield from ((name, k, ranking[:k]) for k in reversed(self.k_values))
