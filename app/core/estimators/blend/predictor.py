"""The fitted blend: its stored members, prediction and validation."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.data.validation import validate_array
from app.core.estimators.attribution import compute_rbf_slopes, compute_softmax_slopes
from app.core.estimators.blend.kernel_ridge import MAX_MAGNITUDE, LinearRidge, RbfRidge
from app.core.estimators.forest.predictor import Forest
from app.core.estimators.partition.predictor import SvmEnsemble
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.jit import kernel

_INVERSE_TEMPERATURE = 4


@dataclass(frozen=True)
class Blend:
    """The softmax of a weighted sum of member scores. A member with weight 0 is None."""

    # (3,): the weights of `forest`, `ensemble` and `screened_forest`. The weights of `linear` and
    # `rbf` are included in their coefficients.
    weights: Annotated[Float32Array, StoredAs("weights")]
    intercepts: Annotated[Float32Array, StoredAs("offsets")]  # (n_classes,)
    forest: Annotated[Forest | None, StoredAs("forest")]
    ensemble: Annotated[SvmEnsemble | None, StoredAs("ensemble")]
    linear: Annotated[LinearRidge | None, StoredAs("linear")]
    # The input columns of `screened_forest` and `rbf`
    screened_columns: Annotated[Int32Array, StoredAs("screened")]
    screened_forest: Annotated[Forest | None, StoredAs("screened_forest")]
    rbf: Annotated[RbfRidge | None, StoredAs("radial")]

    @classmethod
    def create_minimal(cls) -> Self:
        """Create the smallest blend that calls all of its own kernels, for warm-up."""
        return cls(
            weights=np.zeros(3, np.float32),
            intercepts=np.ones(2, np.float32),
            forest=Forest.create_minimal(),
            ensemble=None,
            linear=LinearRidge(np.ones((2, 1), np.float32), np.ones(2, np.float32)),
            screened_columns=np.zeros(1, np.int32),
            screened_forest=None,
            rbf=RbfRidge(
                support_vectors=np.ones((1, 1), np.float32),
                gammas=np.ones(1, np.float32),
                coefficients=np.ones((1, 2, 1), np.float32),
            ),
        )

    def predict_votes(self, prepared: Matrix) -> Float32Array:
        """Return each class's fraction of the vote, with shape (n_rows, n_classes)."""
        return convert_scores_to_votes(self._compute_scores(prepared))

    def attribute_votes(self, endpoints: Float32Array, class_weights: Float64Array) -> Float64Array:
        """Divide the change of `class_weights @ votes` between two rows among the columns."""
        start, end = _INVERSE_TEMPERATURE * self._compute_scores(endpoints)
        slopes = _INVERSE_TEMPERATURE * compute_softmax_slopes(start, end, class_weights)
        attributions = np.zeros(endpoints.shape[1])
        all_columns, screened = np.arange(len(attributions), dtype=np.int32), self.screened_columns
        for member, columns, weight in zip(
            (self.forest, self.ensemble, self.screened_forest),
            (all_columns, all_columns, screened),
            self.weights.tolist(),
            strict=True,
        ):
            if member:
                cells = take_dense_columns(endpoints, columns)
                attributions[columns] += member.attribute_votes(cells, weight * slopes)
        if self.linear:
            attributions += (slopes @ self.linear.coefficients) * (endpoints[1] - endpoints[0])
        if self.rbf:
            attributions[screened] += _attribute_rbf_scores(
                self.rbf, endpoints[:, screened], slopes
            )
        return attributions

    def _compute_scores(self, prepared: Matrix) -> Float64Array:
        scores = np.empty((prepared.shape[0], len(self.intercepts)))
        scores[:] = self.intercepts
        forest_weight, ensemble_weight, screened_forest_weight = self.weights.tolist()
        if self.forest:
            _add_scores(scores, self.forest.predict_votes(prepared), forest_weight)
        if self.ensemble:
            _add_scores(scores, self.ensemble.predict_votes(prepared), ensemble_weight)
        if self.linear:
            _add_scores(scores, self.linear.compute_scores(prepared), 1.0)
        if self.screened_forest or self.rbf:
            screened = take_dense_columns(prepared, self.screened_columns)
            if self.screened_forest:
                votes = self.screened_forest.predict_votes(screened)
                _add_scores(scores, votes, screened_forest_weight)
            if self.rbf:
                rbf_scores = self.rbf.compute_scores(screened)
                for index in range(len(self.rbf.gammas)):
                    _add_scores(scores, rbf_scores[:, index].copy(), 1.0)
        return scores

    def validate(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless every member is safe for the kernels, which check no bounds."""
        bounds = (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        validate_array("blend.weights", self.weights, np.float32, (3,), *bounds)
        validate_array("blend.offsets", self.intercepts, np.float32, (n_classes,), *bounds)
        [n_screened] = validate_array(
            "blend.screened", self.screened_columns, np.int32, (None,), 0, n_features - 1
        )
        for member, n_member_features in (
            (self.forest, n_features),
            (self.ensemble, n_features),
            (self.linear, n_features),
            (self.screened_forest, n_screened),
            (self.rbf, n_screened),
        ):
            if member:
                member.validate(n_member_features, n_classes)


def _attribute_rbf_scores(
    rbf: RbfRidge, endpoints: Float32Array, class_weights: Float64Array
) -> Float64Array:
    vectors = rbf.support_vectors
    distances = np.array([np.square(vectors - row).sum(axis=1) for row in endpoints])
    kernel_slopes = compute_rbf_slopes(distances, rbf.gammas)
    slopes = ((class_weights @ rbf.coefficients) * kernel_slopes).sum(axis=0)
    reference, row = endpoints
    return np.asarray((row - reference) * ((row + reference) * slopes.sum() - 2 * slopes @ vectors))


@kernel(allocates=False)
def _add_scores(totals: Float64Array, scores: NDArray[np.floating], weight: float) -> None:
    """Add `weight * scores` to `totals`. For one row, NumPy takes several times as long."""
    for row in range(len(totals)):
        for label in range(totals.shape[1]):
            totals[row, label] += weight * scores[row, label]


@kernel()
def convert_scores_to_votes(scores: Float64Array) -> Float32Array:
    """Apply a softmax to each row, because ridge scores are not bounded to [0, 1]."""
    n_rows, n_classes = scores.shape
    votes = np.empty((n_rows, n_classes), np.float32)
    exponentials = np.empty(n_classes)
    for row in range(n_rows):
        max_score = scores[row, 0]
        for label in range(n_classes):
            max_score = max(max_score, scores[row, label])
        total = 0.0
        for label in range(n_classes):
            exponentials[label] = np.exp(_INVERSE_TEMPERATURE * (scores[row, label] - max_score))
            total += exponentials[label]
        for label in range(n_classes):
            votes[row, label] = exponentials[label] / total
    return votes
