"""`SampleNormalizer`, and its kernels against SciPy and NumPy."""

import doctest

import numpy as np
import pytest
from scipy import signal, sparse, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from app.core import SampleNormalizer
from app.core.data.types import ABSENT, find_absent_cells, to_dense
from app.core.errors import InputError
from app.core.numeric.ranks import compute_row_ranks
from app.core.preprocessing.normalization import transformer
from app.core.preprocessing.row_kernels import compute_size_factors, compute_slopes
from tests.core.assay_data import make_counts, make_labels, make_log_values, make_spectra

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

METHODS = ["log", "snv", "derivative", "rank"]
LABELS = make_labels(20)
COUNTS = make_counts(LABELS, mean_count=5)


@parametrize_with_checks([SampleNormalizer(method) for method in ["auto", *METHODS]])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_docstring_example_passes():
    failure_count, example_count = doctest.testmod(transformer)
    assert failure_count == 0
    assert example_count > 0


@pytest.mark.parametrize("half_window", [2, 5, 10])
def test_slopes_equal_savitzky_golay_derivative(half_window):
    spectra = make_spectra(LABELS)
    expected = signal.savgol_filter(spectra.astype(float), 2 * half_window + 1, 2, deriv=1)
    interior = np.s_[:, half_window:-half_window]
    actual = compute_slopes(spectra, half_window)
    np.testing.assert_allclose(actual[interior], expected[interior], atol=1e-7)


def test_slopes_omit_missing_cells():
    line = 3 * np.arange(20, dtype=np.float32)[None]
    line[0, [1, 7, 8]] = np.nan
    np.testing.assert_allclose(compute_slopes(line, 2), 3)


def test_ranks_equal_rankdata():
    expected = (stats.rankdata(COUNTS, axis=1) - 0.5) / COUNTS.shape[1]
    np.testing.assert_allclose(compute_row_ranks(COUNTS), expected, rtol=1e-6)


def test_missing_cell_ranks_lowest_and_absent_cell_is_not_ranked():
    row = np.array([[5, np.nan, ABSENT, -1, 7]], np.float32)
    np.testing.assert_array_equal(compute_row_ranks(row), [[5 / 8, 1 / 8, np.nan, 3 / 8, 7 / 8]])


def test_size_factors_equal_squared_ratio_of_weighted_roots():
    root_means, weights = np.random.default_rng(0).random((2, COUNTS.shape[1]), np.float32)
    cells = COUNTS.copy()
    cells[:, :30] = np.nan
    expected = (np.sqrt(cells[:, 30:]) @ weights[30:] / (root_means[30:] @ weights[30:])) ** 2
    np.testing.assert_allclose(compute_size_factors(cells, root_means, weights), expected, 1e-5)


def test_snv_is_one_affine_function_of_row_z_scores():
    values = make_log_values(LABELS)
    normalized = SampleNormalizer("snv").fit_transform(values)
    expected = stats.zscore(values, axis=1) * normalized.std() + normalized.mean()
    np.testing.assert_allclose(normalized, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "offset"), [("log", 0), ("snv", 4), ("derivative", 4), ("rank", 4)]
)
def test_result_is_invariant_to_gain_and_offset(method, offset):
    normalizer = SampleNormalizer(method).fit(COUNTS)
    gains = np.geomspace(0.1, 100, len(COUNTS))[:, None]
    np.testing.assert_allclose(
        normalizer.transform(gains * COUNTS + offset), normalizer.transform(COUNTS), atol=1e-3
    )


@pytest.mark.parametrize("method", METHODS)
def test_result_is_identical_alone_in_a_batch_and_sparse(method):
    values = COUNTS.copy()
    values[::3, 5] = np.nan
    normalizer = SampleNormalizer(method).fit(values)
    expected = normalizer.transform(values)
    single_rows = np.vstack([normalizer.transform(row[None]) for row in values])
    from_sparse = SampleNormalizer(method).fit_transform(sparse.csr_array(values))
    np.testing.assert_array_equal(single_rows, expected)
    np.testing.assert_array_equal(to_dense(from_sparse), expected)


@pytest.mark.parametrize("method", METHODS)
def test_missing_absent_and_nominal_cells_are_preserved(method):
    values = COUNTS.copy()
    values[:, 0], values[1, 1], values[2, 2] = LABELS, np.nan, ABSENT
    original = values.copy()
    normalizer = SampleNormalizer(method, nominal=[0])
    normalized = normalizer.fit_transform(values)
    np.testing.assert_array_equal(values, original)
    np.testing.assert_array_equal(normalized[:, 0], LABELS)
    np.testing.assert_array_equal(np.isnan(normalized), np.isnan(values))
    np.testing.assert_array_equal(find_absent_cells(normalized), find_absent_cells(values))
    values[:, 0] = 1000
    np.testing.assert_array_equal(normalizer.transform(values)[:, 1:], normalized[:, 1:])


def test_log_preserves_sparsity():
    matrix = sparse.csr_array(COUNTS)
    assert SampleNormalizer("log").fit_transform(matrix).nnz == matrix.nnz


def test_unknown_method_is_an_input_error():
    with pytest.raises(InputError, match="`method` is 'tpm'"):
        SampleNormalizer("tpm").fit(COUNTS)


@pytest.mark.parametrize("method", ["auto", *METHODS])
@pytest.mark.parametrize("minimum", [0, -3e38])
def test_values_near_the_float32_limit_do_not_overflow(method, minimum):
    rng = np.random.default_rng(0)
    values = rng.uniform(minimum, 3e38, (24, 60)).astype(np.float32)
    values[rng.random(values.shape) < 0.3] = np.nan
    assert not np.isinf(SampleNormalizer(method).fit_transform(values)).any()
