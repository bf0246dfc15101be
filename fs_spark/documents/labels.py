"""The labels of a batch of documents."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fs_spark.documents.stats import CorpusStats
from fs_spark.utils.arrays import I64, U32, BoolArray, take_rows, to_arrow, to_lists, to_offsets, to_strings

MAX_LABEL_LENGTH = 200


class Labels(NamedTuple):
    """Document i has the labels sets[codes[i]]."""

    codes: U32
    sets: Sequence[tuple[str, ...]]

    @classmethod
    def from_indices(cls, classes: Sequence[str], indices: NDArray[Any]) -> "Labels":
        return cls(indices.astype(np.uint32), [(label,) for label in classes])

    @classmethod
    def make_unlabelled(cls, count: int) -> "Labels":
        return cls(np.zeros(count, np.uint32), [()])

    @classmethod
    def concatenate(cls, parts: Sequence["Labels"]) -> "Labels":
        code_by_set: dict[tuple[str, ...], int] = {}
        codes = [
            np.array([code_by_set.setdefault(labels, len(code_by_set)) for labels in part.sets], np.uint32)[part.codes]
            for part in parts
        ]
        return cls(np.concatenate(codes), list(code_by_set))

    def take(self, rows: NDArray[Any] | slice) -> "Labels":
        return Labels(self.codes[rows], self.sets)

    def mask_rows(self, is_masked: BoolArray) -> "Labels":
        """Return a copy in which the documents in `is_masked` have no labels."""
        return Labels(np.where(is_masked, len(self.sets), self.codes).astype(np.uint32), [*self.sets, ()])

    def count_per_document(self) -> U32:
        return np.array([len(labels) for labels in self.sets], np.uint32)[self.codes]

    def count_classes(self) -> Counter[str]:
        class_counts = Counter[str]()
        for labels, count in zip(self.sets, np.bincount(self.codes, minlength=len(self.sets)).tolist(), strict=True):
            for label in labels if count else ():
                class_counts[label] += count
        return class_counts

    def to_class_indices(self, classes: Sequence[str]) -> I64:
        """Return the index of each document's first label that is in `classes`, or 0 if it has none."""
        class_index = {label: index for index, label in enumerate(classes)}
        set_indices = [
            next((class_index[label] for label in labels if label in class_index), 0) for labels in self.sets
        ]
        return np.array(set_indices, np.int64)[self.codes]

    def to_indicators(self, classes: Sequence[str]) -> BoolArray:
        """Return the indicator matrix, of shape (documents, classes)."""
        class_index = {label: index for index, label in enumerate(classes)}
        indicators = np.zeros((len(self.codes), len(classes)), bool)
        for position in range(max(map(len, self.sets), default=0)):
            set_indices = [
                class_index.get(labels[position], -1) if position < len(labels) else -1 for labels in self.sets
            ]
            columns = np.array(set_indices)[self.codes]
            indicators[columns >= 0, columns[columns >= 0]] = True
        return indicators

    def get_sort_keys(self) -> I64:
        """Return an integer for each document that sorts as its labels do."""
        return np.argsort(sorted(range(len(self.sets)), key=self.sets.__getitem__))[self.codes]

    def compute_stats(self) -> CorpusStats:
        multi_labelled = int(np.count_nonzero(self.count_per_document() > 1))
        return CorpusStats(len(self.codes), self.count_classes(), multi_labelled=multi_labelled)

    def to_arrow(self, as_lists: bool) -> pa.Array:
        if as_lists:
            values = to_strings(label for labels in self.sets for label in labels)
            offsets = to_offsets(np.array([len(labels) for labels in self.sets], int))
            return take_rows(to_lists(offsets, values), self.codes)
        cells = take_rows(to_strings(map("|".join, self.sets)), self.codes)
        return pc.if_else(to_arrow(self.count_per_document() > 0), cells, pa.nulls(len(cells), cells.type))
