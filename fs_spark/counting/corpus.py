"""The corpus types: `TextCorpus` before tokenization, and `TokenizedCorpus` after it."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.block_builder import build_blocks, hash_documents
from fs_spark.counting.count_block import order_sum_names
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.packed_counts import persist_blocks
from fs_spark.counting.passes import UnmergedCounts, count_terms_by_class
from fs_spark.counting.sampling import compute_sample_priorities
from fs_spark.counting.stratified_sample import SAMPLE_BYTES, ClassSketch, SamplePlan
from fs_spark.documents.batch import EXCLUDED_FOLD, DocumentBatch
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.readers.input_splits import InMemorySplit, InputSplit, materialize_split
from fs_spark.text.analyzer import slice_texts
from fs_spark.text.feature_lookup import FeatureLookup
from fs_spark.text.ngram_sketch import FrequentNgramAnalyzer, NgramCounter, add_counts, find_frequent_buckets
from fs_spark.text.settings import TermSettings
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, U8, U16, U64

CorpusValidator = Callable[[CorpusStats], None]  # raises UserError if the corpus is unusable
FoldAssigner = Callable[[U64, U8 | None], U8]  # maps text hashes and current folds to new folds

_HEAPS_EXPONENT = 0.6  # Heaps' law: the vocabulary grows as this power of the text size
_NGRAM_GROWTH = 16  # each kind of n-gram adds as many terms as multiplying the text size by this
_FREQUENT_NGRAM_SHARD_DIVISOR = 4
_TERMS_PER_SHARD = 100_000
_MAX_SHARDS = 4_000


@dataclasses.dataclass(frozen=True)
class TextCorpus:
    """Untokenized texts, with one input split per task."""

    splits: Dataset[InputSplit]
    settings: TermSettings
    size_bytes: int  # approximate
    can_reread: bool  # true for files; a DataFrame may be slow to recompute, or return other rows
    partitions: int | None  # --partitions
    validate_classes: CorpusValidator
    has_label_lists: bool | None  # whether labels are written as lists; None if the corpus has no labels
    label_type: str = "str"

    def tokenize_corpus(
        self, persist: bool = False, with_sequences: bool = False, with_hashes: bool = False, with_sizes: bool = False
    ) -> "TokenizedCorpus":
        """Return the tokenized corpus. Set `persist` if it will be used in several passes.

        `with_sequences` stores each document's terms in order, `with_hashes` its text hash, and `with_sizes` its
        length and maximum count, which remain after terms are dropped.
        """
        settings = self.settings
        tokenize = functools.partial(
            build_blocks, settings=settings, with_hashes=with_hashes, with_sequences=with_sequences
        )
        shard_count = self.choose_shard_count(settings)
        is_persisting_faster = persist and self.size_bytes < thresholds.MIN_SKETCHED_BYTES
        if settings.terms_per_position > 1 and not (with_sizes or is_persisting_faster):
            splits = self.persist_texts().splits if persist and not self.can_reread else self.splits
            blocks = splits.flat_map(tokenize)
            return _LazyTokenizedCorpus(
                blocks, shard_count, self.validate_classes, splits, tokenize, settings, self.size_bytes
            )
        with self.splits.engine.track_stage("Tokenizing") if persist else contextlib.nullcontext():
            blocks = self.splits.flat_map(tokenize)
            return TokenizedCorpus(persist_blocks(blocks) if persist else blocks, shard_count, self.validate_classes)

    def count_terms(self, sums: Sequence[str], has_groups: bool, record_texts: bool) -> UnmergedCounts:
        with_counts = len(order_sum_names(sums)) > 1
        tokenize = functools.partial(
            build_blocks, settings=self.settings, with_hashes=record_texts, with_counts=with_counts
        )
        shard_count = self.choose_shard_count(self.settings)
        if has_groups and not self.partitions:  # Small groups share few counts, so the counts grow linearly.
            shard_count = max(shard_count, min(self.size_bytes // thresholds.BYTES_PER_SHARD, _MAX_SHARDS))
        return UnmergedCounts(count_terms_by_class(self.splits.flat_map(tokenize), sums, record_texts), shard_count)

    def persist_texts(self) -> "TextCorpus":
        return dataclasses.replace(self, splits=self.splits.flat_map(materialize_split).persist(), can_reread=True)

    def prepare_for_iteration(self) -> "TextCorpus":
        """Persist a small corpus on the driver, where short passes are fastest."""
        if self.size_bytes >= thresholds.MIN_SKETCHED_BYTES:
            return self
        return dataclasses.replace(
            self, splits=self.splits.flat_map(materialize_split).persist_on_driver(), can_reread=True
        )

    def choose_shard_count(self, settings: TermSettings) -> int:
        return self.partitions or _estimate_shard_count(self.size_bytes, settings, self.splits.engine.core_count)


@dataclasses.dataclass(frozen=True)
class TokenizedCorpus:
    blocks: Dataset[DocumentBlock]  # Each block has its own vocabulary.
    shard_count: int
    validate_classes: CorpusValidator

    def get_validator(self, needs_labels: bool) -> CorpusValidator:
        return self.validate_classes if needs_labels else CorpusStats.validate_documents

    def count_split_sizes(self) -> tuple[CorpusStats, I64]:
        """Return the statistics of all the documents, and the size of each fold of --split-col."""
        return self.blocks.map(lambda block: (block.stats, _count_split_sizes(block.folds))).sum()

    def select_split(self, held_out: bool, fold: int) -> "TokenizedCorpus":
        """Return the documents in `fold` if `held_out`, and otherwise those outside it."""
        return dataclasses.replace(self, blocks=self.blocks.map(lambda block: block.select_split(held_out, fold)))

    def assign_folds(self, assigner: FoldAssigner) -> "TokenizedCorpus":
        def assign_block(block: DocumentBlock) -> DocumentBlock:
            return dataclasses.replace(block, folds=assigner(block.get_text_hashes(), block.folds))

        return dataclasses.replace(self, blocks=self.blocks.map(assign_block))

    def get_hashes_and_labels(self) -> Dataset[tuple[U64, Labels]]:
        return self.blocks.map(lambda block: (block.get_text_hashes(), block.labels))

    def sketch_ngrams(self) -> "NgramSketch | None":
        """Count the n-grams approximately, or return None if dropping the rare ones would not save time."""
        return None

    def draw_sample(self, seed: int) -> "TextSample | None":
        """Tokenize and persist a sample of the texts, or return None if that would not save time."""
        return None

    def persist_terms(self, keys: pa.Array) -> "TokenizedCorpus":
        """Return the corpus with only the terms `keys`, persisted."""
        engine = self.blocks.engine
        blocks = persist_blocks(self.restrict_to_vocabulary(keys, thresholds.MAX_BLOCK_ENTRIES), engine.broadcast(keys))
        shard_count = min(self.shard_count, 1 + len(keys) // _TERMS_PER_SHARD)
        return TokenizedCorpus(blocks, shard_count, self.validate_classes)

    def restrict_to_vocabulary(self, keys: pa.Array, max_entries: int | None = None) -> Dataset[DocumentBlock]:
        """Return the blocks with only the terms `keys`, numbered in that order."""
        vocabulary = self.blocks.engine.broadcast(keys)
        entry_limit = max_entries or thresholds.MAX_WEIGHTED_BLOCK_ENTRIES
        blocks = self.blocks.map(lambda block: block.restrict_to_vocabulary(vocabulary.value))
        return blocks.flat_map(lambda block: block.split_by_entries(entry_limit))


class TextSample(NamedTuple):
    corpus: TokenizedCorpus
    uniform_cutoff: int  # It has every text up to this priority, and more of those of small classes.
    stats: CorpusStats  # of the whole corpus

    def select_split(self, held_out: bool, fold: int) -> "TextSample":
        return self._replace(corpus=self.corpus.select_split(held_out, fold))


@dataclasses.dataclass(frozen=True)
class _LazyTokenizedCorpus(TokenizedCorpus):
    """A corpus that is tokenized again in each pass, because its n-grams are many times the size of its text."""

    splits: Dataset[InputSplit]
    tokenize: Callable[..., Iterator[DocumentBlock]]
    settings: TermSettings
    size_bytes: int

    def sketch_ngrams(self) -> "NgramSketch | None":
        if self.size_bytes < thresholds.MIN_SKETCHED_BYTES:
            return None
        counts = self.splits.map(functools.partial(_count_ngrams, settings=self.settings)).reduce(add_counts)
        return NgramSketch(self, counts)

    def draw_sample(self, seed: int) -> TextSample | None:
        if self.size_bytes < thresholds.MIN_SKETCHED_BYTES:
            return None
        settings = self.settings

        def compute_priorities(batch: DocumentBatch) -> U64:
            return compute_sample_priorities(hash_documents(batch.texts, settings), seed)

        batches = self.splits.flat_map(lambda split: split.read())
        sketches = batches.map(lambda batch: ClassSketch.from_batch(batch, compute_priorities(batch)))
        sketch = sketches.reduce(ClassSketch.merge)
        self.validate_classes(sketch.stats)
        if (plan := SamplePlan.from_sketch(sketch)) is None:
            return None
        sample = self._map_batches(lambda batch: batch.take(plan.find_rows(batch.labels, compute_priorities(batch))))
        shard_count = min(
            self.shard_count, _estimate_shard_count(SAMPLE_BYTES, settings, self.blocks.engine.core_count)
        )
        corpus = TokenizedCorpus(persist_blocks(sample.blocks), shard_count, CorpusStats.validate_documents)
        return TextSample(corpus, plan.uniform_cutoff, sketch.stats)

    def count_split_sizes(self) -> tuple[CorpusStats, I64]:
        batches = self.splits.flat_map(lambda split: split.read())
        return batches.map(lambda batch: (batch.compute_stats(), _count_split_sizes(batch.folds))).sum()

    def select_split(self, held_out: bool, fold: int) -> TokenizedCorpus:
        return self._map_batches(lambda batch: batch.select_split(held_out, fold))

    def assign_folds(self, assigner: FoldAssigner) -> TokenizedCorpus:
        settings = self.settings
        return self._map_batches(
            lambda batch: dataclasses.replace(batch, folds=assigner(hash_documents(batch.texts, settings), batch.folds))
        )

    def get_hashes_and_labels(self) -> Dataset[tuple[U64, Labels]]:
        settings = self.settings
        batches = self.splits.flat_map(lambda split: split.read())
        return batches.map(lambda batch: (hash_documents(batch.texts, settings), batch.labels))

    def _map_batches(self, transform: Callable[[DocumentBatch], DocumentBatch]) -> TokenizedCorpus:
        splits: Dataset[InputSplit] = self.splits.map(lambda split: InMemorySplit(map(transform, split.read())))
        return dataclasses.replace(self, blocks=splits.flat_map(self.tokenize), splits=splits)

    def restrict_to_vocabulary(self, keys: pa.Array, max_entries: int | None = None) -> Dataset[DocumentBlock]:
        vocabulary = self.blocks.engine.broadcast(keys)
        tokenize = functools.partial(self.tokenize, max_entries=max_entries or thresholds.MAX_WEIGHTED_BLOCK_ENTRIES)
        return self.splits.flat_map(
            lambda split: tokenize(split, analyzer=functools.partial(FeatureLookup, keys=vocabulary.value))
        )


@dataclasses.dataclass(frozen=True)
class NgramSketch:
    corpus: _LazyTokenizedCorpus
    counts: U16

    @property
    def is_persisted(self) -> bool:
        """Persisting the frequent n-grams saves a tokenization, but takes about six times the text's size on disk."""
        return self.corpus.size_bytes <= thresholds.MAX_PERSISTED_NGRAM_BYTES

    def drop_rare_ngrams(self, min_df: int) -> TokenizedCorpus:
        """Keep every n-gram that is in at least `min_df` documents, and a few false positives."""
        corpus = self.corpus
        tokenize = corpus.tokenize
        frequent_buckets = corpus.blocks.engine.broadcast(find_frequent_buckets(self.counts, min_df))
        blocks = corpus.splits.flat_map(
            lambda split: tokenize(
                split, analyzer=functools.partial(FrequentNgramAnalyzer, frequent_buckets=frequent_buckets.value)
            )
        )
        min_shards = min(corpus.shard_count, blocks.engine.core_count)
        shard_count = max(corpus.shard_count // _FREQUENT_NGRAM_SHARD_DIVISOR, min_shards)
        blocks = persist_blocks(blocks) if self.is_persisted else blocks
        return TokenizedCorpus(blocks, shard_count, corpus.validate_classes)


def _count_split_sizes(folds: U8 | None) -> I64:
    return np.bincount(np.zeros(0, np.uint8) if folds is None else folds, minlength=EXCLUDED_FOLD + 1)


def _count_ngrams(split: InputSplit, settings: TermSettings) -> U16:
    counter = NgramCounter(settings)
    for documents in split.read():
        for rows in slice_texts(documents.texts):
            counter.encode_terms(documents.texts[rows])
    return counter.counts


def _estimate_shard_count(size_bytes: int, settings: TermSettings, core_count: int) -> int:
    max_ngram_length = max(bounds[1] for bounds in (settings.word_ngrams, settings.options.char_ngrams) if bounds)
    if max_ngram_length != 1:
        size_bytes *= _NGRAM_GROWTH * settings.terms_per_position
    required_shards = math.pow(size_bytes / thresholds.BYTES_PER_SHARD, _HEAPS_EXPONENT)
    shards_per_core = max(1, round(required_shards / core_count))
    return min(shards_per_core * core_count, 1 + size_bytes // thresholds.MIN_BYTES_PER_SHARD, _MAX_SHARDS)
