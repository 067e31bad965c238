"""Chooses the threshold that gives a target specificity or sensitivity on held-out rows."""

import math

import numpy as np
from numpy.typing import NDArray

from app.core.artifact.decision_rule import DecisionRule
from app.core.data.types import Float32Array, Float64Array, IndexArray
from app.core.evaluation.intervals import compute_effective_size
from app.core.evaluation.scores import GroundTruth
from app.core.training.cross_validation import CrossValidationResult, merge_folds
from widefold.schemas.base import Notice
from widefold.schemas.operating_point import OperatingPointTarget


def fit_decision_rule(
    target: OperatingPointTarget, ground_truth: GroundTruth, probabilities: Float32Array
) -> DecisionRule:
    """Fit on held-out `probabilities` of the shape (n_repeats, n_rows, n_classes)."""
    label = ground_truth.classes.index(target.positive_class)
    is_controlled = _find_controlled_rows(target, ground_truth)
    weights = ground_truth.weights * is_controlled
    if not weights.any():
        return DecisionRule(label)
    # Of n rows, the k-th smallest exceeds a new row with the probability k / (n + 1).
    row_count = compute_effective_size(weights, ground_truth.unit_indices)
    level = min(1, target.rate * (1 + 1 / row_count))
    # The sign makes the controlled rows those that must be below the threshold.
    sign = 1 if target.specificity else -1
    scores = sign * probabilities[..., label].astype(np.float64)
    limit = _compute_quantile(scores, weights, level)
    # Up to the next row of the other side, a stricter threshold costs nothing on these rows.
    other_scores = scores[:, ~is_controlled]
    bound = 1 if target.specificity else 0
    next_score = other_scores[other_scores > limit].min(initial=bound)
    threshold = sign * (limit + next_score) / 2
    if target.specificity and threshold == limit:  # negatives have the probability 1
        threshold = np.nextafter(limit, 2)
    return DecisionRule(label, abs(float(threshold)))


def predict_test_rows(
    target: OperatingPointTarget | None, ground_truth: GroundTruth, cv_result: CrossValidationResult
) -> IndexArray:
    """Return the labels, repeats x rows, with each fold's threshold from its own training rows."""
    if target is None:
        return np.asarray(cv_result.probabilities.argmax(axis=2))
    predictions = []
    for fold in cv_result.folds:
        inner_truth = ground_truth.select_rows(fold.inner_rows)
        rule = fit_decision_rule(target, inner_truth, fold.inner_probabilities[None])
        predictions.append(rule.predict_labels(fold.probabilities))
    return merge_folds(predictions, [fold.test for fold in cv_result.folds])


def check_target_support(
    target: OperatingPointTarget | None, ground_truth: GroundTruth
) -> list[Notice]:
    """Warn if too few rows determine the threshold for the target to hold on new samples."""
    if target is None:
        return []
    weights = ground_truth.weights * _find_controlled_rows(target, ground_truth)
    row_count = compute_effective_size(weights, ground_truth.unit_indices)
    required_count = math.ceil(round(target.rate / (1 - target.rate), 6))
    if row_count > required_count - 0.5:
        return []
    side = "negative" if target.specificity else "positive"
    message = (
        f"A {target.rate_name} of {target.rate:g} requires at least {required_count:,} independent "
        f"{side} samples, but the dataset has {row_count:,.0f}. The threshold classifies all of "
        f"them correctly, which gives an expected {target.rate_name} of about "
        f"{row_count / (row_count + 1):.3g}. Add samples or lower the target."
    )
    return [Notice(code="operating_point_uncertain", message=message)]


def _find_controlled_rows(
    target: OperatingPointTarget, ground_truth: GroundTruth
) -> NDArray[np.bool_]:
    """Find the rows whose error rate `target` limits: the negatives, for a specificity."""
    is_positive = ground_truth.labels == ground_truth.classes.index(target.positive_class)
    return np.asarray(~is_positive if target.specificity else is_positive)


def _compute_quantile(scores: Float64Array, weights: Float64Array, level: float) -> float:
    rows = np.flatnonzero(weights)
    tiled_weights = np.tile(weights[rows], len(scores))
    return float(
        np.quantile(scores[:, rows].ravel(), level, weights=tiled_weights, method="inverted_cdf")
    )
