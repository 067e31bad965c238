"""Informativeness measures, stratum thresholds and class markers."""

import numpy as np
import pytest
from scipy import sparse, stats

from app.core.estimators.forest.class_markers import find_class_markers
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.forest.strata import count_discoveries, stratify_features
from app.core.numeric import feature_measures, univariate

parametrize_container = pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])


def make_data(n_rows=90, n_features=40, n_classes=3):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows, dtype=np.int32) % n_classes
    X = rng.normal(size=(n_rows, n_features))
    X[:, :10] += 1.5 * (y[:, None] == 1)
    X[:, 10] *= np.where(y == 1, 6, 1)
    X *= rng.random(X.shape) < 0.9
    return X.astype(np.float32), y


def run_f_test(X, y):
    return stats.f_oneway(*(X[y == label].astype(float) for label in np.unique(y)))


@parametrize_container
@pytest.mark.parametrize("shape", [(90, 40, 3), (300, 500, 70)])
def test_anova_matches_scipy_f_oneway(container, shape):
    X, y = make_data(*shape)
    expected = run_f_test(X, y).statistic
    assert univariate.compute_f_ratios(container(X), y) == pytest.approx(expected, 1e-3)


@parametrize_container
def test_anova_spread_detects_scale_difference_and_shift_with_outliers(container):
    X, y = make_data()
    X[:, 11] += 2 * (y == 1) - 1
    X[:6, 11] = [50, 50, 50, -50, -50, -50]
    mean_ratios = run_f_test(X, y).statistic
    spread_ratios = run_f_test(abs(X), y).statistic
    sign_ratios = run_f_test(X > 0, y).statistic
    null_ratio = stats.f.isf(1 / 41, 2, 87)
    expected = np.maximum(mean_ratios, np.maximum(spread_ratios, sign_ratios) - null_ratio)
    assert expected[11] > 5 * mean_ratios[11]
    assert expected[10] > 5 * mean_ratios[10]
    assert univariate.compute_spread_f_ratios(container(X), y) == pytest.approx(expected, 1e-3)


@parametrize_container
@pytest.mark.parametrize("n_classes", [3, 70])
def test_chi2_matches_pearson_statistic_of_three_bins(container, n_classes):
    X, y = make_data(210, 20, n_classes)
    z_scores = (X - X.mean(axis=0)) / X.std(axis=0)
    bin_indices = np.digitize(z_scores, [-0.5, 0.5])
    tables = [stats.contingency.crosstab(column, y).count for column in bin_indices.T]
    expected = [stats.chi2_contingency(table).statistic for table in tables]
    assert univariate.compute_chi2_statistics(container(X), y) == pytest.approx(expected, 1e-4)


@parametrize_container
@pytest.mark.parametrize(("n_rows", "n_features"), [(40, 100), (200, 20)])
def test_lda_matches_ridge_discriminant_weights(container, n_rows, n_features):
    X, y = make_data(n_rows, n_features, n_classes=2)
    covariance = np.cov(X.T)
    ridge = 0.1 * np.trace(covariance) / min(n_rows - 1, n_features)
    mean_difference = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    expected = abs(np.linalg.solve(covariance + ridge * np.eye(n_features), mean_difference))
    actual = feature_measures.compute_lda_weights(container(X), y)
    assert actual / actual.sum() == pytest.approx(expected / expected.sum(), abs=1e-4)


@pytest.mark.parametrize("false_discovery_rate", [1e-9, 0.01, 0.2, 0.75])
def test_count_discoveries_matches_benjamini_hochberg(false_discovery_rate):
    X, y = make_data(n_features=500)
    result = run_f_test(X, y)
    expected = (stats.false_discovery_control(result.pvalue) <= false_discovery_rate).sum()
    assert count_discoveries(result.statistic, y, false_discovery_rate) == expected


@parametrize_container
def test_class_markers_match_t_test_against_nearest_class(container):
    X, y = make_data(120, 400, 4)
    X[:, 20:70] += 3 * (y[:, None] > 1)
    X[:, 100:150] += np.linspace(1, 2, 50) * (y[:, None] == 3)
    means = np.array([X[y == label].mean(axis=0) for label in range(4)])
    pooled_variances = ((X - means[y]) ** 2).sum(axis=0) / 116
    markers = find_class_markers(container(X), y, np.ones(400, bool))
    for label, nearest_label in enumerate([1, 0, 3, 2]):
        t_statistics = abs(means[label] - means[nearest_label]) / np.sqrt(pooled_variances * 2 / 30)
        p_values = 2 * stats.t.sf(t_statistics, 116)
        top_features = np.argsort(-t_statistics)[:32]
        expected = sorted(feature for feature in top_features if p_values[feature] < 1 / 401)
        assert markers.features[label, : markers.counts[label]].tolist() == expected
    assert markers.counts[0] < markers.counts[2] == 32
    small_stratum_markers = find_class_markers(container(X), y, np.arange(400) < 150)
    assert small_stratum_markers.counts.tolist() == [*markers.counts[:2], 0, 0]


def test_strong_stratum_is_at_or_above_threshold():
    X, y = make_data(n_features=500)

    def compute_strata(threshold):
        return stratify_features(X, y, ForestParams(threshold=threshold).apply_preset(), n_jobs=1)

    mean_strata = compute_strata("mean")
    informativeness = mean_strata.informativeness
    assert informativeness.sum() == pytest.approx(1)
    assert (mean_strata.is_strong == (informativeness >= informativeness.mean())).all()
    assert (compute_strata(0.01).is_strong == (informativeness >= 0.01)).all()
    fdr_strata = compute_strata("fdr")
    assert fdr_strata.is_strong[:11].all()
    assert fdr_strata.n_strong < 20
