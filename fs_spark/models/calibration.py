"""Probability calibration: one increasing piecewise-linear curve, fitted to a classifier's held-out scores.

A class's logit is the curve at its score, plus its offset. The probabilities are the softmax of the logits or, for
multi-label data, the sigmoid of each.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fs_spark.native import kernel
from fs_spark.utils.arrays import F64, BoolArray, F64Matrix, FloatArray
from fs_spark.vectorization.training_set import Parameters

_MAX_SEGMENTS, _DOCUMENTS_PER_SEGMENT = 6, 150
_MAX_ITERATIONS = 40
_TOLERANCE = 0.01
_MIN_INCREMENT = 0.01  # of the curve, over one segment
_WEAK_PRECISION = 0.01  # This prior only keeps the fit finite. Slope changes and offsets have a prior of precision 1.


class HeldOutScores(NamedTuple):
    """Documents that the scoring model was not fitted on. `scores` and `y_true` have shape (documents, classes)."""

    scores: FloatArray
    y_true: BoolArray
    weights: FloatArray


@dataclasses.dataclass(frozen=True)
class Calibration:
    knots: FloatArray  # The curve is linear between these scores, and is extrapolated linearly beyond the ends.
    logits: FloatArray  # the curve's value at each knot
    offsets: FloatArray
    multi_label: bool

    @classmethod
    def fit(cls, held_out: HeldOutScores, multi_label: bool, with_offsets: bool) -> "Calibration":
        """Maximize the likelihood by Newton's method. Without offsets, the top score is the most probable class."""
        scores, y_true, weights = held_out
        weights = (weights / weights.mean())[:, np.newaxis]
        knots = _choose_knots(scores, y_true)
        widths = np.diff(knots)
        ramps = (scores - knots[:-1, None, None]) / widths[:, None, None]
        ramps[1:] = ramps[1:].clip(min=0)
        ramps[:-1] = ramps[:-1].clip(max=1)
        basis = np.concatenate([ramps, np.ones((1, *scores.shape))])
        # As in Platt (1999), label smoothing prevents probabilities of 0 and 1 when there are no held-out errors.
        smoothing = 2 / (len(scores) + 2)
        targets = (1 - smoothing) * y_true + smoothing / scores.shape[1]
        prior = _WEAK_PRECISION * np.eye(len(basis))
        prior[:-1, :-1] += np.eye(len(widths)) - np.outer(widths, widths) / (widths @ widths)
        increments = np.zeros(len(basis))  # one per segment, then the curve's value at the first knot
        offsets = np.zeros(scores.shape[1])
        for _ in range(_MAX_ITERATIONS):
            p = np.exp(_normalize_logits(np.tensordot(increments, basis, 1) + offsets, multi_label))
            errors, variances = weights * (targets - p), weights * p * (1 - p)
            offset_steps = (errors.sum(axis=0) - offsets) / (variances.sum(axis=0) + 1) * with_offsets
            slopes = (basis if multi_label else basis - (basis * p).sum(axis=2, keepdims=True)).reshape(len(basis), -1)
            hessian = slopes * (variances if multi_label else weights * p).ravel() @ slopes.T + prior
            gradient = slopes @ errors.ravel() - prior @ increments
            is_free = np.append((increments > _MIN_INCREMENT)[:-1] | (gradient > 0)[:-1], True)  # for monotonicity
            step = np.zeros(len(increments))
            step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
            previous = increments
            increments = previous + step / max(1 + with_offsets, np.abs(step).max() / 2)
            increments[:-1] = increments[:-1].clip(min=_MIN_INCREMENT)
            offsets = offsets + offset_steps.clip(-2, 2) / 2
            if np.abs([*(increments - previous), *offset_steps]).max() < _TOLERANCE:
                break
        return cls(knots, increments[-1] + np.append(0, increments[:-1].cumsum()), offsets, multi_label)

    def predict_log_proba(self, scores: FloatArray) -> FloatArray:
        logits = np.empty(scores.shape)
        _interpolate(np.ascontiguousarray(scores, float), self.knots, self.logits, self.offsets, logits)
        return _normalize_logits(logits, self.multi_label)

    def to_arrays(self) -> dict[str, Any]:
        return {"calibration.knots": self.knots, "calibration.logits": self.logits, "calibration.offsets": self.offsets}

    @classmethod
    def from_arrays(cls, arrays: Parameters, multi_label: bool) -> "Calibration | None":
        return cls(arrays["knots"], arrays["logits"], arrays["offsets"], multi_label) if arrays else None


def _choose_knots(scores: FloatArray, y_true: BoolArray) -> FloatArray:
    """Place the knots at quantiles of the relevant scores: each document's top two, and those of its true classes."""
    relevant = np.concatenate([np.partition(scores, -2, axis=1)[:, -2:].ravel(), scores[y_true], [scores.min()]])
    segment_count = int(np.clip(len(scores) // _DOCUMENTS_PER_SEGMENT, 1, _MAX_SEGMENTS))
    knots = np.quantile(relevant, np.linspace(0, 1, segment_count + 1))
    knots = knots[np.append(True, np.diff(knots) > 1e-9)]
    return np.asarray(knots if len(knots) > 1 else knots + np.arange(2))


def _normalize_logits(logits: FloatArray, multi_label: bool) -> FloatArray:
    if multi_label:
        return -np.logaddexp(0, -logits)
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


@kernel
def _interpolate(scores: F64Matrix, knots: F64, knot_logits: F64, offsets: F64, logits: F64Matrix) -> int:
    for row in range(scores.shape[0]):
        for column in range(scores.shape[1]):
            score = scores[row, column]
            segment = 0
            for knot in range(1, len(knots) - 1):
                segment += score > knots[knot]
            slope = (knot_logits[segment + 1] - knot_logits[segment]) / (knots[segment + 1] - knots[segment])
            logits[row, column] = knot_logits[segment] + slope * (score - knots[segment]) + offsets[column]
    return 0
