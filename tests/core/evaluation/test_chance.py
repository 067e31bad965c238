from dataclasses import replace

import numpy as np
import pytest

from app.core.evaluation.baselines import compute_majority_scores
from app.core.evaluation.chance import (
    add_chance_warning,
    get_chance_scores,
    is_above_chance,
    is_accuracy_above_chance,
)
from app.core.evaluation.cohort import evaluate_cohort
from app.core.evaluation.metrics import compute_metrics
from app.core.evaluation.scores import GroundTruth
from app.core.training.pipeline import train_model
from tests.core.simulated_data import get_warning_codes, make_plan, make_samples
from widefold.schemas.metrics import Baselines


def make_metrics(confusion_matrix, train_class_counts=(1, 1)):
    """Return the metrics of a cohort with this confusion matrix of two classes."""
    labels = np.repeat(np.int32([0, 0, 1, 1]), np.ravel(confusion_matrix))
    predicted = np.repeat([0, 1, 0, 1], np.ravel(confusion_matrix))
    ground_truth = GroundTruth([str(row) for row in range(len(labels))], ["A", "B"], labels, None)
    baselines = Baselines(majority=compute_majority_scores(ground_truth, train_class_counts))
    return compute_metrics(ground_truth, np.eye(2, dtype=np.float32)[predicted][None], baselines)


@pytest.mark.parametrize("train_class_counts", [(90, 10), (10, 90)])
@pytest.mark.parametrize("row_count", [1, 1000])
def test_one_class_is_never_above_chance(row_count, train_class_counts):
    metrics = make_metrics([[row_count, 0], [0, 0]], train_class_counts)
    assert metrics.accuracy == 1
    assert not is_accuracy_above_chance(metrics)
    assert not is_above_chance(metrics)
    [warning] = add_chance_warning(metrics).warnings
    assert warning.code == "not_above_chance"
    assert "one class" in warning.message


def test_one_class_cohort_gets_chance_warning():
    model = train_model(make_samples(signal=4), make_plan())
    cohort = make_samples((0, 100), signal=4, seed=1)
    metrics, _ = evaluate_cohort(model, cohort)
    assert metrics.accuracy == 1
    assert metrics.status_counts["ok"] >= 95  # the sample checks have a few false positives
    warning_codes = set(get_warning_codes(metrics.warnings)) - {"shifted_samples"}
    assert warning_codes == {"absent_classes", "not_above_chance"}
    mislabeled_metrics, _ = evaluate_cohort(model, replace(cohort, labels=["A"] * 100))
    assert "not_above_chance" in get_warning_codes(mislabeled_metrics.warnings)


@pytest.mark.parametrize(
    ("confusion_matrix", "expected"),
    [
        pytest.param([[45, 5], [5, 45]], True, id="accurate"),
        pytest.param([[144, 36], [4, 16]], True, id="only_balanced_accuracy"),
        pytest.param([[27, 23], [23, 27]], False, id="near_chance"),
        pytest.param([[2, 0], [0, 2]], False, id="too_few_samples"),
        pytest.param([[90, 0], [10, 0]], False, id="constant_prediction"),
    ],
)
def test_chance_warning_matches_is_above_chance(confusion_matrix, expected):
    metrics = make_metrics(confusion_matrix)
    assert is_above_chance(metrics) == expected
    assert get_warning_codes(add_chance_warning(metrics).warnings) == (
        [] if expected else ["not_above_chance"]
    )


def test_chance_accuracy_uses_cohort_majority():
    metrics = make_metrics([[80, 0], [20, 0]], train_class_counts=(10, 90))
    assert metrics.baselines.majority.accuracy == 0.2
    assert get_chance_scores(metrics).accuracy == 0.8
    assert not is_above_chance(metrics)
