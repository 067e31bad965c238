"""The fitted logistic regression: its coefficients, prediction and validation."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.data.validation import validate_array
from app.core.estimators.blend.kernel_ridge import LinearRidge
from app.core.estimators.linear_terms import LinearTerms
from app.core.numeric.gather import take_dense_columns


@dataclass(frozen=True)
class LogisticModel:
    """The softmax of one linear score per class."""

    columns: Annotated[Int32Array, StoredAs("columns")]  # those with a non-zero coefficient
    linear: Annotated[LinearRidge, StoredAs("linear")]

    @classmethod
    def create_minimal(cls) -> Self:
        linear = LinearRidge(np.ones((2, 1), np.float32), np.ones(2, np.float32))
        return cls(np.zeros(1, np.int32), linear)

    def predict_votes(self, prepared: Matrix) -> Float32Array:
        """Return the probabilities, with shape (n_rows, n_classes)."""
        logits = self.linear.compute_scores(take_dense_columns(prepared, self.columns))
        return compute_softmax(logits).astype(np.float32)

    def get_linear_terms(self) -> LinearTerms:
        return LinearTerms(self.columns, self.linear.coefficients, self.linear.intercepts)

    def scale_logits(self, factor: float) -> Self:
        linear = LinearRidge(factor * self.linear.coefficients, factor * self.linear.intercepts)
        return replace(self, linear=linear)

    def validate(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless the arrays are safe for the kernels, which check no bounds."""
        [column_count] = validate_array(
            "logistic.columns", self.columns, np.int32, (None,), 0, n_features - 1
        )
        self.linear.validate(column_count, n_classes)


def compute_softmax(logits: Float64Array) -> Float64Array:
    """Normalize each row. For one row, `scipy.special.softmax` takes several times as long."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))
