"""Missing values that mean "below the detection limit"."""

import numpy as np
import pytest
from scipy import sparse

from app.core import (
    BlendedClassifier,
    RedundancyPartitionClassifier,
    StratifiedRandomForestClassifier,
)
from app.core.data.types import ABSENT
from app.core.preprocessing.censoring import compute_censored_values
from tests.core.assay_data import get_reason_codes, make_labels, make_log_values, train_on_values

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(60).astype(np.int32)
ON_OFF_COUNT = 10


def make_on_off_values(seed=0):
    """The only signal: the first columns are missing in 90% of class 0 and 10% of class 1."""
    values = make_log_values(LABELS, seed=seed, effect=0)
    missing_rates = np.full(values.shape, 0.1)
    missing_rates[LABELS == 0, :ON_OFF_COUNT] = 0.9
    return mask_cells(values, missing_rates, seed)


def mask_cells(values, rate, seed=0):
    return np.where(np.random.default_rng(seed + 50).random(values.shape) < rate, np.nan, values)


@pytest.fixture(scope="module")
def on_off_model():
    return train_on_values(make_on_off_values(), LABELS)


@pytest.mark.parametrize(
    "estimator",
    [
        StratifiedRandomForestClassifier(n_estimators=100, random_state=0),
        RedundancyPartitionClassifier(random_state=0),
        BlendedClassifier(random_state=0),
    ],
    ids=["srf", "rpe", "auto"],
)
def test_estimators_use_on_off_features(estimator):
    estimator.fit(make_on_off_values(), LABELS)
    assert estimator.score(make_on_off_values(seed=1), LABELS) >= 0.95


@pytest.mark.parametrize(
    "estimator_type", [StratifiedRandomForestClassifier, RedundancyPartitionClassifier]
)
def test_paper_preset_imputes_the_median(estimator_type):
    estimator = estimator_type(preset="paper", n_estimators=5).fit(make_on_off_values(), LABELS)
    assert not estimator.preprocessor_.transform(np.full((1, 200), np.nan, np.float32)).any()


def test_on_off_features_have_the_smallest_q_values(on_off_model):
    features = on_off_model.features.page(200)
    significant_names = {feature.name for feature in features if feature.q_value < 0.001}
    assert significant_names == {f"f{column}" for column in range(ON_OFF_COUNT)}


def test_absent_cell_is_the_median_and_missing_cell_is_low(on_off_model):
    rows = make_log_values(LABELS[:3], effect=0)
    rows[0, :ON_OFF_COUNT], rows[1, :ON_OFF_COUNT] = ABSENT, np.nan
    absent, missing, detected = on_off_model.row_classifier.prepare_rows(rows)[:, :ON_OFF_COUNT]
    assert not absent.any()  # 0 is the training median
    assert (missing <= 0).all()
    assert (missing < detected).all()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_replacement_is_one_standard_deviation_below_the_minimum(convert):
    values = make_on_off_values()
    censored_values = compute_censored_values(convert(values), LABELS, nominal=[0])
    expected = np.nanmin(values, axis=0) - np.nanstd(values, axis=0)
    np.testing.assert_allclose(censored_values[1:ON_OFF_COUNT], expected[1:ON_OFF_COUNT], 1e-5)
    assert np.isnan(censored_values[0])
    assert np.isnan(censored_values[ON_OFF_COUNT:]).mean() >= 0.98


def test_detection_limit_censors_every_incomplete_column():
    values = make_log_values(LABELS, effect=0)
    values[values < 7] = np.nan
    is_incomplete = np.isnan(values).any(axis=0) & ~np.isnan(values).all(axis=0)
    is_censored = ~np.isnan(compute_censored_values(values, LABELS, []))
    np.testing.assert_array_equal(is_censored, is_incomplete)


def test_values_missing_at_random_are_not_censored():
    values = mask_cells(make_log_values(LABELS), 0.3)
    assert np.isnan(compute_censored_values(values, LABELS, [])).all()
    assert train_on_values(values, LABELS).metrics.accuracy >= 0.95


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_absent_on_off_features_are_shifted_and_missing_ones_are_ok(on_off_model, convert):
    rows = make_log_values(LABELS[:2], seed=1, effect=0)
    rows[0, :ON_OFF_COUNT], rows[1, :ON_OFF_COUNT] = ABSENT, np.nan
    result = on_off_model.classify_rows(convert(rows), force=False)
    assert get_reason_codes(result) == ["many_missing", None]
    assert result.probabilities[0].max() < 0.9 <= result.probabilities[1, 0]
