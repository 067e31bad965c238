"""Cut points for discretizing features.

A `block` has shape (n_features, n_rows). Each feature's cut points are in ascending order, padded
with infinity.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.numeric.jit import inlined, kernel

# Numba omits the negative-index check for an unsigned index.
UInt32Array: TypeAlias = NDArray[np.uint32]

MAX_CUTS = 31
# A float32 widened to float64 has zero low bits, which store the label during a sort.
_LABEL_MASK = 2**27 - 1


def compute_xlogx_table(n_rows: int) -> Float64Array:
    """Tabulate n log2 n for n = 0 .. `n_rows`.

    For counts c that sum to n and have entropy H, n H = table[n] - sum(table[c]).
    """
    counts = np.arange(n_rows + 1, dtype=np.float64)
    return counts * np.log2(np.maximum(counts, 1))


@kernel(fastmath={"reassoc"})
def compute_three_state_cuts(block: Float32Array) -> Float32Array:
    """Return cut points half a standard deviation below and above each feature's mean."""
    n_features, n_rows = block.shape
    cuts = np.empty((n_features, 2), np.float32)
    for feature in range(n_features):
        total = 0.0
        for row in range(n_rows):
            total += block[feature, row]
        mean = total / n_rows
        sum_of_squares = 0.0
        for row in range(n_rows):
            sum_of_squares += (block[feature, row] - mean) ** 2
        half_std = 0.5 * math.sqrt(sum_of_squares / n_rows)
        cuts[feature, 0] = mean - half_std
        cuts[feature, 1] = mean + half_std
    return cuts


def compute_mdl_cuts(block: Float32Array, labels: Int32Array) -> Float32Array:
    """Return the cut points of Fayyad and Irani (1993).

    Each interval is split at its minimum class entropy, until the minimum description length
    (MDL) criterion rejects the split.
    """
    sort_keys = block.astype(np.float64)
    sort_keys.view(np.int64)[:] |= labels
    sort_keys.sort(axis=1)
    cuts = np.full((len(block), MAX_CUTS), np.inf, np.float32)
    _split_features(sort_keys, int(labels.max()) + 1, compute_xlogx_table(len(labels)), cuts)
    return cuts


@kernel()
def _split_features(
    sort_keys: Float64Array, n_classes: int, xlogx: Float64Array, cuts: Float32Array
) -> None:
    """Write each feature's MDL cut points to `cuts`. Each row of `sort_keys` must be sorted."""
    n_rows = sort_keys.shape[1]
    values = np.empty(n_rows, np.float32)
    labels = np.empty(n_rows, np.uint32)
    class_counts = np.empty((2, n_classes), np.uint32)
    edges = np.empty(MAX_CUTS + 2, np.int64)
    for feature in range(len(sort_keys)):
        for row in range(n_rows):
            values[row] = sort_keys[feature, row]
            labels[row] = np.float64(sort_keys[feature, row]).view(np.int64) & _LABEL_MASK
        edges[0] = 0
        edges[1] = n_rows
        interval = 0
        n_cuts = 0
        while interval <= n_cuts < MAX_CUTS:
            start = edges[interval]
            stop = edges[interval + 1]
            split_row = _find_best_split(values, labels, start, stop, class_counts, xlogx)
            if split_row == start:
                interval += 1
                continue
            n_cuts += 1
            for edge in range(n_cuts, interval, -1):
                edges[edge + 1] = edges[edge]
            edges[interval + 1] = split_row
        for cut in range(n_cuts):
            cuts[feature, cut] = values[edges[cut + 1] - 1]


@inlined
def _find_best_split(
    values: Float32Array,
    labels: UInt32Array,
    start: int,
    stop: int,
    class_counts: UInt32Array,
    xlogx: Float64Array,
) -> int:
    """Return the first row of the right side, or `start` if no split meets the MDL criterion."""
    class_counts[:] = 0
    for row in range(start, stop):
        class_counts[1, labels[row]] += 1
    xlogx_sum = 0.0
    for label in range(class_counts.shape[1]):
        xlogx_sum += xlogx[class_counts[1, label]]
    min_cost = xlogx[stop - start] - xlogx_sum
    split_row = start
    for row in range(start + 1, stop):
        label = labels[row - 1]
        n_left = class_counts[0, label]
        n_right = class_counts[1, label]
        xlogx_sum += xlogx[n_left + 1] - xlogx[n_left] + xlogx[n_right - 1] - xlogx[n_right]
        class_counts[0, label] = n_left + 1
        class_counts[1, label] = n_right - 1
        cost = xlogx[row - start] + xlogx[stop - row] - xlogx_sum
        if cost < min_cost - 1e-9 and values[row - 1] < values[row]:
            min_cost = cost
            split_row = row
    if split_row == start:
        return start

    entropy, n_classes = _compute_entropy(labels, start, stop, class_counts, xlogx)
    left_entropy, n_left_classes = _compute_entropy(labels, start, split_row, class_counts, xlogx)
    right_entropy, n_right_classes = _compute_entropy(labels, split_row, stop, class_counts, xlogx)
    min_gain = (
        math.log2(stop - start - 1) + n_classes * math.log2(3) + math.log2(1 - 2 / 3.0**n_classes)
    )
    min_gain -= (
        n_classes * entropy - n_left_classes * left_entropy - n_right_classes * right_entropy
    )
    gain = (stop - start) * entropy - min_cost
    return split_row if gain > min_gain else start


@inlined
def _compute_entropy(
    labels: UInt32Array, start: int, stop: int, class_counts: UInt32Array, xlogx: Float64Array
) -> tuple[float, int]:
    """Return the entropy of `labels[start:stop]` and its number of distinct classes."""
    class_counts[:] = 0
    for row in range(start, stop):
        class_counts[0, labels[row]] += 1
    xlogx_sum = 0.0
    n_classes = 0
    for label in range(class_counts.shape[1]):
        xlogx_sum += xlogx[class_counts[0, label]]
        n_classes += class_counts[0, label] > 0
    return (xlogx[stop - start] - xlogx_sum) / (stop - start), n_classes
