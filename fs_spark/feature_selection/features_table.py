"""Queries on a features table."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.text.term_keys import make_keys
from fs_spark.utils.arrays import (
    TEXT,
    U32,
    combine_chunks,
    enumerate_groups,
    filter_rows,
    take_rows,
    to_arrow,
    to_numpy,
    to_scalar,
)
from fs_spark.utils.errors import UserError, format_list
from fs_spark.utils.grouping import dictionary_encode, group_indices


def to_feature_set(features: pa.Table, method: str | None = None) -> pa.Table:
    """Return one method's distinct terms, ranked from 1. Per-class rankings are interleaved by rank."""
    if "group" in features.column_names:
        raise UserError("These features are a separate set for each group. Select one set, with --where if need be.")
    methods = pc.unique(features["method"]).to_pylist()
    if not methods:
        raise UserError("No term passed the cut-off, so there are no features to work with.")
    if not (matching := [name for name in methods if method in (None, name, name.partition("+")[0])]):
        raise UserError(f"There are no features by {method} (found: {format_list(methods)}). Choose with --method.")
    features = features.filter(pc.equal(features["method"], to_scalar(matching[0]).cast(features["method"].type)))
    features = take_rows(features, np.argsort(to_numpy(features["rank"]), kind="stable"))
    features = take_rows(features, np.unique(dictionary_encode(make_keys(features))[0], return_index=True)[1])
    return renumber_ranks(features, label=pa.nulls(len(features), TEXT))


def filter_by_group(features: pa.Table, group: str | None) -> pa.Table:
    groups = pc.unique(features["group"]).to_pylist() if "group" in features.column_names else [None]
    matches = [name for name in groups if (name and name.casefold()) == (group and group.casefold())]
    if not matches:
        hint = f"Name one of its groups (found: {format_list(groups)})." if groups != [None] else "It has no groups."
        raise UserError(f"This run has no features for {'all its documents' if group is None else group}. {hint}")
    if group is None:
        return features
    return filter_rows(features, to_numpy(pc.equal(features["group"].cast(TEXT), to_scalar(matches[0] or ""))))


def take_top_per_class(features: pa.Table, max_terms: int) -> pa.Table:
    """Keep the first `max_terms` rows of each method and class. The class is `label`, or else `top_label`."""
    classes = pc.coalesce(features["label"], features["top_label"], to_scalar(""))
    keys = pc.binary_join_element_wise(features["method"].cast(TEXT), classes, to_scalar(" "))
    key_ids, distinct_keys = dictionary_encode(combine_chunks(keys))
    rows, offsets = group_indices(key_ids, len(distinct_keys))
    return take_rows(features, np.sort(rows[enumerate_groups(np.diff(offsets)) < max_terms]))


def count_by_method(features: pa.Table) -> dict[str, int]:
    return {row["values"]: row["counts"] for row in pc.value_counts(features["method"]).to_pylist()}


def renumber_ranks(features: pa.Table, **columns: pa.Array) -> pa.Table:
    """Renumber the ranks in row order, and replace `columns`."""
    columns["rank"] = to_arrow(np.arange(1, len(features) + 1))
    return pa.table({name: columns.get(name, features[name]) for name in features.column_names})


def group_rows(table: pa.Table, *columns: str) -> Iterator[tuple[str, U32]]:
    """Group the row indices by the first non-null value among `columns`, or by the empty string."""
    codes, values = dictionary_encode(combine_chunks(pc.coalesce(*(table[name] for name in columns), to_scalar(""))))
    rows, offsets = group_indices(codes, len(values))
    return zip(values.to_pylist(), np.split(rows, offsets[1:-1]), strict=False)


def filter_positive_terms(features: pa.Table) -> pa.Table:
    """Return the rows whose term is at least as frequent in its class as in the corpus."""
    df, class_df, size, documents = (to_numpy(features[name]) for name in ("df", "class_df", "class_size", "documents"))
    return filter_rows(features, class_df / df >= size / documents)
