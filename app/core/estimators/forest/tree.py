"""The kernel that builds trees depth first. It can be suspended at any node and resumed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.estimators.forest.axis_split import find_axis_split
from app.core.estimators.forest.block import TrainingMatrix
from app.core.estimators.forest.oblique_split import (
    ObliqueSplitOptions,
    find_oblique_split,
    project_origin,
)
from app.core.estimators.forest.sampling import (
    BootstrapSampler,
    FeatureSampler,
    RandomState,
    SeedArray,
    clear_subspace,
    sample_bootstrap,
    sample_markers,
    sample_subspace,
)
from app.core.estimators.forest.workspace import BootstrapSample, SplitWorkspace
from app.core.numeric.jit import inlined, kernel

NO_SPLIT_LIMIT = -1
# Indices into `TreeBuildState.counters`: trees started, nodes on the stack, splits stored, and
# weights in the current `WeightBuffer`.
TREE_COUNT, STACK_SIZE, SPLIT_COUNT, WEIGHT_COUNT = range(4)
# Columns of `TreeBuildState.stack`: the node's range of `rows`, its depth, and the index of the
# element of `links` that will refer to it.
_START, _STOP, _DEPTH, _LINK_INDEX = range(4)
# A subspace may not separate the rows of a node, so several are tried before it becomes a leaf.
_MAX_SUBSPACE_ATTEMPTS = 10


class TreeOptions(NamedTuple):
    min_samples_split: int
    max_depth: int
    is_oblique: bool
    oblique_split: ObliqueSplitOptions


class TreeBuildState(NamedTuple):
    """A partly built batch of trees."""

    counters: NDArray[np.int64]
    seeds: SeedArray
    random_state: RandomState
    rows: Int32Array  # the distinct rows of the bootstrap sample; each node is a range of them
    stack: Int32Array  # one row per unprocessed node
    links: Int32Array  # the roots, then two children per split, encoded as in `Forest`
    # Indexed by split.
    thresholds: Float32Array
    gains: Float64Array  # the decrease in Gini impurity
    weight_counts: Int32Array


class WeightBuffer(NamedTuple):
    """The nonzero weights of consecutive splits, and their features."""

    features: Int32Array
    weights: Float32Array


def allocate_build_state(seeds: SeedArray, n_rows: int) -> TreeBuildState:
    max_splits = len(seeds) * n_rows  # pages that are never written use no physical memory
    return TreeBuildState(
        counters=np.zeros(4, np.int64),
        seeds=seeds,
        random_state=np.empty(1, np.uint64),
        rows=np.empty(n_rows, np.int32),
        stack=np.empty((n_rows, 4), np.int32),
        links=np.empty(len(seeds) + 2 * max_splits, np.int32),
        thresholds=np.empty(max_splits, np.float32),
        gains=np.empty(max_splits),
        weight_counts=np.empty(max_splits, np.int32),
    )


def get_next_node_rows(state: TreeBuildState) -> Int32Array:
    """Return the distinct rows of the node at which `build_trees` was suspended."""
    node = state.stack[state.counters[STACK_SIZE] - 1]
    return state.rows[node[_START] : node[_STOP]]


@kernel(allocates=False)
def build_trees(
    matrix: TrainingMatrix,
    bootstrap_sampler: BootstrapSampler,
    feature_sampler: FeatureSampler,
    options: TreeOptions,
    sample: BootstrapSample,
    workspace: SplitWorkspace,
    state: TreeBuildState,
    weight_buffer: WeightBuffer,
    max_splits: int,
) -> bool:
    """Build one tree per seed in `state`. Return True when finished and False when suspended.

    The kernel suspends before a splittable node if it has already attempted `max_splits` nodes
    (never, for `NO_SPLIT_LIMIT`) or `weight_buffer` may be too small for another split.
    """
    counters = state.counters
    random_state = state.random_state
    split_options = options.oblique_split
    markers = split_options.markers
    subspace = workspace.subspace
    feature_to_column = workspace.feature_to_column
    while counters[STACK_SIZE] > 0 or counters[TREE_COUNT] < len(state.seeds):
        if counters[STACK_SIZE] == 0:
            _start_tree(bootstrap_sampler, sample.multiplicities, state)
        node = state.stack[counters[STACK_SIZE] - 1]
        start = node[_START]
        stop = node[_STOP]
        depth = node[_DEPTH]
        link_index = node[_LINK_INDEX]
        rows = state.rows[start:stop]
        n_classes = _count_classes(rows, sample)
        classes = sample.node_classes[:n_classes]
        n_samples, impurity, majority_class = _compute_node_statistics(classes, sample.class_counts)
        is_splittable = (
            n_classes > 1 and n_samples >= options.min_samples_split and depth < options.max_depth
        )
        free_capacity = len(weight_buffer.weights) - counters[WEIGHT_COUNT]
        if is_splittable and (max_splits == 0 or free_capacity < len(subspace)):
            return False

        counters[STACK_SIZE] -= 1
        if depth > 0:
            parent_split = (link_index - len(state.seeds)) // 2
            state.gains[parent_split] -= impurity
        state.links[link_index] = -1 - majority_class  # a leaf, unless a split is found
        if not is_splittable:
            continue
        max_splits -= 1
        for _ in range(_MAX_SUBSPACE_ATTEMPTS):
            n_columns = sample_subspace(feature_sampler, random_state, subspace, feature_to_column)
            if markers.features.size > 0:
                n_columns = sample_markers(
                    markers, classes, random_state, subspace, feature_to_column, n_columns
                )
            if options.is_oblique:
                threshold = find_oblique_split(
                    matrix, rows, n_columns, classes, split_options, random_state, sample, workspace
                )
                offset = np.float64(project_origin(workspace, n_columns))
            else:
                threshold = find_axis_split(matrix, rows, n_columns, classes, sample, workspace)
                offset = np.float64(0)
            clear_subspace(subspace, feature_to_column, n_columns)
            n_left = _partition_rows(rows, workspace.projections, threshold, workspace.index_buffer)
            middle = start + n_left
            if start < middle < stop:
                split = _store_split(n_columns, threshold + offset, workspace, state, weight_buffer)
                state.links[link_index] = split
                state.gains[split] = impurity  # each child subtracts its impurity later
                left_link_index = len(state.seeds) + 2 * split
                _push_node(state, middle, stop, depth + 1, left_link_index + 1)
                _push_node(state, start, middle, depth + 1, left_link_index)
                break
    return True


@inlined
def _start_tree(
    sampler: BootstrapSampler, multiplicities: Int32Array, state: TreeBuildState
) -> None:
    """Seed the next tree, sample its rows and push its root."""
    tree = state.counters[TREE_COUNT]
    state.counters[TREE_COUNT] += 1
    state.random_state[0] = state.seeds[tree]
    sample_bootstrap(sampler, state.random_state, multiplicities)
    n_rows = 0
    for row in range(len(multiplicities)):
        # Branch-free: an out-of-bag row is overwritten by the next row.
        state.rows[n_rows] = row
        n_rows += multiplicities[row] > 0
    _push_node(state, 0, n_rows, 0, tree)


@inlined
def _push_node(state: TreeBuildState, start: int, stop: int, depth: int, link_index: int) -> None:
    node = state.stack[state.counters[STACK_SIZE]]
    node[_START] = start
    node[_STOP] = stop
    node[_DEPTH] = depth
    node[_LINK_INDEX] = link_index
    state.counters[STACK_SIZE] += 1


@inlined
def _count_classes(rows: Int32Array, sample: BootstrapSample) -> int:
    """Fill `node_classes` and `class_counts` of `sample` and return the number of classes."""
    for row in rows:
        sample.class_counts[sample.labels[row]] = 0
    n_classes = 0
    for row in rows:
        label = sample.labels[row]
        # Branch-free: a label that is already listed is overwritten by the next label.
        sample.node_classes[n_classes] = label
        n_classes += sample.class_counts[label] == 0
        sample.class_counts[label] += sample.multiplicities[row]
    return n_classes


@inlined
def _compute_node_statistics(
    classes: Int32Array, class_counts: Float64Array
) -> tuple[float, float, int]:
    """Return the sample count, the Gini impurity times that count, and the majority class."""
    n_samples = 0.0
    sum_of_squares = 0.0
    majority_class = classes[0]
    for label in classes:
        n_samples += class_counts[label]
        sum_of_squares += class_counts[label] ** 2
        if class_counts[label] > class_counts[majority_class]:
            majority_class = label
    return n_samples, n_samples - sum_of_squares / n_samples, majority_class


@inlined
def _partition_rows(
    rows: Int32Array, projections: Float32Array, threshold: float, right_buffer: Int32Array
) -> int:
    """Stably move the `rows` with `projections <= threshold` to the front; return their count."""
    n_left = n_right = 0
    for index in range(len(rows)):
        row = rows[index]
        is_right = projections[index] > threshold
        # Branch-free: the row is written to both sides, and only one count advances.
        rows[n_left] = row
        right_buffer[n_right] = row
        n_left += 1 - is_right
        n_right += is_right
    for index in range(n_right):
        rows[n_left + index] = right_buffer[index]
    return n_left


@inlined
def _store_split(
    n_columns: int,
    threshold: float,
    workspace: SplitWorkspace,
    state: TreeBuildState,
    weight_buffer: WeightBuffer,
) -> int:
    """Append the split in `workspace` to `state` and `weight_buffer`, and return its index."""
    split: int = state.counters[SPLIT_COUNT]
    start = state.counters[WEIGHT_COUNT]
    stop = np.uintp(start)
    for column in range(n_columns):
        weight = workspace.discriminant.direction[column]
        # Branch-free: a zero weight is overwritten by the next weight.
        weight_buffer.features[stop] = workspace.subspace[column]
        weight_buffer.weights[stop] = weight
        stop += np.uintp(weight != 0)
    state.thresholds[split] = threshold
    state.weight_counts[split] = np.intp(stop) - start
    state.counters[SPLIT_COUNT] = split + 1
    state.counters[WEIGHT_COUNT] = stop
    return split
