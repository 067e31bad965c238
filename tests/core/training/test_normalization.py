"""Normalization inside the training pipeline."""

import numpy as np
import pytest
from scipy import sparse

from app.core import RedundancyPartitionClassifier, StratifiedRandomForestClassifier
from app.core.data.types import to_dense
from app.core.errors import InputError
from app.core.training.fitting import compute_held_out_votes
from app.core.training.labeled_rows import LabeledRows
from app.core.training.plan import Plan
from tests.core.assay_data import (
    compute_accuracy,
    make_counts,
    make_intensities,
    make_labels,
    make_log_values,
    make_mixed_units,
    make_spectra,
    reload_model,
    to_samples,
    train_on_samples,
    train_on_values,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(60)


@pytest.mark.parametrize(
    ("make_values", "expected_method"),
    [
        (make_counts, "log"),
        (make_intensities, "log"),
        (make_log_values, "snv"),
        (make_spectra, "derivative"),
        (make_mixed_units, "none"),
    ],
)
def test_model_stores_the_method_and_accepts_raw_rows(make_values, expected_method):
    model = reload_model(train_on_values(make_values(LABELS), LABELS))
    assert model.card.normalization == expected_method
    assert compute_accuracy(model.predict_table(make_values(LABELS, seed=1)), LABELS) >= 0.85


@pytest.mark.parametrize("method", ["none", "log", "snv", "derivative", "rank"])
def test_named_method_overrides_auto(method):
    model = train_on_values(make_counts(LABELS), LABELS, normalization=method)
    assert model.card.normalization == method


@pytest.mark.parametrize(
    ("method", "estimator_type"),
    [("srf", StratifiedRandomForestClassifier), ("rpe", RedundancyPartitionClassifier)],
)
def test_paper_preset_equals_the_bare_estimator(method, estimator_type):
    counts = make_counts(LABELS, depths=1 + LABELS)
    params = {"preset": "paper", "n_estimators": 10}
    model = train_on_values(counts, LABELS, method=method, **params)
    estimator = estimator_type(random_state=0, **params).fit(counts, LABELS)
    assert model.card.normalization == "none"
    np.testing.assert_array_equal(
        model.predictor.predict_votes(model.row_classifier.prepare_rows(counts)),
        estimator.predictor_.predict_votes(estimator.preprocessor_.transform(counts)),
    )


@pytest.mark.parametrize("panel_size", [None, 10])
def test_held_out_votes_do_not_depend_on_other_test_rows(panel_size):
    counts = make_counts(LABELS, effect=0.3, depths=1 + LABELS)
    plan = Plan(method="srf", params={"n_estimators": 20, "max_features": panel_size})
    fold = np.arange(40), np.arange(40, 60)

    def compute_votes():
        data = LabeledRows(counts, [], np.arange(60), LABELS.astype(np.int32), None, 2)
        return compute_held_out_votes(plan, data, fold, n_jobs=1)

    expected = compute_votes()
    counts[50:] = -0.37 * counts[50:, ::-1]
    counts[50::2, :50] = np.nan
    np.testing.assert_array_equal(compute_votes()[:10], expected[:10])


@pytest.mark.parametrize("panel_size", [5, 60])
@pytest.mark.parametrize("make_values", [make_counts, make_intensities, make_log_values])
def test_panel_has_the_requested_size_and_is_gain_invariant(make_values, panel_size):
    model = train_on_values(make_values(LABELS), LABELS, max_features=panel_size)
    assert len(model.columns.names) == panel_size
    values = make_values(LABELS, seed=1)
    original, scaled = (model.predict_samples(to_samples(gain * values)) for gain in (1, 4))
    assert compute_accuracy(original, LABELS) >= 0.8
    assert scaled.labels == original.labels
    np.testing.assert_allclose(scaled.probabilities, original.probabilities, atol=0.02)


def test_panel_of_one_feature_retains_its_signal():
    model = train_on_values(make_intensities(LABELS), LABELS, max_features=1)
    result = model.predict_samples(to_samples(make_intensities(LABELS, seed=1)))
    assert compute_accuracy(result, LABELS) >= 0.8


@pytest.mark.parametrize("method", ["log", "snv", "derivative", "rank"])
def test_error_names_the_normalization_that_made_the_features_constant(method):
    with pytest.raises(InputError, match=rf"set `normalization` \(now {method}\) to none"):
        train_on_values(make_log_values(LABELS, 1), LABELS, normalization=method)


def make_degenerate_samples():
    labels = LABELS[:16]
    counts, log_values = make_counts(labels, 60), make_log_values(labels, 60)
    codes = np.random.default_rng(0).integers(0, 3, (16, 10))
    blank_rows, blank_columns, outlier = counts.copy(), log_values.copy(), counts.copy()
    blank_rows[:3] = np.array([[0], [5], [np.nan]])
    blank_columns[:, 20:40], blank_columns[:, 40:] = np.nan, 3
    outlier[0, 0] = 3e38
    return {
        "4 rows": to_samples(counts[:4], labels[:4]),
        "nominal columns": to_samples(codes, labels, nominal=range(10)),
        "blank rows": to_samples(blank_rows, labels),
        "blank columns": to_samples(blank_columns, labels),
        "negative": to_samples(-log_values, labels),
        "one large value": to_samples(outlier, labels),
        "mostly zero": to_samples(sparse.csr_array(counts * (counts > 300)), labels),
    }


@pytest.mark.parametrize("method", ["auto", "log", "snv", "derivative", "rank"])
@pytest.mark.parametrize(
    "samples", [pytest.param(item, id=name) for name, item in make_degenerate_samples().items()]
)
def test_degenerate_data_gives_a_loadable_model_with_valid_probabilities(samples, method):
    model = reload_model(train_on_samples(samples, normalization=method, n_estimators=5))
    rows = to_dense(samples.values)[:4]
    extreme_rows = np.full_like(rows, [[0], [np.nan], [3e38], [1e-38]])
    result = model.classify_rows(np.vstack([rows, -rows, extreme_rows]), force=True)
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, rtol=1e-5)
