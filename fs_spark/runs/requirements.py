"""--require: conditions on a run's metrics, which must hold before the run is committed."""

import difflib
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fs_spark.utils.errors import RequirementError, UserError
from fs_spark.utils.options import float_parser

_OPERATORS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_OPERATORS |= {">": operator.gt, "<": operator.lt, "=": operator.eq}
_REQUIREMENT_PATTERN = rf"\s*(\w+)\s*({'|'.join(_OPERATORS)})\s*([^<>=]+?)\s*"
_FRACTION_PATTERN = r"share|accuracy|f1|auc|drift|calibration|nmi|purity|f_measure"  # metrics of magnitude 1 or less


class Requirement(NamedTuple):
    metric: str
    relation: str
    limit: float

    def __str__(self) -> str:
        return f"{self.metric}{self.relation}{self.limit:.15g}"

    def is_met_by(self, value: float) -> bool:
        return bool(_OPERATORS[self.relation](value, self.limit))


def parse_requirements(value: str | Sequence[str]) -> tuple[Requirement, ...]:
    """Parse one condition, such as `accuracy>=0.9`, or a list of them."""
    return tuple(map(_parse_requirement, value if isinstance(value, list | tuple) else [value]))


def _parse_requirement(text: Any) -> Requirement:
    match = re.fullmatch(_REQUIREMENT_PATTERN, text) if isinstance(text, str) else None
    if not match:
        raise ValueError("a quoted condition such as 'accuracy>=0.9', with one of >= <= > < == !=")
    metric, relation, limit_text = match.groups()
    try:
        limit = float_parser()(limit_text)
    except ValueError:
        raise ValueError(f"a number after {metric}{relation}") from None
    if abs(limit) > 1 and re.search(_FRACTION_PATTERN, metric):  # As a percentage, `dropped_share<=5` would never fail.
        raise ValueError(f"a fraction of at most 1 for {metric}")
    return Requirement(metric, relation, limit)


def validate_metric_names(requirements: Sequence[Requirement], known_names: Sequence[str], job: str) -> None:
    for requirement in requirements:
        if requirement.metric not in known_names:
            matches = difflib.get_close_matches(requirement.metric, known_names, 1)
            hint = "".join(f" Did you mean {name}?" for name in matches)
            raise UserError(
                f"--require names the metric {requirement.metric}, which {job} does not report. "
                f"Its metrics are {', '.join(known_names)}.{hint}"
            )


def check_requirements(requirements: Sequence[Requirement], metrics: Mapping[str, float]) -> None:
    """Raise RequirementError for all the requirements whose metric fails the condition or is not in `metrics`."""
    failures = {}
    for requirement in requirements:
        value = metrics.get(requirement.metric)
        if value is None:
            failures[str(requirement)] = f"{requirement.metric} could not be measured"
        elif not requirement.is_met_by(value):
            rounded = round(value, 4)
            failures[str(requirement)] = (
                f"{requirement.metric} is {value if requirement.is_met_by(rounded) else rounded}"
            )
    if failures:
        details = "; ".join(f"{problem}, expected {condition}" for condition, problem in failures.items())
        raise RequirementError(f"A requirement failed, so nothing was published: {details}.", list(failures), metrics)
