"""No information about a test row may reach the model that is scored on it."""

from dataclasses import replace

import numpy as np
import pytest

from app.core.numeric import splits
from app.core.training.permutation import permute_labels
from app.core.training.pipeline import train_model
from tests.core.simulated_data import METHODS, get_warning_codes, make_plan, make_samples

METHOD_CONFIGURATIONS = [
    ("srf", {}),
    ("srf", {"preset": "paper"}),
    ("srf", {"strata": "strong_only"}),
    ("srf", {"max_features": 10}),
    ("rpe", {}),
    ("rpe", {"preset": "paper"}),
    ("logistic", {}),
    ("auto", {}),
]


@pytest.mark.parametrize(("method", "params"), METHOD_CONFIGURATIONS, ids=str)
def test_permuted_labels_score_at_chance(method, params):
    """Selecting among 1,000 features before cross-validation would score above 0.8."""
    scores = []
    for seed in range(4):
        samples = make_samples(n_features=1000, seed=seed)
        labels = np.random.default_rng(seed).permutation(samples.labels).tolist()
        metrics = train_model(replace(samples, labels=labels), make_plan(method, params)).metrics
        scores.append([metrics.accuracy, metrics.auc, metrics.baselines.linear.accuracy])
        assert metrics.log_loss < 0.95
    assert np.mean(scores, axis=0) == pytest.approx([0.5] * 3, abs=0.11)


@pytest.mark.parametrize(
    ("method", "params"), [*METHOD_CONFIGURATIONS, ("auto", {"max_features": 10})], ids=str
)
@pytest.mark.parametrize("n_folds", [3, 5])
def test_prediction_is_independent_of_other_test_rows(method, params, n_folds):
    samples = make_samples((20, 20), 30, signal=1)
    samples.values[::3, 4] = np.nan
    training_plan = make_plan(method, params, evaluation={"folds": n_folds})
    original = train_model(samples, training_plan).held_out
    unchanged_row, *changed_rows = np.flatnonzero(original.folds[:, 0] == 1)
    samples.values[changed_rows] = 5 * samples.values[changed_rows[::-1]]
    perturbed = train_model(samples, training_plan).held_out
    assert perturbed[unchanged_row] == original[unchanged_row]
    assert perturbed[changed_rows[0]] != original[changed_rows[0]]


@pytest.mark.parametrize("method", METHODS)
def test_grouped_replicates_do_not_inflate_scores(method):
    datasets = [make_samples((15, 15), 200, signal=0, seed=seed, replicates=4) for seed in range(6)]
    models = [train_model(samples, make_plan(method)) for samples in datasets]
    assert np.mean([model.metrics.accuracy for model in models]) < 0.68
    assert np.mean([model.metrics.log_loss for model in models]) < 0.8
    assert (
        sum("not_above_chance" in get_warning_codes(model.metrics.warnings) for model in models)
        >= 4
    )
    assert sum(model.features.summary.n_significant for model in models) <= 2
    assert len({(sample.group, *sample.folds) for sample in models[0].held_out}) == 30
    ungrouped_model = train_model(replace(datasets[0], groups=None), make_plan(method))
    assert ungrouped_model.metrics.accuracy > 0.9


@pytest.mark.parametrize(("method", "params"), METHOD_CONFIGURATIONS, ids=str)
def test_inner_and_outer_splits_use_groups(monkeypatch, method, params):
    # Every split without groups calls this function.
    monkeypatch.delattr(splits, "_assign_stratified_folds")
    evaluation = {"folds": 3, "permutations": 1, "panel_curve": True}
    training_plan = make_plan(method, params, evaluation=evaluation)
    assert train_model(make_samples((6, 6), 4, replicates=2), training_plan).card.evaluation.grouped
    with pytest.raises(NameError, match="_assign_stratified_folds"):
        train_model(make_samples((6, 6), 4), training_plan)


def test_panel_curve_on_noise_is_at_chance():
    training_plan = make_plan(evaluation={"panel_curve": True})
    accuracies = []
    for seed in range(4):
        model = train_model(make_samples(n_features=1000, signal=0, seed=seed), training_plan)
        accuracies.append([point.accuracy for point in model.metrics.panel_curve])
    assert np.mean(accuracies, axis=0).max() < 0.62


def test_permutation_test_separates_signal_from_noise():
    training_plan = make_plan(evaluation={"permutations": 19})
    signal_metrics = train_model(make_samples(signal=1.5), training_plan).metrics
    noise_metrics = train_model(make_samples(signal=0), training_plan).metrics
    result = signal_metrics.permutation_test
    assert result.p_value == 1 / 20
    assert result.observed == pytest.approx(signal_metrics.balanced_accuracy)
    assert np.mean(result.null_scores) == pytest.approx(0.5, abs=0.06)
    assert noise_metrics.permutation_test.p_value > 0.1


def test_permute_labels_preserves_group_structure():
    groups = np.repeat(np.arange(30), 2)
    labels = np.where(groups < 20, groups % 2, np.arange(60) % 2)
    original = labels.reshape(30, 2)
    permuted = permute_labels(labels, groups, np.random.default_rng(0)).reshape(30, 2)
    single_class_groups = slice(20)
    mixed_groups = slice(20, 30)
    assert sorted(permuted[single_class_groups].sum(axis=1)) == [0] * 10 + [2] * 10
    assert permuted[mixed_groups].sum(axis=1).tolist() == [1] * 10
    assert permuted[single_class_groups].tolist() != original[single_class_groups].tolist()
    assert permuted[mixed_groups].tolist() != original[mixed_groups].tolist()
