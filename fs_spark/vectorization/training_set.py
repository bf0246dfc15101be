"""The inputs of every estimator: `TrainingSet` and `FitContext`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from fs_spark.counting.corpus import TokenizedCorpus
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.packed_counts import persist_blocks
from fs_spark.counting.passes import CorpusSize, collect_counts
from fs_spark.counting.sampling import sample_documents
from fs_spark.engine import Dataset
from fs_spark.utils.arrays import I64, take_rows

Parameters = Mapping[str, NDArray[Any]]  # plain arrays, so that they are stored without pickle
_BYTES_PER_ENTRY = 8


@dataclasses.dataclass(frozen=True)
class FitContext:
    """The seed, callbacks and resources of a fit."""

    seed: int = 0
    add_note: Callable[[str], None] = lambda _: None  # adds a note to the job's result
    stage: Callable[[str], AbstractContextManager[None]] = lambda _: nullcontext()  # names and times a stage
    word_vectors: Mapping[str, NDArray[Any]] | None = None  # from --word-vectors, by term key
    thread_count: int = 1  # for work on the driver
    svm_tolerance: float | None = None  # a looser tolerance, for a model that is only evaluated

    def make_silent(self) -> "FitContext":
        """Return a copy that reports no notes or stages, for an auxiliary fit."""
        return dataclasses.replace(self, add_note=FitContext.add_note, stage=FitContext.stage)


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """The training documents, restricted to the selected terms."""

    keys: pa.Array
    blocks: Dataset[DocumentBlock]  # persisted
    context: FitContext
    _counts_by_sums: dict[tuple[str, ...], CountBlock] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def from_corpus(cls, corpus: TokenizedCorpus, keys: pa.Array, context: FitContext) -> "TrainingSet":
        vocabulary = corpus.blocks.engine.broadcast(keys)
        return cls(keys, persist_blocks(corpus.restrict_to_vocabulary(keys), vocabulary), context)

    @functools.cached_property
    def size(self) -> CorpusSize:
        return CorpusSize.from_blocks(self.blocks)

    @property
    def classes(self) -> list[str]:
        return sorted(self.size.stats.classes)

    def count_terms(self, sums: tuple[str, ...]) -> CountBlock:
        if sums not in self._counts_by_sums:
            self._counts_by_sums[sums] = collect_counts(self.blocks, sums)
        return self._counts_by_sums[sums]

    def get_source(self) -> tuple["TrainingSet", I64 | None]:
        """Return the training set that stores the blocks, and this one's terms in its vocabulary, or None for all."""
        return self, None

    def take_term_subsets(self, subsets: Sequence[I64]) -> list["TrainingSet"]:
        """Return a training set for each subset of the terms. They share this one's blocks and counts."""
        sizes = self.blocks.map(lambda block: tuple(map(CorpusSize.from_block, block.iter_term_subsets(subsets)))).sum()
        training_sets: list[TrainingSet] = []
        for terms, size in zip(subsets, sizes, strict=True):
            blocks = self.blocks.map(functools.partial(DocumentBlock.take_terms, terms=terms))
            training_sets.append(_TermSubset(take_rows(self.keys, terms), blocks, self.context, self, terms, size))
        return training_sets

    def sample_documents(self, max_documents: int | None, estimator_name: str) -> DocumentBlock:
        document_count = self.size.stats.documents
        sample = sample_documents(
            self.blocks, document_count, max_documents or document_count, self.context.seed, self.keys
        )
        if len(sample) < document_count:
            self.context.add_note(f"{estimator_name} was fitted on a sample of {len(sample):,} documents.")
        return sample

    def prepare_for_iteration(self) -> "TrainingSet":
        size_bytes = _BYTES_PER_ENTRY * self.size.entry_count
        return dataclasses.replace(self, blocks=self.blocks.prepare_for_iteration(size_bytes))


@dataclasses.dataclass(frozen=True)
class _TermSubset(TrainingSet):
    source: TrainingSet
    term_ids: I64
    known_size: CorpusSize

    @functools.cached_property
    def size(self) -> CorpusSize:
        return self.known_size

    def count_terms(self, sums: tuple[str, ...]) -> CountBlock:
        return self.source.count_terms(sums).take_terms(self.term_ids)

    def get_source(self) -> tuple[TrainingSet, I64 | None]:
        return self.source, self.term_ids
