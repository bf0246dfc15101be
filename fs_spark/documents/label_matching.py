"""Matches an input's labels to a model's classes."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence

from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats, normalize_label, validate_spellings
from fs_spark.utils.errors import UserError, format_list


@dataclasses.dataclass(frozen=True)
class LabelMatcher:
    """Replaces a label by the class that differs from it only in case, final periods or trailing zeros."""

    classes: Sequence[str]
    label_case: str | None  # the --label-case that the input is read with

    def match_label(self, label: str) -> str:
        """Return the class of `label`, or `label` itself if it has none."""
        matches = [] if self.label_case == "keep" else self._classes_by_key.get(normalize_label(label), [])
        if len(matches) > 1 and (self.label_case == "lower" or label not in matches):
            raise UserError(
                f'The label "{label}" matches {len(matches)} classes of the model ({format_list(matches)}); expected '
                "one. Match labels exactly with --label-case keep."
            )
        return matches[0] if len(matches) == 1 else label

    def match_labels(self, labels: Labels) -> Labels:
        return Labels(labels.codes, [tuple(sorted(set(map(self.match_label, names)))) for names in labels.sets])

    def match_documents(self, documents: DocumentBatch) -> DocumentBatch:
        return dataclasses.replace(documents, labels=self.match_labels(documents.labels))

    def validate_spellings(self, stats: CorpusStats) -> None:
        """Reject two spellings of a label that is not a class, since macro-F1 would count them as two."""
        if self.label_case != "keep":
            validate_spellings(stats.classes.keys() - set(self.classes))

    def add_classes(self, classes: Sequence[str]) -> "LabelMatcher":
        """Return a matcher that also has those of another model's `classes` that match none of this one's."""
        return LabelMatcher(sorted({*self.classes, *map(self.match_label, classes)}), self.label_case)

    @functools.cached_property
    def _classes_by_key(self) -> dict[str, list[str]]:
        classes_by_key = defaultdict[str, list[str]](list)
        for name in self.classes:
            classes_by_key[normalize_label(name)].append(name)
        return dict(classes_by_key)
