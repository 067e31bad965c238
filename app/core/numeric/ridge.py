"""Ridge regression, for the linear baseline, the blend's linear members and the `lda` measure."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix, to_dense
from app.core.numeric.parallel import split_into_blocks

# Penalties are relative to the total variance of the data.
_LOW_PENALTY = 0.05
_HIGH_PENALTY = 5
_ITERATIVE_PENALTY = 1.0
_MAX_GRAM_ORDER = 1200  # the order of the largest Gram matrix that `fit_ridge` decomposes
_MIN_WIDE_COLUMNS_PER_ROW = 8


class CenteredMatrix:
    """A matrix with centered columns and weighted rows, represented without copying `values`."""

    def __init__(self, values: Matrix, weights: Float64Array) -> None:
        self.values = values
        self.normalized_weights = (weights / weights.sum()).astype(np.float32)
        self.row_scales = np.sqrt(self.normalized_weights * len(weights))[:, None]
        self.mean: Float32Array = self.normalized_weights @ values

    def multiply_coefficients(self, coefficients: Float32Array) -> Float32Array:
        """Return `X @ coefficients`."""
        return np.asarray((self.values @ coefficients - self.mean @ coefficients) * self.row_scales)

    def multiply_duals(self, duals: Float32Array | Float64Array) -> Float32Array:
        """Return `X.T @ duals`."""
        scaled = (duals * self.row_scales).astype(np.float32)
        centered = scaled - np.outer(self.normalized_weights, scaled.sum(axis=0))
        return np.asarray(self.values.T @ centered)

    def compute_row_gram(self) -> Float64Array:
        """Return `X @ X.T`."""
        gram = _to_dense_float64(self.values @ self.values.T)
        gram -= self.normalized_weights @ gram
        gram -= (gram @ self.normalized_weights)[:, None]
        return np.asarray(gram * self.row_scales * self.row_scales.T)

    def compute_column_gram(self) -> Float64Array:
        """Return `X.T @ X`."""
        n_rows, n_columns = self.values.shape
        gram = -n_rows * np.outer(self.mean, self.mean).astype(np.float64)
        for rows in split_into_blocks(n_columns // 16, n_rows):
            block = self.values[rows] * self.row_scales[rows]
            gram += _to_dense_float64(block.T @ block)
        return np.asarray(gram)


def encode_class_targets(
    labels: Int32Array, weights: Float64Array, n_classes: int
) -> tuple[Float32Array, Float32Array]:
    """Return the class indicators minus the weighted class priors, and those priors."""
    priors = np.bincount(labels, weights, n_classes) / weights.sum()
    targets = (np.eye(n_classes) - priors).astype(np.float32)[labels]
    return targets, priors.astype(np.float32)


def fit_ridge(
    values: Matrix, targets: Float32Array, weights: Float64Array
) -> tuple[Float32Array, Float32Array]:
    """Return coefficients (columns x targets) and intercepts for centered `targets`.

    The penalty is selected by generalized cross-validation (GCV), unless the matrix is too large
    to decompose.
    """
    n_rows, n_columns = values.shape
    matrix = CenteredMatrix(values, weights)
    scaled_targets = targets * matrix.row_scales
    if n_columns == 0:
        coefficients = np.zeros((0, targets.shape[1]), np.float32)
    elif min(n_rows, n_columns) > _MAX_GRAM_ORDER:
        penalty = _ITERATIVE_PENALTY * n_columns  # assumes a mean column variance of 1
        coefficients = solve_ridge_cg(
            matrix, scaled_targets, penalty, tolerance=1e-3, max_iterations=50
        )
    elif n_rows <= n_columns:
        coefficients = solve_ridge_dual(matrix, scaled_targets)
    else:
        coefficients = _solve_ridge_primal(matrix, scaled_targets)
    return coefficients, -matrix.mean @ coefficients


def solve_ridge_dual(
    matrix: CenteredMatrix, targets: Float32Array, penalty: float | None = None
) -> Float32Array:
    """Return the coefficients, computed from the Gram matrix of the rows.

    If `penalty` is None, it is selected by GCV. Only that requires an eigendecomposition, which
    is several times slower than an LU factorization.
    """
    if penalty is not None:
        gram = matrix.compute_row_gram()
        gram[np.diag_indices_from(gram)] += penalty
        factorization = linalg.lu_factor(gram, overwrite_a=True)
        return matrix.multiply_duals(linalg.lu_solve(factorization, targets))
    n_rows, n_columns = matrix.values.shape
    eigenvalues, eigenvectors = _decompose_gram(matrix.compute_row_gram())
    projections = eigenvectors.T @ targets
    candidates = _list_candidate_penalties(eigenvalues, n_rows)
    if n_columns >= _MIN_WIDE_COLUMNS_PER_ROW * n_rows:
        # A very wide matrix is implicitly regularized, so selection would only add variance.
        candidates = candidates[:1]
    energies = np.square(projections).sum(axis=1)
    penalty = _select_penalty(candidates, eigenvalues, energies, targets)
    return matrix.multiply_duals(eigenvectors @ (projections / (eigenvalues + penalty)[:, None]))


def solve_ridge_cg(
    matrix: CenteredMatrix,
    targets: Float32Array,
    penalty: float,
    tolerance: float,
    max_iterations: int,
) -> Float32Array:
    """Return the coefficients, by conjugate gradients to the relative residual `tolerance`.

    The systems of all targets are solved as one, so that an iteration is two matrix products.
    """
    right_hand_side = matrix.multiply_duals(targets)
    shape = right_hand_side.shape
    size = right_hand_side.size

    def apply_operator(vector: Float32Array) -> Float32Array:
        coefficients = vector.reshape(shape)
        product = matrix.multiply_duals(matrix.multiply_coefficients(coefficients))
        return np.ravel(product + np.float32(penalty) * coefficients)

    operator = LinearOperator((size, size), apply_operator, dtype=np.float32)
    solution, _ = cg(operator, right_hand_side.ravel(), rtol=tolerance, maxiter=max_iterations)
    return np.reshape(solution, shape)


def _solve_ridge_primal(matrix: CenteredMatrix, targets: Float32Array) -> Float32Array:
    """Return the coefficients, computed from the Gram matrix of the columns with a GCV penalty."""
    eigenvalues, eigenvectors = _decompose_gram(matrix.compute_column_gram())
    projections = eigenvectors.T @ matrix.multiply_duals(targets)
    min_eigenvalue = 1e-6 * eigenvalues[-1] + 1e-30
    energies = np.square(projections).sum(axis=1) / np.maximum(eigenvalues, min_eigenvalue)
    candidates = _list_candidate_penalties(eigenvalues, len(targets))
    penalty = _select_penalty(candidates, eigenvalues, energies, targets)
    return (eigenvectors @ (projections / (eigenvalues + penalty)[:, None])).astype(np.float32)


def _to_dense_float64(matrix: Matrix) -> Float64Array:
    return np.asarray(to_dense(matrix), np.float64)


def _decompose_gram(gram: Float64Array) -> tuple[Float32Array, Float32Array]:
    """Return the eigenvalues, ascending and not negative, and the eigenvectors."""
    eigenvalues, eigenvectors = linalg.eigh(
        gram.astype(np.float32), driver="evd", check_finite=False
    )
    return np.asarray(eigenvalues.clip(0), np.float32), np.asarray(eigenvectors, np.float32)


def _list_candidate_penalties(eigenvalues: Float32Array, n_rows: int) -> Float64Array:
    """Return the candidate penalties, ascending.

    If a few components explain nearly all variance, as in spectra, the classes may differ only in
    much smaller components. The candidates therefore extend down to the median eigenvalue, or to
    the rounding error of float32.
    """
    variance = max(float(eigenvalues.sum()) / n_rows, 1e-6)
    floor = max(float(np.median(eigenvalues)), 1e-4 * variance, 1e-6 * float(eigenvalues[-1]))
    return np.geomspace(min(floor, _LOW_PENALTY * variance), _HIGH_PENALTY * variance, 6)


def _select_penalty(
    candidates: Float64Array,
    eigenvalues: Float32Array,
    energies: Float32Array,
    targets: Float32Array,
) -> float:
    """Return the candidate with the lowest GCV error.

    `energies` are the sums of squares of `targets` along the eigenvectors.
    """
    shrinkage = eigenvalues / (eigenvalues + candidates[:, None])
    explained = (shrinkage * (2 - shrinkage)) @ energies
    residuals = np.square(targets, dtype=np.float64).sum() - explained
    degrees_of_freedom = np.maximum(len(targets) - 1 - shrinkage.sum(axis=1), 1e-6)
    return float(candidates[np.argmin(residuals / degrees_of_freedom**2)])
