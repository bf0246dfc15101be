"""The objective that `svm` and `logistic` minimize, with either solver.

For each one-vs-rest problem, with y = 1 or -1, it is (|w|^2 + b^2) / 2 + C sum of weight x loss(y (w . x + b)).
"""

import math
from typing import NamedTuple

from fs_spark.native import inlined
from fs_spark.utils.arrays import FloatArray

SQUARED_HINGE, LOGISTIC = range(1, 3)  # the losses

# A solver stops once the objective is within this fraction of its minimum.
TOLERANCE = 1e-4  # on the driver
DISTRIBUTED_TOLERANCE = 1e-3


class BinaryLinearModel(NamedTuple):
    """The model of one one-vs-rest problem."""

    coefficients: FloatArray
    intercept: float
    converged: bool


@inlined
def evaluate_loss(loss: int, margin: float) -> tuple[float, float, float]:
    """Return the loss at the margin y (w . x + b), and its first and second derivatives."""
    if loss == SQUARED_HINGE:
        slack = max(1 - margin, 0.0)
        return slack * slack, -2 * slack, 2.0 * (slack > 0)
    odds = math.exp(-abs(margin))
    error_probability = (odds if margin > 0 else 1.0) / (1 + odds)
    return math.log(1 + odds) + max(-margin, 0.0), -error_probability, error_probability * (1 - error_probability)
