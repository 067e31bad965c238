"""Chooses a normalization from the kind of data. See docs/new-samples.md for the rules."""

import math
from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, Float64Array
from app.core.numeric.splits import space_indices
from app.core.preprocessing.normalization import data_traits as traits

_MIN_COLUMNS = 50
_MIN_COUNT_COLUMNS = 20
_MAX_SAMPLED_COLUMNS = 1024
_MIN_DISTINCT_VALUES = 32
_MIN_PROFILE_CORRELATION = 0.5
_MIN_TAIL_RATIO = 10  # of the 99th percentile to the median
_MAX_NEGATIVE_FRACTION = 0.4  # background subtraction makes some intensities negative
_MAX_LOG_VALUE = 32
_SPARSE_FRACTION = 0.5  # of zeros; with more, a row's mean measures how much was detected
# Columns whose standard deviations differ by more than this have unrelated units.
_MAX_LINEAR_SPREAD_RATIO = 10_000
_MAX_LOG_SPREAD_RATIO = 10
_PROPORTION_TOTALS = (1, 100, 10**6)


class Selection(NamedTuple):
    method: str
    is_count_data: bool = False  # possibly scaled; such data has a sequencing depth
    log_base: float | None = None  # if the values are log(1 + count)


def select_method(rows: Float32Array) -> Selection:
    """Choose the method for a sample of numeric `rows`."""
    n_rows, n_columns = rows.shape
    cells = rows[:, space_indices(n_columns, _MAX_SAMPLED_COLUMNS)]
    cells = cells[:, ~np.isnan(cells).all(axis=0)]
    values = cells[~np.isnan(cells)].astype(np.float64)
    if n_columns < _MIN_COUNT_COLUMNS or n_rows < 2 or not values.any():
        return Selection("none")
    is_wide = n_columns >= _MIN_COLUMNS
    if is_wide and np.mean(values == 0) < _SPARSE_FRACTION and traits.is_spectrum(rows):
        return Selection("derivative")
    if values.min() >= 0 and (values == values.round()).all():
        if _is_counts(cells, values, is_wide):
            # Without small values or Poisson noise, these are rounded intensities.
            has_depth = np.mean(values < 50) >= 0.05 or traits.has_poisson_noise(cells)
            return Selection("log", bool(has_depth))
    elif traits.has_discrete_columns(cells):
        return Selection("none")
    elif values.min() >= 0 and (selection := _select_scaled_count_method(rows, values)):
        return selection
    return Selection(_select_continuous_method(cells, values) if is_wide else "none")


def _is_counts(cells: Float32Array, values: Float64Array, is_wide: bool) -> bool:
    """Tell counts from integers on a bounded scale, such as pixels or genotypes."""
    high = np.quantile(values[values > 0], 0.99)
    if high > 5 and traits.has_poisson_noise(cells):
        return True
    if is_wide and np.mean(values == 0) >= _SPARSE_FRACTION:
        return bool(values.max() > 3)
    is_unbounded = values.max() > 1.75 * high
    if is_unbounded and is_wide and traits.is_skewed(cells):
        return True
    # With few columns, the most abundant one holds both the 99th percentile and the maximum.
    has_long_tail = is_unbounded or high >= _MIN_TAIL_RATIO * np.median(values[values > 0])
    return bool(has_long_tail and traits.has_shared_gain(cells))


def _select_scaled_count_method(rows: Float32Array, values: Float64Array) -> Selection | None:
    """Recognize proportions, estimated counts, most of which are whole, and logs of counts."""
    totals = np.nansum(rows, axis=1, dtype=np.float64)
    low_total, median_total, high_total = np.quantile(totals, [0.1, 0.5, 0.9])
    zero_fraction = np.mean(values == 0)
    if high_total - low_total <= 0.05 * median_total:
        if traits.is_scaled_counts(rows):
            return Selection("log", is_count_data=True)
        # A total of 100 must not be the chance sum of a few hundred fractions.
        if np.isclose(_PROPORTION_TOTALS, high_total, 0.002).any():
            return Selection("log", is_count_data=bool(zero_fraction >= 0.1))
    if log_base := _find_log_base(rows):
        return Selection("none" if zero_fraction >= _SPARSE_FRACTION else "snv", True, log_base)
    small_values = values[(values > 0) & (values < 50)]
    if zero_fraction >= 0.1 and 2 * np.count_nonzero(small_values % 1 == 0) > len(small_values):
        return Selection("log", is_count_data=True)
    return None


def _find_log_base(rows: Float32Array) -> float | None:
    """Return the base in which `rows` are log(1 + x) of counts, scaled or not."""
    if np.nanmax(rows) > _MAX_LOG_VALUE or not (rows == 0).any():
        return None
    rows64 = rows[:8].astype(np.float64)
    bases = (2, math.e, 10)
    return next((base for base in bases if traits.is_scaled_counts(base**rows64 - 1)), None)


def _select_continuous_method(cells: Float32Array, values: Float64Array) -> str:
    if len(np.unique(values)) < _MIN_DISTINCT_VALUES:
        return "none"
    has_profile = traits.compute_profile_correlation(cells) >= _MIN_PROFILE_CORRELATION
    spread_ratio = traits.compute_spread_ratio(cells)
    median, high = np.quantile(abs(values[values != 0]), [0.5, 0.99])
    if high >= _MIN_TAIL_RATIO * median:  # a standard deviation would be unstable
        has_one_unit = has_profile and spread_ratio <= _MAX_LINEAR_SPREAD_RATIO
        is_intensity = (has_one_unit and traits.is_skewed(cells)) or traits.has_shared_gain(cells)
        return "log" if is_intensity and np.mean(values < 0) <= _MAX_NEGATIVE_FRACTION else "none"
    is_fraction = values.min() >= 0 and values.max() <= 1  # such as methylation: already absolute
    if is_fraction or np.mean(values == 0) >= _SPARSE_FRACTION:
        return "none"
    if has_profile and spread_ratio <= _MAX_LOG_SPREAD_RATIO:
        return "snv"
    has_gain = values.min() >= 0 and traits.is_skewed(cells) and traits.has_shared_gain(cells)
    return "log" if has_gain else "none"
