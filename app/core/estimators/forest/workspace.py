"""The buffers that the tree kernels use for the current node. Each thread has its own."""

from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.estimators.forest.block import NO_INDEX, NodeBlock, TrainingMatrix, allocate_block
from app.core.estimators.forest.discriminant import (
    DiscriminantBuffers,
    allocate_discriminant_buffers,
)
from app.core.numeric.simd import (
    VECTOR_WIDTH,
    allocate_aligned_zeros,
)

NO_SPLIT = np.inf  # a threshold that sends every row to the left child
_MIN_BLOCK_ROWS = 1024  # the discriminant of a node that exceeds its block is fitted on a subsample


class BootstrapSample(NamedTuple):
    """The bootstrap sample of the current tree, and the class statistics of the current node."""

    labels: Int32Array
    multiplicities: Int32Array  # the number of occurrences of each training row
    node_classes: Int32Array  # starts with the classes that occur in the node
    # Indexed by class.
    class_counts: Float64Array
    class_scores: Float64Array  # the regression target of the class
    class_fractions: Float64Array  # the sum of its normalized row weights
    right_fractions: Float32Array  # the part of that sum above each of VECTOR_WIDTH thresholds


class SplitWorkspace(NamedTuple):
    """A split function writes weights w to `discriminant.direction` and w.x to `projections`."""

    subspace: Int32Array  # the feature of each column
    feature_to_column: Int32Array  # NO_INDEX for a feature outside the subspace
    index_buffer: Int32Array  # scratch space with one element per training row
    projections: Float32Array
    block: NodeBlock
    discriminant: DiscriminantBuffers


def allocate_bootstrap_sample(labels: Int32Array, n_classes: int) -> BootstrapSample:
    return BootstrapSample(
        labels=labels,
        multiplicities=np.empty_like(labels),
        node_classes=np.empty(n_classes + 1, np.int32),
        class_counts=np.empty(n_classes),
        class_scores=np.empty(n_classes),
        class_fractions=np.empty(n_classes),
        right_fractions=np.empty(n_classes * VECTOR_WIDTH, np.float32),
    )


def allocate_workspace(matrix: TrainingMatrix, max_columns: int) -> SplitWorkspace:
    """Allocate a workspace for subspaces of up to `max_columns` features."""
    max_rows = min(matrix.n_rows, max(_MIN_BLOCK_ROWS, 4 * max_columns))
    block = allocate_block(matrix, max_rows, max_columns)
    return SplitWorkspace(
        subspace=np.empty(max_columns, np.int32),
        feature_to_column=np.full(matrix.n_features, NO_INDEX, np.int32),
        index_buffer=np.empty(matrix.n_rows, np.int32),
        projections=allocate_aligned_zeros(matrix.n_rows + VECTOR_WIDTH),
        block=block,
        discriminant=allocate_discriminant_buffers(block.max_rows, max_columns),
    )
