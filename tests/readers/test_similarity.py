"""The similarity test, compared with the permutation test that it approximates."""

import numpy as np
import pytest
from scipy import sparse, stats

from app.core.data.types import Columns, Samples
from app.readers.metadata.design.batches import make_batch_test
from app.readers.metadata.design.profiles import compute_profiles
from app.readers.metadata.design.similarity import SimilarityTest
from app.readers.metadata.design.subjects import make_subject_test
from tests.readers.study_tables import simulate_values


def make_samples(values, class_codes, rows=None):
    rows = np.arange(len(class_codes)) if rows is None else rows
    ids = [f"S{row}" for row in rows]
    labels = list(map(str, class_codes[rows]))
    return Samples(values[rows].astype(np.float32), Columns([]), ids, labels)


def permute_within_classes(codes, class_codes, rng):
    permuted = codes.copy()
    for class_code in np.unique(class_codes):
        permuted[class_codes == class_code] = rng.permutation(codes[class_codes == class_code])
    return permuted


@pytest.mark.parametrize("level_size", [2, 5, 30])
@pytest.mark.parametrize("n_features", [2, 80])
def test_z_score_is_standard_under_permutation(level_size, n_features):
    rng = np.random.default_rng(0)
    class_codes = np.repeat([0, 1, 2], [35, 22, 3])
    samples = make_samples(simulate_values(class_codes, 3, n_features=n_features), class_codes)
    test = SimilarityTest(samples, ("levels",), 0)
    codes = np.arange(60) // level_size
    z_scores = np.array(
        [test.measure(permute_within_classes(codes, class_codes, rng)).z_score for _ in range(600)]
    )
    assert abs(z_scores.mean()) < 0.15
    assert 0.75 < z_scores.std() < 1.15
    assert (z_scores > 3).mean() <= 0.01


def test_partition_equal_to_classes_is_untestable():
    class_codes = np.arange(40) % 2
    test = make_batch_test(make_samples(simulate_values(class_codes, 3), class_codes))
    assert test.measure(class_codes) == (0, 0, False)


@pytest.mark.parametrize("n_rows", [60, 5000])
def test_result_is_independent_of_row_order(n_rows):
    codes = np.arange(n_rows) // 2
    values = simulate_values(codes)
    rows = np.random.default_rng(0).permutation(n_rows)
    expected = make_subject_test(make_samples(values, codes % 2)).measure(codes)
    actual = make_subject_test(make_samples(values, codes % 2, rows)).measure(codes[rows])
    assert expected.is_sufficient
    assert actual == pytest.approx(expected)


def test_sparse_and_dense_input_agree():
    codes = np.arange(60) // 3
    values = np.maximum(simulate_values(codes) - 1, 0)
    dense, compressed = (
        make_subject_test(make_samples(matrix, codes % 2)).measure(codes)
        for matrix in (values, sparse.csr_array(values))
    )
    assert dense.is_sufficient
    assert compressed == pytest.approx(dense, rel=1e-3)


def test_profiles_match_scipy_ranks():
    values = np.random.default_rng(0).poisson(1, (20, 7)).astype(np.float32)
    expected = stats.rankdata(values, axis=0) - 10.5
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    values[values == 0] = np.nan
    actual = compute_profiles(values, np.zeros(20, np.intp), "levels")
    np.testing.assert_allclose(actual, expected, atol=1e-6)
