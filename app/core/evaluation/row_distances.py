"""Distances between rows that a change of scale, rounding or a few changed values leave small."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array, IndexArray

_IGNORED_FRACTION = 0.1  # of a row's informative values: those that disagree most


class Distances(NamedTuple):
    values: Float64Array
    differing_counts: Float64Array  # about how many columns make up each distance


# Takes two matrices of equal shape, and compares their rows in pairs.
DistanceFunction: TypeAlias = Callable[[Float32Array, Float32Array], Distances]


def compute_order_distances(first: Float32Array, second: Float32Array) -> Distances:
    """Count the pairs of columns that prevent one row from being a function of the other.

    The distance is 0 under any non-decreasing function, which includes rounding and thresholds.
    """
    counts = np.minimum(_count_violations(first, second), _count_violations(second, first))
    # A row with few informative values is a function of many other rows.
    return Distances(counts, np.minimum(np.sqrt(counts), _count_informative_values(first) / 3))


def compute_value_distances(first: Float32Array, second: Float32Array) -> Distances:
    """Return the mean relative difference (Canberra distance) of the columns that both rows have.

    With absolute differences, any two rows of low intensity would be near.
    """
    differences = abs(first - second) / (abs(first) + abs(second)).clip(1e-30)
    shared_counts = (~np.isnan(differences)).sum(axis=1).clip(1)
    differences = np.nan_to_num(differences)
    differences *= _find_kept_columns(differences, first)
    sums = differences.sum(axis=1, dtype=np.float64)
    squares = np.square(differences, dtype=np.float64).sum(axis=1)
    counts = np.minimum(sums**2 / squares.clip(1e-300), _count_informative_values(first))
    return Distances(sums / shared_counts, counts)


def _count_violations(outputs: Float32Array, inputs: Float32Array) -> Float64Array:
    """Count the pairs of columns in which the output increases and the input does not."""
    is_violation = outputs[:, :, None] > outputs[:, None]
    is_violation &= inputs[:, :, None] <= inputs[:, None]
    pairs = is_violation.view(np.uint8)
    # A fingerprint has at most 256 columns, so a column is in at most 255 pairs.
    first_counts = np.einsum("rij->ri", pairs)
    second_counts = np.einsum("rij->rj", pairs)
    is_kept = _find_kept_columns((first_counts + second_counts).astype(np.int16), outputs)
    is_violation &= is_kept[:, None]
    return np.asarray((np.einsum("rij->ri", pairs) * is_kept).sum(axis=1, dtype=np.float64))


def _find_kept_columns(errors: NDArray[np.number], rows: Float32Array) -> NDArray[np.bool_]:
    """Return False for each row's largest errors."""
    ignored_counts = (_IGNORED_FRACTION * _count_informative_values(rows)).astype(int)
    error_ranks: IndexArray = np.argsort(-errors, axis=1).argsort(axis=1)
    return np.asarray(error_ranks >= ignored_counts[:, None])


def _count_informative_values(rows: Float32Array) -> IndexArray:
    """Count the values above each row's minimum, which is 0 in a sparse row."""
    return np.asarray((rows > np.fmin.reduce(rows, axis=1, keepdims=True)).sum(axis=1))
