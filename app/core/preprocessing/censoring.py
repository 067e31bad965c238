"""Finds the columns in which a missing value means "below the detection limit"."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from app.core.data.types import (
    Float32Array,
    Float64Array,
    IndexArray,
    Int32Array,
    Matrix,
)
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.parallel import split_into_blocks
from app.core.numeric.significance import compute_anova_p_values, compute_q_values
from app.core.numeric.univariate import compute_f_ratios

_MAX_Q_VALUE = 0.05
_MAX_TREND_P_VALUE = 1e-4


def compute_censored_values(
    values: Matrix, labels: Int32Array, nominal: Sequence[int]
) -> Float32Array:
    """Return the value that replaces NaN in each column, or NaN where the median is to be used.

    A column is censored if its missingness differs by class. All incomplete columns are censored
    if columns with lower values are missing more often, which is the signature of a detection
    limit. The replacement is one standard deviation below the column's minimum.
    """
    n_rows, n_columns = values.shape
    missing_counts = _count_missing_values(values)
    is_incomplete = (missing_counts > 0) & (missing_counts < n_rows)
    is_incomplete[list(nominal)] = False
    columns = np.flatnonzero(is_incomplete).astype(np.int32)
    censored_values = np.full(n_columns, np.nan, np.float32)
    if not len(columns):
        return censored_values
    means, low_values, f_ratios = np.empty((3, len(columns)))
    for block in split_into_blocks(n_rows, len(columns)):
        cells = take_dense_columns(values, columns[block]).astype(np.float64)
        means[block] = np.nanmean(cells, axis=0)
        stds = np.nanstd(cells, axis=0)
        margins = np.where(stds > 0, stds, np.maximum(abs(means[block]), 1))
        low_values[block] = np.nanmin(cells, axis=0) - margins
        f_ratios[block] = compute_f_ratios(np.isnan(cells).astype(np.float32), labels)
    is_censored = compute_q_values(compute_anova_p_values(f_ratios, labels)) <= _MAX_Q_VALUE
    is_censored |= _has_detection_limit(means, missing_counts[columns])
    censored_values[columns[is_censored]] = low_values[is_censored].clip(np.finfo(np.float32).min)
    return censored_values


def _count_missing_values(values: Matrix) -> IndexArray:
    n_rows, n_columns = values.shape
    if not isinstance(values, np.ndarray):
        return np.bincount(values.indices[np.isnan(values.data)], minlength=n_columns)
    counts = np.zeros(n_columns, np.intp)
    if np.isnan(values.min()):
        for block in split_into_blocks(n_columns, n_rows):
            counts += np.isnan(values[block]).sum(axis=0)
    return counts


def _has_detection_limit(means: Float64Array, missing_counts: IndexArray) -> bool:
    """Test whether the missing count falls with the rank of the column's mean."""
    if not np.ptp(missing_counts) or not np.ptp(means):
        return False
    mean_ranks = np.unique(means, return_inverse=True)[1]
    correlation = np.corrcoef(mean_ranks, missing_counts)[0, 1]
    return bool(special.ndtr(correlation * np.sqrt(len(means) - 1)) < _MAX_TREND_P_VALUE)
