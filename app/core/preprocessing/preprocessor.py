"""Applies fitted imputation, one-hot encoding, log transform and scaling."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.data.stored_keys import StoredAs
from app.core.data.types import (
    Float32Array,
    IndexArray,
    Int32Array,
    Matrix,
    SparseMatrix,
    find_absent_cells,
)
from app.core.data.validation import validate_array, validate_array_layout
from app.core.numeric.gather import take_dense_columns
from app.core.preprocessing.scaling import scale_cells, scale_rows

MAX_SPARSE_DENSITY = 0.25  # a matrix with a larger fraction of non-zero cells is made dense
_MAX_BATCH_CELLS = 2**22
_MIN_BATCH_ROWS = 16
_MIN_SCALE = float(np.finfo(np.float32).smallest_subnormal)


@dataclass(frozen=True)
class Preprocessor:
    """Maps input columns to prepared columns. Each array has one entry per prepared column.

    A value x becomes u / sqrt(1 + compression * |u|), where u = (x - center) * scale. The center
    is the median, so a missing value becomes 0 and a column that is mostly zeros stays sparse.
    The scale gives unit variance, or a mean variance of 1 if it is moderated. Constant columns are
    omitted. In a censored column, a missing value that is not ABSENT becomes `censored_value`.
    """

    source: Annotated[Int32Array, StoredAs("source")]  # the index of the input column
    # The nominal code that the column indicates; NaN for a numeric column
    level: Annotated[Float32Array, StoredAs("level")]
    center: Annotated[Float32Array, StoredAs("centre")]
    scale: Annotated[Float32Array, StoredAs("scale")]
    compression: Annotated[Float32Array, StoredAs("bend")]  # 0 unless fitted with `soften_tails`
    # After the log transform; NaN for a column that is not censored
    censored_value: Annotated[Float32Array, StoredAs("censored_value")]
    log_transform: Annotated[bool, StoredAs("log_transform")]

    @classmethod
    def create_minimal(cls) -> Self:
        """Create the identity on one column, which suffices to load the prediction kernels."""
        return cls(
            source=np.zeros(1, np.int32),
            level=np.full(1, np.nan, np.float32),
            center=np.zeros(1, np.float32),
            scale=np.ones(1, np.float32),
            compression=np.zeros(1, np.float32),
            censored_value=np.full(1, np.nan, np.float32),
            log_transform=False,
        )

    def transform(self, values: Matrix) -> Matrix:
        """Return the prepared rows, bit-identical for any batch size and for sparse input."""
        if not isinstance(values, np.ndarray):
            if len(self._dense_columns) <= MAX_SPARSE_DENSITY * len(self.source):
                return self._transform_sparse(values)
            values = values.toarray()
        prepared = self.encode_rows(take_dense_columns(values, self.source))
        scale_rows(prepared, self.center, self.scale, self.compression)
        return prepared

    def predict_in_batches(
        self, predict_votes: Callable[[Matrix], Float32Array], values: Matrix
    ) -> Float32Array:
        """Return `predict_votes(transform(values))`, computed in batches of rows."""
        votes = [predict_votes(self.transform(batch)) for batch in self.split_into_batches(values)]
        return votes[0] if len(votes) == 1 else np.concatenate(votes)

    def split_into_batches(self, values: Matrix) -> Iterable[Matrix]:
        """Split the rows of `values`, to bound the memory of each prepared copy.

        That copy can be wider than `values`, and dense even if `values` is sparse.
        """
        n_rows, n_columns = values.shape
        batch_size = max(_MIN_BATCH_ROWS, _MAX_BATCH_CELLS // max(n_columns, len(self.source)))
        if n_rows <= batch_size:
            return (values,)
        return (values[start : start + batch_size] for start in range(0, n_rows, batch_size))

    def validate(self, n_columns: int) -> None:
        """Raise ValueError unless the arrays are safe to use on `n_columns` input columns."""
        shape = validate_array(
            "preprocessor.source", self.source, np.int32, (None,), 0, n_columns - 1
        )
        validate_array_layout("preprocessor.level", self.level, np.float32, shape)
        validate_array("preprocessor.centre", self.center, np.float32, shape)
        validate_array("preprocessor.scale", self.scale, np.float32, shape, _MIN_SCALE)
        validate_array("preprocessor.bend", self.compression, np.float32, shape, 0)
        censored_values = np.where(np.isnan(self.censored_value), 0, self.censored_value)
        validate_array("preprocessor.censored_value", censored_values, np.float32, shape)
        if type(self.log_transform) is not bool:
            raise ValueError(
                f"Field 'preprocessor.log_transform' has type {type(self.log_transform).__name__}; "
                "expected bool."
            )

    def select_columns(self, columns: slice | IndexArray | NDArray[np.bool_]) -> Self:
        """Return a preprocessor for some prepared columns. With a slice, its arrays are views."""
        return type(self)(
            source=self.source[columns],
            level=self.level[columns],
            center=self.center[columns],
            scale=self.scale[columns],
            compression=self.compression[columns],
            censored_value=self.censored_value[columns],
            log_transform=self.log_transform,
        )

    def encode_rows(self, rows: Float32Array) -> Float32Array:
        """Encode, in place, dense rows that have one value per prepared column."""
        censored_values = self.censored_value if self._has_censored_columns else None
        return self._encode_values(rows, self.indicator_columns, self.level, censored_values)

    def encode_cells(self, cells: Float32Array, column_indices: Int32Array) -> Float32Array:
        """Encode, in place, the stored values of a sparse matrix of prepared columns."""
        levels = self.level[column_indices] if len(self.indicator_columns) else self.level[:0]
        censored_values = (
            self.censored_value[column_indices] if self._has_censored_columns else None
        )
        indicator_indices = np.flatnonzero(~np.isnan(levels))
        return self._encode_values(cells, indicator_indices, levels, censored_values)

    @cached_property
    def indicator_columns(self) -> IndexArray:
        """The prepared columns that indicate a level of a nominal column."""
        return np.flatnonzero(~np.isnan(self.level))

    @cached_property
    def _has_censored_columns(self) -> bool:
        return not np.isnan(self.censored_value).all()

    @cached_property
    def _dense_columns(self) -> IndexArray:
        """The prepared columns in which an input of 0 becomes non-zero."""
        return np.flatnonzero(self.center != (self.level == 0))

    def _encode_values(
        self,
        values: Float32Array,
        indicator_indices: IndexArray,
        levels: Float32Array,
        censored_values: Float32Array | None,
    ) -> Float32Array:
        """Apply the log transform, replace censored values and convert codes to indicators.

        The other arguments refer to the last axis of `values`.
        """
        values = values.astype(np.float32, copy=False)
        if censored_values is not None:
            is_censored = np.isnan(values) & ~find_absent_cells(values)
        codes = values[..., indicator_indices] if len(indicator_indices) else None
        if self.log_transform:
            compute_signed_log(values, out=values)
        if censored_values is not None:
            np.copyto(values, censored_values, where=is_censored)
        if codes is not None:
            is_level = codes == levels[indicator_indices]
            values[..., indicator_indices] = np.where(np.isnan(codes), codes, is_level)
        return values

    def _transform_sparse(self, values: SparseMatrix) -> SparseMatrix:
        prepared = sparse.csr_array(values[:, self.source]).astype(np.float32, copy=False)
        if len(self._dense_columns):
            prepared = _store_explicit_zeros(prepared, self._dense_columns)
        prepared.sum_duplicates()
        self.encode_cells(prepared.data, prepared.indices)
        column_indices = prepared.indices.astype(np.int32, copy=False)
        scale_cells(prepared.data, column_indices, self.center, self.scale, self.compression)
        prepared.eliminate_zeros()
        return prepared


def compute_signed_log(values: Float32Array, out: Float32Array | None = None) -> Float32Array:
    """Compute sign(x) * log2(1 + |x|)."""
    return np.copysign(np.log1p(np.abs(values)) / np.float32(np.log(2)), values, out=out)


def _store_explicit_zeros(matrix: SparseMatrix, columns: IndexArray) -> SparseMatrix:
    """Return an equal matrix in which every cell of `columns` is stored."""
    n_rows = matrix.shape[0]
    cells = matrix.tocoo()
    row_indices = np.concatenate([cells.row, np.repeat(np.arange(n_rows), len(columns))])
    column_indices = np.concatenate([cells.col, np.tile(columns, n_rows)])
    data = np.concatenate([cells.data, np.zeros(n_rows * len(columns), np.float32)])
    return sparse.csr_array((data, (row_indices, column_indices)), shape=matrix.shape)
