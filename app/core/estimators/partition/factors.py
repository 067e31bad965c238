"""Estimation of the dominant principal components (factors) that `damp_factors` shrinks.

A spectrum's baseline, a sample's sequencing depth or a batch effect shifts many features at once.
That masks a smaller difference between the classes, both in univariate scores and in distances.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from app.core.estimators.partition.training_rows import Damping, TrainingRows

MAX_FACTORS = 24
_MAX_PCA_ROWS = 384
# Damping requires this ratio of the first component's variance to the target variance.
_MIN_VARIANCE_RATIO = 2
# Relative to the first component. Below this, float32 sums are dominated by rounding error.
_MIN_RELATIVE_VARIANCE = 1e-5


def fit_damping(rows: TrainingRows, seed: int) -> Damping | None:
    """Fit a map that shrinks the leading principal components to the variance of the next one.

    Return None for a sparse matrix, or if no component is dominant.
    """
    sample = rows.subsample_rows(_MAX_PCA_ROWS, seed)
    n_rows = len(sample)
    max_factors = min(MAX_FACTORS, n_rows // 4, sample.n_features // 2)
    if rows.is_sparse or not max_factors:
        return None

    columns = np.arange(sample.n_features)
    gram = np.zeros((n_rows, n_rows))
    for block_columns in sample.split_columns(columns):
        block = sample.gather_columns(block_columns)
        gram += block.T @ block
    variances, eigenvectors = linalg.eigh(
        gram, subset_by_index=(n_rows - max_factors - 1, n_rows - 1)
    )
    target_variance = max(variances[0], _MIN_RELATIVE_VARIANCE * variances[-1])
    if variances[-1] <= _MIN_VARIANCE_RATIO * target_variance:
        return None

    is_damped = variances > target_variance
    variances = variances[is_damped]
    shrinkage = 1 - np.sqrt(target_variance / variances)
    projection = (eigenvectors[:, is_damped] * np.sqrt(shrinkage / variances)).astype(np.float32)
    factors = np.empty((len(variances), len(columns)), np.float32)
    for block_columns in sample.split_columns(columns):
        factors[:, block_columns] = (sample.gather_columns(block_columns) @ projection).T

    unscaled = Damping(factors, factors @ rows.transposed, np.ones(len(columns), np.float32))
    damped_rows = rows.apply_damping(unscaled)
    mean_squares = [
        np.square(damped_rows.gather_columns(block_columns)).mean(axis=1)
        for block_columns in damped_rows.split_columns(columns)
    ]
    scales = np.concatenate(mean_squares).clip(_MIN_RELATIVE_VARIANCE) ** -0.5
    return replace(unscaled, scales=scales)
