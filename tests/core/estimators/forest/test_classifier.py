import doctest
import inspect
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydantic import ValidationError
from scipy import sparse

from app.core.errors import InputError
from app.core.estimators.forest import builder, classifier
from app.core.estimators.forest.classifier import StratifiedRandomForestClassifier
from app.core.estimators.forest.params import ForestParams

PARAMETER_SETS = [
    {},
    {"preset": "paper", "subspace": "5L"},
    {"measure": "lda"},
    {"measure": "chi2", "threshold": "mean"},
    {"measure": "anova", "threshold": 0.005},
    {"threshold": "c_s2"},
    {"strata": "recomputed"},
    {"strata": "recomputed", "threshold": "c_s2", "measure": "lda", "n_estimators": 15},
    {"strata": "strong_only"},
    {"sampling": "uniform", "subspace": "sqrt", "split": "oblique"},
    {"sampling": "weighted", "split": "axis"},
    {"class_weight": "balanced", "log_transform": True},
]


def fit_forest(X, y, **params):
    params = {"n_estimators": 40, "random_state": 0} | params
    return StratifiedRandomForestClassifier(**params).fit(X, y)


def compute_holdout_accuracy(X, y, n_train, **params):
    forest = fit_forest(X[:n_train], y[:n_train], **params)
    return forest.score(X[n_train:], y[n_train:])


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def make_dense_data(n_rows=300):
    X = make_noise(n_rows, 200)
    y = np.arange(n_rows) % 3
    X[:, :30] += 1.5 * (np.arange(30) % 3 == y[:, None])
    return X, y


def make_sparse_counts(n_rows=300):
    y = np.arange(n_rows) % 3
    rates = np.full((n_rows, 600), 0.005)
    rates[:, :30] += 0.6 * (np.arange(30) % 3 == y[:, None])
    return sparse.csr_array(np.random.default_rng(0).poisson(rates)), y


def assert_forests_equal(actual, expected):
    np.testing.assert_equal(asdict(actual.predictor_), asdict(expected.predictor_))


@pytest.mark.parametrize("make_data", [make_dense_data, make_sparse_counts])
@pytest.mark.parametrize("params", PARAMETER_SETS, ids=str)
def test_fit_is_accurate_and_independent_of_n_jobs(make_data, params):
    X, y = make_data()
    forest = fit_forest(X[:120], y[:120], **params)
    forest.predictor_.validate(len(forest.preprocessor_.source), 3)
    assert forest.score(X[120:], y[120:]) > 0.85
    assert_forests_equal(fit_forest(X[:120], y[:120], n_jobs=7, **params), forest)


def test_fit_depends_on_seed_but_not_on_batch_or_buffer_size(monkeypatch):
    X, y = make_dense_data()
    forest = fit_forest(X, y)
    monkeypatch.setattr(builder, "_MAX_BATCH_ROWS", 700)
    monkeypatch.setattr(builder, "_MIN_BUFFER_WEIGHTS", 50)
    assert_forests_equal(fit_forest(X, y), forest)
    reseeded_forest = fit_forest(X, y, random_state=1)
    assert reseeded_forest.predictor_.thresholds[0] != forest.predictor_.thresholds[0]


@pytest.mark.parametrize("density", [0.02, 0.1, 0.6])
def test_sparse_and_dense_input_give_equal_forests(density):
    X, y = make_dense_data()
    X *= np.random.default_rng(1).random(X.shape) < density
    assert_forests_equal(fit_forest(sparse.csr_array(X), y), fit_forest(X, y))


@given(
    X=arrays(
        np.float32,
        st.tuples(st.integers(2, 12), st.integers(1, 12)),
        elements=st.sampled_from([0, 0, 1, np.nan]) | st.floats(width=32, allow_infinity=False),
    ),
    n_classes=st.integers(2, 12),
)
@pytest.mark.parametrize("params", PARAMETER_SETS, ids=str)
def test_fit_on_arbitrary_small_input_gives_valid_forest(X, n_classes, params):
    forest = fit_forest(X, np.arange(len(X)) % n_classes, **params | {"n_estimators": 5})
    forest.predictor_.validate(len(forest.preprocessor_.source), len(forest.classes_))
    assert forest.predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert np.isfinite(forest.feature_facts().reliance).all()


def test_accuracy_with_one_strong_and_many_weak_features():
    X = make_noise(400, 4000)
    y = np.arange(400) % 2
    X[:, 1:2500] += 0.12 * y[:, None]
    X[:, 0] += 4 * y
    assert compute_holdout_accuracy(X, y, 100, n_estimators=200) > 0.93


def test_accuracy_with_variance_difference_only():
    X = make_noise(600, 500)
    y = np.arange(600) % 2
    X[:, :4] *= 1 + 2 * y[:, None]
    assert compute_holdout_accuracy(X, y, 300) > 0.85


def test_accuracy_with_many_classes_and_one_marker_per_class():
    X = make_noise(1500, 1000)
    y = np.arange(1500) % 100
    X[np.arange(1500), y] += 5
    assert compute_holdout_accuracy(X, y, 1000, n_estimators=20) > 0.85


def test_accuracy_with_similar_subtypes_in_distant_groups():
    X = make_noise(600, 3000)
    y = np.arange(600) % 4
    X[:, :1000] += 2 * (y[:, None] > 1)
    X[:, 1000:1010] += 1.8 * (y[:, None] == 1)
    X[:, 1010:1020] += 1.8 * (y[:, None] == 3)
    assert compute_holdout_accuracy(X, y, 120) > 0.95


def test_accuracy_with_heavy_tailed_noise():
    X = np.random.default_rng(0).standard_cauchy((600, 2000))
    y = np.arange(600) % 2
    X[:, :20] += 1.5 * y[:, None]
    assert compute_holdout_accuracy(X, y, 150, n_estimators=200) > 0.85


def test_accuracy_with_xor_interaction_in_few_features():
    X = make_noise(2000, 10)
    y = X[:, 0] * X[:, 1] > 0
    assert compute_holdout_accuracy(X, y, 1500) > 0.9


def test_accuracy_with_weak_spectral_band_and_varying_baseline():
    y = np.arange(300) % 2
    wavelengths = np.linspace(0, 1, 200)
    noise = make_noise(300, 202)
    spectra = noise[:, :1] + noise[:, 1:2] * wavelengths + 1e-3 * noise[:, 2:]
    spectra += 0.01 * y[:, None] * np.sin(40 * wavelengths)
    assert compute_holdout_accuracy(spectra, y, 100) > 0.9


def test_balanced_class_weight_increases_minority_recall():
    X = make_noise(3000, 20)
    y = np.arange(3000) % 10 == 0
    X[y, :5] += 0.6
    X_minority = X[1000:][y[1000:]]

    def compute_recall(class_weight):
        return fit_forest(X[:1000], y[:1000], class_weight=class_weight).predict(X_minority).mean()

    assert compute_recall("balanced") > compute_recall(None) + 0.4


def test_recomputed_strata_find_branch_specific_feature():
    X = make_noise(600, 300)
    y = np.arange(600) % 4
    X[:, :40] += 3 * (y[:, None] > 1)
    X[:, 40] += 4 * (y % 2)
    X[:, 40] += 40 * make_noise(600)[::-1] * (y > 1)  # masks the effect in an F test on all rows
    X[:, 41] += 4 * (y == 3)
    params = {"measure": "anova", "threshold": "fdr", "multiclass": "leading"}
    recomputed_accuracy = compute_holdout_accuracy(X, y, 200, strata="recomputed", **params)
    assert recomputed_accuracy > compute_holdout_accuracy(X, y, 200, **params) + 0.05


def test_c_s2_threshold_shrinks_strong_stratum_for_sparse_signal():
    X = make_noise(200, 1000)
    y = np.arange(200) % 2
    X[:, :5] += 1.5 * y[:, None]
    strata = fit_forest(X, y, threshold="c_s2").strata_
    assert strata.is_strong[:5].all()
    assert strata.n_strong <= 100 < fit_forest(X, y, threshold="mean").strata_.n_strong


def test_feature_facts_identify_informative_features():
    attributes = fit_forest(*make_dense_data()).feature_facts()
    assert attributes.informativeness.sum() == pytest.approx(attributes.reliance.sum()) == 1
    assert attributes.reliance[:30].sum() > 0.8
    assert set(attributes.details["stratum"][:30]) == {"strong"}
    is_strong = attributes.informativeness >= attributes.summary["threshold"]
    assert attributes.summary["n_strong"] == is_strong.sum()


def test_out_of_bag_strength_excludes_in_bag_rows():
    X = make_noise(200, 10)
    y = np.arange(200) % 2
    forest = fit_forest(X, y, sampling="uniform")
    assert forest.score(X, y) == 1
    assert abs(forest.out_of_bag_strength(X, y).strength) < 0.1
    with pytest.raises(InputError, match=r"50 rows .* expected 200 .* training rows"):
        forest.out_of_bag_strength(X[:50], y[:50])


def test_estimator_defaults_match_forest_params():
    defaults = StratifiedRandomForestClassifier().get_params()
    assert {name: defaults[name] for name in ForestParams.model_fields} == dict(ForestParams())
    assert all(field.description for field in ForestParams.model_fields.values())


def test_docstring_lists_every_parameter_and_default():
    lines = inspect.getdoc(StratifiedRandomForestClassifier).splitlines()
    for name, default in StratifiedRandomForestClassifier().get_params().items():
        (line,) = (line for line in lines if line.startswith(f"{name} : "))
        assert line.replace('"', "'").endswith(f"default={default!r}")


def test_docstring_example():
    results = doctest.testmod(classifier)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize(
    "params",
    [
        {"n_estimators": 10**6},
        {"subspace": 0},
        {"subspace": 1.5},
        {"subspace": "L"},
        {"threshold": 2},
    ],
    ids=str,
)
def test_invalid_parameter_error_names_parameter(params):
    (parameter_name,) = params
    with pytest.raises(ValidationError, match=parameter_name):
        fit_forest(*make_dense_data(), **params)
