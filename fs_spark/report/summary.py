"""Builds a run's summary from its manifest, without reading any table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fs_spark.report.run_description import has_change_lists, sort_by_size
from fs_spark.report.terminal import format_count, format_table
from fs_spark.runs.directory import get_table_path
from fs_spark.runs.estimates import format_difference, format_estimate, format_p_value, get_main_metrics

_MAX_ROWS = 20
_CLASS_METRICS = ("precision", "recall", "f1")


class Grid(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric_columns: Sequence[int] = ()
    omitted_count: int = 0  # the rows that only the run's table has

    @property
    def display_rows(self) -> list[Sequence[str]]:
        if len(self.rows) <= _MAX_ROWS + 1:
            return [self.headings, *self.rows]
        footer = [f"and {len(self.rows) + self.omitted_count - _MAX_ROWS:,} more"] + [""] * (len(self.headings) - 1)
        return [self.headings, *self.rows[:_MAX_ROWS], footer]


class Summary(NamedTuple):
    facts: Sequence[tuple[str, str]]
    grids: Sequence[Grid]

    def to_text(self) -> str:
        tables = (format_table(grid.display_rows, grid.numeric_columns) for grid in self.grids)
        return "\n\n".join([format_table(self.facts), *tables])

    def to_html(self) -> str:
        from fs_spark.report.rendering import render_template

        return render_template("summary.html", facts=self.facts, grids=self.grids)


def build_summary(manifest: Mapping[str, Any], path: str) -> Summary:
    return Summary(list(_iter_facts(manifest, path)), list(_iter_grids(manifest)))


def format_class_metrics(label: str, metrics: Mapping[str, float]) -> list[str]:
    return [label, f"{metrics['documents']:,}", *(format_estimate(metrics, name) for name in _CLASS_METRICS)]


def build_slice_grid(manifest: Mapping[str, Any]) -> Grid | None:
    rows = manifest["findings"].get("slices")
    if not rows:
        return None
    columns = {"tested": [f"{row['documents']:,}" for row in rows]}
    if manifest["job"] == "compare":
        columns["baseline macro-F1"] = [format_estimate(row, "baseline_macro_f1") for row in rows]
        columns["candidate"] = [format_estimate(row, "macro_f1") for row in rows]
        columns["difference in points"] = [format_difference(row, "macro_f1") for row in rows]
        columns["p-value"] = [format_p_value(row["macro_f1_p_value"]) for row in rows]
    else:
        titles = get_main_metrics(any(row["micro_f1"] != row["accuracy"] for row in rows))
        columns |= {title: [format_estimate(row, name) for row in rows] for name, title in titles.items()}
    cells = list(zip((row["slice"] or "(blank)" for row in rows), *columns.values(), strict=True))
    omitted_count = manifest["tables"]["slices"] - len(rows)
    return Grid([manifest["settings"]["slice_by"], *columns], cells, range(1, len(columns) + 1), omitted_count)


def build_kept_class_grid(manifest: Mapping[str, Any]) -> Grid | None:
    kept_sizes = manifest["findings"].get("kept_classes")
    if kept_sizes is None or not manifest["classes"]:
        return None
    sizes = manifest["classes"]
    rows = [[label, f"{sizes[label]:,}", f"{kept_sizes.get(label, 0):,}"] for label in sort_by_size(sizes)]
    return Grid(["class", "documents", "kept"], rows, [1, 2])


def _iter_facts(manifest: Mapping[str, Any], path: str) -> Iterator[tuple[str, str]]:
    findings = manifest["findings"]
    class_suffix = f" in {format_count(len(manifest['classes']), 'class', 'classes')}" if manifest["classes"] else ""
    yield "documents", f"{manifest['documents']:,}{class_suffix}"
    if columns := next((source["columns"] for source in manifest["inputs"] if "columns" in source), None):
        label_suffix = f"; label: {columns['label']}" if columns["label"] else ""
        yield "columns", f"text: {', '.join(columns['text'])}{label_suffix}"
    yield "dropped", _format_counts(manifest["dropped"]) or "none"
    if manifest["flagged"]:
        yield "warnings", _format_counts(manifest["flagged"])
    if "groups" in findings:
        yield "groups", f"{len(findings['groups']):,} by {manifest['settings']['group_by']}"
    if against := manifest["settings"].get("against"):
        meaning = "its documents are the class reference"
        if has_change_lists(manifest):
            meaning = "the terms of input are new or rising, and those of reference falling"
        yield "against", f"{', '.join(against)}; {meaning}"
    if "vocabulary" in findings:
        yield "terms", f"{findings['vocabulary']:,}"
    if "features" in findings:
        yield "selected", _format_counts(findings["features"])
    yield from findings.get("facts", {}).items()
    yield "time", f"{manifest['timings']['total']:.1f} s ({manifest['job']}, {manifest['engine']})"
    file_names = list(map(get_table_path, manifest["tables"]))
    file_names += [name for name in manifest["files"] if name.endswith(("model.npz", ".txt")) and "/" not in name]
    yield "output", f"{path} ({', '.join(file_names)})"
    yield from (("note", note) for note in manifest["notes"])


def _iter_grids(manifest: Mapping[str, Any]) -> Iterator[Grid]:
    findings = manifest["findings"]
    sizes = sorted((findings.get("clusters") or manifest["classes"]).items(), key=lambda item: -item[1])
    label_heading = "cluster" if "clusters" in findings else "class"
    if "groups" in findings:
        yield _build_group_grid(findings["groups"])
    elif (top_terms := findings.get("top_terms")) is not None:
        method = next(iter(findings.get("features", ())), None)
        sizes = sizes or [("", manifest["documents"])]
        rows = [[label, f"{size:,}", "  ".join(top_terms.get(label, ["-"]))] for label, size in sizes]
        yield Grid([label_heading, "documents", f"top terms by {method}" if method else "top terms"], rows, [1])
    elif kept_grid := build_kept_class_grid(manifest):
        yield kept_grid
    elif sizes and "per_class" not in findings and manifest["job"] != "compare":
        yield Grid([label_heading, "documents"], [[label, f"{size:,}"] for label, size in sizes], [1])
    if "per_class" in findings:
        rows = [format_class_metrics(label, metrics) for label, metrics in findings["per_class"].items()]
        yield Grid(["class", "tested", *_CLASS_METRICS], rows, range(1, 5))
    for grid in findings.get("grids", ()):
        yield Grid(grid["heading"], grid["rows"], grid["numbers"])
    if slice_grid := build_slice_grid(manifest):
        yield slice_grid


def _build_group_grid(groups: Mapping[str, Any]) -> Grid:
    rows = [
        [name or "(blank)", label, f"{size:,}", "  ".join(group.get("top_terms", {}).get(label, ["-"]))]
        for name, group in sorted(groups.items(), key=lambda item: -item[1]["documents"])
        for label, size in (group["classes"] or {"": group["documents"]}).items()
    ]
    width = 4 if any("top_terms" in group for group in groups.values()) else 3
    return Grid(["group", "class", "documents", "top terms"][:width], [row[:width] for row in rows], [2])


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())
