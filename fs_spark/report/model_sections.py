"""Template variables for fitted models: a classifier's metrics and mistakes, and clusterings."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fs_spark.report import term_sections
from fs_spark.report.figures import (
    Figure,
    Json,
    assign_colors,
    escape_label,
    make_axis,
    make_spec,
    plot_heatmap,
    plot_histograms,
    plot_intervals,
    plot_lines,
)
from fs_spark.report.glossary import METRIC_DEFINITIONS, format_recommendation
from fs_spark.report.plain_tables import TableReader, format_quotation
from fs_spark.report.run_description import Context, Manifest, sort_by_size
from fs_spark.report.summary import build_kept_class_grid, format_class_metrics
from fs_spark.utils.arrays import FloatArray, to_numpy

_MAX_MISTAKES = 20
_MAX_TABLE_CLASSES = 1_000
_MAX_MATRIX_CLASSES = 25  # More labels do not fit the width of a phone.
_MISTAKE_COLUMNS = ("rank", "id", "label", "prediction", "probability")
_CAVEAT_KEYS = ("compared on", "to train it", "best", "estimate", "splits", "dev", "overlap")
_TERMS_PER_NAME = 3
_LABELS_PER_RING = 28
_MAX_LABEL_RINGS = 3
_LABEL_RING_SPACING = 0.26


def build_model_context(manifest: Manifest, read_table: TableReader) -> Context:
    findings = manifest["findings"]
    facts = findings.get("facts", {})
    context = {"facts": facts, "comparison_figure": None, "mistakes": None, "panel": None}
    context["stability_figure"] = _plot_stability(findings.get("settings", ()))
    context["metric_definitions"] = METRIC_DEFINITIONS
    if "recommended" in facts:
        context["facts"] = facts | {"recommended": format_recommendation(manifest)}
    context["caveats"] = _list_caveats(facts)
    context["metrics"] = _describe_metrics(findings) if "per_class" in findings else None
    if "results" in manifest["tables"]:
        # A run from before release 0.3 has only per-fold metrics, which the plot averages as its summary does.
        context["comparison_figure"] = _plot_comparison(findings.get("settings") or read_table("results").to_pylist())
    if "mistakes" in manifest["tables"]:
        context["mistakes"] = [
            row | {"passthrough": [(name, value) for name, value in row.items() if name not in _MISTAKE_COLUMNS]}
            for row in read_table("mistakes")[:_MAX_MISTAKES].to_pylist()
        ]
    if "features" in manifest["tables"]:
        context |= term_sections.build_selection_context(manifest, read_table("features"), {})
    return context | {"searches": term_sections.describe_searches(manifest)}


def build_comparison_context(manifest: Manifest) -> Context:
    findings = manifest["findings"]
    differences = {
        title: [100 * findings["measures"][f"{name}_difference{suffix}"] for suffix in ("", "_low", "_high")]
        for name, title in findings["metric_titles"].items()
    }
    x_axis = make_axis("candidate minus baseline, in points", zeroline=True, rangemode="tozero")
    facts = findings["facts"]
    return {"facts": facts, "caveats": _list_caveats(facts), "difference_figure": plot_intervals(differences, x_axis)}


def build_filter_context(manifest: Manifest) -> Context:
    histogram = manifest["findings"]["histogram"]
    removed_counts = [
        count - kept_count for count, kept_count in zip(histogram["documents"], histogram["kept"], strict=True)
    ]
    x_axis = make_axis(f"probability of {manifest['findings']['target_class']}", tickformat=".0%", range=[0, 1])
    figure = plot_histograms({"kept": histogram["kept"], "removed": removed_counts}, x_axis, make_axis("documents"))
    return {"histogram_figure": figure, "class_grid": build_kept_class_grid(manifest)}


def _list_caveats(facts: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(key.capitalize(), facts[key]) for key in _CAVEAT_KEYS if key in facts]


def _plot_comparison(rows: Sequence[Mapping[str, Any]]) -> Figure:
    columns = [column for column in ("macro_f1", "macro_f1_low", "macro_f1_high") if column in rows[0]]
    values: dict[str, dict[int | None, list[list[float]]]] = {}  # curve name -> k -> the values of each row
    for row in rows:
        name = f"{row['method'] if row['k'] else 'all terms'}, {row['weighting']}, {row['classifier']}"
        name, k = ("the default pipeline", None) if row["method"] == "recipe" else (name, row["k"])
        name += f", cost {row['cost']:g}" if row.get("cost") else ""
        values.setdefault(name, {}).setdefault(k, []).append([row[column] for column in columns])
    k_values = sorted({k for by_k in values.values() for k in by_k if k})
    curves = {
        name: [(k, *np.mean(by_k.get(k) or by_k[None], axis=0).tolist()) for k in k_values if k in by_k or None in by_k]
        for name, by_k in values.items()
    }
    dashed = [name for name, by_k in values.items() if None in by_k]
    return plot_lines(curves, _make_k_axis(k_values), make_axis("macro-F1", tickformat=".1~%"), dashed, markers=True)


def _plot_stability(rows: Sequence[Mapping[str, Any]]) -> Figure | None:
    """Plot a curve for each method, since the weighting, classifier and cost do not change the selected terms."""
    curves: dict[str, dict[int, float]] = {}
    for row in rows:
        if row.get("stability") is not None and row["method"] != "recipe":
            curves.setdefault(row["method"], {})[row["k"]] = row["stability"]
    if not curves:
        return None
    x_axis = _make_k_axis(sorted({k for by_k in curves.values() for k in by_k}))
    points = {method: sorted(by_k.items()) for method, by_k in curves.items()}
    return plot_lines(points, x_axis, make_axis("stability", range=[0, 1.03]), markers=True)


def _make_k_axis(k_values: Sequence[int]) -> Json:
    return make_axis("k, the number of terms kept", type="log", tickvals=k_values)


def _describe_metrics(findings: Mapping[str, Any]) -> Context:
    per_class = findings["per_class"]
    labels = sort_by_size({label: metrics["documents"] for label, metrics in per_class.items()})
    rows = [format_class_metrics(label, per_class[label]) for label in labels[:_MAX_TABLE_CLASSES]]
    context: Context = {"rows": rows, "class_count": len(labels), "curves": None}
    if curves := findings.get("precision_recall"):
        points = {label: zip(curve["recall"], curve["precision"], strict=True) for label, curve in curves.items()}
        x_axis, y_axis = (make_axis(name, tickformat=".0%", range=[-0.03, 1.03]) for name in ("recall", "precision"))
        context["curves"] = plot_lines(points, x_axis, y_axis)
    indices = {label: index for index, label in enumerate(findings["confusion"]["labels"])}
    labels = [label for label in labels if label in indices][:_MAX_MATRIX_CLASSES]
    matrix_rows = [findings["confusion"]["counts"][indices[label]] for label in labels]
    shares = [[row[indices[label]] / (sum(row) or 1) for label in labels] for row in matrix_rows]
    texts = [[f"{row[indices[label]]:,.0f}" for label in labels] for row in matrix_rows]
    figure = plot_heatmap(shares, texts, labels, ("predicted class", "true class"))
    return context | {"confusion": figure, "confusion_size": len(labels)}


def build_cluster_context(manifest: Manifest, read_table: TableReader) -> Context:
    sizes = manifest["findings"]["clusters"]
    document_count = sum(sizes.values())
    term_lists = term_sections.build_term_lists(read_table("terms"), {}, term_sections.EXPANDED_TERM_COUNT)
    clusters = {}
    for cluster_id, color in assign_colors(sort_by_size(sizes)).items():
        cluster = {"id": cluster_id, "size": sizes[cluster_id], "share": sizes[cluster_id] / document_count}
        top_terms = term_sections.get_top_terms(term_lists.get(cluster_id), _TERMS_PER_NAME)
        clusters[cluster_id] = cluster | {"color": color, "top_terms": top_terms}
    examples: dict[str, list[tuple[str, str]]] = {}
    for row in read_table("examples").to_pylist() if "examples" in manifest["tables"] else ():
        examples.setdefault(row["label"], []).append((row["id"], format_quotation(row)))
    context = {"clusters": list(clusters.values())[: term_sections.MAX_LISTS], "cluster_count": len(sizes)}
    return context | {"examples": examples, "term_lists": term_lists, "map": _plot_map(read_table("map"), clusters)}


def _plot_map(table: pa.Table, clusters: Mapping[str, Context]) -> Figure:
    coordinates = np.column_stack([to_numpy(table["x"]), to_numpy(table["y"])])
    assignments = to_numpy(table["cluster"])
    is_ring = len(clusters) > 2  # Two clusters are at the ends of a line segment.
    traces, labels, positions = [], [], []
    for index in np.unique(assignments):
        key = str(index)
        color = clusters[key]["color"]
        name = escape_label(" ".join([f"{index}.", *clusters[key]["top_terms"]]))
        points = coordinates[assignments == index].round(3)
        trace = {"type": "scatter", "mode": "markers", "x": points[:, 0].tolist(), "y": points[:, 1].tolist()}
        marker = {"size": 5, "color": color, "opacity": 0.6}
        traces.append(trace | {"marker": marker, "hoverinfo": "text", "hovertext": name})
        # In a ring, the label is in the direction of the outermost points.
        positions.append(np.linalg.norm(points, axis=1) ** 8 @ points if is_ring else np.median(points, axis=0))
        labels.append({"text": key, "showarrow": False, "bgcolor": "white", "bordercolor": color, "font": {"size": 11}})
    label_points = np.array(positions)
    axis = make_axis("", visible=False)
    if is_ring:
        label_points = _spread_around_circle(label_points)
        limit = float(np.linalg.norm(label_points, axis=1).max()) + _LABEL_RING_SPACING / 2
        axis["range"] = [-limit, limit]
    annotations = [label | {"x": x, "y": y} for label, (x, y) in zip(labels, label_points.tolist(), strict=True)]
    return Figure(make_spec(traces, axis, axis, annotations=annotations, height=440))


def _spread_around_circle(directions: FloatArray) -> FloatArray:
    """Return a point outside the unit circle near each of `directions`, far enough apart for a label on a phone."""
    from scipy.optimize import isotonic_regression

    count = len(directions)
    ring_count = min(math.ceil(count / _LABELS_PER_RING), _MAX_LABEL_RINGS)
    slot_count = ring_count * math.ceil(max(count / ring_count, _LABELS_PER_RING))
    min_gap = 2 * math.pi / slot_count
    angles = np.arctan2(directions[:, 1], directions[:, 0])
    order = np.argsort(angles, kind="stable")
    indices = np.arange(count)
    # Neighbours are `min_gap` apart if their offsets from evenly spaced angles do not decrease.
    offsets = isotonic_regression(angles[order] - min_gap * indices).x
    # The last label also neighbours the first, which can be in the same ring.
    slack = min_gap * (slot_count - ring_count * math.ceil(count / ring_count))
    center = (offsets[0] + offsets[-1]) / 2
    angles = offsets.clip(center - slack / 2, center + slack / 2) + min_gap * indices
    radii = 1 + _LABEL_RING_SPACING * (0.5 + indices % ring_count)
    points: FloatArray = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])[np.argsort(order)]
    return points


def plot_clusterings(results: pa.Table) -> dict[str, Figure]:
    """Plot each available metric against the share of terms. The first row of `results` is the all-terms baseline."""
    baseline, *rows = results.to_pylist()
    shares = sorted({row["share"] for row in rows})
    x_axis = make_axis("share of the terms kept", type="log", tickvals=shares, tickformat=".2~%")
    figures = {}
    for metric, title in [("f_measure", "F"), ("cohesiveness", "Cohesiveness")]:
        if baseline[metric] is not None:
            curves = {"all terms": [(share, baseline[metric]) for share in shares]}
            for row in rows:
                curves.setdefault(row["method"], []).append((row["share"], row[metric]))
            figures[title] = plot_lines(curves, x_axis, make_axis(title), dashed=["all terms"], markers=True)
    return figures
