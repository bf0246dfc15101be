"""The interface of a format: a function that infers a `Reader` on the driver, and the `Reader` that tasks apply."""

import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.readers.inference.column_source import Sample
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.utils.arrays import I64, BoolArray, filter_rows


class FileRange(NamedTuple):
    """A byte range of a file. A reader assigns each row to exactly one of the ranges that cover the file."""

    file: InputFile
    reader: "Reader"
    start: int
    end: int
    max_slices: int = 1  # how many ranges may share a row group; each also decodes the rows before its own
    records_before: int | None = None  # None unless they have been counted


class RowBatch(NamedTuple):
    """Consecutive records of a file. Those that are not in `table` are counted in `dropped`, by reason."""

    table: pa.Table
    dropped: Mapping[str, int] = {}
    positions: I64 | None = None  # the record index of each row of `table`; None if no record is missing
    is_grid: bool = False  # CSV files and worksheets are edited by hand, and may have rows of totals and notes.
    ends_file: bool = False
    deleted_count: int = 0  # records that a table's log has deleted: they keep their row numbers, but are not dropped
    whole_rows: pa.Table | None = None  # if `table` has only some columns, the same rows with all of them

    @classmethod
    def from_dropped(cls, table: pa.Table, dropped: Mapping[str, Sequence[int]]) -> "RowBatch":
        """Build a batch from `table` and the indices of the `dropped` records, by reason."""
        missing = [index for indices in dropped.values() for index in indices]
        positions = np.delete(np.arange(len(table) + len(missing)), missing) if missing else None
        return cls(table, {reason: len(indices) for reason, indices in dropped.items()}, positions)

    @property
    def record_count(self) -> int:
        return len(self.table) + sum(self.dropped.values()) + self.deleted_count

    def get_positions(self) -> I64:
        return np.arange(len(self.table)) if self.positions is None else self.positions

    def drop_rows(self, drop_mask: BoolArray, reason: str) -> "RowBatch":
        if not drop_mask.any():
            return self
        dropped = Counter(self.dropped) + Counter({reason: int(drop_mask.sum())})
        table = filter_rows(self.table, ~drop_mask)
        return self._replace(table=table, dropped=dropped, positions=self.get_positions()[~drop_mask])


@dataclasses.dataclass(frozen=True)
class Reader(ABC):
    """The inferred settings of a group of similar files, as an immutable value that the manifest records."""

    format: ClassVar[str]
    names: tuple[str, ...]

    @abstractmethod
    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        """Read the rows of `file_range`, with at least those of `columns` that the file has."""

    @property
    def whole_row_names(self) -> Sequence[str]:
        """The columns that `read` needs to return whole rows."""
        return self.names

    def is_splittable(self, file: InputFile) -> bool:
        return False

    def count_records(self, file_range: FileRange, columns: Sequence[str]) -> int:
        return sum(batch.record_count for batch in self.read(file_range, columns))

    @property
    def dropped_counts(self) -> Mapping[str, int]:
        """The counts of what each file has besides records, such as rows above the header, by drop reason."""
        return {}

    @property
    def has_header(self) -> bool:
        return True  # False if the columns are known only by their positions

    def to_json(self) -> dict[str, Any]:
        """Return the entry in the manifest's `inputs[].groups[]`. Subclasses add their own keys."""
        return {"format": self.format, "columns": [name for name in self.names if name.strip()]}


class InferredFormat(NamedTuple):
    reader: Reader
    sample: Callable[[], Sample]


# The rest of an inference that depends on the previous file's reader. It is called in file order.
DeferredInference = Callable[[Reader | None], InferredFormat]
# It is called concurrently for many files.
InferFunction = Callable[[InputFile, InputOptions], InferredFormat | DeferredInference]


class Format(NamedTuple):
    infer: InferFunction
    suffixes: Sequence[str]


FORMATS: dict[str, Format] = {}


def register_format(name: str, *suffixes: str) -> Callable[[InferFunction], InferFunction]:
    def register(infer: InferFunction) -> InferFunction:
        FORMATS[name] = Format(infer, suffixes)
        return infer

    return register
