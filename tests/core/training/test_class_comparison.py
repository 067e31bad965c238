"""The feature table's statistics, against least squares and SciPy."""

import numpy as np
import pytest
from scipy import sparse, stats

from app.core.preprocessing.fitting import fit_preprocessor
from app.core.training.class_comparison import ComparedRows, compare_classes
from app.core.training.labeled_rows import LabeledRows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# Two sites, whose classes are 85/15 and 15/85
SITES = np.repeat([0, 1], 40)
SITE_LABELS = np.repeat([0, 1, 0, 1], [34, 6, 6, 34])


def compare_values(values, labels, groups=None, batches=None, censoring=False, nominal=()):
    values, labels = values.astype(np.float32), labels.astype(np.int32)
    data = LabeledRows(
        values, list(nominal), np.arange(len(labels)), labels, groups, labels.max() + 1, batches
    )
    preprocessor, _ = fit_preprocessor(values, nominal, False, labels=labels if censoring else None)
    return compare_classes(ComparedRows.select(data, preprocessor))


def make_noise(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


def mask_cells(values, rate):
    return np.where(np.random.default_rng(9).random(values.shape) < rate, np.nan, values)


def encode_factor(levels):
    return np.eye(levels.max() + 1)[levels]


def fit_reference(column, labels, nuisance):
    """Return the p-value, top class and effect of the observed cells, by plain least squares."""
    rows = ~np.isnan(column)
    column, classes, nuisance = column[rows], encode_factor(labels)[rows], nuisance[rows]
    fits = []
    for design in (nuisance, np.hstack([classes, nuisance])):
        coefficients, _, rank, _ = np.linalg.lstsq(design, column)
        fits.append((((column - design @ coefficients) ** 2).sum(), len(column) - rank))
    (reduced_squares, reduced_df), (squares, df) = fits
    f_ratio = (reduced_squares - squares) / (reduced_df - df) / (squares / df)
    means = coefficients[: classes.shape[1]]
    top = means.argmax()
    rest_mean = np.average(np.delete(means, top), weights=np.delete(classes.sum(axis=0), top))
    effect = (means[top] - rest_mean) / np.sqrt(squares / df)
    return stats.f.sf(f_ratio, reduced_df - df, df), top, effect


def assert_matches_reference(result, values, labels, nuisance):
    fits = [fit_reference(column, labels, nuisance) for column in values.T]
    p_values, top_labels, effects = zip(*fits, strict=True)
    np.testing.assert_allclose(result.p_values, p_values, rtol=1e-3)
    np.testing.assert_array_equal(result.top_labels, top_labels)
    np.testing.assert_allclose(result.effect_sizes, effects, atol=1e-4)


def assert_uniform(p_values):
    assert stats.kstest(p_values, "uniform").pvalue > 0.001
    assert np.mean(p_values < 0.01) < 0.02


def test_effect_is_cohens_d():
    labels = np.arange(60) % 2
    noise = stats.zscore(make_noise(30, 1), ddof=1).repeat(2, axis=0)
    assert compare_values(noise + 3.17 * labels[:, None], labels).effect_sizes == pytest.approx(
        3.17
    )


def test_perfectly_separating_feature_has_finite_effect():
    labels = np.arange(20) % 2
    result = compare_values(labels[:, None], labels)
    assert (result.top_labels[0], result.effect_sizes[0]) == (1, 100)
    assert 0 < result.p_values[0] < 1e-20


@pytest.mark.parametrize("missing_rate", [0, 0.2])
@pytest.mark.parametrize("batch_count", [1, 4])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_statistics_match_least_squares(missing_rate, batch_count, is_sparse):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 300)
    batches = (labels + rng.integers(0, 3, 300)) % batch_count
    values = make_noise(300, 30) + 0.3 * labels[:, None] + 5 * make_noise(4, 30, 1)[batches]
    values = mask_cells(values, missing_rate)
    if is_sparse:
        values[rng.random(values.shape) < 0.8] = 0
    matrix = sparse.csr_array(values) if is_sparse else values
    result = compare_values(matrix, labels, batches=batches if batch_count > 1 else None)
    assert_matches_reference(result, values, labels, encode_factor(batches))


@pytest.mark.parametrize("missing_rate", [0, 0.2])
def test_null_p_values_are_uniform_if_only_batch_differs(missing_rate):
    values = mask_cells(make_noise(80, 2000) + 3 * SITES[:, None], missing_rate)
    assert np.median(compare_values(values, SITE_LABELS).p_values) < 1e-4
    assert_uniform(compare_values(values, SITE_LABELS, batches=SITES).p_values)


def test_single_class_batch_changes_nothing():
    values = make_noise(100, 20)
    values[80:] += 9
    labels, batches = (
        np.append(SITE_LABELS, [1] * 10 + [2] * 10),
        np.append(SITES, [2] * 10 + [3] * 10),
    )
    result = compare_values(values, labels, batches=batches)
    assert_matches_reference(result, values[:80], SITE_LABELS, encode_factor(SITES))


def test_confounded_classes_have_no_statistics():
    result = compare_values(make_noise(80, 5) + 3 * SITES[:, None], SITES, batches=SITES)
    assert (set(result.p_values), set(result.effect_sizes), set(result.top_labels)) == (
        {1},
        {0},
        {-1},
    )


def test_top_class_ignores_offset_between_batches_without_common_class():
    labels = np.repeat([0, 1, 2, 3], 20)
    values = make_noise(80, 20) + (20 * (labels >= 2) + 3 * (labels == 0))[:, None]
    assert set(compare_values(values, labels, batches=labels // 2).top_labels) == {0}


def test_subject_in_several_batches_is_one_observation():
    subjects = np.arange(40).repeat(3)
    labels = subjects % 2
    batches = labels + np.random.default_rng(0).integers(0, 3, 120)
    values = make_noise(40, 2000)[subjects] + 0.2 * make_noise(120, 2000, 1) + 3 * batches[:, None]
    values, subjects, labels, batches = (
        array[np.isin(batches, [1, 2])] for array in (values, subjects, labels, batches)
    )
    averaging = encode_factor(np.unique_inverse(subjects)[1]).T
    averaging /= averaging.sum(axis=1, keepdims=True)
    result = compare_values(values[:, :20], labels, subjects, batches)
    subject_labels = np.unique(subjects) % 2
    nuisance = averaging @ encode_factor(batches)
    assert_matches_reference(result, averaging @ values[:, :20], subject_labels, nuisance)
    assert_uniform(compare_values(mask_cells(values, 0.2), labels, subjects, batches).p_values)


@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_paired_subjects_match_paired_t_test(missing_rate):
    subjects, labels = np.divmod(np.arange(40), 2)
    values = 3 * make_noise(20, 30)[subjects] + make_noise(40, 30, 1) + labels[:, None]
    values = mask_cells(values, missing_rate)
    expected = stats.ttest_rel(values[::2], values[1::2], nan_policy="omit").pvalue
    np.testing.assert_allclose(compare_values(values, labels, subjects).p_values, expected, 1e-3)


@pytest.mark.parametrize("subject_std", [0, 3])
@pytest.mark.parametrize("pair_count", [3, 15, 28])
def test_partly_paired_null_p_values_are_valid(pair_count, subject_std):
    subjects = np.append(np.arange(pair_count).repeat(2), np.arange(pair_count, 60 - pair_count))
    labels = np.arange(60) % 2
    batches = np.random.default_rng(0).integers(0, 2, 60) | (np.arange(60) % 4 == 1)
    values = subject_std * make_noise(60, 3000)[subjects] + make_noise(60, 3000, 1)
    values += 3 * batches[:, None]
    p_values = compare_values(values, labels, subjects, batches).p_values
    assert 0.025 < np.mean(p_values < 0.05) < 0.065
    shifted = compare_values(values + 4 * labels[:, None], labels, subjects, batches)
    assert np.median(shifted.p_values) < 0.001


def test_class_of_unpaired_subjects_is_compared_with_paired_classes():
    subjects = np.append(np.arange(15).repeat(2), np.arange(15, 25))
    labels = np.append(np.arange(30) % 2, [2] * 10)
    result = compare_values(make_noise(40, 20) + 4 * (labels == 2)[:, None], labels, subjects)
    assert set(result.top_labels) == {2}
    assert result.p_values.max() < 1e-4


@pytest.mark.parametrize("censoring", [False, True])
def test_class_without_values_is_never_the_top_class(censoring):
    labels = np.arange(90) % 3
    column = np.where(labels == 2, np.nan, make_noise(90, 1)[:, 0] + 2 * labels)
    result = compare_values(column[:, None], labels, censoring=censoring)
    _, _, effect = fit_reference(column[labels < 2], labels[labels < 2], np.ones((60, 1)))
    assert (result.top_labels[0], result.by_detection[0]) == (1, False)
    assert result.effect_sizes[0] == pytest.approx(effect)


def test_nominal_level_is_not_credited_to_class_without_values():
    labels = np.arange(90) % 3
    codes = np.where(labels == 2, np.nan, np.arange(90) < np.where(labels == 0, 80, 50))
    assert list(compare_values(codes[:, None], labels, nominal=[0]).top_labels) == [1, 0]


def test_on_off_feature_is_described_by_detection():
    labels = np.arange(60) % 2
    values = np.where(labels[:, None] == 0, np.nan, make_noise(60, 1))
    result = compare_values(values, labels, censoring=True)
    assert (result.top_labels[0], result.by_detection[0]) == (1, True)
    assert result.p_values[0] == pytest.approx(stats.chi2.sf(59, 1), rel=1e-2)


def test_detection_that_differs_by_batch_is_not_significant():
    values = mask_cells(make_noise(80, 500), np.where(SITES, 0.8, 0.2)[:, None])
    assert np.median(compare_values(values, SITE_LABELS, censoring=True).p_values) < 0.01
    result = compare_values(values, SITE_LABELS, batches=SITES, censoring=True)
    assert np.mean(result.p_values < 0.05) < 0.08
