"""Symmetrical uncertainty (SU) on bitsets, and the repeated FCBF pass (Yu and Liu, 2003)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.estimators.partition.discretization import UInt32Array, compute_xlogx_table
from app.core.numeric.jit import inlined, kernel

_StateOffsets: TypeAlias = NDArray[np.int64]
_Bitsets: TypeAlias = NDArray[np.uint64]

# SU values that differ by less than the tolerance differ only by rounding error.
_SU_DECIMALS = 10
_SU_TOLERANCE = 10.0**-_SU_DECIMALS


class DiscreteFeatures(NamedTuple):
    """Discretized features. Feature f has the states `state_offsets[f]:state_offsets[f + 1]`."""

    state_offsets: _StateOffsets
    bitsets: _Bitsets  # (n_states, n_words): bit r is set if row r is in the state
    row_counts: UInt32Array  # (n_states,)
    entropies: Float64Array  # (n_features,): multiplied by the number of rows

    @classmethod
    def from_cuts(cls, block: Float32Array, cuts: Float32Array) -> Self:
        """Discretize `block`. A value equal to a cut point belongs to the lower state."""
        return cls(*_pack_bitsets(block, cuts, compute_xlogx_table(block.shape[1])))

    @classmethod
    def from_labels(cls, labels: Int32Array) -> Self:
        """Encode `labels` as a single feature with one state per class."""
        cuts = np.arange(labels.max(), dtype=np.float32)
        return cls.from_cuts(labels[None].astype(np.float32), cuts[None])

    @classmethod
    def from_blocks(cls, blocks: Sequence[Self]) -> Self:
        """Concatenate the features of `blocks`, which must describe the same rows."""
        state_counts = [np.diff(block.state_offsets) for block in blocks]
        return cls(
            state_offsets=np.cumsum(np.concatenate([[0], *state_counts])),
            bitsets=np.concatenate([block.bitsets for block in blocks]),
            row_counts=np.concatenate([block.row_counts for block in blocks]),
            entropies=np.concatenate([block.entropies for block in blocks]),
        )


def compute_class_su(
    features: DiscreteFeatures, classes: DiscreteFeatures, n_rows: int
) -> Float64Array:
    """Return each feature's SU with the class."""
    su = _compute_su_with_target(classes, features, compute_xlogx_table(n_rows))
    return np.maximum(su.round(_SU_DECIMALS), 0)


def assign_subsets(
    features: DiscreteFeatures,
    relevance: Float64Array,
    n_rows: int,
    max_subsets: int,
    max_subset_size: int,
) -> tuple[Int32Array, Int32Array]:
    """Partition `features`, which must be sorted by descending `relevance`.

    Return each feature's subset number (from 1, or 0 if unassigned), and the index of the feature
    that removed it in the first pass (-1 if none did).
    """
    xlogx = compute_xlogx_table(n_rows)
    subset_numbers = np.zeros(len(relevance), np.int32)
    represented_by = np.full(len(relevance), -1, np.int32)
    candidates = np.arange(len(relevance), dtype=np.int32)
    for subset_number in range(1, max_subsets + 1):
        selected, removed_by = _run_fcbf_pass(
            features, relevance, candidates, max_subset_size, xlogx
        )
        subset_numbers[selected] = subset_number
        if subset_number == 1:
            represented_by = removed_by
        candidates = candidates[subset_numbers[candidates] == 0]
        if not len(candidates):
            break
    return subset_numbers, represented_by


# Numba replaces this signature with the one returned, and ships no type annotations.
@intrinsic  # type: ignore[untyped-decorator]
def _count_set_bits(_typing_context: Any, _word: Any = None) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate_code


@kernel()
def _pack_bitsets(
    block: Float32Array, cuts: Float32Array, xlogx: Float64Array
) -> tuple[_StateOffsets, _Bitsets, UInt32Array, Float64Array]:
    """Return the fields of `DiscreteFeatures`."""
    n_features, n_rows = block.shape
    state_offsets = np.zeros(n_features + 1, np.int64)
    for feature in range(n_features):
        n_cuts = 0
        while n_cuts < cuts.shape[1] and cuts[feature, n_cuts] < np.inf:
            n_cuts += 1
        state_offsets[feature + 1] = state_offsets[feature] + n_cuts + 1
    bitsets = np.zeros((state_offsets[-1], (n_rows + 63) // 64), np.uint64)
    row_counts = np.zeros(state_offsets[-1], np.uint32)
    entropies = np.full(n_features, xlogx[n_rows])
    for feature in range(n_features):
        first_state = state_offsets[feature]
        last_state = state_offsets[feature + 1] - 1
        for word in range(bitsets.shape[1]):
            n_bits = min(64, n_rows - 64 * word)
            unassigned_mask = ~np.uint64(0) >> np.uint64(64 - n_bits)
            for state in range(first_state, last_state):
                cut = cuts[feature, state - first_state]
                above_mask = np.uint64(0)
                for bit in range(n_bits):
                    is_above = block[feature, np.uint64(64 * word + bit)] > cut
                    above_mask |= np.uint64(is_above) << np.uint64(bit)
                bitsets[state, word] = unassigned_mask & ~above_mask
                unassigned_mask = above_mask
            bitsets[last_state, word] = unassigned_mask
        for state in range(first_state, last_state + 1):
            for word in range(bitsets.shape[1]):
                row_counts[state] += _count_set_bits(bitsets[state, word])
            entropies[feature] -= xlogx[row_counts[state]]
    return state_offsets, bitsets, row_counts, entropies


@inlined
def _compute_su(
    left: DiscreteFeatures,
    left_index: int,
    right: DiscreteFeatures,
    right_index: int,
    xlogx: Float64Array,
) -> float:
    """Return the SU of feature `left_index` of `left` and feature `right_index` of `right`."""
    joint_entropy = xlogx[len(xlogx) - 1]
    for left_state in range(left.state_offsets[left_index], left.state_offsets[left_index + 1]):
        # The joint count with the last state of `right` is the remainder of the other counts.
        remainder = np.uint64(left.row_counts[np.uint64(left_state)])
        for right_state in range(
            right.state_offsets[right_index], right.state_offsets[right_index + 1] - 1
        ):
            joint_count = np.uint64(0)
            for word in range(left.bitsets.shape[1]):
                left_bits = left.bitsets[np.uint64(left_state), word]
                right_bits = right.bitsets[np.uint64(right_state), word]
                joint_count += _count_set_bits(left_bits & right_bits)
            joint_entropy -= xlogx[joint_count]
            remainder -= joint_count
        joint_entropy -= xlogx[remainder]
    entropy_sum = left.entropies[left_index] + right.entropies[right_index]
    return float(2 * (entropy_sum - joint_entropy) / max(entropy_sum, 1e-300))


@kernel()
def _compute_su_with_target(
    target: DiscreteFeatures, features: DiscreteFeatures, xlogx: Float64Array
) -> Float64Array:
    """Return the SU of each of `features` with the single feature in `target`."""
    su = np.empty(len(features.entropies))
    for feature in range(len(su)):
        su[feature] = _compute_su(target, 0, features, feature, xlogx)
    return su


@kernel()
def _run_fcbf_pass(
    features: DiscreteFeatures,
    relevance: Float64Array,
    candidates: Int32Array,
    max_selected: int,
    xlogx: Float64Array,
) -> tuple[Int32Array, Int32Array]:
    """Select each candidate whose SU with every selected feature is below its `relevance`.

    Return the selected features and, per candidate, the feature that removed it (or -1).
    """
    selected = np.empty(max_selected, np.int32)
    n_selected = 0
    removed_by = np.full(len(candidates), -1, np.int32)
    for candidate_index, candidate in enumerate(candidates):
        for selected_index in range(n_selected):
            su = _compute_su(features, selected[selected_index], features, candidate, xlogx)
            if su >= relevance[candidate] - _SU_TOLERANCE:
                removed_by[candidate_index] = selected[selected_index]
                break
        if removed_by[candidate_index] < 0:
            selected[n_selected] = candidate
            n_selected += 1
            if n_selected == max_selected:
                break
    return selected[:n_selected], removed_by
