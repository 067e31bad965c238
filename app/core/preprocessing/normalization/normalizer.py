"""Applies a fitted per-sample normalization."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy import sparse

from app.core.data.stored_keys import StoredAs
from app.core.data.types import (
    ABSENT,
    Float32Array,
    Float64Array,
    Int32Array,
    Matrix,
    to_dense,
)
from app.core.data.validation import validate_array
from app.core.numeric.comparisons import are_rows_regular
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.ranks import compute_row_ranks
from app.core.preprocessing.row_kernels import (
    compute_scaled_logs,
    compute_size_factors,
    compute_slopes,
    standardize_rows,
)
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS

MAX_HALF_WINDOW = 10
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Normalizer:
    """A transform of each row by itself. Missing cells and nominal columns are left unchanged.

    A row's size, mean and standard deviation are estimated from `reference_columns` alone.
    """

    method: Annotated[str, StoredAs("method")]
    nominal_columns: Annotated[Int32Array, StoredAs("nominal_columns")]
    reference_columns: Annotated[Int32Array, StoredAs("reference_columns")]
    # Per reference column. `log` stores the mean square root and its weight. `snv` and
    # `derivative` store the mean and the standard deviation.
    reference_means: Annotated[Float32Array, StoredAs("reference_means")]
    reference_scales: Annotated[Float32Array, StoredAs("reference_scales")]
    pseudocount: Annotated[float, StoredAs("pseudocount")]
    half_window: Annotated[int, StoredAs("half_window")]  # of `derivative`

    @classmethod
    def create(cls, method: str = "none", nominal: Sequence[int] = ()) -> Self:
        """Create a normalizer without reference columns, which "none" and "rank" do not need."""
        return cls(
            method=method,
            nominal_columns=np.array(nominal, np.int32),
            reference_columns=np.empty(0, np.int32),
            reference_means=np.empty(0, np.float32),
            reference_scales=np.empty(0, np.float32),
            pseudocount=1.0,
            half_window=1,
        )

    @property
    def is_gain_invariant(self) -> bool:
        """Whether multiplying a row by a positive number leaves its result unchanged."""
        return self.method == "rank" or len(self.reference_columns) > 0

    def transform(self, values: Matrix) -> Matrix:
        """Return the normalized rows, bit-identical for any batch size and for sparse input.

        "log" keeps a sparse matrix sparse.
        """
        if self.method == "none":
            return values
        if self.method != "log":
            rows = to_dense(values)
            return self._restore_cells(self._standardize(rows), rows)
        multipliers = 1 / (self.compute_size_factors(values) * self.pseudocount)
        multipliers32 = multipliers.clip(max=_MAX_FLOAT32).astype(np.float32)
        if isinstance(values, np.ndarray):
            return self._restore_cells(compute_scaled_logs(values, multipliers32), values)
        cell_multipliers = multipliers32.repeat(np.diff(values.indptr))
        logs = compute_scaled_logs(values.data[:, None], cell_multipliers).ravel()
        is_unchanged = np.isnan(values.data) | np.isin(values.indices, self.nominal_columns)
        cells = np.where(is_unchanged, values.data, logs)
        return sparse.csr_array((cells, values.indices, values.indptr), shape=values.shape)

    def compute_size_factors(self, values: Matrix) -> Float64Array:
        cells = take_dense_columns(values, self.reference_columns)
        return compute_size_factors(cells, self.reference_means, self.reference_scales)

    def differentiate(self, rows: Float32Array) -> Float32Array:
        return compute_slopes(self._mask_nominal_columns(rows, np.nan), self.half_window)

    def validate(self, n_columns: int) -> None:
        """Raise ValueError unless the arrays are safe to use on `n_columns` input columns."""
        if self.method not in NORMALIZATION_DESCRIPTIONS:
            raise ValueError("'normalizer.method' is not a known method.")
        indices = (np.int32, (None,), 0, n_columns - 1)
        validate_array("normalizer.nominal_columns", self.nominal_columns, *indices)
        shape = validate_array("normalizer.reference_columns", self.reference_columns, *indices)
        validate_array("normalizer.reference_means", self.reference_means, np.float32, shape)
        validate_array("normalizer.reference_scales", self.reference_scales, np.float32, shape, 0)
        if self.pseudocount <= 0:
            raise ValueError("'normalizer.pseudocount' must be above 0.")
        if not 1 <= self.half_window <= MAX_HALF_WINDOW:
            raise ValueError(f"'normalizer.half_window' must be from 1 to {MAX_HALF_WINDOW}.")

    def _standardize(self, rows: Float32Array) -> Float32Array:
        if self.method == "rank":
            return compute_row_ranks(self._mask_nominal_columns(rows, ABSENT))
        result = self.differentiate(rows) if self.method == "derivative" else rows.copy()
        cells = take_dense_columns(result, self.reference_columns)
        standardize_rows(result, cells, self.reference_means, self.reference_scales)
        return result

    def _mask_nominal_columns(
        self, rows: Float32Array, fill_value: float | np.float32
    ) -> Float32Array:
        masked = rows.copy()
        masked[:, self.nominal_columns] = fill_value
        return masked

    def _restore_cells(self, result: Float32Array, rows: Float32Array) -> Float32Array:
        """Copy the nominal and missing cells of `rows`: arithmetic can drop a NaN's payload."""
        if len(self.nominal_columns):
            result[:, self.nominal_columns] = rows[:, self.nominal_columns]
        if not are_rows_regular(rows):
            np.copyto(result, rows, where=np.isnan(rows))
        return result
