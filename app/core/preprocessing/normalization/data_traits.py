"""Statistical traits that tell kinds of data apart. Each takes a sample of dense rows."""

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array
from app.core.numeric.ranks import compute_row_ranks
from app.core.numeric.splits import space_indices

_SPECTRUM_POSITIONS = 256
# In a spectrum, deviations from the mean have at least this correlation at each lag.
_MIN_CORRELATION_BY_LAG = {1: 0.9, 10: 0.7}


def _standardize(cells: NDArray[np.floating], axis: int) -> Float64Array:
    """Return z-scores along `axis`, with 0 for missing cells."""
    is_observed = ~np.isnan(cells)
    counts = np.maximum(is_observed.sum(axis, keepdims=True), 1)
    numbers = np.where(is_observed, cells, 0).astype(np.float64)
    deviations = (numbers - numbers.sum(axis, keepdims=True) / counts) * is_observed
    stds = np.sqrt(np.square(deviations).sum(axis, keepdims=True) / counts)
    return np.asarray(deviations / np.maximum(stds, 1e-300))


def is_spectrum(rows: Float32Array) -> bool:
    starts = space_indices(rows.shape[1] - max(_MIN_CORRELATION_BY_LAG), _SPECTRUM_POSITIONS)
    columns = np.add.outer([0, *_MIN_CORRELATION_BY_LAG], starts)
    cells = rows[:, columns.ravel()]
    # A gain alone can correlate all columns, and so can standardizing rows of unrelated units.
    for variant in (cells, _standardize(cells, axis=1)):
        first, *lagged = np.split(_standardize(variant, axis=0), len(columns), axis=1)
        correlations = [np.median((first * other).mean(axis=0)) for other in lagged]
        if np.less(correlations, list(_MIN_CORRELATION_BY_LAG.values())).any():
            return False
    return True


def has_poisson_noise(cells: Float32Array) -> bool:
    """Whether the variance is near the mean, given the row and column totals."""
    counts = np.nan_to_num(cells).astype(np.float64)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    dispersions = (np.square(counts - expected) / np.maximum(expected, 1e-9)).mean(axis=0)
    low, high = np.quantile(dispersions, [0.25, 0.75])
    return bool(low > 0.5 and high < 2.5)


def is_scaled_counts(rows: NDArray[np.floating]) -> bool:
    """Whether many positive values are integer multiples of the smallest one in their row."""
    is_positive = rows > 0
    units = rows.min(axis=1, where=is_positive, initial=np.inf).astype(np.float64)
    counts = rows[is_positive] / units.repeat(is_positive.sum(axis=1))
    counts = counts[(counts > 1.5) & (counts < 1000)]
    return len(counts) >= len(rows) and bool(np.mean(abs(counts - counts.round()) < 0.01) >= 0.5)


def has_discrete_columns(cells: Float32Array) -> bool:
    """Whether a tenth of the columns hold flags or scores, as in a clinical table."""
    numbers = np.nan_to_num(cells)
    is_small_integer = ((numbers == numbers.round()) & (abs(numbers) <= 10)).all(axis=0)
    return bool(np.mean(is_small_integer & ((numbers != 0).mean(axis=0) >= 0.2)) >= 0.1)


def compute_profile_correlation(cells: Float32Array) -> float:
    """Return the typical rank correlation of a row with the mean of the other rows."""
    scores = _standardize(compute_row_ranks(cells), axis=1)
    others = _standardize(scores.sum(axis=0) - scores, axis=1)
    return float(np.median((scores * others).mean(axis=1)))


def has_shared_gain(cells: Float32Array) -> bool:
    """Whether most columns rise and fall together from row to row."""
    scores = _standardize(compute_row_ranks(cells.T), axis=1)
    correlations = (scores * _standardize(scores.sum(axis=0) - scores, axis=1)).mean(axis=1)
    return bool(np.median(correlations) >= 0.3)


def is_skewed(cells: Float32Array) -> bool:
    scores = _standardize(cells, axis=0)
    return bool(np.median((np.square(scores) * scores).mean(axis=0)) >= 0.1)  # `** 3` is slow


def compute_spread_ratio(cells: Float32Array) -> float:
    """Return the ratio of a large to a small standard deviation among the columns."""
    stds = np.nanstd(cells.astype(np.float64), axis=0)
    low, high = np.quantile(stds[stds > 0], [0.05, 0.95]) if stds.any() else (1, np.inf)
    return float(high / low)
