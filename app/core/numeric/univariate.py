"""Univariate statistics of the association between each feature and the class."""

import numpy as np
from scipy import special

from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array, Matrix
from app.core.numeric.column_sums import (
    build_class_indicators,
    count_values_above,
    map_column_blocks,
    sum_by_class,
    sum_squares,
)
from app.core.numeric.jit import kernel
from app.core.numeric.parallel import map_in_threads, split_into_blocks
from app.core.numeric.significance import get_degrees_of_freedom

# The relative rounding error of float32 sums. As a lower bound of the within-class sum of squares,
# it keeps the F ratios of constant and perfectly separating features finite.
_RELATIVE_ROUNDING_ERROR = 1e-5
_CHI2_THRESHOLD_STD = 0.5  # standard deviations on either side of the mean


def compute_f_ratios(
    prepared: Matrix, labels: Int32Array, n_jobs: int | None = None
) -> Float64Array:
    """Compute each column's ratio of between-class to within-class variance."""
    anova = _OneWayAnova(labels)

    def score_block(block: Matrix) -> Float64Array:
        return anova.compute_f_ratios(block, sum_squares(block))

    return map_column_blocks(score_block, prepared, n_jobs)


def compute_spread_f_ratios(
    prepared: Matrix, labels: Int32Array, n_jobs: int | None = None
) -> Float64Array:
    """Compute the largest F ratio of the values, their absolute values and their signs.

    `prepared` is centered on the median. Absolute values therefore detect a difference in spread,
    and signs detect a shift that outliers would mask. Those two ratios are reduced by the null
    F ratio, which one noise feature is expected to reach.
    """
    anova = _OneWayAnova(labels)
    null_ratio = compute_null_f_ratio(*get_degrees_of_freedom(labels), prepared.shape[1])

    def score_block(block: Matrix) -> Float64Array:
        squares = sum_squares(block)
        absolute_values = np.abs(block) if isinstance(block, np.ndarray) else abs(block)
        signs = _indicate_positive_values(block)
        mean_ratios = anova.compute_f_ratios(block, squares)
        spread_ratios = anova.compute_f_ratios(absolute_values, squares)
        sign_ratios = anova.compute_f_ratios(signs, sum_squares(signs))
        return np.maximum(mean_ratios, np.maximum(spread_ratios, sign_ratios) - null_ratio)

    return map_column_blocks(score_block, prepared, n_jobs)


def compute_null_f_ratio(between_df: int, within_df: int, n_features: int) -> float:
    """Compute the F ratio that one of `n_features` noise features is expected to reach."""
    return float(special.fdtri(between_df, within_df, 1 - 1 / (n_features + 1)))


def compute_class_means(
    prepared: Matrix, labels: Int32Array, n_jobs: int | None = None
) -> Float32Array:
    """Compute the means (classes x columns) in units of the within-class standard deviation."""
    indicators = build_class_indicators(labels)
    class_counts = np.bincount(labels).astype(np.float32)
    _, within_df = get_degrees_of_freedom(labels)
    standardized_means = np.empty((len(class_counts), prepared.shape[1]), np.float32)

    def fill_block(columns: slice) -> None:
        block = prepared[:, columns]
        means = sum_by_class(indicators, block) / class_counts[:, None]
        squares = sum_squares(block)
        min_squares = _RELATIVE_ROUNDING_ERROR * squares + 1e-30
        within_squares = np.maximum(squares - class_counts @ means**2, min_squares)
        within_std = np.sqrt(within_squares / within_df).astype(np.float32)
        np.divide(means, within_std, out=standardized_means[:, columns])

    is_dense = isinstance(prepared, np.ndarray)
    blocks = split_into_blocks(*prepared.shape) if is_dense else [slice(None)]
    map_in_threads(fill_block, blocks, n_jobs)
    return standardized_means


def compute_chi2_statistics(
    prepared: Matrix, labels: Int32Array, n_jobs: int | None = None
) -> Float64Array:
    """Compute Pearson's chi-squared statistic of the class against low, middle and high values."""
    n_rows = len(labels)
    indicators = build_class_indicators(labels)
    class_counts = np.bincount(labels)[:, None]

    def score_block(block: Matrix) -> Float64Array:
        mean = block.sum(axis=0, dtype=np.float64) / n_rows
        std = np.sqrt(np.maximum(sum_squares(block) / n_rows - mean**2, 0))
        above_low = count_values_above(indicators, block, mean - _CHI2_THRESHOLD_STD * std)
        above_high = count_values_above(indicators, block, mean + _CHI2_THRESHOLD_STD * std)
        observed = np.stack([class_counts - above_low, above_low - above_high, above_high])
        expected = observed.sum(axis=1, keepdims=True) * class_counts / n_rows
        return np.asarray(((observed - expected) ** 2 / np.maximum(expected, 1e-30)).sum((0, 1)))

    return map_column_blocks(score_block, prepared, n_jobs)


class _OneWayAnova:
    """The label-dependent terms of the F ratio, computed once for all column blocks."""

    def __init__(self, labels: Int32Array) -> None:
        self._indicators = build_class_indicators(labels)
        self._class_counts = np.bincount(labels)
        between_df, within_df = get_degrees_of_freedom(labels)
        self._df_ratio = within_df / between_df

    def compute_f_ratios(self, block: Matrix, squares: Float64Array) -> Float64Array:
        """Compute the F ratios of `block`, whose column sums of squares are `squares`."""
        ratios = np.empty(len(squares))
        class_sums = sum_by_class(self._indicators, block)
        _compute_variance_ratios(class_sums, self._class_counts, squares, ratios)
        return ratios * self._df_ratio


@kernel(allocates=False)
def _compute_variance_ratios(
    class_sums: Float32Array, class_counts: IndexArray, squares: Float64Array, out: Float64Array
) -> None:
    """Write each column's ratio of between-class to within-class sum of squares to `out`."""
    for column in range(len(out)):
        n_rows = 0.0
        total = 0.0
        explained = 0.0
        for label in range(len(class_counts)):
            class_sum = np.float64(class_sums[label, column])
            n_rows += class_counts[label]
            total += class_sum
            explained += class_sum * class_sum / class_counts[label]
        min_squares = _RELATIVE_ROUNDING_ERROR * squares[column] + 1e-30
        within_squares = max(squares[column] - explained, min_squares)
        out[column] = max(explained - total * total / n_rows, 0) / within_squares


def _indicate_positive_values(block: Matrix) -> Matrix:
    """Return 1 where `block` is positive and 0 elsewhere."""
    if isinstance(block, np.ndarray):
        return (block > 0).astype(np.float32)
    indicators = block.copy()
    indicators.data = (block.data > 0).astype(np.float32)
    indicators.eliminate_zeros()
    return indicators
