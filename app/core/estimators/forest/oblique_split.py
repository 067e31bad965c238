"""The oblique split of a node: a linear discriminant, or an alternative with a higher gain."""

from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.estimators.forest.alternative_splits import (
    try_marker_split,
    try_shifted_thresholds,
    try_single_feature_splits,
)
from app.core.estimators.forest.block import (
    BlockShape,
    TrainingMatrix,
    fill_dense_block,
    fill_sparse_block,
    project_rows,
)
from app.core.estimators.forest.class_markers import ClassMarkers
from app.core.estimators.forest.discriminant import (
    DiscriminantOptions,
    compute_dot,
    fit_discriminant,
    prune_small_weights,
)
from app.core.estimators.forest.sampling import RandomState, sample_index
from app.core.estimators.forest.workspace import NO_SPLIT, BootstrapSample, SplitWorkspace
from app.core.numeric.jit import inlined, subroutine
from app.core.numeric.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    load_vector,
    store_vector,
    sum_elements,
)


class ObliqueSplitOptions(NamedTuple):
    discriminant: DiscriminantOptions
    n_power_iterations: int  # for a node with more than two classes
    is_mixed: bool  # split="mixed": prune small weights and try the alternative splits
    markers: ClassMarkers


@inlined
def find_oblique_split(
    matrix: TrainingMatrix,
    rows: Int32Array,
    n_columns: int,
    classes: Int32Array,
    options: ObliqueSplitOptions,
    random_state: RandomState,
    sample: BootstrapSample,
    workspace: SplitWorkspace,
) -> float:
    """Write the split to `workspace` and return its threshold, relative to the block's origin.

    The first iteration separates two random groups of classes. Each further one uses the projected
    class means as targets: a power iteration toward the leading discriminant direction.
    """
    block = workspace.block
    buffers = workspace.discriminant
    _assign_class_groups(classes, random_state, sample.class_scores)
    n_fit_rows = _select_fit_rows(rows, random_state, sample, workspace)
    fit_rows = workspace.index_buffer[:n_fit_rows]
    shape = _fill_block(matrix, fit_rows, n_columns, rows[0], workspace)
    n_iterations = options.n_power_iterations if len(classes) > 2 else 1
    for _ in range(n_iterations):
        for row in range(len(fit_rows)):
            buffers.targets[row] = sample.class_scores[sample.labels[fit_rows[row]]]
        store_vector(buffers.targets, len(fit_rows), broadcast_scalar(0))
        if not fit_discriminant(block, shape, n_columns, options.discriminant, buffers):
            return NO_SPLIT
        if options.is_mixed:
            prune_small_weights(buffers.direction, shape.width, n_columns, options.discriminant)
        project_rows(block, shape, buffers.direction, workspace.projections)
        if n_iterations > 1:
            threshold = _update_class_scores(fit_rows, classes, sample, workspace)
    if n_iterations == 1:
        threshold = _compute_group_midpoint(len(fit_rows), workspace)
        if options.is_mixed and len(fit_rows) > n_columns and not matrix.is_sparse:
            threshold = try_single_feature_splits(
                threshold, shape, n_columns, random_state, workspace
            )
        if options.is_mixed and len(classes) > 2:
            split = try_shifted_thresholds(threshold, fit_rows, classes, sample, workspace)
            threshold = try_marker_split(
                split, options.markers, shape, fit_rows, classes, sample, workspace
            )
    if len(fit_rows) < len(rows):
        # The split was fitted on a subsample, so project all rows, one block at a time.
        for start in range(0, len(rows), block.max_rows):
            block_rows = rows[start : start + block.max_rows]
            shape = _fill_block(matrix, block_rows, n_columns, rows[0], workspace)
            project_rows(block, shape, buffers.direction, workspace.projections[start:])
    return threshold


@inlined
def project_origin(workspace: SplitWorkspace, n_columns: int) -> float:
    """Return the offset that makes a threshold of `find_oblique_split` absolute."""
    return compute_dot(workspace.block.origin, workspace.discriminant.direction, n_columns)


@inlined
def _fill_block(
    matrix: TrainingMatrix,
    rows: Int32Array,
    n_columns: int,
    origin_row: int,
    workspace: SplitWorkspace,
) -> BlockShape:
    subspace = workspace.subspace[:n_columns]
    if matrix.is_sparse:
        return fill_sparse_block(
            matrix, rows, subspace, workspace.feature_to_column, workspace.block
        )
    return fill_dense_block(matrix, rows, subspace, origin_row, workspace.block)


@inlined
def _assign_class_groups(
    classes: Int32Array, random_state: RandomState, class_scores: Float64Array
) -> None:
    """Set the score of a random half of `classes` to 1 and that of the others to 0."""
    n_to_select = len(classes) // 2
    for index in range(len(classes)):
        is_selected = sample_index(random_state, len(classes) - index) < n_to_select
        class_scores[classes[index]] = is_selected
        n_to_select -= is_selected


@inlined
def _select_fit_rows(
    rows: Int32Array, random_state: RandomState, sample: BootstrapSample, workspace: SplitWorkspace
) -> int:
    """Write the rows to fit on to `index_buffer`, set `row_weights` and return the row count."""
    fit_rows = workspace.index_buffer
    weights = workspace.discriminant.row_weights
    n_fit_rows = min(len(rows), workspace.block.max_rows)
    if n_fit_rows < len(rows):
        _subsample_rows(rows, n_fit_rows, random_state, sample, fit_rows, weights)
    else:
        for index in range(n_fit_rows):
            row = rows[index]
            weights[index] = sample.multiplicities[row]
            fit_rows[index] = row
    store_vector(weights, n_fit_rows, broadcast_scalar(0))
    sums = broadcast_scalar(0)
    for index in range(0, n_fit_rows, VECTOR_WIDTH):
        sums = sums + load_vector(weights, index)
    scale = broadcast_scalar(np.float32(1) / sum_elements(sums))
    for index in range(0, n_fit_rows, VECTOR_WIDTH):
        store_vector(weights, index, load_vector(weights, index) * scale)
    return n_fit_rows


@subroutine
def _subsample_rows(
    rows: Int32Array,
    max_rows: int,
    random_state: RandomState,
    sample: BootstrapSample,
    out_rows: Int32Array,
    out_weights: Float32Array,
) -> None:
    """Select `max_rows` of `rows`, half from each class group, so that a rare group is retained.

    The weights are scaled by the inverse of each group's sampling fraction.
    """
    n_positive = 0
    for row in rows:
        n_positive += sample.class_scores[sample.labels[row]] == 1
    n_selected = 0
    for group in range(2):
        if group == 0:
            n_remaining = len(rows) - n_positive
            n_reserved = min(n_positive, max_rows // 2)
        else:
            n_remaining = n_positive
            n_reserved = n_selected
        n_to_select = min(n_remaining, max_rows - n_reserved)
        weight_scale = n_remaining / n_to_select
        for row in rows:
            # Branch-free: a row that is not selected is overwritten by the next one.
            weight = sample.multiplicities[row] * weight_scale
            out_rows[n_selected] = row
            out_weights[n_selected] = weight
            is_in_group = sample.class_scores[sample.labels[row]] == group
            is_selected = is_in_group & (sample_index(random_state, n_remaining) < n_to_select)
            n_selected += is_selected
            n_to_select -= is_selected
            n_remaining -= is_in_group


@inlined
def _compute_group_midpoint(n_rows: int, workspace: SplitWorkspace) -> float:
    """Return the midpoint of the projected means of the two class groups."""
    buffers = workspace.discriminant
    positive_sums = total_sums = broadcast_scalar(0)
    store_vector(workspace.projections, n_rows, broadcast_scalar(0))
    for row in range(0, n_rows, VECTOR_WIDTH):
        weighted = load_vector(buffers.row_weights, row) * load_vector(workspace.projections, row)
        positive_sums = positive_sums + weighted * load_vector(buffers.targets, row)
        total_sums = total_sums + weighted
    positive_fraction = compute_dot(buffers.row_weights, buffers.targets, n_rows)
    positive_mean = sum_elements(positive_sums) / positive_fraction
    negative_mean = sum_elements(total_sums - positive_sums) / (1 - positive_fraction)
    return np.float64(positive_mean + negative_mean) / 2


@inlined
def _update_class_scores(
    rows: Int32Array, classes: Int32Array, sample: BootstrapSample, workspace: SplitWorkspace
) -> float:
    """Set the class scores to the projected class means, scaled to [-1, 1].

    Return the unweighted mean of the projected class means.
    """
    means = sample.class_scores
    fractions = sample.class_fractions
    for label in classes:
        means[label] = 0
        fractions[label] = 0
    for row in range(len(rows)):
        label = sample.labels[rows[row]]
        weight = workspace.discriminant.row_weights[row]
        means[label] += weight * workspace.projections[row]
        fractions[label] += weight
    center = 0.0
    n_nonempty_classes = 0
    for label in classes:
        if fractions[label] > 0:  # a subsample may lack a class
            means[label] /= fractions[label]
            n_nonempty_classes += 1
        center += means[label]
    center /= n_nonempty_classes
    max_deviation = 1e-30
    for label in classes:
        max_deviation = max(max_deviation, abs(means[label] - center))
    for label in classes:
        means[label] = (means[label] - center) / max_deviation
    return center
