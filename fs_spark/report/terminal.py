"""Plain-text formatting: escaping, truncation and column alignment."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_UNPRINTABLE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")


def escape_unprintable(text: str) -> str:
    """Escape control and bidirectional characters, so that a label cannot inject terminal commands."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE_CATEGORIES else c for c in text)


def escape_controls(text: str) -> str:
    """Escape only the characters that a spreadsheet cannot store. Line breaks and emoji joiners are unchanged."""
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def truncate_middle(text: str, max_length: int) -> str:
    """Keep both ends of `text`, because long names often differ only in their suffix."""
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " | ".join(f"{item:.6g}" if isinstance(item, float) else format_cell(item) for item in value)
    if isinstance(value, dict):
        return " | ".join(f"{key}: {format_cell(item)}" for key, item in value.items())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def get_display_width(text: str) -> int:
    base_characters = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in base_characters)


def format_table(rows: Sequence[Sequence[str]], numeric_columns: Sequence[int] = ()) -> str:
    """Align `rows` in columns. The columns whose indices are in `numeric_columns` are right-aligned."""
    rows = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - get_display_width(cell))
        return padding + cell if index in numeric_columns else cell + padding

    return "\n".join("  ".join(pad_cell(index, cell) for index, cell in enumerate(row)).rstrip() for row in rows)
