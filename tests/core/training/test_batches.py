from dataclasses import replace

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from app.core.data.types import Annotation, Columns
from app.core.errors import InputError
from app.core.evaluation.batch_balance import (
    compute_batch_weights,
    select_balanced_rows,
)
from app.core.evaluation.chance import get_chance_scores, is_above_chance
from app.core.evaluation.cohort import evaluate_cohort
from app.core.numeric.levels import cross_tabulate
from app.core.training.batch_analysis import split_batch_folds
from app.core.training.fitting import fit_full_classifier, select_compared_rows
from app.core.training.permutation import permute_labels
from app.core.training.pipeline import build_training_data, train_model
from app.core.training.plan import validate_plan
from tests.core.simulated_data import (
    METHODS,
    compute_probabilities,
    get_warning_codes,
    make_batch_samples,
    make_plan,
    make_samples,
)

UNBALANCED = [[85, 15], [15, 85]]


def expand_table(table):
    """Return the labels and the batches of rows with these counts per batch and class."""
    table = np.array(table)
    batches, labels = np.divmod(np.repeat(np.arange(table.size), table.ravel()), table.shape[1])
    return labels.astype(np.int32), batches


def validate_table(table, **plan_fields):
    samples = make_batch_samples(table)
    plan = make_plan(**plan_fields)
    return get_warning_codes(validate_plan(plan, samples.labels, None, 60, samples.batch))


@given(st.lists(st.lists(st.integers(1, 40), min_size=3, max_size=3), min_size=2, max_size=5))
def test_weights_make_batch_and_class_independent(table):
    labels, batches = expand_table(table)
    weighted_table = np.zeros(np.shape(table))
    np.add.at(weighted_table, (batches, labels), compute_batch_weights(labels, batches, 3))
    expected = np.outer(weighted_table.sum(axis=1), weighted_table.sum(axis=0)) / len(labels)
    np.testing.assert_allclose(weighted_table, expected)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        pytest.param(UNBALANCED, [[15, 15], [15, 15]], id="unbalanced"),
        pytest.param([[22, 18], [18, 22]], [[22, 18], [18, 22]], id="randomized"),
        pytest.param([[50, 50], [500, 0]], [[50, 50], [0, 0]], id="batch_of_one_class"),
        pytest.param([[180, 20], [2, 50]], [[180, 20], [2, 1]], id="large_batch"),
        pytest.param([[30, 0], [0, 30]], [[30, 0], [0, 30]], id="no_shared_batch"),
    ],
)
def test_select_balanced_rows(table, expected):
    labels, batches = expand_table(table)
    rows = select_balanced_rows(labels, batches, 2, seed=0)
    kept_table = np.zeros_like(table)
    np.add.at(kept_table, (batches[rows], labels[rows]), 1)
    assert kept_table.tolist() == expected


@pytest.mark.parametrize("method", METHODS)
def test_batch_alone_scores_at_chance_and_is_not_learned(method):
    samples = make_batch_samples(UNBALANCED, signal=0)
    model = train_model(samples, make_plan(method))
    interval = model.metrics.intervals.balanced_accuracy
    assert interval.low < 0.5 < interval.high
    assert get_warning_codes(model.metrics.warnings) == ["batch_balanced", "not_above_chance"]
    assert model.metrics.batch.n_fitted_samples == 60
    assert model.features.summary.n_significant == 0
    cohort = make_batch_samples([[100, 0], [100, 0]], signal=0, seed=1)
    fractions = compute_probabilities(model, cohort.values)[:, 1].reshape(2, 100).mean(axis=1)
    assert abs(fractions[0] - fractions[1]) < 0.15


def test_batch_alone_scores_above_chance_if_it_is_not_annotated():
    samples = replace(make_batch_samples(UNBALANCED, signal=0), annotations=())
    assert train_model(samples, make_plan()).metrics.accuracy > 0.75


def test_signal_is_kept_and_transfers_to_reversed_proportions():
    model = train_model(make_batch_samples(UNBALANCED, signal=2), make_plan())
    analysis = model.metrics.batch
    assert model.metrics.balanced_accuracy > 0.85
    assert analysis.leave_one_batch_out.auc > 0.9
    assert [(batch.name, batch.class_counts) for batch in analysis.per_batch] == [
        ("site 0", {"A": 85, "B": 15}),
        ("site 1", {"A": 15, "B": 85}),
    ]
    metrics, _ = evaluate_cohort(model, make_batch_samples([[0, 50], [50, 0]], signal=2, seed=1))
    assert metrics.accuracy > 0.85


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_feature_statistics_use_all_rows_and_ignore_depth(convert):
    samples = make_batch_samples(UNBALANCED)
    labels, batches = expand_table(UNBALANCED)
    rng = np.random.default_rng(0)
    means = rng.lognormal(0, 1.5, 200) * rng.gamma(10, 0.1, (200, 200))
    means[:, 0] = 40 * (1 + labels)
    depths = rng.uniform(1, 2, 200) * (1 + 4 * batches) * (1 + 2 * labels)
    counts = convert(rng.poisson(means * depths[:, None]).astype(np.float32))
    samples = replace(samples, values=counts, columns=Columns([f"g{i}" for i in range(200)]))
    data, _ = build_training_data(samples, make_plan())
    full = fit_full_classifier(make_plan(), data, 1)
    rows = select_compared_rows(make_plan(), data, full)
    assert (full.train.n_rows, rows.n_rows) == (60, 200)
    totals = rows.to_raw_matrix().sum(axis=1)
    for batch in (0, 1):
        class_depths = [totals[(batches == batch) & (labels == label)].mean() for label in (0, 1)]
        assert class_depths[0] == pytest.approx(class_depths[1], rel=0.1)
    features = train_model(samples, make_plan()).features.page(200)
    assert min(features, key=lambda feature: feature.q_value).name == "g0"
    assert sum(feature.q_value < 0.05 for feature in features) <= 3


def test_scores_match_weighted_sklearn_scores():
    model = train_model(make_batch_samples([[60, 20], [10, 30]], signal=0.8), make_plan())
    labels, batches = expand_table([[60, 20], [10, 30]])
    weights = compute_batch_weights(labels, batches, 2)
    positives = model.held_out.probabilities[:, 1]
    metrics, predicted = model.metrics, positives > 0.5
    for actual, scorer, values in (
        (metrics.accuracy, sklearn.metrics.accuracy_score, predicted),
        (metrics.balanced_accuracy, sklearn.metrics.balanced_accuracy_score, predicted),
        (metrics.per_class["B"].precision, sklearn.metrics.precision_score, predicted),
        (metrics.auc, sklearn.metrics.roc_auc_score, positives),
        (metrics.brier_score, sklearn.metrics.brier_score_loss, positives),
    ):
        assert actual == pytest.approx(scorer(labels, values, sample_weight=weights), abs=1e-4)
    assert metrics.batch.unweighted.accuracy == pytest.approx(np.mean(predicted == labels))
    first_batch = metrics.batch.per_batch[0].cross_validation
    assert first_batch.accuracy == pytest.approx(np.mean((predicted == labels)[:80]))


def test_chance_level_is_the_batch_score_if_batches_lack_classes():
    samples = make_batch_samples([[40, 40, 0], [0, 40, 40], [40, 0, 40]], signal=0)
    metrics = train_model(samples, make_plan()).metrics
    assert get_chance_scores(metrics).balanced_accuracy == pytest.approx(0.5)
    assert not is_above_chance(metrics)
    assert "incomplete_batches" in get_warning_codes(metrics.warnings)


@pytest.mark.parametrize(
    "table",
    [
        pytest.param([[30, 0], [0, 30]], id="two_sites"),
        pytest.param([[30, 0], [20, 0], [0, 30], [0, 10]], id="several_sites_per_class"),
        pytest.param([[50, 1], [1, 50]], id="two_exceptions"),
        pytest.param([[20, 20, 0], [0, 0, 20]], id="one_class"),
        pytest.param([[20, 20, 0, 0], [0, 0, 20, 20]], id="two_pairs_of_classes"),
    ],
)
def test_confounded_job_is_refused(table):
    with pytest.raises(InputError, match=rf"'site 0': {table[0][0]} 'A'.*allow_confounding"):
        validate_table(table)
    assert validate_table(table, allow_confounding=True) == ["confounded"]


@pytest.mark.parametrize(
    "table", [UNBALANCED, [[3, 2], [2, 3]], [[50, 50], [500, 0]], [[100, 3], [100, 3]]]
)
def test_comparable_classes_are_not_confounded(table):
    assert "confounded" not in validate_table(table, allow_confounding=True)


def test_excluding_the_confounded_class_leaves_no_batch():
    samples = make_batch_samples([[20, 20, 0], [0, 0, 20]])
    model = train_model(samples, make_plan(exclude_classes=["C"]))
    assert (model.metrics.batch, model.card.confounded, model.metrics.warnings) == (None, False, [])


def test_confounded_model_is_marked_in_every_result():
    samples = make_batch_samples([[30, 0], [0, 30]], signal=0)
    model = train_model(samples, make_plan(allow_confounding=True))
    assert model.metrics.accuracy > 0.9
    assert model.metrics.batch.leave_one_batch_out.accuracy == 0
    cohort_metrics, _ = evaluate_cohort(model, make_batch_samples([[0, 20], [20, 0]], seed=1))
    for result in (model.card, model.metrics, cohort_metrics):
        assert result.confounded
        assert "confounded" in get_warning_codes(result.warnings)


@pytest.mark.parametrize("batch_count", [2, 3, 30])
def test_batch_folds_share_no_batch_and_no_subject(batch_count):
    samples = make_samples(replicates=3)
    batch = Annotation("run", "batch", [str(row % batch_count) for row in range(180)])
    data, _ = build_training_data(replace(samples, annotations=[batch]), make_plan())
    folds = split_batch_folds(data, data.batches, seed=0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(180))
    for train, test in folds:
        assert len(train) >= 40
        assert not set(data.batches[train]) & set(data.batches[test])
        assert not set(data.groups[train]) & set(data.groups[test])


@pytest.mark.parametrize("replicates", [1, 5])
def test_permutations_keep_the_class_counts_of_each_batch(replicates):
    labels, batches = expand_table(UNBALANCED)
    groups = np.arange(200) // replicates if replicates > 1 else None
    permuted = permute_labels(labels, groups, np.random.default_rng(0), batches)
    assert cross_tabulate(batches, permuted, 2).tolist() == UNBALANCED
    assert (permuted != labels).any()
