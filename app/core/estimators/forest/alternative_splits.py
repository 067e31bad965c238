"""The inexpensive candidates that `split="mixed"` compares with the discriminant split."""

from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, Int32Array
from app.core.estimators.forest.block import NO_INDEX, BlockShape, project_rows
from app.core.estimators.forest.class_markers import ClassMarkers
from app.core.estimators.forest.discriminant import compute_covariances, compute_dot
from app.core.estimators.forest.sampling import RandomState, sample_index
from app.core.estimators.forest.workspace import BootstrapSample, SplitWorkspace
from app.core.numeric.jit import inlined, subroutine
from app.core.numeric.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    compare_greater,
    extract_element,
    load_vector,
    store_vector,
    sum_elements,
)

_THRESHOLDS_PER_FEATURE = 2
# The gain of a discriminant is measured on its training rows, so it is biased upward. The
# correction is this factor times the number of columns per row times the remaining impurity.
_OVERFITTING_PENALTY = 3
# Markers were selected on the training rows, so their gain is also biased upward.
_MIN_MARKER_GAIN_RATIO = 1.25
# Each tuple holds VECTOR_WIDTH candidates, in order of preference.
_THRESHOLD_SHIFTS = (0.0, -0.4, 0.4, -0.8, 0.8, -1.3, 1.3, 2.0)  # in standard deviations
# Fractions of the distance from the mean of the node to the mean of the class.
_MARKER_THRESHOLD_FRACTIONS = (0.7, 0.6, 0.8, 0.5, 0.65, 0.75, 0.87, 0.4)


class SplitCandidate(NamedTuple):
    threshold: float
    gain: float  # the decrease in Gini impurity


@subroutine
def try_single_feature_splits(
    threshold: float,
    shape: BlockShape,
    n_columns: int,
    random_state: RandomState,
    workspace: SplitWorkspace,
) -> float:
    """Replace the discriminant by a random single-feature split if that has a higher gain.

    Return the threshold of the selected split. Such splits detect step functions, non-monotonic
    effects and interactions, which a linear discriminant misses. The block must be dense.
    """
    buffers = workspace.discriminant
    values = workspace.block.values
    n_rows, width, _ = shape
    weighted_deviations = buffers.row_scratch
    target_mean = compute_dot(buffers.row_weights, buffers.targets, n_rows)
    right_fraction = right_deviation = broadcast_scalar(0)
    for row in range(0, n_rows, VECTOR_WIDTH):
        weights = load_vector(buffers.row_weights, row)
        projections = load_vector(workspace.projections, row)
        is_right = compare_greater(projections, broadcast_scalar(threshold))
        deviations = weights * (load_vector(buffers.targets, row) - broadcast_scalar(target_mean))
        store_vector(weighted_deviations, row, deviations)
        right_fraction = right_fraction + is_right * weights
        right_deviation = right_deviation + is_right * deviations
    discriminant_gain = _compute_relative_gain(
        sum_elements(right_fraction), sum_elements(right_deviation), target_mean
    )
    if discriminant_gain > 0.999:
        return threshold

    bias = _OVERFITTING_PENALTY * n_columns / n_rows * (1 - discriminant_gain)
    best_gain = max(discriminant_gain - bias, 1e-4)
    best_column = NO_INDEX
    for column in range(0, width, VECTOR_WIDTH):
        for _ in range(_THRESHOLDS_PER_FEATURE):
            first_row = sample_index(random_state, n_rows)
            second_row = sample_index(random_state, n_rows)
            first_values = load_vector(values, first_row * width + column)
            second_values = load_vector(values, second_row * width + column)
            thresholds = (first_values + second_values) * broadcast_scalar(0.5)
            right_fraction = right_deviation = broadcast_scalar(0)
            for row in range(n_rows):
                is_right = compare_greater(load_vector(values, row * width + column), thresholds)
                weights = broadcast_scalar(buffers.row_weights[row])
                deviations = broadcast_scalar(weighted_deviations[row])
                right_fraction = right_fraction + is_right * weights
                right_deviation = right_deviation + is_right * deviations
            for index in range(VECTOR_WIDTH):
                gain = _compute_relative_gain(
                    extract_element(right_fraction, index),
                    extract_element(right_deviation, index),
                    target_mean,
                )
                if gain > best_gain:
                    best_gain = gain
                    best_column = column + index
                    threshold = extract_element(thresholds, index)
    if best_column == NO_INDEX:
        return threshold
    return _apply_single_feature_split(best_column, threshold, shape, workspace)


@inlined
def _apply_single_feature_split(
    split_column: int, threshold: float, shape: BlockShape, workspace: SplitWorkspace
) -> float:
    """Write the split to `workspace` and return the midpoint of the values around `threshold`.

    At the midpoint, rounding cannot move a row to the other side.
    """
    for column in range(shape.width):
        workspace.discriminant.direction[column] = column == split_column
    left_max = -np.inf
    right_min = np.inf
    for row in range(shape.n_rows):
        value = workspace.block.values[row * shape.width + split_column]
        workspace.projections[row] = value
        left_max = max(left_max, value if value <= threshold else -np.inf)
        right_min = min(right_min, value if value > threshold else np.inf)
    return (left_max + right_min) / 2


@inlined
def _compute_relative_gain(
    right_fraction: float, right_deviation: float, target_mean: float
) -> float:
    """Return the fraction of the Gini impurity of a binary target that a split removes.

    `right_deviation` is the weighted sum of `target - target_mean` in the right child.
    """
    split_variance = abs(right_fraction - right_fraction * right_fraction) + 1e-6
    target_variance = target_mean - target_mean * target_mean
    return np.float64(right_deviation * right_deviation / split_variance / target_variance)


@subroutine
def try_shifted_thresholds(
    threshold: float,
    rows: Int32Array,
    classes: Int32Array,
    sample: BootstrapSample,
    workspace: SplitWorkspace,
) -> SplitCandidate:
    """Shift `threshold` so that fewer classes are divided between the child nodes.

    Classes for which the subspace is uninformative project near the unshifted threshold.
    """
    row_weights = workspace.discriminant.row_weights
    thresholds = workspace.discriminant.product
    projections = workspace.projections
    mean = compute_dot(row_weights, projections, len(rows))
    variance = 0.0
    for row in range(len(rows)):
        variance += row_weights[row] * (projections[row] - mean) ** 2
    for index in range(VECTOR_WIDTH):
        thresholds[index] = threshold + _THRESHOLD_SHIFTS[index] * np.sqrt(variance)
    return _select_threshold(thresholds, projections, rows, classes, sample, row_weights)


@subroutine
def try_marker_split(
    best_split: SplitCandidate,
    markers: ClassMarkers,
    shape: BlockShape,
    rows: Int32Array,
    classes: Int32Array,
    sample: BootstrapSample,
    workspace: SplitWorkspace,
) -> float:
    """Replace `best_split` by a one-vs-rest split on the markers of `classes[0]`, if it is better.

    Return the threshold of the selected split. If each class has only a few informative features,
    a discriminant between two groups of classes is dominated by noise.
    """
    target_class = classes[0]
    if markers.counts[target_class] == 0:
        return best_split.threshold
    # The solver has finished, so its buffers are free.
    buffers = workspace.discriminant
    covariances = buffers.residual
    direction = buffers.search_direction
    projections = buffers.row_scratch
    thresholds = buffers.product

    for row in range(len(rows)):
        buffers.targets[row] = sample.labels[rows[row]] == target_class
    compute_covariances(workspace.block, shape, buffers.targets, buffers, covariances)
    for column in range(0, shape.width, VECTOR_WIDTH):
        store_vector(direction, column, broadcast_scalar(0))
    for index in range(markers.counts[target_class]):
        column = workspace.feature_to_column[markers.features[target_class, index]]
        if column != NO_INDEX:
            direction[column] = covariances[column]
    project_rows(workspace.block, shape, direction, projections)
    store_vector(projections, len(rows), broadcast_scalar(0))

    node_mean = compute_dot(buffers.row_weights, projections, len(rows))
    class_fraction = compute_dot(buffers.row_weights, buffers.targets, len(rows))
    class_mean_offset = compute_dot(direction, covariances, shape.width) / class_fraction
    for index in range(VECTOR_WIDTH):
        thresholds[index] = node_mean + class_mean_offset * _MARKER_THRESHOLD_FRACTIONS[index]
    split = _select_threshold(thresholds, projections, rows, classes, sample, buffers.row_weights)
    if not split.gain > _MIN_MARKER_GAIN_RATIO * best_split.gain:
        return best_split.threshold
    for column in range(0, shape.width, VECTOR_WIDTH):
        store_vector(buffers.direction, column, load_vector(direction, column))
    for row in range(0, len(rows), VECTOR_WIDTH):
        store_vector(workspace.projections, row, load_vector(projections, row))
    return split.threshold


@subroutine
def _select_threshold(
    thresholds: Float32Array,
    projections: Float32Array,
    rows: Int32Array,
    classes: Int32Array,
    sample: BootstrapSample,
    row_weights: Float32Array,
) -> SplitCandidate:
    """Select one of `VECTOR_WIDTH` thresholds by Gini gain, favoring balanced and earlier ones."""
    right_by_class = sample.right_fractions
    for label in classes:
        store_vector(right_by_class, label * VECTOR_WIDTH, broadcast_scalar(0))
        sample.class_fractions[label] = 0
    threshold_vector = load_vector(thresholds, 0)
    right_total = broadcast_scalar(0)
    for row in range(len(rows)):
        label = sample.labels[rows[row]]
        offset = label * VECTOR_WIDTH
        is_right = compare_greater(broadcast_scalar(projections[row]), threshold_vector)
        right_weight = is_right * broadcast_scalar(row_weights[row])
        store_vector(right_by_class, offset, load_vector(right_by_class, offset) + right_weight)
        sample.class_fractions[label] += row_weights[row]
        right_total = right_total + right_weight
    squared_deviations = broadcast_scalar(0)
    for label in classes:
        observed = load_vector(right_by_class, label * VECTOR_WIDTH)
        expected = right_total * broadcast_scalar(sample.class_fractions[label])
        deviation = observed - expected
        squared_deviations = squared_deviations + deviation * deviation

    best_split = SplitCandidate(np.float64(thresholds[0]), 0.0)
    best_score = 0.0
    for index in range(VECTOR_WIDTH):
        right_fraction = extract_element(right_total, index)
        squared_deviation = extract_element(squared_deviations, index)
        balance = abs(right_fraction * (1 - right_fraction)) + 1e-6
        score = squared_deviation / np.sqrt(balance * np.sqrt(balance))
        if score > best_score * 1.01:
            best_split = SplitCandidate(np.float64(thresholds[index]), squared_deviation / balance)
            best_score = score
    return best_split
