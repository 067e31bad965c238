"""Held-out votes within each outer fold's training rows, to fit what depends on such votes."""

from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, IndexArray
from app.core.estimators.calibration import MIN_CALIBRATION_ROWS
from app.core.numeric.splits import Fold
from app.core.training.fitting import compute_held_out_votes
from app.core.training.labeled_rows import LabeledRows
from app.core.training.plan import Plan
from app.core.training.task_runner import TaskRunner

_MAX_BLOCKS = 5
_MIN_POOLED_FOLDS = 4
_UNPOOLED_INNER_FOLDS = 3
_TARGET_HELD_OUT_ROWS = 300  # inner folds beyond this many test rows are skipped
_MAX_ESTIMATORS = 100


class HeldOutVotes(NamedTuple):
    row_indices: IndexArray
    votes: Float32Array


class InnerValidator:
    def __init__(
        self,
        plan: Plan,
        data: LabeledRows,
        folds_by_repeat: list[list[Fold]],
        is_calibration_only: bool,
    ) -> None:
        """Calibration has two parameters, so it alone needs fewer rows and estimators."""
        if is_calibration_only:
            params = plan.params.limit_estimator_count(_MAX_ESTIMATORS)
            plan = plan.model_copy(update={"params": params})
        self._plan = plan
        self._data = data
        self._inner_folds = [
            _split_inner_folds(data, outer_folds, fold_index, plan.seed, is_calibration_only)
            for outer_folds in folds_by_repeat
            for fold_index in range(len(outer_folds))
        ]
        # Inner folds with the same training rows need only one fit.
        self._train_sets = {
            train.tobytes(): train for folds in self._inner_folds for train, _ in folds
        }

    @property
    def task_count(self) -> int:
        return len(self._train_sets)

    def predict_inner_folds(self, runner: TaskRunner) -> list[HeldOutVotes]:
        """Return the inner folds' votes for each outer fold."""
        train_sets = list(self._train_sets.values())
        results = runner.run_tasks("calibrating", self._predict_remaining_rows, train_sets)
        votes_by_train_set = dict(zip(self._train_sets, results, strict=True))
        return [self._collect_votes(folds, votes_by_train_set) for folds in self._inner_folds]

    def _predict_remaining_rows(self, train: IndexArray, n_jobs: int | None) -> HeldOutVotes:
        test = np.setdiff1d(np.arange(self._data.n_rows), train, assume_unique=True)
        votes = compute_held_out_votes(self._plan, self._data, (train, test), n_jobs)
        return HeldOutVotes(test, votes)

    def _collect_votes(
        self, inner_folds: list[Fold], votes_by_train_set: dict[bytes, HeldOutVotes]
    ) -> HeldOutVotes:
        # The empty first elements allow for a training set with no inner fold.
        test_rows = [np.empty(0, np.intp)]
        test_votes = [np.empty((0, self._data.n_classes), np.float32)]
        for train, test in inner_folds:
            row_indices, votes = votes_by_train_set[train.tobytes()]
            test_rows.append(test)
            test_votes.append(votes[row_indices.searchsorted(test)])
        return HeldOutVotes(np.concatenate(test_rows), np.concatenate(test_votes))


def _split_inner_folds(
    data: LabeledRows,
    outer_folds: list[Fold],
    fold_index: int,
    seed: int,
    is_calibration_only: bool,
) -> list[Fold]:
    """Return folds within the training rows of `outer_folds[fold_index]`.

    The outer test sets are pooled into at most `_MAX_BLOCKS` blocks. A fit that excludes two
    blocks has seen the test rows of neither, so it serves as an inner fit for the outer folds of
    both. That halves the number of fits.
    """
    outer_train, _ = outer_folds[fold_index]
    if is_calibration_only and len(outer_train) < MIN_CALIBRATION_ROWS:
        return []
    if len(outer_folds) < _MIN_POOLED_FOLDS:
        folds = data.select_rows(outer_train).split_folds(_UNPOOLED_INNER_FOLDS, seed)
        return [(outer_train[train], outer_train[test]) for train, test in folds]
    n_blocks = min(_MAX_BLOCKS, len(outer_folds))
    row_blocks = np.empty(data.n_rows, np.intp)
    for index, (_, test) in enumerate(outer_folds):
        row_blocks[test] = index % n_blocks
    outer_block = fold_index % n_blocks
    # Blocks i and j list each other at the same position, (i + j) % n_blocks, so truncating the
    # lists preserves most of the shared fits.
    block_order = (np.arange(n_blocks) - outer_block) % n_blocks
    inner_blocks = [block for block in block_order if block != outer_block]
    if is_calibration_only:
        del inner_blocks[1 + _TARGET_HELD_OUT_ROWS * n_blocks // data.n_rows :]
    return [
        (
            np.flatnonzero((row_blocks != outer_block) & (row_blocks != inner_block)),
            np.flatnonzero(row_blocks == inner_block),
        )
        for inner_block in inner_blocks
    ]
