"""Copying of a submatrix, faster than NumPy's fancy indexing."""

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Int32Array, Matrix
from app.core.numeric.jit import inlined, kernel
from app.core.numeric.kernel_input import is_kernel_input


def take_dense_columns(values: Matrix, columns: Int32Array) -> Float32Array:
    """Return a dense, C-contiguous copy of `columns`, which must be valid and not negative."""
    if not isinstance(values, np.ndarray):
        return np.ascontiguousarray(values[:, columns].toarray(), np.float32)
    if not is_kernel_input(values):
        return np.ascontiguousarray(values.take(columns, axis=1), np.float32)
    cells = np.empty((len(values), len(columns)), np.float32)
    _gather_columns(values, columns, cells)
    return cells


@inlined
def _gather_row(source: Float32Array, columns: NDArray[np.integer], target: Float32Array) -> None:
    for column in range(len(columns)):
        # An unsigned index omits Numba's wraparound check.
        target[column] = source[np.uintp(columns[column])]


@kernel(allocates=False)
def _gather_columns(matrix: Float32Array, columns: Int32Array, out: Float32Array) -> None:
    for row in range(len(matrix)):
        _gather_row(matrix[row], columns, out[row])


@kernel(allocates=False)
def gather_submatrix(
    matrix: Float32Array, rows: NDArray[np.integer], columns: NDArray[np.integer], out: Float32Array
) -> None:
    """Write `matrix[np.ix_(rows, columns)]` to `out`. The indices must not be negative."""
    for row in range(len(rows)):
        _gather_row(matrix[rows[row]], columns, out[row])
