"""A logistic regression on covariates and on a classifier's log-probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from app.core.data.types import Float32Array, Float64Array, Int32Array

_MIN_PROBABILITY = 1e-7
_MAX_ITERATIONS = 200


@dataclass(frozen=True)
class LogisticFit:
    """The logit of class c is `covariates @ coefficients[:, c] + intercepts[c] + slope * ln p_c`.

    scikit-learn cannot share one slope between the classes.
    """

    coefficients: Float64Array
    intercepts: Float64Array
    slope: float

    @classmethod
    def fit(
        cls,
        covariates: Float32Array,
        probabilities: Float32Array,
        labels: Int32Array,
        weights: Float64Array,
        penalty: float,
    ) -> Self:
        """Maximize the likelihood. The ridge `penalty` shrinks toward `probabilities` itself."""
        n_classes = probabilities.shape[1]
        log_probabilities = _compute_logs(probabilities)
        design = np.column_stack([covariates, np.ones(len(labels))])
        weighted_targets = weights[:, None] * (labels[:, None] == np.arange(n_classes))

        def compute_loss(parameters: Float64Array) -> tuple[float, Float64Array]:
            linear_terms = design @ parameters[1:].reshape(-1, n_classes)
            logits = linear_terms + (1 + parameters[0]) * log_probabilities
            fitted = special.log_softmax(logits, axis=1)
            residuals = weights[:, None] * np.exp(fitted) - weighted_targets
            gradient = np.append(np.vdot(residuals, log_probabilities), design.T @ residuals)
            loss = penalty / 2 * parameters @ parameters - np.vdot(weighted_targets, fitted)
            return float(loss), gradient + penalty * parameters

        solution = optimize.minimize(
            compute_loss,
            np.zeros(1 + design.shape[1] * n_classes),
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": _MAX_ITERATIONS},
        ).x
        coefficients = solution[1:].reshape(-1, n_classes)
        return cls(coefficients[:-1], coefficients[-1], 1 + float(solution[0]))

    def predict(self, covariates: Float32Array, probabilities: Float32Array) -> Float32Array:
        logits = covariates @ self.coefficients + self.slope * _compute_logs(probabilities)
        return np.asarray(special.softmax(logits + self.intercepts, axis=1), np.float32)


def _compute_logs(probabilities: Float32Array) -> Float64Array:
    return np.asarray(np.log(probabilities.astype(np.float64).clip(_MIN_PROBABILITY)))
