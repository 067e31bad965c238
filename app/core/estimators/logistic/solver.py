"""Elastic-net logistic regression, solved by SciPy's L-BFGS-B on a working set of coefficients.

With the sign of each coefficient fixed, the L1 penalty is linear and the problem is smooth with
bounds at 0. The working set grows until no other coefficient violates the optimality conditions,
so only their test reads all columns.
"""

import numpy as np
from scipy import optimize, sparse

from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array, Matrix

Design = Float32Array | sparse.csc_array[np.float32]

_MAX_ROUNDS = 8
_MAX_ITERATIONS = 100
_MIN_ADDED_PER_CLASS = 50
# These are relative to the L1 penalty.
_CANDIDATE_GRADIENT = 0.9
_VIOLATING_GRADIENT = 1.05
_GRADIENT_TOLERANCE = 0.02
_MIN_PRIOR = 1e-6  # of a class whose rows all have the weight 0


def to_design(prepared: Matrix) -> Design:
    """Convert to a format whose columns are fast to select."""
    return prepared if isinstance(prepared, np.ndarray) else sparse.csc_array(prepared)


class ElasticNetSolver:
    """Minimizes mean log loss + penalty * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2).

    Each `solve` starts from the previous solution. Rows with the weight 0 are held out, so folds
    share `design`. With two classes, the logit of the first is fixed at 0.
    """

    def __init__(
        self, design: Design, labels: Int32Array, row_weights: Float64Array, l1_ratio: float
    ) -> None:
        self._design = design
        self._labels = labels
        self._row_weights = row_weights / row_weights.sum()
        self._l1_ratio = l1_ratio
        log_priors = np.log(np.bincount(labels, self._row_weights).clip(_MIN_PRIOR))
        self._first_free_class = int(len(log_priors) == 2)
        self.intercepts = log_priors - (log_priors[0] if self._first_free_class else 0)
        # The non-zero coefficients, and their indices in a flattened (classes x columns) matrix
        self._values: Float64Array = np.empty(0)
        self._indices: IndexArray = np.empty(0, np.intp)
        self.logits = np.repeat(self.intercepts[:, None], len(labels), axis=1)  # classes x rows

    def compute_gradients(self) -> Float32Array:
        """Return the gradient of the log loss, with shape (n_classes, n_columns)."""
        _, residuals = self._compute_loss(self.logits)
        return np.asarray(residuals @ self._design)

    def get_coefficients(self) -> tuple[IndexArray, Float32Array]:
        """Return the columns with a non-zero coefficient, and a (classes x those) matrix."""
        classes, columns = np.divmod(self._indices, self._design.shape[1])
        used_columns, positions = np.unique(columns, return_inverse=True)
        coefficients = np.zeros((len(self.intercepts), len(used_columns)), np.float32)
        coefficients[classes, positions] = self._values
        return used_columns, coefficients

    def solve(self, penalty: float) -> None:
        l1_penalty = penalty * self._l1_ratio
        for round_index in range(_MAX_ROUNDS):
            gradients = self.compute_gradients().ravel()
            gradients[self._indices] = 0
            magnitudes = np.abs(gradients)
            if round_index and magnitudes.max(initial=0) <= _VIOLATING_GRADIENT * l1_penalty:
                return
            added = np.flatnonzero(magnitudes > _CANDIDATE_GRADIENT * l1_penalty)
            max_count = max(_MIN_ADDED_PER_CLASS * len(self.intercepts), len(self._indices))
            added = added[np.argsort(-magnitudes[added], kind="stable")[:max_count]]
            self._minimize(added, -np.sign(gradients[added]), penalty)

    def _minimize(self, added: IndexArray, added_signs: Float32Array, penalty: float) -> None:
        """Optimize the intercepts, the non-zero coefficients and those at `added`."""
        n_classes = len(self.intercepts)
        indices = np.concatenate([self._indices, added])
        signs = np.concatenate([np.sign(self._values), added_signs])
        classes, columns = np.divmod(indices, self._design.shape[1])
        used_columns, positions = np.unique(columns, return_inverse=True)
        design = self._design[:, used_columns]
        coefficients = np.zeros((n_classes, len(used_columns)), np.float32)
        flat_positions = classes * len(used_columns) + positions
        l1_penalty = penalty * self._l1_ratio
        l2_penalty = penalty - l1_penalty

        def compute_logits(variables: Float64Array) -> Float64Array:
            coefficients.ravel()[flat_positions] = signs * variables[n_classes:]
            return np.asarray(coefficients @ design.T + variables[:n_classes, None])

        def compute_objective(variables: Float64Array) -> tuple[float, Float64Array]:
            magnitudes = variables[n_classes:]
            loss, residuals = self._compute_loss(compute_logits(variables))
            gradients = signs * (residuals @ design).ravel()[flat_positions]
            gradients += l1_penalty + l2_penalty * magnitudes
            loss += l1_penalty * magnitudes.sum() + l2_penalty * (magnitudes @ magnitudes) / 2
            return loss, np.concatenate([residuals.sum(axis=1), gradients])

        result = optimize.minimize(
            compute_objective,
            np.concatenate([self.intercepts, np.abs(self._values), np.zeros(len(added))]),
            jac=True,
            method="L-BFGS-B",
            bounds=[(None, None)] * n_classes + [(0, None)] * len(indices),
            options={"maxiter": _MAX_ITERATIONS, "gtol": _GRADIENT_TOLERANCE * l1_penalty},
        )
        values = signs * result.x[n_classes:]
        self._indices = indices[values != 0]
        self._values = values[values != 0]
        self.intercepts = result.x[:n_classes]
        self.logits = compute_logits(result.x)

    def _compute_loss(self, logits: Float64Array) -> tuple[float, Float32Array]:
        """Return the mean log loss, and its gradient with respect to the free `logits`."""
        true_cells = self._labels, np.arange(len(self._labels))
        shifted = logits - logits.max(axis=0)
        residuals = np.exp(shifted)
        totals = residuals.sum(axis=0)
        loss = self._row_weights @ (np.log(totals) - shifted[true_cells])
        residuals /= totals
        residuals[true_cells] -= 1
        residuals *= self._row_weights
        residuals[: self._first_free_class] = 0
        return float(loss), residuals.astype(np.float32)
