"""Per-column sums of dense and sparse matrices, in total and by class."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.numeric.parallel import map_in_threads, split_into_blocks

ClassIndicators: TypeAlias = Float32Array | sparse.csc_array[np.float32]  # classes x rows

_MAX_DENSE_CLASSES = 64


def map_column_blocks(
    function: Callable[[Matrix], Float64Array], matrix: Matrix, n_jobs: int | None
) -> Float64Array:
    """Compute one value per column: in cache-sized blocks, or at once if `matrix` is sparse."""
    if not isinstance(matrix, np.ndarray):
        return function(matrix)
    blocks = (matrix[:, columns] for columns in split_into_blocks(*matrix.shape))
    return np.concatenate(map_in_threads(function, blocks, n_jobs), dtype=np.float64)


def build_class_indicators(labels: Int32Array) -> ClassIndicators:
    n_rows = len(labels)
    n_classes = int(labels.max()) + 1
    if n_classes > _MAX_DENSE_CLASSES:
        return sparse.csc_array((np.ones(n_rows, np.float32), labels, np.arange(n_rows + 1)))
    return np.asarray(labels == np.arange(n_classes)[:, None], np.float32)


def sum_by_class(indicators: ClassIndicators, block: Matrix) -> Float32Array:
    """Return the sums of `block` by class and column."""
    sums = indicators @ block
    if isinstance(sums, np.ndarray):
        return np.ascontiguousarray(sums, np.float32)
    return np.ascontiguousarray(sums.toarray(), np.float32)


def sum_squares(block: Matrix) -> Float64Array:
    if isinstance(block, np.ndarray):
        return np.asarray(np.einsum("ij,ij->j", block, block), np.float64)
    return np.bincount(block.indices, block.data**2, block.shape[1]).astype(np.float64)


def count_values_above(
    indicators: ClassIndicators, block: Matrix, thresholds: Float64Array
) -> Float64Array:
    """Count, by class and column, the values above the column's threshold."""
    if isinstance(block, np.ndarray):
        is_above = block > thresholds.astype(np.float32)
        return sum_by_class(indicators, is_above.astype(np.float32)).astype(np.float64)
    # Start from the counts of an all-zero matrix, and correct them for the stored values.
    is_zero_above = thresholds < 0
    zero_counts = np.outer(indicators.sum(axis=1), is_zero_above)
    corrections = block.copy()
    corrections.data = (block.data > thresholds[block.indices]).astype(np.float32)
    corrections.data -= is_zero_above[block.indices]
    return np.asarray(sum_by_class(indicators, corrections) + zero_counts)
