"""--against: compare the input with a reference corpus, as two classes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.groups import merge_classes
from fs_spark.counting.passes import UnmergedCounts
from fs_spark.documents.stats import CorpusStats
from fs_spark.scores.arithmetic import compute_chi2_tail, compute_divergence
from fs_spark.utils.arrays import take_rows, to_arrow, to_numpy, to_scalar, to_strings
from fs_spark.utils.errors import UserError

INPUT, REFERENCE = "input", "reference"  # These are the two classes. The input's terms sort first.


def add_change_columns(features: pa.Table) -> pa.Table:
    """Add the change, both rates, and the two-sided p-value of the likelihood-ratio test, for any method."""
    df, class_df, class_size, n = (
        to_numpy(features[name]).astype(float) for name in ("df", "class_df", "class_size", "documents")
    )
    is_input = to_numpy(pc.equal(pc.coalesce(features["label"], features["top_label"]), to_scalar(INPUT)))
    input_df = np.where(is_input, class_df, df - class_df)
    input_size = np.where(is_input, class_size, n - class_size)
    reference_size = n - input_size
    observed = np.array([input_df, df - input_df, input_size - input_df, reference_size - df + input_df])
    expected = np.array([df * input_size, df * reference_size, (n - df) * input_size, (n - df) * reference_size]) / n
    rate, reference_rate = input_df / input_size, (df - input_df) / reference_size
    changes = np.select([input_df == df, rate > reference_rate, rate < reference_rate], [0, 1, 2], 3)
    columns = {
        "change": take_rows(to_strings(["new", "rising", "falling", "same"]), changes),
        "rate": to_arrow(rate),
        "reference_rate": to_arrow(reference_rate),
        "p_value": to_arrow(
            compute_chi2_tail(2 * compute_divergence(observed, observed - expected, expected).sum(axis=0), 1)
        ),
    }
    return pa.table(dict(zip(features.column_names, features.columns, strict=True)) | columns)


def combine_with_reference(counts: UnmergedCounts, reference: UnmergedCounts, has_groups: bool) -> UnmergedCounts:
    input_blocks = counts.blocks.map(lambda block: merge_classes(block, INPUT, has_groups))
    reference_blocks = reference.blocks.map(lambda block: merge_classes(block, REFERENCE, has_groups))
    return UnmergedCounts(input_blocks.union(reference_blocks), max(counts.shard_count, reference.shard_count))


def validate_both_corpora(stats: CorpusStats) -> None:
    for label, name in ((INPUT, "The input"), (REFERENCE, "What --against names")):
        if not stats.classes[label]:
            raise UserError(f"{name} has no documents. Note that --where applies to every corpus that is read.")
