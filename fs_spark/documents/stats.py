"""Row counts and label validation. The counts are returned with the data: accumulators count a retried task twice."""

import dataclasses
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from fs_spark.documents.cells import NUMBER, strip_trailing_zeros
from fs_spark.utils.errors import UserError, format_list

MAX_CLASSES, MAX_GROUP_CLASS_PAIRS = 20_000, 200_000
GROUP_SEPARATOR = "\x1e"  # With --group-by, it separates the group from the label.
_MAX_FRACTIONAL_LABELS = 10  # Ratings in half points have this many.
# The joined labels needed to infer each separator. Class names such as "science fiction" often contain the last five.
_MIN_JOINED_LABELS = dict.fromkeys(",;|，；、", 1) | dict.fromkeys("/+&# ", 3)
WHERE_REASON = "excluded by --where"
NO_FEATURE_REASON = "no feature"
_ID_ADVICE = "so they look like ids or free text. Choose the column of classes with --label-col, or use --no-labels."


def normalize_label(label: str) -> str:
    """Strip case, final periods and trailing zeros. Labels with the same result are probably one class."""
    return strip_trailing_zeros(label.lower().rstrip(".。") or label)


def validate_spellings(labels: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        if (first_spelling := spellings.setdefault(normalize_label(label), label)) != label:
            raise UserError(
                f'The labels "{first_spelling}" and "{label}" differ only in case, a full stop or trailing zeros. '
                "Merge them with --label-case lower, or keep both with --label-case keep."
            )


def find_class_index(label: str, classes: Sequence[str], option: str) -> int:
    """Return the index of `label` in `classes`, by exact match or else after `normalize_label`."""
    for class_names in (list(classes), list(map(normalize_label, classes))):
        for name in (label, normalize_label(label)):
            if name in class_names:
                return class_names.index(name)
    raise UserError(f'{option} names the class "{label}", which no document has (found: {format_list(classes)}).')


@dataclasses.dataclass(frozen=True)
class CorpusStats:
    documents: int = 0
    classes: Counter[str] = dataclasses.field(default_factory=Counter)
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)  # rows and files that are not documents
    flagged: Counter[str] = dataclasses.field(default_factory=Counter)  # documents with a warning, by reason
    multi_labelled: int = 0
    # For each class, the spreadsheet or CSV rows whose text is empty or only a number. It is not stored.
    wordless: Counter[str] = dataclasses.field(default_factory=Counter)

    def __add__(self, other: "CorpusStats") -> "CorpusStats":
        total = CorpusStats(
            self.documents + other.documents,
            self.classes + other.classes,
            self.dropped + other.dropped,
            self.flagged + other.flagged,
            self.multi_labelled + other.multi_labelled,
            self.wordless + other.wordless,
        )
        if GROUP_SEPARATOR in next(iter(total.classes), ""):
            if len(total.classes) > MAX_GROUP_CLASS_PAIRS:
                limit = f"{MAX_GROUP_CLASS_PAIRS:,} pairs of group and class"
                raise UserError(f"--group-by allows {limit}. Choose a coarser column.")
        elif len(total.classes) > MAX_CLASSES:
            examples = format_list(total.classes, 3)
            raise UserError(f"There are over {MAX_CLASSES:,} different labels ({examples}), {_ID_ADVICE}")
        return total

    @classmethod
    def from_dropped(cls, dropped: Mapping[str, int]) -> Self:
        return cls(dropped=+Counter(dropped))

    def to_json(self) -> dict[str, Any]:
        return {
            "documents": self.documents,
            "classes": dict(sorted(self.classes.items())),
            "dropped": dict(sorted(self.dropped.items())),
            "flagged": dict(sorted(self.flagged.items())),
            "multi_labelled": self.multi_labelled,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        classes, dropped, flagged = (Counter[str](stored[name]) for name in ("classes", "dropped", "flagged"))
        return cls(stored["documents"], classes, dropped, flagged, stored["multi_labelled"])

    @property
    def has_one_label_each(self) -> bool:
        return not self.multi_labelled and self.classes.total() == self.documents

    def validate_documents(self) -> None:
        if not self.documents:
            raise self.make_empty_error()

    def make_empty_error(self) -> UserError:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in sorted(self.dropped.items()))
        hint = " Check the values in --where; for several, repeat the option." if WHERE_REASON in self.dropped else ""
        return UserError("The input has no documents" + (f" left (dropped: {reasons})." if reasons else ".") + hint)

    def validate_classes(self) -> None:
        """Reject fewer than two classes, and labels that are mostly unique."""
        self.validate_documents()
        if len(self.classes) < 2:
            label = format_list(self.classes)
            problem = f'Every document has the label "{label}"' if label else "No document has a label"
            raise UserError(f"{problem}, and this job needs two classes or more. Check --label-col and --where.")
        singletons = [label for label, count in self.classes.items() if count == 1]
        if len(singletons) >= 10 and 2 * len(singletons) > self.documents and not self.multi_labelled:
            examples = format_list(sorted(singletons), 3)
            raise UserError(f"Most labels are on one document only ({examples}), {_ID_ADVICE}")

    def validate_discrete(self) -> None:
        """Reject continuous labels, which a classifier would treat as many unrelated classes."""
        if not all(map(NUMBER.fullmatch, self.classes)):
            return
        fractions = sorted(label for label in self.classes if not float(label).is_integer())
        if len(fractions) > _MAX_FRACTIONAL_LABELS:
            raise UserError(
                f"The labels are a continuous quantity ({format_list(fractions, 3)}), and a classifier needs classes. "
                "Group them into ranges first; or, if they are codes, keep them with --no-label-checks."
            )

    def validate_labels(self, is_case_sensitive: bool, label_checks: bool) -> None:
        """Reject probable totals, spelling variants and joined labels, unless the options accept them."""
        for label in sorted(self.wordless) if label_checks else ():
            if self.wordless[label] >= self.classes[label] and 2 * self.wordless.total() < self.documents:
                raise UserError(
                    f'The rows with the label "{label}" have no words, so they could be totals or notes. Drop them '
                    f"with --where 'COLUMN!={label}', where COLUMN is the label's, or keep them with --no-label-checks."
                )
        if not is_case_sensitive:
            validate_spellings(self.classes)
        for separator in _MIN_JOINED_LABELS if label_checks and not self.multi_labelled else ():
            if joined := _find_joined_labels(self.classes, separator):
                are_numbers = all(re.fullmatch(r"\d+,\d+", label) for label in joined)
                description = "a number with a decimal comma, or other labels" if are_numbers else "other labels"
                raise UserError(
                    f'The label "{joined[0]}" is {description} joined by "{separator}". Split such labels with '
                    f"--label-separator {shlex.quote(separator)} or keep each as one class with --no-label-checks."
                )


def _find_joined_labels(classes: Counter[str], separator: str) -> list[str]:
    """List the labels whose parts are all classes, if most documents whose label has `separator` have label sets."""
    parts = {label: [part.strip() for part in label.split(separator)] for label in classes if separator in label}
    if all(len(pair) == 2 and "".join(pair).isdecimal() for pair in parts.values()):
        are_decimals = all(re.fullmatch("([27]?5)?0*", fraction) for _, fraction in parts.values())  # 1,5 and 2,75
        if are_decimals or any(left == right for left, right in parts.values()):  # A label set has no duplicates.
            return []
    members = {label: set(parts[label]) - {""} for label in sorted(parts)}
    joined = [label for label in members if len(members[label]) > 1 and members[label] <= classes.keys()]
    # A member of several label sets is a class too, even if no document has it alone.
    member_counts = Counter(member for label in members for member in members[label])
    known_labels = classes.keys() | {member for member, count in member_counts.items() if count > 1}
    label_sets = [label for label in members if len(members[label]) > 1 and members[label] <= known_labels]
    is_majority = 2 * sum(classes[label] for label in label_sets) > sum(classes[label] for label in parts)
    return joined if is_majority and len(joined) >= _MIN_JOINED_LABELS[separator] else []
