"""Selects the penalty and the scale of the logits by the log loss of held-out rows."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from app.core.data.types import Float64Array, IndexArray, Int32Array
from app.core.estimators.base import TrainingSet
from app.core.estimators.calibration import MIN_CALIBRATION_ROWS, smooth_labels
from app.core.estimators.logistic.predictor import compute_softmax
from app.core.estimators.logistic.solver import Design, ElasticNetSolver
from app.core.numeric.parallel import map_in_threads
from app.core.numeric.splits import split_folds

# Fractions of the smallest penalty that sets every coefficient to 0. That penalty itself is not
# a candidate, so a model always uses some features.
_RELATIVE_PENALTIES = 0.8 * 0.6 ** np.arange(19)
_UNTUNED_PENALTY_COUNT = 5  # for rows that cannot be split into folds
# A lower penalty must reduce the loss by this fraction, divided by the square root of the number
# of test rows. The margin favors shorter equations, and shrinks as the loss gets more precise.
_IMPROVEMENT_MARGIN = 0.2
_MAX_STEPS_WITHOUT_IMPROVEMENT = 2
_FOLD_COUNT = 5
_TARGET_TEST_ROWS = 400  # only as many folds are run as are needed to hold out this many rows
_LOGIT_SCALE_BOUNDS = (0.1, 10)
_MIN_PROBABILITY = 1e-12


class PenaltySelection(NamedTuple):
    penalties: Float64Array  # descending; the last is the selected one
    logit_scale: float


def select_penalty(
    design: Design,
    training: TrainingSet,
    max_penalty: float,
    l1_ratio: float,
    seed: int,
    n_jobs: int | None,
) -> PenaltySelection:
    """Lower the penalty in all inner folds until their log loss stops improving."""
    labels = training.labels
    penalties = max_penalty * _RELATIVE_PENALTIES
    solvers = []
    test_sets: list[IndexArray] = []
    for train, test in split_folds(labels, training.groups, _FOLD_COUNT, seed):
        scored_rows = test[np.isin(labels[test], labels[train])]
        needs_rows = sum(map(len, test_sets)) < _TARGET_TEST_ROWS
        if needs_rows and len(scored_rows) and np.ptp(labels[train]):
            row_weights = training.class_weights[labels]
            row_weights[test] = 0
            solvers.append(ElasticNetSolver(design, labels, row_weights, l1_ratio))
            test_sets.append(scored_rows)
    if not solvers:
        return PenaltySelection(penalties[:_UNTUNED_PENALTY_COUNT], 1.0)
    test_labels = labels[np.concatenate(test_sets)]
    targets = _build_targets(test_labels, training.class_weights)

    def compute_test_logits(penalty: float) -> Float64Array:
        map_in_threads(lambda solver: solver.solve(penalty), solvers, n_jobs)
        pairs = zip(solvers, test_sets, strict=True)
        return np.concatenate([solver.logits.T[test] for solver, test in pairs])

    best_step, best_loss, best_logits = 0, np.inf, np.empty(0)
    for step, penalty in enumerate(penalties.tolist()):
        logits = compute_test_logits(penalty)
        loss = _compute_log_loss(logits, targets)
        if loss < (1 - _IMPROVEMENT_MARGIN / np.sqrt(len(targets))) * best_loss:
            best_step, best_loss, best_logits = step, loss, logits
        elif step - best_step >= _MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
    logit_scale = fit_logit_scale(best_logits, test_labels, training.class_weights)
    return PenaltySelection(penalties[: best_step + 1], logit_scale)


def fit_logit_scale(logits: Float64Array, labels: Int32Array, class_weights: Float64Array) -> float:
    """Return the factor that gives held-out `logits` (rows x classes) the lowest log loss."""
    if len(labels) < MIN_CALIBRATION_ROWS:
        return 1.0
    targets = _build_targets(labels, class_weights)
    result = optimize.minimize_scalar(
        lambda scale: _compute_log_loss(scale * logits, targets), bounds=_LOGIT_SCALE_BOUNDS
    )
    return float(result.x)


def _build_targets(labels: Int32Array, class_weights: Float64Array) -> Float64Array:
    """Smoothing gives separable classes a finite optimum."""
    return smooth_labels(labels, len(class_weights), len(labels)) * class_weights[labels, None]


def _compute_log_loss(logits: Float64Array, targets: Float64Array) -> float:
    return float(-(targets * np.log(compute_softmax(logits) + _MIN_PROBABILITY)).sum())
