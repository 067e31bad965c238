import doctest

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.metrics import recall_score

from app.core.errors import LimitError
from app.core.estimators.partition import classifier
from app.core.numeric.splits import split_folds
from tests.core.estimators.partition.helpers import (
    fit_classifier,
    make_marker_data,
    make_sparse_counts,
    make_spectra,
)

PRESETS = ["adaptive", "paper"]


def get_warning_codes(model):
    return [warning.code for warning in model.get_fit_warnings()]


def test_docstring_example():
    results = doctest.testmod(classifier)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize(
    ("shape", "min_accuracy"),
    [
        ((36, 40, 3), 0.97),
        ((40, 2, 2, 1), 0.95),
        ((60, 3000, 2, 1), 0.95),
        ((150, 1000, 15, 3), 0.9),
    ],
    ids=["few_features", "two_features", "two_markers_in_3000", "many_classes"],
)
def test_default_accuracy_on_marker_data(shape, min_accuracy):
    test = make_marker_data(300, *shape[1:], seed=9)
    for seed in range(3):
        assert fit_classifier(*make_marker_data(*shape, seed=seed)).score(*test) >= min_accuracy


def test_auto_discretizer_selects_mdl_for_variance_difference():
    values, labels = make_marker_data(600, 300, 2, shift=0)
    values[:, :4] *= 1 + 4 * labels[:, None]
    model = fit_classifier(values[:200], labels[:200])
    assert model.resolved_params_.discretiser == "mdl"
    assert model.score(values[200:], labels[200:]) > 0.9


def test_accuracy_on_interaction_with_main_effect():
    values = np.random.default_rng(0).normal(size=(800, 4))
    labels = values[:, 0] * values[:, 1] + 0.3 * values[:, 2] > 0
    model = fit_classifier(values[:400], labels[:400])
    assert model.score(values[400:], labels[400:]) > 0.88


def test_inner_validation_has_no_selection_bias():
    values, labels = make_marker_data(260, 3000, 2, shift=0)
    model = fit_classifier(values[:60], labels[:60])
    assert model.predict_proba(values[60:]).max(axis=1).mean() < 0.62


def test_groups_prevent_replicate_leakage_in_inner_validation():
    groups = np.repeat(np.arange(24), 5)
    subject_values, _ = make_marker_data(24, 200, 2, shift=0)
    values = subject_values[groups] + np.random.default_rng(1).normal(0, 0.1, (120, 200))
    labels = groups % 2
    assert fit_classifier(values, labels, groups).predictor_.inverse_temperature < 1
    assert fit_classifier(values, labels).predictor_.inverse_temperature > 1


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    "dataset",
    [make_marker_data(90, 4000, 3), make_spectra(60), make_sparse_counts(150)],
    ids=["dense", "damped", "sparse"],
)
def test_fit_is_independent_of_n_jobs(preset, dataset):
    serial = fit_classifier(*dataset, preset=preset, n_jobs=1)
    parallel = fit_classifier(*dataset, preset=preset, n_jobs=3)
    np.testing.assert_equal(vars(serial.predictor_), vars(parallel.predictor_))
    np.testing.assert_equal(vars(serial.feature_facts()), vars(parallel.feature_facts()))


@pytest.mark.parametrize("preset", PRESETS)
def test_sparse_input_yields_sparse_support_vectors(preset):
    model = fit_classifier(*make_sparse_counts(300), preset=preset)
    assert model.score(*make_sparse_counts(300, seed=1)) > 0.85
    assert 0 < len(model.predictor_.support_indices) < len(model.predictor_.columns) * 300 / 4


@pytest.mark.parametrize(
    "params",
    [
        {"discretiser": "mdl", "voters": 2},
        {"discretiser": "three_state", "relevance_threshold": 0.2},
        {"pooled_share": 0, "C": [1, 10], "gamma": 0.5},
        {"search": "per_subset", "inner_folds": 2, "voting": "majority"},
        {"n_estimators": 1, "max_relevant": 9, "soften_tails": False},
        {"preset": "paper", "discretiser": "auto", "voters": "auto", "gamma": [0.1, 1]},
    ],
    ids=str,
)
def test_resolved_params_reproduce_fit(params):
    train = make_marker_data(60, 80, 3)
    test = make_marker_data(90, 80, 3, seed=1)
    model = fit_classifier(*train, **params)
    assert model.score(*test) > 0.9
    refitted = fit_classifier(*train, **model.resolved_params_.model_dump())
    np.testing.assert_array_equal(refitted.predictor_.coefficients, model.predictor_.coefficients)


@pytest.mark.parametrize(
    "params", [{"C": 0}, {"gamma": []}, {"C": [1] * 21}, {"voters": 0}, {"pooled_share": 1}]
)
def test_fit_rejects_out_of_range_params(params):
    [param_name] = params
    with pytest.raises(ValidationError, match=param_name):
        fit_classifier(*make_marker_data(12, 9, 2), **params)


def test_fit_rejects_too_many_classes():
    with pytest.raises(LimitError, match="classes"):
        fit_classifier(np.arange(3003.0)[:, None], np.arange(3003) % 1001)


def test_paper_preset_uses_majority_vote_of_20_disjoint_subsets():
    values, labels = make_marker_data(60, 400, 2, markers_per_class=150, shift=1.5)
    values += np.random.default_rng(1).normal(size=(60, 1))
    model = fit_classifier(values, labels, preset="paper")
    columns = np.concatenate(model.subsets_)
    assert len(model.subsets_) == len(model.predictor_.gammas) == 20
    assert len(set(columns)) == len(columns)

    test_values = make_marker_data(100, 400, 2, shift=0, seed=2)[0] + 0.75
    margins = model.predictor_.compute_margins(model.prepare(test_values))
    positive_votes = (margins > 0).sum(axis=(1, 2))
    has_majority = positive_votes != 10
    expected = positive_votes[has_majority] > 10
    np.testing.assert_array_equal(model.predict(test_values)[has_majority], expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_feature_facts_identify_markers_and_duplicate(preset):
    values, labels = make_marker_data(90, 200, 3, markers_per_class=2)
    values[:, 199] = values[:, 0]
    attributes = fit_classifier(values, labels, preset=preset).feature_facts()
    marker_columns = [0, 1, 2, 3, 4, 5, 199]
    assert sorted(np.argsort(-attributes.informativeness)[:7]) == marker_columns
    assert attributes.reliance[marker_columns].sum() > 0.75
    assert attributes.reliance.sum() == pytest.approx(1)
    assert attributes.details["subset"][199] > attributes.details["subset"][0]
    assert attributes.details["represented_by"][199] in (0, 1)


def test_reliance_matches_feature_ablation():
    values, labels = make_marker_data(200, 12, 2, shift=0)
    values += labels[:, None] * np.linspace(0, 1.5, 12, dtype=np.float32)
    model = fit_classifier(values, labels)
    prepared = model.prepare(values)

    def compute_mean_margins(rows):
        return model.predictor_.compute_margins(rows)[..., 0] @ model.predictor_.vote_weights

    baseline = compute_mean_margins(prepared)
    masks = ~np.eye(12, dtype=bool)
    changes = [np.abs(compute_mean_margins(prepared * mask) - baseline).mean() for mask in masks]
    np.testing.assert_allclose(model.feature_facts().reliance, changes / sum(changes), atol=0.02)


def test_fit_warns_about_few_or_no_relevant_features():
    train = make_marker_data(45, 40, 3)
    noise = make_marker_data(200, 6, 2, shift=0)
    assert get_warning_codes(fit_classifier(*train)) == []
    assert get_warning_codes(fit_classifier(*train, preset="paper")) == ["few_subsets"]
    assert "no_mdl_cuts" in get_warning_codes(fit_classifier(*noise, preset="paper"))
    model = fit_classifier(*train, relevance_threshold=0.99)
    assert get_warning_codes(model) == ["no_relevant_features"]
    assert model.score(*make_marker_data(90, 40, 3, seed=1)) > 0.9


@pytest.mark.parametrize("preset", PRESETS)
def test_constant_features_predict_majority_class(preset):
    model = fit_classifier(np.ones((9, 3)), ["a", "b", "b"] * 3, preset=preset)
    model.predictor_.validate(n_features=0, n_classes=2)
    assert model.predict(np.ones((1, 3))).tolist() == ["b"]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("groups", [None, [0] * 4, [0, 0, 1, 2]])
def test_fit_with_single_row_or_single_group_classes(preset, groups):
    values = np.array([[0, 0], [0.1, 0], [9, 0], [0, 9]])
    labels = [0, 0, 1, 2]
    assert fit_classifier(values, labels, groups, preset=preset).predict(values).tolist() == labels


@pytest.mark.parametrize("preset", PRESETS)
def test_balanced_class_weight_improves_minority_recall(preset):
    values, labels = make_marker_data(1800, 3, 10, markers_per_class=0)
    labels = labels == 0
    values[labels] += 0.8

    def compute_recall(class_weight):
        model = fit_classifier(values[:600], labels[:600], preset=preset, class_weight=class_weight)
        return recall_score(labels[600:], model.predict(values[600:]))

    assert compute_recall("balanced") > compute_recall(None) + 0.2


def test_sharding_outperforms_subsampling_on_many_rows(monkeypatch):
    values = np.random.default_rng(0).normal(size=(15_000, 6))
    labels = np.digitize((values[:, :3] ** 2).sum(axis=1), [1.5, 3.5])
    train = (values[:9000], labels[:9000])
    test = (values[9000:], labels[9000:])
    sharded = fit_classifier(*train)
    monkeypatch.setattr(classifier, "MAX_SHARDS", 1)
    subsampled = fit_classifier(*train)
    assert get_warning_codes(sharded) == []
    assert get_warning_codes(subsampled) == ["rows_sampled"]
    sharded.predictor_.validate(n_features=6, n_classes=3)
    assert sharded.score(*test) > max(0.95, subsampled.score(*test))


@pytest.mark.parametrize("preset", PRESETS)
def test_accuracy_on_prostate_dataset(real_data, preset):
    with np.load(real_data / "benchmarks" / "singh.npz") as archive:
        values = archive["X"]
        labels = archive["y"]
    accuracies = []
    for train, test in split_folds(labels, None, 5, 0):
        model = fit_classifier(values[train], labels[train], preset=preset)
        accuracies.append(model.score(values[test], labels[test]))
    assert np.mean(accuracies) > 0.88
