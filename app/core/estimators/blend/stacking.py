"""Stacking: member weights fitted to the members' scores on held-out rows."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from app.core.data.types import Float64Array, IndexArray, Int32Array
from app.core.estimators.calibration import smooth_labels
from app.core.numeric.ridge import encode_class_targets

_INVERSE_TEMPERATURES = np.geomspace(2, 40, 20)
_L2_PENALTY = 1  # in nats per unit of squared distance from the prior weights
_MIN_GAIN_STANDARD_ERRORS = 1.5
_MIN_WEIGHT_FRACTION = 0.02


def fit_member_weights(
    scores: Float64Array,
    labels: Int32Array,
    class_weights: Float64Array,
    group_ids: IndexArray,
    prior_weights: Float64Array,
) -> Float64Array:
    """Return non-negative member weights for `scores` of shape (n_rows, n_classes, n_members).

    The loss is the log loss of a softmax. Least squares would prefer a member with large scores
    to a more accurate member with small scores.

    Weights fitted on a few dozen rows generalize worse than fixed weights. They are therefore
    shrunk toward `prior_weights` by the James-Stein rule, with each group as one observation.
    """
    if not len(labels) or not np.ptp(labels):
        return prior_weights
    n_classes = len(class_weights)
    n_groups = group_ids.max() + 1
    _, class_priors = encode_class_targets(labels, class_weights[labels], n_classes)
    row_weights = class_weights[labels, None] * n_groups / len(labels)
    targets = row_weights * smooth_labels(labels, n_classes, n_groups)

    def compute_log_proba(weights: Float64Array, inverse_temperature: float) -> Float64Array:
        logits = inverse_temperature * (scores @ weights + class_priors)
        return np.asarray(log_softmax(logits, axis=1))

    def compute_prior_log_likelihood(inverse_temperature: float) -> float:
        return float(np.vdot(targets, compute_log_proba(prior_weights, inverse_temperature)))

    inverse_temperature = max(_INVERSE_TEMPERATURES, key=compute_prior_log_likelihood)

    def compute_loss_and_gradient(weights: Float64Array) -> tuple[float, Float64Array]:
        log_proba = compute_log_proba(weights, inverse_temperature)
        deviation = weights - prior_weights
        loss = _L2_PENALTY * deviation @ deviation - np.vdot(targets, log_proba)
        residuals = row_weights * np.exp(log_proba) - targets
        gradient = inverse_temperature * np.tensordot(residuals, scores)
        return float(loss), gradient + 2 * _L2_PENALTY * deviation

    bounds = [(0, None)] * len(prior_weights)
    fitted_weights = minimize(compute_loss_and_gradient, prior_weights, jac=True, bounds=bounds).x
    fitted_log_proba = compute_log_proba(fitted_weights, inverse_temperature)
    prior_log_proba = compute_log_proba(prior_weights, inverse_temperature)
    row_gains = (targets * (fitted_log_proba - prior_log_proba)).sum(axis=1)
    group_gains = np.bincount(group_ids, row_gains)
    z_score = group_gains.mean() / (group_gains.std() + 1e-12) * np.sqrt(n_groups)
    fitted_fraction = 1 - (_MIN_GAIN_STANDARD_ERRORS / max(z_score, _MIN_GAIN_STANDARD_ERRORS)) ** 2
    weights = fitted_fraction * fitted_weights + (1 - fitted_fraction) * prior_weights
    return np.where(weights >= _MIN_WEIGHT_FRACTION * weights.sum(), weights, 0)
