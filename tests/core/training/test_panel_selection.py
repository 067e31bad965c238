"""Panels on data with planted redundancy, and on every kind of input."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from app.core.training.fitting import fit_plan
from app.core.training.pipeline import build_training_data
from app.core.training.plan import Plan
from tests.core.assay_data import (
    make_counts,
    make_intensities,
    make_labels,
    make_log_values,
    make_spectra,
    to_samples,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(200)


def fit_panel_plan(samples, panel_size, normalization="none", n_jobs=1, method="srf", **params):
    params = ({"n_estimators": 40} if method == "srf" else {}) | params
    params["max_features"] = panel_size
    plan = Plan(method=method, params=params, normalization=normalization)
    return fit_plan(plan, build_training_data(samples, plan)[0], n_jobs)


def compute_test_accuracy(fitted_plan, values, labels=LABELS):
    return np.mean(fitted_plan.predict_votes(values.astype(np.float32)).argmax(axis=1) == labels)


def make_redundant_blocks(block_sizes, seed=0):
    """Return blocks of near copies, then 300 noise columns. Earlier blocks have larger effects."""
    rng = np.random.default_rng(seed)
    effects = np.linspace(2, 1.2, len(block_sizes))
    signals = rng.normal(size=(len(LABELS), len(effects))) + np.outer(LABELS, effects)
    copies = signals.repeat(block_sizes, axis=1)
    copies += rng.normal(0, 0.1, copies.shape)
    return np.hstack([copies, rng.normal(size=(len(LABELS), 300))])


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "rpe"}, {"method": "auto"}, {"preset": "paper"}, {"log_transform": True}],
    ids=str,
)
def test_panel_has_one_column_of_each_redundant_block(options):
    fitted_plan = fit_panel_plan(to_samples(make_redundant_blocks([20] * 4), LABELS), 4, **options)
    assert (fitted_plan.panel // 20).tolist() == [0, 1, 2, 3]
    assert compute_test_accuracy(fitted_plan, make_redundant_blocks([20] * 4, seed=1)) >= 0.88


def test_large_block_does_not_hide_the_others():
    fitted_plan = fit_panel_plan(to_samples(make_redundant_blocks([3000, 30]), LABELS), 2)
    assert np.digitize(fitted_plan.panel, [3000, 3030]).tolist() == [0, 1]


def test_panel_includes_a_column_that_only_cancels_noise():
    values = np.random.default_rng(0).normal(size=(len(LABELS), 100))
    values[:, 0] = values[:, 1] + 0.2 * values[:, 0] + LABELS
    assert fit_panel_plan(to_samples(values, LABELS), 2).panel.tolist() == [0, 1]


def test_panel_includes_a_column_that_differs_only_in_spread():
    values = np.random.default_rng(0).normal(size=(len(LABELS), 300))
    values[:, 0] += 2 * LABELS
    values[:, 1] *= 1 + 4 * LABELS
    assert fit_panel_plan(to_samples(values, LABELS), 2).panel.tolist() == [0, 1]


def test_panel_covers_classes_with_weaker_markers():
    labels = make_labels(200, 4)
    values = np.random.default_rng(0).normal(size=(200, 100))
    values[:, :30] += np.repeat([8, 4, 3], 10) * (np.arange(30) // 10 == labels[:, None])
    assert (fit_panel_plan(to_samples(values, labels), 3).panel // 10).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("class_weight", "expected"), [(None, 0), ("balanced", 1)])
def test_class_weight_decides_between_markers(class_weight, expected):
    labels = np.repeat([0, 1, 2], [300, 300, 20])
    values = np.random.default_rng(0).normal(size=(len(labels), 20))
    values[:, 0] += np.array([-1.5, 1.5, 0])[labels]
    values[:, 1] += 8 * (labels == 2)
    fitted_plan = fit_panel_plan(to_samples(values, labels), 1, class_weight=class_weight)
    assert fitted_plan.panel.tolist() == [expected]


def test_rare_class_is_retained_when_rows_are_sampled():
    labels = np.repeat([0, 1, 2], [6000, 6000, 3])
    values = np.random.default_rng(0).normal(size=(len(labels), 20))
    values[:, :5] += 4 * (labels == 1)[:, None]
    values[:, 5] += 8 * (labels == 2)
    assert 5 in fit_panel_plan(to_samples(values, labels), 2, class_weight="balanced").panel


@pytest.mark.parametrize("panel_size", [2, 5, 10])
def test_markers_that_all_rise_get_a_reference(panel_size):
    """Normalization among such markers alone would cancel their signal."""

    def make_values(seed):
        values = make_intensities(LABELS, seed=seed, effect=0)
        values[:, :30] *= 1 + 7 * LABELS[:, None]
        return values * np.random.default_rng(seed).lognormal(0, 1, (len(LABELS), 1))

    fitted_plan = fit_panel_plan(to_samples(make_values(0), LABELS), panel_size, "log")
    assert compute_test_accuracy(fitted_plan, make_values(1)) >= 0.93


def test_panel_of_a_spectrum_cancels_its_baseline():
    fitted_plan = fit_panel_plan(to_samples(make_spectra(LABELS), LABELS), 5, "auto")
    assert fitted_plan.full.train.normalizer.method == "derivative"
    assert compute_test_accuracy(fitted_plan, make_spectra(LABELS, seed=1)) >= 0.95


@pytest.mark.parametrize(
    ("make_values", "normalization", "panel_size", "expected"),
    [
        (make_counts, "auto", 1, "none"),
        (make_counts, "auto", 2, "log"),
        (make_log_values, "auto", 4, "none"),
        (make_log_values, "auto", 5, "log"),
        (make_spectra, "auto", 50, "snv"),
        (make_spectra, "derivative", 3, "snv"),
        (make_log_values, "rank", 2, "none"),
        (make_log_values, "rank", 3, "rank"),
    ],
)
def test_normalization_depends_on_the_panel_size(make_values, normalization, panel_size, expected):
    fitted_plan = fit_panel_plan(to_samples(make_values(LABELS), LABELS), panel_size, normalization)
    assert fitted_plan.final.train.normalizer.method == expected


@pytest.mark.parametrize("normalization", ["none", "log"])
def test_nominal_column_counts_once(normalization):
    labels = make_labels(200, 4)
    values = make_intensities(labels, effect=0)
    values[:, 0] = labels.clip(max=2)
    values[:, 1] *= 1 + 15 * (labels == 3)
    fitted_plan = fit_panel_plan(to_samples(values, labels, nominal=[0]), 3, normalization)
    assert fitted_plan.panel[:2].tolist() == [0, 1]
    assert len(fitted_plan.panel) == 3
    assert compute_test_accuracy(fitted_plan, values, labels) >= 0.95


def test_missing_values_are_imputed_or_informative():
    values = make_redundant_blocks([20, 20])
    values[np.random.default_rng(1).random(values.shape) < 0.02] = np.nan
    values[LABELS == 1, 100] = np.nan
    assert 100 in fit_panel_plan(to_samples(values, LABELS), 3).panel


@pytest.mark.parametrize("panel_size", [10, 300])
def test_panel_does_not_depend_on_storage_or_thread_count(panel_size):
    counts = make_counts(LABELS, 1500, effect=2.5, mean_count=0.2)
    samples = to_samples(counts, LABELS)
    expected = fit_panel_plan(samples, panel_size, "auto").panel
    assert len(set(expected)) == panel_size
    sparse_samples = replace(samples, values=sparse.csr_array(counts))
    actual = fit_panel_plan(sparse_samples, panel_size, "auto", n_jobs=2).panel
    np.testing.assert_array_equal(actual, expected)


def test_constant_columns_are_selected_last():
    values = np.zeros((len(LABELS), 20))
    values[:, 17:] = make_redundant_blocks([3])[:, :3]
    assert fit_panel_plan(to_samples(values, LABELS), 5).panel.tolist() == [0, 1, 17, 18, 19]
