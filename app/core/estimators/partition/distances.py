"""Weighted distances between training rows, and RBF SVMs fitted on them."""

from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array
from app.core.estimators.partition.svm import SvmPath, fit_svm_path
from app.core.estimators.partition.training_rows import TrainingRows
from app.core.numeric.jit import kernel

# Shape (n_columns, n_rows): one point per training row.
_Points: TypeAlias = Float32Array | sparse.csc_array[np.float32]

# Below this exponent a kernel value is negligible, and approaches the slow denormal range.
_MIN_EXPONENT = np.float32(-40)
_BLOCK_ROWS = 128
# With a higher density or fewer columns, a dense matrix product is faster than a sparse one.
_MAX_SPARSE_DENSITY = 0.06
_MIN_SPARSE_COLUMNS = 257


@dataclass(frozen=True)
class DistanceMatrix:
    """The weighted mean squared difference, over selected columns, of each pair of rows.

    It is computed once and reused for every gamma, C and fold.
    """

    points: _Points
    squared_distances: Float32Array  # (n_rows, n_rows)

    @classmethod
    def from_rows(
        cls, rows: TrainingRows, columns: IndexArray, feature_weights: Float64Array
    ) -> Self:
        points = _gather_points(rows, columns, feature_weights)
        products = _compute_inner_products(points)
        _convert_to_distances(products, products.diagonal().copy())
        return cls(points, products)

    def fit_path(self, rows: TrainingRows, gamma: float, costs: Float32Array) -> SvmPath:
        """Fit an SVM for each of `costs`, with the labels and sample weights of `rows`."""
        gram = _exponentiate_in_place(self.squared_distances * np.float32(-gamma))
        return fit_svm_path(gram, rows.labels, rows.weights, rows.n_classes, costs)


class FittedSvm(NamedTuple):
    """An SVM fitted with one gamma and one C."""

    gamma: float
    cost: float
    coefficients: Float32Array  # (n_outputs, n_rows)
    intercepts: Float32Array  # (n_outputs,)
    sensitivity: Float64Array  # (n_columns,)


def fit_svm(
    rows: TrainingRows,
    columns: IndexArray,
    feature_weights: Float64Array,
    gamma: float,
    cost: float,
    sensitivity_stride: int,
) -> FittedSvm:
    """Fit one SVM, and measure its sensitivity on every `sensitivity_stride`-th row."""
    matrix = DistanceMatrix.from_rows(rows, columns, feature_weights)
    # With a single gamma, the kernel matrix can overwrite the distances.
    exponents = matrix.squared_distances
    exponents *= np.float32(-gamma)
    gram = _exponentiate_in_place(exponents)
    costs = np.array([cost], np.float32)
    path = fit_svm_path(gram, rows.labels, rows.weights, rows.n_classes, costs)
    coefficients = path.coefficients[0]
    sensitivity = _compute_sensitivity(
        rows.labels, matrix.points, gram, coefficients, gamma, sensitivity_stride
    )
    return FittedSvm(gamma, cost, coefficients, path.intercepts[0], sensitivity)


def _gather_points(
    rows: TrainingRows, columns: IndexArray, feature_weights: Float64Array
) -> _Points:
    """Return the weighted `columns`, in the format with the faster matrix product."""
    weights = feature_weights[columns]
    scales = np.sqrt(weights / weights.sum()).astype(np.float32)
    points = rows.gather_scaled_columns(columns, scales)
    if isinstance(points, np.ndarray):
        return points
    has_low_density = points.nnz < _MAX_SPARSE_DENSITY * len(columns) * len(rows)
    if has_low_density and len(columns) >= _MIN_SPARSE_COLUMNS:
        return points.tocsc()
    return points.toarray()


def _compute_inner_products(points: _Points) -> Float32Array:
    if isinstance(points, np.ndarray):
        return points.T @ points
    # SciPy's sparse-sparse product is slow when the result is dense, so use dense blocks.
    n_rows = points.shape[1]
    products = np.empty((n_rows, n_rows), np.float32)
    for start in range(0, n_rows, _BLOCK_ROWS):
        block_rows = slice(start, start + _BLOCK_ROWS)
        products[:, block_rows] = points.T @ _get_dense_block(points, block_rows)
    return products


def _get_dense_block(points: _Points, block_rows: slice) -> Float32Array:
    if isinstance(points, np.ndarray):
        return points[:, block_rows]
    return points[:, block_rows].toarray(order="C")


def _compute_sensitivity(
    labels: Int32Array,
    points: _Points,
    gram: Float32Array,
    coefficients: Float32Array,
    gamma: float,
    stride: int,
) -> Float64Array:
    """Estimate, per column, the effect of replacing its values by the median.

    The effect is the mean absolute first-order change in a row's margin for its true class.
    """
    total_change = np.zeros(points.shape[0])
    for start in range(0, len(labels), _BLOCK_ROWS * stride):
        block_rows = slice(start, start + _BLOCK_ROWS * stride, stride)
        kernel_terms = gram[block_rows] * coefficients[labels[block_rows] % len(coefficients)]
        block = _get_dense_block(points, block_rows)
        gradients = points @ kernel_terms.T - block * kernel_terms.sum(axis=1)
        total_change += np.abs(gradients * block).sum(axis=1)
    mean_change = total_change / len(labels[::stride])
    return 2 * gamma * mean_change


def _exponentiate_in_place(exponents: Float32Array) -> Float32Array:
    np.maximum(exponents, _MIN_EXPONENT, out=exponents)
    np.exp(exponents, out=exponents)
    return exponents


@kernel(allocates=False)
def _convert_to_distances(products: Float32Array, squared_norms: Float32Array) -> None:
    """Overwrite the inner `products` with squared Euclidean distances."""
    for row in range(len(squared_norms)):
        row_products = products[row]
        row_norm = squared_norms[row]
        for column in range(len(squared_norms)):
            product = row_products[column]
            distance = row_norm + squared_norms[column] - product - product
            row_products[column] = max(distance, np.float32(0))
