"""A fitted forest as flat arrays, and the kernels that traverse its trees."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.data.validation import validate_array, validate_offsets
from app.core.estimators.forest.attribution import attribute_forest_votes
from app.core.numeric.jit import inlined, kernel
from app.core.numeric.kernel_input import apply_in_batches
from app.core.numeric.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    compare_greater,
    gather_vector,
    load_indices,
    load_vector,
    sum_elements,
)

_MIN_INTERLEAVED_TRAVERSALS = 128
_ELEMENT_INDICES = np.arange(VECTOR_WIDTH, dtype=np.float32)


@dataclass(frozen=True)
class Forest:
    """Split i sends a row x to `children[i, 1]` if w.x > `thresholds[i]`, else `children[i, 0]`.

    The sparse vector w is `weights` and `features` in the range `offsets[i] : offsets[i + 1]`.
    A negative value in `roots` or `children` is a leaf that votes for class `-1 - value`.
    """

    n_classes: Annotated[int, StoredAs("n_classes")]
    roots: Annotated[Int32Array, StoredAs("roots")]
    children: Annotated[Int32Array, StoredAs("children")]
    thresholds: Annotated[Float32Array, StoredAs("thresholds")]
    offsets: Annotated[NDArray[np.int64], StoredAs("offsets")]
    features: Annotated[Int32Array, StoredAs("features")]
    weights: Annotated[Float32Array, StoredAs("weights")]

    @classmethod
    def create_minimal(cls) -> Self:
        """Return a forest with one split on one feature, for loading the prediction kernels."""
        return cls(
            n_classes=2,
            roots=np.zeros(1, np.int32),
            children=np.array([[-1, -2]], np.int32),
            thresholds=np.ones(1, np.float32),
            offsets=np.arange(2, dtype=np.int64),
            features=np.zeros(1, np.int32),
            weights=np.ones(1, np.float32),
        )

    def predict_votes(self, prepared: Matrix) -> Float32Array:
        """Return the fraction of trees that vote for each class, with shape (n_rows, n_classes)."""
        return apply_in_batches(self._predict_batch_votes, prepared)

    def predict_per_tree(self, prepared: Matrix) -> Int32Array:
        """Return the class that each tree predicts, with shape (n_rows, n_trees)."""
        return apply_in_batches(self._predict_batch, prepared)

    def attribute_votes(self, endpoints: Float32Array, class_weights: Float64Array) -> Float64Array:
        """Divide the change of `class_weights @ votes` between two rows among the columns."""
        return attribute_forest_votes(self, endpoints, class_weights)

    def validate(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless every traversal stays within the arrays and terminates."""
        if type(self.n_classes) is not int or self.n_classes != n_classes:
            raise ValueError(
                f"Field 'forest.n_classes' is {self.n_classes!r}; expected the integer {n_classes}."
            )
        (n_splits,) = validate_array("forest.thresholds", self.thresholds, np.float32, (None,))
        (n_weights,) = validate_array("forest.weights", self.weights, np.float32, (None,))
        validate_array("forest.features", self.features, np.int32, (n_weights,), 0, n_features - 1)
        validate_offsets("forest.offsets", self.offsets, np.int64, n_splits, n_weights)
        link_range = (-n_classes, n_splits - 1)
        validate_array("forest.children", self.children, np.int32, (n_splits, 2), *link_range)
        (n_trees,) = validate_array("forest.roots", self.roots, np.int32, (None,), *link_range)
        if n_trees == 0:
            raise ValueError("Array 'forest.roots' is empty; expected at least one tree.")
        # A cycle is reachable from a root only through a split that is referenced twice.
        links = np.concatenate([self.roots, self.children.ravel()])
        if not np.array_equal(np.sort(links[links >= 0]), np.arange(n_splits)):
            raise ValueError(
                "Arrays 'forest.roots' and 'forest.children' do not form trees; expected exactly "
                f"one reference to each of the {n_splits} splits."
            )

    def _predict_batch_votes(self, rows: Float32Array) -> Float32Array:
        fractions = np.zeros((len(rows), self.n_classes), np.float32)
        _compute_vote_fractions(self._predict_batch(rows), fractions)
        return fractions

    def _predict_batch(self, rows: Float32Array) -> Int32Array:
        nodes = np.empty((len(rows), len(self.roots)), np.int32)
        traversals = np.empty((max(len(rows), _MIN_INTERLEAVED_TRAVERSALS), 2), np.uint32)
        _traverse_trees(
            rows,
            self.roots,
            self.children,
            self.thresholds,
            self.offsets,
            self.features,
            self.weights,
            traversals,
            nodes,
        )
        return nodes


@inlined
def _project_row(
    row: Float32Array, features: Int32Array, weights: Float32Array, start: int, stop: int
) -> float | np.float32:
    """Return `weights[start:stop] @ row[features[start:stop]]`.

    The last vector ends at `stop` and masks the entries before `start`, so no scalar remainder
    loop is needed unless `stop < VECTOR_WIDTH`.
    """
    if stop < VECTOR_WIDTH:
        projection = np.float32(0)
        for entry in range(start, stop):
            projection += weights[entry] * row[features[entry]]
        return projection
    sums = broadcast_scalar(0)
    last_start = stop - VECTOR_WIDTH
    while start < last_start:
        values = gather_vector(row, 0, load_indices(features, start))
        sums = sums + load_vector(weights, start) * values
        start += VECTOR_WIDTH
    n_masked = start - last_start
    mask = compare_greater(load_vector(_ELEMENT_INDICES, 0), broadcast_scalar(n_masked - 1))
    last_weights = load_vector(weights, last_start) * mask
    last_values = gather_vector(row, 0, load_indices(features, last_start))
    return sum_elements(sums + last_weights * last_values)


@kernel(allocates=False)
def _traverse_trees(
    rows: Float32Array,
    roots: Int32Array,
    children: Int32Array,
    thresholds: Float32Array,
    offsets: NDArray[np.int64],
    features: Int32Array,
    weights: Float32Array,
    traversals: NDArray[np.uint32],
    nodes: Int32Array,
) -> None:
    """Advance every `nodes[row, tree]` from the root to a leaf, then set it to the leaf's class.

    `traversals` is scratch space for the active (row, tree) pairs. They advance one level at a
    time, so that the processor can overlap their memory latencies.
    """
    trees_per_group = len(traversals) // max(len(rows), 1)
    for first_tree in range(0, len(roots), trees_per_group):
        n_active = 0
        for tree in range(first_tree, min(first_tree + trees_per_group, len(roots))):
            for row in range(len(rows)):
                traversals[n_active, 0] = row
                traversals[n_active, 1] = tree
                nodes[row, tree] = roots[tree]
                n_active += roots[tree] >= 0
        while n_active > 0:
            n_traversals = n_active
            n_active = 0
            for index in range(n_traversals):
                row = traversals[np.uintp(index), 0]
                tree = traversals[np.uintp(index), 1]
                node = np.uint32(nodes[row, tree])
                start = offsets[node]
                stop = offsets[np.uintp(node + 1)]
                projection = _project_row(rows[row], features, weights, start, stop)
                nodes[row, tree] = children[node, np.uintp(projection > thresholds[node])]
                # Branch-free: a traversal that reached a leaf is overwritten by the next one.
                traversals[np.uintp(n_active), 0] = row
                traversals[np.uintp(n_active), 1] = tree
                n_active += nodes[row, tree] >= 0
    for row in range(len(rows)):
        for tree in range(len(roots)):
            nodes[row, tree] = -1 - nodes[row, tree]


@kernel(allocates=False)
def _compute_vote_fractions(tree_votes: Int32Array, fractions: Float32Array) -> None:
    """Write the fraction of `tree_votes` per row and class to the zeroed array `fractions`."""
    n_rows, n_trees = tree_votes.shape
    for row in range(n_rows):
        for tree in range(n_trees):
            fractions[row, tree_votes[row, tree]] += 1
        for label in range(fractions.shape[1]):
            fractions[row, label] /= n_trees
