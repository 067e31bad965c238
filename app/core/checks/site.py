"""The parts of an adapted model that are specific to its site."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from app.core.checks.scale import ScaleCorrection
from app.core.data.stored_keys import StoredAs
from app.core.data.types import (
    ABSENT,
    Float32Array,
    Float64Array,
    Int32Array,
    Matrix,
    to_dense,
)
from app.core.data.validation import validate_array, validate_array_layout
from app.core.estimators.blend.kernel_ridge import LinearRidge
from app.core.numeric.gather import take_dense_columns

MIN_SITE_PROBABILITY = 1e-3


@dataclass(frozen=True)
class Site:
    # Whether the site measures each column that the preprocessor expects
    is_measured: Annotated[NDArray[np.bool_], StoredAs("is_measured")]
    correction: Annotated[ScaleCorrection, StoredAs("correction")]
    # Predicts, from some prepared columns, the error of the probabilities at this site
    residual_columns: Annotated[Int32Array, StoredAs("residual_columns")]
    residual_model: Annotated[LinearRidge, StoredAs("residual_model")]
    # Allows for the error of offsets that a few reference samples estimate
    uniform_weight: Annotated[float, StoredAs("uniform_weight")]
    reference_hashes: Annotated[NDArray[np.uint64], StoredAs("reference_hashes")]
    reference_ids: Annotated[list[str], StoredAs("reference_ids")]

    @classmethod
    def create_identity(cls, n_columns: int, n_classes: int) -> Self:
        return cls(
            is_measured=np.ones(n_columns, np.bool_),
            correction=ScaleCorrection(),
            residual_columns=np.empty(0, np.int32),
            residual_model=LinearRidge(
                np.empty((n_classes, 0), np.float32), np.zeros(n_classes, np.float32)
            ),
            uniform_weight=0.0,
            reference_hashes=np.empty(0, np.uint64),
            reference_ids=[],
        )

    def convert_rows(self, values: Matrix, nominal_columns: list[int]) -> Matrix:
        """Convert the site's rows to the scale and the columns of the training data."""
        if self.correction != ScaleCorrection():
            values = self.correction.apply(to_dense(values), nominal_columns)
        if values.shape[1] == len(self.is_measured):
            return values
        expanded = np.full((values.shape[0], len(self.is_measured)), ABSENT, np.float32)
        expanded[:, self.is_measured] = to_dense(values)
        return expanded

    def correct_probabilities(
        self, probabilities: Float32Array, prepared: Matrix, neutral_probabilities: Float64Array
    ) -> Float32Array:
        cells = take_dense_columns(prepared, self.residual_columns)
        scores = probabilities + self.residual_model.compute_scores(cells)
        scores = scores.clip(MIN_SITE_PROBABILITY / scores.shape[1])
        scores *= (1 - self.uniform_weight) / scores.sum(axis=1, keepdims=True)
        return np.asarray(scores + self.uniform_weight * neutral_probabilities, np.float32)

    def validate(self, n_columns: int, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless safe on `n_columns` input and `n_features` prepared columns."""
        validate_array_layout("site.is_measured", self.is_measured, np.bool_, (None,))
        if np.count_nonzero(self.is_measured) != n_columns:
            raise ValueError("'site.is_measured' must be true once for each of the columns.")
        [count] = validate_array(
            "site.residual_columns", self.residual_columns, np.int32, (None,), 0, n_features - 1
        )
        validate_array_layout("site.reference_hashes", self.reference_hashes, np.uint64, (None,))
        self.residual_model.validate(count, n_classes)
        self.correction.validate()
        if not 0 <= self.uniform_weight <= 1:
            raise ValueError("'site.uniform_weight' must be from 0 to 1.")
