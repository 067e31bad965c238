"""The one array type for which the prediction kernels are compiled in advance."""

from collections.abc import Callable
from typing import Any, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Matrix, to_dense

Scalar = TypeVar("Scalar", bound=np.generic)

# A batch of rows stays in the CPU cache while a model is evaluated.
_MAX_BATCH_VALUES = 2**17
_MIN_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 512
_FLOAT32 = np.dtype(np.float32)


def is_kernel_input(values: Matrix) -> TypeGuard[Float32Array]:
    """Whether `values` is writable, C-contiguous float32. Other types would need a compilation."""
    return isinstance(values, np.ndarray) and values.flags.carray and values.dtype == _FLOAT32


def to_kernel_input(values: Matrix) -> Float32Array:
    rows = to_dense(values)
    return rows if is_kernel_input(rows) else np.array(rows, np.float32, order="C")


def apply_in_batches(
    function: Callable[..., NDArray[Scalar]], values: Matrix, *args: Any
) -> NDArray[Scalar]:
    """Return `function(to_kernel_input(values), *args)`, converting one batch of rows at a time."""
    n_rows, n_columns = values.shape
    if n_rows <= _MIN_BATCH_ROWS:
        return function(to_kernel_input(values), *args)
    batch_size = min(max(_MAX_BATCH_VALUES // max(n_columns, 1), _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)
    batches = (values[start : start + batch_size] for start in range(0, n_rows, batch_size))
    return np.concatenate([function(to_kernel_input(batch), *args) for batch in batches])
