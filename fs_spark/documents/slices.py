"""For --slice-by, each document's value of a column. The values are stored as `Labels` of one label each."""

import pyarrow as pa

from fs_spark.documents.groups import encode_groups
from fs_spark.documents.labels import Labels
from fs_spark.utils.errors import UserError

MAX_SLICES = 1_000


def read_slices(column: pa.ChunkedArray, name: str) -> Labels:
    codes, values = encode_groups(column, f"--slice-by {name}")
    validate_slice_count(len(set(values)))  # A column of ids then fails in its first batch.
    return Labels(codes, [(value,) for value in values])


def validate_slice_count(slice_count: int) -> None:
    if slice_count > MAX_SLICES:
        raise UserError(
            f"The column of --slice-by has at least {slice_count:,} distinct values; expected at most {MAX_SLICES:,}. "
            "Name a column with fewer values, or select some of them with --where."
        )
