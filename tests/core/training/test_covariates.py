from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from app.core.data.types import Annotation
from app.core.evaluation.logistic_fit import LogisticFit
from app.core.training.pipeline import train_model
from tests.core.simulated_data import (
    compute_probabilities,
    make_batch_samples,
    make_plan,
    make_samples,
)


def make_age(samples, effect):
    is_case = np.array(samples.labels) == "B"
    return 60 + 10 * (effect * is_case + np.random.default_rng(5).normal(size=len(is_case)))


def add_covariates(samples, **columns):
    covariates = [
        Annotation(name, "covariate", [str(value) for value in values], name == "age")
        for name, values in columns.items()
    ]
    return replace(samples, annotations=[*samples.annotations, *covariates])


@pytest.mark.parametrize("method", ["srf", "auto"])
def test_independent_measurements_have_a_gain(method):
    samples = make_samples((100, 100), signal=0.9)
    age = make_age(samples, 1)
    metrics = train_model(add_covariates(samples, age=age), make_plan(method)).metrics
    analysis = metrics.covariates
    assert analysis.measurements.auc == metrics.auc
    assert analysis.covariates.auc == pytest.approx(roc_auc_score(samples.labels, age), abs=0.02)
    assert analysis.both.auc > max(analysis.covariates.auc, analysis.measurements.auc)
    assert analysis.gain.auc.value == pytest.approx(analysis.both.auc - analysis.covariates.auc)
    assert 0 < analysis.gain.auc.interval.low < analysis.gain.auc.value


def test_measurements_that_only_reflect_age_have_no_gain():
    samples = make_samples((100, 100), signal=0)
    age = make_age(samples, 1.5)
    samples.values[:, :10] += (age[:, None] - 60) / 10
    analysis = train_model(add_covariates(samples, age=age), make_plan()).metrics.covariates
    assert analysis.measurements.auc > 0.75
    assert analysis.gain.auc.interval.low < 0
    assert abs(analysis.gain.auc.value) < 0.03


def test_nominal_covariate_with_missing_values_and_excluded_class():
    samples = make_samples((30, 30, 30, 30), signal=0)
    wards = [f"ward {label}" if row % 10 else "" for row, label in enumerate(samples.labels)]
    samples = add_covariates(samples, ward=wards, age=[""] * 120)
    model = train_model(samples, make_plan(exclude_classes=["A"], evaluation={"repeats": 2}))
    assert model.card.covariates == ["ward", "age"]
    assert model.metrics.covariates.covariates.accuracy > 0.85
    assert model.metrics.covariates.both.accuracy > 0.85


def test_covariate_cannot_score_from_the_batch():
    samples = make_batch_samples([[85, 15], [15, 85]], signal=0)
    samples = add_covariates(samples, country=samples.batch.values)
    analysis = train_model(samples, make_plan()).metrics.covariates
    assert analysis.covariates.balanced_accuracy == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("counts", [(2, 2), (3, 2, 1)])
def test_smallest_datasets_are_scored(counts):
    samples = make_samples(counts)
    samples = add_covariates(samples, age=make_age(samples, 1))
    plan = make_plan(operating_point={"positive_class": "B", "sensitivity": 0.9})
    interval = train_model(samples, plan).metrics.covariates.gain.accuracy.interval
    assert -1 <= interval.low <= interval.high <= 1


def test_covariates_do_not_change_the_served_model():
    samples = make_samples()
    models = [
        train_model(variant, make_plan())
        for variant in (samples, add_covariates(samples, age=make_age(samples, 2)))
    ]
    np.testing.assert_array_equal(*(compute_probabilities(m, samples.values) for m in models))


def test_logistic_fit_matches_sklearn():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(300, 3)), rng.uniform(0.5, 2, 300)
    labels = (values @ [1, -1, 0.5] + rng.logistic(size=300) > 0.5).astype(np.int32)
    positives = 1 / (1 + np.exp(-values[:, 2]))
    probabilities = np.column_stack([1 - positives, positives])
    fit = LogisticFit.fit(values[:, :2], probabilities, labels, weights, penalty=0)
    expected = LogisticRegression(C=np.inf, tol=1e-8).fit(values, labels, weights)
    assert fit.slope == pytest.approx(expected.coef_[0, 2], abs=1e-3)
    np.testing.assert_allclose(
        fit.predict(values[:, :2], probabilities), expected.predict_proba(values), atol=1e-3
    )
