"""The training data of one fit: a lazy selection of rows, with their labels and groups."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from app.core.data.types import (
    Float32Array,
    Float64Array,
    IndexArray,
    Int32Array,
    Matrix,
    to_dense,
)
from app.core.evaluation.batch_balance import select_balanced_rows
from app.core.numeric.parallel import split_into_blocks
from app.core.numeric.splits import Fold, split_folds
from app.core.preprocessing.normalization.depth import equalize_depths
from app.core.preprocessing.normalization.fitting import select_sample_rows
from app.core.preprocessing.normalization.normalizer import Normalizer
from app.core.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True)
class LabeledRows:
    """Labeled rows of `values`. Selecting rows copies no values until `to_matrix` is called."""

    values: Matrix
    nominal_columns: list[int]
    row_indices: IndexArray  # into `values`, ascending
    labels: Int32Array
    groups: IndexArray | None
    n_classes: int
    batches: IndexArray | None = None  # None if there are none, or if they determine the class
    normalizer: Normalizer = field(default_factory=Normalizer.create)

    @property
    def n_rows(self) -> int:
        return len(self.row_indices)

    @property
    def n_columns(self) -> int:
        return int(self.values.shape[1])

    @property
    def has_one_class(self) -> bool:
        return bool((self.labels == self.labels[:1]).all())

    def select_rows(self, indices: IndexArray) -> Self:
        """Return a subset. `indices` refer to the rows of this object, not of `values`."""
        return replace(
            self,
            row_indices=self.row_indices[indices],
            labels=self.labels[indices],
            groups=None if self.groups is None else self.groups[indices],
            batches=None if self.batches is None else self.batches[indices],
        )

    def find_balanced_rows(self, seed: int) -> IndexArray:
        """Return the rows to fit on: a subset in which batch and class are independent."""
        if self.batches is None:
            return np.arange(self.n_rows)
        return select_balanced_rows(self.labels, self.batches, self.n_classes, seed)

    def split_folds(self, n_folds: int, seed: int) -> list[Fold]:
        """Stratify by class, and also by batch unless groups constrain the folds."""
        if self.batches is None or self.groups is not None:
            return split_folds(self.labels, self.groups, n_folds, seed)
        return split_folds(
            self.labels * (self.batches.max() + 1) + self.batches, None, n_folds, seed
        )

    def select_columns(self, columns: IndexArray) -> Self:
        """Return a copy that has only `columns`, not normalized."""
        return replace(
            self,
            values=self.values[self.row_indices[:, None], columns],
            nominal_columns=np.flatnonzero(np.isin(columns, self.nominal_columns)).tolist(),
            row_indices=np.arange(self.n_rows),
            normalizer=Normalizer.create(),
        )

    def normalize(self, normalizer: Normalizer) -> Self:
        return replace(self, normalizer=normalizer)

    def equalize_depths(self, seed: int, log_base: float | None) -> Self:
        """Return rows of counts in which every class has the same distribution of depth."""
        values = self.to_raw_matrix()
        thinned = equalize_depths(values, self.labels, self.nominal_columns, seed, log_base)
        if thinned is values:
            return self
        return replace(self, values=thinned, row_indices=np.arange(self.n_rows))

    def equalize_batch_depths(self, seed: int, log_base: float | None) -> Self:
        """Equalize within each batch. Across batches, it would make the classes differ in each."""
        assert self.batches is not None
        row_sets = [np.flatnonzero(self.batches == batch) for batch in np.unique(self.batches)]
        parts: list[Any] = [
            self.select_rows(rows).equalize_depths(seed, log_base).to_raw_matrix()
            for rows in row_sets
        ]
        stack: Any = np.vstack if isinstance(self.values, np.ndarray) else sparse.vstack
        values = stack(parts)[np.concatenate(row_sets).argsort()]
        return replace(self, values=values, row_indices=np.arange(self.n_rows))

    def compute_class_priors(self) -> Float32Array:
        class_counts = np.bincount(self.labels, minlength=self.n_classes)
        return np.asarray(class_counts / max(class_counts.sum(), 1), np.float32)

    def compute_row_weights(self, balanced: bool) -> Float64Array:
        if balanced:
            return 1 / np.bincount(self.labels)[self.labels]
        return np.ones(self.n_rows)

    def to_raw_matrix(self) -> Matrix:
        if self.n_rows == self.values.shape[0]:
            return self.values
        return self.values[self.row_indices]

    def sample_raw_rows(self) -> Matrix:
        """Return the rows that a normalizer is fitted on, without copying the others."""
        return self.values[self.row_indices[select_sample_rows(self.n_rows, self.n_columns)]]

    def to_matrix(self) -> Matrix:
        """Return the normalized rows."""
        if self.normalizer.method == "none":
            return self.to_raw_matrix()
        return self._transform_rows(self.normalizer.transform, self.n_columns)

    def to_prepared_matrix(self, preprocessor: Preprocessor) -> Matrix:
        """Return `preprocessor.transform(to_matrix())`."""
        return self._transform_rows(
            lambda rows: preprocessor.transform(self.normalizer.transform(rows)),
            len(preprocessor.source),
        )

    def _transform_rows(self, transform: Callable[[Matrix], Matrix], n_columns: int) -> Matrix:
        """Transform dense rows in blocks, so that the result is the only full copy."""
        if not isinstance(self.values, np.ndarray):
            return transform(self.values[self.row_indices])
        result = np.empty((self.n_rows, n_columns), np.float32)
        for block in split_into_blocks(self.n_columns, self.n_rows):
            result[block] = to_dense(transform(self.values[self.row_indices[block]]))
        return result
