"""Preconditioned L-BFGS for one class. The caller computes the loss, so that one pass can serve many classes."""

import math
from collections import deque

import numpy as np

from fs_spark.models.loss_sums import LossBlock
from fs_spark.models.objective import BinaryLinearModel
from fs_spark.models.preconditioner import Preconditioner
from fs_spark.utils.arrays import F32, FloatArray

_HISTORY_SIZE = 10
_SUFFICIENT_DECREASE = 1e-4  # the Armijo constant
_STALE_OBJECTIVE_RATIO = 3  # The preconditioner is rebuilt when the objective has fallen by this factor.
_ESTIMATE_MARGIN = 2  # The error is only estimated, and the estimate can be half the true value.
_FAST_PASS_COUNT = 11
_MIN_STEP_SIZE = 1e-6  # Below this, float32 rounding hides any decrease.


class Lbfgs:
    """Vectors have the intercept last. The caller evaluates `get_trial_coefficients`, and calls `update`."""

    def __init__(
        self,
        start: BinaryLinearModel,
        scale: FloatArray,
        sample: LossBlock,
        tolerance: float,
        max_error: float = math.inf,
    ) -> None:
        """`scale` has the class's global term weights, and `sample` some of its documents.

        It stops when the objective is within both the fraction `tolerance` and `max_error` of its minimum.
        """
        self.is_finished = self.is_converged = False
        self.needs_curvature = True
        self._scale = np.append(scale, 1).astype(np.float32)
        self._sample = sample
        self._tolerance = tolerance
        self._max_error = max_error
        self._weights = np.append(start.coefficients, start.intercept).astype(np.float32)
        self._gradient = self._step = np.zeros_like(self._weights)
        self._objective = self._preconditioned_objective = math.inf
        self._objectives = [math.inf]  # after each pass
        self._step_size = 1.0
        self._history: deque[tuple[F32, F32, float]] = deque(maxlen=_HISTORY_SIZE)  # s, y and 1 / s.y

    def get_trial_coefficients(self) -> F32:
        """Return the point to evaluate, as coefficients of the local weights."""
        return (self._weights + self._step) * self._scale

    def get_model(self) -> BinaryLinearModel:
        # Near the minimum the next step is reliable, so it is taken without the pass that would verify it.
        weights = self._weights + self._step if self.is_converged else self._weights
        return BinaryLinearModel(weights[:-1].astype(float), float(weights[-1]), self.is_converged)

    def update(self, loss: float, loss_gradient: FloatArray, loss_curvature: FloatArray | None) -> None:
        """Accept or reject the trial point, and choose the next one. A rejection halves the step size."""
        weights = self._weights + self._step
        objective = loss + float(np.square(weights, dtype=float).sum()) / 2
        gradient = loss_gradient.astype(np.float32) * self._scale + weights
        gradient_change = gradient - self._gradient
        if (step_curvature := _dot(self._step, gradient_change)) > 0:
            self._history.append((self._step, gradient_change, 1 / step_curvature))

        is_accepted = objective <= self._objective + _SUFFICIENT_DECREASE * _dot(self._gradient, self._step)
        self._step_size = 1.0 if is_accepted else self._step_size / 2
        if is_accepted:
            self._weights, self._objective, self._gradient = weights, objective, gradient
            if self.needs_curvature:
                assert loss_curvature is not None
                diagonal = loss_curvature.astype(np.float32) * self._scale**2 + 1
                self._preconditioner = Preconditioner.from_sample(self._sample, self._scale, weights, diagonal)
                self._preconditioned_objective = objective
            self.needs_curvature = _STALE_OBJECTIVE_RATIO * objective < self._preconditioned_objective

        direction = self._compute_direction()
        self._step = np.float32(-self._step_size) * direction
        self._objectives.append(self._objective)
        # The predicted decrease alone is about a third of the remaining error. With the recent decrease, it is close.
        # A problem that takes more passes converges more slowly, so it needs a longer window.
        window = max(1, (len(self._objectives) - _FAST_PASS_COUNT) // 3)
        recent_decrease = self._objectives[-1 - window] - self._objective
        estimated_error = recent_decrease + _dot(self._gradient, direction) / 2
        is_within_tolerance = _ESTIMATE_MARGIN * estimated_error <= min(
            self._tolerance * self._objective, self._max_error
        )
        is_stalled = self._step_size < _MIN_STEP_SIZE
        self.is_converged = is_within_tolerance and (is_accepted or is_stalled)
        self.is_finished = self.is_converged or is_stalled

    def _compute_direction(self) -> F32:
        """Return the inverse Hessian times the gradient, by the two-loop recursion (Nocedal 1980)."""
        direction = self._gradient.copy()
        alphas = []
        for s, y, rho in reversed(self._history):
            alphas.append(rho * _dot(s, direction))
            direction -= alphas[-1] * y
        direction = self._preconditioner.apply(direction)
        if self._history:
            _, y, rho = self._history[-1]
            direction /= rho * _dot(y, self._preconditioner.apply(y))
        for (s, y, rho), alpha in zip(self._history, reversed(alphas), strict=True):
            direction += (alpha - rho * _dot(y, direction)) * s
        return direction


def _dot(left: F32, right: F32) -> float:
    return float(np.einsum("i,i", left, right))  # BLAS would start threads, and its result depends on their number.
