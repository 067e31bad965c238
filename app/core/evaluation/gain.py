"""The difference between the scores of two classifiers on the same rows, with its interval."""

from dataclasses import replace

import numpy as np
from scipy import special

from app.core.data.types import Float32Array, Float64Array
from app.core.evaluation.scores import GroundTruth, compute_scores
from widefold.schemas.scores import Estimate, Interval
from widefold.schemas.study_design import Gain

_BOOTSTRAP_DRAWS = 100
_SCORE_NAMES = ("accuracy", "balanced_accuracy", "auc")


def compute_gain(
    ground_truth: GroundTruth, scores: Float32Array, baseline_scores: Float32Array, seed: int
) -> Gain:
    """Compute `scores` minus `baseline_scores`, with intervals from a paired bootstrap.

    The bootstrap is Rubin's: each unit gets a random weight, so no draw lacks a class.
    """

    def compute_differences(unit_weights: Float64Array) -> Float64Array:
        weights = ground_truth.weights * unit_weights[ground_truth.unit_indices]
        weighted = replace(ground_truth, fixed_weights=weights)
        results = [compute_scores(weighted, values) for values in (scores, baseline_scores)]
        table = [[getattr(result, name) for name in _SCORE_NAMES] for result in results]
        return np.asarray(np.subtract(*np.array(table, np.float64)))

    unit_count = ground_truth.unit_indices.max() + 1
    rng = np.random.default_rng(seed)
    draws = [compute_differences(rng.exponential(size=unit_count)) for _ in range(_BOOTSTRAP_DRAWS)]
    standard_errors = np.std(draws, axis=0, ddof=1) / np.sqrt(ground_truth.size_factor)
    margins = special.stdtrit(unit_count - 1, 0.975) * standard_errors
    gains = compute_differences(np.ones(unit_count))
    estimates = [
        None
        if np.isnan(gain)
        else Estimate(
            value=gain, interval=Interval(low=max(gain - margin, -1), high=min(gain + margin, 1))
        )
        for gain, margin in zip(gains, margins, strict=True)
    ]
    return Gain(**dict(zip(_SCORE_NAMES, estimates, strict=True)))
