"""Leave-one-batch-out validation, and the scores of each batch."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from app.core.data.labels import encode_labels
from app.core.data.types import Annotation, Float32Array, IndexArray
from app.core.errors import format_names
from app.core.evaluation.scores import (
    GroundTruth,
    compute_intervals,
    compute_row_accuracies,
    compute_scores,
)
from app.core.numeric.splits import Fold, split_folds
from app.core.training.cross_validation import merge_folds
from app.core.training.fitting import compute_held_out_votes
from app.core.training.labeled_rows import LabeledRows
from app.core.training.plan import Plan
from app.core.training.task_runner import TaskRunner
from widefold.schemas.base import Notice
from widefold.schemas.metrics import Metrics
from widefold.schemas.study_design import BatchAnalysis, BatchScores, LeaveOneBatchOut

_MAX_FOLDS = 10  # more batches are left out several at a time
_MAX_SHARED_FRACTION = 0.2  # of the training rows, which the test rows' groups may remove
_GROUP_FOLDS = 3


class BatchValidator:
    def __init__(self, plan: Plan, data: LabeledRows, name: str, row_batches: list[str]) -> None:
        """`row_batches` has the batch of each row, even if `data` is not adjusted for them."""
        self._plan = plan
        self._data = data
        self._name = name
        self._batch_names = sorted(set(row_batches))
        self._batches = encode_labels(row_batches, self._batch_names).astype(np.intp)
        self._folds = split_batch_folds(data, self._batches, plan.seed)

    @classmethod
    def create(cls, plan: Plan, data: LabeledRows, batch: Annotation | None) -> Self | None:
        """Return None unless the rows of `data` are from at least two batches."""
        if batch is None:
            return None
        row_batches = [batch.values[row] for row in data.row_indices.tolist()]
        return cls(plan, data, batch.name, row_batches) if len(set(row_batches)) > 1 else None

    @property
    def task_count(self) -> int:
        return len(self._folds)

    def evaluate_batches(
        self, ground_truth: GroundTruth, probabilities: Float32Array, runner: TaskRunner
    ) -> BatchAnalysis:
        """`probabilities` are from the job's cross-validation."""
        task = partial(compute_held_out_votes, self._plan, self._data)
        fold_votes = runner.run_tasks("leaving out batches", task, self._folds)
        votes = merge_folds(fold_votes, [test for _, test in self._folds])
        scores = compute_scores(ground_truth, votes)
        row_accuracies = compute_row_accuracies(ground_truth.labels, votes)
        unweighted = replace(ground_truth, batches=None)
        per_batch = []
        for index, name in enumerate(self._batch_names):
            rows = np.flatnonzero(self._batches == index)
            # A class of one unit has an ROC curve here, because other batches train that class.
            batch_truth = replace(unweighted.select_rows(rows), is_cross_validated=False)
            class_counts = Counter(ground_truth.classes[label] for label in batch_truth.labels)
            batch_scores = BatchScores(
                name=name,
                class_counts=dict(sorted(class_counts.items())),
                cross_validation=compute_scores(batch_truth, probabilities[:, rows]),
                left_out=compute_scores(batch_truth, votes[:, rows]),
            )
            per_batch.append(batch_scores)
        return BatchAnalysis(
            name=self._name,
            n_fitted_samples=len(self._data.find_balanced_rows(self._plan.seed)),
            unweighted=compute_scores(unweighted, probabilities),
            leave_one_batch_out=LeaveOneBatchOut(
                **dict(scores),
                intervals=compute_intervals(ground_truth, row_accuracies, scores.auc),
            ),
            per_batch=per_batch,
        )


def check_fitted_sample_count(metrics: Metrics) -> list[Notice]:
    """Return a warning if the final fit omits rows."""
    analysis = metrics.batch
    if analysis is None or analysis.n_fitted_samples == metrics.n_samples:
        return []
    message = (
        f"The class proportions differ between the batches of {format_names([analysis.name])}. So "
        f"that the model does not learn the batch, it was fitted on {analysis.n_fitted_samples:,} "
        f"of the {metrics.n_samples:,} samples, with the same proportions in each batch. If "
        "this is not a batch, upload the dataset with `batch` set to none."
    )
    return [Notice(code="batch_balanced", message=message)]


def split_batch_folds(data: LabeledRows, batches: IndexArray, seed: int) -> list[Fold]:
    """Return folds whose training rows share neither a batch nor a group with the test rows."""
    folds = split_folds(data.labels, batches, _MAX_FOLDS, seed)
    groups = data.groups
    if groups is None:
        return folds
    group_folds = []
    for train, test in folds:
        test_parts = [test]
        # If most subjects are in every batch, testing them all at once leaves none for training.
        if np.isin(groups[train], groups[test]).mean() > _MAX_SHARED_FRACTION:
            parts = split_folds(data.labels[test], groups[test], _GROUP_FOLDS, seed)
            test_parts = [test[part] for _, part in parts] or test_parts
        group_folds += [(train[~np.isin(groups[train], groups[part])], part) for part in test_parts]
    return group_folds
