import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from app.core.estimators.logistic.predictor import compute_softmax
from app.core.estimators.logistic.solver import ElasticNetSolver, to_design

PENALTY = 0.03


def make_rows(n_classes):
    rng = np.random.default_rng(0)
    labels = (np.arange(120) % n_classes).astype(np.int32)
    values = rng.normal(size=(120, 300)) + (np.arange(300) // 2 == labels[:, None])
    return np.where(abs(values) > 0.5, values, 0).astype(np.float32), labels


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0.5), (2, 1.0), (3, 0.5)])
def test_solution_matches_scikit_learn(container, n_classes, l1_ratio):
    values, labels = make_rows(n_classes)
    weights = np.where(labels == 0, 2.0, 1.0)
    weights[100:] = 0
    solver = ElasticNetSolver(to_design(container(values)), labels, weights, l1_ratio)
    solver.solve(PENALTY)
    reference = LogisticRegression(
        C=1 / (PENALTY * weights.sum()),
        l1_ratio=l1_ratio,
        solver="saga",
        tol=1e-6,
        max_iter=5000,
        random_state=0,
    ).fit(values[:100].astype(np.float64), labels[:100], weights[:100])
    columns, coefficients = solver.get_coefficients()
    actual = np.zeros((n_classes, 300))
    actual[:, columns] = coefficients
    assert 0 < len(columns) < 200
    np.testing.assert_allclose(actual[-len(reference.coef_) :], reference.coef_, atol=0.02)
    probabilities = compute_softmax(solver.logits.T)
    np.testing.assert_allclose(probabilities, reference.predict_proba(values), atol=0.03)
