"""`Encoder` transforms term counts into vectors, and `Vectorizer` transforms texts into vectors."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fs_spark.counting.block_builder import count_document_terms
from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.documents.cells import is_list, strip_list_end, to_cells
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.readers.in_memory import to_column
from fs_spark.text.analyzer import Analyzer, AnalyzerPool, slice_texts
from fs_spark.text.feature_lookup import FeatureLookup
from fs_spark.text.settings import TermSettings
from fs_spark.text.term_keys import get_terms, is_char_ngram
from fs_spark.utils.arrays import I64, TEXT, to_arrow, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.vectorization import matrices
from fs_spark.vectorization.matrices import SparseMatrix, Vectors
from fs_spark.vectorization.projections import PROJECTIONS
from fs_spark.vectorization.training_set import Parameters, TrainingSet
from fs_spark.vectorization.weighting import TermWeightTransformer, Weighting

_NO_STATS = CorpusStats()  # Allocating one per call would slow single-text prediction.


@dataclasses.dataclass(frozen=True)
class Encoder:
    keys: pa.Array
    weight_transformer: TermWeightTransformer
    projection: str | None = None
    parameters: Parameters = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(
        cls, training_set: TrainingSet, weighting: Weighting, projection: str | None, dimensions: int | None
    ) -> "Encoder":
        transformer = TermWeightTransformer.fit(
            training_set.blocks, weighting, training_set.count_terms(weighting.sums)
        )
        if projection is None:
            return cls(training_set.keys, transformer)
        method = PROJECTIONS[projection]
        parameters = method.fit(training_set, transformer, dimensions or method.dimensions)
        if "merged" in parameters:
            merged_blocks = training_set.blocks.map(functools.partial(_merge_terms, new_indices=parameters["merged"]))
            transformer = TermWeightTransformer.fit(merged_blocks, weighting)
        return cls(training_set.keys, transformer, projection, parameters)

    def truncate(self, term_count: int) -> "Encoder":
        """Keep the first `term_count` terms, with their weights unchanged. A projection needs all its terms."""
        if term_count == len(self.keys):
            return self
        assert not self.projection
        scales = self.weight_transformer.scales[:, :term_count]
        return Encoder(self.keys[:term_count], dataclasses.replace(self.weight_transformer, scales=scales))

    def encode(self, block: DocumentBlock, dtype: type = np.float64) -> Vectors:
        """Encode `block` for a classifier. Its vocabulary must be `self.keys`."""
        if self.projection:
            if transform := PROJECTIONS[self.projection].transform:
                projected = transform(self.parameters, block, self.weight_transformer)
                return Vectors.from_dense(projected, cosine=self.projection != "discriminant")
            block = _merge_terms(block, self.parameters["merged"])
        return self.weight_transformer.transform(block, dtype)

    def encode_as_matrix(self, block: DocumentBlock) -> SparseMatrix:
        """Encode `block` for output: projections not normalized, indices sorted, and no explicit zeros."""
        vectors = self.encode(block)
        rows = vectors.local if self.is_dense else vectors.to_matrix().tocsc().tocsr()  # faster than sorting
        rows.eliminate_zeros()
        return rows

    @property
    def is_dense(self) -> bool:
        return bool(self.projection and PROJECTIONS[self.projection].transform)

    @property
    def width(self) -> int:
        if "components" in self.parameters:
            return int(self.parameters["components"].shape[1])
        if "topics" in self.parameters:
            return len(self.parameters["topics"])
        return int(self.weight_transformer.scales.shape[1])

    def to_arrays(self) -> dict[str, Any]:
        transformer = self.weight_transformer
        names = np.array([*transformer.weighting, self.projection or ""])
        arrays = {"names": names, "scales": transformer.scales, "mean_length": np.array(transformer.mean_length)}
        return arrays | {f"projection.{name}": array for name, array in self.parameters.items()}

    @classmethod
    def from_arrays(cls, keys: pa.Array, arrays: Parameters) -> "Encoder":
        *weighting, projection = arrays["names"].tolist()
        transformer = TermWeightTransformer(Weighting(*weighting), arrays["scales"], float(arrays["mean_length"]))
        return cls(keys, transformer, projection or None, extract_prefixed(arrays, "projection."))


def extract_prefixed(arrays: Parameters, prefix: str) -> Parameters:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _merge_terms(block: DocumentBlock, new_indices: I64) -> DocumentBlock:
    cluster_count = int(new_indices.max()) + 1
    counts = matrices.to_count_matrix(block) @ matrices.encode_one_hot(new_indices, cluster_count)
    keys = to_arrow(np.arange(cluster_count)).cast(TEXT)
    doc_terms = DocTermCounts(*matrices.get_csr_structure(counts), counts.data.astype(np.uint32))
    return dataclasses.replace(block, keys=keys, doc_terms=doc_terms, sequences=None)


@dataclasses.dataclass(frozen=True)
class Vectorizer:
    settings: TermSettings
    encoder: Encoder

    def make_block(self, texts: pa.Array, are_lists: bool | None) -> DocumentBlock:
        """Tokenize one slice of texts, and keep only the encoder's terms."""
        if self.encoder.weight_transformer.weighting.needs_sizes:  # The weights depend on unselected terms too.
            analyzer = Analyzer(self.settings.adapt_to_input(are_lists))
            return _build_block(analyzer, texts).restrict_to_vocabulary(self.encoder.keys)
        return self._lookups.call_with_analyzer(_build_block, texts, are_lists)

    def iter_blocks(self, texts: Any) -> Iterator[DocumentBlock]:
        column, are_lists = to_text_array(texts)
        return (self.make_block(column[rows], are_lists) for rows in slice_texts(column))

    def transform(self, texts: Any) -> SparseMatrix:
        parts = [self.encoder.encode_as_matrix(block) for block in self.iter_blocks(texts)]
        return matrices.stack_rows(parts or [matrices.make_sparse((0, self.encoder.width))])

    @functools.cached_property
    def _lookups(self) -> AnalyzerPool[FeatureLookup]:
        return AnalyzerPool(self.settings, functools.partial(FeatureLookup, keys=self.encoder.keys))

    def get_feature_names(self) -> list[str]:
        """Return the term or component names. A character n-gram has a prefix, since a word can have the same text."""
        if self.encoder.projection:
            return [f"{self.encoder.projection}{column}" for column in range(self.encoder.width)]
        terms = zip(get_terms(self.encoder.keys).to_pylist(), is_char_ngram(self.encoder.keys), strict=True)
        return [f"char:{term}" if is_ngram else term for term, is_ngram in terms]


def _build_block(analyzer: Analyzer, texts: pa.Array) -> DocumentBlock:
    term_ids = analyzer.encode_terms(texts)
    doc_terms = count_document_terms(term_ids, analyzer)
    labels = Labels.make_unlabelled(len(texts))
    return DocumentBlock(analyzer.get_term_keys(), doc_terms, labels, _NO_STATS, sequences=term_ids)


def to_text_array(texts: Any) -> tuple[pa.Array, bool | None]:
    """Return a list, Series or array as strings, and whether it held token lists (None if all values are null)."""
    if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
        return to_strings(texts), False
    column = to_text_column(texts)
    if column.null_count == len(column):
        return to_cells(column), None
    return (strip_list_end(to_cells(column)), True) if is_list(column.type) else (to_cells(column), False)


def to_text_column(texts: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(texts, str | bytes) or len(getattr(texts, "shape", ())) > 1:
        raise UserError("Pass the texts as one list or column, such as [text] or frame['text'].")
    return to_column(texts)
