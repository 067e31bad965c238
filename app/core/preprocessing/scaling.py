"""Kernels that fit and apply each column's center, scale and tail compression."""

import numpy as np

from app.core.data.types import Float32Array, IndexArray, Int32Array
from app.core.numeric.jit import inlined, kernel

# Scaled values are clipped to this magnitude, so that float32 sums of squares cannot overflow.
_MAX_SCALED_VALUE = np.float32(1e9)
_MIN_SPREAD = 1e-34  # a column with a smaller spread is treated as constant


def compute_medians(columns: Float32Array) -> Float32Array:
    """Compute the median of each row of `columns`, ignoring NaN. It is 0 if all are NaN."""
    # NumPy's SIMD sort is faster than a scalar selection algorithm, and it sorts NaN last.
    sorted_columns = np.sort(columns)
    medians = np.empty(len(columns), np.float32)
    _read_medians(sorted_columns, medians)
    return medians


@kernel(allocates=False)
def _read_medians(sorted_columns: Float32Array, out: Float32Array) -> None:
    for column in range(len(sorted_columns)):
        value_count = sorted_columns.shape[1]
        while value_count and np.isnan(sorted_columns[column, value_count - 1]):
            value_count -= 1
        lower = sorted_columns[column, max(value_count - 1, 0) // 2]
        upper = sorted_columns[column, value_count // 2]
        out[column] = (np.float64(lower) + upper) / 2 if value_count else 0


@inlined
def _scale_value(
    value: np.float32, center: np.float32, scale: np.float32, compression: np.float32
) -> np.float32:
    scaled = (value - center) * scale
    clipped = (
        np.float32(0)
        if np.isnan(scaled)
        else min(max(scaled, -_MAX_SCALED_VALUE), _MAX_SCALED_VALUE)
    )
    divisor: np.float32 = np.sqrt(np.float32(1) + compression * abs(clipped))
    return clipped / divisor


@kernel(allocates=False, fastmath={"reassoc"})  # reassociation lets the sums be vectorized
def fit_scales(
    cells: Float32Array,
    offsets: IndexArray,
    n_rows: int,
    implicit_values: Float32Array,
    soften_tails: bool,
    centers: Float32Array,
    scales: Float32Array,
    compressions: Float32Array,
) -> None:
    """Fill `scales` and `compressions`. A constant column gets the scale 0.

    Column i has the values `cells[offsets[i]:offsets[i + 1]]`, and `implicit_values[i]` in the
    rest of its `n_rows` rows. With `soften_tails`, compression starts at about one standard
    deviation, estimated from the mean absolute deviation, which is less sensitive to outliers.
    """
    compression = np.float32(soften_tails)
    for column in range(len(centers)):
        values = cells[offsets[column] : offsets[column + 1]]
        center = centers[column]
        implicit_count = n_rows - len(values)
        deviation_sum = implicit_count * abs(np.float64(implicit_values[column]) - center)
        for row in range(len(values)):
            deviation_sum += 0.0 if np.isnan(values[row]) else abs(np.float64(values[row]) - center)
        spread = deviation_sum / n_rows * np.sqrt(np.pi / 2)
        scales[column] = 0
        compressions[column] = 0
        if spread < _MIN_SPREAD:
            continue
        scale = np.float32(1 / spread)
        scaled = np.float64(_scale_value(implicit_values[column], center, scale, compression))
        total = implicit_count * scaled
        square_sum = implicit_count * scaled * scaled
        for row in range(len(values)):
            scaled = np.float64(_scale_value(values[row], center, scale, compression))
            total += scaled
            square_sum += scaled * scaled
        std = np.sqrt(square_sum / n_rows - (total / n_rows) ** 2)
        scales[column] = scale / std
        compressions[column] = compression * std


@kernel(allocates=False)
def scale_rows(
    rows: Float32Array, centers: Float32Array, scales: Float32Array, compressions: Float32Array
) -> None:
    """Scale a matrix of shape (n_rows, n_columns) in place."""
    for row in range(len(rows)):
        values = rows[row]
        for column in range(len(values)):
            values[column] = _scale_value(
                values[column], centers[column], scales[column], compressions[column]
            )


@kernel(allocates=False)
def scale_columns(
    columns: Float32Array, centers: Float32Array, scales: Float32Array, compressions: Float32Array
) -> None:
    """Scale a matrix of shape (n_columns, n_rows) in place."""
    for column in range(len(columns)):
        values = columns[column]
        center = centers[column]
        scale = scales[column]
        compression = compressions[column]
        for row in range(len(values)):
            values[row] = _scale_value(values[row], center, scale, compression)


@kernel(allocates=False)
def scale_cells(
    cells: Float32Array,
    column_indices: Int32Array,
    centers: Float32Array,
    scales: Float32Array,
    compressions: Float32Array,
) -> None:
    """Scale the stored values of a sparse matrix in place."""
    for index in range(len(cells)):
        column = column_indices[index]
        cells[index] = _scale_value(
            cells[index], centers[column], scales[column], compressions[column]
        )
