"""The axis-aligned split of a node: the feature and threshold that minimize Gini impurity."""

import numpy as np

from app.core.data.types import Float32Array, Int32Array
from app.core.estimators.forest.block import NO_INDEX, TrainingMatrix, fill_sparse_block
from app.core.estimators.forest.workspace import NO_SPLIT, BootstrapSample, SplitWorkspace
from app.core.numeric.jit import inlined, subroutine
from app.core.numeric.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    compare_greater,
    extract_element,
    load_vector,
)

_MAX_RANK_SORT_ROWS = 160


@subroutine
def find_axis_split(
    matrix: TrainingMatrix,
    rows: Int32Array,
    n_columns: int,
    classes: Int32Array,
    sample: BootstrapSample,
    workspace: SplitWorkspace,
) -> float:
    """Write the best single-feature split to `workspace` and return its threshold."""
    values = workspace.projections[: len(rows)]
    order = workspace.index_buffer
    n_entries = 0
    if matrix.is_sparse:
        subspace = workspace.subspace[:n_columns]
        n_entries = fill_sparse_block(
            matrix, rows, subspace, workspace.feature_to_column, workspace.block
        ).n_entries
    best_purity = 0.0
    best_column = 0
    best_threshold = NO_SPLIT
    for column in range(n_columns):
        _read_column(matrix, rows, column, n_entries, workspace, values)
        if len(rows) <= _MAX_RANK_SORT_ROWS and not matrix.is_sparse:
            _argsort_by_rank(values, order)
        else:
            _argsort_by_sign_partition(values, order)
        purity, threshold = _find_best_threshold(rows, values, order, classes, sample)
        if purity > best_purity:
            best_purity = purity
            best_column = column
            best_threshold = threshold
    _read_column(matrix, rows, best_column, n_entries, workspace, values)
    for column in range(n_columns):
        workspace.discriminant.direction[column] = column == best_column
    return best_threshold


@inlined
def _read_column(
    matrix: TrainingMatrix,
    rows: Int32Array,
    column: int,
    n_entries: int,
    workspace: SplitWorkspace,
    out: Float32Array,
) -> None:
    """Copy one subspace column to `out`, from `matrix` if it is dense, else from the block."""
    block = workspace.block
    offset = np.int64(workspace.subspace[column]) * matrix.n_rows
    for row in range(len(rows)):
        out[row] = 0 if matrix.is_sparse else matrix.values[offset + rows[row]]
    for entry in range(n_entries):
        if block.entry_columns[entry] == column:
            out[block.entry_rows[entry]] = block.values[entry]


@inlined
def _argsort_by_rank(values: Float32Array, order: Int32Array) -> None:
    """Argsort by counting smaller values: quadratic time, but without mispredicted branches.

    Reads up to `VECTOR_WIDTH` elements past the end of `values`.
    """
    for index in range(len(values)):
        order[index] = NO_INDEX
    for start in range(0, len(values), VECTOR_WIDTH):
        vector = load_vector(values, start)
        ranks = broadcast_scalar(0)
        for value in values:
            ranks = ranks + compare_greater(vector, broadcast_scalar(value))
        for index in range(start, min(start + VECTOR_WIDTH, len(values))):
            rank = np.intp(extract_element(ranks, index - start))
            while order[rank] != NO_INDEX:  # tied values take consecutive ranks
                rank += 1
            order[rank] = index


@inlined
def _argsort_by_sign_partition(values: Float32Array, order: Int32Array) -> None:
    """Argsort without allocating. Partitioning by sign avoids sorting the zeros of sparse data."""
    n_negative = n_positive = 0
    for value in values:
        n_negative += value < 0
        n_positive += value > 0
    next_negative = 0
    next_zero = n_negative
    next_positive = len(values) - n_positive
    for index in range(len(values)):
        is_negative = values[index] < 0
        is_positive = values[index] > 0
        destination = next_positive if is_positive else next_zero
        destination = next_negative if is_negative else destination
        order[destination] = index
        next_negative += is_negative
        next_zero += 1 - is_negative - is_positive
        next_positive += is_positive
    _shell_sort_indices(values, order[:n_negative])
    _shell_sort_indices(values, order[next_zero:next_positive])


@subroutine
def _shell_sort_indices(values: Float32Array, indices: Int32Array) -> None:
    """Sort `indices` in place by `values[indices]`."""
    gap = len(indices)
    while gap > 1:
        gap = gap // 3 | 1
        for start in range(gap, len(indices)):
            index = indices[start]
            rank = start
            while rank >= gap and values[np.uint32(indices[rank - gap])] > values[np.uint32(index)]:
                indices[rank] = indices[rank - gap]
                rank -= gap
            indices[rank] = index


@inlined
def _find_best_threshold(
    rows: Int32Array,
    values: Float32Array,
    order: Int32Array,
    classes: Int32Array,
    sample: BootstrapSample,
) -> tuple[float, float]:
    """Return the highest purity and its threshold. `order` sorts `values`.

    Purity is the sum over both children of `sum(class_count**2) / sample_count`.
    """
    left_counts = sample.class_scores  # an axis split does not use class scores
    n_left = n_right = 0.0
    left_squares = right_squares = 0.0
    best_purity = best_threshold = 0.0
    for label in classes:
        left_counts[label] = 0
        n_right += sample.class_counts[label]
        right_squares += sample.class_counts[label] ** 2
    for rank in range(len(rows) - 1):
        row = rows[order[rank]]
        label = sample.labels[row]
        multiplicity = sample.multiplicities[row]
        right_count = sample.class_counts[label] - left_counts[label]
        left_squares += multiplicity * (2 * left_counts[label] + multiplicity)
        right_squares -= multiplicity * (2 * right_count - multiplicity)
        left_counts[label] += multiplicity
        n_left += multiplicity
        n_right -= multiplicity
        value = values[order[rank]]
        next_value = values[order[rank + 1]]
        purity = left_squares / n_left + right_squares / n_right
        if value < next_value and purity > best_purity:
            midpoint = np.float32((value + next_value) / 2)
            best_purity = purity
            # The midpoint of adjacent float32 values may round up to `next_value`.
            best_threshold = float(midpoint if midpoint < next_value else value)
    return best_purity, best_threshold
