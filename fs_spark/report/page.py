"""Renders a run as one self-contained HTML page that loads no external resources."""

import itertools
from collections import Counter
from pathlib import Path

import plotly.offline
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.report import glossary, model_sections, term_sections
from fs_spark.report.lookup import build_lookup
from fs_spark.report.plain_tables import BatchReader, Examples, TableReader, read_examples, read_head
from fs_spark.report.rendering import render_template
from fs_spark.report.run_description import (
    Context,
    Manifest,
    describe_run,
    describe_sides,
    find_input_directory,
    has_change_lists,
)
from fs_spark.report.summary import build_slice_grid, build_summary

_GENERATOR_TAG = '<meta name="generator" content="fs-spark">'
_MAX_COUNTED_ROWS = 500_000
_MAX_LISTED_ROWS = 20_000
_MAX_TERMS = 30
_MAX_DOCUMENTS = 20


def render_page(manifest: Manifest, path: str, read_table: TableReader, iter_batches: BatchReader) -> bytes:
    read_table, iter_batches = _shorten_ids(read_table, iter_batches, find_input_directory(manifest))
    examples = read_examples(manifest, read_table)
    template_name, context = _build_content(manifest, read_table, iter_batches, examples)
    sides = describe_sides(manifest) if has_change_lists(manifest) else []
    description = [(name, text) for name, text in describe_run(manifest) if not (sides and name == "Data")]
    return render_template(
        template_name,
        **context,
        manifest=manifest,
        slices=build_slice_grid(manifest),
        is_comparison=has_change_lists(manifest),
        sides=sides,
        has_examples=bool(examples),
        expanded_term_count=term_sections.EXPANDED_TERM_COUNT,
        description=[*description, *(("Note", note) for note in manifest["notes"])],
        lookup=build_lookup(manifest, read_table, iter_batches, examples),
        details=[(name.capitalize(), text) for name, text in build_summary(manifest, path).facts if name != "note"],
        formulas=term_sections.list_formulas(manifest),
        glossary=glossary.build_glossary(manifest),
        generator_tag=_GENERATOR_TAG,
        get_plotly_script=plotly.offline.get_plotlyjs,
    ).encode(errors="replace")


def is_generated_page(file: Path) -> bool:
    with file.open("rb") as stream:
        return _GENERATOR_TAG.encode() in stream.read(200)


def _shorten_ids(read_table: TableReader, iter_batches: BatchReader, directory: str) -> tuple[TableReader, BatchReader]:
    """Wrap both readers to remove the prefix `directory` from document ids. The page's header has the full path."""

    def shorten(table: pa.Table) -> pa.Table:
        for index, field in enumerate(table.schema):
            if field.name == "id" and field.type in (pa.string(), pa.large_string()):
                suffixes = pc.utf8_slice_codeunits(table[index], len(directory))
                ids = pc.if_else(pc.starts_with(table[index], directory), suffixes, table[index])
                table = table.set_column(index, field, ids)
        return table

    return lambda name: shorten(read_table(name)), lambda name: map(shorten, iter_batches(name))


def _build_content(
    manifest: Manifest, read_table: TableReader, iter_batches: BatchReader, examples: Examples
) -> tuple[str, Context]:
    """Return the name of the run's template, and the variables that are specific to that template."""
    job = manifest["job"]
    if job == "cluster":
        return "clusters.html", model_sections.build_cluster_context(manifest, read_table)
    if job == "keywords":
        return "keywords.html", _build_keyword_context(manifest, iter_batches)
    if job == "discover":
        rows = read_table("words")[:_MAX_TERMS].to_pylist()
        return "words.html", {"counts": {row["term"]: row["count"] for row in rows}}
    if job == "dedupe":
        return "duplicates.html", _build_duplicate_context(manifest)
    if job == "similar":
        return "similar.html", {}
    if job == "evaluate" and manifest["settings"].get("clusters"):
        return "clusterings.html", {"figures": model_sections.plot_clusterings(read_table("results"))}
    if job == "filter":
        return "filter.html", model_sections.build_filter_context(manifest)
    if job == "compare":
        return "comparison.html", model_sections.build_comparison_context(manifest)
    if job in ("train", "evaluate", "predict"):
        return "model.html", model_sections.build_model_context(manifest, read_table)
    if "features" not in manifest["tables"]:
        groups = manifest["findings"].get("groups", {})
        group_sizes = Counter({name or "(blank)": group["documents"] for name, group in groups.items()})
        return "sizes.html", {"class_sizes": Counter(manifest["classes"]), "group_sizes": group_sizes}
    features = read_table("features")
    if "groups" in manifest["findings"]:
        return "groups.html", term_sections.build_group_context(manifest, features, examples)
    context = term_sections.build_selection_context(manifest, features, examples)
    return "selection.html", context | term_sections.build_method_context(manifest, features)


def _build_duplicate_context(manifest: Manifest) -> Context:
    findings = manifest["findings"]
    directory = find_input_directory(manifest)
    rows = [row for grid in findings.get("grids", ()) for row in grid["rows"]]
    counts = {f"{int(percent) / 100:.2f}": count for percent, count in findings["similarity_counts"].items()}
    return {"similarity_counts": counts, "groups": [[row[0].removeprefix(directory), *row[1:]] for row in rows]}


def _build_keyword_context(manifest: Manifest, iter_batches: BatchReader) -> Context:
    if not manifest["tables"]["keywords"]:
        return {"counts": {}}
    counts = Counter[str]()
    for batch in iter_batches("keywords"):
        counts.update(batch["term"].to_pylist())
        if counts.total() >= _MAX_COUNTED_ROWS:
            break
    rows = read_head(iter_batches("keywords"), _MAX_LISTED_ROWS).to_pylist()
    offsets = [index for index, row in enumerate(rows) if row["rank"] == 1] + [len(rows)]
    documents = [rows[start:end] for start, end in itertools.pairwise(offsets[: _MAX_DOCUMENTS + 1])]
    passthrough_names = [name for name in rows[0] if name not in ("id", "rank", "term", "score")]
    context = {"counts": dict(counts.most_common(_MAX_TERMS)), "keyword_count": len(counts), "documents": documents}
    return context | {"row_count": counts.total(), "passthrough_names": passthrough_names}
