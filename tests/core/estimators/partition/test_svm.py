import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from app.core.estimators.partition.svm import fit_svm_path

COSTS = np.array([0.05, 1, 30], np.float32)


def make_kernel_data(n_classes, gamma):
    rng = np.random.default_rng(0)
    labels = (np.arange(90) % n_classes).astype(np.int32)
    points = rng.normal(size=(90, 6)) + rng.normal(size=(n_classes, 6))[labels] / 2
    weights = rng.uniform(0.5, 2, 90).astype(np.float32)
    return rbf_kernel(points, gamma=gamma).astype(np.float32), labels, weights


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("gamma", [0.02, 0.5])
def test_margins_match_libsvm_on_training_and_masked_rows(n_classes, gamma):
    gram, labels, weights = make_kernel_data(n_classes, gamma)
    weights[70:] = 0
    path = fit_svm_path(gram, labels, weights, n_classes, COSTS)
    assert not path.coefficients[..., 70:].any()
    kernel_expansion = path.coefficients @ gram + path.intercepts[..., None]
    np.testing.assert_allclose(path.margins, kernel_expansion, atol=1e-3)
    positive_classes = [1] if n_classes == 2 else range(n_classes)
    for cost, margins in zip(COSTS, path.margins, strict=True):
        for positive_class, actual in zip(positive_classes, margins, strict=True):
            reference = SVC(kernel="precomputed", C=cost, tol=1e-6)
            reference.fit(gram[:70, :70], labels[:70] == positive_class, weights[:70])
            np.testing.assert_allclose(actual, reference.decision_function(gram[:, :70]), atol=0.02)


def test_class_with_zero_weight_has_negative_margin():
    gram, labels, weights = make_kernel_data(3, 0.5)
    path = fit_svm_path(gram, labels, weights * (labels != 2), 3, COSTS)
    assert (path.margins[:, 2] == -1).all()


def test_identical_rows_predict_majority_class():
    labels = np.array([0, 1, 1, 1] * 5, np.int32)
    path = fit_svm_path(np.ones((20, 20), np.float32), labels, np.ones(20, np.float32), 2, COSTS)
    np.testing.assert_allclose(path.margins, 1, atol=0.01)
