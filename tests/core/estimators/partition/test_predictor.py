from dataclasses import fields, replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from app.core.estimators.partition.predictor import SvmEnsemble
from app.core.estimators.partition.scoring import aggregate_votes
from tests.core.estimators.partition.helpers import (
    fit_classifier,
    make_marker_data,
    make_sparse_counts,
    make_spectra,
)

FIT_CASES = {
    "binary": (make_marker_data(60, 50, 2, shift=1), {}),
    "paper": (make_marker_data(60, 50, 4), {"preset": "paper"}),
    "damped": (make_spectra(60), {"damp_factors": True}),
    "sparse": (make_sparse_counts(120), {}),
}


@pytest.fixture(scope="module", params=FIT_CASES)
def fitted_ensemble(request):
    """Return (predictor, prepared training rows, n_classes)."""
    (values, labels), params = FIT_CASES[request.param]
    model = fit_classifier(values, labels, **params)
    return model.predictor_, model.prepare(values), len(model.classes_)


def compute_reference_margins(predictor, prepared):
    shape = (len(predictor.columns), predictor.squared_norms.shape[1])
    if sparse.issparse(prepared):
        prepared = prepared.toarray()
        arrays = (predictor.support_values, predictor.support_indices, predictor.support_offsets)
        vectors = sparse.csr_array(arrays, shape).toarray().T
    else:
        vectors = predictor.support_values.reshape(shape).T
    factors = predictor.factors.astype(float)
    rows = (prepared - prepared @ factors.T @ factors)[:, predictor.columns] * predictor.scales
    subset_slices = [slice(start, stop) for start, stop in pairwise(predictor.segment_offsets[:-1])]
    svm_slices = [*subset_slices, slice(None)]
    svm_coefficients = [*predictor.coefficients, predictor.pooled_coefficients]
    margins = []
    # Without a pooled SVM, `gammas` is one element shorter than the other two lists.
    for gamma, columns, coefficients in zip(
        predictor.gammas, svm_slices, svm_coefficients, strict=False
    ):
        distances = cdist(rows[:, columns], vectors[: coefficients.shape[1], columns])
        margins.append(np.exp(-gamma * distances**2) @ coefficients.T)
    return np.stack(margins, axis=1) + predictor.intercepts


def test_margins_match_kernel_expansion(fitted_ensemble):
    predictor, prepared, _ = fitted_ensemble
    expected = compute_reference_margins(predictor, prepared)
    np.testing.assert_allclose(predictor.compute_margins(prepared), expected, atol=1e-3)


def test_subset_and_pooled_svms_match_libsvm():
    values, labels = make_marker_data(80, 30, 2, shift=1)
    params = {"C": 2, "gamma": 0.5, "voters": 3, "feature_weights": "equal"}
    model = fit_classifier(values[:60], labels[:60], **params)
    prepared = model.prepare(values)
    svm_columns = [*model.partition_.subsets[:3], model.predictor_.columns]
    svm_margins = model.predictor_.compute_margins(prepared)[..., 0].T
    for columns, actual in zip(svm_columns, svm_margins, strict=True):
        reference = SVC(C=2, gamma=0.5 / len(columns)).fit(prepared[:60, columns], labels[:60])
        expected = reference.decision_function(prepared[:, columns])
        np.testing.assert_allclose(actual, expected, atol=0.01)


def test_votes_are_independent_of_batch_size_and_sparsity(fitted_ensemble, monkeypatch):
    predictor, prepared, _ = fitted_ensemble
    votes = predictor.predict_votes(prepared)
    row_votes = [predictor.predict_votes(prepared[row : row + 1])[0] for row in range(len(votes))]
    np.testing.assert_array_equal(row_votes, votes)
    sparse_prepared = sparse.csr_array(prepared)
    np.testing.assert_array_equal(predictor.predict_votes(sparse_prepared), votes)
    np.testing.assert_array_equal(predictor.predict_votes(sparse_prepared.toarray()), votes)
    monkeypatch.setattr("app.core.estimators.partition.predictor._MAX_BATCH_CELLS", 500)
    np.testing.assert_array_equal(predictor.predict_votes(prepared), votes)


def test_votes_are_finite_for_extreme_values(fitted_ensemble):
    predictor, prepared, _ = fitted_ensemble
    outlier = np.full((1, prepared.shape[1]), 1e9, np.float32)
    overflowing = replace(predictor, scales=np.full_like(predictor.scales, 1e20))
    assert predictor.predict_votes(outlier).sum() == pytest.approx(1)
    assert overflowing.predict_votes(outlier).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("margins", "uses_majority_vote", "expected_label"),
    [([0.1, 0.1, -9], True, 1), ([0.1, 0.1, -9], False, 0), ([1, -2], True, 0), ([2, -1], True, 1)],
)
def test_majority_vote_breaks_ties_by_margin(margins, uses_majority_vote, expected_label):
    margins = np.array(margins, np.float32)
    votes = np.empty((1, 2), np.float32)
    vote_weights = np.ones_like(margins)
    aggregate_votes(margins.reshape(1, -1, 1), vote_weights, 2.0, uses_majority_vote, votes)
    assert votes.argmax() == expected_label
    assert votes.sum() == pytest.approx(1)


def generate_invalid_values(field_name, value):
    """Yield replacements for a field that have an invalid type, shape or element."""
    if not isinstance(value, np.ndarray):
        yield from ("1", float("nan"))
        return
    yield value.astype(np.float64)
    yield value[None]
    for axis in range(value.ndim):
        if (field_name, axis) != ("factors", 0):  # any number of factors is valid
            yield np.insert(value, [0] * 200, 0, axis)
    if value.size:
        invalid_elements = (-1, 2**30) if value.dtype == np.int32 else (np.nan, np.inf, -1e30)
        for element in invalid_elements:
            corrupted = value.copy()
            corrupted.flat[value.size // 2] = element
            yield corrupted


def test_validate_rejects_invalid_fields(fitted_ensemble):
    predictor, prepared, n_classes = fitted_ensemble
    n_features = prepared.shape[1]
    predictor.validate(n_features, n_classes)
    for field in fields(predictor):
        for invalid_value in generate_invalid_values(field.name, getattr(predictor, field.name)):
            with pytest.raises(ValueError, match="ensemble"):
                replace(predictor, **{field.name: invalid_value}).validate(n_features, n_classes)
    with pytest.raises(ValueError, match="ensemble"):
        predictor.validate(int(predictor.columns.max()), n_classes)
    with pytest.raises(ValueError, match="ensemble"):
        predictor.validate(n_features, n_classes + 1)


def test_minimal_ensemble_is_valid():
    predictor = SvmEnsemble.create_minimal()
    predictor.validate(n_features=1, n_classes=2)
    assert predictor.predict_votes(np.ones((1, 1), np.float32)).argmax() == 1
