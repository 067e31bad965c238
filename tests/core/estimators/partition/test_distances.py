import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from app.core.estimators.partition.distances import DistanceMatrix, fit_svm
from tests.core.estimators.partition.helpers import make_sparse_counts, make_training_rows


@pytest.mark.parametrize(("n_columns", "has_sparse_points"), [(400, True), (30, False)])
def test_sparse_distances_and_sensitivity_match_dense(n_columns, has_sparse_points):
    values, labels = make_sparse_counts(300)
    columns = np.arange(n_columns)[::-1]
    weights = np.linspace(1, 3, 400)
    sparse_rows = make_training_rows(values, labels)
    dense_rows = make_training_rows(values.toarray(), labels)
    points = values.toarray()[:, columns]
    expected = cdist(points, points, "sqeuclidean", w=weights[columns] / weights[columns].sum())

    sparse_matrix = DistanceMatrix.from_rows(sparse_rows, columns, weights)
    dense_matrix = DistanceMatrix.from_rows(dense_rows, columns, weights)
    assert sparse.issparse(sparse_matrix.points) == has_sparse_points
    for matrix in (sparse_matrix, dense_matrix):
        np.testing.assert_allclose(matrix.squared_distances, expected, atol=1e-5)

    sparse_svm = fit_svm(sparse_rows, columns, weights, gamma=1, cost=4, sensitivity_stride=2)
    dense_svm = fit_svm(dense_rows, columns, weights, gamma=1, cost=4, sensitivity_stride=2)
    np.testing.assert_allclose(sparse_svm.sensitivity, dense_svm.sensitivity, rtol=0.02, atol=1e-5)
