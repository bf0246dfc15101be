"""Regroup count blocks: split them by group, or merge all their classes for a comparison."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from fs_spark.counting.count_block import FIRST_CLASS, SURPLUS, UNLABELLED, CountBlock, TermClassSums
from fs_spark.documents.groups import SURPLUS_LABEL, join_group_label, split_group_label, split_stats_by_group
from fs_spark.utils.arrays import repeat_string, take_rows
from fs_spark.utils.grouping import group_indices


def split_by_group(shard: CountBlock, names: Collection[str] | None = None) -> Iterator[tuple[str, CountBlock]]:
    """Yield the counts and statistics of each group, or of those in `names`. The blocks still need `add_blocks`."""
    groups = {key: stats for key, stats in split_stats_by_group(shard.stats).items() if names is None or key in names}
    group_ids = {name.casefold(): index for index, name in enumerate(groups)}
    classes = [sorted(stats.classes) for stats in groups.values()]
    reserved_columns = {"": UNLABELLED, SURPLUS_LABEL: SURPLUS}
    columns = [reserved_columns | dict(zip(labels, itertools.count(FIRST_CLASS))) for labels in classes]
    column_groups, new_columns = np.full((2, FIRST_CLASS + len(shard.classes)), len(groups), np.uint32)
    for column, (group, label) in enumerate(map(split_group_label, shard.classes), FIRST_CLASS):
        if (group_id := group_ids.get(group.casefold())) is not None:
            column_groups[column] = group_id
            new_columns[column] = columns[group_id][label]
    members = group_indices(column_groups.take(shard.pairs.columns), len(groups) + 1)
    for group_id, (name, stats) in enumerate(groups.items()):
        rows = members.values[members.offsets[group_id] : members.offsets[group_id + 1]]
        terms = shard.pairs.terms.take(rows)
        is_new = np.diff(terms, prepend=-1) != 0  # A shard's pairs are sorted by term.
        new_ids = (is_new.cumsum() - 1).astype(np.uint32)
        sums = shard.pairs.sums.take(rows, axis=0)
        pairs = TermClassSums(new_ids, new_columns.take(shard.pairs.columns.take(rows)), sums)
        yield name, CountBlock(take_rows(shard.keys, terms[is_new]), classes[group_id], shard.sums, pairs, stats)


def merge_classes(block: CountBlock, new_label: str, has_groups: bool) -> CountBlock:
    """Replace every document's labels with `new_label`. The result still needs `add_blocks`."""

    def map_class(name: str) -> tuple[str, int]:
        """Return the new class of `name`, and the sign with which its counts are added."""
        group, label = split_group_label(name) if has_groups else ("", name)
        sign = -1 if label == SURPLUS_LABEL else 1
        return join_group_label(group, new_label) if has_groups else new_label, sign

    if has_groups:  # Each group has its own unlabelled and surplus classes, so the reserved columns are unused.
        class_sizes = Counter[str]()
        for name, size in block.stats.classes.items():
            new_name, sign = map_class(name)
            class_sizes[new_name] += sign * size
        unused_columns, old_names = [(0, 0)] * FIRST_CLASS, block.classes
    else:
        class_sizes = +Counter({new_label: block.stats.documents})
        unused_columns, old_names = [], ["", SURPLUS_LABEL, *block.classes]
    targets = list(map(map_class, old_names))
    classes = sorted({name for name, _ in targets})
    class_columns = {name: column for column, name in enumerate(classes, FIRST_CLASS)}
    column_map = np.array([*unused_columns, *((class_columns[name], sign) for name, sign in targets)])
    columns, signs = column_map.T[:, block.pairs.columns]
    rows = np.flatnonzero(signs)
    sums = block.pairs.sums[rows] * signs[rows, None]
    pairs = TermClassSums(block.pairs.terms[rows], columns[rows].astype(np.uint32), sums)
    stats = dataclasses.replace(block.stats, classes=class_sizes, multi_labelled=0, wordless=Counter())
    return CountBlock(block.keys, classes, block.sums, pairs, stats, block.seen_texts)


def add_group_column(table: pa.Table, group: str) -> pa.Table:
    return table.append_column("group", repeat_string(group, len(table)))
