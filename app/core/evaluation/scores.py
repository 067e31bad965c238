"""Accuracy, balanced accuracy and AUC of held-out predictions.

Arrays named `scores` have the shape (n_repeats, n_rows, n_classes).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from app.core.data.labels import encode_labels
from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array
from app.core.evaluation.batch_balance import compute_batch_weights
from app.core.evaluation.intervals import (
    CROSS_VALIDATION_SIZE_FACTOR,
    compute_effective_size,
    compute_mean_interval,
    compute_proportion_interval,
)
from widefold.schemas.scores import Interval, Intervals, Scores

# By Hanley and McNeil's formula, an AUC has the variance of a balanced accuracy on 3/4 of the rows.
_AUC_SIZE_FACTOR = 0.75


@dataclass(frozen=True)
class GroundTruth:
    """The ids, true labels and groups of the scored rows."""

    ids: list[str]
    classes: list[str]
    labels: Int32Array  # indices into `classes`
    groups: list[str] | None
    is_cross_validated: bool = False
    batches: IndexArray | None = None  # if set, weights make batch and class independent
    fixed_weights: Float64Array | None = None  # replace those weights

    @cached_property
    def weights(self) -> Float64Array:
        """Each row's weight in every score."""
        if self.fixed_weights is not None:
            return self.fixed_weights
        if self.batches is None or not len(self.ids):
            return np.ones(len(self.ids))
        return compute_batch_weights(self.labels, self.batches, len(self.classes))

    @cached_property
    def class_weights(self) -> Float64Array:
        """The total weight of each class."""
        return np.asarray(np.bincount(self.labels, self.weights, len(self.classes)), np.float64)

    @cached_property
    def balanced_weights(self) -> Float64Array:
        """`weights`, scaled to a total of 1 in each class."""
        return self.weights / self.class_weights[self.labels]

    @property
    def size_factor(self) -> float:
        """The number of independent samples that one unit is equivalent to."""
        return CROSS_VALIDATION_SIZE_FACTOR if self.is_cross_validated else 1

    @cached_property
    def unit_indices(self) -> Int32Array:
        """Each row's group index or, without groups, its row index."""
        if self.groups is None:
            return np.arange(len(self.ids), dtype=np.int32)
        return encode_labels(self.groups, sorted(set(self.groups)))

    @cached_property
    def support(self) -> IndexArray:
        """The row count of each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    @cached_property
    def has_roc_curve(self) -> NDArray[np.bool_]:
        """Whether each class has enough units for an ROC curve.

        Cross-validation requires two. A class with one unit is tested only by a model that was
        fitted without that class, and so scores it below all other rows.
        """
        unit_counts = count_class_units(self.labels, self.unit_indices, len(self.classes))
        min_unit_count = 2 if self.is_cross_validated else 1
        return unit_counts >= min_unit_count

    def select_rows(self, rows: IndexArray) -> Self:
        """Return a subset, whose weights are computed from its own rows."""
        indices = rows.tolist()
        return replace(
            self,
            ids=[self.ids[row] for row in indices],
            labels=self.labels[rows],
            groups=None if self.groups is None else [self.groups[row] for row in indices],
            batches=None if self.batches is None else self.batches[rows],
            fixed_weights=None,
        )


def count_class_units(
    labels: Int32Array, unit_indices: NDArray[np.integer], n_classes: int
) -> IndexArray:
    """Count the distinct units in each class."""
    unit_class_pairs = np.unique(unit_indices.astype(np.intp) * n_classes + labels)
    return np.bincount(unit_class_pairs % n_classes, minlength=n_classes)


def compute_scores(ground_truth: GroundTruth, scores: Float32Array) -> Scores:
    row_accuracies = compute_row_accuracies(ground_truth.labels, scores)
    pairwise_aucs = compute_pairwise_aucs(ground_truth, scores)
    return aggregate_scores(ground_truth, row_accuracies, pairwise_aucs)


def aggregate_scores(
    ground_truth: GroundTruth, row_accuracies: Float64Array, pairwise_aucs: Float64Array
) -> Scores:
    """Average the accuracies over rows, and the AUCs over pairs of classes (Hand and Till)."""
    has_curve = ground_truth.has_roc_curve
    pair_mask = np.outer(has_curve, has_curve) & ~np.eye(len(has_curve), dtype=bool)
    return Scores(
        accuracy=np.average(row_accuracies, weights=ground_truth.weights),
        balanced_accuracy=np.average(row_accuracies, weights=ground_truth.balanced_weights),
        auc=pairwise_aucs[pair_mask].mean() if pair_mask.any() else None,
    )


def compute_row_accuracies(labels: Int32Array, scores: Float32Array) -> Float64Array:
    """Compute, for each row, the fraction of repeats that classified it correctly."""
    return np.asarray((scores.argmax(axis=2) == labels).mean(axis=0))


def compute_expected_accuracies(
    labels: Int32Array,
    predictions: IndexArray,
    probabilities: Float32Array,
    is_guess: NDArray[np.bool_],
) -> Float64Array:
    """Compute the row accuracies, if each row of `is_guess` draws a class by its probabilities."""
    row_accuracies = np.asarray((predictions == labels).mean(axis=0))
    row_accuracies[is_guess] = probabilities[:, is_guess, labels[is_guess]].mean(axis=0)
    return row_accuracies


def compute_balanced_accuracy(
    labels: Int32Array, row_accuracies: Float64Array | NDArray[np.bool_]
) -> float:
    return float(np.average(row_accuracies, weights=1 / np.bincount(labels)[labels]))


def compute_accuracy_interval(
    ground_truth: GroundTruth, row_accuracies: Float64Array, weights: Float64Array | None = None
) -> Interval:
    """Compute the interval of the mean of `row_accuracies`, by default with the row weights."""
    if weights is None:
        weights = ground_truth.weights
    return compute_mean_interval(
        row_accuracies, weights, ground_truth.unit_indices, ground_truth.size_factor
    )


def compute_intervals(
    ground_truth: GroundTruth, row_accuracies: Float64Array, auc: float | None
) -> Intervals:
    balanced_weights = ground_truth.balanced_weights
    auc_interval = None
    if auc is not None:
        auc_weights = balanced_weights * ground_truth.has_roc_curve[ground_truth.labels]
        effective_size = compute_effective_size(auc_weights, ground_truth.unit_indices)
        sample_size = _AUC_SIZE_FACTOR * ground_truth.size_factor * effective_size
        auc_interval = compute_proportion_interval(auc, sample_size)
    return Intervals(
        accuracy=compute_accuracy_interval(ground_truth, row_accuracies),
        balanced_accuracy=compute_accuracy_interval(ground_truth, row_accuracies, balanced_weights),
        auc=auc_interval,
    )


def compute_ranking_scores(scores: Float32Array, label: int) -> Float64Array:
    """Compute the scores by which rows are ranked for the ROC curve of class `label`.

    With two classes this is the difference of both probabilities: one that is near 1 loses
    precision, which the other retains.
    """
    class_scores = scores[..., label].astype(np.float64)
    if scores.shape[-1] == 2:
        return class_scores - scores[..., 1 - label]
    return class_scores


def compute_pairwise_aucs(ground_truth: GroundTruth, scores: Float32Array) -> Float64Array:
    """Compute, at [i, j], the probability that a row of class i outscores a row of j for i."""
    labels = ground_truth.labels
    n_classes = len(ground_truth.classes)
    weights = ground_truth.balanced_weights
    auc_sums = np.zeros((n_classes, n_classes))
    for repeat_scores in scores:
        for label in np.flatnonzero(ground_truth.support).tolist():
            ranking_scores = compute_ranking_scores(repeat_scores, label)
            rows = np.flatnonzero(labels == label)
            rows = rows[ranking_scores[rows].argsort()]
            positives = ranking_scores[rows]
            cumulative_weights = np.cumulative_sum(weights[rows], include_initial=True)
            lower = cumulative_weights[positives.searchsorted(ranking_scores, "left")]
            lower_or_tied = cumulative_weights[positives.searchsorted(ranking_scores, "right")]
            higher = 1 - (lower + lower_or_tied) / 2  # a tie counts as half
            auc_sums[label] += np.bincount(labels, higher * weights, n_classes)
    # Rounding removes the error of the sums, which would move an AUC of 1 or 0.5.
    return np.asarray((auc_sums / len(scores)).round(12))
