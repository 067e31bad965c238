"""Comparisons within each row. As kernels, they replace several NumPy calls per prediction."""

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, IndexArray, Matrix
from app.core.numeric.jit import kernel
from app.core.numeric.kernel_input import is_kernel_input


def are_rows_regular(values: Matrix) -> bool:
    """Whether every row is finite and not constant, which lets a caller skip slower checks.

    The result is also false for a matrix that a kernel cannot read without a copy.
    """
    return is_kernel_input(values) and _are_rows_finite_and_varying(values)


@kernel(allocates=False)
def _are_rows_finite_and_varying(rows: Float32Array) -> bool:
    for row in range(len(rows)):
        values = rows[row]
        is_finite, is_varying = True, False
        for column in range(len(values)):
            is_finite &= abs(values[column]) < np.float32(np.inf)
            is_varying |= values[column] != values[0]
        if not (is_finite and is_varying):
            return False
    return True


@kernel()
def count_ordered_pairs(cells: Float32Array) -> IndexArray:
    """Count the cells of each row's first half that exceed their counterpart in the second half.

    A missing value is the lowest.
    """
    pair_count = cells.shape[1] // 2
    counts = np.zeros(len(cells), np.intp)
    for row in range(len(cells)):
        for pair in range(pair_count):
            high, low = cells[row, pair], cells[row, pair_count + pair]
            counts[row] += not (np.isnan(high) or high <= low)
    return counts


@kernel()
def compute_margins(votes: Float32Array) -> Float32Array:
    """Return each row's largest vote minus its second largest."""
    margins = np.empty(len(votes), np.float32)
    for row in range(len(votes)):
        largest = runner_up = np.float32(0)
        for label in range(votes.shape[1]):
            runner_up = max(runner_up, min(votes[row, label], largest))
            largest = max(largest, votes[row, label])
        margins[row] = largest - runner_up
    return margins


@kernel()
def find_narrow_margins(
    votes: Float32Array, min_margins: Float32Array, probabilities: Float32Array, threshold: float
) -> NDArray[np.bool_]:
    """Find rows whose top class reaches the probability `threshold`, but not its minimum margin."""
    margins = compute_margins(votes)
    is_narrow = np.empty(len(votes), np.bool_)
    for row in range(len(votes)):
        is_confident = probabilities[row].max() >= np.float32(threshold)
        is_narrow[row] = is_confident and margins[row] < min_margins[votes[row].argmax()]
    return is_narrow
