"""Fits one linear model to many columns at once, each with its own missing cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.data.types import Float64Array, IndexArray

Design: TypeAlias = sparse.csr_array[np.float64, tuple[int, int]]
Responses: TypeAlias = Float64Array | Design

# Added to the Gram matrix, so that a collinear covariate gets no coefficient and adds no rank.
_RIDGE = 1e-8


class LinearFit(NamedTuple):
    """The last axis of each array has one entry per column, or one entry for all."""

    residual_squares: Float64Array
    residual_df: Float64Array
    level_counts: Float64Array  # the number of observed cells of each level
    intercepts: Float64Array  # per level
    slopes: Float64Array  # per covariate


@dataclass(frozen=True)
class ObservedColumns:
    values: Responses  # 0 in a missing cell
    is_observed: Float64Array  # 1 or 0; of shape (n_rows, 1) if all columns have the same cells

    @cached_property
    def squares(self) -> Float64Array:
        values = self.values
        if isinstance(values, np.ndarray):
            return np.asarray(np.einsum("ij,ij->j", values, values))
        return np.bincount(values.indices, values.data**2, values.shape[1]).astype(np.float64)

    def select_rows(self, rows: IndexArray) -> "ObservedColumns":
        return ObservedColumns(self.values[rows], self.is_observed[rows])


def build_indicators(levels: NDArray[np.integer]) -> Design:
    """Return a one-hot matrix with one row per entry of `levels`."""
    shape = (len(levels), int(levels.max()) + 1)
    return sparse.csr_array((np.ones(len(levels)), levels, np.arange(len(levels) + 1)), shape)


def sum_rows(design: Design, values: Responses) -> Float64Array:
    """Return `design.T @ values` as a dense array."""
    sums = design.T @ values
    return np.asarray(sums if isinstance(sums, np.ndarray) else sums.toarray())


class LinearModel:
    """An intercept for each level of one factor, and a slope for each covariate.

    The intercepts are eliminated in closed form, so the factor may have many levels.
    """

    def __init__(self, levels: IndexArray, covariates: Design | None = None) -> None:
        self._indicators = build_indicators(levels)
        self._covariates = covariates
        self.slope_count = 0 if covariates is None else covariates.shape[1]
        self.parameter_count = self._indicators.shape[1] + self.slope_count
        if covariates is not None:
            self._covariate_products = _multiply_column_pairs(covariates, covariates)
            self._level_products = _multiply_column_pairs(self._indicators, covariates)

    def fit(
        self, columns: ObservedColumns, default_slopes: Float64Array | None = None
    ) -> LinearFit:
        """Fit by least squares. A slope that is not identifiable stays at `default_slopes`."""
        is_observed = columns.is_observed
        level_counts = sum_rows(self._indicators, is_observed)
        inverse_counts = 1 / np.where(level_counts > 0, level_counts, np.inf)
        level_sums = sum_rows(self._indicators, columns.values)
        means = level_sums * inverse_counts
        squares = columns.squares - np.einsum("lj,lj->j", means, level_sums)
        df = is_observed.sum(axis=0) - (level_counts > 0).sum(axis=0)
        if self._covariates is None:
            return LinearFit(squares, df, level_counts, means, means[:0])
        # These are stacks of matrices, with one matrix per column of `is_observed`.
        count = self.slope_count
        sums = sum_rows(self._level_products, is_observed).T.reshape(-1, len(means), count)
        covariate_means = sums * inverse_counts.T[:, :, None]
        grams = sum_rows(self._covariate_products, is_observed).T.reshape(-1, count, count)
        grams = grams - sums.mT @ covariate_means
        ridge = _RIDGE * np.sqrt(len(is_observed))
        inverses = np.linalg.inv(grams + ridge * np.eye(count))
        ranks = np.round(count - ridge * np.trace(inverses, axis1=1, axis2=2))
        products = sum_rows(self._covariates, columns.values) - _multiply_columns(sums.mT, means)
        slopes = _multiply_columns(inverses, products)
        # The second term removes the ridge's bias to first order.
        squares -= np.einsum("cj,cj->j", slopes, products + ridge * slopes)
        if default_slopes is not None:
            slopes += ridge * _multiply_columns(inverses, default_slopes)
        intercepts = means - _multiply_columns(covariate_means, slopes)
        return LinearFit(squares, df - ranks, level_counts, intercepts, slopes)


def _multiply_columns(matrices: Float64Array, vectors: Float64Array) -> Float64Array:
    """Multiply each column of `vectors` by its own matrix, or by the only one."""
    if len(matrices) == 1:
        return np.asarray(matrices[0] @ vectors)
    return np.asarray(np.einsum("jab,bj->aj", matrices, vectors))


def _multiply_column_pairs(left: Design, right: Design) -> Design:
    """Return a matrix whose column `i * right.shape[1] + j` is `left[:, i] * right[:, j]`."""
    cells = left.tocoo()
    products = right[cells.row].tocoo()
    columns = cells.col[products.row].astype(np.intp) * right.shape[1] + products.col
    return sparse.csr_array(
        (cells.data[products.row] * products.data, (cells.row[products.row], columns)),
        (left.shape[0], left.shape[1] * right.shape[1]),
    )
