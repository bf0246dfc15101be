"""Finds the selected terms that are among a class's best, although another class is their `top_label`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.feature_selection.filtering import Selection
from fs_spark.feature_selection.top_classes import CLASS_SHIFT
from fs_spark.text.term_keys import make_keys
from fs_spark.utils.arrays import (
    TEXT,
    FloatArray,
    combine_chunks,
    enumerate_groups,
    filter_rows,
    find_indices,
    take_rows,
    to_arrow,
    to_numpy,
    to_scalar,
    to_strings,
)

SECONDARY_COLUMNS = ("term", "kind", "top_label", "df", "class_df", "class_size", "documents")
_MAX_CLASS_RANK = 20


def find_secondary_terms(selection: Selection) -> pa.Table:
    """Return rows of the first method's features, with `top_label` and its counts replaced by another class's."""
    features = selection.features
    classes = selection.top_k.stats.classes
    if len(classes) < 3 or not len(features) or not features["label"].null_count:
        return features[:0]
    features = features.filter(pc.equal(features["method"], features["method"][0]))
    candidates = selection.top_k.candidates[features["method"][0].as_py().partition("+")[0]]
    feature_rows = find_indices(make_keys(candidates), make_keys(features))
    pair_lists = combine_chunks(filter_rows(candidates, feature_rows >= 0)["class_pairs"])
    pairs = to_numpy(pair_lists.flatten())
    rows = feature_rows[feature_rows >= 0][to_numpy(pc.list_parent_indices(pair_lists))]
    class_indices = pairs >> CLASS_SHIFT
    labels = sorted(classes)
    columns = {
        "top_label": take_rows(to_strings(labels), class_indices),
        "class_df": to_arrow(pairs & (2**CLASS_SHIFT - 1)),
        "class_size": to_arrow(np.array([classes[label] for label in labels], np.int64)[class_indices]),
    }
    original = take_rows(features, rows)
    table = pa.table({name: columns.get(name, original[name]) for name in features.column_names}, features.schema)
    # Words and character n-grams are ranked apart, because a page lists only words.
    rankings = 2 * class_indices + to_numpy(pc.equal(table["kind"].cast(TEXT), to_scalar("word")))
    order = np.lexsort((rows, -compute_class_correlations(table), rankings))
    order = order[enumerate_groups(np.bincount(rankings)) < _MAX_CLASS_RANK]
    is_secondary = to_numpy(pc.not_equal(table["top_label"], original["top_label"]))
    return take_rows(table, order[is_secondary[order]])


def compute_class_correlations(features: pa.Table) -> FloatArray:
    """Return the phi coefficient of each row's term and class."""
    df, class_df, size, n = (
        to_numpy(features[name]).astype(float) for name in ("df", "class_df", "class_size", "documents")
    )
    correlations: FloatArray = (n * class_df - df * size) / np.sqrt(np.maximum(df * (n - df) * size * (n - size), 1))
    return correlations
