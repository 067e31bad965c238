"""Corrections of gain, log base, and raw against log values."""

from functools import cache

import numpy as np
import pytest

from app.core.numeric.scale_statistics import compute_scale_statistics
from tests.core.assay_data import (
    compute_accuracy,
    make_counts,
    make_intensities,
    make_labels,
    make_log_values,
    to_samples,
    train_on_samples,
    train_on_values,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(60)


def make_log_counts(labels, seed=0):
    return np.log2(1 + make_counts(labels, seed=seed, mean_count=20))


@pytest.fixture(scope="module")
def get_model():
    @cache
    def train_once(make_values, normalization):
        return train_on_values(make_values(LABELS), LABELS, normalization=normalization)

    return train_once


@pytest.mark.parametrize("normalization", ["auto", "none"])
@pytest.mark.parametrize(
    ("make_values", "convert"),
    [
        pytest.param(make_log_values, lambda x: x * np.log(2), id="log2 to ln"),
        pytest.param(make_log_values, lambda x: x * np.log10(2), id="log2 to log10"),
        pytest.param(make_log_values, np.exp2, id="log2 to raw"),
        pytest.param(make_log_counts, lambda x: np.exp2(x) - 1, id="log2 to counts"),
        pytest.param(make_intensities, lambda x: 1000 * x, id="gain 1000"),
        pytest.param(make_intensities, lambda x: 0.37 * x, id="gain 0.37"),
        pytest.param(make_intensities, np.log2, id="raw to log2"),
        pytest.param(make_intensities, np.log, id="raw to ln"),
        pytest.param(make_intensities, np.log10, id="raw to log10"),
        pytest.param(make_counts, np.log1p, id="counts to log1p"),
    ],
)
def test_another_scale_is_corrected(get_model, make_values, convert, normalization):
    model, rows = get_model(make_values, normalization), make_values(LABELS[:30], seed=1)
    expected, actual = model.predict_table(rows), model.predict_table(convert(rows))
    assert compute_accuracy(expected, LABELS[:30]) >= 0.95
    assert np.sum(np.array(actual.labels) != expected.labels) <= 1
    assert actual.statuses.count("ok") >= expected.statuses.count("ok") - 3


def test_only_the_unlogged_rows_of_a_batch_are_corrected(get_model):
    model, rows = get_model(make_log_values, "auto"), make_log_values(LABELS[:41], seed=1)
    expected = model.predict_table(rows).probabilities
    rows[:4] = np.exp2(rows[:4])
    result = model.predict_table(rows)
    [warning] = result.warnings
    assert warning.code == "different_scale"
    assert "4 of the samples" in warning.message
    assert "log2(" in warning.message
    np.testing.assert_allclose(result.probabilities[:4], expected[:4], atol=0.03)
    np.testing.assert_array_equal(result.probabilities[4:], expected[4:])


def test_one_extreme_value_is_not_taken_for_another_scale():
    model = train_on_values(make_log_values(LABELS, 40, spread=0), LABELS)
    rows = make_log_values(LABELS, 40, seed=1, spread=0)
    rows[:, 0] = 2e6
    result = model.predict_table(rows)
    assert result.warnings == []
    assert set(result.statuses) == {"shifted"}


def test_correction_preserves_nominal_codes():
    values = make_log_values(LABELS, effect=0)
    values[:, 0] = 1 + LABELS
    model = train_on_samples(to_samples(values, LABELS, nominal=[0]), normalization="none")
    rows = values.copy()
    rows[:, 1:] *= np.log10(2)
    assert compute_accuracy(model.classify_rows(rows, force=False), LABELS) == 1


def test_scale_statistics_equal_numpy_reference():
    cells = np.array([[0, np.nan, -2, 3, 4.5, 80, 0.25], [0, 0, 0, 0, 1, 2, 3]], np.float32)
    statistics = compute_scale_statistics(cells, np.full(7, 2, np.float32), 0.0)
    logs = np.log2(abs(cells[0, 2:]))
    np.testing.assert_allclose(
        statistics[0], [logs.mean() - 1, np.log2(logs.std() + 0.05), 0.2, 0.6], rtol=1e-5
    )
    assert np.isnan(statistics[1]).all()
