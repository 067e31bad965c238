"""Statistics of a row that reveal its unit and whether it is log-transformed."""

import math

import numpy as np

from app.core.data.types import Float32Array, Float64Array
from app.core.numeric.jit import kernel

LOG_RATIO, LOG_SPREAD, NEGATIVE_FRACTION, INTEGER_FRACTION = range(4)
STATISTIC_COUNT = 4
_MIN_VALUE_COUNT = 4
_MIN_SPREAD = 0.05
_INTEGER_TOLERANCE = 2e-6  # relative: the rounding error of a float32 logarithm and its inverse


@kernel()
def compute_scale_statistics(
    cells: Float32Array, magnitudes: Float32Array, offset: float
) -> Float64Array:
    """Return four statistics of each row's non-zero cells, or NaNs if there are too few.

    They are the mean of log2(|cell| / magnitude + offset), the log2 of the standard deviation of
    log2 |cell|, and the fractions of cells that are negative and that are integers.
    """
    statistics = np.full((len(cells), STATISTIC_COUNT), np.nan)
    for row in range(len(cells)):
        count = negative_count = integer_count = 0
        ratio_sum = log_sum = log_squares = 0.0
        for column in range(len(magnitudes)):
            value = abs(cells[row, column])
            if value > 0:
                count += 1
                negative_count += cells[row, column] < 0
                integer_count += abs(value - np.rint(value)) < _INTEGER_TOLERANCE * value + 0.001
                ratio_sum += math.log(np.float64(value) / magnitudes[column] + offset)
                log_value = np.float64(math.log(value))
                log_sum += log_value
                log_squares += log_value * log_value
        if count >= max(_MIN_VALUE_COUNT, len(magnitudes) // 6):
            spread = math.sqrt(max(log_squares / count - (log_sum / count) ** 2, 0)) / math.log(2)
            statistics[row, LOG_RATIO] = ratio_sum / count / math.log(2)
            statistics[row, LOG_SPREAD] = math.log2(spread + _MIN_SPREAD)
            statistics[row, NEGATIVE_FRACTION] = negative_count / count
            statistics[row, INTEGER_FRACTION] = integer_count / count
    return statistics


@kernel()
def sum_squared_z_scores(
    statistics: Float64Array, means: Float64Array, stds: Float64Array
) -> Float64Array:
    sums = np.zeros(len(statistics))
    for row in range(len(statistics)):
        for index in range(STATISTIC_COUNT):
            sums[row] += ((statistics[row, index] - means[index]) / stds[index]) ** 2
    return sums
