"""Plans a sample of a large corpus's texts, from which candidate features are selected.

It depends only on the texts, their labels and the seed. Sizes count each distinct text once, so that the sample of a
corpus with many copies covers as many different texts.
"""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from fs_spark.counting.sampling import to_sample_cutoff
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.utils.arrays import I64, U64, Utf8Buffers, enumerate_groups, to_numpy
from fs_spark.utils.grouping import hash_strings

SAMPLE_BYTES = 24 << 20  # Small classes add up to half as much again.
MIN_SAMPLE_TEXTS = 3_000
_MAX_FRACTION = 1 / 2  # A larger sample would save little time.
_MIN_TEXTS_PER_CLASS = 20
_SKETCH_SIZE = 128  # per class


class ClassSketch(NamedTuple):
    """Each class's distinct texts of lowest priority, sorted. They estimate its size (Bar-Yossef et al. 2002)."""

    class_hashes: U64
    priorities: U64
    sizes: I64  # in bytes
    stats: CorpusStats  # of all the documents

    @classmethod
    def from_batch(cls, batch: DocumentBatch, priorities: U64) -> "ClassSketch":
        rows, class_hashes = _list_memberships(batch.labels)
        sizes = np.diff(Utf8Buffers.from_arrow(batch.texts).offsets)
        return cls(class_hashes, priorities[rows], sizes[rows], batch.compute_stats())._truncate()

    def merge(self, other: "ClassSketch") -> "ClassSketch":
        class_hashes = np.concatenate([self.class_hashes, other.class_hashes])
        priorities = np.concatenate([self.priorities, other.priorities])
        sizes = np.concatenate([self.sizes, other.sizes])
        return ClassSketch(class_hashes, priorities, sizes, self.stats + other.stats)._truncate()

    def _truncate(self) -> "ClassSketch":
        rows = np.lexsort((self.sizes, self.priorities, self.class_hashes))
        class_hashes, priorities = self.class_hashes[rows], self.priorities[rows]
        is_distinct = np.ones(len(rows), bool)
        is_distinct[1:] = (class_hashes[1:] != class_hashes[:-1]) | (priorities[1:] != priorities[:-1])
        _, text_counts = np.unique(class_hashes[is_distinct], return_counts=True)
        rows = rows[is_distinct][enumerate_groups(text_counts) < _SKETCH_SIZE]
        return ClassSketch(self.class_hashes[rows], self.priorities[rows], self.sizes[rows], self.stats)


class SamplePlan(NamedTuple):
    """A text is in the sample if its priority is at most the cutoff of one of its classes."""

    class_hashes: U64  # sorted
    class_cutoffs: U64
    uniform_cutoff: int  # No class has a lower one, so the texts up to it are a uniform sample.

    @classmethod
    def from_sketch(cls, sketch: ClassSketch) -> "SamplePlan | None":
        """Return None if the corpus is small enough to be counted whole."""
        class_hashes, starts, text_counts = np.unique(sketch.class_hashes, return_index=True, return_counts=True)
        last_priorities = sketch.priorities[starts + text_counts - 1]
        sketched_fractions = np.where(text_counts < _SKETCH_SIZE, 1.0, last_priorities / 2.0**64)
        class_bytes = (np.add.reduceat(sketch.sizes, starts) + 1) / sketched_fractions
        labels_per_document = max(sketch.stats.classes.total() / sketch.stats.documents, 1)
        fraction = labels_per_document * max(
            SAMPLE_BYTES / class_bytes.sum(), MIN_SAMPLE_TEXTS / (text_counts / sketched_fractions).sum()
        )
        if fraction > _MAX_FRACTION:
            return None
        class_fractions = np.maximum(SAMPLE_BYTES / (2 * len(class_bytes)) / class_bytes, fraction)
        cutoffs = np.array(list(map(to_sample_cutoff, class_fractions.tolist())), np.uint64)
        min_cutoffs = sketch.priorities[starts + np.minimum(text_counts, _MIN_TEXTS_PER_CLASS) - 1]
        return cls(class_hashes, np.maximum(cutoffs, min_cutoffs), to_sample_cutoff(fraction))

    def find_rows(self, labels: Labels, priorities: U64) -> I64:
        rows, class_hashes = _list_memberships(labels)
        is_sampled = priorities <= self.uniform_cutoff
        cutoffs = self.class_cutoffs.take(self.class_hashes.searchsorted(class_hashes), mode="clip")
        is_sampled[rows[priorities[rows] <= cutoffs]] = True
        return np.flatnonzero(is_sampled)


def _list_memberships(labels: Labels) -> tuple[I64, U64]:
    """Return the row and the class's hash for each label of each document."""
    label_lists = labels.to_arrow(as_lists=True)
    return to_numpy(pc.list_parent_indices(label_lists)), hash_strings(label_lists.flatten())
