"""Removes differences in sequencing depth between the classes of a training set.

Dividing by the depth does not remove it: in a shallow sample more features are zero, and the
others are noisier. A model can read the depth from either, unless it is useless in training.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array, IndexArray, Matrix
from app.core.numeric.ranks import compute_row_ranks
from app.core.numeric.significance import compute_anova_p_values
from app.core.numeric.univariate import compute_f_ratios

# Lenient, because equalizing nearly equal depths discards few reads.
_MAX_P_VALUE = 0.2
_MIN_CLASS_ROWS = 3  # a smaller class does not lower the common depth
_MAX_COUNT = 2**40
_ROUNDING_ERROR = 4e-6  # relative, of a float32 logarithm and its inverse


class _CountRow(NamedTuple):
    cells: Float32Array  # a view of the matrix
    indices: IndexArray  # of the positive numeric cells
    counts: NDArray[np.int64]
    unit: float  # the value of one read


def equalize_depths(
    values: Matrix,
    labels: NDArray[np.integer],
    nominal: Sequence[int],
    seed: int,
    log_base: float | None = None,
) -> Matrix:
    """Subsample counts binomially, so that every class has the same distribution of depth.

    A row at some quantile of its class gets the lowest depth that any class has at that quantile.
    If the depths do not differ by class, `values` itself is returned. With `log_base`, the values
    are log(1 + x) of counts, and so is the result.
    """
    depths = np.array(
        [row.counts.sum() for row in _iterate_counts(values, nominal, log_base)], float
    )
    rows = np.flatnonzero(depths)
    class_indices = np.unique(labels[rows], return_inverse=True)[1].astype(np.int32)
    if not class_indices.any() or _compute_p_value(depths[rows], class_indices) > _MAX_P_VALUE:
        return values
    fractions = np.ones(len(depths))
    fractions[rows] = _compute_target_depths(depths[rows], class_indices) / depths[rows]
    rng = np.random.default_rng(seed)
    thinned = values.copy()
    for fraction, row in zip(fractions, _iterate_counts(thinned, nominal, log_base), strict=True):
        if fraction < 1:
            numbers = rng.binomial(row.counts, fraction).astype(np.float64)
            if row.unit != 1:  # the row was scaled to a total, which must not reveal the thinning
                numbers *= row.unit * row.counts.sum() / max(numbers.sum(), 1)
            row.cells[row.indices] = np.log1p(numbers) / np.log(log_base) if log_base else numbers
    return thinned


def _rank_depths(depths: Float64Array) -> Float32Array:
    return compute_row_ranks(depths.astype(np.float32)[None]).ravel()


def _compute_p_value(depths: Float64Array, class_indices: NDArray[np.int32]) -> float:
    f_ratios = compute_f_ratios(_rank_depths(depths)[:, None], class_indices)
    return float(compute_anova_p_values(f_ratios, class_indices)[0])


def _compute_target_depths(depths: Float64Array, class_indices: NDArray[np.int32]) -> Float64Array:
    class_rows = [np.flatnonzero(class_indices == i) for i in range(class_indices.max() + 1)]
    quantiles = np.empty(len(depths))
    for rows in class_rows:
        quantiles[rows] = _rank_depths(depths[rows])
    targets = depths
    for rows in class_rows:
        if len(rows) >= _MIN_CLASS_ROWS:
            positions = (np.arange(len(rows)) + 0.5) / len(rows)
            targets = np.minimum(targets, np.interp(quantiles, positions, np.sort(depths[rows])))
    return targets


def _iterate_counts(
    values: Matrix, nominal: Sequence[int], log_base: float | None
) -> Iterator[_CountRow]:
    is_numeric = np.ones(values.shape[1], bool)
    is_numeric[list(nominal)] = False
    for row in range(values.shape[0]):
        if isinstance(values, np.ndarray):
            cells, is_count = values[row], is_numeric
        else:
            stored = slice(values.indptr[row], values.indptr[row + 1])
            cells, is_count = values.data[stored], is_numeric[values.indices[stored]]
        indices = np.flatnonzero((cells > 0) & is_count)
        numbers = cells[indices].astype(np.float64)
        if log_base:
            numbers = np.expm1(np.minimum(numbers * np.log(log_base), 80))
        unit = _find_unit(numbers)
        counts = (numbers / unit).round().clip(max=_MAX_COUNT).astype(np.int64)
        yield _CountRow(cells, indices, counts, unit)


def _find_unit(numbers: Float64Array) -> float:
    """Return 1 for counts, even if some are estimates, and the smallest value for scaled ones."""
    smallest = numbers.min(initial=np.inf)
    if not len(numbers) or abs(smallest - 1) <= _ROUNDING_ERROR:
        return 1
    # Scaled counts can be whole by chance, such as counts per million of 800 reads.
    is_scaled = _compute_whole_fraction(numbers / smallest) > 0.9
    return float(smallest) if is_scaled or _compute_whole_fraction(numbers) < 0.5 else 1


def _compute_whole_fraction(numbers: Float64Array) -> float:
    return float(np.mean(abs(numbers - numbers.round()) <= _ROUNDING_ERROR * numbers))
