"""Feature screening for the blend's nonlinear members."""

import numpy as np
from scipy import special

from app.core.data.types import Float64Array, IndexArray, Int32Array, Matrix, to_dense
from app.core.numeric.parallel import split_into_blocks
from app.core.numeric.significance import compute_anova_p_values, compute_q_values
from app.core.numeric.univariate import compute_f_ratios

MAX_SCREENED_FEATURES = 1000
_MIN_SCREENED_FEATURES = 2
_SIGNIFICANCE_LEVEL = 0.05
_CORRELATION_ROUNDS = 2
_MAX_REFERENCE_COLUMNS = 200
_MAX_CORRELATION_ROWS = 1000


def screen_features(prepared: Matrix, labels: Int32Array) -> Int32Array:
    """Select the columns whose mean or spread differs by class, and those correlated with them.

    A feature that is informative only in combination with others has no marginal effect. Unlike
    noise, it usually correlates with a feature that has one.
    """
    n_features = prepared.shape[1]
    if not n_features:
        return np.empty(0, np.int32)
    mean_p_values = compute_anova_p_values(compute_f_ratios(prepared, labels), labels)
    # Prepared columns are centered on their medians, so this is the Brown-Forsythe test.
    spread_f_ratios = [
        compute_f_ratios(_compute_absolute_values(prepared[:, block]), labels)
        for block in _split_columns(prepared)
    ]
    spread_p_values = compute_anova_p_values(np.concatenate(spread_f_ratios), labels)
    order = np.argsort(np.minimum(mean_p_values, 10 * spread_p_values), kind="stable")
    q_values = np.minimum(compute_q_values(mean_p_values), compute_q_values(spread_p_values))
    is_selected = q_values <= _SIGNIFICANCE_LEVEL
    is_selected[order[:_MIN_SCREENED_FEATURES]] = True

    rows = np.random.default_rng(0).permutation(len(labels))[:_MAX_CORRELATION_ROWS]
    sample = prepared if len(rows) == len(labels) else prepared[np.sort(rows)]
    is_new = is_selected.copy()
    for _ in range(_CORRELATION_ROUNDS):
        n_selected = is_selected.sum()
        if not is_new.any() or n_selected >= min(MAX_SCREENED_FEATURES, n_features):
            break
        reference_columns = order[is_new[order]][:_MAX_REFERENCE_COLUMNS]
        correlations = _compute_max_correlations(sample, reference_columns)
        # A two-sided test of Fisher's z, with a Bonferroni correction.
        critical_z = -special.ndtri(_SIGNIFICANCE_LEVEL / 2 / n_selected / n_features)
        min_correlation = np.tanh(critical_z / np.sqrt(max(1, len(rows) - 3)))
        is_new = (correlations > min_correlation) & ~is_selected
        is_selected |= is_new
    return np.sort(order[is_selected[order]][:MAX_SCREENED_FEATURES]).astype(np.int32)


def _compute_max_correlations(sample: Matrix, reference_columns: IndexArray) -> Float64Array:
    """Return each column's maximum absolute correlation with any of `reference_columns`."""
    n_rows, n_features = sample.shape
    references = to_dense(sample[:, reference_columns])
    references = references - references.mean(axis=0)
    references /= np.linalg.norm(references, axis=0) + 1e-6
    correlations = np.empty(n_features)
    for block in _split_columns(sample):
        values = sample[:, block]
        sums_of_squares = (values * values).sum(axis=0) - values.sum(axis=0) ** 2 / n_rows
        max_products = abs(references.T @ values).max(axis=0)
        correlations[block] = max_products / np.sqrt(sums_of_squares.clip(1e-3))
    return correlations


def _compute_absolute_values(matrix: Matrix) -> Matrix:
    return np.abs(matrix) if isinstance(matrix, np.ndarray) else abs(matrix)


def _split_columns(matrix: Matrix) -> list[slice]:
    cells_per_column = matrix.shape[0] // 4 if isinstance(matrix, np.ndarray) else 1
    return split_into_blocks(cells_per_column, matrix.shape[1])
