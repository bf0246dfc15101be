"""Fits a vectorizer, and builds the `vectors` table."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.passes import collect_seen_texts
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.feature_selection.feature_source import Features, FeatureSource
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.readers.passthrough_columns import make_output_table
from fs_spark.text.term_keys import make_keys
from fs_spark.utils.arrays import to_arrow, to_lists, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.options import ProjectionOptions
from fs_spark.vectorization.projections import PROJECTIONS
from fs_spark.vectorization.training_set import FitContext, TrainingSet
from fs_spark.vectorization.vectorizer import Encoder, Vectorizer
from fs_spark.vectorization.weighting import TermWeightTransformer, Weighting

_MAX_MERGED_WORDS = 200_000


class VectorizerResult(NamedTuple):
    features: Features
    vectorizer: Vectorizer
    blocks: Dataset[DocumentBlock]  # the corpus that it was fitted on, restricted to its features
    seen_texts: SeenTexts

    def build_tables(
        self, has_label_lists: bool, with_passthrough: bool = True
    ) -> Dataset[tuple[pa.Table, CorpusStats]]:
        encoder = self.blocks.engine.broadcast(self.vectorizer.encoder)
        blocks = self.blocks
        if not with_passthrough:
            blocks = blocks.map(lambda block: dataclasses.replace(block, passthrough=None))
        return blocks.map(lambda block: _to_vector_table(block, encoder.value, has_label_lists))


@dataclasses.dataclass(frozen=True)
class VectorizerPlan:
    source: FeatureSource
    weighting_name: str | None
    projection: ProjectionOptions

    @property
    def needs_labels(self) -> bool:
        return self.source.needs_labels or self._is_supervised

    def fit(self, texts: TextCorpus, context: FitContext, for_vectors: bool = False) -> VectorizerResult:
        """Set `for_vectors` if `build_tables` will be called, so that the tokenized corpus is persisted."""
        has_selection = self.source.stored_features is None
        persist = has_selection and (self._needs_fit or for_vectors or self.source.selector.needs_documents)
        hashed = self._needs_fit or self.needs_labels
        weighting = self._weighting
        corpus = texts.tokenize_corpus(
            persist, self.projection.needs_sequences, hashed, with_sizes=weighting.needs_sizes
        )
        source = self.source
        if weighting.supervised:
            source = source.with_size_validator(lambda stats, count: weighting.validate_size(len(stats.classes), count))
        features, corpus = source.get_features(corpus, context)
        keys = make_keys(features.table)
        if self._needs_fit:
            with context.stage("Fitting"):
                training_set = TrainingSet.from_corpus(corpus, keys, context)
                corpus.get_validator(self._is_supervised)(training_set.size.stats)
                features.validate_document_count(training_set.size.stats)
                encoder = fit_encoder(training_set, weighting, self.projection, self.source.selector.search)
            if not has_selection:
                context.add_note("The weights were fitted on this input. To reuse them, give this run as --features.")
            seen_texts = features.seen_texts
            if self._is_supervised:
                seen_texts += collect_seen_texts(training_set.blocks)
            return VectorizerResult(features, Vectorizer(texts.settings, encoder), training_set.blocks, seen_texts)
        encoder = self._reused_encoder or Encoder(keys, TermWeightTransformer.from_features(features.table, weighting))
        blocks = corpus.restrict_to_vocabulary(keys)
        return VectorizerResult(features, Vectorizer(texts.settings, encoder), blocks, features.seen_texts)

    @property
    def _weighting(self) -> Weighting:
        stored_encoder = self.source.stored_features and self.source.stored_features.encoder
        if stored_encoder and not self.weighting_name:
            return stored_encoder.weight_transformer.weighting
        return Weighting.from_name(self.weighting_name or "ltc")

    @functools.cached_property
    def _reused_encoder(self) -> Encoder | None:
        """The earlier run's encoder if the options match it, or None if an encoder must be fitted."""
        stored_features = self.source.stored_features
        options = self.projection
        if not (stored_features and (stored_encoder := stored_features.encoder)):
            return None
        same_width = options.dimensions in (None, stored_encoder.width)
        same_projection = same_width and options.project in (None, stored_encoder.projection)
        loses_projection = stored_encoder.projection and len(stored_features.table) < len(stored_encoder.keys)
        if self._weighting == stored_encoder.weight_transformer.weighting and same_projection and not loses_projection:
            return stored_encoder.truncate(len(stored_features.table))
        if stored_encoder.projection and not options.project:
            raise UserError(
                f"The {stored_encoder.projection} of --features was fitted to its own terms and weights. Leave out -k "
                f"and --weighting to apply it, or add --project {stored_encoder.projection} to fit it anew."
            )
        return None

    @property
    def _needs_fit(self) -> bool:
        """Whether the weights need a pass over the documents, and not only the features' frequencies."""
        return self._reused_encoder is None and bool(self.projection.project or not self._weighting.needs_only_df)

    @property
    def _is_supervised(self) -> bool:
        return self._needs_fit and (self._weighting.supervised or self.projection.needs_labels)


def fit_encoder(
    training_set: TrainingSet, weighting: Weighting, projection: ProjectionOptions, search: SearchOptions
) -> Encoder:
    encoder = Encoder.fit(training_set, weighting, projection.project, projection.dimensions)
    if not (projection.project and PROJECTIONS[projection.project].is_searched):
        return encoder
    from fs_spark.feature_selection.search.wrappers import select_lsa_dimensions

    return select_lsa_dimensions(training_set, encoder, search.budget)


def _to_vector_table(block: DocumentBlock, encoder: Encoder, has_label_lists: bool) -> tuple[pa.Table, CorpusStats]:
    rows = encoder.encode_as_matrix(block)
    offsets = rows.indptr.astype(np.int64)
    columns = {
        "id": block.ids or to_strings([]),
        "label": block.labels.to_arrow(has_label_lists),
        "indices": to_lists(offsets, to_arrow(rows.indices.astype(np.int32, copy=False))),
        "values": to_lists(offsets, to_arrow(rows.data)),
    }
    return make_output_table(columns, block.passthrough), block.compute_feature_stats()


def get_projection_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """A projection that merges words is meant to retain rare ones, so it defaults to the whole vocabulary."""
    project = ProjectionOptions.parse({"project": options.get("project")}).project
    selection_names = [name for name in (*SelectionOptions.list_names(), "search") if "_df" not in name]
    has_selection = any(options.get(name) is not None for name in selection_names)
    if not (project and PROJECTIONS[project].skips_selection) or has_selection:
        return {}
    return {"method": "df", "k": _MAX_MERGED_WORDS, "min_df": 1, "aggregate": "max"}
