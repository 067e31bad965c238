"""Class means and within-class deviations of a dense matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from app.core.data.types import Float64Array, Int32Array


class ClassMoments(NamedTuple):
    means: Float64Array  # classes x columns; the overall mean for a class without rows
    residuals: Float64Array  # rows x columns
    variances: Float64Array  # pooled within the classes


def compute_class_moments(
    cells: NDArray[np.floating], labels: Int32Array, n_classes: int
) -> ClassMoments:
    counts = np.bincount(labels, minlength=n_classes)
    indicators = (labels == np.arange(n_classes)[:, None]) / np.maximum(counts, 1)[:, None]
    indicators[counts == 0] = 1 / len(labels)
    means = indicators @ cells
    residuals = cells - means[labels]
    degrees_of_freedom = max(1, len(labels) - np.count_nonzero(counts))
    return ClassMoments(means, residuals, np.square(residuals).sum(axis=0) / degrees_of_freedom)


def compute_principal_axes(rows: Float64Array, count: int) -> tuple[Float64Array, Float64Array]:
    """Return at most `count` orthonormal axes of `rows`, and the mean square along each."""
    n_rows, n_columns = rows.shape
    is_wide = n_rows < n_columns
    gram = rows @ rows.T if is_wide else rows.T @ rows
    count = min(count, len(gram))
    if count < 1:
        return np.empty((0, n_columns)), np.empty(0)
    squares, vectors = linalg.eigh(gram, subset_by_index=[len(gram) - count, len(gram) - 1])
    is_positive = squares > 1e-9 * max(squares[-1], 1e-9)
    squares, vectors = squares[is_positive], vectors[:, is_positive].T
    axes = vectors @ rows / np.sqrt(squares)[:, None] if is_wide else vectors
    return axes, squares / n_rows
