"""The in-memory SVM solver: dual coordinate descent (Hsieh et al. 2008), as in liblinear.

liblinear is not used because its random state is global, so concurrent fits are not reproducible. This solver also
applies each class's term weights without copying the documents.
"""

from typing import NamedTuple

import numpy as np

from fs_spark.models.objective import BinaryLinearModel
from fs_spark.native import inlined, kernel, prefetch
from fs_spark.utils.arrays import F32, F64, I64, U32, BoolArray
from fs_spark.vectorization.matrices import CompactRows

MAX_EPOCHS = 1_000
_FIRST_CHECK_GAP = 0.01  # the estimated relative duality gap that triggers the first check of all documents
_INACTIVE_MARGIN = 1.1  # Shrinking: a document with a larger margin is inactive until the next check of all.
_WEIGHT, _SQUARED_SCALE = range(2)


class _Problem(NamedTuple):
    offsets: I64
    columns: U32
    values: F32
    signs: F64
    costs: F64
    cosine: int
    tolerance: F64  # one element


class _State(NamedTuple):
    terms: F64  # two values per term: coefficient x scale, and scale squared
    intercept: F64
    alphas: F64
    norms: F64  # of the scaled vectors; -1 until first needed
    active_rows: U32


def fit_svm(
    rows: CompactRows, scale: F64, cosine: bool, y: BoolArray, costs: F64, order: U32, seed: int, tolerance: float
) -> BinaryLinearModel:
    """Fit an SVM to the binary labels `y`. With `order`, a canonical row order, storage cannot change the result."""
    problem = _Problem(*rows, np.where(y, 1.0, -1.0), costs, cosine, np.array([tolerance]))
    terms = np.stack([np.zeros(len(scale)), scale**2], axis=1)
    alphas = np.zeros(len(y))
    state = _State(terms.ravel(), np.zeros(1), alphas, np.full_like(alphas, -1.0), order.copy())
    converged = _run_descent(problem, state, order, seed, MAX_EPOCHS)
    coefficients = np.divide(terms[:, _WEIGHT], scale, out=np.zeros(len(scale)), where=scale != 0)
    return BinaryLinearModel(coefficients, float(state.intercept[0]), bool(converged))


@kernel
def _run_descent(problem: _Problem, state: _State, order: U32, seed: int, max_epochs: int) -> int:
    rng_state = np.uint64(seed)
    active_count = len(order)
    check_gap = _FIRST_CHECK_GAP
    for _ in range(max_epochs):
        rng_state = _shuffle_prefix(state.active_rows, active_count, rng_state)
        active_count, gap, dual = _run_epoch(problem, state, active_count)
        if gap <= check_gap * dual:
            active_count, gap, dual = _check_all_rows(problem, state, order)
            if gap <= problem.tolerance[0] * dual:
                return 1
            check_gap = problem.tolerance[0] / 2
    return 0


@inlined
def _run_epoch(problem: _Problem, state: _State, active_count: int) -> tuple[int, float, float]:
    """Update each active document. Return the new active count, and estimates of the gap and the dual objective."""
    new_count, gap, dual = 0, 0.0, 0.0
    for index in range(active_count):
        row = state.active_rows[index]
        prefetch_offset = problem.offsets[state.active_rows[min(index + 2, active_count - 1)]]
        prefetch(problem.values, prefetch_offset)
        prefetch(problem.columns, prefetch_offset)
        margin = _compute_margin(problem, state, row)
        row_gap, row_dual = _compute_gap_terms(margin, state.alphas[row], problem.costs[row])
        gap, dual = gap + row_gap, dual + row_dual
        if state.alphas[row] > 0 or margin < 1:
            _update_row(problem, state, row, margin)
        state.active_rows[new_count] = row
        new_count += state.alphas[row] > 0 or margin < _INACTIVE_MARGIN
    return new_count, gap, dual


@inlined
def _check_all_rows(problem: _Problem, state: _State, order: U32) -> tuple[int, float, float]:
    """Activate every document near the margin. Return the active count, and the exact gap and dual objective."""
    new_count, gap, dual = 0, 0.0, 0.0
    for row in order:
        margin = _compute_margin(problem, state, row)
        row_gap, row_dual = _compute_gap_terms(margin, state.alphas[row], problem.costs[row])
        gap, dual = gap + row_gap, dual + row_dual
        state.active_rows[new_count] = row
        new_count += state.alphas[row] > 0 or margin < _INACTIVE_MARGIN
    return new_count, gap, dual


@inlined
def _compute_gap_terms(margin: float, alpha: float, cost: float) -> tuple[float, float]:
    """Return one document's terms of the duality gap and the dual objective, using |w|^2 = sum of alpha x margin."""
    slack = max(1 - margin, 0.0)
    penalty = alpha * alpha / (4 * cost)
    return cost * slack * slack + alpha * (margin - 1) + penalty, alpha * (1 - margin / 2) - penalty


@inlined
def _compute_margin(problem: _Problem, state: _State, row: int) -> float:
    if state.norms[row] < 0:
        state.norms[row] = np.sqrt(_compute_dot(problem, state.terms, row, _SQUARED_SCALE))
    product = _compute_dot(problem, state.terms, row, _WEIGHT) * _get_inverse_norm(problem, state, row)
    return float(problem.signs[row] * (product + state.intercept[0]))


@inlined
def _get_inverse_norm(problem: _Problem, state: _State, row: int) -> float:
    return 1 / float(state.norms[row]) if problem.cosine and state.norms[row] > 0 else 1.0


@inlined
def _compute_dot(problem: _Problem, terms: F64, row: int, field: int) -> float:
    """Return the dot product of a `field` of `terms` with the row (squared, for the scales), in two pipelined sums."""
    fields = terms[field:]
    even_sum = odd_sum = 0.0
    entry, end = np.uint64(problem.offsets[row]), np.uint64(problem.offsets[row + 1])
    one, two = np.uint64(1), np.uint64(2)
    while entry + one < end:
        even_sum += fields[two * problem.columns[entry]] * _square_if_scale(problem.values[entry], field)
        odd_sum += fields[two * problem.columns[entry + one]] * _square_if_scale(problem.values[entry + one], field)
        entry += two
    if entry < end:
        even_sum += fields[two * problem.columns[entry]] * _square_if_scale(problem.values[entry], field)
    return even_sum + odd_sum


@inlined
def _square_if_scale(value: float, field: int) -> float:
    return np.float64(value) * value if field == _SQUARED_SCALE else np.float64(value)


@inlined
def _update_row(problem: _Problem, state: _State, row: int, margin: float) -> None:
    inverse_norm = _get_inverse_norm(problem, state, row)
    diagonal = 0.5 / problem.costs[row]
    old_alpha = state.alphas[row]
    norm = state.norms[row] * inverse_norm
    state.alphas[row] = max(old_alpha - (margin - 1 + old_alpha * diagonal) / (norm * norm + 1 + diagonal), 0.0)
    delta = (state.alphas[row] - old_alpha) * problem.signs[row]
    state.intercept[0] += delta
    fields = state.terms
    delta = delta * inverse_norm
    for entry in range(np.uint64(problem.offsets[row]), np.uint64(problem.offsets[row + 1])):
        offset = np.uint64(2) * problem.columns[entry]
        fields[offset] += delta * problem.values[entry] * fields[offset + np.uint64(_SQUARED_SCALE)]


@inlined
def _shuffle_prefix(order: U32, length: int, rng_state: np.uint64) -> np.uint64:
    for index in range(length):
        rng_state = rng_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        swap_index = index + np.int64((rng_state >> np.uint64(32)) * np.uint64(length - index) >> np.uint64(32))
        order[index], order[swap_index] = order[swap_index], order[index]
    return rng_state
