import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

from app.core.estimators.calibration import Calibration


@given(
    arrays(np.float32, (5, 4), elements=st.floats(0, 1, width=32)),
    st.sampled_from([0.001, 0.5]),
    st.sampled_from([0.1, 1.0, 50.0]),
)
def test_apply_preserves_argmax(votes, floor, power):
    probabilities = Calibration(floor, power).apply(votes)
    assert probabilities.argmax(axis=1).tolist() == votes.argmax(axis=1).tolist()
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("logit_scale", [0.25, 1, 2])
def test_fit_recovers_probabilities_from_scaled_logits(logit_scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.2, (4000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    votes = special.softmax(logit_scale * logits, axis=1).astype(np.float32)
    probabilities = Calibration.fit(votes, labels).apply(votes)
    assert np.abs(probabilities - special.softmax(logits, axis=1)).mean() < 0.02


def test_label_smoothing_bounds_confidence_on_few_rows():
    labels = np.arange(18) % 2
    votes = np.eye(2, dtype=np.float32)[labels]
    assert Calibration.fit(votes, labels).apply(votes).max() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(("balanced", "expected"), [(False, 0.9), (True, 0.5)])
def test_balanced_fit_weights_classes_equally(balanced, expected):
    labels = (np.arange(200) < 20).astype(np.int32)
    votes = np.tile(np.float32([0.7, 0.3]), (200, 1))
    probabilities = Calibration.fit(votes, labels, balanced).apply(votes)
    assert probabilities[0, 0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("name", "value"),
    [("floor", 0), ("floor", 2), ("floor", np.nan), ("power", 0.001), ("power", 101)],
)
def test_validate_rejects_parameter_out_of_range(name, value):
    Calibration().validate()
    with pytest.raises(ValueError, match=f"'calibration.{name}'"):
        Calibration(**{name: value}).validate()
