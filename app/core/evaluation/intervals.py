"""95% confidence intervals on an effective sample size.

A unit is a group or, without groups, a row. It counts once, however often it was tested.
"""

import numpy as np
from scipy.special import betaincinv

from app.core.data.types import Float64Array, Int32Array
from widefold.schemas.scores import Interval

# In cross-validation each sample is also training data for the other folds, so the errors are
# correlated. In simulation that increases the variance up to twofold (see benchmarks/intervals.py).
CROSS_VALIDATION_SIZE_FACTOR = 0.5


def compute_effective_size(weights: Float64Array, unit_indices: Int32Array) -> float:
    """Compute Kish's effective sample size, assuming perfect correlation within each unit."""
    return float(weights.sum() ** 2 / np.square(np.bincount(unit_indices, weights)).sum())


def compute_mean_interval(
    row_accuracies: Float64Array,
    weights: Float64Array,
    unit_indices: Int32Array,
    size_factor: float = 1,
) -> Interval:
    """Compute the interval of the weighted mean of `row_accuracies`.

    The effective sample size is multiplied by `size_factor`.
    """
    weights = weights / weights.sum()
    mean = float(row_accuracies @ weights)
    sample_size = compute_effective_size(weights, unit_indices)
    # If the errors are concentrated in rows of large weight, the variance of the mean is larger
    # than Kish's size implies.
    variance = np.square(np.bincount(unit_indices, weights * (row_accuracies - mean))).sum()
    if variance > 1e-12:
        sample_size = min(sample_size, mean * (1 - mean) / variance)
    return compute_proportion_interval(mean, size_factor * sample_size)


def compute_proportion_interval(proportion: float, sample_size: float) -> Interval:
    """Compute the Clopper-Pearson interval, extended to fractional counts."""
    successes = proportion * sample_size
    failures = (1 - proportion) * sample_size
    return Interval(
        low=betaincinv(successes, failures + 1, 0.025) if successes > 1e-9 else 0,
        high=betaincinv(successes + 1, failures, 0.975) if failures > 1e-9 else 1,
    )
