"""Validation of arrays and indices. Compiled kernels do not check bounds, so their callers must."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from app.core.errors import InputError


def validate_nominal_columns(nominal: Sequence[int], n_columns: int) -> None:
    for column in nominal:
        if not (isinstance(column, int | np.integer) and 0 <= column < n_columns):
            raise InputError(
                f"`nominal` contains {column!r}; expected column indices from 0 to {n_columns - 1}."
            )


def validate_array(
    name: str,
    array: NDArray[Any],
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    minimum: float = -np.inf,
    maximum: float = np.inf,
) -> tuple[int, ...]:
    """Return the shape of `array`, or raise ValueError.

    The array must be C-contiguous, and its values finite and in `[minimum, maximum]`.
    None in `shape` accepts any length.
    """
    validate_array_layout(name, array, dtype, shape)
    if array.size:
        lowest, highest = array.min().item(), array.max().item()
        if not (np.isfinite([lowest, highest]).all() and minimum <= lowest <= highest <= maximum):
            raise ValueError(
                f"Array '{name}' has values from {lowest:g} to {highest:g}; expected finite "
                f"values from {minimum:g} to {maximum:g}."
            )
    return tuple(array.shape)


def validate_array_layout(
    name: str, array: NDArray[Any], dtype: DTypeLike, shape: tuple[int | None, ...]
) -> None:
    """Check the dtype, the shape and the memory order, but not the values."""
    if not isinstance(array, np.ndarray):
        raise ValueError(f"Array '{name}' has type {type(array).__name__}; expected ndarray.")
    if array.dtype != dtype:
        raise ValueError(f"Array '{name}' has dtype {array.dtype}; expected {np.dtype(dtype)}.")
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"Array '{name}' has shape {array.shape}; expected {shape}.")
    if not array.flags.c_contiguous:
        raise ValueError(f"Array '{name}' is not C-contiguous.")


def validate_offsets(
    name: str, offsets: NDArray[Any], dtype: DTypeLike, segment_count: int, total_length: int
) -> None:
    """Check the boundaries of `segment_count` consecutive segments, as in a CSR `indptr`."""
    validate_array(name, offsets, dtype, (segment_count + 1,), 0, total_length)
    if offsets[0] != 0 or offsets[-1] != total_length or (np.diff(offsets) < 0).any():
        raise ValueError(f"Array '{name}' does not increase from 0 to {total_length}.")
