import numpy as np
import pytest

from app.core.estimators.forest.strength import (
    NO_VOTE,
    StrengthEstimate,
    compute_strength_and_correlation,
)


def test_strength_and_correlation_match_breiman_definitions():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200)
    is_correct = rng.random((200, 30)) < rng.uniform(0.4, 1, (200, 1))
    raw_margins = np.where(is_correct, 1, -1)
    strength = raw_margins.mean()
    correlation = np.cov(raw_margins.T, bias=True).mean() / raw_margins.std(axis=0).mean() ** 2
    votes = np.where(is_correct, labels[:, None], 1 - labels[:, None])
    estimate = compute_strength_and_correlation(votes, labels, 2)
    assert estimate.strength == pytest.approx(strength)
    assert estimate.correlation == pytest.approx(correlation)
    assert estimate.c_s2 == pytest.approx(correlation / strength**2)


def test_strength_ignores_missing_votes():
    votes = np.array([[0, 0, 1, 2, NO_VOTE], [1, NO_VOTE, 1, 1, NO_VOTE], [NO_VOTE] * 5])
    assert compute_strength_and_correlation(votes, np.arange(3), 3).strength == (0.25 + 1) / 2
    assert compute_strength_and_correlation(votes[:1], np.array([1]), 3).c_s2 is None
    estimate_without_votes = compute_strength_and_correlation(votes[2:], np.array([1]), 3)
    assert estimate_without_votes == StrengthEstimate(0, 0, None)
