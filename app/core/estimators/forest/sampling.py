"""Every random choice in a tree: its bootstrap sample and each node's subspace.

A tree has its own random state, and a draw leaves nothing behind that the next tree could see.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float64Array, Int32Array
from app.core.estimators.forest.block import ABSENT
from app.core.estimators.forest.class_markers import Markers
from app.core.numeric.jit import inlined, kernel, subroutine

RandomState = NDArray[np.uint64]  # one element
_MARKER_DRAWS = 12


class Bags(NamedTuple):
    """A bootstrap draws from one bag of all rows or, to weigh classes, from one for each class."""

    rows: Int32Array
    bounds: NDArray[np.intp]
    n_draws: NDArray[np.intp]


class Urn(NamedTuple):
    """What a subspace is drawn from."""

    features: Int32Array  # the strong stratum, then the weak
    n_strong: int
    strong_draws: int
    weak_draws: int
    odds: Float64Array  # for weighted sampling, a sum tree over all features; otherwise empty


def make_bags(labels: Int32Array, class_weights: Float64Array) -> Bags:
    """Unpruned trees ignore repeated rows, so weights act by drawing less of the light classes.

    The heaviest class draws its own size, unless it is so rare that the trees would starve.
    """
    if not np.ptp(class_weights):
        labels, class_weights = np.zeros_like(labels), np.ones(1)
    counts = np.bincount(labels)
    shares = np.cumulative_sum(counts * class_weights, include_initial=True)
    size = max(shares[-1] / class_weights.max(), np.sqrt(len(labels) * len(counts)))
    return Bags(
        rows=np.argsort(labels, kind="stable").astype(np.int32),
        bounds=np.cumulative_sum(counts, include_initial=True),
        n_draws=np.diff(np.rint(shares / shares[-1] * size)).astype(np.intp),
    )


@kernel()
def sum_tree(weights: Float64Array) -> Float64Array:
    """Entry i is the sum of entries 2i and 2i + 1; the second half holds the weights."""
    size = len(weights)
    odds = np.empty(2 * size)
    for node in range(2 * size - 1, 0, -1):
        odds[node] = weights[node - size] if node >= size else odds[2 * node] + odds[2 * node + 1]
    return odds


@inlined
def random_below(state: RandomState, bound: int) -> Any:
    """SplitMix64, scaled to 0 .. bound - 1."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.intp(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@kernel(allocates=False)
def draw_bootstrap(bags: Bags, state: RandomState, copies: Int32Array) -> None:
    """How many times each row is drawn."""
    for row in range(len(copies)):
        copies[row] = 0
    for bag in range(len(bags.n_draws)):
        start, stop = bags.bounds[bag], bags.bounds[bag + 1]
        for _ in range(bags.n_draws[bag]):
            copies[bags.rows[start + random_below(state, stop - start)]] += 1


@inlined
def draw_subspace(urn: Urn, state: RandomState, subspace: Int32Array, slots: Int32Array) -> int:
    """Fill `subspace` and return its size; `slots` gives each drawn feature's place in it."""
    size = urn.strong_draws + urn.weak_draws
    if len(urn.odds):
        _draw_weighted(urn.odds, state, subspace, slots, size)
    else:
        _draw_uniform(urn.features[: urn.n_strong], state, subspace, slots, 0, urn.strong_draws)
        _draw_uniform(urn.features[urn.n_strong :], state, subspace, slots, urn.strong_draws, size)
    return size


@subroutine
def draw_markers(
    markers: Markers,
    classes: Int32Array,
    state: RandomState,
    subspace: Int32Array,
    slots: Int32Array,
    size: int,
) -> int:
    """Move a random class to the front, add some of its markers, and return the new size."""
    focus = random_below(state, len(classes))
    classes[0], classes[focus] = classes[focus], classes[0]
    wanted, count = _MARKER_DRAWS, markers.counts[classes[0]]
    for at in range(count):
        feature, taken = markers.features[classes[0], at], random_below(state, count - at) < wanted
        wanted -= taken
        if taken and slots[feature] == ABSENT:
            subspace[size], slots[feature] = feature, size
            size += 1
    return size


@inlined
def return_subspace(subspace: Int32Array, slots: Int32Array, size: int) -> None:
    for slot in range(size):
        slots[np.uint32(subspace[slot])] = ABSENT


@inlined
def _draw_uniform(
    stratum: Int32Array,
    state: RandomState,
    subspace: Int32Array,
    slots: Int32Array,
    start: int,
    stop: int,
) -> None:
    """Floyd's sampling without replacement."""
    for slot in range(start, stop):
        last = len(stratum) - stop + slot
        feature = np.uint32(stratum[np.uintp(random_below(state, last + 1))])
        spare = np.uint32(stratum[np.uintp(last)])
        feature = feature if slots[feature] == ABSENT else spare
        subspace[np.uintp(slot)], slots[feature] = feature, slot


@subroutine
def _draw_weighted(
    odds: Float64Array, state: RandomState, subspace: Int32Array, slots: Int32Array, size: int
) -> None:
    """A drawn feature's weight is negated, which takes it out of the sums until the end."""
    n_features = len(odds) // 2
    for slot in range(size):
        node, point = 1, odds[1] * random_below(state, 2**32) / 2**32
        while node < n_features:
            left = max(odds[2 * node], 0.0)
            if point < left or odds[2 * node + 1] <= 0:
                node = 2 * node
            else:
                node, point = 2 * node + 1, point - left
        subspace[slot], slots[node - n_features] = node - n_features, slot
        _negate(odds, node)
    for slot in range(size):
        _negate(odds, subspace[slot] + n_features)


@inlined
def _negate(odds: Float64Array, node: int) -> None:
    odds[node] = -odds[node]
    while node > 1:
        node //= 2
        odds[node] = max(odds[2 * node], 0.0) + max(odds[2 * node + 1], 0.0)
