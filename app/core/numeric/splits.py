"""Stratified folds that never split a group and that tolerate rare classes."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from app.core.data.types import IndexArray, Int32Array
from app.core.numeric.levels import shuffle_within_levels

Fold: TypeAlias = tuple[IndexArray, IndexArray]  # training rows and test rows, both ascending


def split_folds(labels: ArrayLike, groups: ArrayLike | None, n_folds: int, seed: int) -> list[Fold]:
    """Split the rows into folds, so that every row is a test row exactly once.

    Each class is distributed over as many folds as possible, so a class with one row or one
    group is absent from one training set. With fewer rows or groups than `n_folds` there are
    fewer folds, and with a single row or group there are none.
    """
    rng = np.random.default_rng(seed)
    class_indices = np.unique(np.asarray(labels), return_inverse=True)[1]
    if groups is None:
        row_folds = _assign_stratified_folds(class_indices, n_folds, rng)
    else:
        group_indices = np.unique(np.asarray(groups), return_inverse=True)[1]
        group_folds = _assign_group_folds(class_indices, group_indices, n_folds, rng)
        row_folds = group_folds[group_indices]
    test_masks = [row_folds == fold for fold in np.unique(row_folds)]
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks if not mask.all()]


def _assign_stratified_folds(
    class_indices: IndexArray, n_folds: int, rng: np.random.Generator
) -> IndexArray:
    """Return the fold of each row: round-robin over the rows, shuffled within each class."""
    n_rows = len(class_indices)
    order = shuffle_within_levels(class_indices, rng)
    row_folds = np.empty_like(class_indices)
    row_folds[order] = np.arange(n_rows) % n_folds
    return row_folds


def _assign_group_folds(
    class_indices: IndexArray, group_indices: IndexArray, n_folds: int, rng: np.random.Generator
) -> IndexArray:
    """Return the fold of each group.

    Large groups are assigned first, each to the fold with the smallest fraction of its classes.
    """
    class_counts = np.zeros((group_indices.max() + 1, class_indices.max() + 1))
    np.add.at(class_counts, (group_indices, class_indices), 1)
    n_groups, n_classes = class_counts.shape
    group_sizes = class_counts.sum(axis=1)
    class_fractions = class_counts / class_counts.sum(axis=0)
    # The jitter makes repeats differ even when no two groups have the same size.
    order = np.argsort(-group_sizes * rng.uniform(0.5, 1, n_groups))
    fold_fractions = np.zeros((n_folds, n_classes))
    fold_sizes = np.zeros(n_folds)
    group_folds = np.empty(n_groups, np.intp)
    for group in order:
        overlaps = (fold_fractions * class_counts[group]).sum(axis=1).round(12)
        fold = np.lexsort((fold_sizes, overlaps))[0]
        group_folds[group] = fold
        fold_fractions[fold] += class_fractions[group]
        fold_sizes[fold] += group_sizes[group]
    return group_folds


def space_indices(length: int, count: int) -> IndexArray:
    """Return at most `count` evenly spaced indices below `length`."""
    return np.linspace(0, length - 1, min(count, length)).astype(np.intp)


def sample_stratified_rows(labels: Int32Array, count: int, seed: int) -> IndexArray:
    """Sample at most `count` row indices, ascending, preserving the class proportions."""
    order = shuffle_within_levels(labels, np.random.default_rng(seed))
    return np.sort(order[space_indices(len(labels), count)])
