"""The fitted ensemble: its stored arrays, prediction and validation."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix, to_dense
from app.core.data.validation import validate_array, validate_offsets
from app.core.estimators.partition.attribution import attribute_ensemble_votes
from app.core.estimators.partition.scoring import aggregate_votes, damp_rows, score_rows
from app.core.numeric.gather import take_dense_columns

_MAX_BATCH_CELLS = 2**20
# Fitted values are far below this magnitude, and below it a margin cannot overflow.
_MAX_MAGNITUDE = 1e24


@dataclass(frozen=True)
class SvmEnsemble:
    """RBF SVMs that share one array of support vectors.

    Each SVM has one output per class (one-vs-rest), or a single output for two classes.

    `columns` is divided into segments: one per subset, then one for the remaining columns. The
    optional pooled SVM is the last SVM. It uses all segments, so its squared distance is the sum
    of the segments' squared distances.
    """

    # (n_factors, n_features): with this matrix F, a row x is first mapped to x - F'F x
    factors: Annotated[Float32Array, StoredAs("factors")]
    # (n_subsets + 2,): segment s is columns[segment_offsets[s]:segment_offsets[s + 1]]
    segment_offsets: Annotated[Int32Array, StoredAs("part_starts")]
    # (n_columns,): indices into the prepared matrix, and the multiplier of each
    columns: Annotated[Int32Array, StoredAs("columns")]
    scales: Annotated[Float32Array, StoredAs("scales")]
    # The scaled support vectors, a matrix of shape (n_columns, n_vectors). If it is sparse, these
    # are its CSR data, indptr and indices. If dense, it is flattened and the other two are empty.
    support_values: Annotated[Float32Array, StoredAs("support")]
    support_offsets: Annotated[Int32Array, StoredAs("support_starts")]
    support_indices: Annotated[Int32Array, StoredAs("support_rows")]
    # (n_subsets + 1, n_vectors): per segment and support vector
    squared_norms: Annotated[Float32Array, StoredAs("norms")]
    # (n_svms,)
    gammas: Annotated[Float32Array, StoredAs("gammas")]
    # (n_subsets, n_outputs, n_subset_vectors): the subsets' support vectors are stored first
    coefficients: Annotated[Float32Array, StoredAs("coefficients")]
    # (n_outputs, n_vectors), or (n_outputs, 0) without a pooled SVM
    pooled_coefficients: Annotated[Float32Array, StoredAs("pooled_coefficients")]
    # (n_svms, n_outputs)
    intercepts: Annotated[Float32Array, StoredAs("intercepts")]
    # (n_svms,): each SVM's weight in the mean margin
    vote_weights: Annotated[Float32Array, StoredAs("shares")]
    # Multiplies the mean margins before the softmax
    inverse_temperature: Annotated[float, StoredAs("sharpness")]
    # If true, each SVM casts one vote and the margins only break ties
    uses_majority_vote: Annotated[bool, StoredAs("majority")]

    @classmethod
    def create_minimal(cls) -> Self:
        """Create the smallest valid ensemble, with one column and two classes."""
        return cls(
            factors=np.zeros((1, 1), np.float32),
            segment_offsets=np.array([0, 1, 1], np.int32),
            columns=np.zeros(1, np.int32),
            scales=np.ones(1, np.float32),
            support_values=np.ones(1, np.float32),
            support_offsets=np.empty(0, np.int32),
            support_indices=np.empty(0, np.int32),
            squared_norms=np.array([[1], [0]], np.float32),
            gammas=np.ones(1, np.float32),
            coefficients=np.ones((1, 1, 1), np.float32),
            pooled_coefficients=np.ones((1, 0), np.float32),
            intercepts=np.ones((1, 1), np.float32),
            vote_weights=np.ones(1, np.float32),
            inverse_temperature=1.0,
            uses_majority_vote=False,
        )

    def predict_votes(self, prepared: Matrix) -> Float32Array:
        """Return each class's fraction of the vote, with shape (n_rows, n_classes)."""
        n_rows = prepared.shape[0]
        n_classes = max(2, self.intercepts.shape[1])
        votes = np.empty((n_rows, n_classes), np.float32)
        n_dense_columns = prepared.shape[1] if len(self.factors) else len(self.columns)
        batch_size = max(1, _MAX_BATCH_CELLS // (self.intercepts.size + n_dense_columns))
        for start in range(0, n_rows, batch_size):
            batch = prepared if n_rows <= batch_size else prepared[start : start + batch_size]
            aggregate_votes(
                self.compute_margins(batch),
                self.vote_weights,
                self.inverse_temperature,
                self.uses_majority_vote,
                votes[start:],
            )
        return votes

    def compute_margins(self, prepared: Matrix) -> Float32Array:
        """Return the decision values, with shape (n_rows, n_svms, n_outputs)."""
        if len(self.factors):
            undamped = to_dense(prepared)
            prepared = undamped.copy()
            damp_rows(np.ascontiguousarray(undamped), self.factors, prepared)
        rows = take_dense_columns(prepared, self.columns)
        rows *= self.scales
        margins = np.empty((len(rows), *self.intercepts.shape), np.float32)
        score_rows(
            rows,
            self.segment_offsets,
            (self.support_values, self.support_offsets, self.support_indices),
            self.squared_norms,
            (self.gammas, self.coefficients, self.pooled_coefficients, self.intercepts),
            np.empty((2, self.squared_norms.shape[1]), np.float32),
            margins,
        )
        return margins

    def attribute_votes(self, endpoints: Float32Array, class_weights: Float64Array) -> Float64Array:
        """Divide the change of `class_weights @ votes` between two rows among the columns."""
        return attribute_ensemble_votes(self, endpoints, class_weights)

    def validate(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless every field is safe for the kernels, which check no bounds."""
        n_outputs = 1 if n_classes == 2 else n_classes
        n_subsets, _, n_subset_vectors = _validate_floats(
            "ensemble.coefficients", self.coefficients, (None, n_outputs, None)
        )
        [n_svms] = _validate_floats("ensemble.gammas", self.gammas, (None,))
        [n_columns] = validate_array(
            "ensemble.columns", self.columns, np.int32, (None,), 0, n_features - 1
        )
        _, n_vectors = _validate_floats("ensemble.norms", self.squared_norms, (n_subsets + 1, None))
        if not 1 <= n_subsets <= n_svms <= n_subsets + 1:
            raise ValueError(
                f"The ensemble has {n_svms} SVMs for {n_subsets} subsets; expected at least one "
                "subset, one SVM per subset and at most one pooled SVM."
            )
        if n_subset_vectors > n_vectors:
            raise ValueError(
                f"Array 'ensemble.coefficients' refers to {n_subset_vectors} support vectors; "
                f"expected at most {n_vectors}."
            )
        pooled_shape = (n_outputs, n_vectors if n_svms > n_subsets else 0)
        _validate_floats("ensemble.pooled_coefficients", self.pooled_coefficients, pooled_shape)
        _validate_floats("ensemble.scales", self.scales, (n_columns,))
        _validate_floats("ensemble.intercepts", self.intercepts, (n_svms, n_outputs))
        _validate_floats("ensemble.shares", self.vote_weights, (n_svms,))
        _validate_floats("ensemble.factors", self.factors, (None, n_features))
        validate_offsets(
            "ensemble.part_starts", self.segment_offsets, np.int32, n_subsets + 1, n_columns
        )
        self._validate_support_vectors(n_columns, n_vectors)
        self._validate_voting()

    def _validate_support_vectors(self, n_columns: int, n_vectors: int) -> None:
        offsets = self.support_offsets
        indices = self.support_indices
        [n_offsets] = validate_array("ensemble.support_starts", offsets, np.int32, (None,))
        if n_offsets == 0:
            _validate_floats("ensemble.support", self.support_values, (n_columns * n_vectors,))
            validate_array("ensemble.support_rows", indices, np.int32, (0,))
            return
        [n_values] = _validate_floats("ensemble.support", self.support_values, (None,))
        validate_array("ensemble.support_rows", indices, np.int32, (n_values,), 0, n_vectors - 1)
        validate_offsets("ensemble.support_starts", offsets, np.int32, n_columns, n_values)

    def _validate_voting(self) -> None:
        is_float = isinstance(self.inverse_temperature, float)
        if not (is_float and 0 < self.inverse_temperature <= _MAX_MAGNITUDE):
            raise ValueError(
                f"Field 'ensemble.sharpness' is {self.inverse_temperature!r}; expected a float "
                f"above 0 and at most {_MAX_MAGNITUDE:g}."
            )
        if not isinstance(self.uses_majority_vote, bool):
            raise ValueError(
                f"Field 'ensemble.majority' is {self.uses_majority_vote!r}; expected a boolean."
            )


def _validate_floats(
    name: str, array: Float32Array, shape: tuple[int | None, ...]
) -> tuple[int, ...]:
    return validate_array(name, array, np.float32, shape, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
