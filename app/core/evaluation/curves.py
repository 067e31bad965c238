"""ROC curves, precision-recall curves and the calibration curve."""

from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, Float64Array, IndexArray
from app.core.evaluation.scores import GroundTruth, compute_ranking_scores
from widefold.schemas.metrics import CalibrationPoint, PrecisionRecallCurve, RocCurve

_MAX_THRESHOLDS_PER_AXIS = 200
_MAX_CALIBRATION_BINS = 10
_MIN_ROWS_PER_BIN = 15


class ClassCurves(NamedTuple):
    roc: RocCurve
    precision_recall: PrecisionRecallCurve
    average_precision: float


def compute_class_curves(
    ground_truth: GroundTruth, probabilities: Float32Array, label: int
) -> ClassCurves:
    """Compute the curves of class `label` against the rest, pooled over the repeats."""
    rows = np.flatnonzero(ground_truth.weights)
    scores = compute_ranking_scores(probabilities, label)[:, rows].ravel()
    # One entry per distinct score, from the highest.
    threshold_indices = np.unique(-scores, return_inverse=True)[1]
    weights = np.tile(ground_truth.weights[rows], len(probabilities))
    is_positive = np.tile(ground_truth.labels[rows] == label, len(probabilities))
    true_positives = np.bincount(threshold_indices, weights * is_positive).cumsum()
    false_positives = np.bincount(threshold_indices, weights * ~is_positive).cumsum()
    recalls = true_positives / true_positives[-1]
    fp_rates = false_positives / false_positives[-1]
    precisions = true_positives / (true_positives + false_positives)
    # The axes are subsampled separately, so that neither has a large step.
    recall_steps = _subsample_steps(recalls)
    points = np.union1d(recall_steps, _subsample_steps(fp_rates))
    return ClassCurves(
        RocCurve(
            fp_rate=[0, *_round_rates(fp_rates[points])],
            tp_rate=[0, *_round_rates(recalls[points])],
        ),
        PrecisionRecallCurve(
            recall=_round_rates(recalls[recall_steps]),
            precision=_round_rates(precisions[recall_steps]),
        ),
        average_precision=float(np.diff(recalls, prepend=0) @ precisions),
    )


def compute_calibration_curve(
    ground_truth: GroundTruth, probabilities: Float32Array
) -> list[CalibrationPoint]:
    """Compute accuracy against confidence, in quantile bins of the confidence."""
    rows = np.flatnonzero(ground_truth.weights)
    if not len(rows):
        return []
    confidences = probabilities.max(axis=2)[:, rows].ravel()
    is_correct = (probabilities.argmax(axis=2) == ground_truth.labels)[:, rows].ravel()
    weights = np.tile(ground_truth.weights[rows], len(probabilities))
    n_bins = min(_MAX_CALIBRATION_BINS, max(1, len(rows) // _MIN_ROWS_PER_BIN))
    # Bin by value: splitting equal confidences by row order would create spurious differences.
    edges = np.quantile(confidences, np.arange(1, n_bins) / n_bins)
    bin_indices = edges.searchsorted(confidences)
    bin_masks = (bin_indices == index for index in np.unique(bin_indices))
    return [
        CalibrationPoint(
            confidence=np.average(confidences[mask], weights=weights[mask]),
            accuracy=np.average(is_correct[mask], weights=weights[mask]),
            count=mask.sum(),
        )
        for mask in bin_masks
    ]


def _subsample_steps(rates: Float64Array) -> IndexArray:
    """Return a bounded number of the indices at which `rates` increases, including the last."""
    steps = np.flatnonzero(np.diff(rates, prepend=0))
    return steps[::-1][:: 1 + len(steps) // _MAX_THRESHOLDS_PER_AXIS][::-1]


def _round_rates(rates: Float64Array) -> list[float]:
    return list(rates.round(5).tolist())
