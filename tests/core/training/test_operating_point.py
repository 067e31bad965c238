from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from pydantic import ValidationError

from app.core.artifact.decision_rule import DecisionRule
from app.core.artifact.serialization import load_model, save_model
from app.core.errors import InputError
from app.core.evaluation.cohort import evaluate_cohort
from app.core.evaluation.scores import GroundTruth
from app.core.training.operating_point import fit_decision_rule
from app.core.training.pipeline import train_model
from tests.core.simulated_data import METHODS, get_warning_codes, make_plan, make_samples
from widefold.schemas.operating_point import OperatingPointTarget


def train_for_target(samples, method="srf", positive_class="B", **target):
    plan = make_plan(method, operating_point={"positive_class": positive_class, **target})
    return train_model(samples, plan)


def fit_threshold(negatives, positives, **target):
    scores = np.float32([*negatives, *positives])
    labels = np.repeat(np.int32([0, 1]), [len(negatives), len(positives)])
    ground_truth = GroundTruth([str(row) for row in range(len(labels))], ["A", "B"], labels, None)
    probabilities = np.column_stack([1 - scores, scores])[None]
    target = OperatingPointTarget(positive_class="B", **target)
    return fit_decision_rule(target, ground_truth, probabilities).threshold


@pytest.fixture(scope="module")
def model():
    return train_for_target(make_samples((100, 100), signal=0.7), specificity=0.95)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rate_name", ["specificity", "sensitivity"])
def test_target_holds_in_cross_validation_and_on_new_samples(method, rate_name):
    model = train_for_target(make_samples((100, 100), signal=0.6), method, **{rate_name: 0.9})
    cohort_metrics, _ = evaluate_cohort(model, make_samples((500, 500), signal=0.6, seed=1))
    for metrics in (model.metrics, cohort_metrics):
        point = metrics.operating_point
        assert getattr(point, rate_name) == pytest.approx(0.91, abs=0.06)
        assert point.sensitivity + point.specificity > 1.2


def test_rates_match_the_confusion_matrix_and_the_held_out_labels(model):
    point = model.metrics.operating_point
    [[true_negatives, false_positives], [false_negatives, true_positives]] = (
        model.metrics.confusion_matrix
    )
    assert point.sensitivity == pytest.approx(true_positives / 100)
    assert point.specificity == pytest.approx(true_negatives / 100)
    positive_count = sum(sample.predicted == "B" for sample in model.held_out)
    assert positive_count == true_positives + false_positives
    assert point.positive_predictive_value == pytest.approx(true_positives / positive_count)
    expected_value = true_negatives / (true_negatives + false_negatives)
    assert point.negative_predictive_value == pytest.approx(expected_value)
    assert point.intervals.sensitivity.low < point.sensitivity < point.intervals.sensitivity.high


def test_stored_threshold_decides_the_served_label(model):
    file = BytesIO()
    save_model(model, file)
    file.seek(0)
    loaded = load_model(file)
    result = loaded.predict_table(make_samples((200, 200), signal=0.7, seed=1).values)
    is_positive = result.probabilities[:, 1] >= loaded.card.operating_point.threshold
    assert result.labels == np.where(is_positive, "B", "A").tolist()
    assert (is_positive != (result.probabilities[:, 1] > 0.5)).any()
    assert list(loaded.held_out) == list(model.held_out)


def test_threshold_of_a_fold_does_not_depend_on_its_test_rows(model):
    samples = make_samples((100, 100), signal=0.7)
    test_rows = np.flatnonzero(model.held_out.folds[:, 0] == 1)
    changed_rows, other_rows = test_rows[:10], test_rows[10:]
    samples.values[changed_rows, 3:6] += 5  # negatives that look like positives
    changed_model = train_for_target(samples, specificity=0.95)
    np.testing.assert_array_equal(
        changed_model.held_out.predictions[other_rows], model.held_out.predictions[other_rows]
    )
    assert changed_model.card.operating_point.threshold != model.card.operating_point.threshold


@pytest.mark.parametrize(
    ("target", "threshold", "expected"),
    [({"specificity": 0.9}, 0.05, "A"), ({"sensitivity": 0.9}, 0.95, "B")],
)
def test_reduced_confidence_does_not_cross_the_threshold(target, threshold, expected):
    model = train_for_target(make_samples(signal=4), **target)
    point = model.card.operating_point.model_copy(update={"threshold": threshold})
    model = replace(model, card=model.card.model_copy(update={"operating_point": point}))
    values = make_samples((30, 0) if expected == "A" else (0, 30), signal=4, seed=1).values
    values[:, 20:] += np.random.default_rng(0).normal(0, 1.5, 40)
    result = model.predict_table(values)
    assert result.statuses.count("shifted") > 20
    assert result.labels.count(expected) >= 27


def test_strict_threshold_does_not_hide_a_significant_auc():
    metrics = train_for_target(make_samples((100, 100), signal=0.6), specificity=0.99).metrics
    assert metrics.intervals.balanced_accuracy.low < 0.5 < metrics.intervals.auc.low
    assert get_warning_codes(metrics.warnings) == []


def test_other_classes_compete_below_the_threshold():
    probabilities = np.float32([[0.5, 0.2, 0.3], [0.1, 0.5, 0.4], [0.7, 0.2, 0.1]])
    assert DecisionRule(0, 0.6).predict_labels(probabilities).tolist() == [2, 1, 0]
    assert DecisionRule(2, 0.25).predict_labels(probabilities).tolist() == [2, 2, 0]


@pytest.mark.parametrize(
    ("negatives", "positives", "target", "expected"),
    [
        pytest.param([0.1] * 9, [0.9] * 9, {"specificity": 0.8}, 0.5, id="gap"),
        pytest.param([0.1] * 9, [0.9] * 9, {"sensitivity": 0.8}, 0.5, id="gap_sensitivity"),
        pytest.param(np.arange(1, 10) / 10, [0.82], {"specificity": 0.79}, 0.81, id="eighth_of_9"),
        pytest.param([0.18], np.arange(1, 10) / 10, {"sensitivity": 0.79}, 0.19, id="second_of_9"),
        pytest.param([0.2, 0.6], [0.1], {"specificity": 0.9}, 0.8, id="no_higher_positive"),
    ],
)
def test_threshold_is_between_the_order_statistic_and_the_other_class(
    negatives, positives, target, expected
):
    assert fit_threshold(negatives, positives, **target) == pytest.approx(expected)


def test_threshold_exceeds_negatives_with_probability_one():
    assert fit_threshold([1, 1], [1], specificity=0.9) > 1


def test_target_beyond_the_sample_size_has_a_warning():
    samples = make_samples((30, 30))
    for specificity, expected in ((0.95, []), (0.99, ["operating_point_uncertain"])):
        model = train_for_target(samples, specificity=specificity)
        assert get_warning_codes(model.metrics.warnings) == expected


def test_unknown_positive_class_is_refused():
    with pytest.raises(InputError, match=r"positive_class is 'b'.*'A', 'B'"):
        train_for_target(make_samples(), positive_class="b", specificity=0.9)


@pytest.mark.parametrize(
    "target", [{}, {"specificity": 0.9, "sensitivity": 0.9}, {"specificity": 95}]
)
def test_invalid_target_is_refused(target):
    with pytest.raises(ValidationError, match="specificity"):
        make_plan(operating_point={"positive_class": "B", **target})
