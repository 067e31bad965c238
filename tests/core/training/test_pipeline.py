import io
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from app.core.artifact.serialization import save_model
from app.core.errors import InputError
from app.core.estimators.forest.classifier import StratifiedRandomForestClassifier
from app.core.training.pipeline import train_model
from tests.core.simulated_data import (
    METHODS,
    compute_probabilities,
    get_warning_codes,
    make_plan,
    make_samples,
    with_tissue_column,
)

parametrize_methods = pytest.mark.parametrize("method", METHODS)


def serialize_model(model):
    file = io.BytesIO()
    save_model(model, file)
    return file.getvalue()


@parametrize_methods
def test_reported_scores_generalize_to_new_samples(method):
    model = train_model(make_samples((40, 40, 40), signal=1.2), make_plan(method))
    test = make_samples((300, 300, 300), signal=1.2, seed=1)
    test_accuracy = np.mean(model.predict(test.values) == test.labels)
    mean_confidence = compute_probabilities(model, test.values).max(axis=1).mean()
    interval = model.metrics.intervals.accuracy
    assert 0.5 < interval.low < test_accuracy < interval.high
    assert mean_confidence == pytest.approx(test_accuracy, abs=0.1)
    assert model.metrics.baselines.majority.accuracy == pytest.approx(1 / 3)
    assert model.metrics.baselines.linear.accuracy > 0.6
    assert (model.metrics.forest is not None) == (method == "srf")


@parametrize_methods
def test_model_is_invariant_to_n_jobs(get_nominal_model, method):
    parallel_model = train_model(with_tissue_column(make_samples()), make_plan(method), n_jobs=2)
    assert serialize_model(parallel_model) == serialize_model(get_nominal_model(method))


@parametrize_methods
def test_probabilities_are_invariant_to_batch_size_and_sparsity(method):
    samples = make_samples((20, 20, 20), signal=2)
    values = np.where(samples.values > 11.3, samples.values, 0)
    model = train_model(replace(samples, values=sparse.csr_array(values)), make_plan(method))
    assert model.metrics.accuracy > 0.75
    expected = compute_probabilities(model, values)
    row_by_row = np.vstack([compute_probabilities(model, row[None]) for row in values])
    assert np.array_equal(row_by_row, expected)
    assert np.array_equal(compute_probabilities(model, sparse.csr_array(values)), expected)


def test_held_out_predictions_are_consistent_with_metrics():
    samples = make_samples(signal=0.8)
    model = train_model(samples, make_plan(evaluation={"repeats": 3, "folds": 4}))
    held_out = list(model.held_out)
    assert [sample.id for sample in held_out] == samples.ids
    assert [sample.label for sample in held_out] == samples.labels
    error_rate = np.mean([sample.misclassified for sample in held_out])
    assert 1 - error_rate == pytest.approx(model.metrics.accuracy)
    assert all(sample.predicted == "AB"[np.argmax(sample.probabilities)] for sample in held_out)
    assert np.sum(model.metrics.confusion_matrix) == 3 * 60
    folds_by_repeat = np.transpose([sample.folds for sample in held_out])
    assert len({tuple(folds) for folds in folds_by_repeat}) == 3
    assert model.held_out[58:70] == held_out[58:]


@parametrize_methods
def test_balanced_class_weight_increases_minority_recall(method):
    train = make_samples((135, 15), signal=0.6)
    test = make_samples((0, 500), signal=0.6, seed=1)

    def compute_recall(params):
        model = train_model(train, make_plan(method, params))
        return np.mean(model.predict(test.values) == "B")

    assert compute_recall({"class_weight": "balanced"}) > compute_recall({}) + 0.05


@parametrize_methods
def test_rare_classes_are_retained_with_warning(method):
    model = train_model(make_samples((20, 20, 2, 1), signal=3), make_plan(method))
    metrics = model.metrics
    assert "rare_classes" in get_warning_codes(metrics.warnings)
    assert "not_above_chance" not in get_warning_codes(metrics.warnings)
    assert metrics.auc > 0.8
    assert metrics.per_class["D"].roc_area is None
    assert {feature.high_in for feature in model.features.page(60)} == {"A", "B"}
    assert (metrics.per_class["D"].support, metrics.per_class["D"].recall) == (1, 0)
    assert metrics.per_class["A"].recall > 0.8


@parametrize_methods
@pytest.mark.parametrize(
    ("class_counts", "n_features"), [((2, 2), 1), ((2, 2), 50), ((3, 2, 1), 5), ((8, 2), 2)]
)
def test_train_model_on_minimal_dataset(method, class_counts, n_features):
    samples = make_samples(class_counts, n_features)
    model = train_model(
        samples, make_plan(method, evaluation={"panel_curve": True, "permutations": 2})
    )
    assert {"fewer_folds", "not_above_chance"} <= set(get_warning_codes(model.metrics.warnings))
    assert compute_probabilities(model, samples.values).sum(axis=1) == pytest.approx(1)


@parametrize_methods
def test_train_model_with_features_constant_in_one_fold(method):
    samples = make_samples((10, 10), 3)
    samples.values[1:] = 1
    assert train_model(samples, make_plan(method)).metrics.accuracy <= 0.55


@parametrize_methods
def test_train_model_rejects_constant_data(method):
    with pytest.raises(InputError, match="constant"):
        train_model(
            replace(make_samples(), values=np.ones((60, 60), np.float32)), make_plan(method)
        )


@parametrize_methods
def test_panel_model_requires_only_panel_columns(method):
    model = train_model(
        with_tissue_column(make_samples(signal=2)), make_plan(method, {"max_features": 7})
    )
    assert model.columns.names == [*(f"gene{index}" for index in range(6)), "tissue"]
    assert model.columns.levels == {6: ["Liver", "Lung", "7"]}
    assert (model.card.n_features, model.card.n_dataset_features) == (7, 60)
    assert model.predict([[12, 12, 12, 10, 10, 10, "Liver"]]).tolist() == ["A"]
    assert [feature.in_panel for feature in model.features.page(9)] == [True] * 7 + [False] * 2


def test_panel_curve_matches_max_features_models():
    samples = make_samples(signal=1)
    metrics = train_model(samples, make_plan(evaluation={"panel_curve": True})).metrics
    accuracies = {point.n_features: point.accuracy for point in metrics.panel_curve}
    assert list(accuracies) == [1, 2, 5, 10, 20, 50, 60]
    assert accuracies[60] == metrics.accuracy > accuracies[1]
    assert (
        accuracies[5]
        == train_model(samples, make_plan(params={"max_features": 5})).metrics.accuracy
    )


def test_merge_and_exclude_classes():
    training_plan = make_plan(merge_classes={"B": "A"}, exclude_classes=["D"])
    model = train_model(make_samples((10, 10, 10, 10)), training_plan)
    assert model.card.class_counts == {"A": 20, "C": 10}
    assert len(model.held_out) == 30


def test_progress_is_monotonic():
    fractions = []
    training_plan = make_plan(evaluation={"permutations": 2})
    train_model(
        make_samples(), training_plan, lambda fraction, _: fractions.append(fraction), n_jobs=2
    )
    assert fractions == sorted(fractions)
    assert 0.9 < fractions[-1] < 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_predict_in_batches_matches_single_batch(container, monkeypatch):
    values = np.random.default_rng(0).standard_normal((50, 20), np.float32)
    forest = StratifiedRandomForestClassifier(random_state=0).fit(values, np.arange(50) % 2)
    expected = forest.predictor_.predict_votes(forest.preprocessor_.transform(values))
    monkeypatch.setattr("app.core.preprocessing.preprocessor._MAX_BATCH_CELLS", 1)
    assert np.array_equal(forest.predict_proba(container(values)), expected)
