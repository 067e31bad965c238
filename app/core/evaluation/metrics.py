"""Builds the metrics and the per-sample predictions of a cross-validation or an external cohort.

Arrays named `probabilities` have the shape (n_repeats, n_rows, n_classes).
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from app.core.artifact.labeled_predictions import LabeledPredictions
from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array
from app.core.evaluation.class_scores import compute_class_scores, score_operating_point
from app.core.evaluation.curves import compute_calibration_curve, compute_class_curves
from app.core.evaluation.probability_scores import (
    compute_brier_score,
    compute_calibration_slope,
    compute_log_loss,
)
from app.core.evaluation.scores import (
    GroundTruth,
    aggregate_scores,
    compute_expected_accuracies,
    compute_intervals,
    compute_pairwise_aucs,
)
from widefold.schemas.base import Notice
from widefold.schemas.metrics import Baselines, Metrics
from widefold.schemas.operating_point import OperatingPoint


def compute_metrics(
    ground_truth: GroundTruth,
    probabilities: Float32Array,
    baselines: Baselines,
    *,
    predictions: IndexArray | None = None,
    is_guess: NDArray[np.bool_] | None = None,
    operating_point: OperatingPoint | None = None,
    warnings: Sequence[Notice] = (),
    extra_fields: Mapping[str, object] | None = None,
) -> Metrics:
    """Score `probabilities` and `predictions`, which default to the most probable classes.

    A row of `is_guess` has no prediction. It gets the expected score of a class drawn by its
    `probabilities`, ties in the AUC, and is omitted from the confusion matrix and the curves.
    `extra_fields` are further fields of `Metrics`.
    """
    labels = ground_truth.labels
    classes = ground_truth.classes
    if predictions is None:
        predictions = probabilities.argmax(axis=2)
    if is_guess is None:
        is_guess = np.zeros(len(labels), np.bool_)
    predicted = ground_truth.select_rows(np.flatnonzero(~is_guess))
    predicted_probabilities = probabilities[:, ~is_guess]
    row_accuracies = compute_expected_accuracies(labels, predictions, probabilities, is_guess)
    pairwise_aucs = _compute_aucs_with_ties(ground_truth, predicted, predicted_probabilities)
    scores = aggregate_scores(ground_truth, row_accuracies, pairwise_aucs)
    curves = {
        name: compute_class_curves(predicted, predicted_probabilities, label)
        for label, name in enumerate(classes)
        if predicted.has_roc_curve[label] and predicted.support[label] < len(predicted.ids)
    }
    prediction_rates = _compute_prediction_rates(predictions, len(classes))
    prediction_rates[:, is_guess] = probabilities[:, is_guess].mean(axis=0).T
    return Metrics(
        **dict(scores),
        log_loss=compute_log_loss(ground_truth, probabilities),
        brier_score=compute_brier_score(ground_truth, probabilities),
        calibration_slope=compute_calibration_slope(predicted, predicted_probabilities),
        source="cross_validation" if ground_truth.is_cross_validated else "cohort",
        n_samples=len(labels),
        n_groups=None if ground_truth.groups is None else len(set(ground_truth.groups)),
        repeats=len(probabilities),
        classes=classes,
        intervals=compute_intervals(ground_truth, row_accuracies, scores.auc),
        confusion_matrix=_count_confusions(predicted, predictions[:, ~is_guess]).tolist(),
        per_class={
            name: compute_class_scores(
                ground_truth, label, prediction_rates[label], pairwise_aucs[label], curves.get(name)
            )
            for label, name in enumerate(classes)
        },
        roc={name: curve.roc for name, curve in curves.items()},
        precision_recall={name: curve.precision_recall for name, curve in curves.items()},
        calibration=compute_calibration_curve(predicted, predicted_probabilities),
        baselines=baselines,
        operating_point=operating_point
        and score_operating_point(ground_truth, operating_point, prediction_rates),
        warnings=list(warnings),
        **(extra_fields or {}),
    )


def build_labeled_predictions(
    ground_truth: GroundTruth,
    probabilities: Float32Array,
    predictions: IndexArray,
    fold_numbers: Int32Array,
    has_threshold: bool,
) -> LabeledPredictions:
    """Average each row's results over the repeats. `fold_numbers` is repeats x rows."""
    mean_probabilities = probabilities.mean(axis=0, dtype=np.float64).astype(np.float32)
    modal_predictions = None
    if has_threshold:
        prediction_rates = _compute_prediction_rates(predictions, len(ground_truth.classes))
        modal_predictions = prediction_rates.argmax(axis=0).astype(np.int32)
    return LabeledPredictions(
        ids=ground_truth.ids,
        groups=ground_truth.groups,
        classes=ground_truth.classes,
        labels=ground_truth.labels,
        probabilities=mean_probabilities,
        misclassified=(predictions != ground_truth.labels).mean(axis=0),
        folds=fold_numbers.T,
        predictions=modal_predictions,
    )


def _compute_aucs_with_ties(
    ground_truth: GroundTruth, predicted: GroundTruth, probabilities: Float32Array
) -> Float64Array:
    """Compute the pairwise AUCs. A pair of rows is a tie unless both are in `predicted`."""
    coverage = predicted.support / np.maximum(ground_truth.support, 1)
    pair_coverage = np.outer(coverage, coverage)
    aucs = compute_pairwise_aucs(predicted, probabilities)
    return np.asarray(pair_coverage * aucs + (1 - pair_coverage) / 2)


def _compute_prediction_rates(predictions: IndexArray, n_classes: int) -> Float64Array:
    """Compute, at [class, row], the fraction of repeats that predict the class for the row."""
    n_repeats, n_rows = predictions.shape
    rates = np.zeros((n_classes, n_rows))
    for repeat_predictions in predictions:
        rates[repeat_predictions, np.arange(n_rows)] += 1
    rates /= n_repeats
    return rates


def _count_confusions(ground_truth: GroundTruth, predictions: IndexArray) -> IndexArray:
    n_classes = len(ground_truth.classes)
    flat_indices = (ground_truth.labels * n_classes + predictions).ravel()
    return np.bincount(flat_indices, minlength=n_classes**2).reshape(n_classes, n_classes)
