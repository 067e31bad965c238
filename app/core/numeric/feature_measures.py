"""The measures of feature informativeness (the forest paper's phi), by name."""

import numpy as np

from app.core.data.types import Float64Array, Int32Array, Matrix
from app.core.numeric.column_sums import (
    map_column_blocks,
    sum_squares,
)
from app.core.numeric.ridge import CenteredMatrix, solve_ridge_cg, solve_ridge_dual
from app.core.numeric.univariate import (
    compute_chi2_statistics,
    compute_f_ratios,
    compute_spread_f_ratios,
)

_LDA_RELATIVE_PENALTY = 0.1  # times the mean non-zero eigenvalue
_MAX_LDA_GRAM_ROWS = 2048


def compute_lda_weights(
    prepared: Matrix, labels: Int32Array, n_jobs: int | None = None
) -> Float64Array:
    """Compute the norm of each feature's weights in a ridge discriminant of all features."""
    n_rows, n_features = prepared.shape
    mean = map_column_blocks(lambda block: block.sum(axis=0) / n_rows, prepared, n_jobs)
    trace = map_column_blocks(sum_squares, prepared, n_jobs).sum() - n_rows * mean @ mean
    if trace <= 1e-4 * n_rows * (mean @ mean) + 1e-8:  # the variance is float32 rounding error
        return np.zeros(n_features)
    penalty = _LDA_RELATIVE_PENALTY * trace / min(n_rows - 1, n_features)
    class_counts = np.bincount(labels)
    indicators = labels[:, None] == np.arange(len(class_counts))
    # Regression on these targets spans the discriminant directions and weights them equally.
    targets = ((indicators - class_counts / n_rows) / np.sqrt(class_counts)).astype(np.float32)
    matrix = CenteredMatrix(prepared, np.ones(n_rows))
    if n_rows <= min(n_features, _MAX_LDA_GRAM_ROWS):
        coefficients = solve_ridge_dual(matrix, targets, penalty)
    else:
        coefficients = solve_ridge_cg(matrix, targets, penalty, tolerance=1e-4, max_iterations=100)
    return np.asarray(np.linalg.norm(coefficients, axis=1), np.float64)


MEASURES = {
    "anova": compute_f_ratios,
    "anova_spread": compute_spread_f_ratios,
    "chi2": compute_chi2_statistics,
    "lda": compute_lda_weights,
}
