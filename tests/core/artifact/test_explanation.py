from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, special

from app.core import load_model
from app.core.data.types import ABSENT, to_dense
from app.core.errors import InputError
from app.core.estimators.calibration import Calibration
from app.core.estimators.registry import METHODS
from app.core.training.adaptation import adapt_model
from app.core.training.pipeline import train_model
from tests.core.assay_data import (
    MARKER_COUNT,
    make_counts,
    make_labels,
    make_log_values,
    to_samples,
    train_on_samples,
    train_on_values,
)
from tests.core.simulated_data import make_plan, make_samples, with_tissue_column

RELEASE_MODEL_PATHS = sorted((Path(__file__).parents[2] / "releases").glob("*/*.widefold"))
# Class A has no marker. Each subtype of class B has five: high in one, and low in the other.
SUBTYPE_MARKERS = {1: range(5), 2: range(5, 10)}


@dataclass(frozen=True)
class LinearPredictor:
    """A predictor without `attribute_votes`."""

    coefficients: np.ndarray

    def predict_votes(self, prepared):
        scores = to_dense(prepared) @ self.coefficients.T
        return special.softmax(scores, axis=1).astype(np.float32)


def make_subtype_values(subtypes, seed):
    values = np.random.default_rng(seed).normal(10, 1, (len(subtypes), 300))
    values[np.ix_(subtypes == 1, SUBTYPE_MARKERS[1])] += 5
    values[np.ix_(subtypes == 2, SUBTYPE_MARKERS[2])] -= 5
    return values.astype(np.float32)


@cache
def train_subtype_model(method):
    subtypes = np.tile([0, 0, 1, 2], 30)
    values = make_subtype_values(subtypes, seed=0)
    return train_on_values(values, subtypes.clip(max=1), method=method, normalization="none")


@cache
def train_marker_model(method, n_classes=3, **options):
    labels = make_labels(90, n_classes)
    return train_on_values(make_log_values(labels), labels, method=method, **options)


def get_indices(items):
    return [int(item.name.removeprefix("f")) for item in items]


def compute_log_odds(model, row, label):
    """Return the log-odds before the sample checks, whose thresholds would add jumps."""
    classifier = model.row_classifier
    probabilities = classifier.score_rows(classifier.convert_row(row, None)).probabilities
    return special.logit(np.float64(probabilities[0, label]))


def compute_reference_probabilities(model):
    reference = model.class_means.mean(axis=0, keepdims=True)
    if model.site:
        reference *= model.site.is_measured[model.preprocessor.source]
    return model.row_classifier.score_prepared_rows(reference).probabilities[0]


def assert_contributions_sum_to_change(model, rows, tolerance):
    statuses = np.array(model.classify_rows(rows, force=True).statuses)
    assert (statuses == "ok").any()
    for row in rows[statuses == "ok"]:
        for label in range(len(model.classes)):
            reference_log_odds = special.logit(compute_reference_probabilities(model)[label])
            change = compute_log_odds(model, row, label) - reference_log_odds
            total = model.explain_row(row, label).sum()
            assert total == pytest.approx(change, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_each_subtype_is_explained_by_its_own_markers(method):
    subtypes = np.tile([1, 2], 10)
    result = train_subtype_model(method).predict_table(make_subtype_values(subtypes, 1), explain=5)
    assert set(result.labels) == {"B"}
    for subtype, items in zip(subtypes, result.explanations, strict=True):
        # The other subtype's markers can be listed too, as evidence against the class.
        supporting_items = [item for item in items if item.contribution > 0]
        assert get_indices(supporting_items)[0] in SUBTYPE_MARKERS[subtype]


@pytest.mark.parametrize("method", METHODS)
def test_removing_named_features_changes_prediction_most(method):
    model, rng = train_subtype_model(method), np.random.default_rng(0)
    rows = make_subtype_values(np.tile([1, 2], 10), seed=1)
    falls = []
    for row, items in zip(rows, model.predict_table(rows, explain=4).explanations, strict=True):
        selections = get_indices(items), np.argsort(-model.reliance)[:4], rng.choice(300, 4)
        reduced_rows = [np.where(np.isin(range(300), each), ABSENT, row) for each in selections]
        log_odds = compute_log_odds(model, row, 1)
        falls.append([log_odds - compute_log_odds(model, each, 1) for each in reduced_rows])
    named, top_ranked, random = np.mean(falls, axis=0)
    assert named > 1.2 * top_ranked
    assert named > 5 * abs(random)


@pytest.mark.parametrize("method", METHODS)
def test_largest_class_is_explained_by_markers(method):
    labels = (np.arange(100) % 5 == 0).astype(int)
    model = train_on_values(make_log_values(labels), labels, method=method)
    result = model.predict_table(make_log_values(np.zeros(10, int), seed=1), explain=3)
    items = [item for explanation in result.explanations for item in explanation]
    assert max(get_indices(items)) < 2 * MARKER_COUNT
    assert min(item.contribution for item in items) > 0


@pytest.mark.parametrize("method", METHODS)
def test_opposing_feature_has_negative_contribution(method):
    model = train_marker_model(method, n_classes=2)
    [row], [other_class_row] = np.split(make_log_values(np.array([0, 1]), seed=1), 2)
    column = model.reliance.argmax()
    row[column] = other_class_row[column]
    toward_first, toward_second = (model.explain_row(row, label) for label in (0, 1))
    assert toward_first[column] < 0 < toward_first[: 2 * MARKER_COUNT].sum()
    np.testing.assert_allclose(toward_second, -toward_first, rtol=0.01, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_explanation_is_equal_alone_in_batch_and_sparse(method):
    labels = make_labels(60)
    model = train_on_values(
        sparse.csr_array(make_counts(labels, mean_count=0.3)), labels, method=method
    )
    rows = make_counts(make_labels(6), seed=1, mean_count=0.3)
    options = {"explain": 20, "force": True}
    expected = model.predict_table(rows, **options).explanations
    assert all(items[0].contribution for items in expected)
    assert [model.predict_table([row], **options).explanations[0] for row in rows] == expected
    assert model.predict_table(sparse.csr_array(rows), **options).explanations == expected


@pytest.mark.parametrize(("method", "tolerance"), [("rpe", 0.002), ("auto", 0.15), ("srf", 0.3)])
def test_contributions_sum_to_change_in_log_odds(method, tolerance):
    rows = make_log_values(make_labels(6, 3), seed=1)
    assert_contributions_sum_to_change(train_marker_model(method), rows, tolerance)


def test_adapted_model_contributions_include_site_corrections():
    labels, columns = make_labels(30, 3), np.arange(3, 200)
    offsets = np.random.default_rng(0).normal(0, 0.5, 200).astype(np.float32)
    values = (make_log_values(labels, seed=1, effect=0.8) + offsets).take(columns, axis=1)
    references = to_samples(values[:15], labels[:15], columns=columns)
    model = adapt_model(train_marker_model("rpe"), "parent", references)
    assert_contributions_sum_to_change(model, values[15:], 0.005)
    [items] = model.predict_table(values[15:16], explain=3).explanations
    assert set(get_indices(items)) <= set(range(3, MARKER_COUNT))


def test_shifted_sample_contributions_include_rank_discriminant():
    model = train_marker_model("rpe", n_classes=2)
    [row] = make_log_values(np.array([0]), seed=1, effect=3)
    row += np.random.default_rng(0).normal(0, 1.5, 200).astype(np.float32)
    checked = model.row_classifier.classify_rows(row[None])
    assert checked.relative_distances[0] > 1.5
    assert model.checks.discriminant_weight > 0
    reference = compute_reference_probabilities(model)[0]
    weight = 0.75 / checked.relative_distances[0]
    change = special.logit([checked.probabilities[0, 0], weight * reference + (1 - weight) / 2])
    total = model.explain_row(row, 0).sum()
    assert total == pytest.approx(change[0] - change[1], rel=0.005)


def test_corrected_sample_keeps_contributions_and_reports_sent_values():
    model, rows = train_marker_model("rpe"), make_log_values(np.array([1]), seed=1)
    [expected] = model.predict_table(rows, explain=5).explanations
    result = model.predict_table(np.exp2(rows), explain=5)
    assert result.warnings[0].code == "different_scale"
    for item, original in zip(result.explanations[0], expected, strict=True):
        assert item.name == original.name
        assert item.value == pytest.approx(2**original.value, rel=1e-5)
        assert item.contribution == pytest.approx(original.contribution, rel=0.02)


def test_linear_predictor_contributions_are_coefficients_times_deviations():
    labels, rng = make_labels(40), np.random.default_rng(0)
    model = train_on_values(make_log_values(labels, 3000), labels, normalization="none")
    coefficients = rng.normal(0, 0.2, 3000) * (rng.random(3000) < 0.01)
    model = replace(
        model,
        predictor=LinearPredictor(np.outer([0, 1], coefficients)),
        reliance=abs(coefficients) / abs(coefficients).sum(),
        calibration=Calibration(floor=1e-6),
        checks=replace(model.checks, min_margins=np.zeros(2, np.float32), max_distance=100.0),
    )
    rows = make_log_values(np.array([0]), 3000, seed=1)
    [deviations] = model.row_classifier.prepare_rows(rows) - model.class_means.mean(axis=0)
    expected = coefficients * deviations
    actual = model.explain_row(rows[0], 1)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_majority_vote_ensemble_names_markers():
    model = train_marker_model("rpe", n_classes=2, preset="paper")
    assert model.predictor.uses_majority_vote
    result = model.predict_table(make_log_values(make_labels(4), seed=1), explain=3)
    for items in result.explanations:
        assert max(get_indices(items)) < 2 * MARKER_COUNT
        assert items[0].contribution > 0


def test_items_have_levels_and_missing_values():
    model = train_model(with_tissue_column(make_samples(n_features=12, signal=0.5)), make_plan())
    rows = [[None, 10.1, *[10] * 9, "Liver"], [None] * 12]
    items, rejected = model.predict_table(rows, explain=50).explanations
    assert rejected is None
    assert sorted(item.name for item in items) == sorted(model.columns.names)
    assert (items[0].name, items[0].value) == ("tissue", "Liver")
    by_name = {item.name: item for item in items}
    assert (by_name["gene0"].value, by_name["gene0"].contribution) == (None, 0)
    assert by_name["gene1"].value == 10.1


def test_explanation_follows_label_of_result():
    model = train_marker_model("srf", n_classes=2)
    result = model.predict_table(make_log_values(np.array([0]), seed=1), explain=1)
    [[opposite]] = model.add_explanations(replace(result, labels=["B"]), 1).explanations
    assert opposite.contribution == pytest.approx(-result.explanations[0][0].contribution, 0.01)


def test_panel_model_names_panel_features():
    labels = make_labels(60)
    model = train_on_samples(to_samples(make_log_values(labels), labels), max_features=8)
    columns = [int(name[1:]) for name in model.columns.names]
    [items] = model.predict_table(make_log_values(labels[:1])[:, columns], explain=3).explanations
    assert max(get_indices(items)) < 2 * MARKER_COUNT


@pytest.mark.parametrize(
    "path", RELEASE_MODEL_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)
@pytest.mark.parametrize("gain", [1, 3e38])
def test_released_models_give_finite_contributions(path, gain):
    model = load_model(path)
    rows = gain * np.random.default_rng(0).random((1, len(model.columns.names)), np.float32)
    rows[:, list(model.columns.levels)] = 0
    [items] = model.add_explanations(model.classify_rows(rows, force=True), 3).explanations
    assert np.isfinite([item.contribution for item in items]).all()
    assert items[0].contribution or gain > 1


@pytest.mark.parametrize("explain", [0, -1, 1001, 2.5, "3"])
def test_invalid_explain_raises(explain):
    with pytest.raises(InputError, match=r"`explain` is .* from 1 to 1,000"):
        train_marker_model("srf").predict_table(np.ones((1, 200)), explain=explain)
