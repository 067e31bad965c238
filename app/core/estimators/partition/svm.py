"""Soft-margin SVMs on a precomputed RBF kernel, fitted by sequential minimal optimization (SMO).

The dual variables are signed coefficients (label times alpha) that sum to zero. A row with weight
0 has both bounds at 0, so it does not affect the fit and its margin is a held-out prediction.

An SVM has one output (decision function) per class, one-vs-rest, or a single output for two
classes.
"""

from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, Int32Array
from app.core.numeric.jit import inlined, kernel

_TOLERANCE = 1e-3
_MAX_ITERATIONS_PER_ROW = 30
# The row index is packed into the low bits of its score, so that an argmax is a vectorized integer
# max. This limits a fit to 4,096 rows.
_ROW_INDEX_MASK = 2**12 - 1


class SvmPath(NamedTuple):
    """The solutions for an ascending sequence of values of C."""

    coefficients: Float32Array  # (n_costs, n_outputs, n_rows)
    intercepts: Float32Array  # (n_costs, n_outputs)
    margins: Float32Array  # (n_costs, n_outputs, n_rows)


def fit_svm_path(
    gram: Float32Array,
    labels: Int32Array,
    weights: Float32Array,
    n_classes: int,
    costs: Float32Array,
) -> SvmPath:
    """Fit an SVM for each value of C in `costs`, which must be in ascending order."""
    positive_classes = np.arange(1 if n_classes == 2 else 0, n_classes)
    signs = np.where(labels == positive_classes[:, None], np.float32(1), np.float32(-1))
    coefficients = np.empty((len(costs), *signs.shape), np.float32)
    margins = np.empty_like(coefficients)
    intercepts = np.empty(coefficients.shape[:2], np.float32)
    scratch = np.empty((4, len(labels)), np.float32)
    _solve_path(gram, signs, weights, costs, scratch, coefficients, margins, intercepts)
    return SvmPath(coefficients, intercepts, margins)


@kernel(allocates=False)
def _solve_path(
    gram: Float32Array,
    signs: Float32Array,
    weights: Float32Array,
    costs: Float32Array,
    scratch: Float32Array,
    coefficients: Float32Array,
    margins: Float32Array,
    intercepts: Float32Array,
) -> None:
    """Fill `coefficients`, `margins` and `intercepts`, warm-starting each C from the previous."""
    n_rows = len(gram)
    lower = scratch[0]
    upper = scratch[1]
    dual = scratch[2]
    residuals = scratch[3]
    for output in range(len(signs)):
        for row in range(n_rows):
            dual[row] = 0
            residuals[row] = signs[output, row]
        for cost_index in range(len(costs)):
            for row in range(n_rows):
                bound = costs[cost_index] * weights[row] * signs[output, row]
                lower[row] = min(bound, 0)
                upper[row] = max(bound, 0)
            intercept = _solve_dual(gram, lower, upper, dual, residuals)
            intercepts[cost_index, output] = intercept
            for row in range(n_rows):
                coefficients[cost_index, output, row] = dual[row]
                margins[cost_index, output, row] = signs[output, row] - residuals[row] + intercept


@inlined
def _pack_score(score: float, row: int) -> np.int32:
    """Return a key that sorts by `score` and has `row` in its low bits."""
    return np.int32(np.float32(score).view(np.int32) & ~_ROW_INDEX_MASK | row)


@kernel(allocates=False, fastmath={"contract"})
def _solve_dual(
    gram: Float32Array,
    lower: Float32Array,
    upper: Float32Array,
    dual: Float32Array,
    residuals: Float32Array,
) -> float:
    """Optimize `dual` and update `residuals` in place, and return the intercept.

    Each iteration increases `dual[up_row]` and decreases `dual[down_row]`. The pair is chosen by
    the second-order working set selection of Fan, Chen and Lin (2005).
    """
    n_rows = len(gram)
    max_residual, min_residual = _find_residual_bounds(lower, upper, dual, residuals)
    if max_residual == -np.inf or min_residual == np.inf:  # all weighted rows have the same sign
        return 1.0 if max_residual > -np.inf else -1.0
    up_row = np.int32(0)
    down_row = np.int32(0)
    step = np.float32(0)
    threshold = np.float32(min_residual)
    for _ in range(_MAX_ITERATIONS_PER_ROW * n_rows + 1000):
        # Apply the previous step to the residuals and select `up_row` in the same pass.
        best_key = np.int32(0)
        for row in range(n_rows):
            residual = residuals[row] - step * (gram[up_row, row] - gram[down_row, row])
            residuals[row] = residual
            violation = (residual - threshold) * np.float32(dual[row] < upper[row])
            best_key = max(best_key, _pack_score(violation, row))
        up_row = best_key & _ROW_INDEX_MASK
        if best_key <= _ROW_INDEX_MASK:
            break

        up_residual = residuals[up_row]
        best_key = np.int32(0)
        for row in range(n_rows):
            gap = up_residual - residuals[row]
            gain = gap * gap / (np.float32(1 + 1e-6) - gram[up_row, row])
            is_eligible = (dual[row] > lower[row]) & (gap > np.float32(_TOLERANCE))
            best_key = max(best_key, _pack_score(gain * np.float32(is_eligible), row))
        down_row = best_key & _ROW_INDEX_MASK
        if best_key <= _ROW_INDEX_MASK:
            break

        slope = np.float32(1) - gram[up_row, down_row]
        max_increase = upper[up_row] - dual[up_row]
        max_decrease = dual[down_row] - lower[down_row]
        newton_step = (up_residual - residuals[down_row]) / max(slope + slope, np.float32(1e-7))
        step = min(newton_step, max_increase, max_decrease)
        dual[up_row] = upper[up_row] if step == max_increase else dual[up_row] + step
        dual[down_row] = lower[down_row] if step == max_decrease else dual[down_row] - step
        threshold = residuals[down_row] + step * slope - np.float32(_TOLERANCE)
    else:
        for row in range(n_rows):
            residuals[row] -= step * (gram[up_row, row] - gram[down_row, row])
    max_residual, min_residual = _find_residual_bounds(lower, upper, dual, residuals)
    return (max_residual + min_residual) / 2


@kernel(allocates=False)
def _find_residual_bounds(
    lower: Float32Array, upper: Float32Array, dual: Float32Array, residuals: Float32Array
) -> tuple[float, float]:
    """Return the maximum residual where `dual < upper` and the minimum where `dual > lower`."""
    max_residual = -np.inf
    min_residual = np.inf
    for row in range(len(dual)):
        max_residual = max(max_residual, residuals[row] if dual[row] < upper[row] else -np.inf)
        min_residual = min(min_residual, residuals[row] if dual[row] > lower[row] else np.inf)
    return max_residual, min_residual
