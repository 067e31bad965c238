"""Scores of one class against the rest.

`prediction_rates` holds, for each row, the fraction of repeats that predict the class.
"""

import numpy as np

from app.core.data.types import Float64Array
from app.core.evaluation.curves import ClassCurves
from app.core.evaluation.scores import GroundTruth, compute_accuracy_interval
from widefold.schemas.metrics import ClassScores, OperatingPointIntervals, OperatingPointScores
from widefold.schemas.operating_point import OperatingPoint
from widefold.schemas.scores import Interval


class _Rate:
    """The weighted mean of `outcomes` among the rows that `membership` selects."""

    def __init__(
        self, ground_truth: GroundTruth, outcomes: Float64Array, membership: Float64Array
    ) -> None:
        self._ground_truth = ground_truth
        self._outcomes = outcomes
        self._weights = ground_truth.weights * membership

    @property
    def value(self) -> float | None:
        if not self._weights.any():
            return None
        return float(np.average(self._outcomes, weights=self._weights))

    @property
    def interval(self) -> Interval | None:
        if not self._weights.any():
            return None
        return compute_accuracy_interval(self._ground_truth, self._outcomes, self._weights)


def compute_class_scores(
    ground_truth: GroundTruth,
    label: int,
    prediction_rates: Float64Array,
    aucs: Float64Array,
    curves: ClassCurves | None,
) -> ClassScores:
    """Score class `label`. `aucs` holds its AUC against each class."""
    rates = _list_rates(ground_truth, label, prediction_rates)
    is_positive = ground_truth.labels == label
    recall = rates["sensitivity"].value
    negative_weights = np.where(np.arange(len(aucs)) == label, 0, ground_truth.class_weights)
    has_roc_area = ground_truth.has_roc_curve[label] and negative_weights.any()
    true_positives = ground_truth.weights @ (prediction_rates * is_positive)
    f_denominator = ground_truth.weights @ (prediction_rates + is_positive)
    return ClassScores(
        support=ground_truth.support[label],
        tp_rate=recall,
        fp_rate=_Rate(ground_truth, prediction_rates, 1.0 - is_positive).value,
        precision=rates["positive_predictive_value"].value,
        recall=recall,
        f_measure=2 * true_positives / f_denominator if f_denominator else None,
        roc_area=np.average(aucs, weights=negative_weights) if has_roc_area else None,
        recall_interval=rates["sensitivity"].interval,
        specificity=rates["specificity"].value,
        negative_predictive_value=rates["negative_predictive_value"].value,
        average_precision=curves.average_precision if curves else None,
    )


def score_operating_point(
    ground_truth: GroundTruth, point: OperatingPoint, prediction_rates_by_class: Float64Array
) -> OperatingPointScores:
    label = ground_truth.classes.index(point.positive_class)
    rates = _list_rates(ground_truth, label, prediction_rates_by_class[label])
    return OperatingPointScores(
        target=point.target,
        positive_class=point.positive_class,
        threshold=point.threshold,
        prevalence=ground_truth.class_weights[label] / ground_truth.class_weights.sum(),
        intervals=OperatingPointIntervals(**{name: rate.interval for name, rate in rates.items()}),
        **{name: rate.value for name, rate in rates.items()},
    )


def _list_rates(
    ground_truth: GroundTruth, label: int, prediction_rates: Float64Array
) -> dict[str, _Rate]:
    positives = (ground_truth.labels == label).astype(np.float64)
    return {
        "sensitivity": _Rate(ground_truth, prediction_rates, positives),
        "specificity": _Rate(ground_truth, 1 - prediction_rates, 1 - positives),
        "positive_predictive_value": _Rate(ground_truth, positives, prediction_rates),
        "negative_predictive_value": _Rate(ground_truth, 1 - positives, 1 - prediction_rates),
    }
