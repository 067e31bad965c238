"""A view of a file's cells that is sliced and transposed without copying them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.data.types import Float32Array, IndexArray, Int32Array, Matrix, to_dense
from app.core.numeric.gather import gather_submatrix
from app.core.numeric.jit import kernel
from app.readers.table.string_table import (
    AMBIGUOUS,
    BLANK,
    CELL_TYPE_COUNT,
    INFINITE,
    MISSING,
    STRING_CODE_MASK,
    TEXT,
    StringTable,
)

BoolArray: TypeAlias = NDArray[np.bool_]
CountArray: TypeAlias = NDArray[np.signedinteger]
AxisSelector: TypeAlias = slice | list[int] | IndexArray | BoolArray
# Takes (axis, index) and returns the verbatim text of a storage row (axis 0) or column (axis 1).
SourceTextReader: TypeAlias = Callable[[int, int], list[str]]

ALL = slice(None)
_TRANSPOSE_TILE_ROWS = 64
_COUNT_TILE_CELLS = 256
_EXPONENT_MASK = 0x7F800000
_MANTISSA_MASK = 0x7FFFFF


@dataclass(frozen=True)
class CellTypeCounts:
    """The number of cells of each type in each row, or in each column."""

    # Indexed by cell type, then by row or column. Finite numbers are not counted.
    by_type: Int32Array
    # The number of cells in each row or column.
    cell_count: int

    @cached_property
    def numeric(self) -> CountArray:
        non_numeric: CountArray = self.by_type[:INFINITE].sum(axis=0)
        return self.cell_count - non_numeric

    @property
    def text(self) -> CountArray:
        return self.by_type[TEXT, :]

    @property
    def text_or_infinite(self) -> CountArray:
        return self.text + self.by_type[INFINITE, :]

    @property
    def non_blank(self) -> CountArray:
        return self.cell_count - self.by_type[BLANK, :]

    @property
    def is_all_missing(self) -> BoolArray:
        return self.by_type[BLANK, :] + self.by_type[MISSING, :] >= self.cell_count

    @property
    def is_text(self) -> BoolArray:
        has_no_numbers: BoolArray = self.numeric == 0
        has_ambiguous_tokens = self.by_type[AMBIGUOUS, :] > 0
        return (self.text > self.numeric) | (has_no_numbers & has_ambiguous_tokens)


@dataclass(frozen=True)
class Grid:
    """A selection of the rows and columns of `storage`, optionally transposed."""

    storage: Matrix
    string_table: StringTable
    read_source_text: SourceTextReader | None
    # The selected storage rows and storage columns.
    storage_indices: tuple[IndexArray, IndexArray]
    is_transposed: bool = False

    @classmethod
    def from_matrix(
        cls,
        storage: Matrix,
        string_table: StringTable | None = None,
        read_source_text: SourceTextReader | None = None,
    ) -> "Grid":
        row_count, column_count = storage.shape
        return cls(
            storage,
            string_table or StringTable.from_strings([""]),
            read_source_text,
            (np.arange(row_count), np.arange(column_count)),
        )

    @property
    def row_indices(self) -> IndexArray:
        return self.storage_indices[self._row_axis]

    @property
    def column_indices(self) -> IndexArray:
        return self.storage_indices[self._column_axis]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_indices), len(self.column_indices)

    @property
    def counts_by_row(self) -> CellTypeCounts:
        counts = self._storage_counts[self._row_axis]
        return CellTypeCounts(counts[:, self.row_indices], len(self.column_indices))

    @cached_property
    def counts_by_column(self) -> CellTypeCounts:
        counts = self._storage_counts[self._column_axis]
        return CellTypeCounts(counts[:, self.column_indices], len(self.row_indices))

    def transpose(self) -> "Grid":
        return replace(self, is_transposed=not self.is_transposed)

    def take(self, rows: AxisSelector = ALL, columns: AxisSelector = ALL) -> "Grid":
        """Return a view of `rows` and `columns`."""
        row_indices = self.row_indices[rows]
        column_indices = self.column_indices[columns]
        has_same_rows = np.array_equal(row_indices, self.row_indices)
        if has_same_rows and np.array_equal(column_indices, self.column_indices):
            return self
        if self.is_transposed:
            return replace(self, storage_indices=(column_indices, row_indices))
        return replace(self, storage_indices=(row_indices, column_indices))

    def to_matrix(self) -> Matrix:
        """Return a copy of the selected cells, or `storage` itself if the view is identical."""
        storage = self.storage
        rows, columns = self.storage_indices
        is_same_shape = self.shape == storage.shape and not self.is_transposed
        if is_same_shape and _is_ascending(rows) and _is_ascending(columns):
            return storage
        if isinstance(storage, np.ndarray):
            cells = np.empty(self.shape, np.float32)
            gather = _gather_transposed if self.is_transposed else gather_submatrix
            gather(storage, _view_as_unsigned(rows), _view_as_unsigned(columns), cells)
            return cells
        has_all_rows = len(rows) == storage.shape[0] and _is_ascending(rows)
        selection = storage if has_all_rows else storage[rows]
        selection = selection[:, columns]
        if self.is_transposed:
            selection = sparse.csr_array(selection.T)
        return selection.sorted_indices()

    def get_block(self, rows: AxisSelector = ALL, columns: AxisSelector = ALL) -> Float32Array:
        """Return the cells of `rows` and `columns` as a dense matrix."""
        return to_dense(self.take(rows, columns).to_matrix())

    def get_column(self, column: int) -> Float32Array:
        return self.get_block(ALL, [column])[:, 0]

    def get_column_text(self, column: int) -> list[str]:
        """Return the cells of `column` as strings, verbatim if the format retains its text."""
        cells = self.get_column(column)
        if self.read_source_text is None or np.isnan(cells).all():
            return self.string_table.to_strings(cells)
        source_text = self.read_source_text(self._column_axis, int(self.column_indices[column]))
        return list(map(source_text.__getitem__, self.row_indices.tolist()))

    def get_row_text(self, row: int) -> list[str]:
        return self.transpose().get_column_text(row)

    def format_cells(self, rows: AxisSelector, columns: AxisSelector) -> list[str]:
        """Return the cells of `rows` and `columns` as strings, without reading the source text."""
        return self.string_table.to_strings(self.get_block(rows, columns).ravel())

    @property
    def _row_axis(self) -> int:
        return 1 if self.is_transposed else 0

    @property
    def _column_axis(self) -> int:
        return 0 if self.is_transposed else 1

    @cached_property
    def _storage_counts(self) -> tuple[Int32Array, Int32Array]:
        """The type counts of the selected cells, by storage row and by storage column."""
        storage = self.storage
        row_count, column_count = storage.shape
        by_row = np.zeros((CELL_TYPE_COUNT, row_count), np.int32)
        by_column = np.zeros((CELL_TYPE_COUNT, column_count), np.int32)
        row_mask = np.zeros(row_count, np.bool_)
        row_mask[self.storage_indices[0]] = True
        column_mask = np.zeros(column_count, np.bool_)
        column_mask[self.storage_indices[1]] = True
        if isinstance(storage, np.ndarray):
            string_types = self.string_table.cell_types
            bits = storage.view(np.uint32)
            _count_cell_types(bits, string_types, row_mask, column_mask, by_row, by_column)
            return by_row, by_column
        non_finite = np.flatnonzero(~np.isfinite(storage.data))
        rows = np.searchsorted(storage.indptr, non_finite, "right") - 1
        columns = storage.indices[non_finite]
        cell_types = np.where(np.isnan(storage.data[non_finite]), BLANK, INFINITE)
        is_selected = row_mask[rows] & column_mask[columns]
        np.add.at(by_row, (cell_types, rows), is_selected)
        np.add.at(by_column, (cell_types, columns), is_selected)
        return by_row, by_column


def has_fractions(cells: Float32Array) -> BoolArray:
    """Return whether each column of `cells` contains a non-integer. A vector is one column."""
    return np.asarray((np.floor(cells) < cells).any(axis=0))


def select_evenly_spaced(length: int, max_count: int) -> IndexArray:
    """Return at most `max_count` evenly spaced indices below `length`."""
    return np.linspace(0, length - 1, min(length, max_count)).astype(np.intp)


def _is_ascending(indices: IndexArray) -> bool:
    return bool((np.diff(indices) > 0).all())


def _view_as_unsigned(indices: IndexArray) -> NDArray[np.uint64]:
    """Return `indices` as uint64, for which Numba omits the negative-index check."""
    return np.ascontiguousarray(indices).view(np.uint64)


@kernel(allocates=False)
def _gather_transposed(
    storage: Float32Array,
    rows: NDArray[np.uint64],
    columns: NDArray[np.uint64],
    output: Float32Array,
) -> None:
    for start in range(0, len(rows), _TRANSPOSE_TILE_ROWS):
        tile_rows = rows[start : start + _TRANSPOSE_TILE_ROWS]
        for column in range(len(columns)):
            source_column = columns[column]
            target = output[column, start:]
            for row in range(len(tile_rows)):
                target[row] = storage[tile_rows[row], source_column]


@kernel(allocates=False)
def _count_cell_types(
    bits: NDArray[np.uint32],
    string_types: NDArray[np.uint8],
    row_mask: BoolArray,
    column_mask: BoolArray,
    by_row: Int32Array,
    by_column: Int32Array,
) -> None:
    for row in range(len(bits)):
        if not row_mask[row]:
            continue
        for start in range(0, bits.shape[1], _COUNT_TILE_CELLS):
            tile = bits[row, start : start + _COUNT_TILE_CELLS]
            # This loop is vectorized, and most tiles contain only finite numbers.
            has_non_finite = False
            for index in range(len(tile)):
                has_non_finite |= tile[index] & _EXPONENT_MASK == _EXPONENT_MASK
            if not has_non_finite:
                continue
            for index in range(len(tile)):
                if tile[index] & _EXPONENT_MASK == _EXPONENT_MASK and column_mask[start + index]:
                    code = tile[index] & STRING_CODE_MASK
                    cell_type = string_types[code] if code < len(string_types) else BLANK
                    cell_type = cell_type if tile[index] & _MANTISSA_MASK else INFINITE
                    by_row[cell_type, row] += 1
                    by_column[cell_type, start + index] += 1
