"""Converts rows to documents, for every format and engine: filtering, validation and statistics."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents import cells
from fs_spark.documents.batch import DEV_FOLD, TEST_FOLD, TRAIN_FOLD, DocumentBatch
from fs_spark.documents.cells import NUMBER
from fs_spark.documents.groups import add_groups
from fs_spark.documents.labels import Labels
from fs_spark.documents.slices import read_slices
from fs_spark.documents.stats import WHERE_REASON, CorpusStats
from fs_spark.readers.conditions import compute_row_mask
from fs_spark.readers.formats.base import RowBatch
from fs_spark.readers.inference.columns import Columns
from fs_spark.readers.listing.input_file import MAX_DOCUMENT_BYTES, make_size_error
from fs_spark.readers.options import HELD_OUT_BY_SPLIT, ColumnRequirements, InputOptions
from fs_spark.readers.passthrough_columns import extract_passthrough
from fs_spark.utils import progress
from fs_spark.utils.arrays import F64, I64, U8, BoolArray, filter_rows, to_arrow, to_numpy, to_scalar
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.utils.grouping import dictionary_encode

_MAX_FOOTER_ROWS = 5
_MAX_WEIGHT = 10**9
_MAX_CAPTION_LENGTH = 12
_TEST_NAMES = ("test", "测试集")
_WORDLESS_PATTERN = r"[0-9\s,.%+-]*"

RowNamer = Callable[[I64], pa.Array]  # maps record positions to names of the form file:number


@dataclasses.dataclass(frozen=True)
class RowConverter:
    options: InputOptions
    requirements: ColumnRequirements
    columns: Columns

    def convert_rows(self, rows: RowBatch, name_rows: RowNamer) -> DocumentBatch:
        """Convert `rows`, whose table must have every column in `columns.roots`."""
        progress.record_rows(len(rows.table))
        columns = self.columns
        input_rows = rows
        # Dotted paths that --where does not use are resolved after it, so that an excluded row raises no error.
        filtered_names = {condition.column for condition in columns.conditions}
        deferred = [source for source in columns.sources if source.steps and source.name not in filtered_names]
        data = {}
        for source in columns.sources:
            data[source.name] = cells.extract_path(rows.table[source.root], () if source in deferred else source.steps)
        rows = rows._replace(table=cells.cast_views(pa.table(data)))
        may_hold_totals = rows.is_grid and bool(columns.frequent_labels)
        may_end_in_totals = may_hold_totals and rows.ends_file and not self._has_common_last_label(rows.table)
        if may_end_in_totals:
            rows = rows.drop_rows(self._find_footer_rows(rows.table), "closing row with no text")
        if columns.conditions:
            rows = rows.drop_rows(~compute_row_mask(rows.table, columns.conditions), WHERE_REASON)
        for source in deferred:
            index = rows.table.column_names.index(source.name)
            column = cells.extract_path(rows.table[index], source.steps)
            rows = rows._replace(table=cells.cast_views(rows.table.set_column(index, source.name, column)))
        if may_end_in_totals and self.options.label_checks:
            self._validate_last_row(rows.table)

        label_spec = columns.labels
        labels = label_spec.read(rows.table, self.options) if label_spec else Labels.make_unlabelled(len(rows.table))
        if columns.labels and self.requirements.labels is not False:
            has_label = labels.count_per_document() > 0
            rows, labels = rows.drop_rows(~has_label, "no label"), labels.take(has_label)

        weights = None if columns.weight is None else _read_weights(rows.table, columns.weight, columns.split)
        if weights is not None:
            rows = rows.drop_rows(weights == 0, "weight 0")
            labels, weights = labels.take(weights > 0), weights[weights > 0]

        table, positions = rows.table, rows.get_positions()
        texts, repaired_count = self._read_texts(table, lambda row: name_rows(positions[row : row + 1])[0].as_py())
        ids = None
        if self.requirements.ids:
            ids = name_rows(positions) if columns.id is None else _read_ids(table[columns.id], positions, name_rows)
        folds = None if columns.split is None else _read_folds(table[columns.split], columns.split)
        wordless = self._count_wordless(texts, labels) if may_hold_totals else Counter[str]()
        flagged = Counter({"undecodable bytes": repaired_count})
        stats = CorpusStats(dropped=+Counter(rows.dropped), flagged=flagged, wordless=wordless)
        labels = labels if columns.group is None else add_groups(labels, table[columns.group], columns.group)
        slices = None if columns.slice is None else read_slices(table[columns.slice], columns.slice)
        is_whole = self.requirements.whole_rows
        passthrough = _take_whole_rows(input_rows, positions) if is_whole else extract_passthrough(table, columns)
        return DocumentBatch(texts, labels, ids, folds, weights, passthrough, stats, slices)

    def choose_table_columns(self, names: Sequence[str]) -> Sequence[str]:
        """Return the columns to read from a table or DataFrame that has the columns `names`."""
        if self.requirements.whole_rows and len(set(names)) < len(names):
            repeated_name = Counter(names).most_common(1)[0][0]
            raise UserError(f'The input has several columns named "{repeated_name}"; expected one. Rename the others.')
        return names if self.requirements.whole_rows else self.columns.roots

    def _read_texts(self, table: pa.Table, name_row: Callable[[int], str]) -> tuple[pa.Array, int]:
        # Repeating a field multiplies its terms' counts. A newline between fields prevents n-grams across them.
        fields = []
        for name, weight in self.columns.texts:
            field = cells.to_raw_cells(table[name])
            fields += [cells.strip_list_end(field) if name in self.columns.list_text_columns else field] * weight
        texts = fields[0] if len(fields) == 1 else pc.binary_join_element_wise(*fields, to_scalar("\n"))
        sizes = cells.get_byte_sizes(texts)
        if sizes.max(initial=0) > MAX_DOCUMENT_BYTES:
            raise make_size_error(name_row(int(sizes.argmax())))
        texts, repaired_rows, garbled_rows = cells.repair_utf8(texts)
        if garbled_rows and not self.options.encoding:
            raise UserError(
                f"{name_row(garbled_rows[0])} is garbled: it is not in the encoding of the text around it. Save it all "
                "in one encoding, or name that with --encoding, which counts such documents instead of stopping."
            )
        return texts, len(repaired_rows)

    def _has_common_last_label(self, table: pa.Table) -> bool:
        return (
            not len(table) or cells.to_cells(table[self.columns.label][-1:])[0].as_py() in self.columns.frequent_labels
        )

    def _count_wordless(self, texts: pa.Array, labels: Labels) -> Counter[str]:
        """Count, for each rare label, the rows whose text is empty or only a number."""
        is_rare = np.array([not self.columns.frequent_labels.issuperset(names) for names in labels.sets], bool)
        mask: BoolArray = is_rare[labels.codes] & (cells.get_byte_sizes(texts) <= 2 * _MAX_CAPTION_LENGTH)
        if not mask.any():
            return Counter()
        mask[mask] = to_numpy(pc.match_substring_regex(filter_rows(texts, mask), f"^{_WORDLESS_PATTERN}$"))
        return labels.take(mask).count_classes()

    def _get_last_rows(self, table: pa.Table) -> list[tuple[str, str]]:
        """Return the label and the text of each of the last rows."""
        last_rows = table[-_MAX_FOOTER_ROWS - 1 :]
        names = [self.columns.label, *dict(self.columns.texts)]
        labels, *texts = (cells.to_cells(last_rows[name]).to_pylist() for name in names)
        return [(label, "".join(text).strip()) for label, *text in zip(labels, *texts, strict=True)]

    def _find_footer_rows(self, table: pa.Table) -> BoolArray:
        """Return the mask of trailing totals and notes: rows with no words, and a label that no document has."""
        last_rows = self._get_last_rows(table)
        is_footer = np.zeros(len(table), bool)
        for distance, (label, text) in enumerate(reversed(last_rows[1:]), 1):
            is_class = label in self.columns.frequent_labels or label in dict(last_rows[:-distance])
            if is_class or not re.fullmatch(_WORDLESS_PATTERN, text):
                break
            is_footer[-distance] = True
        return is_footer

    def _validate_last_row(self, table: pa.Table) -> None:
        """Reject a last row with a caption such as "Total". It could be a document, so it is not dropped silently."""
        *previous_rows, (label, text) = [("", ""), *self._get_last_rows(table)]
        classes = [name for name in self.columns.frequent_labels.union(dict(previous_rows)) if name]
        if len(text) > _MAX_CAPTION_LENGTH or not all(NUMBER.fullmatch(name.strip()) for name in [label, *classes]):
            return
        if float(label) > 2 * max(abs(float(name)) for name in classes) + 1:
            raise UserError(
                f'The last row, "{truncate_text(text)}" with the label {label}, could be a total. Drop it with '
                f"--where '{self.columns.label}!={label}', or keep it with --no-label-checks."
            )


def _take_whole_rows(rows: RowBatch, positions: I64) -> pa.Table:
    table = cells.cast_views(rows.table if rows.whole_rows is None else rows.whole_rows)
    return filter_rows(table, np.isin(rows.get_positions(), positions, assume_unique=True))


def _read_ids(column: pa.ChunkedArray, positions: I64, name_rows: RowNamer) -> pa.Array:
    """Return the ids. A blank id is replaced with the row's position, so that the row can still be found."""
    ids = cells.to_cells(column)
    is_blank = cells.get_byte_sizes(ids) == 0
    return pc.replace_with_mask(ids, to_arrow(is_blank), name_rows(positions[is_blank])) if is_blank.any() else ids


def _read_weights(table: pa.Table, name: str, split_col: str | None) -> F64:
    """Return the weights in column `name`. Held-out rows have weight 1, whatever the column holds."""
    column = cells.to_cells(table[name])
    if split_col:
        column = pc.if_else(to_arrow(_read_folds(table[split_col], split_col) != TRAIN_FOLD), to_scalar("1"), column)
    codes, distinct_cells = dictionary_encode(column)
    values = [cell.strip() for cell in distinct_cells.to_pylist()]
    for value in values:
        if not (NUMBER.fullmatch(value) and 0 <= float(value) <= _MAX_WEIGHT):
            expected = f"a number from 0 to {_MAX_WEIGHT:,}"
            raise UserError(f'--weight-col {name} holds "{truncate_text(value)}", where it needs {expected}.')
    return np.array(values, float)[codes]


def _read_folds(column: pa.ChunkedArray, name: str) -> U8:
    codes, distinct_cells = dictionary_encode(cells.to_cells(column))
    values = [cell.strip().lower() for cell in distinct_cells.to_pylist()]
    if invalid := [value for value in values if value not in HELD_OUT_BY_SPLIT]:
        raise UserError(f'--split-col {name} holds "{invalid[0][:40]}", where it needs train, dev or test.')
    return np.array([_get_fold(value) for value in values], np.uint8)[codes]


def _get_fold(split_name: str) -> int:
    if split_name in _TEST_NAMES:
        return TEST_FOLD
    return DEV_FOLD if HELD_OUT_BY_SPLIT[split_name] else TRAIN_FOLD
