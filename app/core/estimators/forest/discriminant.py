"""The ridge discriminant of a node, computed as a regression of class scores on its subspace.

The conjugate gradient method needs only matrix-vector products with the block, so one solver
handles wide, tall and sparse nodes, and a small node converges in few iterations.
"""

from typing import NamedTuple, SupportsFloat

import numpy as np

from app.core.data.types import Float32Array, Int32Array, Matrix
from app.core.estimators.forest.block import (
    BlockShape,
    NodeBlock,
    project_rows,
    sum_weighted_rows,
    sum_weighted_squares,
)
from app.core.numeric.jit import inlined, subroutine
from app.core.numeric.simd import (
    VECTOR_WIDTH,
    allocate_aligned_zeros,
    broadcast_scalar,
    compare_greater,
    load_vector,
    store_vector,
    sum_elements,
)

# The size of the submatrix from which the eigenvalues are estimated.
_MAX_SPECTRUM_ROWS = 64
_MAX_SPECTRUM_FEATURES = 24
_MIN_EIGENVALUE_RATIO = 1e-4  # the limit of float32 precision
_BASE_TOLERANCE = 0.03
_BASE_MIN_RELATIVE_WEIGHT = 0.6
_MAX_UNPRUNED_WEIGHTS = 32
_MIN_ITERATION_LIMIT = 16
_MAX_ITERATION_LIMIT = 48


class DiscriminantOptions(NamedTuple):
    ridge: float  # relative to the mean eigenvalue of the node's covariance matrix
    tolerance: float  # for the residual norm, relative to its initial value
    max_iterations: int
    min_relative_weight: float  # weights below this multiple of their root mean square are pruned


class DiscriminantBuffers(NamedTuple):
    """The vectors of the solver. The split functions reuse them as scratch space."""

    # One element per row.
    row_weights: Float32Array  # sum to 1; padded with VECTOR_WIDTH zeros
    targets: Float32Array  # the score of each row's class
    row_scratch: Float32Array
    # One element per column.
    direction: Float32Array  # the solution
    residual: Float32Array
    search_direction: Float32Array
    product: Float32Array  # the system matrix times `search_direction`


def choose_discriminant_options(
    prepared: Matrix, features: Int32Array, ridge: float
) -> DiscriminantOptions:
    """Adapt the solver to the eigenvalues of `features`. `ridge` is relative to their median.

    In spectra, a few directions hold nearly all the variance and others separate the classes.
    Such data needs less shrinkage and a tighter tolerance than independent features do.
    """
    eigenvalue_ratio = _estimate_eigenvalue_ratio(prepared, features)
    iteration_limit = _MIN_ITERATION_LIMIT / np.sqrt(10 * eigenvalue_ratio)
    tolerance_scale = min(1.0, 10 * eigenvalue_ratio)
    return DiscriminantOptions(
        ridge=ridge * eigenvalue_ratio,
        tolerance=_BASE_TOLERANCE * tolerance_scale,
        max_iterations=int(np.clip(iteration_limit, _MIN_ITERATION_LIMIT, _MAX_ITERATION_LIMIT)),
        min_relative_weight=_BASE_MIN_RELATIVE_WEIGHT * tolerance_scale,
    )


def _estimate_eigenvalue_ratio(prepared: Matrix, features: Int32Array) -> float:
    """Return median / mean covariance eigenvalue of a random submatrix, or 1 for sparse data."""
    if not isinstance(prepared, np.ndarray) or len(features) == 0:
        return 1.0
    rng = np.random.default_rng(0)
    rows = rng.choice(len(prepared), min(len(prepared), _MAX_SPECTRUM_ROWS), replace=False)
    columns = rng.choice(features, min(len(features), _MAX_SPECTRUM_FEATURES), replace=False)
    submatrix = prepared[np.ix_(rows, columns)].astype(np.float64)
    singular_values = np.linalg.svdvals(submatrix - submatrix.mean(axis=0))
    eigenvalues = singular_values[: len(rows) - 1] ** 2
    if eigenvalues.mean() == 0:
        return _MIN_EIGENVALUE_RATIO
    return float(np.clip(np.median(eigenvalues) / eigenvalues.mean(), _MIN_EIGENVALUE_RATIO, 1))


def allocate_discriminant_buffers(max_rows: int, max_columns: int) -> DiscriminantBuffers:
    row_capacity = max_rows + 2 * VECTOR_WIDTH
    column_capacity = max_columns + 2 * VECTOR_WIDTH
    return DiscriminantBuffers(
        row_weights=allocate_aligned_zeros(row_capacity),
        targets=allocate_aligned_zeros(row_capacity),
        row_scratch=allocate_aligned_zeros(row_capacity),
        direction=allocate_aligned_zeros(column_capacity),
        residual=allocate_aligned_zeros(column_capacity),
        search_direction=allocate_aligned_zeros(column_capacity),
        product=allocate_aligned_zeros(column_capacity),
    )


@inlined
def compute_dot(left: Float32Array, right: Float32Array, size: int) -> float:
    """Return the dot product over `size` elements, rounded up to a multiple of `VECTOR_WIDTH`."""
    sums = broadcast_scalar(0)
    for index in range(0, size, VECTOR_WIDTH):
        sums = sums + load_vector(left, index) * load_vector(right, index)
    return sum_elements(sums)


@inlined
def _add_scaled(
    base: Float32Array, factor: SupportsFloat, addend: Float32Array, out: Float32Array, size: int
) -> None:
    """Compute `out = base + factor * addend`."""
    for index in range(0, size, VECTOR_WIDTH):
        sums = load_vector(base, index) + broadcast_scalar(factor) * load_vector(addend, index)
        store_vector(out, index, sums)


@inlined
def compute_covariances(
    block: NodeBlock,
    shape: BlockShape,
    row_values: Float32Array,
    buffers: DiscriminantBuffers,
    out: Float32Array,
) -> None:
    """Compute the weighted covariance of each column with `row_values`. Overwrites `row_scratch`.

    Centering `row_values` is equivalent to centering the block, which would destroy its sparsity.
    """
    mean = broadcast_scalar(compute_dot(buffers.row_weights, row_values, shape.n_rows))
    for row in range(0, shape.n_rows, VECTOR_WIDTH):
        centered = load_vector(row_values, row) - mean
        store_vector(buffers.row_scratch, row, centered * load_vector(buffers.row_weights, row))
    sum_weighted_rows(block, shape, buffers.row_scratch, out)


@subroutine
def fit_discriminant(
    block: NodeBlock,
    shape: BlockShape,
    n_columns: int,
    options: DiscriminantOptions,
    buffers: DiscriminantBuffers,
) -> bool:
    """Solve `(cov(block) + penalty * I) @ direction = cov(block, targets)` in `buffers`.

    Return False if no iteration completed, as when the right-hand side is zero.
    """
    width = shape.width
    direction = buffers.direction
    residual = buffers.residual
    search_direction = buffers.search_direction
    product = buffers.product

    rank = min(shape.n_rows - 1, n_columns)
    sum_weighted_rows(block, shape, buffers.row_weights, product)  # the column means
    mean_square = sum_weighted_squares(block, shape, buffers.row_weights)
    trace = mean_square - compute_dot(product, product, width)
    penalty = np.float32(options.ridge * trace / rank)

    compute_covariances(block, shape, buffers.targets, buffers, residual)
    for column in range(0, width, VECTOR_WIDTH):
        store_vector(direction, column, broadcast_scalar(0))
        store_vector(search_direction, column, load_vector(residual, column))
    squared_error = compute_dot(residual, residual, width)
    max_squared_error = squared_error * options.tolerance**2
    has_solution = False
    for _ in range(options.max_iterations):
        project_rows(block, shape, search_direction, buffers.row_scratch)
        compute_covariances(block, shape, buffers.row_scratch, buffers, product)
        _add_scaled(product, penalty, search_direction, product, width)
        curvature = compute_dot(search_direction, product, width)
        if not curvature > 1e-30:  # also true for NaN
            break
        step_size = squared_error / curvature
        _add_scaled(direction, step_size, search_direction, direction, width)
        _add_scaled(residual, -step_size, product, residual, width)
        has_solution = True
        previous_squared_error = squared_error
        squared_error = compute_dot(residual, residual, width)
        if squared_error <= max_squared_error:
            break
        error_ratio = squared_error / previous_squared_error
        _add_scaled(residual, error_ratio, search_direction, search_direction, width)
    return has_solution


@inlined
def prune_small_weights(
    direction: Float32Array, width: int, n_columns: int, options: DiscriminantOptions
) -> None:
    """Zero the small weights, which barely change `direction` but cost storage and predict time."""
    if n_columns <= _MAX_UNPRUNED_WEIGHTS:
        return
    mean_square = compute_dot(direction, direction, width) / n_columns
    min_square = broadcast_scalar(mean_square * options.min_relative_weight**2)
    for column in range(0, width, VECTOR_WIDTH):
        weights = load_vector(direction, column)
        store_vector(direction, column, weights * compare_greater(weights * weights, min_square))
