"""The forward search, against a reference that solves every candidate panel from scratch."""

from itertools import combinations, islice

import numpy as np
import pytest
from scipy import stats

from app.core.training.forward_selection import select_forward

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_correlated_columns(n_classes, n_columns=30, rows_per_class=60):
    rng = np.random.default_rng(n_classes)
    labels = np.arange(n_classes * rows_per_class, dtype=np.int32) % n_classes
    factors = rng.normal(size=(len(labels), 3)) @ rng.normal(size=(3, n_columns))
    means = rng.normal(0, 0.7, (n_classes, n_columns))
    values = means[labels] + factors + rng.normal(size=factors.shape)
    return (values / values.std(axis=0)).astype(np.float32), labels


def select_columns(values, labels, count, weights=None, loadings=None):
    weights = np.bincount(labels) if weights is None else weights
    loadings = np.zeros(values.shape[1]) if loadings is None else loadings
    return list(islice(select_forward(values, labels, weights, loadings, values.shape[1]), count))


def select_reference_columns(values, labels, count, weights, loadings):
    n_classes, n_columns = len(weights), values.shape[1]
    values = values - values.mean(axis=0, dtype=np.float64)
    means = np.array([values[labels == label].mean(axis=0) for label in range(n_classes)])
    within_df = len(labels) - n_classes
    residuals = (values - means[labels]) / np.sqrt(within_df)
    covariance = residuals.T @ residuals
    identity = np.eye(n_columns)
    max_correlations = abs(np.corrcoef(residuals.T) - identity).max(axis=0)
    covariance *= np.where(identity, 1, np.outer(max_correlations, max_correlations))
    p_values = stats.f_oneway(*(values[labels == label] for label in range(n_classes))).pvalue
    is_significant = stats.false_discovery_control(p_values) <= 0.05

    def compute_distance(difference, panel):
        return difference[panel] @ np.linalg.solve(
            covariance[np.ix_(panel, panel)], difference[panel]
        )

    def compute_overlap(panel):
        return sum(
            np.sqrt(weights[first] * weights[second])
            / (1 + compute_distance(means[first] - means[second], panel) / 8) ** 2
            for first, second in combinations(range(n_classes), 2)
        )

    def is_significant_given(column, panel):
        gains = [
            compute_distance(mean, [*panel, column]) - compute_distance(mean, panel)
            for mean in means
        ]
        f_ratio = np.bincount(labels) @ gains / (n_classes - 1)
        return stats.f.sf(f_ratio, n_classes - 1, within_df) <= 0.05 / n_columns

    panel = []
    while len(panel) < count:
        remaining = [column for column in range(n_columns) if column not in panel]
        eligible = [
            column
            for column in remaining
            if column == remaining[0]
            or is_significant[column]
            or is_significant_given(column, panel)
        ]
        panel.append(min(eligible, key=lambda column: compute_overlap([*panel, column])))
        if len(panel) == 1:
            covariance = covariance + 1e4 * np.outer(loadings, loadings)
    return panel


@pytest.mark.parametrize("has_gain", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3, 6])
def test_selection_matches_the_reference(n_classes, has_gain):
    values, labels = make_correlated_columns(n_classes)
    weights = np.arange(1.0, n_classes + 1)
    loadings = has_gain * np.linspace(0.8, 1.2, values.shape[1])
    expected = select_reference_columns(values, labels, 12, weights, loadings)
    assert select_columns(values, labels, 12, weights, loadings) == expected


def test_every_column_is_yielded_once():
    values, labels = make_correlated_columns(3, rows_per_class=2)
    values[:, 1] = values[:, 0]
    values[:, 2] = labels  # no variance within a class
    assert sorted(select_columns(values, labels, None)) == list(range(30))


def test_noise_columns_keep_their_order():
    values = np.random.default_rng(0).normal(size=(60, 500)).astype(np.float32)
    assert select_columns(values, np.arange(60, dtype=np.int32) % 2, 10) == list(range(10))


def test_classes_beyond_the_pair_limit_are_separated():
    """Six bits identify 64 classes. Each bit has five copies."""
    labels = np.arange(640, dtype=np.int32) % 64
    bits = (labels[:, None] >> np.arange(30) // 5) & 1
    values = (2 * bits + np.random.default_rng(0).normal(0, 0.2, bits.shape)).astype(np.float32)
    assert sorted(column // 5 for column in select_columns(values, labels, 6)) == list(range(6))
