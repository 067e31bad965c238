from dataclasses import replace

import numpy as np
import pytest

from app.core.errors import InputError
from app.core.evaluation.cohort import evaluate_cohort
from app.core.training.adaptation import adapt_model
from app.core.training.pipeline import train_model
from tests.core.simulated_data import (
    compute_probabilities,
    get_warning_codes,
    make_plan,
    make_samples,
    with_tissue_column,
)
from widefold.schemas.predictions import PredictOptions

SAMPLES = with_tissue_column(make_samples((20, 20, 20), 20, signal=2))
COHORT = with_tissue_column(make_samples((10, 10, 10), 20, signal=2, seed=1))
REFERENCE_ROWS = np.s_[::10]


@pytest.fixture(scope="module")
def model():
    return train_model(SAMPLES, make_plan())


@pytest.fixture(scope="module")
def adapted_model(model):
    return adapt_model(model, "parent", select_rows(COHORT, REFERENCE_ROWS))


def blank_rows(samples, rows):
    values = samples.values.copy()
    values[rows] = np.nan
    return replace(samples, values=values)


def select_rows(samples, rows):
    ids, labels = np.array(samples.ids)[rows].tolist(), np.array(samples.labels)[rows].tolist()
    return replace(samples, values=samples.values[rows], ids=ids, labels=labels)


def test_cohort_metrics_use_cohort_labels(model):
    cohort = with_tissue_column(make_samples((15, 15, 15), 20, signal=1, seed=1))
    metrics, predictions = evaluate_cohort(model, cohort)
    predicted = np.array(model.classes)[compute_probabilities(model, cohort.values).argmax(axis=1)]
    assert [sample.predicted for sample in predictions] == predicted.tolist()
    assert metrics.accuracy == np.mean(predicted == cohort.labels)
    # With half the training signal, some samples lie between the classes.
    assert (metrics.source, get_warning_codes(metrics.warnings)) == ("cohort", ["shifted_samples"])
    lowercase_cohort = replace(cohort, labels=[label.lower() for label in cohort.labels])
    assert evaluate_cohort(model, lowercase_cohort)[0] == metrics


def test_cohort_with_other_classes_warns_or_raises(model):
    cohort = with_tissue_column(make_samples((15, 15, 0, 10), 20, signal=3, seed=1))
    metrics, _ = evaluate_cohort(model, cohort)
    assert {"unknown_classes", "absent_classes"} <= set(get_warning_codes(metrics.warnings))
    assert metrics.accuracy == 30 / 40
    with pytest.raises(InputError, match="use the model's class names"):
        evaluate_cohort(model, replace(cohort, labels=["x", "y"] * 20))


def test_cohort_overlapping_training_data_warns(model):
    renamed = replace(SAMPLES, ids=[f"new{row}" for row in range(60)])
    remeasured = replace(
        SAMPLES, values=with_tissue_column(make_samples((20, 20, 20), 20, seed=1)).values
    )
    for cohort in (renamed, remeasured):
        assert "cohort_overlaps_training" in get_warning_codes(
            evaluate_cohort(model, cohort)[0].warnings
        )


def test_rejected_samples_score_as_random_guesses(model):
    metrics, predictions = evaluate_cohort(model, blank_rows(COHORT, np.s_[::2]))
    answered, _ = evaluate_cohort(model, select_rows(COHORT, np.s_[1::2]))
    assert metrics.status_counts["rejected"] == 15
    assert sum(metrics.status_counts.values()) == metrics.n_samples == 30
    assert metrics.accuracy == pytest.approx((answered.accuracy + 1 / 3) / 2)
    assert metrics.balanced_accuracy == pytest.approx((answered.balanced_accuracy + 1 / 3) / 2)
    assert metrics.auc == pytest.approx(answered.auc / 4 + 3 / 8)
    assert metrics.log_loss == pytest.approx((answered.log_loss + np.log(3)) / 2)
    recalls = [scores.recall for scores in metrics.per_class.values()]
    assert np.mean(recalls) == pytest.approx(metrics.balanced_accuracy)
    assert (metrics.confusion_matrix, metrics.roc) == (answered.confusion_matrix, answered.roc)
    assert metrics.warnings[0].code == "rejected_samples"
    rejected = predictions[0]
    assert (rejected.status, rejected.predicted, rejected.probabilities) == ("rejected", None, None)
    assert rejected.reason.message in metrics.warnings[0].message


def test_cohort_of_rejected_samples_scores_chance(model):
    metrics, _ = evaluate_cohort(model, blank_rows(COHORT, np.s_[:]))
    assert (metrics.accuracy, metrics.auc) == pytest.approx((1 / 3, 0.5))
    assert (np.sum(metrics.confusion_matrix), metrics.roc, metrics.calibration) == (0, {}, [])
    assert {"rejected_samples", "not_above_chance"} <= set(get_warning_codes(metrics.warnings))


def test_forced_samples_are_scored_by_their_predictions(model):
    cohort = blank_rows(COHORT, np.s_[::2])
    metrics, predictions = evaluate_cohort(model, cohort, PredictOptions(force=True))
    assert (metrics.status_counts["rejected"], np.sum(metrics.confusion_matrix)) == (15, 30)
    assert metrics.accuracy == np.mean([sample.predicted == sample.label for sample in predictions])


def test_reference_samples_are_not_scored(adapted_model):
    references = select_rows(COHORT, REFERENCE_ROWS)
    other_samples = select_rows(COHORT, np.delete(np.arange(30), REFERENCE_ROWS))
    expected, _ = evaluate_cohort(adapted_model, other_samples)
    metrics, predictions = evaluate_cohort(adapted_model, COHORT)
    assert metrics.model_dump(exclude={"warnings"}) == expected.model_dump(exclude={"warnings"})
    assert "reference_samples_excluded" in get_warning_codes(metrics.warnings)
    assert "cohort_overlaps_references" not in get_warning_codes(metrics.warnings)
    assert [sample.id for sample in predictions] == other_samples.ids
    with pytest.raises(InputError, match="other samples from the same site"):
        evaluate_cohort(adapted_model, replace(references, ids=["x", "y", "z"]))


def test_remeasured_reference_samples_are_scored_with_warning(adapted_model):
    remeasured = with_tissue_column(make_samples((10, 10, 10), 20, signal=2, seed=2))
    assert "cohort_overlaps_references" not in get_warning_codes(
        evaluate_cohort(adapted_model, remeasured)[0].warnings
    )
    metrics, _ = evaluate_cohort(adapted_model, replace(remeasured, ids=COHORT.ids))
    messages = {warning.code: warning.message for warning in metrics.warnings}
    assert metrics.n_samples == 30
    assert "'s1-0', 's1-10'" in messages["cohort_overlaps_references"]
