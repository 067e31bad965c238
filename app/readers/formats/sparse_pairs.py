"""Lines of (index, value) pairs, as in LIBSVM and sparse ARFF files."""

import numpy as np
from scipy import sparse

from app.core.data.types import Float32Array, IndexArray, SparseMatrix
from app.core.errors import InputError


def build_sparse_matrix(
    cells: Float32Array, line_lengths: IndexArray, line_numbers: IndexArray, column_count: int
) -> SparseMatrix:
    """Build one row per line from `cells`, which alternate between indices and values.

    `line_lengths` has each line's cell count, and `line_numbers` its number in the file.
    """
    is_incomplete = line_lengths % 2 == 1
    if is_incomplete.any():
        raise _make_line_error(line_numbers[is_incomplete.argmax()], "an index without a value")
    pair_counts = line_lengths // 2
    row_starts = np.append(0, np.cumsum(pair_counts))
    indices = cells[::2]
    is_valid = (indices >= 0) & (indices < column_count) & (indices == np.floor(indices))
    if not is_valid.all():
        row = np.searchsorted(row_starts, is_valid.argmin(), "right") - 1
        raise _make_line_error(line_numbers[row], "an invalid column index")
    index_dtype = np.int32 if row_starts[-1] < 2**31 else np.int64
    matrix: SparseMatrix = sparse.csr_array(
        (cells[1::2].copy(), indices.astype(index_dtype), row_starts.astype(index_dtype)),
        (len(line_lengths), column_count),
    )
    if not matrix.has_canonical_format:
        matrix.sort_indices()
        pair_line_numbers = np.repeat(line_numbers, pair_counts)
        is_duplicate = (np.diff(matrix.indices) == 0) & (np.diff(pair_line_numbers) == 0)
        if is_duplicate.any():
            raise _make_line_error(pair_line_numbers[is_duplicate.argmax()], "a duplicate index")
    return matrix


def _make_line_error(line_number: int, problem: str) -> InputError:
    return InputError(
        f"Line {line_number:,} has {problem}. Correct that line; if it is the last, the file may "
        "be truncated."
    )
