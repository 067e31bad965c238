"""Makes batch and class independent: by weights for the scores, and by subsampling for a fit.

Weights do not suffice for a fit. On wide data a classifier separates every training row, whatever
its weight, so it would still learn the batch.
"""

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float64Array, IndexArray, Int32Array
from app.core.numeric.levels import (
    cross_tabulate,
    number_within_levels,
    run_chi_square_test,
    shuffle_within_levels,
)

# A weaker association is typical of a randomized design, and is not worth discarding rows.
_MAX_P_VALUE = 0.1
# With five classes or more, a batch's scarcest classes do not limit how many of its rows are kept.
_LIMITING_CLASS_QUANTILE = 0.25
_MAX_CANDIDATE_BATCHES = 10
_POOLED_PREFERENCE = 1.2  # the pooled proportions are those that a user expects of the model


def compute_batch_weights(labels: Int32Array, batches: IndexArray, n_classes: int) -> Float64Array:
    """Return row weights, with a mean of 1, that give every batch the same class proportions.

    A batch's total weight maximizes the effective sample size. It is 0 for a batch of one class.
    """
    counts = cross_tabulate(batches, labels, n_classes)
    proportions = _select_proportions(counts) * _find_comparable_cells(counts)
    proportions /= proportions.sum(axis=1, keepdims=True).clip(1e-300)
    cell_weights = proportions / counts.clip(1)
    cell_weights /= (proportions * cell_weights).sum(axis=1, keepdims=True).clip(1e-300)
    weights = _restore_lost_classes(cell_weights, counts, np.ones(counts.shape))[batches, labels]
    return np.asarray(weights / weights.mean())


def select_balanced_rows(
    labels: Int32Array, batches: IndexArray, n_classes: int, seed: int
) -> IndexArray:
    """Return ascending row indices among which every batch has the same class proportions."""
    counts = cross_tabulate(batches, labels, n_classes)
    if run_chi_square_test(counts).p_value > _MAX_P_VALUE:
        return np.arange(len(labels))
    kept_counts = _trim_counts(counts, _select_proportions(counts))
    kept_counts = _restore_lost_classes(kept_counts, counts, counts)
    cells = batches * n_classes + labels
    order = shuffle_within_levels(cells, np.random.default_rng(seed))
    positions = number_within_levels(cells[order])
    return np.sort(order[positions < kept_counts.ravel()[cells[order]]])


def _find_comparable_cells(counts: IndexArray) -> NDArray[np.bool_]:
    """Find the non-empty cells of the batches that have at least two classes."""
    return np.asarray((counts > 0) & (np.count_nonzero(counts, axis=1) > 1)[:, None])


def _select_proportions(counts: IndexArray) -> Float64Array:
    """Return the class proportions, pooled or of one batch, that keep the most information."""
    comparable_counts = counts * _find_comparable_cells(counts)
    pooled_counts = comparable_counts.sum(axis=0)
    if not pooled_counts.any():
        return np.zeros(counts.shape[1])
    complete_rows = counts[((counts > 0) == (pooled_counts > 0)).all(axis=1)]
    # The order of equal batches must not depend on their names.
    order = np.lexsort((*complete_rows.T, -complete_rows.sum(axis=1)))
    candidates = [
        row / row.sum() for row in (pooled_counts, *complete_rows[order[:_MAX_CANDIDATE_BATCHES]])
    ]

    information = np.array(
        [
            _trim_counts(counts, candidate).sum() * (1 - candidate @ candidate)
            for candidate in candidates
        ]
    )
    information[0] *= _POOLED_PREFERENCE
    return np.asarray(candidates[information.argmax()])


def _trim_counts(counts: IndexArray, proportions: Float64Array) -> Float64Array:
    """Return the largest counts that have `proportions` within each batch."""
    is_comparable = _find_comparable_cells(counts)
    batch_sizes = np.sort(np.where(is_comparable, counts / proportions.clip(1e-300), np.inf))
    limiting_ranks = _LIMITING_CLASS_QUANTILE * (is_comparable.sum(axis=1) - 1).clip(0)
    sizes = batch_sizes[np.arange(len(counts)), limiting_ranks.astype(np.intp)]
    targets = np.outer(np.nan_to_num(sizes, posinf=0), proportions).round().clip(1)
    return np.asarray(np.minimum(counts, targets) * is_comparable)


def _restore_lost_classes(
    cells: Float64Array, counts: IndexArray, fallback: Float64Array | IndexArray
) -> Float64Array:
    """Use `fallback` for a class that shares no batch, as a rare one may in a fold."""
    return np.where((cells * counts).any(axis=0), cells, fallback)
