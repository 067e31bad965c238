"""Concatenation of tree batches into one `Forest` as they finish, so that none is stored twice."""

import threading
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.estimators.forest.predictor import Forest

# Arrays are over-allocated by this factor: pages that are never written use no physical memory.
_CAPACITY_FACTOR = 2


class TreeBatch(NamedTuple):
    """Trees in the layout of `Forest`, with split indices that start at 0 in each batch."""

    roots: Int32Array
    children: Int32Array  # flattened
    thresholds: Float32Array
    gains: Float64Array
    weight_counts: Int32Array  # per split
    features: Int32Array
    weights: Float32Array


class ForestAssembler:
    """Accepts batches from any thread and appends them in index order."""

    def __init__(self, n_trees: int) -> None:
        self._lock = threading.Lock()
        self._pending_batches: dict[int, TreeBatch] = {}
        self._next_batch_index = 0
        self._n_remaining_trees = n_trees
        self._arrays: dict[str, NDArray[Any]] = {"offsets": np.zeros(1, np.int64)}
        self._used_lengths = Counter(offsets=1)

    def add_batch(self, batch_index: int, batch: TreeBatch) -> None:
        with self._lock:
            self._pending_batches[batch_index] = batch
            while self._next_batch_index in self._pending_batches:
                self._append_batch(self._pending_batches.pop(self._next_batch_index))

    def assemble_forest(self, n_classes: int) -> tuple[Forest, Float64Array]:
        """Return the forest and the impurity decrease of each split."""
        arrays = self._arrays
        for name, array in arrays.items():
            array.resize(self._used_lengths[name], refcheck=False)
        gains = arrays.pop("gains")
        children = arrays.pop("children").reshape(-1, 2)
        return Forest(n_classes, children=children, **arrays), gains

    def _append_batch(self, batch: TreeBatch) -> None:
        n_splits = self._used_lengths["thresholds"]
        n_weights = self._used_lengths["weights"]
        for links in (batch.roots, batch.children):
            np.add(links, n_splits, out=links, where=links >= 0)
        chunks = batch._asdict()
        chunks["offsets"] = chunks.pop("weight_counts").cumsum(dtype=np.int64) + n_weights
        n_reserved_chunks = _CAPACITY_FACTOR * self._n_remaining_trees / len(batch.roots)
        for name, chunk in chunks.items():
            self._extend_array(name, chunk, n_reserved_chunks)
        self._next_batch_index += 1
        self._n_remaining_trees -= len(batch.roots)

    def _extend_array(self, name: str, chunk: NDArray[Any], n_reserved_chunks: float) -> None:
        """Append `chunk`. If it does not fit, reserve `n_reserved_chunks` times its length."""
        start = self._used_lengths[name]
        stop = start + len(chunk)
        array = self._arrays.get(name)
        if array is None or stop > len(array):
            resized = np.empty(start + int(len(chunk) * n_reserved_chunks), chunk.dtype)
            if array is not None:
                resized[:start] = array[:start]
            self._arrays[name] = resized
        self._arrays[name][start:stop] = chunk
        self._used_lengths[name] = stop
