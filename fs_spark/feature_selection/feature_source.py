"""The feature set of a vectorizer or a classifier: an earlier run's, or a new selection."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from fs_spark.counting.corpus import TextSample, TokenizedCorpus
from fs_spark.counting.passes import validate_document_count
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.stats import CorpusStats
from fs_spark.feature_selection.features_table import to_feature_set
from fs_spark.feature_selection.filtering import Selection
from fs_spark.feature_selection.ngram_selection import select_for_folds
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.training_set import FitContext
from fs_spark.vectorization.vectorizer import Encoder


class Features(NamedTuple):
    table: pa.Table  # The rank order is the column order of the vectors.
    selection: Selection | None  # None if they were selected earlier
    seen_texts: SeenTexts  # the texts whose labels were used to select them
    sample: TextSample | None = None  # the sample that their candidates are from, if any
    k: int | None = None  # the k that selected them, after any scaling

    def validate_document_count(self, stats: CorpusStats) -> None:
        """Compare a later pass over the corpus with the pass that selected the features."""
        if self.selection:
            validate_document_count(self.selection.top_k.stats.documents, stats.documents)


@dataclasses.dataclass(frozen=True)
class StoredFeatures:
    """Features that an earlier job selected."""

    name: str
    table: pa.Table
    encoder: Encoder | None  # the weights and projection that it fitted to them, if any
    seen_texts: SeenTexts
    labelled_stats: CorpusStats | None  # for a run without `seen_texts`: the documents whose labels it used, if any


@dataclasses.dataclass(frozen=True)
class FeatureSource:
    """The `stored_features` if there are any, and otherwise the `selector` that selects new ones."""

    selector: FeatureSelector
    stored_features: StoredFeatures | None = None
    scales_k: bool = False  # whether k is only a maximum, and the size of the corpus determines it

    def __post_init__(self) -> None:
        if len(self.selector.options.method) > 1:
            raise UserError("This job uses one set of features, so --method takes one name. evaluate compares several.")

    @property
    def needs_labels(self) -> bool:
        return self.stored_features is None and self.selector.needs_labels

    def with_size_validator(self, validate_size: Callable[[CorpusStats, int], None]) -> "FeatureSource":
        """Return a copy that passes the statistics and the feature count to `validate_size` before scoring."""
        return dataclasses.replace(self, selector=dataclasses.replace(self.selector, validate_size=validate_size))

    def get_features(
        self, corpus: TokenizedCorpus, context: FitContext, may_sample: bool = False
    ) -> tuple[Features, TokenizedCorpus]:
        """Return the stored or newly selected features, and the corpus to use for later passes."""
        (features,), corpus = self.get_fold_features(corpus, (), context, may_sample)
        return features, corpus

    def get_fold_features(
        self, corpus: TokenizedCorpus, test_folds: Sequence[int], context: FitContext, may_sample: bool = False
    ) -> tuple[list[Features], TokenizedCorpus]:
        """Return the features for each of `test_folds`. With `may_sample`, a large corpus's are approximate."""
        if stored := self.stored_features:
            return [Features(stored.table, None, stored.seen_texts)] * max(len(test_folds), 1), corpus
        with context.stage("Counting and scoring"):
            selections, corpus, k, sample = select_for_folds(
                self.selector, corpus, test_folds, context, may_sample, self.scales_k
            )
        return [
            Features(to_feature_set(selection.features), selection, selection.top_k.seen_texts, sample, k)
            for selection in selections
        ], corpus
