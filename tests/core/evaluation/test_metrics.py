import numpy as np
import pytest
import sklearn.metrics
from scipy import special

from app.core.evaluation.baselines import compute_majority_scores
from app.core.evaluation.metrics import compute_metrics
from app.core.evaluation.scores import GroundTruth
from widefold.schemas.metrics import Baselines


def make_predictions(class_counts):
    """Return labels, and probabilities of shape (n_rows, n_classes) that include ties."""
    rng = np.random.default_rng(1)
    n_classes = len(class_counts)
    labels = np.repeat(np.arange(n_classes), class_counts).astype(np.int32)
    logits = rng.integers(0, 4, (len(labels), n_classes)) + 1.5 * np.eye(n_classes)[labels]
    return labels, special.softmax(logits, axis=1).round(7).astype(np.float32)


def score_predictions(labels, probabilities, n_repeats=1, groups=None):
    ids = [str(row) for row in range(len(labels))]
    classes = list("ABCD"[: probabilities.shape[1]])
    ground_truth = GroundTruth(ids, classes, labels, groups)
    baselines = Baselines(majority=compute_majority_scores(ground_truth, ground_truth.support))
    return compute_metrics(ground_truth, np.stack([probabilities] * n_repeats), baselines)


@pytest.mark.filterwarnings("ignore:The y_prob values")
@pytest.mark.parametrize("class_counts", [(40, 15), (30, 12, 7, 21)])
def test_metrics_match_sklearn(class_counts):
    labels, probabilities = make_predictions(class_counts)
    metrics = score_predictions(labels, probabilities)
    predicted = probabilities.argmax(axis=1)
    auc_scores = probabilities[:, 1] if len(class_counts) == 2 else probabilities
    expected = {
        "accuracy": sklearn.metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(labels, predicted),
        "auc": sklearn.metrics.roc_auc_score(labels, auc_scores, multi_class="ovo"),
        "log_loss": sklearn.metrics.log_loss(labels, probabilities),
    }
    assert metrics.model_dump(include=set(expected)) == pytest.approx(expected, abs=1e-4)
    assert metrics.confusion_matrix == sklearn.metrics.confusion_matrix(labels, predicted).tolist()
    expected_rows = np.transpose(sklearn.metrics.precision_recall_fscore_support(labels, predicted))
    for label, (name, scores) in enumerate(metrics.per_class.items()):
        actual_row = [scores.precision, scores.recall, scores.f_measure, scores.support]
        assert actual_row == pytest.approx(expected_rows[label])
        assert scores.fp_rate == pytest.approx(np.mean(predicted[labels != label] == label))
        expected_area = sklearn.metrics.roc_auc_score(labels == label, probabilities[:, label])
        assert scores.roc_area == pytest.approx(expected_area)
        curve = metrics.roc[name]
        curve_area = sklearn.metrics.auc(curve.fp_rate, curve.tp_rate)
        assert curve_area == pytest.approx(expected_area, abs=1e-4)


def test_binary_roc_areas_agree_when_probability_rounds_to_one():
    positive = np.array([1e-12, 1e-10, 1e-11, 1e-9], np.float32)
    labels = np.array([0, 0, 1, 1], np.int32)
    metrics = score_predictions(labels, np.stack([1 - positive, positive], axis=1))
    assert [scores.roc_area for scores in metrics.per_class.values()] == [0.75, 0.75]


def test_class_without_samples_is_excluded_from_averages():
    labels, probabilities = make_predictions((20, 0, 20))
    metrics = score_predictions(labels, probabilities)
    assert metrics.per_class["B"].recall is None
    assert "B" not in metrics.roc
    expected = np.mean(probabilities.argmax(axis=1) == labels)
    assert metrics.balanced_accuracy == pytest.approx(expected)


def test_intervals_are_invariant_to_repeats_and_replicates():
    labels, probabilities = make_predictions((20, 20))
    expected = score_predictions(labels, probabilities)
    repeated = score_predictions(labels, probabilities, n_repeats=5)
    groups = [str(row) for row in range(40)] * 3
    replicated = score_predictions(
        np.tile(labels, 3), np.tile(probabilities, (3, 1)), groups=groups
    )
    for actual in (repeated, replicated):
        for name, interval in expected.intervals:
            assert dict(getattr(actual.intervals, name)) == pytest.approx(dict(interval))


@pytest.mark.filterwarnings("ignore:The y_prob values")
@pytest.mark.parametrize("class_counts", [(40, 15), (30, 12, 7, 21)])
def test_diagnostic_scores_match_sklearn(class_counts):
    labels, probabilities = make_predictions(class_counts)
    metrics = score_predictions(labels, probabilities, n_repeats=2)
    predicted = probabilities.argmax(axis=1)
    expected_brier_score = sklearn.metrics.brier_score_loss(labels, probabilities)
    assert metrics.brier_score == pytest.approx(expected_brier_score, abs=1e-5)
    for label, (name, scores) in enumerate(metrics.per_class.items()):
        is_positive, class_scores = labels == label, probabilities[:, label]
        assert scores.specificity == pytest.approx(np.mean(predicted[~is_positive] != label))
        expected_value = np.mean(~is_positive[predicted != label])
        assert scores.negative_predictive_value == pytest.approx(expected_value)
        expected_area = sklearn.metrics.average_precision_score(is_positive, class_scores)
        assert scores.average_precision == pytest.approx(expected_area)
        curve = metrics.precision_recall[name]
        curve_area = np.diff(curve.recall, prepend=0) @ curve.precision
        assert curve_area == pytest.approx(expected_area, abs=1e-4)


@pytest.mark.parametrize("factor", [0.5, 1, 3])
def test_calibration_slope_is_the_inverse_of_the_overconfidence(factor):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.2, 5000)
    labels = (rng.random(5000) < special.expit(logits)).astype(np.int32)
    probabilities = special.expit(factor * np.outer(logits, [-1, 1])).astype(np.float32)
    slope = score_predictions(labels, probabilities).calibration_slope
    assert slope == pytest.approx(1 / factor, rel=0.08)


def test_calibration_slope_is_null_if_the_classes_are_separated():
    probabilities = np.float32([[0.9, 0.1], [0.7, 0.3], [0.4, 0.6], [0.2, 0.8]])
    assert score_predictions(np.int32([0, 0, 1, 1]), probabilities).calibration_slope is None
