"""Builds plotly.js figures as JSON, because importing plotly's Python classes takes longer than a small job."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fs_spark.report.terminal import escape_unprintable, truncate_middle

Json = dict[str, Any]
Curves = Mapping[str, Iterable[Sequence[float]]]  # name -> points, each (x, y) or (x, y, low, high)

_PALETTE = "#1f6fb2 #d9640d #23873f #c62f3e #7d55b5 #8a5a44 #d455a8 #60686f #8f8f12 #0e98a8"
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x")
_GOLDEN_ANGLE = 137.508
_MAX_TICK_LENGTH = 12


class Figure(NamedTuple):
    spec: Json
    legend: Mapping[str, str] = {}  # name -> color
    is_clickable: bool = False
    full_names: Sequence[str] = ()  # numbered from 1, if the chart's labels are abbreviated


def abbreviate_names(names: Sequence[str], max_length: int) -> tuple[list[str], Sequence[str]]:
    """Return distinct labels, and `Figure.full_names`. Truncated names can be equal, so their labels are numbered."""
    if all(len(name) <= max_length for name in names):
        return list(names), ()
    return [f"{number}. {truncate_middle(name, max_length)}" for number, name in enumerate(names, 1)], names


def assign_colors(names: Sequence[str]) -> dict[str, str]:
    """Give each name a distinct color. If the palette is too small, space the hues by the golden angle."""
    colors = _PALETTE.split()
    if len(names) > len(colors):
        colors = [f"hsl({(208 + n * _GOLDEN_ANGLE) % 360:.0f},70%,{(42, 30, 55)[n % 3]}%)" for n in range(len(names))]
    return dict(zip(names, colors, strict=False))


def make_axis(title: str, **settings: Any) -> Json:
    """Return an axis with a fixed range, so that a swipe scrolls the page."""
    heading = {"text": escape_label(title), "standoff": 8}
    return {"title": heading, "automargin": True, "fixedrange": True, "zeroline": False, **settings}


def make_spec(traces: Sequence[Json], x_axis: Json, y_axis: Json, **layout: Any) -> Json:
    defaults = {"margin": {"l": 10, "r": 16, "t": 16, "b": 10}, "height": 380, "dragmode": False, "showlegend": False}
    return {"data": traces, "layout": defaults | {"xaxis": x_axis, "yaxis": y_axis, "hovermode": "closest"} | layout}


def plot_lines(curves: Curves, x_axis: Json, y_axis: Json, dashed: Sequence[str] = (), markers: bool = False) -> Figure:
    # Dashed curves are last, so that a curve has the same color and symbol in a chart without them.
    colors = assign_colors(sorted(curves, key=lambda name: name in dashed))
    traces = []
    for index, name in enumerate(colors):
        x, y, *bounds = zip(*curves[name], strict=True)
        has_markers = len(x) == 1 or (markers and name not in dashed)
        trace: Json = {
            "type": "scatter",
            "name": escape_label(name),
            "mode": "lines+markers" if has_markers else "lines",
        }
        line = {"color": colors[name], "dash": "dash" if name in dashed else "solid"}
        if bounds:
            trace["error_y"] = _make_error_bars(list(zip(y, *bounds, strict=True)))
        traces.append({**trace, "x": x, "y": y, "line": line, "marker": {"symbol": _SYMBOLS[index % len(_SYMBOLS)]}})
    return Figure(make_spec(traces, x_axis, y_axis), colors if len(curves) > 1 else {})


def plot_histograms(histograms: Mapping[str, Sequence[int]], x_axis: Json, y_axis: Json) -> Figure:
    """Plot stacked histograms, whose equal bins cover the range from 0 to 1."""
    colors = assign_colors(list(histograms))
    traces = []
    for name, counts in histograms.items():
        centers = [(index + 0.5) / len(counts) for index in range(len(counts))]
        traces.append({"type": "bar", "name": name, "x": centers, "y": counts, "marker": {"color": colors[name]}})
    return Figure(make_spec(traces, x_axis, y_axis, barmode="stack", bargap=0), colors)


def plot_intervals(estimates: Mapping[str, Sequence[float]], x_axis: Json) -> Figure:
    """Plot each name's (value, low, high) as a point with a horizontal error bar, in a row of its own."""
    trace: Json = {"type": "scatter", "mode": "markers", "marker": {"color": _PALETTE.split()[0], "size": 9}}
    trace |= {"x": [value for value, _, _ in estimates.values()], "y": list(map(escape_label, estimates))}
    trace["error_x"] = _make_error_bars(list(estimates.values()))
    y_axis = make_axis("metric", type="category", autorange="reversed")
    return Figure(make_spec([trace], x_axis, y_axis, height=110 + 40 * len(estimates)))


def _make_error_bars(estimates: Sequence[Sequence[float]]) -> Json:
    """Return plotly's error bars for `estimates`, each of which is (value, low, high)."""
    upper = [high - value for value, _, high in estimates]
    lower = [value - low for value, low, _ in estimates]
    return {"type": "data", "symmetric": False, "array": upper, "arrayminus": lower, "thickness": 1, "width": 3}


def plot_heatmap(shares: list[list[float]], texts: list[list[str]], names: list[str], titles: Sequence[str]) -> Figure:
    """Plot a square matrix. `names` label its rows and columns, and `titles` its x and y axes."""
    x_title, y_title = titles
    labels = [escape_label(name) for name in names]
    trace: Json = {"type": "heatmap", "z": shares, "zmin": 0, "zmax": 1, "zauto": False, "showscale": False}
    trace |= {"colorscale": [[0, "#f7fbff"], [1, "#08306b"]], "text": texts, "hoverinfo": "text"}
    trace["hovertext"] = [
        [f"{y_title}: {y}<br>{x_title}: {x}<br>{text}" for x, text in zip(labels, row, strict=True)]
        for y, row in zip(labels, texts, strict=True)
    ]
    if len(names) <= 20:
        trace["texttemplate"] = "%{text}"
    tick_texts, full_names = abbreviate_names(names, _MAX_TICK_LENGTH)
    font = {"size": 12 if len(names) <= 10 and not full_names else 9}
    ticks = {"tickvals": list(range(len(names))), "ticktext": list(map(escape_label, tick_texts)), "tickfont": font}
    x_axis = make_axis(x_title, **ticks)
    if len(names) > 5:
        x_axis["tickangle"] = 90  # At a smaller angle, the last label is clipped.
    y_axis = make_axis(y_title, autorange="reversed", **ticks)
    return Figure(make_spec([trace], x_axis, y_axis, height=260 + 15 * len(names)), full_names=full_names)


def escape_label(text: str) -> str:
    """Escape user text for plotly.js, which parses a subset of HTML in labels."""
    return html.escape(escape_unprintable(text), quote=False)
