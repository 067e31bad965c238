import doctest
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from app.core import BlendedClassifier
from app.core.estimators.base import TrainingSet
from app.core.estimators.blend import classifier
from app.core.estimators.blend.kernel_ridge import fit_rbf_models
from app.core.estimators.blend.members import PRIOR_WEIGHTS, BlendMembers
from app.core.estimators.blend.predictor import Blend, convert_scores_to_votes
from app.core.estimators.blend.screening import screen_features
from app.core.estimators.blend.stacking import fit_member_weights
from app.core.estimators.partition import search
from app.core.numeric import ridge

MATRIX_CONSTRUCTORS = [np.asarray, sparse.csr_array]


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def make_weighted_targets(n_rows):
    labels = np.arange(n_rows, dtype=np.int32) % 5 // 2
    weights = 1 / np.bincount(labels)[labels]
    return ridge.encode_class_targets(labels, weights, 3)[0], weights / weights.mean()


@parametrize_with_checks([BlendedClassifier(random_state=0)])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_docstring_example():
    results = doctest.testmod(classifier)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("to_matrix", MATRIX_CONSTRUCTORS)
@pytest.mark.parametrize("shape", [(40, 90), (90, 40)])
@pytest.mark.parametrize("max_exact_size", [10, 1000])
def test_ridge_matches_sklearn(monkeypatch, to_matrix, shape, max_exact_size):
    monkeypatch.setattr(ridge, "_MAX_GRAM_ORDER", max_exact_size)
    monkeypatch.setattr(ridge, "_list_candidate_penalties", lambda *_: np.array([shape[1]], float))
    values = draw_normal(*shape)
    targets, weights = make_weighted_targets(shape[0])
    variances = np.cov(values.T, aweights=weights, ddof=0).diagonal()
    values = 0.5 + values / np.sqrt(variances, dtype=np.float32)
    coefficients, intercepts = ridge.fit_ridge(to_matrix(values), targets, weights)
    reference = Ridge(shape[1]).fit(values, targets, weights)
    assert coefficients == pytest.approx(reference.coef_.T, abs=2e-4)
    assert intercepts == pytest.approx(reference.intercept_, abs=1e-3)


@pytest.mark.parametrize("n_columns", [40, 200, 1000])
def test_ridge_recovers_low_variance_signal(n_columns):
    labels = np.arange(400, dtype=np.int32) % 2
    factors = draw_normal(400, 4)
    factors[:, 3] = 0.01 * labels
    noise = 0.003 * draw_normal(400, n_columns, seed=2)
    values = factors @ draw_normal(4, n_columns, seed=1) + noise
    targets = ridge.encode_class_targets(labels[:100], np.ones(100), 2)[0]
    coefficients, intercepts = ridge.fit_ridge(values[:100], targets, np.ones(100))
    scores = values @ coefficients + intercepts
    assert scores[100:, 1] == pytest.approx(labels[100:] - 0.5, abs=0.3)


def test_rbf_ridge_matches_sklearn():
    train_values = draw_normal(50, 20)
    test_values = draw_normal(9, 20, seed=1)
    targets, weights = make_weighted_targets(50)
    scores = fit_rbf_models(train_values, targets, weights).compute_scores(test_values)
    for index, (gamma, penalty) in enumerate([(0.1 / 20, 0.05), (2 / 20, 0.3)]):
        reference = KernelRidge(penalty, kernel="precomputed")
        reference.fit(1 + rbf_kernel(train_values, gamma=gamma), targets, weights)
        expected = reference.predict(1 + rbf_kernel(test_values, train_values, gamma=gamma))
        assert scores[:, index] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("to_matrix", MATRIX_CONSTRUCTORS)
def test_screening_selects_mean_spread_and_correlated_features(to_matrix):
    values = draw_normal(300, 500)
    labels = np.arange(300, dtype=np.int32) % 2
    values[:, 10] += values[:, 30] + 1.5 * labels
    values[:, 20] *= 1 + 2 * labels
    columns = screen_features(to_matrix(values), labels)
    assert {10, 20, 30} <= set(columns)
    assert len(columns) <= 5


def test_predictor_matches_weighted_sum_of_members():
    labels = np.arange(60, dtype=np.int32) % 3
    values = draw_normal(60, 30) + 2 * np.eye(3, 30, dtype=np.float32)[labels]
    members = BlendMembers(TrainingSet(values, labels, np.ones(3), None), seed=0, n_jobs=1)
    n_members = len(PRIOR_WEIGHTS)
    for weights in (*np.eye(n_members), np.linspace(0.05, 0.4, n_members)):
        predictor = members.build_predictor(weights)
        predictor.validate(n_features=30, n_classes=3)
        scores = members.class_priors + members.compute_scores(values) @ weights
        expected = convert_scores_to_votes(scores)
        assert predictor.predict_votes(values) == pytest.approx(expected, abs=1e-4)
        assert members.compute_reliance(weights).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("member_name", "replacements", "array_name"),
    [
        (None, {"weights": np.ones(2)}, "blend.weights"),
        (None, {"intercepts": [1, np.nan]}, "blend.offsets"),
        (None, {"screened_columns": [-1]}, "blend.screened"),
        (None, {"screened_columns": [1]}, "blend.screened"),
        ("linear", {"coefficients": np.ones((2, 2))}, "linear.coefficients"),
        ("linear", {"intercepts": [1, 1e13]}, "linear.intercepts"),
        ("rbf", {"support_vectors": np.ones((1, 2))}, "radial.support"),
        ("rbf", {"coefficients": np.ones((1, 2, 2))}, "radial.coefficients"),
        ("rbf", {"gammas": [0]}, "radial.gammas"),
        ("rbf", {"gammas": [], "coefficients": np.ones((0, 2, 1))}, "radial.gammas"),
        ("rbf", {"gammas": np.ones(3), "coefficients": np.ones((3, 2, 1))}, "radial.gammas"),
        (
            "rbf",
            {"support_vectors": np.ones((0, 1)), "coefficients": np.ones((1, 2, 0))},
            "radial.support",
        ),
    ],
)
def test_validate_names_invalid_array(member_name, replacements, array_name):
    predictor = Blend.create_minimal()
    predictor.validate(n_features=1, n_classes=2)
    owner = getattr(predictor, member_name) if member_name else predictor
    arrays = {
        name: np.array(value, getattr(owner, name).dtype) for name, value in replacements.items()
    }
    corrupted = replace(owner, **arrays)
    if member_name:
        corrupted = replace(predictor, **{member_name: corrupted})
    with pytest.raises(ValueError, match=f"Array '{array_name}'"):
        corrupted.validate(n_features=1, n_classes=2)


def test_inner_fold_members_skip_hyperparameter_search(monkeypatch):
    labels = np.arange(60, dtype=np.int32) % 2
    values = draw_normal(60, 30) + np.float32(labels[:, None])
    training = TrainingSet(values, labels, np.ones(2), None)
    final_members = BlendMembers(training, seed=0, n_jobs=1)
    monkeypatch.delattr(search, "_build_inner_fold")
    fold_members = BlendMembers(training, seed=0, n_jobs=1, final_members=final_members)
    assert np.array_equal(
        fold_members.ensemble_predictor.predict_votes(values),
        final_members.ensemble_predictor.predict_votes(values),
    )


@pytest.mark.parametrize(("n_groups", "is_significant"), [(400, True), (4, False)])
def test_stacking_departs_from_prior_only_if_significant(n_groups, is_significant):
    labels = np.arange(n_groups, dtype=np.int32) % 2
    margins = np.column_stack([labels - 0.5, np.zeros(n_groups)]) + draw_normal(n_groups, 2) / 2
    group_ids = np.arange(400) % n_groups
    scores = np.stack([-margins, margins], axis=1)[group_ids]
    signal_weight, noise_weight = fit_member_weights(
        scores, labels[group_ids], np.ones(2), group_ids, np.array([0.5, 0.5])
    )
    if is_significant:
        assert signal_weight > 5 * noise_weight
    else:
        assert signal_weight == noise_weight


def test_stacking_prefers_accurate_member_to_overconfident_member():
    labels = np.arange(2000, dtype=np.int32) % 2
    noise = draw_normal(2000, 2)
    accurate_margins = 0.3 * (labels - 0.5 + 0.15 * noise[:, 0])
    overconfident_margins = np.tanh(9 * (labels - 0.5 + 0.3 * noise[:, 1])) / 2
    margins = np.column_stack([accurate_margins, overconfident_margins])
    scores = np.stack([-margins, margins], axis=1)
    weights = fit_member_weights(scores, labels, np.ones(2), np.arange(2000), np.array([0.5, 0.5]))
    assert np.mean((margins @ weights > 0) != labels) < 0.005


def make_weak_linear_signal(labels, seed):
    return draw_normal(len(labels), 1500, seed=seed) + 0.13 * labels[:, None]


def make_concentric_circles(labels, seed):
    values = draw_normal(len(labels), 1500, seed=seed)
    values[:, :2] *= ((0.7 + 1.3 * labels) / np.linalg.norm(values[:, :2], axis=1))[:, None]
    return values


@pytest.mark.parametrize(
    ("make_values", "expected_members"),
    [
        (make_weak_linear_signal, ["linear", "sparse_linear"]),
        (make_concentric_circles, ["local_radial", "screened_forest"]),
    ],
)
def test_member_weights_adapt_to_data(make_values, expected_members):
    labels = np.arange(200) % 2
    model = BlendedClassifier(random_state=0).fit(make_values(labels, seed=0), labels)
    weights = model.feature_facts().summary["member_weights"]
    fitted_weight = sum(weights[name] for name in expected_members)
    prior_weight = sum(PRIOR_WEIGHTS[name] for name in expected_members)
    assert fitted_weight > prior_weight + 0.1
    assert model.score(make_values(labels, seed=1), labels) > 0.88
