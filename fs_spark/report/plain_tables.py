"""Converts a run's tables for display: readable headings, shares instead of counts, and examples next to terms."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.models.intervals import METRICS
from fs_spark.readers.listing.document_runs import DOCUMENTS_TABLE
from fs_spark.report.run_description import Manifest
from fs_spark.report.terminal import format_cell

TableReader = Callable[[str], pa.Table]
BatchReader = Callable[[str], Iterator[pa.Table]]  # Yields at least one batch, so an empty table keeps its schema.
TermKey = tuple[str, str, str]  # (group, class, term)
Examples = Mapping[TermKey, list[tuple[str, str]]]  # Each example is (document id, text).

PERCENT_METADATA = {b"shown": b"percent"}
_HEADINGS = {"id": "Document", "label": "Class", "df": "All documents with it", "docs": "Documents with it"}
_HEADINGS |= {"tf": "Occurrences", "count": "Occurrences", "k": "Terms asked for", "features": "Terms used"}
_HEADINGS |= {"macro_f1": "Macro-F1", "micro_f1": "Micro-F1", "f1": "F1", "f_measure": "F", "nmi": "NMI"}
_HEADINGS |= {"p_value": "p-value", "davies_bouldin": "Davies-Bouldin", "featureless": "Documents with no term"}
_HEADINGS |= {"predicted": "Times predicted", "right": "Times right"}
_HEADINGS |= {"accuracy": "Accuracy", "ci_low": "Difference, 95% low", "ci_high": "Difference, 95% high"}
_BOUND_HEADINGS = {
    f"{name}_{bound}": f"{_HEADINGS[name]}, 95% {bound}" for name in (*METRICS, "f1") for bound in ("low", "high")
}
_HEADINGS |= _BOUND_HEADINGS
_PERCENT_COLUMNS = {"probability", *METRICS, "precision", "recall", "f1", *_BOUND_HEADINGS}
_PERCENT_COLUMNS |= {"baseline", "candidate", "difference", "ci_low", "ci_high"}
_BUILTIN_COLUMNS = {
    *_HEADINGS,
    *_PERCENT_COLUMNS,
    *("method", "rank", "term", "kind", "score", "group", "text", "tokens", "indices", "values", "coefficient"),
    *("weight", "prediction", "terms", "weights", "classifier", "fold", "weighting", "cluster", "distance", "name"),
    *("documents", "sheet", "note", "query", "algorithm", "share", "cohesiveness", "purity", "metric"),
    *("cost", "stability", "recommended", "slice"),
}
_STRING_END_LENGTH = 1_000
_DISPLAYED_COUNT_COLUMNS = ("group", "term", "kind", "label", "docs", "tf")


def read_examples(manifest: Manifest, read_table: TableReader) -> Examples:
    """Return the examples of each term. A cluster's examples belong to no term, and are excluded."""
    examples: dict[TermKey, list[tuple[str, str]]] = {}
    if "examples" in manifest["tables"] and "clusters" not in manifest["findings"]:
        for row in read_table("examples").to_pylist():
            key = (row["group"] or "", row["label"] or "", row["term"])
            examples.setdefault(key, []).append((row["id"], format_quotation(row)))
    return examples


def format_quotation(example: Mapping[str, Any]) -> str:
    """Mark the truncated ends of a row of the table `examples`. Runs of earlier releases do not record them."""
    prefix, suffix = ("…" if example.get(column) else "" for column in ("truncated_start", "truncated_end"))
    return f"{prefix}{example['text']}{suffix}"


def read_head(batches: Iterator[pa.Table], max_rows: int, end_length: int = _STRING_END_LENGTH) -> pa.Table:
    """Return the first rows. A long string keeps `end_length` characters at each end, around an ellipsis."""
    tables = [_shorten_strings(next(batches), end_length)]
    while sum(map(len, tables)) < max_rows and (batch := next(batches, None)) is not None:
        tables.append(_shorten_strings(batch, end_length))
    return pa.concat_tables(tables, promote_options="permissive")[:max_rows]


def _shorten_strings(table: pa.Table, end_length: int) -> pa.Table:
    for index, field in enumerate(table.schema):
        if field.type in (pa.string(), pa.large_string()):
            is_long = pc.greater(pc.utf8_length(table[index]), 2 * end_length)
            shortened = pc.utf8_replace_slice(table[index], end_length, -end_length, "…")
            table = table.set_column(index, field, pc.if_else(is_long, shortened, table[index]))
    return table


def get_term_labels(features: pa.Table) -> pa.ChunkedArray:
    """Return the class whose ranking contains each term, or else the class that is most associated with it."""
    return pc.coalesce(features["label"], features["top_label"]).fill_null("")


def list_term_keys(features: pa.Table) -> list[TermKey]:
    groups = features["group"].fill_null("").to_pylist() if "group" in features.column_names else [""] * len(features)
    return list(zip(groups, get_term_labels(features).to_pylist(), features["term"].to_pylist(), strict=True))


def compute_shares(features: pa.Table) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Return the share of documents that contain each term: in the term's class, and in the other classes."""
    df, class_df, class_size, documents = (features[name] for name in ("df", "class_df", "class_size", "documents"))
    other_share = _divide_counts(pc.subtract(df, class_df), pc.subtract(documents, class_size))
    return _divide_counts(class_df, class_size), other_share


def to_display_table(manifest: Manifest, name: str, rows: pa.Table, examples: Examples | None = None) -> pa.Table:
    """Convert `rows` of the table `name`. The columns depend only on the run, so all batches get the same schema."""
    if name in ("features", "terms", "vocabulary"):
        return _convert_features(manifest, rows, examples or {})
    if name == "counts":
        rows = rows.select([column for column in _DISPLAYED_COUNT_COLUMNS if column in rows.column_names])
    if name == "examples":
        quotations = pa.array(map(format_quotation, rows.to_pylist()), "utf8")
        rows = rows.select(["term", "label", "group", "id"]).append_column("text", quotations)
        if "clusters" in manifest["findings"]:
            rows = rows.select(["label", "term", "id", "text"]).rename_columns(["cluster", "name", "id", "text"])
    if name == DOCUMENTS_TABLE:  # Its columns are the user's.
        return rows
    return apply_headings(rows, manifest["settings"].get("keep") or ())


def apply_headings(rows: pa.Table, passthrough_names: Collection[str] = ()) -> pa.Table:
    """Rename the built-in columns, but not the user's. A heading includes the time zone, which a cell cannot show."""
    user_columns = {name for name in passthrough_names if f"input_{name}" not in rows.column_names} - {"id", "label"}
    fields = []
    for field in rows.schema:
        is_builtin = field.name in _BUILTIN_COLUMNS and field.name not in user_columns
        heading = _HEADINGS.get(field.name, field.name.capitalize()) if is_builtin else field.name
        if getattr(field.type, "tz", None):
            heading += f" ({field.type.tz})"
        is_percent = is_builtin and field.name in _PERCENT_COLUMNS
        field = field.with_name(field.name if heading in rows.column_names else heading)
        fields.append(field.with_metadata(PERCENT_METADATA) if is_percent else field)
    return pa.table(rows.columns, schema=pa.schema(fields))


def _convert_features(manifest: Manifest, rows: pa.Table, examples: Examples) -> pa.Table:
    noun = "cluster" if "clusters" in manifest["findings"] else "class"
    columns = {"Group": rows["group"]} if "group" in rows.column_names else {}
    if "change" in rows.column_names:
        columns |= {"Change": rows["change"], "Rank": rows["rank"], "Term": rows["term"]}
        columns |= {"Share of input": rows["rate"], "Share of reference": rows["reference_rate"]}
        columns |= {"Ratio": _divide_counts(rows["rate"], rows["reference_rate"]), "p-value": rows["p_value"]}
    elif manifest["classes"] or noun == "cluster":
        class_shares, rest_shares = compute_shares(rows)
        columns |= {noun.capitalize(): get_term_labels(rows), "Rank": rows["rank"], "Term": rows["term"]}
        columns |= {f"Share of {noun}": class_shares, "Share of the rest": rest_shares, f"In {noun}": rows["class_df"]}
    else:
        columns |= {"Rank": rows["rank"], "Term": rows["term"]}
        columns["Share of documents"] = _divide_counts(rows["df"], rows["documents"])
    columns |= {_HEADINGS["df"]: rows["df"], "Score": rows["score"], "Method": rows["method"]}
    if manifest["settings"].get("char_ngrams"):
        columns["Kind"] = rows["kind"]
    if examples:
        row_examples = [examples.get(key, []) for key in list_term_keys(rows)]
        for index in range(manifest["settings"]["examples"]):
            texts = [pairs[index][1] if index < len(pairs) else None for pairs in row_examples]
            columns[f"Example {index + 1}"] = pa.array(texts, "utf8")
        document_ids = [format_cell([document_id for document_id, _ in pairs]) for pairs in row_examples]
        columns["Examples' documents"] = pa.array(document_ids, "utf8")
    fields = [
        pa.field(heading, column.type, metadata=PERCENT_METADATA if heading.startswith("Share") else None)
        for heading, column in columns.items()
    ]
    return pa.table(list(columns.values()), schema=pa.schema(fields))


def _divide_counts(counts: pa.ChunkedArray, totals: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.divide(counts.cast("float64"), pc.if_else(pc.equal(totals, 0), None, totals.cast("float64")))
