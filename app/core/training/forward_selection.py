"""Greedy selection of the columns that jointly separate the classes. See docs/panels.md."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.numeric.column_sums import build_class_indicators
from app.core.numeric.parallel import split_into_blocks
from app.core.numeric.significance import (
    compute_anova_p_values,
    compute_q_values,
    get_degrees_of_freedom,
)

_SIGNIFICANCE_LEVEL = 0.05
_MAX_CLASS_PAIRS = 500  # per step; the others are already farther apart
_MAX_SHARED_FRACTION = 0.9999  # keeps the covariance of duplicate columns invertible
_MIN_VARIANCE = 1e-6  # prepared columns have a total variance of 1
_GAIN_TO_NOISE_RATIO = 100  # of standard deviations; large enough to act as infinite


def select_forward(
    prepared: Float32Array,
    labels: Int32Array,
    class_weights: Float64Array,
    gain_loadings: Float64Array,
    test_count: int,
) -> Iterator[int]:
    """Yield every column index once, each time that which most reduces the classes' overlap.

    The columns of `prepared` are in descending order of informativeness, and were screened from
    `test_count` columns. `labels` are consecutive from 0. `gain_loadings` has each column's
    response to a sample's gain, or zeros if the gain is not removed by normalization.

    The best of many noise columns would always seem to help. A column is therefore eligible only
    if it is significant, alone or given the selected ones, or if it is the next in order.
    """
    model = _ConditionalModel(prepared, labels, gain_loadings)
    class_pairs = _ClassPairs(class_weights)
    n_columns = prepared.shape[1]
    p_values = np.ones(max(test_count, n_columns))
    p_values[:n_columns] = compute_anova_p_values(model.compute_f_ratios(), labels)
    is_significant = compute_q_values(p_values)[:n_columns] <= _SIGNIFICANCE_LEVEL
    bonferroni_level = _SIGNIFICANCE_LEVEL / len(p_values)
    critical_f_ratio = special.fdtri(*get_degrees_of_freedom(labels), 1 - bonferroni_level)
    is_remaining = np.ones(n_columns, bool)
    while is_remaining.any():
        is_eligible = is_significant | (model.compute_f_ratios() >= critical_f_ratio)
        is_eligible[is_remaining.argmax()] = True
        columns = np.flatnonzero(is_eligible & is_remaining)
        means = model.compute_standardized_means()[:, columns]
        column = int(columns[class_pairs.compute_overlaps(means).argmin()])
        yield column
        is_remaining[column] = False
        class_pairs.add_coordinates(model.condition_on(column))


def _estimate_shared_fractions(residuals: Float64Array) -> Float64Array:
    """Return the fraction of each column's variance that its most correlated column explains.

    Only that fraction enters the covariances; the rest is treated as independent noise. Collinear
    wavelengths thus retain their correlations, while the weak correlations of genes, whose errors
    a greedy search would exploit, shrink toward 0.
    """
    columns = residuals.astype(np.float32)
    columns /= np.linalg.norm(columns, axis=0).clip(np.sqrt(_MIN_VARIANCE))
    correlations = columns.T @ columns
    np.fill_diagonal(correlations, 0)
    fractions = np.asarray(np.square(correlations).max(axis=0), np.float64)
    return fractions.clip(max=_MAX_SHARED_FRACTION)


class _ConditionalModel:
    """The class means and the within-class variance of each column, given the selected columns.

    Each step adds one column to a Cholesky factor of the shrunken within-class covariance. The
    gain is one more source of variance, so only contrasts in which it cancels separate the classes.
    """

    def __init__(
        self, prepared: Float32Array, labels: Int32Array, gain_loadings: Float64Array
    ) -> None:
        self._class_counts = np.bincount(labels)
        self._between_df, within_df = get_degrees_of_freedom(labels)
        residuals = prepared - prepared.mean(axis=0, dtype=np.float64)
        self._means = build_class_indicators(labels) @ residuals / self._class_counts[:, None]
        residuals -= self._means[labels]
        residuals /= np.sqrt(within_df)
        self._variances = np.einsum("ij,ij->j", residuals, residuals) + _MIN_VARIANCE
        residuals *= np.sqrt(_estimate_shared_fractions(residuals))
        self._residuals = residuals
        self._factor = np.empty((0, prepared.shape[1]))
        self._gain_loadings = gain_loadings
        self._gain_effects = np.zeros_like(gain_loadings)

    def compute_standardized_means(self) -> Float64Array:
        """Return the conditional means (classes x columns) in conditional standard deviations."""
        return np.asarray(self._means / np.sqrt(self._variances))

    def compute_f_ratios(self) -> Float64Array:
        """Return each column's conditional ratio of between-class to within-class variance."""
        between_squares = self._class_counts @ np.square(self._means)
        return np.asarray(between_squares / self._between_df / self._variances)

    def condition_on(self, column: int) -> Float64Array:
        """Select `column`, and return the classes' coordinates on the axis that it adds."""
        if self._gain_loadings[column] and not self._gain_effects.any():
            # No column is informative alone under an unknown gain, so the first one ignores it.
            gain_std = _GAIN_TO_NOISE_RATIO / self._gain_loadings[column]
            self._gain_effects = gain_std * self._gain_loadings
            self._variances += np.square(self._gain_effects)
        std = np.sqrt(self._variances[column])
        covariances = self._residuals[:, column] @ self._residuals
        covariances += self._gain_effects[column] * self._gain_effects
        covariances -= self._factor[:, column] @ self._factor
        factor_row = covariances / std
        coordinates = self._means[:, column] / std
        self._factor = np.vstack([self._factor, factor_row])
        self._means -= np.outer(coordinates, factor_row)
        self._variances = (self._variances - np.square(factor_row)).clip(_MIN_VARIANCE)
        return np.asarray(coordinates)


class _ClassPairs:
    """The squared Mahalanobis distance of each pair of classes in the selected columns."""

    def __init__(self, class_weights: Float64Array) -> None:
        pairs = np.transpose(np.triu_indices(len(class_weights), 1))
        # Shuffled, so that ties at `_MAX_CLASS_PAIRS` do not favor the first classes.
        self._first, self._second = np.random.default_rng(0).permutation(pairs).T
        self._weights = np.sqrt(class_weights[self._first] * class_weights[self._second])
        self._distances = np.zeros(len(pairs))

    def add_coordinates(self, coordinates: Float64Array) -> None:
        self._distances += np.square(coordinates[self._first] - coordinates[self._second])

    def compute_overlaps(self, means: Float64Array) -> Float64Array:
        """Return the weighted overlap that remains if each column of `means` is added."""
        overlaps = self._weights * _compute_overlap(self._distances)
        pair_count = min(_MAX_CLASS_PAIRS, len(overlaps))
        pairs = np.argpartition(-overlaps, pair_count - 1)[:pair_count]
        first, second = self._first[pairs], self._second[pairs]
        distances, weights = self._distances[pairs, None], self._weights[pairs]

        def compute_block(block: Float64Array) -> Float64Array:
            return weights @ _compute_overlap(distances + np.square(block[first] - block[second]))

        blocks = split_into_blocks(4 * pair_count, means.shape[1])  # float64, and a temporary
        return np.concatenate([compute_block(means[:, block]) for block in blocks])


def _compute_overlap(squared_distances: Float64Array) -> Float64Array:
    """Return a heavy-tailed form of the Bhattacharyya coefficient, exp(-distance**2 / 8)."""
    return np.asarray(1 / np.square(1 + squared_distances / 8))
