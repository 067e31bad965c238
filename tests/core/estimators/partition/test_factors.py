import numpy as np
import pytest

from app.core.estimators.partition.factors import MAX_FACTORS, fit_damping
from tests.core.estimators.partition.helpers import (
    fit_classifier,
    make_marker_data,
    make_sparse_counts,
    make_spectra,
    make_training_rows,
)


def test_damping_clips_singular_values_and_restores_unit_variance():
    rng = np.random.default_rng(0)
    values, labels = make_marker_data(120, 2000, 2)
    values += rng.normal(size=(120, 3)) @ rng.normal(size=(3, 2000))
    left, singular_values, right = np.linalg.svd(values.astype(float), full_matrices=False)
    clipped = left * np.minimum(singular_values, singular_values[MAX_FACTORS]) @ right
    expected = clipped / np.sqrt(np.mean(clipped**2, axis=0))
    rows = make_training_rows(values, labels)
    actual = rows.apply_damping(fit_damping(rows, seed=0)).gather_columns(np.arange(2000)).T
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_auto_damping_detects_peak_under_variable_baseline():
    train = make_spectra(60)
    test = make_spectra(300, seed=1)
    model = fit_classifier(*train)
    undamped = fit_classifier(*train, damp_factors=False)
    assert model.resolved_params_.damp_factors is True
    assert model.score(*test) > 0.9
    assert undamped.score(*test) < 0.7
    assert abs(model.feature_facts().informativeness.argmax() - 100) < 12
    refitted = fit_classifier(*train, **model.resolved_params_.model_dump())
    np.testing.assert_array_equal(refitted.predictor_.coefficients, model.predictor_.coefficients)


def test_reliance_includes_features_used_only_by_factors():
    model = fit_classifier(*make_spectra(60), damp_factors=True, max_relevant=10)
    reliance = model.feature_facts().reliance
    assert len(model.predictor_.columns) <= 20
    assert reliance.min() > 0
    assert reliance[model.predictor_.columns].min() > np.median(reliance)


@pytest.mark.parametrize(
    "dataset",
    [make_marker_data(100, 500, 2, shift=0), make_sparse_counts(100)],
    ids=["no_factor", "sparse"],
)
def test_damping_requires_dense_data_with_dominant_factor(dataset):
    assert fit_classifier(*dataset, damp_factors=True).resolved_params_.damp_factors is False


def test_damping_with_duplicated_features():
    values, labels = make_marker_data(260, 2, 2, markers_per_class=1)
    values = np.tile(values, 50)
    model = fit_classifier(values[:60], labels[:60], damp_factors=True)
    assert model.score(values[60:], labels[60:]) > 0.9


def test_damping_does_not_bias_inner_validation():
    values, labels = make_spectra(260)
    for seed in range(3):
        shuffled_labels = np.random.default_rng(seed).permutation(labels[:60])
        model = fit_classifier(values[:60], shuffled_labels, damp_factors=True)
        assert model.predict_proba(values[60:]).max(axis=1).mean() < 0.7
