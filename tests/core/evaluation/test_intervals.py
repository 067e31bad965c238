import numpy as np
import pytest
from scipy import stats

from app.core.evaluation.intervals import compute_mean_interval


@pytest.mark.parametrize("success_count", [0, 17, 40])
def test_ungrouped_interval_matches_clopper_pearson(success_count):
    row_accuracies = (np.arange(40) < success_count).astype(float)
    interval = compute_mean_interval(row_accuracies, np.ones(40), np.arange(40))
    expected = stats.binomtest(success_count, 40).proportion_ci()
    assert (interval.low, interval.high) == pytest.approx(expected)


def test_interval_coverage_with_unequal_group_sizes():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(500):
        groups = np.repeat(np.arange(20), rng.integers(1, 12, 20))
        is_correct = rng.random(len(groups)) < rng.beta(0.8, 0.2, 20)[groups]
        interval = compute_mean_interval(is_correct.astype(float), np.ones(len(groups)), groups)
        covered_count += interval.low <= 0.8 <= interval.high
    assert covered_count >= 475
