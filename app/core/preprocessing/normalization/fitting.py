"""Fits a `Normalizer` on training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array, IndexArray, Matrix, to_dense
from app.core.numeric.splits import space_indices
from app.core.preprocessing.normalization.normalizer import (
    MAX_HALF_WINDOW,
    Normalizer,
)
from app.core.preprocessing.normalization.selection import Selection, select_method

_MAX_SAMPLED_ROWS = 48
_MIN_SAMPLED_ROWS = 8
_MAX_SAMPLED_CELLS = 2**21
_MAX_REFERENCE_COLUMNS = 1024
_PSEUDOCOUNT_QUANTILE = 0.25  # of the positive values
_HALF_WINDOWS = (2, 5, MAX_HALF_WINDOW)
_MAX_NOISE_FRACTION = 0.02  # of the derivative's variance


def resolve_method(method: str, values: Matrix, nominal: Sequence[int]) -> Selection:
    """Choose a method if `method` is "auto", and recognize counts unless it is "none"."""
    if method == "none" or len(set(nominal)) == values.shape[1]:
        return Selection("none")
    rows = _sample_dense_rows(values)
    selection = select_method(np.delete(rows, list(nominal), axis=1) if len(nominal) else rows)
    return selection if method == "auto" else selection._replace(method=method)


def fit_normalizer(
    method: str,
    values: Matrix,
    nominal: Sequence[int] = (),
    reference_columns: IndexArray | None = None,
) -> Normalizer:
    """Fit a resolved `method`. `reference_columns` default to those detected most often."""
    numeric_columns = np.delete(np.arange(values.shape[1]), list(nominal))
    if method == "none" or not len(numeric_columns):
        return Normalizer.create()
    normalizer = Normalizer.create(method, nominal)
    if method == "rank":
        return normalizer
    rows = _sample_dense_rows(values)
    if reference_columns is None:
        is_detected = rows > 0 if method == "log" else ~np.isnan(rows)
        reference_columns = _select_reference_columns(is_detected.sum(axis=0), numeric_columns)
    normalizer = replace(normalizer, reference_columns=reference_columns.astype(np.int32))
    if method == "log":
        return _fit_log_transform(normalizer, rows, numeric_columns)
    return _fit_standardization(normalizer, rows)


def select_sample_rows(n_rows: int, n_columns: int) -> IndexArray:
    """Return a few evenly spaced rows. Choosing and fitting a method reads no others."""
    row_count = np.clip(_MAX_SAMPLED_CELLS // n_columns, _MIN_SAMPLED_ROWS, _MAX_SAMPLED_ROWS)
    return space_indices(n_rows, int(row_count))


def _sample_dense_rows(values: Matrix) -> Float32Array:
    return to_dense(values[select_sample_rows(*values.shape)])


def _select_reference_columns(detection_counts: IndexArray, columns: IndexArray) -> IndexArray:
    counts = detection_counts[columns]
    min_count = np.sort(counts)[-_MAX_REFERENCE_COLUMNS:][0]
    candidates = columns[counts >= max(min_count, min(1, counts.max()))]
    return candidates[space_indices(len(candidates), _MAX_REFERENCE_COLUMNS)]


def _compute_column_means(cells: NDArray[np.floating]) -> Float64Array:
    """Compute the means of the cells that are not missing; 0 if all are."""
    counts = np.maximum((~np.isnan(cells)).sum(axis=0), 1)
    return np.asarray(np.nansum(cells, axis=0, dtype=np.float64) / counts)


def _fit_log_transform(
    normalizer: Normalizer, rows: Float32Array, numeric_columns: IndexArray
) -> Normalizer:
    root_means = _compute_column_means(np.sqrt(rows[:, normalizer.reference_columns].clip(0)))
    typical_mean = root_means.mean() if root_means.any() else 1
    normalizer = replace(
        normalizer,
        reference_means=root_means.astype(np.float32),
        # Columns above the typical mean contribute about equally to the size factor.
        reference_scales=(typical_mean / (root_means + typical_mean)).astype(np.float32),
    )
    columns = numeric_columns[space_indices(len(numeric_columns), 4 * _MAX_REFERENCE_COLUMNS)]
    scaled = rows.take(columns, axis=1) / normalizer.compute_size_factors(rows)[:, None]
    positives = scaled.compress(scaled.ravel() > 0)
    pseudocount = np.quantile(positives, _PSEUDOCOUNT_QUANTILE) if len(positives) else 1
    return replace(normalizer, pseudocount=float(pseudocount))


def _fit_standardization(normalizer: Normalizer, rows: Float32Array) -> Normalizer:
    if normalizer.method == "derivative":
        normalizer = _select_half_window(normalizer, rows)
        rows = normalizer.differentiate(rows)
    cells = rows[:, normalizer.reference_columns].astype(np.float64)
    # Row means are removed, or differences in offset would count as variance within a row.
    deviations = cells - _compute_column_means(cells)
    deviations -= _compute_column_means(deviations.T)[:, None]
    return replace(
        normalizer,
        reference_means=_compute_column_means(cells).astype(np.float32),
        reference_scales=np.sqrt(_compute_column_means(deviations**2)).astype(np.float32),
    )


def _select_half_window(normalizer: Normalizer, rows: Float32Array) -> Normalizer:
    """Select the narrowest window whose derivative is not dominated by noise."""
    # The divisor prevents overflow in the differences, and cancels in the comparison.
    deviations = ((rows - _compute_column_means(rows)) / 32).astype(np.float32)
    # For white noise of variance 1, fourth differences have variance 70.
    noise_variance = _compute_mean_square(np.diff(deviations, 4, axis=1)) / 70
    for half_window in _HALF_WINDOWS:
        normalizer = replace(normalizer, half_window=half_window)
        slope_noise = noise_variance / np.square(np.arange(-half_window, half_window + 1)).sum()
        if slope_noise <= _MAX_NOISE_FRACTION * _compute_mean_square(
            normalizer.differentiate(deviations)
        ):
            break
    return normalizer


def _compute_mean_square(cells: Float32Array) -> float:
    return float(_compute_column_means(np.square(cells.reshape(-1, 1), dtype=np.float64))[0])
