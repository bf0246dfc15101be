"""Merges an adapter's parameters with its `options`."""

from collections.abc import Mapping
from typing import Any

from fs_spark.utils.errors import UserError


def merge_options(params: Mapping[str, Any], options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Merge the explicitly set `params` with `options`. By default, labels are neither normalized nor checked."""
    for name, value in (options or {}).items():
        if params.get(name, value) != value:
            raise UserError(f"{name} is {params[name]!r} as a parameter, and {value!r} in options. Give it once.")
    return {"label_case": "keep", "label_checks": False, **params, **(options or {})}
