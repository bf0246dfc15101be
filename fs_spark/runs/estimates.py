"""Formats metrics and their confidence intervals for summaries and pages."""

from collections.abc import Mapping
from typing import Any

INTERVAL_LEGEND = "95% intervals in brackets"
_MIN_PRINTED_P_VALUE = 0.001


def get_main_metrics(multi_label: bool) -> dict[str, str]:
    """Return the metrics' titles by name. For multi-label data micro-F1 is first, since accuracy is exact match."""
    if multi_label:
        return {"micro_f1": "micro-F1", "macro_f1": "macro-F1", "accuracy": "exact match"}
    return {"accuracy": "accuracy", "macro_f1": "macro-F1"}


def format_estimate(values: Mapping[str, Any], name: str) -> str:
    """Format the metric `name`, with its interval unless an earlier release computed `values`."""
    if f"{name}_low" not in values:
        return f"{values[name]:.1%}"
    return f"{values[name]:.1%} [{100 * values[f'{name}_low']:.1f}, {100 * values[f'{name}_high']:.1f}]"


def format_difference(values: Mapping[str, Any], name: str) -> str:
    """Format the paired difference of the metric `name` and its interval, in percentage points."""
    difference, low, high = (100 * values[f"{name}_difference{suffix}"] for suffix in ("", "_low", "_high"))
    return f"{difference:+.1f} [{low:+.1f}, {high:+.1f}]"


def format_p_value(p_value: float) -> str:
    return f"<{_MIN_PRINTED_P_VALUE}" if p_value < _MIN_PRINTED_P_VALUE else f"{p_value:.3f}"
