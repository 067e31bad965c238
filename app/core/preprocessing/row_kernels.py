"""Kernels of per-sample normalization. Each row's result is independent of the other rows."""

import numpy as np

from app.core.data.types import Float32Array, Float64Array
from app.core.numeric.jit import kernel
from app.core.numeric.kernel_input import to_kernel_input

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


@kernel()
def compute_size_factors(
    cells: Float32Array, root_means: Float32Array, weights: Float32Array
) -> Float64Array:
    """Return the size of each row relative to the training rows, or 1 if it has no signal.

    The size is a ratio of weighted sums of square roots, squared. Unlike a total, it is not
    dominated by a few abundant features. Missing cells are omitted from both sums.
    """
    factors = np.ones(len(cells))
    for row in range(len(cells)):
        observed_sum = 0.0
        expected_sum = 0.0
        for column in range(len(weights)):
            value = cells[row, column]
            if not np.isnan(value):
                observed_sum += weights[column] * np.sqrt(max(np.float64(value), 0.0))
                expected_sum += weights[column] * np.float64(root_means[column])
        if observed_sum > 0 and expected_sum > 0:
            factors[row] = (observed_sum / expected_sum) ** 2
    return factors


def compute_scaled_logs(values: Float32Array, multipliers: Float32Array) -> Float32Array:
    """Compute sign(x) * ln(1 + |x|), where x is a row of `values` times its multiplier."""
    rows = to_kernel_input(values)
    result = np.empty_like(rows)
    _compute_log_arguments(rows, multipliers, result)
    np.log(result, out=result)  # NumPy vectorizes log, but not log1p on most processors
    _copy_signs(rows.ravel(), result.ravel())
    return result


@kernel(allocates=False)
def _compute_log_arguments(
    rows: Float32Array, multipliers: Float32Array, out: Float32Array
) -> None:
    for row in range(len(rows)):
        values, arguments, multiplier = rows[row], out[row], multipliers[row]
        for column in range(len(values)):
            argument = abs(values[column]) * multiplier + np.float32(1)
            arguments[column] = np.float32(_MAX_FLOAT32) if argument == np.inf else argument


@kernel(allocates=False)
def _copy_signs(source: Float32Array, target: Float32Array) -> None:
    for index in range(len(source)):
        target[index] = np.copysign(target[index], source[index])


@kernel(allocates=False)
def standardize_rows(
    rows: Float32Array, cells: Float32Array, means: Float32Array, stds: Float32Array
) -> None:
    """Give each row, in place, the mean and standard deviation of a typical training row.

    `cells` has the row's values in the columns that `means` and `stds` describe. The target is
    computed over the cells that are not missing, so that missing low values do not bias it.
    """
    for row in range(len(rows)):
        count = 0
        observed_sum = expected_sum = 0.0
        for column in range(len(means)):
            if not np.isnan(cells[row, column]):
                count += 1
                observed_sum += cells[row, column]
                expected_sum += means[column]
        observed_mean = observed_sum / max(count, 1)
        expected_mean = expected_sum / max(count, 1)
        observed_squares = expected_squares = 0.0
        for column in range(len(means)):
            if not np.isnan(cells[row, column]):
                observed_squares += (cells[row, column] - observed_mean) ** 2
                expected_squares += (means[column] - expected_mean) ** 2
                expected_squares += np.float64(stds[column]) ** 2
        factor = np.sqrt(expected_squares / observed_squares) if observed_squares > 0 else 1.0
        values = rows[row]
        for column in range(len(values)):
            value = (values[column] - observed_mean) * factor + expected_mean
            if abs(value) > _MAX_FLOAT32:
                value = np.copysign(_MAX_FLOAT32, value)
            values[column] = value


@kernel()
def compute_slopes(rows: Float32Array, half_window: int) -> Float32Array:
    """Return the least-squares slope in a window around each cell, ignoring missing cells.

    Without missing cells this is the Savitzky-Golay first derivative.
    """
    n_rows, n_columns = rows.shape
    slopes = np.empty((n_rows, n_columns), np.float32)
    for row in range(n_rows):
        for column in range(n_columns):
            count = offset_sum = offset_squares = value_sum = product_sum = 0.0
            stop = min(n_columns, column + half_window + 1)
            for neighbor in range(max(0, column - half_window), stop):
                value = np.float64(rows[row, neighbor])
                if not np.isnan(value):
                    offset = neighbor - column
                    count += 1
                    offset_sum += offset
                    offset_squares += offset * offset
                    value_sum += value
                    product_sum += offset * value
            determinant = count * offset_squares - offset_sum * offset_sum
            covariance = count * product_sum - offset_sum * value_sum
            slopes[row, column] = covariance / determinant if determinant else np.nan
    return slopes
