"""For --group-by, a document's group is prefixed to its labels, so that one pass counts every group separately.

Within a group, the empty label marks an unlabelled document, and `SURPLUS_LABEL` is added once for each label of a
document after its first. A group's counts then hold the same information as those of a corpus.
"""

import dataclasses
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from fs_spark.documents import cells
from fs_spark.documents.cells import normalize_cell, strip_trailing_zeros
from fs_spark.documents.labels import MAX_LABEL_LENGTH, Labels
from fs_spark.documents.stats import GROUP_SEPARATOR, CorpusStats
from fs_spark.utils.arrays import U32
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.utils.grouping import dictionary_encode

SURPLUS_LABEL = "\x1d"  # No real label can be this, since it is stripped as whitespace.


def add_groups(labels: Labels, column: pa.ChunkedArray, name: str) -> Labels:
    codes, groups = encode_groups(column, f"--group-by {name}")
    pairs, pair_codes = np.unique(codes.astype(np.int64) << 32 | labels.codes, return_inverse=True)
    sets = [
        tuple(join_group_label(groups[pair >> 32], label) for label in _pad_labels(labels.sets[pair & 0xFFFFFFFF]))
        for pair in pairs.tolist()
    ]
    return Labels(pair_codes.astype(np.uint32), sets)


def encode_groups(column: pa.ChunkedArray, option: str) -> tuple[U32, list[str]]:
    """Return each row's index into a list of normalized values. `option` names the column in errors."""
    codes, distinct_cells = dictionary_encode(cells.to_cells(column))
    return codes, [_parse_group(cell, option, cells.is_untyped(column)) for cell in distinct_cells.to_pylist()]


def join_group_label(group: str, label: str) -> str:
    return f"{group}{GROUP_SEPARATOR}{label}"


def split_group_label(name: str) -> tuple[str, str]:
    group, _, label = name.partition(GROUP_SEPARATOR)
    return group, label


def encode_ignoring_case(labels: Labels) -> U32:
    """Return a code for each document's labels and group, ignoring the case of the group."""

    def casefold_group(name: str) -> str:
        group, separator, label = name.rpartition(GROUP_SEPARATOR)
        return group.casefold() + separator + label

    code_by_set: dict[tuple[str, ...], int] = {}
    set_codes = [code_by_set.setdefault(tuple(map(casefold_group, names)), len(code_by_set)) for names in labels.sets]
    return np.array(set_codes, np.uint32)[labels.codes]


def split_stats_by_group(stats: CorpusStats) -> dict[str, CorpusStats]:
    """Return each group's statistics under its most frequent spelling. Case is ignored, as in --where."""
    label_counts = defaultdict[str, Counter[str]](Counter)
    spelling_counts = Counter[str]()
    for name, count in sorted(stats.classes.items()):
        group, label = split_group_label(name)
        label_counts[group.casefold()][label] += count
        spelling_counts[group] += count
    names = {group.casefold(): group for group, _ in reversed(spelling_counts.most_common())}
    return {names[key]: _make_group_stats(label_counts[key]) for key in sorted(label_counts)}


def remove_groups(stats: CorpusStats) -> CorpusStats:
    classes = sum((group_stats.classes for group_stats in split_stats_by_group(stats).values()), Counter[str]())
    return dataclasses.replace(stats, classes=classes)


def _make_group_stats(label_counts: Counter[str]) -> CorpusStats:
    surplus_count = label_counts.pop(SURPLUS_LABEL, 0)
    document_count = label_counts.total() - surplus_count
    label_counts.pop("", None)
    return CorpusStats(document_count, label_counts, multi_labelled=min(surplus_count, document_count))


def _pad_labels(labels: tuple[str, ...]) -> tuple[str, ...]:
    return (*labels, *[SURPLUS_LABEL] * (len(labels) - 1)) or ("",)


def _parse_group(cell: str, option: str, is_untyped: bool) -> str:
    if len(cell) > MAX_LABEL_LENGTH or cells.LIST_SEPARATOR in cell or GROUP_SEPARATOR in cell:
        raise UserError(f'{option} needs one short value in each row, not "{truncate_text(cell)}".')
    return strip_trailing_zeros(normalize_cell(cell)) if is_untyped else normalize_cell(cell)
