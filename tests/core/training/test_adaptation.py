"""Adaptation of a model to another site."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from app.core.errors import InputError
from app.core.training.adaptation import adapt_model
from tests.core.assay_data import (
    assert_equal_results,
    compute_accuracy,
    make_counts,
    make_intensities,
    make_labels,
    make_log_values,
    make_spectra,
    reload_model,
    serialize_model,
    to_samples,
    train_on_samples,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(60)
TRAINING = to_samples(make_log_values(LABELS), LABELS)
ALL_COLUMNS = np.arange(200)
EVEN_COLUMNS = ALL_COLUMNS[::2]
# At the site, every sample resembles class A.
OFFSETS = np.random.default_rng(5).normal(0, 0.7, 200)
OFFSETS[:20] = np.repeat([1.5, -1.5], 10)


def make_site_samples(labels, seed=1, columns=ALL_COLUMNS, convert=np.asarray):
    values = convert(make_log_values(labels, seed=seed) + OFFSETS)[:, columns]
    return to_samples(values, labels, columns=columns, id_prefix=f"site{seed}-")


def score_at_site(model, **options):
    result = model.predict_samples(make_site_samples(LABELS, seed=2, **options))
    return compute_accuracy(result, LABELS)


def get_warning_codes(model):
    return [warning.code for warning in model.card.warnings]


@pytest.fixture(scope="module")
def parent():
    return train_on_samples(TRAINING)


@pytest.fixture(
    scope="module",
    params=[
        {"method": "srf"},
        {"method": "rpe"},
        {"method": "auto"},
        {"max_features": 20},
        {"preset": "paper"},
        {"method": "rpe", "preset": "paper", "n_estimators": 5},
    ],
    ids=str,
)
def any_parent(request):
    return train_on_samples(TRAINING, **request.param)


@pytest.mark.parametrize("rows_per_class", [1, 5])
def test_labeled_references_restore_accuracy(any_parent, rows_per_class):
    adapted = adapt_model(any_parent, "parent", make_site_samples(make_labels(2 * rows_per_class)))
    result = adapted.predict_samples(make_site_samples(LABELS, seed=2))
    assert score_at_site(any_parent) <= 0.75
    assert compute_accuracy(result, LABELS) >= 0.95
    assert result.statuses.count("ok") >= 0.7 * len(LABELS)
    assert adapted.card.adaptation.class_counts == {"A": rows_per_class, "B": rows_per_class}


@pytest.mark.parametrize("class_counts", [(20, 20), (36, 4), (0, 40)])
def test_unlabeled_cohort_restores_accuracy(parent, class_counts):
    cohort = replace(make_site_samples(np.repeat([0, 1], class_counts)), labels=None)
    proportions = {name: n / 40 for name, n in zip("AB", class_counts, strict=True) if n}
    adapted = adapt_model(parent, "parent", cohort, proportions)
    assert score_at_site(adapted) >= 0.95
    assert adapted.card.adaptation.class_proportions == proportions
    assert adapted.card.adaptation.class_counts is None


@pytest.mark.parametrize("normalization", ["auto", "none"])
@pytest.mark.parametrize("convert", [np.exp2, lambda x: x * np.log10(2)], ids=["raw", "log10"])
def test_site_on_another_scale(normalization, convert):
    parent = train_on_samples(TRAINING, normalization=normalization)
    adapted = adapt_model(parent, "parent", make_site_samples(make_labels(10), convert=convert))
    result = reload_model(adapted).predict_samples(make_site_samples(LABELS, 2, convert=convert))
    assert compute_accuracy(result, LABELS) >= 0.95
    assert result.statuses.count("ok") >= 0.7 * len(LABELS)
    assert result.warnings == []


def test_large_offsets_are_not_corrected_as_a_gain():
    parent = train_on_samples(TRAINING, normalization="none")
    options = {"convert": lambda values: values + np.linspace(10, 150, 200)}
    adapted = adapt_model(parent, "parent", make_site_samples(make_labels(10), **options))
    assert adapted.site.correction.formula == "x"
    assert score_at_site(adapted, **options) >= 0.95


def test_gain_is_corrected_at_a_site_with_few_features():
    parent = train_on_samples(TRAINING, normalization="none")
    references = make_site_samples(
        make_labels(10), columns=ALL_COLUMNS[:40], convert=lambda x: 3 * x
    )
    adapted = adapt_model(parent, "parent", references)
    assert adapted.site.correction.gain == pytest.approx(1 / 3, rel=0.15)


def test_site_centered_per_feature_is_not_rejected():
    parent = train_on_samples(TRAINING, normalization="none")
    means = make_site_samples(LABELS).values.mean(axis=0)
    options = {"convert": lambda values: values - means}
    adapted = adapt_model(parent, "parent", make_site_samples(make_labels(10), **options))
    result = adapted.predict_samples(make_site_samples(LABELS, seed=2, **options))
    assert "rejected" not in result.statuses
    assert compute_accuracy(result, LABELS) >= 0.95


@pytest.mark.parametrize("training", [TRAINING, None], ids=["refitted", "imputed"])
def test_site_with_half_of_the_features(any_parent, training):
    references = make_site_samples(make_labels(10), columns=EVEN_COLUMNS)
    adapted = reload_model(adapt_model(any_parent, "parent", references, None, training, n_jobs=1))
    absent_names = set(any_parent.columns.names) - set(references.columns.names)
    assert set(adapted.columns.names) <= set(references.columns.names)
    assert adapted.card.adaptation.n_absent_features == len(absent_names)
    assert "selected_features" not in get_warning_codes(adapted)
    assert ("imputed_columns" in get_warning_codes(adapted)) == (training is None)
    assert score_at_site(adapted, columns=EVEN_COLUMNS) >= 0.9


def test_refit_of_a_panel_retains_gain_invariance():
    training = to_samples(make_intensities(LABELS), LABELS)
    parent = train_on_samples(training, max_features=10)
    columns = np.delete(ALL_COLUMNS, int(parent.columns.names[0][1:]))
    references = make_site_samples(make_labels(10), columns=columns, convert=np.exp2)
    adapted = adapt_model(parent, "parent", references, None, training, n_jobs=1)
    assert len(adapted.columns.names) == 10
    assert score_at_site(adapted, columns=columns, convert=lambda x: 7 * np.exp2(x)) >= 0.95


@pytest.mark.parametrize("max_features", [None, 20], ids=["top_features", "panel"])
@pytest.mark.parametrize("convert", [np.asarray, np.exp2], ids=["log", "raw"])
def test_refit_on_features_selected_from_noise_scores_chance(max_features, convert):
    rng = np.random.default_rng(0)
    values = convert(rng.normal(8, 2, 2000) + rng.normal(size=(len(LABELS), 2000)))
    training = to_samples(values, LABELS)
    parent = train_on_samples(training, max_features=max_features)
    columns = sorted(int(name[1:]) for name in parent.features.names[1:16])
    references = to_samples(values[:10, columns] + 0.1, LABELS[:10], columns=columns)
    adapted = reload_model(adapt_model(parent, "parent", references, None, training, n_jobs=1))
    assert adapted.columns.names == references.columns.names
    assert adapted.metrics.auc <= 0.65
    assert "selected_features" in get_warning_codes(adapted)


def refit_on_part_of_the_panel(parent, training, other_columns=()):
    """Adapt `parent` to a site that lacks every fourth column of its panel."""
    panel = [int(name[1:]) for name in parent.columns.names]
    columns = np.union1d(np.delete(panel, np.s_[::4]), np.setdiff1d(other_columns, panel))
    columns = columns.astype(np.intp)
    references = to_samples(training.values[:10, columns] + 0.1, LABELS[:10], columns=columns)
    adapted = adapt_model(parent, "parent", references, None, training, n_jobs=1)
    assert set(adapted.columns.names) <= set(references.columns.names)
    assert "selected_features" in get_warning_codes(adapted)
    return adapted


@pytest.mark.parametrize("other_columns", [(), range(0, 2000, 40)], ids=["panel", "more"])
@pytest.mark.parametrize("convert", [np.asarray, np.exp2], ids=["log", "raw"])
def test_refit_on_a_panel_selected_from_noise_scores_chance(convert, other_columns):
    aucs = []
    for seed in range(4):
        training = to_samples(convert(make_log_values(LABELS, 2000, seed, effect=0)), LABELS)
        parent = train_on_samples(training, max_features=20)
        aucs.append(refit_on_part_of_the_panel(parent, training, other_columns).metrics.auc)
    assert np.mean(aucs) <= 0.65  # 0.85 if the columns are cross-validated as given


@pytest.mark.parametrize("normalization", ["auto", "log", "none"])
def test_refit_on_a_panel_of_low_ranked_columns_retains_its_score(normalization):
    training = to_samples(make_spectra(LABELS, 1500, noise=0.01), LABELS)
    parent = train_on_samples(training, normalization=normalization, folds=5, max_features=12)
    adapted = refit_on_part_of_the_panel(parent, training)
    ranks = [parent.features.names.index(name) for name in adapted.columns.names]
    assert np.median(ranks) > 24
    assert adapted.card.normalization == parent.card.normalization
    assert adapted.metrics.auc >= 0.95


def test_refit_on_true_markers_retains_their_score(parent):
    columns = np.arange(20)
    references = make_site_samples(make_labels(10), columns=columns)
    adapted = adapt_model(parent, "parent", references, None, TRAINING, n_jobs=1)
    assert adapted.metrics.accuracy >= 0.95
    assert score_at_site(adapted, columns=columns) >= 0.95


def test_refit_on_a_spectral_range_retains_the_derivative():
    values = make_spectra(LABELS)
    training = to_samples(values, LABELS)
    parent = train_on_samples(training)
    start = max(0, int(parent.features.names[0][1:]) - 40)
    columns = np.arange(values.shape[1])[start : start + 80]
    references = to_samples(values[:10, columns] + 0.1, LABELS[:10], columns=columns)
    adapted = adapt_model(parent, "parent", references, None, training, n_jobs=1)
    assert adapted.card.normalization == "derivative"


def test_chained_adaptation_records_all_references(parent):
    first = make_site_samples(make_labels(10), columns=EVEN_COLUMNS)
    second = make_site_samples(make_labels(10), seed=3, columns=EVEN_COLUMNS)
    child = adapt_model(parent, "parent", first)
    grandchild = reload_model(adapt_model(child, "child", second))
    unseen = make_site_samples(make_labels(10), seed=4, columns=EVEN_COLUMNS)
    rows = np.vstack([first.values, second.values, unseen.values])
    assert grandchild.card.adaptation.parent_id == "child"
    assert grandchild.find_reference_rows(rows).tolist() == [True] * 20 + [False] * 10
    assert score_at_site(grandchild, columns=EVEN_COLUMNS) >= 0.95


@pytest.mark.parametrize("training", [TRAINING, None], ids=["refitted", "imputed"])
def test_chained_adaptation_with_fewer_features(parent, training):
    first = make_site_samples(make_labels(10), columns=EVEN_COLUMNS)
    second = make_site_samples(make_labels(10), seed=3, columns=EVEN_COLUMNS[:70])
    child = adapt_model(parent, "parent", first)
    grandchild = reload_model(adapt_model(child, "child", second, None, training, n_jobs=1))
    # A refitted model does not depend on the first references.
    assert grandchild.site.reference_ids == ([] if training else first.ids) + second.ids
    assert score_at_site(grandchild, columns=EVEN_COLUMNS[:70]) >= 0.95


def test_chained_adaptation_to_the_training_site(parent):
    child = adapt_model(parent, "parent", make_site_samples(make_labels(10), convert=np.exp2))
    references = to_samples(make_log_values(LABELS[:10], seed=3), LABELS[:10])
    result = adapt_model(child, "child", references).predict_table(make_log_values(LABELS, seed=4))
    assert compute_accuracy(result, LABELS) >= 0.95
    assert result.warnings == []


def test_sparse_and_dense_references_give_the_same_model():
    counts, references, rows = (
        make_counts(LABELS, 500, seed, effect=2.5, mean_count=1) for seed in range(3)
    )
    parent = train_on_samples(to_samples(sparse.csr_array(counts), LABELS))
    dense_model, sparse_model = (
        adapt_model(parent, "parent", to_samples(convert(references[:10]), LABELS[:10]))
        for convert in (np.asarray, sparse.csr_array)
    )
    expected = dense_model.classify_rows(rows, force=False)
    actual = sparse_model.classify_rows(sparse.csr_array(rows), force=False)
    assert compute_accuracy(expected, LABELS) >= 0.9
    assert actual.labels == expected.labels
    np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-4)
    assert_equal_results(sparse_model.classify_rows(rows, force=False), actual)


@pytest.mark.parametrize("first_column", [0, 50])
def test_nominal_column_is_neither_converted_nor_shifted(first_column):
    def make_samples(seed, gain, first_column):
        values = gain * make_log_values(LABELS, seed=seed, effect=0)
        values[:, -1] = 1 + LABELS
        columns = ALL_COLUMNS[first_column:]
        return to_samples(values[:, columns], LABELS, columns=columns, nominal=[len(columns) - 1])

    parent = train_on_samples(make_samples(0, 1, 0), normalization="none")
    adapted = adapt_model(parent, "parent", make_samples(1, np.log10(2), first_column))
    result = adapted.predict_samples(make_samples(2, np.log10(2), first_column))
    assert adapted.site.correction.gain == pytest.approx(np.log2(10))
    assert compute_accuracy(result, LABELS) == 1


def test_blank_references_are_omitted_with_a_warning(parent):
    references = make_site_samples(make_labels(6))
    references.values[0], references.values[3] = np.nan, 0
    adapted = adapt_model(parent, "parent", references)
    assert adapted.card.adaptation.class_counts == {"A": 2, "B": 2}
    assert "unusable_references" in get_warning_codes(adapted)
    assert score_at_site(adapted) >= 0.95


def test_class_with_only_blank_references_is_an_input_error(parent):
    references = make_site_samples(make_labels(2))
    references.values[0] = np.nan
    with pytest.raises(InputError, match="leaves a class without a sample"):
        adapt_model(parent, "parent", references)


def test_site_without_any_model_column_is_an_input_error(parent):
    references = to_samples(TRAINING.values, LABELS, columns=ALL_COLUMNS + 200)
    with pytest.raises(InputError, match="none of the model's columns"):
        adapt_model(parent, "parent", references)


def test_site_without_the_markers_requires_the_training_samples():
    parent = train_on_samples(TRAINING, max_features=30)
    with pytest.raises(InputError, match="train again"):
        adapt_model(parent, "parent", make_site_samples(LABELS, columns=ALL_COLUMNS[20:]))


def test_adapted_model_rejects_invalid_rows(parent):
    adapted = adapt_model(parent, "parent", make_site_samples(make_labels(10)))
    rows = make_site_samples(make_labels(3), seed=2).values
    rows[0], rows[1], rows[2] = 0, np.nan, np.random.default_rng(0).permutation(rows[2])
    assert adapted.predict_table(rows).statuses == ["rejected"] * 3


@pytest.mark.parametrize("columns", [ALL_COLUMNS, EVEN_COLUMNS], ids=["all", "half"])
def test_parent_is_unchanged_and_child_round_trips(parent, columns):
    parent_bytes = serialize_model(parent)
    adapted = adapt_model(parent, "parent", make_site_samples(make_labels(10), columns=columns))
    assert serialize_model(parent) == parent_bytes
    assert adapted.card.adaptation.parent_id == "parent"
    assert "training_site_scores" in [warning.code for warning in adapted.metrics.warnings]
    rows = make_site_samples(make_labels(10), seed=2, columns=columns).values
    expected = adapted.predict_table(rows)
    assert_equal_results(reload_model(adapted).predict_table(rows), expected)
    single_rows = [adapted.predict_table(row[None]).probabilities[0] for row in rows]
    np.testing.assert_array_equal(single_rows, expected.probabilities)


def test_refit_retains_rank_normalization():
    parent = train_on_samples(TRAINING, normalization="rank")
    references = make_site_samples(make_labels(10), columns=EVEN_COLUMNS)
    adapted = adapt_model(parent, "parent", references, None, TRAINING, n_jobs=1)
    assert adapted.card.normalization == "rank"
