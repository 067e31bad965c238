"""Distances from class centroids under a diagonal plus low-rank covariance."""

import numpy as np

from app.core.data.types import Float32Array, Float64Array
from app.core.numeric.jit import kernel

# Standardized values are clipped, so that a few extreme features cannot dominate a distance.
MAX_Z_SCORE = np.float32(10)
_MAX_SQUARE = MAX_Z_SCORE**2
_MAX_INPUT = np.float32(40)  # or the factors would spread one extreme value over all columns


@kernel(fastmath={"reassoc", "contract"})
def compute_nearest_distances(
    cells: Float32Array, scales: Float32Array, factors: Float32Array, centroids: Float32Array
) -> Float64Array:
    """Return each row's root mean square distance from its nearest centroid.

    A row becomes z = cells * scales, and then z - factors.T @ factors @ z, which shrinks the
    directions in which samples of one class vary most. `centroids` are in that space.
    """
    n_rows, n_columns = cells.shape
    distances = np.empty(n_rows)
    standardized = np.empty(n_columns, np.float32)
    whitened = np.empty(n_columns, np.float32)
    for row in range(n_rows):
        for column in range(n_columns):
            value = min(_MAX_INPUT, max(-_MAX_INPUT, cells[row, column] * scales[column]))
            standardized[column] = whitened[column] = value
        for factor in range(len(factors)):
            loading = np.float32(0)
            for column in range(n_columns):
                loading += factors[factor, column] * standardized[column]
            for column in range(n_columns):
                whitened[column] -= loading * factors[factor, column]
        min_squares = np.float32(n_columns) * _MAX_SQUARE
        for label in range(len(centroids)):
            squares = np.float32(0)
            for column in range(n_columns):
                difference = whitened[column] - centroids[label, column]
                squares += min(_MAX_SQUARE, difference * difference)
            min_squares = min(min_squares, squares)
        distances[row] = np.sqrt(min_squares / max(n_columns, 1))
    return distances
