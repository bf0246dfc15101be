"""Cross-validation folds: by text hash, by --split-col, and on the sample that train uses for its estimate."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fs_spark.counting.corpus import FoldAssigner, TextSample, TokenizedCorpus
from fs_spark.counting.sampling import collect_sample, compute_sample_priorities, find_sample_cutoff
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.counting.stratified_sample import MIN_SAMPLE_TEXTS
from fs_spark.documents.batch import DEV_FOLD, EXCLUDED_FOLD, TEST_FOLD, TRAIN_FOLD
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset, make_local_dataset
from fs_spark.models.folds import assign_stratified_folds
from fs_spark.utils.arrays import I64, U8, U64
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.training_set import TrainingSet

MAX_STRATIFIED_DOCUMENTS = 500_000
_MAX_SAMPLE_TEXTS = 40_000
_MAX_SAMPLE_ENTRIES = 1_200_000
_MAX_SAMPLE_WORK = 40_000_000  # entries x classes
_MIN_FOLDS, _MAX_FOLDS = 3, 10
_DOCUMENTS_PER_FOLD = 2_000
_MIN_HELD_OUT_DOCUMENTS = 1_000
_MAX_TESTED_COPIES, _MAX_TESTED_COPY_FRACTION = 5, 0.005
_MIN_TEXTS_PER_FOLD = 10


class Folds(NamedTuple):
    """Folds are numbered from 1. Documents in fold 0 are used only for training."""

    test_folds: Sequence[int]
    assigner: FoldAssigner
    untested_count: int = 0  # the copies of frequent texts, which are in fold 0

    @classmethod
    def from_corpus(cls, corpus: TokenizedCorpus, fold_count: int, seed: int, document_count: int) -> "Folds":
        hashes_and_labels = corpus.get_hashes_and_labels()
        if document_count > MAX_STRATIFIED_DOCUMENTS:
            folds = cls._from_many_hashes(hashes_and_labels.map(operator.itemgetter(0)), fold_count, seed)
        else:
            hashes, labels = zip(*hashes_and_labels.collect(), strict=True)
            folds = cls.from_hashes(np.concatenate(hashes), Labels.concatenate(labels), fold_count, seed)
        text_count = len(folds.test_folds)
        if text_count < fold_count:
            raise UserError(f"There are only {text_count} different texts, which is too few for {fold_count} folds.")
        return folds

    @classmethod
    def _from_many_hashes(cls, hashes: Dataset[U64], fold_count: int, seed: int) -> "Folds":
        """Return folds that depend on each text's hash alone, so that the driver needs only the frequent hashes."""
        hashes = hashes.persist()
        # A text that is frequent in the corpus is frequent in some block.
        candidates = hashes.map(_find_frequent_hashes).reduce(np.union1d)

        def count_block(block_hashes: U64) -> tuple[I64, I64]:
            sorted_hashes = np.sort(block_hashes)
            copy_counts = sorted_hashes.searchsorted(candidates, "right") - sorted_hashes.searchsorted(candidates)
            return copy_counts, np.bincount(_hash_to_folds(block_hashes, fold_count, seed), minlength=fold_count + 1)

        copy_counts, fold_sizes = hashes.map(count_block).sum()
        hashes.unpersist()
        is_frequent = copy_counts > _MAX_TESTED_COPY_FRACTION * fold_sizes.sum()
        frequent_folds = _hash_to_folds(candidates[is_frequent], fold_count, seed)
        tested_sizes = fold_sizes - np.bincount(frequent_folds, copy_counts[is_frequent], fold_count + 1)
        if tested_sizes[1:].min() < _MIN_TEXTS_PER_FOLD:
            is_frequent[:] = False
        assigner = functools.partial(_assign_by_hash, candidates[is_frequent], fold_count, seed)
        return cls(np.flatnonzero(fold_sizes).tolist(), assigner, int(copy_counts[is_frequent].sum()))

    @classmethod
    def from_hashes(cls, hashes: U64, labels: Labels, fold_count: int, seed: int) -> "Folds":
        """Return `fold_count` stratified folds, or one for each distinct text if there are fewer.

        A text with very many copies is only trained on, since its one prediction would otherwise dominate every metric.
        """
        distinct_hashes, first_rows, text_indices, copy_counts = np.unique(
            hashes, return_index=True, return_inverse=True, return_counts=True
        )
        is_frequent = copy_counts > max(_MAX_TESTED_COPIES, _MAX_TESTED_COPY_FRACTION * len(hashes))
        if np.count_nonzero(~is_frequent) < _MIN_TEXTS_PER_FOLD * fold_count:
            is_frequent[:] = False
        rows = np.flatnonzero(~is_frequent[text_indices])
        folds = np.zeros(len(hashes), np.uint8)
        folds[rows] = assign_stratified_folds(hashes[rows], labels.take(rows), fold_count, seed) + 1
        assigner = functools.partial(_look_up_folds, distinct_hashes, folds[first_rows])
        return cls(range(1, int(folds.max()) + 1), assigner, len(hashes) - len(rows))

    @classmethod
    def from_split(cls, split: int, seen_texts: SeenTexts) -> "Folds":
        """Return one tested fold: the documents of this fold of --split-col, except those whose texts were seen."""
        return cls([1], functools.partial(_assign_by_split, split, seen_texts))

    def apply(self, corpus: TokenizedCorpus) -> TokenizedCorpus:
        broadcast = corpus.blocks.engine.broadcast(self.assigner)
        return corpus.assign_folds(lambda hashes, splits: broadcast.value(hashes, splits))


def _find_frequent_hashes(hashes: U64) -> U64:
    distinct_hashes, copy_counts = np.unique(hashes, return_counts=True)
    return np.asarray(distinct_hashes[copy_counts > _MAX_TESTED_COPY_FRACTION * len(hashes)])


def _hash_to_folds(hashes: U64, fold_count: int, seed: int) -> U8:
    # Samples are ranges of priorities, so the folds use the middle bits.
    return ((compute_sample_priorities(hashes, seed) >> np.uint64(16) & 0xFFFFFF) % fold_count + 1).astype(np.uint8)


def _assign_by_hash(untested_hashes: U64, fold_count: int, seed: int, hashes: U64, _: U8 | None) -> U8:
    return _hash_to_folds(hashes, fold_count, seed) * ~np.isin(hashes, untested_hashes)


def _look_up_folds(known_hashes: U64, folds: U8, hashes: U64, _: U8 | None) -> U8:
    return folds[known_hashes.searchsorted(hashes)]


def _assign_by_split(split: int, seen_texts: SeenTexts, hashes: U64, splits: U8 | None) -> U8:
    folds = np.full(len(hashes), EXCLUDED_FOLD, np.uint8)
    if splits is not None:
        folds[splits == TRAIN_FOLD] = 0
        folds[(splits == split) & ~seen_texts.contains(hashes)] = 1
    return folds


def list_held_out_splits(corpus: TokenizedCorpus, split_col: str) -> tuple[CorpusStats, dict[int, int]]:
    """Return the corpus's statistics, and the size of each held-out fold of --split-col that exists, test first."""
    stats, sizes = corpus.count_split_sizes()
    stats.validate_documents()
    if sizes[TRAIN_FOLD] in (0, stats.documents):
        raise UserError(f"--split-col {split_col} marks no document as {'test' if sizes[TRAIN_FOLD] else 'train'}.")
    return stats, {split: int(sizes[split]) for split in (TEST_FOLD, DEV_FOLD) if sizes[split]}


def validate_two_classes(stats: CorpusStats) -> None:
    if len(stats.classes) < 2:
        raise UserError("A fold's training documents have only one class; expected at least 2. Add documents.")


def collect_holdout_sample(
    training_set: TrainingSet, corpus: TokenizedCorpus | TextSample | None, seed: int
) -> tuple[TokenizedCorpus, Folds]:
    """Return a sample of the training documents in this process, and its folds, with as few test folds as needed.

    It has all the terms of `corpus`, so that features can be selected without the held-out labels. With None, it has
    only the training set's.
    """
    stats, entry_count = training_set.size
    max_entries = min(_MAX_SAMPLE_ENTRIES, _MAX_SAMPLE_WORK // len(stats.classes))
    text_count = max_entries * stats.documents // max(entry_count, 1)
    text_count = int(np.clip(text_count, MIN_SAMPLE_TEXTS, _MAX_SAMPLE_TEXTS))
    cutoff = find_sample_cutoff(training_set.blocks, text_count, seed) if stats.documents > text_count else None

    def mark_sampled(hashes: U64, _: U8 | None) -> U8:
        assert cutoff is not None
        return np.less_equal(compute_sample_priorities(hashes, seed), cutoff).view(np.uint8)

    if corpus is None:
        blocks = training_set.blocks
    elif isinstance(corpus, TextSample):
        blocks = corpus.corpus.blocks
        cutoff = min(cutoff or corpus.uniform_cutoff, corpus.uniform_cutoff)
    elif cutoff is None:
        blocks = corpus.blocks
    else:  # A large corpus then tokenizes only the sample.
        blocks = corpus.assign_folds(mark_sampled).select_split(held_out=True, fold=1).blocks
    block = collect_sample(blocks, cutoff, seed, training_set.keys if corpus is None else None)
    sample = TokenizedCorpus(make_local_dataset(block), 1, validate_two_classes)

    fold_count = int(np.clip(len(block) // _DOCUMENTS_PER_FOLD, _MIN_FOLDS, _MAX_FOLDS))
    folds = Folds.from_hashes(block.get_text_hashes(), block.labels, fold_count, seed)
    test_fold_count = math.ceil(_MIN_HELD_OUT_DOCUMENTS * fold_count / len(block))
    return sample, folds._replace(test_folds=folds.test_folds[:test_fold_count])
