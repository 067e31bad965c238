"""The checks of models that release 0.1.0 stored."""

from pathlib import Path

import numpy as np
import pytest

from app.core import load_model
from app.core.data.types import Samples
from app.core.training.adaptation import adapt_model
from tests.core.assay_data import assert_equal_results, get_reason_codes, reload_model

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RELEASE_DIRECTORY = Path(__file__).parents[2] / "releases" / "0.1.0"
CLASS_INDICES = np.arange(90) % 3


@pytest.fixture(scope="module", params=["srf", "rpe", "auto"])
def model(request):
    return load_model(RELEASE_DIRECTORY / f"{request.param}.widefold")


def make_rows(seed=7):
    """Sample the population of the stored models: 20 log values and a missing nominal code."""
    rows = np.random.default_rng(seed).normal(8, 1, (len(CLASS_INDICES), 21)).astype(np.float32)
    rows[:, :6] += 1.5 * (np.arange(6) // 2 == CLASS_INDICES[:, None])
    rows[:, 20] = np.nan
    return rows


def test_valid_rows_get_the_unchecked_probabilities(model):
    rows = make_rows()
    result = model.classify_rows(rows, force=False)
    votes = model.predictor.predict_votes(model.preprocessor.transform(rows))
    assert set(result.statuses) == {"ok"}
    np.testing.assert_array_equal(result.probabilities, model.calibration.apply(votes))


def test_blank_and_zero_rows_are_rejected(model):
    rows = np.array([[np.nan] * 21, [0] * 21], np.float32)
    result = model.classify_rows(rows, force=False)
    assert get_reason_codes(result) == ["too_many_missing", "no_signal"]
    assert result.labels == [None, None]


@pytest.mark.parametrize("convert", [np.exp2, lambda x: x * np.float32(np.log(2))])
def test_another_scale_is_corrected(model, convert):
    rows = make_rows()[:30]
    expected, actual = (model.classify_rows(x, force=False) for x in (rows, convert(rows)))
    assert np.mean(np.array(actual.labels) == expected.labels) >= 0.9
    assert [warning.code for warning in actual.warnings] == ["different_scale"]


def test_upgraded_model_round_trips(model):
    rows = np.vstack([make_rows()[:5], np.exp2(make_rows()[:5])])
    assert_equal_results(
        reload_model(model).classify_rows(rows, False), model.classify_rows(rows, False)
    )


def test_adaptation_removes_site_offsets(model):
    offsets = np.zeros(21, np.float32)
    offsets[:6] = [3, 3, -2, -2, 0, 0]
    labels = np.array(model.classes)[CLASS_INDICES]
    references = Samples(
        make_rows(8)[:15] + offsets, model.columns, list("abcdefghijklmno"), labels[:15].tolist()
    )
    adapted = reload_model(adapt_model(model, "parent", references))
    parent_accuracy, adapted_accuracy = (
        np.mean(each.classify_rows(make_rows() + offsets, False).labels == labels)
        for each in (model, adapted)
    )
    assert adapted_accuracy >= parent_accuracy + 0.2
