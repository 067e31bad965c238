"""Finds the features that can replace a marker."""

import numpy as np
from scipy import special

from app.core.data.types import Float32Array, Float64Array, IndexArray, Matrix, to_dense
from app.core.numeric.column_sums import sum_squares
from app.core.numeric.levels import number_within_levels
from app.core.training.class_comparison import (
    ComparedRows,
    average_rows,
    split_columns,
    take_columns,
)
from widefold.schemas.features import (
    MAX_SUBSTITUTES,
    MIN_SUBSTITUTE_CORRELATION,
    MIN_SUBSTITUTE_EFFECT_RATIO,
    MIN_SUBSTITUTE_WITHIN_CLASS_CORRELATION,
)

_SIGNIFICANCE_LEVEL = 0.05
# A duplicate of a perfectly separating marker has no variation within classes to correlate.
_DUPLICATE_CORRELATION = 0.9999
_RELATIVE_ROUNDING_ERROR = 1e-5  # of a float32 sum of squares


def find_substitutes(
    rows: ComparedRows, effect_sizes: Float64Array, markers: IndexArray, candidates: IndexArray
) -> IndexArray:
    """Return pairs of prepared columns: a marker and its substitute, the most correlated first.

    Any two strong markers are correlated through the class, so a substitute must also be
    correlated with the marker among the rows of one class and batch.
    """
    pairs = [np.empty((0, 2), np.intp)]
    if not len(markers):
        return pairs[0]
    data = rows.data
    batches = 0 if data.batches is None else data.batches
    strata = np.unique_inverse(batches * data.n_classes + data.labels)[1]
    marker_values = to_dense(take_columns(rows.prepared, markers))
    overall = _Correlator(marker_values, np.zeros_like(strata))
    within_class = _Correlator(marker_values, strata)
    unit_count = data.n_rows if data.groups is None else len(np.unique(data.groups))
    min_within_class = max(
        MIN_SUBSTITUTE_WITHIN_CLASS_CORRELATION,
        _compute_critical_correlation(unit_count - strata.max() - 2, len(candidates)),
    )
    strengths = [np.empty(0, np.float32)]
    is_dense = isinstance(rows.prepared, np.ndarray)
    for columns in split_columns(candidates, max(len(markers), data.n_rows if is_dense else 0)):
        correlations = overall.correlate(take_columns(rows.prepared, columns))
        is_match = np.abs(correlations) >= MIN_SUBSTITUTE_CORRELATION
        is_match &= (
            effect_sizes[columns] >= MIN_SUBSTITUTE_EFFECT_RATIO * effect_sizes[markers, None]
        )
        is_match &= columns != markers[:, None]
        matched = np.flatnonzero(is_match.any(axis=0))
        columns, correlations = columns[matched], correlations[:, matched]
        within = within_class.correlate(take_columns(rows.prepared, columns)) * np.sign(
            correlations
        )
        is_confirmed = (within >= min_within_class) | (abs(correlations) >= _DUPLICATE_CORRELATION)
        marker_indices, indices = np.nonzero(is_match[:, matched] & is_confirmed)
        pairs.append(np.column_stack([markers[marker_indices], columns[indices]]))
        strengths.append(abs(correlations[marker_indices, indices]))
    return _keep_strongest_pairs(np.concatenate(pairs), np.concatenate(strengths))


class _Correlator:
    """Correlates columns with the markers, after subtracting the mean of each stratum."""

    def __init__(self, marker_values: Float32Array, strata: IndexArray) -> None:
        self._strata = strata
        residuals = marker_values - to_dense(average_rows(marker_values, strata))[strata]
        self._residuals = residuals / self._compute_norms(marker_values)

    def correlate(self, values: Matrix) -> Float32Array:
        """Return (markers x columns). Only the markers are centered, so `values` stay sparse."""
        return np.asarray(self._residuals.T @ values / self._compute_norms(values))

    def _compute_norms(self, values: Matrix) -> Float32Array:
        """A column without variation gets an infinite norm, and so the correlation 0."""
        means = to_dense(average_rows(values, self._strata))
        total_squares = sum_squares(values)
        squares = total_squares - np.bincount(self._strata) @ np.square(means)
        has_variation = squares > _RELATIVE_ROUNDING_ERROR * total_squares
        return np.sqrt(np.where(has_variation, squares, np.inf)).astype(np.float32)


def _compute_critical_correlation(residual_df: int, candidate_count: int) -> float:
    """Return the correlation that one of the candidates rarely reaches by chance."""
    if residual_df < 1:
        return 1.0
    t_value = -special.stdtrit(residual_df, _SIGNIFICANCE_LEVEL / candidate_count)
    return float(t_value / np.sqrt(residual_df + t_value**2))


def _keep_strongest_pairs(pairs: IndexArray, strengths: Float32Array) -> IndexArray:
    pairs = pairs[np.lexsort((-strengths, pairs[:, 0]))]
    return np.asarray(pairs[number_within_levels(pairs[:, 0]) < MAX_SUBSTITUTES])
