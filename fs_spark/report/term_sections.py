"""Template variables for feature selection: term lists by class, group or change, and comparisons of methods."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.feature_selection.features_table import filter_positive_terms, group_rows
from fs_spark.feature_selection.secondary_terms import compute_class_correlations
from fs_spark.report.figures import (
    Figure,
    abbreviate_names,
    assign_colors,
    escape_label,
    make_axis,
    make_spec,
    plot_heatmap,
    plot_lines,
)
from fs_spark.report.glossary import format_method, list_score_names
from fs_spark.report.plain_tables import Examples, compute_shares, list_term_keys
from fs_spark.report.run_description import Context, Manifest, has_change_lists, sort_by_size, sort_groups
from fs_spark.report.terminal import truncate_middle
from fs_spark.scores import SCORES
from fs_spark.utils.arrays import filter_rows, take_rows, to_numpy

EXPANDED_TERM_COUNT = 10  # The rest of a list is collapsed.
MAX_LISTS = 300
_MAX_GROUPS = 100
_MAX_TERMS = 50
_MAX_LONG_LISTS = 40  # With more lists, each has only EXPANDED_TERM_COUNT terms.
_MAX_SCATTERS = 20
_MAX_HEADER_LISTS = 3
_CHANGES = ["new", "rising", "falling"]
_NUMBERS = "numbers"
_NUMBER_PATTERN = r"^[\pP ]*\pN[\pN\pP ]*$"
_MAX_CURVES = 10
_MAX_CURVE_POINTS = 500
_MAX_COMPARED_TERMS = 1_000


class Term(NamedTuple):
    text: str
    share: float  # of the class's documents; with --against, of the input's
    rest_share: float | None  # of the other documents, if there are classes
    p_value: float | None
    examples: Sequence[tuple[str, str]]


class TermList(NamedTuple):
    terms: Sequence[Term]
    total_count: int  # before truncation
    max_share: float  # the share of a full-width bar
    class_size: int | None  # the denominator of `Term.share`, which excludes the test documents


def build_term_lists(features: pa.Table, examples: Examples, max_terms: int) -> dict[str, TermList]:
    """Group the first method's terms by their positively associated class, or by their `change` column."""
    if not len(features):
        return {}
    features = take_rows(features, next(group_rows(features, "method"))[1])
    words = features.filter(pc.equal(features["kind"], "word"))  # Character n-grams only repeat fragments of words.
    features = words if len(words) else features
    has_classes = not features["class_df"].null_count
    features = filter_positive_terms(features) if has_classes else features
    key_columns = ["label", "top_label"]
    if "change" in features.column_names:
        # A change of format, such as numbered lists, shifts many numbers at once, which would displace the words.
        is_number = pc.match_substring_regex(features["term"], _NUMBER_PATTERN)
        features = features.append_column("list", pc.if_else(is_number, _NUMBERS, features["change"]))
        key_columns = ["list"]
    return {
        name: _build_term_list(take_rows(features, indices[:max_terms]), len(indices), examples, has_classes)
        for name, indices in group_rows(features, *key_columns)
    }


def _build_term_list(rows: pa.Table, total_count: int, examples: Examples, has_classes: bool) -> TermList:
    nulls = [None] * len(rows)
    if "change" in rows.column_names:
        columns = [rows[name].to_pylist() for name in ("rate", "reference_rate", "p_value")]
    elif has_classes:
        class_shares, rest_shares = compute_shares(rows)
        columns = [class_shares.fill_null(0).to_pylist(), rest_shares.to_pylist(), nulls]
    else:
        columns = [[row["df"] / row["documents"] for row in rows.to_pylist()], nulls, nulls]
    class_size = rows["class_size"][0].as_py() if has_classes else None
    terms = [
        Term(key[2], share, rest_share, p_value, examples.get(key, ()))
        for key, share, rest_share, p_value in zip(list_term_keys(rows), *columns, strict=True)
    ]
    return TermList(terms, total_count, max(max(term.share, term.rest_share or 0) for term in terms) or 1, class_size)


def get_top_terms(term_list: TermList | None, max_terms: int = 5) -> list[str]:
    return list(dict.fromkeys(term.text for term in term_list.terms))[:max_terms] if term_list else []


def plot_scatter(term_lists: Mapping[str, TermList], x_name: str, y_name: str, y_lists: Collection[str]) -> Figure:
    """Plot `Term.share` on the y axis for the lists named in `y_lists`, and on the x axis for the others."""
    colors = assign_colors(list(term_lists))
    rankings = ([(term, name) for term in term_list.terms] for name, term_list in term_lists.items())
    # page.js hides a label that overlaps an earlier one, so order the points by rank.
    points = [point for rank in itertools.zip_longest(*rankings) for point in rank if point]
    pairs = [(term.share, term.rest_share or 0)[:: -1 if name in y_lists else 1] for term, name in points]
    # A square-root scale separates the rare terms and, unlike a log scale, includes 0.
    x, y = ([math.sqrt(share) for share in shares] for shares in zip(*pairs, strict=True))
    limit = max(*x, *y) * 1.15
    tick_shares = [0, 0.01, 0.05, 0.2, 0.5, 1] if limit > 0.3 else [0, 0.001, 0.005, 0.02, 0.05]
    ticks = {"tickvals": list(map(math.sqrt, tick_shares)), "ticktext": [f"{100 * share:g}%" for share in tick_shares]}
    trace: dict[str, Any] = {"type": "scatter", "mode": "markers+text", "x": x, "y": y, "textposition": "top center"}
    trace |= {"text": [escape_label(truncate_middle(term.text, 20)) for term, _ in points], "cliponaxis": False}
    trace |= {"marker": {"color": [colors[name] for _, name in points], "opacity": 0.6}, "hoverinfo": "text"}
    trace["hovertext"] = [
        f"{escape_label(term.text)}<br>{escape_label(x_name)}: {x_share:.1%}<br>{escape_label(y_name)}: {y_share:.1%}"
        for (term, _), (x_share, y_share) in zip(points, pairs, strict=True)
    ]
    trace["customdata"] = [[term.text, *(text for _, text in term.examples)] for term, _ in points]
    diagonal = {"type": "line", "x0": 0, "y0": 0, "x1": limit, "y1": limit, "line": {"color": "#aab", "dash": "dot"}}
    short_names, full_names = abbreviate_names([x_name, y_name], 20)
    titles = (f"documents of {name} with the term" for name in short_names)
    x_axis, y_axis = (make_axis(title, range=[-0.08 * limit, limit], **ticks) for title in titles)
    return Figure(
        make_spec([trace], x_axis, y_axis, shapes=[diagonal], height=440),
        colors,
        is_clickable=True,
        full_names=full_names,
    )


class Panel(NamedTuple):
    """The term lists of a run, or of one group."""

    names: list[str]  # of the displayed lists
    list_count: int  # before truncation
    class_sizes: Mapping[str, int]
    term_lists: Mapping[str, TermList]
    scatter: Figure | None


def build_selection_context(manifest: Manifest, features: pa.Table, examples: Examples) -> Context:
    classes = manifest["classes"]
    term_lists = build_term_lists(_insert_secondary_terms(manifest, features), examples, _get_max_terms(len(classes)))
    if not term_lists:
        return {"panel": None, "top_terms": {}}
    names = _get_list_names(manifest, classes)
    header_names = [name for name in names if name in term_lists][:_MAX_HEADER_LISTS]
    names = _append_numbers(manifest, names, term_lists)
    panel = Panel(names[:MAX_LISTS], len(names), classes, term_lists, _plot_rates(manifest, classes, term_lists))
    top_terms = {name: get_top_terms(term_lists[name]) for name in header_names}
    return {"panel": panel, "top_terms": top_terms, "method": format_method(features["method"][0].as_py())}


def _insert_secondary_terms(manifest: Manifest, features: pa.Table) -> pa.Table:
    """List a term under each class that it is among the best of, after the class's terms that correlate more."""
    if "secondary_terms" not in manifest["findings"]:
        return features
    features = take_rows(features, next(group_rows(features, "method"))[1])
    secondary = pa.table(manifest["findings"]["secondary_terms"])
    secondary = secondary.append_column("method", pa.repeat(features["method"][0], len(secondary)))
    secondary = secondary.cast(features.select(secondary.column_names).schema)
    table = pa.concat_tables([features, secondary], promote_options="default")
    correlations = compute_class_correlations(table)
    positions = np.zeros(len(table))
    for _, rows in group_rows(table, "top_label"):
        own_rows, added_rows = rows[rows < len(features)], rows[rows >= len(features)]
        positions[own_rows] = np.arange(len(own_rows))
        positions[added_rows] = np.sort(-correlations[own_rows]).searchsorted(-correlations[added_rows], "right") - 0.5
    return take_rows(table, np.argsort(positions, kind="stable"))


def build_group_context(manifest: Manifest, features: pa.Table, examples: Examples) -> Context:
    groups = {group: manifest["findings"]["groups"][group]["classes"] for group in sort_groups(manifest)[:_MAX_GROUPS]}
    indices = dict(group_rows(features, "group"))
    max_terms = _get_max_terms(sum(len(classes) or 1 for classes in groups.values()))
    panels = {}
    for group, classes in groups.items():
        rows = take_rows(features, indices[group]) if group in indices else features[:0]
        term_lists = build_term_lists(rows, examples, max_terms)
        all_names = _get_list_names(manifest, classes)
        names = all_names[: max(MAX_LISTS // len(groups), len(_CHANGES))]
        if not has_change_lists(manifest):
            names.sort()  # Use the same class order in every group.
        scatter = _plot_rates(manifest, classes, term_lists) if term_lists and len(groups) <= _MAX_SCATTERS else None
        panels[group] = Panel(
            _append_numbers(manifest, names, term_lists), len(all_names), classes, term_lists, scatter
        )
    all_names = _get_list_names(manifest, manifest["classes"])
    names = all_names if len(all_names) == len(_CHANGES) else sorted(all_names[:_MAX_HEADER_LISTS])
    return {"panels": panels, "overview_names": names, "list_count": len(all_names), "get_top_terms": get_top_terms}


def _get_max_terms(list_count: int) -> int:
    return _MAX_TERMS if list_count <= _MAX_LONG_LISTS else EXPANDED_TERM_COUNT


def _get_list_names(manifest: Manifest, classes: Mapping[str, int]) -> list[str]:
    return _CHANGES if has_change_lists(manifest) else sort_by_size(classes) or [""]


def _append_numbers(manifest: Manifest, names: list[str], term_lists: Collection[str]) -> list[str]:
    return [*names, _NUMBERS] if has_change_lists(manifest) and _NUMBERS in term_lists else names


def _plot_rates(manifest: Manifest, classes: Mapping[str, int], term_lists: Mapping[str, TermList]) -> Figure | None:
    if has_change_lists(manifest):
        changes = {name: term_lists[name] for name in _CHANGES if name in term_lists}
        return plot_scatter(changes, "the reference", "the input", changes) if changes else None
    # In a multi-label corpus, the complement of one class is not the other class.
    if len(classes) != 2 or manifest["documents"] < sum(manifest["classes"].values()) or "" in term_lists:
        return None
    x_class, y_class = sorted(classes)
    return plot_scatter(dict(sorted(term_lists.items())), x_class, y_class, [y_class])


def build_method_context(manifest: Manifest, features: pa.Table) -> Context:
    tables = {}
    if not has_change_lists(manifest):
        tables = {method: take_rows(features, indices) for method, indices in group_rows(features, "method")}
    # The ranks of a search ("method+search") do not follow the filter's scores.
    figures = [_plot_scores(manifest, method, table) for method, table in tables.items() if "+" not in method]
    context = {"score_figures": figures, "max_curves": _MAX_CURVES, "is_per_class": not features["label"].null_count}
    agreement = _compute_agreement(tables) if len(tables) > 1 else None
    return context | {"agreement": agreement, "searches": describe_searches(manifest)}


def list_formulas(manifest: Manifest) -> list[tuple[str, str]]:
    return [(name, f"{SCORES[name].formula} ({SCORES[name].source})") for name in list_score_names(manifest)]


def describe_searches(manifest: Manifest) -> list[Context]:
    histories = manifest["findings"].get("search", {})
    return [_describe_search(name, histories) for name, history in histories.items() if history and "+" in name]


def _describe_search(name: str, histories: Mapping[str, Sequence[Sequence[float]]]) -> Context:
    from fs_spark.feature_selection.search.registry import SEARCHES

    method, _, algorithm = name.partition("+")
    history = histories[name]
    search = SEARCHES[algorithm]
    baseline = histories.get(method)
    if search.is_wrapper:  # The first evaluation of a wrapper search is of the filter's ranking.
        baseline = [history[0], [history[-1][0], history[0][1]]]
        axes = make_axis("sets of terms tried"), make_axis("best fitness so far")
    else:
        y_title = "running total of the criterion" if baseline else "the search's criterion"
        axes = make_axis("terms chosen"), make_axis(y_title)
    baseline_name = f"{method} alone"
    curves = {name: history, baseline_name: baseline} if baseline else {name: history}
    context = {
        "name": format_method(name),
        "score": history[-1][1],
        "explanation": f"{search.title} ({algorithm}): {search.description}",
    }
    context |= {"baseline_name": baseline_name, "baseline_score": baseline[-1][1] if baseline else None}
    return context | {"is_wrapper": search.is_wrapper, "figure": plot_lines(curves, *axes, dashed=[baseline_name])}


def _plot_scores(manifest: Manifest, method: str, features: pa.Table) -> Figure:
    indices_by_label = dict(group_rows(features, "label"))
    curves = {}
    for label in sort_by_size({label: manifest["classes"].get(label, 0) for label in indices_by_label})[:_MAX_CURVES]:
        rows = take_rows(features, indices_by_label[label])
        sample = take_rows(rows, np.arange(0, len(rows), 1 + len(rows) // _MAX_CURVE_POINTS))
        curves[label or method] = zip(sample["rank"].to_pylist(), sample["score"].to_pylist(), strict=True)
    return plot_lines(curves, make_axis("rank"), make_axis(f"score by {method}"))


def _compute_agreement(tables: Mapping[str, pa.Table]) -> Context:
    """Compute the overlap coefficient of the top terms for each pair of methods in `tables`."""
    depth = min(_MAX_COMPARED_TERMS, *(int(to_numpy(table["rank"]).max()) for table in tables.values()))
    heads = [filter_rows(table, to_numpy(table["rank"]) <= depth) for table in tables.values()]
    sets = [set(zip(*(head[name].to_pylist() for name in ("label", "kind", "term")), strict=True)) for head in heads]
    shares = [[len(a & b) / min(len(a), len(b)) for b in sets] for a in sets]
    texts = [[f"{share:.0%}" for share in row] for row in shares]
    figure = plot_heatmap(shares, texts, list(tables), ("other method", "method"))
    return {"depth": depth, "is_per_class": not heads[0]["label"].null_count, "figure": figure}
