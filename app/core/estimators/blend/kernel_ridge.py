"""Ridge regression on class indicators (least-squares SVMs), with linear and RBF kernels.

The targets are centered, so a score is the difference from the class prior.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, IndexArray, Matrix
from app.core.data.validation import validate_array
from app.core.numeric.jit import kernel
from app.core.numeric.kernel_input import apply_in_batches, to_kernel_input
from app.core.numeric.ridge import fit_ridge


class _RbfSetting(NamedTuple):
    relative_gamma: float  # gamma * n_features
    penalty: float


MAX_SUPPORT_VECTORS = 2000
# Fitted values are far below this magnitude, and below it a score cannot overflow.
MAX_MAGNITUDE = 1e12
# A wide kernel (member `flat_radial`) and a narrow kernel (member `local_radial`).
_RBF_SETTINGS = (_RbfSetting(0.1, 0.05), _RbfSetting(2.0, 0.3))
_ELIMINATION_ROUNDS = 3
_ELIMINATION_DIVISOR = 3  # each round divides the number of features by this
_MIN_RETAINED_FEATURES = 100


@dataclass(frozen=True)
class LinearRidge:
    """A fitted linear model with one output per class."""

    coefficients: Annotated[Float32Array, StoredAs("coefficients")]  # (n_classes, n_features)
    intercepts: Annotated[Float32Array, StoredAs("intercepts")]  # (n_classes,)

    @classmethod
    def from_weighted_sum(cls, first: Self, second: Self, weights: Float32Array) -> Self:
        """Create the model whose scores are the sum of two models' scores, times `weights`."""
        return cls(
            weights[0] * first.coefficients + weights[1] * second.coefficients,
            weights[0] * first.intercepts + weights[1] * second.intercepts,
        )

    def compute_scores(self, prepared: Matrix) -> Float64Array:
        """Return scores of shape (n_rows, n_classes)."""
        return apply_in_batches(
            _compute_linear_scores, prepared, self.coefficients, self.intercepts
        )

    def validate(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless the arrays are safe for the kernel, which checks no bounds."""
        for name, array, shape in (
            ("linear.coefficients", self.coefficients, (n_classes, n_features)),
            ("linear.intercepts", self.intercepts, (n_classes,)),
        ):
            validate_array(name, array, np.float32, shape, -MAX_MAGNITUDE, MAX_MAGNITUDE)


@dataclass(frozen=True)
class RbfRidge:
    """Fitted RBF kernel ridge models that share their support vectors and differ in gamma."""

    support_vectors: Annotated[Float32Array, StoredAs("support")]  # (n_vectors, n_features)
    gammas: Annotated[Float32Array, StoredAs("gammas")]  # (n_gammas,)
    # (n_gammas, n_classes, n_vectors)
    coefficients: Annotated[Float32Array, StoredAs("coefficients")]

    def compute_scores(self, prepared: Matrix) -> Float64Array:
        """Return scores of shape (n_rows, n_gammas, n_classes)."""
        return apply_in_batches(
            _compute_rbf_scores, prepared, self.support_vectors, self.gammas, self.coefficients
        )

    def apply_weights(self, weights: Float32Array) -> Self:
        """Return a copy with each gamma's model multiplied by its weight, or dropped at 0."""
        has_weight = weights > 0
        coefficients = self.coefficients[has_weight] * weights[has_weight, None, None]
        return type(self)(self.support_vectors, self.gammas[has_weight], coefficients)

    def validate(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless the arrays are safe for the kernel, which checks no bounds."""
        bounds = (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        n_vectors, _ = validate_array(
            "radial.support", self.support_vectors, np.float32, (None, n_features), *bounds
        )
        [n_gammas] = validate_array("radial.gammas", self.gammas, np.float32, (None,), *bounds)
        shape = (n_gammas, n_classes, n_vectors)
        validate_array("radial.coefficients", self.coefficients, np.float32, shape, *bounds)
        if not n_vectors:
            raise ValueError("Array 'radial.support' has 0 rows; expected at least 1.")
        if not 1 <= n_gammas <= len(_RBF_SETTINGS):
            raise ValueError(
                f"Array 'radial.gammas' has length {n_gammas}; expected 1 to {len(_RBF_SETTINGS)}."
            )
        if self.gammas.min() <= 0:
            raise ValueError(
                f"Array 'radial.gammas' has minimum {self.gammas.min():g}; expected values above 0."
            )


def fit_linear_models(
    prepared: Matrix, targets: Float32Array, weights: Float64Array
) -> tuple[LinearRidge, LinearRidge]:
    """Fit one model on all features, and a sparse model by recursive feature elimination.

    Each round scales the retained features by the square root of their previous coefficient norm.
    Like a lasso, this finds markers that a batch effect or another shared factor masks in
    univariate tests.
    """
    coefficients, intercepts = fit_ridge(prepared, targets, weights)
    full_model = LinearRidge(np.ascontiguousarray(coefficients.T), intercepts)
    columns = np.arange(prepared.shape[1])
    for _ in range(_ELIMINATION_ROUNDS):
        norms = np.linalg.norm(coefficients, axis=1)
        if not norms.any():
            break
        n_retained = max(_MIN_RETAINED_FEATURES, len(columns) // _ELIMINATION_DIVISOR)
        retained = np.sort(np.argsort(-norms)[:n_retained])
        columns = columns[retained]
        scales = np.sqrt(norms[retained] / norms[retained].mean())
        coefficients, intercepts = fit_ridge(
            _select_scaled_columns(prepared, columns, scales), targets, weights
        )
        coefficients *= scales[:, None]
    sparse_coefficients = np.zeros_like(full_model.coefficients)
    sparse_coefficients[:, columns] = coefficients.T
    return full_model, LinearRidge(sparse_coefficients, intercepts)


def _select_scaled_columns(prepared: Matrix, columns: IndexArray, scales: Float32Array) -> Matrix:
    submatrix = prepared[:, columns]
    if isinstance(submatrix, np.ndarray):
        submatrix *= scales
    else:
        submatrix.data *= scales[submatrix.indices]
    return submatrix


def fit_rbf_models(prepared: Matrix, targets: Float32Array, weights: Float64Array) -> RbfRidge:
    """Fit one model per RBF setting. Every row of `prepared` becomes a support vector."""
    vectors = to_kernel_input(prepared)
    squared_norms = np.square(vectors).sum(axis=1)
    distances = squared_norms + squared_norms[:, None] - 2 * (vectors @ vectors.T)
    distances = distances.clip(0).astype(np.float64)
    n_features = max(1, vectors.shape[1])
    gammas = np.array(
        [setting.relative_gamma / n_features for setting in _RBF_SETTINGS], np.float32
    )
    coefficients = np.empty((len(gammas), *targets.T.shape), np.float32)
    for index, setting in enumerate(_RBF_SETTINGS):
        gram = 1 + np.exp(-gammas[index] * distances)  # the constant term acts as an intercept
        gram[np.diag_indices_from(gram)] += setting.penalty * weights.mean() / weights
        cholesky = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
        coefficients[index] = linalg.cho_solve(cholesky, targets, check_finite=False).T
    return RbfRidge(vectors, gammas, coefficients)


# These kernels avoid BLAS, whose rounding for a row depends on the batch size.
@kernel(fastmath={"reassoc", "contract"})
def _compute_linear_scores(
    rows: Float32Array, coefficients: Float32Array, intercepts: Float32Array
) -> Float64Array:
    scores = np.empty((len(rows), len(intercepts)))
    for label in range(len(intercepts)):
        for row in range(len(rows)):
            score = np.float32(0)
            for feature in range(rows.shape[1]):
                score += coefficients[label, feature] * rows[row, feature]
            scores[row, label] = score + intercepts[label]
    return scores


@kernel(fastmath={"reassoc", "contract"})
def _compute_rbf_scores(
    rows: Float32Array, vectors: Float32Array, gammas: Float32Array, coefficients: Float32Array
) -> Float64Array:
    scores = np.empty((len(rows), len(gammas), coefficients.shape[1]))
    kernel_values = np.empty((len(gammas), len(vectors)), np.float32)
    for row in range(len(rows)):
        for vector in range(len(vectors)):
            distance = np.float32(0)
            for feature in range(rows.shape[1]):
                difference = rows[row, feature] - vectors[vector, feature]
                distance += difference * difference
            for gamma_index in range(len(gammas)):
                kernel_values[gamma_index, vector] = 1 + math.exp(-gammas[gamma_index] * distance)
        for gamma_index in range(len(gammas)):
            for label in range(coefficients.shape[1]):
                score = np.float32(0)
                for vector in range(len(vectors)):
                    coefficient = coefficients[gamma_index, label, vector]
                    score += coefficient * kernel_values[gamma_index, vector]
                scores[row, gamma_index, label] = score
    return scores
