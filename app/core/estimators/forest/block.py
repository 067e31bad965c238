"""The block of a node: its rows restricted to its feature subspace, dense or sparse.

A `feature` indexes the training matrix and a `column` indexes the subspace and the block.
Indices are cast to unsigned types in inner loops to skip Numba's negative-index handling.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.data.types import Float32Array, Int32Array, Matrix, SparseMatrix
from app.core.numeric.jit import inlined, kernel, subroutine
from app.core.numeric.simd import (
    VECTOR_WIDTH,
    allocate_aligned_zeros,
    broadcast_scalar,
    gather_vector,
    load_indices,
    load_vector,
    store_vector,
    sum_elements,
)

NO_INDEX = -1
_UNROLLED_ROWS = 4  # rows per iteration of the dense products


class CompressedMatrix(NamedTuple):
    """The arrays of a CSR or CSC matrix."""

    indptr: NDArray[np.int64]
    indices: Int32Array
    values: Float32Array


class TrainingMatrix(NamedTuple):
    """The preprocessed training data: column-major `values` if dense, else `csr` and `csc`."""

    is_sparse: bool
    n_rows: int
    n_features: int
    values: Float32Array
    csr: CompressedMatrix
    csc: CompressedMatrix


class NodeBlock(NamedTuple):
    """Dense rows are zero-padded to a multiple of `VECTOR_WIDTH`; sparse data is in COO format."""

    is_sparse: bool
    max_rows: int
    values: Float32Array
    # Dense only: the offset of each column in `TrainingMatrix.values`.
    column_offsets: NDArray[np.int64]
    # Dense only: subtracted from every row, to preserve float32 precision in small nodes.
    origin: Float32Array
    # Sparse only: the coordinates of each entry of `values`.
    entry_rows: NDArray[np.uint32]
    entry_columns: NDArray[np.uint32]
    # Sparse only: maps a training row to its block row during `fill_sparse_block`.
    row_to_block_row: Int32Array


class BlockShape(NamedTuple):
    """The size of the filled part of a `NodeBlock`."""

    n_rows: int
    width: int  # the number of columns, rounded up to a multiple of VECTOR_WIDTH
    n_entries: int  # 0 for a dense block


def make_training_matrix(prepared: Matrix) -> TrainingMatrix:
    n_rows, n_features = prepared.shape
    empty = CompressedMatrix(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    if isinstance(prepared, np.ndarray):
        return TrainingMatrix(False, n_rows, n_features, prepared.ravel(order="F"), empty, empty)
    csr = _to_compressed_matrix(prepared)
    csc = _to_compressed_matrix(prepared.tocsc())
    return TrainingMatrix(True, n_rows, n_features, empty.values, csr, csc)


def _to_compressed_matrix(matrix: SparseMatrix | sparse.csc_array[np.float32]) -> CompressedMatrix:
    indices = matrix.indices.astype(np.int32, copy=False)
    return CompressedMatrix(matrix.indptr.astype(np.int64), indices, matrix.data)


def allocate_block(matrix: TrainingMatrix, max_rows: int, max_columns: int) -> NodeBlock:
    """Allocate a block. A sparse block ignores `max_rows` and can hold every row of `matrix`."""
    width = max_columns + VECTOR_WIDTH
    if matrix.is_sparse:
        max_rows = matrix.n_rows
        max_entries = min(len(matrix.csr.values), matrix.n_rows * max_columns) + 1
        n_values = max_entries
    else:
        max_entries = 0
        n_values = (max_rows + _UNROLLED_ROWS) * width
    return NodeBlock(
        is_sparse=matrix.is_sparse,
        max_rows=max_rows,
        values=allocate_aligned_zeros(n_values),
        column_offsets=np.zeros(width, np.int64),
        origin=allocate_aligned_zeros(width),
        entry_rows=np.empty(max_entries, np.uint32),
        entry_columns=np.empty(max_entries, np.uint32),
        row_to_block_row=np.full(matrix.n_rows if matrix.is_sparse else 0, NO_INDEX, np.int32),
    )


@inlined
def _round_up_to_vector_width(size: int) -> int:
    return (size + VECTOR_WIDTH - 1) & -VECTOR_WIDTH


@subroutine
def fill_dense_block(
    matrix: TrainingMatrix,
    rows: Int32Array,
    subspace: Int32Array,
    origin_row: int,
    block: NodeBlock,
) -> BlockShape:
    """Copy `matrix[rows, subspace] - matrix[origin_row, subspace]` into `block`."""
    n_columns = len(subspace)
    width = _round_up_to_vector_width(n_columns)
    for column in range(width):
        feature = subspace[min(column, n_columns - 1)]
        block.column_offsets[column] = np.int64(feature) * matrix.n_rows
        # Until the next loop, `origin` holds the mask that zeroes the padding columns.
        block.origin[column] = column < n_columns
    for column in range(0, width, VECTOR_WIDTH):
        offsets = load_indices(block.column_offsets, column)
        mask = load_vector(block.origin, column)
        origin = gather_vector(matrix.values, origin_row, offsets)
        store_vector(block.origin, column, origin)
        for row in range(len(rows)):
            values = gather_vector(matrix.values, rows[row], offsets) - origin
            store_vector(block.values, row * width + column, values * mask)
    return BlockShape(len(rows), width, 0)


@kernel(allocates=False)
def fill_sparse_block(
    matrix: TrainingMatrix,
    rows: Int32Array,
    subspace: Int32Array,
    feature_to_column: Int32Array,
    block: NodeBlock,
) -> BlockShape:
    """Copy `matrix[rows, subspace]` into `block`, scanning CSR or CSC, whichever is cheaper."""
    csr_cost = _count_entries(matrix.csr, rows)
    csc_cost = _count_entries(matrix.csc, subspace) + len(rows)
    if csr_cost <= csc_cost:
        n_entries = _extract_entries(
            matrix.csr, rows, feature_to_column, block.entry_rows, block.entry_columns, block.values
        )
    else:
        row_map = block.row_to_block_row
        for block_row in range(len(rows)):
            row_map[rows[block_row]] = block_row
        n_entries = _extract_entries(
            matrix.csc, subspace, row_map, block.entry_columns, block.entry_rows, block.values
        )
        for row in rows:
            row_map[row] = NO_INDEX
    return BlockShape(len(rows), _round_up_to_vector_width(len(subspace)), n_entries)


@inlined
def _count_entries(matrix: CompressedMatrix, major_indices: Int32Array) -> int:
    n_entries = 0
    for major in major_indices:
        n_entries += matrix.indptr[np.uint32(major + 1)] - matrix.indptr[np.uint32(major)]
    return n_entries


@subroutine
def _extract_entries(
    matrix: CompressedMatrix,
    major_indices: Int32Array,
    minor_index_map: Int32Array,
    out_major: NDArray[np.uint32],
    out_minor: NDArray[np.uint32],
    out_values: Float32Array,
) -> int:
    """Write a submatrix in COO format and return its number of entries.

    `minor_index_map` maps a minor index of `matrix` to that of the submatrix, or to `NO_INDEX`.
    """
    n_entries = np.uintp(0)
    for major in range(len(major_indices)):
        start = matrix.indptr[major_indices[major]]
        stop = matrix.indptr[major_indices[major] + 1]
        for entry in range(start, stop):
            # Every entry is written and an excluded one is overwritten: a branch would be slower.
            minor = minor_index_map[np.uint32(matrix.indices[np.uintp(entry)])]
            out_major[n_entries] = major
            out_minor[n_entries] = minor
            out_values[n_entries] = matrix.values[np.uintp(entry)]
            n_entries += np.uintp(minor != NO_INDEX)
    return int(np.intp(n_entries))


@inlined
def project_rows(
    block: NodeBlock, shape: BlockShape, direction: Float32Array, out: Float32Array
) -> None:
    """Compute `out = block @ direction`."""
    if block.is_sparse:
        values = block.values[: shape.n_entries]
        _multiply_coo(values, block.entry_columns, direction, block.entry_rows, out[: shape.n_rows])
    else:
        _project_dense_rows(block.values, shape.n_rows, shape.width, direction, out)


@inlined
def sum_weighted_rows(
    block: NodeBlock, shape: BlockShape, weights: Float32Array, out: Float32Array
) -> None:
    """Compute `out = weights @ block`. `weights` must be padded with `VECTOR_WIDTH` zeros."""
    if block.is_sparse:
        values = block.values[: shape.n_entries]
        _multiply_coo(values, block.entry_rows, weights, block.entry_columns, out[: shape.width])
    else:
        _sum_weighted_dense_rows(block.values, shape.n_rows, shape.width, weights, out)


@inlined
def sum_weighted_squares(block: NodeBlock, shape: BlockShape, row_weights: Float32Array) -> float:
    """Return `(row_weights @ block**2).sum()`."""
    if block.is_sparse:
        total = 0.0
        for entry in range(shape.n_entries):
            total += row_weights[block.entry_rows[entry]] * block.values[entry] ** 2
        return total
    sums = broadcast_scalar(0)
    for row in range(shape.n_rows):
        row_sums = broadcast_scalar(0)
        for column in range(0, shape.width, VECTOR_WIDTH):
            values = load_vector(block.values, row * shape.width + column)
            row_sums = row_sums + values * values
        sums = sums + row_sums * broadcast_scalar(row_weights[row])
    return sum_elements(sums)


@subroutine
def _multiply_coo(
    values: Float32Array,
    input_indices: NDArray[np.uint32],
    vector: Float32Array,
    output_indices: NDArray[np.uint32],
    out: Float32Array,
) -> None:
    """Multiply a COO matrix by `vector`. Swapping the index arrays transposes the matrix."""
    for index in range(len(out)):
        out[index] = 0
    for entry in range(len(values)):
        out[output_indices[entry]] += values[entry] * vector[input_indices[entry]]


@subroutine
def _project_dense_rows(
    values: Float32Array, n_rows: int, width: int, direction: Float32Array, out: Float32Array
) -> None:
    for row in range(0, n_rows, _UNROLLED_ROWS):
        sums_0 = sums_1 = sums_2 = sums_3 = broadcast_scalar(0)
        for column in range(0, width, VECTOR_WIDTH):
            weights = load_vector(direction, column)
            offset = row * width + column
            sums_0 = sums_0 + weights * load_vector(values, offset)
            sums_1 = sums_1 + weights * load_vector(values, offset + width)
            sums_2 = sums_2 + weights * load_vector(values, offset + 2 * width)
            sums_3 = sums_3 + weights * load_vector(values, offset + 3 * width)
        out[row] = sum_elements(sums_0)
        out[row + 1] = sum_elements(sums_1)
        out[row + 2] = sum_elements(sums_2)
        out[row + 3] = sum_elements(sums_3)


@subroutine
def _sum_weighted_dense_rows(
    values: Float32Array, n_rows: int, width: int, weights: Float32Array, out: Float32Array
) -> None:
    for column in range(0, width, VECTOR_WIDTH):
        store_vector(out, column, broadcast_scalar(0))
    for row in range(0, n_rows, _UNROLLED_ROWS):
        weight_0 = broadcast_scalar(weights[row])
        weight_1 = broadcast_scalar(weights[row + 1])
        weight_2 = broadcast_scalar(weights[row + 2])
        weight_3 = broadcast_scalar(weights[row + 3])
        for column in range(0, width, VECTOR_WIDTH):
            offset = row * width + column
            sums = load_vector(out, column)
            sums = sums + weight_0 * load_vector(values, offset)
            sums = sums + weight_1 * load_vector(values, offset + width)
            sums = sums + weight_2 * load_vector(values, offset + 2 * width)
            sums = sums + weight_3 * load_vector(values, offset + 3 * width)
            store_vector(out, column, sums)
