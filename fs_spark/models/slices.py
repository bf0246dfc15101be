"""The label counts of each value of --slice-by."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

from fs_spark.documents.labels import Labels
from fs_spark.documents.slices import validate_slice_count
from fs_spark.models.metrics import JointCounts, count_predictions, split_by_last_column


@dataclasses.dataclass(frozen=True)
class SliceCounts:
    """`+` merges the counts, and raises as soon as they have too many values."""

    by_value: Mapping[str, JointCounts] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_predictions(cls, slices: Labels | None, y_true: Labels, *predictions: Labels) -> "SliceCounts":
        if slices is None:
            return cls()
        return cls(split_by_last_column(count_predictions(y_true, *predictions, slices)))

    def __add__(self, other: "SliceCounts") -> "SliceCounts":
        merged = dict(self.by_value)
        for value, counts in other.by_value.items():
            merged[value] = merged[value] + counts if value in merged else counts
        validate_slice_count(len(merged))
        return SliceCounts(merged)

    def merge_spellings(self) -> dict[str, JointCounts]:
        """Merge values that differ only in case, as --where does, under the most frequent spelling. Largest first."""
        names: dict[str, str] = {}
        merged = defaultdict[str, JointCounts](JointCounts)
        for value in _sort_by_size(self.by_value):
            merged[names.setdefault(value.casefold(), value)].update(self.by_value[value])
        return {value: merged[value] for value in _sort_by_size(merged)}


def _sort_by_size(counts_by_value: Mapping[str, JointCounts]) -> list[str]:
    return sorted(counts_by_value, key=lambda value: (-counts_by_value[value].total(), value))
