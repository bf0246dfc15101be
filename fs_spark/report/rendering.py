"""The Jinja2 environment. Import this module only to render HTML, because jinja2 is slow to import."""

import re
from typing import Any

import jinja2

from fs_spark.report.terminal import escape_controls, escape_unprintable, format_cell, format_count, truncate_middle

_MAX_EXCERPT_LENGTH = 50_000


def render_template(name: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(name).render(context)


def _finalize_value(value: Any) -> Any:
    """Escape the control characters in every string that a template prints, unless it is already markup."""
    return escape_controls(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _split_on_term(text: str, term: str) -> list[str]:
    """Split `text` so that the parts at odd indices match `term`. Only ASCII terms need word boundaries."""
    pattern = f"(?<![a-z])({re.escape(term)})(?![a-z])" if term.isascii() else f"({re.escape(term)})"
    return re.split(pattern, text, flags=re.IGNORECASE)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("fs_spark.report"), autoescape=True, finalize=_finalize_value, trim_blocks=True
)
_ENVIRONMENT.undefined = jinja2.StrictUndefined
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
_ENVIRONMENT.filters.update(
    cell=format_cell,
    escape_unprintable=escape_unprintable,
    excerpt=lambda value: truncate_middle(format_cell(value), _MAX_EXCERPT_LENGTH),
    percent=lambda share: "0%" if not share else "<0.1%" if share < 0.0005 else f"{share:.1%}",
    quantity=format_count,
    ratio=lambda ratio: f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}",
    split_on_term=_split_on_term,
    thousands="{:,}".format,
)
