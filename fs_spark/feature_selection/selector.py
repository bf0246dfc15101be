"""`FeatureSelector`: from a corpus or its counts to the features table."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fs_spark.counting.contingency import sum_term_totals
from fs_spark.counting.corpus import CorpusValidator, TokenizedCorpus
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.passes import count_terms_by_class, shuffle_counts
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.feature_selection.comparison import add_change_columns
from fs_spark.feature_selection.features_table import to_feature_set
from fs_spark.feature_selection.filtering import Selection, select_features
from fs_spark.feature_selection.options import ALL_TERMS, DEFAULT_K, SelectionOptions
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.feature_selection.term_lists import TermLists, append_forced_terms
from fs_spark.feature_selection.top_k import Statistics, count_eligible_terms
from fs_spark.scores import SCORES
from fs_spark.text.term_keys import make_keys
from fs_spark.utils.arrays import filter_rows, take_rows, to_arrow, to_numpy
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.training_set import FitContext, TrainingSet

_PHRASE_DEPTHS = (3, 20)  # Near-duplicates are removed from this many times k phrases; the next if too few remain.
_UNIT = re.compile(r"[^\s\u3400-\u9fff]+|\S")  # An ideograph can be a word, and part of an alphabetic word cannot.
_MAX_UNITS = 24


@dataclasses.dataclass(frozen=True)
class FeatureSelector:
    options: SelectionOptions
    search: SearchOptions = dataclasses.field(default_factory=SearchOptions)
    term_lists: TermLists = dataclasses.field(default_factory=TermLists)
    drops_near_duplicates: bool = False  # for --phrases
    adds_changes: bool = False  # for --against
    # Takes the statistics and a lower bound on the feature count, before any term is scored. It may raise UserError.
    validate_size: Callable[[CorpusStats, int], None] | None = None

    def __post_init__(self) -> None:
        self._get_filter_options()  # Reject invalid search options before any text is read.

    @property
    def needs_labels(self) -> bool:
        return self.options.needs_labels or self.search.needs_labels

    @property
    def needs_documents(self) -> bool:
        """Whether selection makes another pass over the documents after counting."""
        return bool(self.search.search) or self._needs_statistics

    @property
    def _needs_statistics(self) -> bool:
        return any(SCORES[method].document_statistic for method in self.options.method)

    def select(self, corpus: TokenizedCorpus, context: FitContext) -> Selection:
        options = self._get_filter_options()
        validator = corpus.get_validator(self.needs_labels)
        counts = count_terms_by_class(corpus.blocks, options.sums, self.needs_labels)
        shards = shuffle_counts(counts, corpus.shard_count)
        self._validate_feature_count(shards, validator)
        statistics = {}
        if self._needs_statistics:
            from fs_spark.feature_selection.document_statistics import compute_statistics

            shards = shards.persist()
            statistics = compute_statistics(corpus, shards, options, context)
        shards = self.term_lists.validate_terms(shards, context.add_note)
        selection = select_features(self.term_lists.filter_shards(shards), options, validator, statistics)
        if self.search.search:
            selection = self._run_search(selection, corpus, context)
        return self._add_forced_terms(selection, shards, validator, statistics)

    def select_from_counts(
        self, shards: Dataset[CountBlock], validator: CorpusValidator, may_distribute: bool = False
    ) -> Selection:
        """Select by methods that need only counts. With `may_distribute`, a large table stays on the executors."""
        self._validate_feature_count(shards, validator)
        if self.drops_near_duplicates and not self.term_lists.terms:
            selection = self._select_distinct_phrases(shards, validator)
        else:
            allowed = self.term_lists.filter_shards(shards)
            selection = select_features(
                allowed, self.options, validator, may_distribute=may_distribute and not self.term_lists
            )
        selection = self._add_forced_terms(selection, shards, validator, {})
        if not self.adds_changes:
            return selection
        parts = selection.parts and selection.parts.map(add_change_columns)
        return dataclasses.replace(selection, features=add_change_columns(selection.features), parts=parts)

    def _validate_feature_count(self, shards: Dataset[CountBlock], validator: CorpusValidator) -> None:
        """Call `validate_size` after one pass over the shards, which costs far less than scoring many classes."""
        if self.validate_size is None:
            return
        options = self.options

        def count_terms(block: CountBlock) -> tuple[CorpusStats, int]:
            validator(block.stats)
            return block.stats, count_eligible_terms(sum_term_totals(block), block.stats, options)[options.method[0]]

        counts = self.term_lists.filter_shards(shards).map(count_terms)
        stats, eligible_count = counts.reduce(lambda left, right: (left[0], left[1] + right[1]))
        depends_on_scores = options.per_class or options.threshold is not None or options.error_rate
        if depends_on_scores or self.search.search or self.drops_near_duplicates:
            self.validate_size(stats, 0)
        else:
            self.validate_size(stats, min(eligible_count, options.get_max_terms(eligible_count) or 0))

    def _add_forced_terms(
        self, selection: Selection, shards: Dataset[CountBlock], validator: CorpusValidator, statistics: Statistics
    ) -> Selection:
        """Append the --keep-terms that `selection` lacks. Round-robin can skip a term, so max replaces it."""
        if not self.term_lists.keep_terms:
            return selection
        options = self.options
        aggregate = "max" if options.aggregate == "round-robin" else options.aggregate
        no_cutoff = SelectionOptions(options.method, ALL_TERMS, options.per_class, options.two_sided, aggregate)
        no_cutoff = dataclasses.replace(no_cutoff, min_df=1, absence_weight=options.absence_weight)
        forced_shards = shards.map(self.term_lists.keep_terms.filter_block)
        forced = select_features(forced_shards, no_cutoff, validator, statistics, may_be_empty=True).features
        return dataclasses.replace(selection, features=append_forced_terms(selection.features, forced))

    def _select_distinct_phrases(self, shards: Dataset[CountBlock], validator: CorpusValidator) -> Selection:
        max_terms = None if self.options.share else self.options.get_max_terms(0)
        for depth in _PHRASE_DEPTHS:
            k = max_terms and min(depth * max_terms + 20, ALL_TERMS)
            selection = select_features(shards, dataclasses.replace(self.options, k=k), validator)
            features = _drop_near_duplicates(selection.features, max_terms)
            if not max_terms or _find_full_rankings(selection.features, k) <= _find_full_rankings(features, max_terms):
                break
        return dataclasses.replace(selection, features=features)

    def _get_filter_options(self) -> SelectionOptions:
        """With a search, the filter's k is the size of the pool."""
        options = self.options
        if not self.search.search:
            return options
        if options.per_class or options.share or options.threshold is not None or options.error_rate:
            raise UserError("--search finds one set of -k terms, so it cannot go with --per-class or another cut-off.")
        pool_size = self.search.algorithm.choose_pool_size(options.k or DEFAULT_K, self.search.pool)
        return dataclasses.replace(options, k=pool_size)

    def _run_search(self, filtered: Selection, corpus: TokenizedCorpus, context: FitContext) -> Selection:
        k = self.options.k or DEFAULT_K
        tables, histories, baselines = [], {}, {}
        for method in self.options.method:
            terms = to_feature_set(filtered.features, method)
            training_set = TrainingSet.from_corpus(corpus, make_keys(terms), context)
            features, pool = self.search.algorithm.select(terms, training_set, k, self.search.budget)
            tables.append(features)
            histories[features["method"][0].as_py()] = pool.history
            if pool.baseline_history:  # It is stored under the filter's name: "chi" next to "chi+cmim".
                baselines[method] = pool.baseline_history
        return Selection(pa.concat_tables(tables), filtered.top_k, histories | baselines)


def _find_full_rankings(features: pa.Table, size: int | None) -> set[tuple[str, str | None]]:
    last_rows = filter_rows(features, to_numpy(features["rank"]) == size)
    return set(zip(last_rows["method"].to_pylist(), last_rows["label"].to_pylist(), strict=True))


def _drop_near_duplicates(features: pa.Table, max_terms: int | None) -> pa.Table:
    """Drop each phrase that contains, or is contained in, a better phrase of its class. Renumber the ranks."""
    phrases, subphrases = (defaultdict[tuple[str, str], set[tuple[str, ...]]](set) for _ in range(2))
    rows, ranks = [], []
    ranking_sizes = Counter[tuple[str, str]]()
    columns = features.select(["method", "label", "top_label", "term"]).to_pydict().values()
    for row, (method, label, top_label, term) in enumerate(zip(*columns, strict=True)):
        if ranking_sizes[method, label] == max_terms:
            continue
        key = (method, label or top_label)
        units = tuple(_UNIT.findall(term))[:_MAX_UNITS]
        spans = {units[start:end] for end in range(len(units) + 1) for start in range(end)}
        if units not in subphrases[key] and phrases[key].isdisjoint(spans):
            phrases[key].add(units)
            subphrases[key] |= spans
            ranking_sizes[method, label] += 1
            rows.append(row)
            ranks.append(ranking_sizes[method, label])
    features = take_rows(features, np.array(rows, np.int64))
    return features.set_column(features.column_names.index("rank"), "rank", to_arrow(np.array(ranks, np.int64)))
