"""Exceptions that the user can act on, and helpers that format their messages."""

from collections.abc import Iterable, Mapping, Sequence


class UserError(ValueError):
    """An invalid input or option. The message names the value and the remedy. The command exits with status 2."""


class RequirementError(Exception):
    """A condition in `require` failed, and the job published nothing. The command exits with status 3.

    `failed` lists the failed conditions, and `metrics` has all the metrics of the rejected run.
    """

    def __init__(self, message: str, failed: Sequence[str] = (), metrics: Mapping[str, float] | None = None) -> None:
        super().__init__(message)
        self.failed = list(failed)
        self.metrics = dict(metrics or {})


class InputChangedError(OSError):
    """A file changed while a job read it. A retry can succeed, so the command exits with status 1."""


def make_column_conflict_error(names: Iterable[str]) -> UserError:
    return UserError(f"The DataFrame already has {format_list(names)}, which this adds. Rename or drop that.")


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    """Join `names` with commas, and replace those after the first `max_count` with their count."""
    items = [truncate_text(str(name), 40) for name in names]
    return ", ".join(items[:max_count]) + (f" and {len(items) - max_count:,} more" if len(items) > max_count else "")


def truncate_text(text: str, max_length: int = 60) -> str:
    return text if len(text) <= max_length else text[:max_length] + "..."


def get_first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0]
