"""Counting and ordering of rows by an integer level, such as the class or the batch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from app.core.data.types import IndexArray


class ChiSquareTest(NamedTuple):
    statistic: float
    degrees_of_freedom: int
    p_value: float


def cross_tabulate(
    levels: NDArray[np.integer], labels: NDArray[np.integer], n_classes: int
) -> IndexArray:
    """Count the rows of each level and class, with the shape (n_levels, n_classes)."""
    size = (int(levels.max()) + 1) * n_classes
    return np.bincount(levels * n_classes + labels, minlength=size).reshape(-1, n_classes)


def run_chi_square_test(table: IndexArray) -> ChiSquareTest:
    """Test the independence of rows and columns. With only one of either, the p-value is 1."""
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    degrees_of_freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    if not degrees_of_freedom:
        return ChiSquareTest(0.0, 0, 1.0)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = float(((table - expected) ** 2 / expected).sum())
    p_value = float(special.chdtrc(degrees_of_freedom, statistic))
    return ChiSquareTest(statistic, degrees_of_freedom, p_value)


def shuffle_within_levels(levels: NDArray[np.integer], rng: np.random.Generator) -> IndexArray:
    """Return the row indices sorted by level, in random order within each level."""
    return np.lexsort((rng.random(len(levels)), levels))


def number_within_levels(sorted_levels: NDArray[np.integer]) -> IndexArray:
    """Return each entry's index among the entries of its level."""
    return np.arange(len(sorted_levels)) - sorted_levels.searchsorted(sorted_levels)
