"""A view of training rows that is read in column blocks, to avoid copying the whole matrix."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array, Matrix
from app.core.estimators.base import TrainingSet
from app.core.numeric.gather import gather_submatrix
from app.core.numeric.levels import shuffle_within_levels
from app.core.numeric.splits import Fold, split_folds

_MAX_BLOCK_CELLS = 2**17
_MIN_VALIDATION_ROWS_PER_CLASS = 8


@dataclass(frozen=True, eq=False)
class Damping:
    """The linear map from a row x to (x - F'F x) * scales, where F is `factors`."""

    factors: Float32Array  # (n_factors, n_features)
    scores: Float32Array  # (n_factors, n_rows): F x for each row of the prepared matrix
    scales: Float32Array  # (n_features,): restores unit variance

    def backproject_reliance(self, reliance: Float64Array) -> Float64Array:
        """Map `reliance` from damped to prepared columns, assuming independent effects."""
        squared_loadings = np.square(self.factors)
        direct_effects = np.square(reliance * self.scales).astype(np.float32)
        factor_effects = (squared_loadings @ direct_effects) @ squared_loadings
        return np.asarray(np.sqrt(direct_effects + factor_effects), np.float64)


@dataclass(frozen=True)
class TrainingRows:
    """Selected rows of the prepared matrix, with their labels, sample weights and groups."""

    transposed: Matrix  # the whole prepared matrix, with one row per feature
    row_indices: IndexArray
    labels: Int32Array
    weights: Float32Array
    group_ids: IndexArray  # without groups, each row has a distinct id
    n_classes: int
    damping: Damping | None = None

    @classmethod
    def from_training_set(cls, training: TrainingSet) -> Self:
        transposed: Matrix
        if isinstance(training.prepared, np.ndarray):
            transposed = np.ascontiguousarray(training.prepared.T)
        else:
            transposed = training.prepared.T.tocsr()
        row_indices = np.arange(len(training.labels))
        if training.groups is None:
            group_ids = row_indices
        else:
            group_ids = np.unique(training.groups, return_inverse=True)[1]
        return cls(
            transposed=transposed,
            row_indices=row_indices,
            labels=training.labels,
            weights=training.class_weights[training.labels].astype(np.float32),
            group_ids=group_ids,
            n_classes=training.n_classes,
        )

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def n_features(self) -> int:
        return int(self.transposed.shape[0])

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.transposed, np.ndarray)

    def count_stored_values(self) -> IndexArray:
        """Count each feature's stored values in the whole prepared matrix."""
        if isinstance(self.transposed, np.ndarray):
            return np.full(self.n_features, self.transposed.shape[1], np.intp)
        return np.diff(self.transposed.indptr).astype(np.intp)

    def select_rows(self, indices: IndexArray) -> Self:
        """Return the rows at `indices`, which refer to this view and not to the matrix."""
        return replace(
            self,
            row_indices=self.row_indices[indices],
            labels=self.labels[indices],
            weights=self.weights[indices],
            group_ids=self.group_ids[indices],
        )

    def mask_rows(self, indices: IndexArray) -> Self:
        """Return all rows, with weight 0 at `indices` to exclude those from an SVM fit."""
        weights = self.weights.copy()
        weights[indices] = 0
        return replace(self, weights=weights)

    def apply_damping(self, damping: Damping | None) -> Self:
        """Return a view whose dense columns are transformed by `damping` when gathered."""
        return replace(self, damping=damping)

    def split_into_shards(self, shard_size: int, max_shards: int, seed: int) -> list[Self]:
        """Draw stratified samples of about `shard_size` rows, with minimal overlap.

        A rare class is oversampled, and its weights are reduced by the same ratio.
        """
        if len(self) <= shard_size:
            return [self]
        order = shuffle_within_levels(self.labels, np.random.default_rng(seed))
        class_counts = np.bincount(self.labels)
        class_offsets = class_counts.cumsum() - class_counts
        proportional_counts = class_counts * shard_size / len(self)
        min_quota = shard_size // (4 * len(class_counts))
        quotas = np.minimum(class_counts, np.maximum(np.ceil(proportional_counts), min_quota))
        labels = np.repeat(np.arange(len(class_counts)), quotas.astype(int))
        ranks_in_class = np.arange(len(labels)) - labels.searchsorted(labels)
        shards = []
        for shard_index in range(min(max_shards, math.ceil(len(self) / shard_size))):
            shifted_ranks = ranks_in_class + shard_index * quotas[labels].astype(int)
            indices = order[class_offsets[labels] + shifted_ranks % class_counts[labels]]
            shard = self.select_rows(indices)
            weights = shard.weights * proportional_counts[labels] / quotas[labels]
            shards.append(replace(shard, weights=weights.astype(np.float32)))
        return shards

    def subsample_rows(self, n_rows: int, seed: int) -> Self:
        """Draw a stratified sample of about `n_rows` rows."""
        return self.split_into_shards(n_rows, 1, seed)[0]

    def subsample_for_validation(self, n_rows: int, seed: int) -> Self:
        """Draw about `n_rows` rows, omitting the rarest classes so that each has several rows."""
        if len(self) <= n_rows:
            return self
        class_counts = np.bincount(self.labels, minlength=self.n_classes)
        max_classes = n_rows // _MIN_VALIDATION_ROWS_PER_CLASS
        classes = np.sort(np.argsort(-class_counts, kind="stable")[:max_classes])
        selected = self.select_rows(np.flatnonzero(np.isin(self.labels, classes)))
        labels = classes.searchsorted(selected.labels).astype(np.int32)
        relabeled = replace(selected, labels=labels, n_classes=len(classes))
        return relabeled.subsample_rows(n_rows, seed)

    def split_into_folds(self, n_folds: int, seed: int) -> list[Fold]:
        has_groups = len(np.unique(self.group_ids)) < len(self)
        return split_folds(self.labels, self.group_ids if has_groups else None, n_folds, seed)

    def gather_columns(self, columns: IndexArray) -> Float32Array:
        """Return a dense copy of shape (len(columns), len(self))."""
        if not isinstance(self.transposed, np.ndarray):
            return np.asarray(self.transposed[columns][:, self.row_indices].toarray())
        block = np.empty((len(columns), len(self)), np.float32)
        gather_submatrix(self.transposed, np.ascontiguousarray(columns), self.row_indices, block)
        if self.damping:
            block -= self.damping.factors[:, columns].T @ self.damping.scores[:, self.row_indices]
            block *= self.damping.scales[columns, None]
        return block

    def gather_scaled_columns(self, columns: IndexArray, scales: Float32Array) -> Matrix:
        """Return a scaled copy of shape (len(columns), len(self)), sparse if the matrix is."""
        if isinstance(self.transposed, np.ndarray):
            block = self.gather_columns(columns)
            block *= scales[:, None]
            return block
        submatrix = self.transposed[columns][:, self.row_indices]
        submatrix.data *= scales.repeat(np.diff(submatrix.indptr))
        return submatrix

    def split_columns(self, columns: IndexArray) -> list[IndexArray]:
        """Split `columns` into one or more blocks that fit in a CPU cache when gathered."""
        block_size = max(1, _MAX_BLOCK_CELLS // len(self))
        starts = range(0, max(1, len(columns)), block_size)
        return [columns[start : start + block_size] for start in starts]
