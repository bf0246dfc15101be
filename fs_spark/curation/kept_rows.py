"""A job's decision about a batch of whole rows, and the table of the rows that it keeps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.whole_rows import append_columns
from fs_spark.utils.arrays import BoolArray, filter_rows


class RowSelection(NamedTuple):
    """`keep_mask` and each of `columns` have one entry for each document."""

    documents: DocumentBatch  # read with `ColumnRequirements.whole_rows`
    keep_mask: BoolArray
    columns: Mapping[str, pa.Array]  # appended to the kept rows
    summary: Any  # summed over the corpus with `add_values`

    def to_table(self) -> pa.Table:
        if self.documents.passthrough is None:  # The batch has only statistics.
            return pa.table({})
        return filter_rows(append_columns(self.documents.passthrough, self.columns), self.keep_mask)
