"""Scores of the probabilities themselves: log loss, Brier score and calibration slope.

Arrays named `probabilities` have the shape (n_repeats, n_rows, n_classes).
"""

import numpy as np

from app.core.data.types import Float32Array, Float64Array
from app.core.evaluation.logistic_fit import LogisticFit
from app.core.evaluation.scores import GroundTruth

_MIN_PROBABILITY = float(np.finfo(np.float32).eps)


def compute_log_loss(ground_truth: GroundTruth, probabilities: Float32Array) -> float:
    losses = -np.log(_take_true_class(ground_truth, probabilities).clip(_MIN_PROBABILITY, 1))
    # The addition converts -0.0 to 0.0.
    return float(np.average(losses.mean(axis=0), weights=ground_truth.weights)) + 0.0


def compute_brier_score(ground_truth: GroundTruth, probabilities: Float32Array) -> float:
    """Sum the squared errors over the classes. With two classes, only one is counted."""
    squared_norms = np.einsum("rsc,rsc->rs", probabilities, probabilities, dtype=np.float64)
    errors = (squared_norms - 2 * _take_true_class(ground_truth, probabilities) + 1).clip(0)
    score = float(np.average(errors.mean(axis=0), weights=ground_truth.weights))
    return score / 2 if probabilities.shape[2] == 2 else score


def compute_calibration_slope(
    ground_truth: GroundTruth, probabilities: Float32Array
) -> float | None:
    """Regress the outcome on the logit of its probability; return None if no finite slope exists.

    With more than two classes, the outcome is whether the most probable class is correct.
    """
    n_repeats, _, n_classes = probabilities.shape
    if n_classes == 2:
        outcomes = np.tile(ground_truth.labels, n_repeats)
        pairs = probabilities.reshape(-1, 2)
    else:
        outcomes = (probabilities.argmax(axis=2) == ground_truth.labels).ravel().astype(np.int32)
        confidences = probabilities.max(axis=2).ravel()
        pairs = np.column_stack([1 - confidences, confidences])
    weights = np.tile(ground_truth.weights, n_repeats)
    negatives, positives = (pairs[(outcomes == value) & (weights > 0), 1] for value in (0, 1))
    if not (
        negatives.max(initial=0) > positives.min(initial=1)
        and positives.max(initial=0) > negatives.min(initial=1)
    ):
        return None
    no_covariates = np.empty((len(pairs), 0), np.float32)
    return LogisticFit.fit(no_covariates, pairs, outcomes, weights, penalty=0).slope


def _take_true_class(ground_truth: GroundTruth, probabilities: Float32Array) -> Float64Array:
    labels = ground_truth.labels
    return probabilities[:, np.arange(len(labels)), labels].astype(np.float64)
