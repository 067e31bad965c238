"""The status and the reason of each sample."""

import numpy as np
import pytest
from scipy import sparse

from app.core.checks.distance import ClassDistance
from tests.core.assay_data import (
    assert_equal_results,
    compute_accuracy,
    get_reason_codes,
    make_counts,
    make_intensities,
    make_labels,
    make_log_values,
    make_mixed_units,
    make_spectra,
    reload_model,
    train_on_values,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(80)


def make_sparse_counts(labels, seed=0):
    return make_counts(labels, 500, seed, effect=2.5, mean_count=1)


@pytest.fixture(
    scope="module",
    params=[
        (make_log_values, "auto"),
        (make_intensities, "rpe"),
        (make_counts, "srf"),
        (make_sparse_counts, "srf"),
        (make_spectra, "srf"),
        (make_mixed_units, "srf"),
    ],
    ids=lambda param: param[0].__name__,
)
def model_and_rows(request):
    """A model, and clean rows that it has not seen."""
    make_values, method = request.param
    return train_on_values(make_values(LABELS), LABELS, method=method), make_values(LABELS, seed=1)


@pytest.fixture(scope="module")
def log_model():
    return train_on_values(make_log_values(LABELS), LABELS)


def mask_columns(rows, columns):
    masked = rows.copy()
    masked[:, columns] = np.nan
    return masked


def shuffle_columns(rows):
    return np.random.default_rng(0).permuted(rows, axis=1)


def test_clean_rows_are_mostly_ok_and_never_rejected(model_and_rows):
    model, rows = model_and_rows
    result = model.predict_table(rows)
    assert "rejected" not in result.statuses
    assert result.statuses.count("ok") >= 0.8 * len(rows)
    assert [reason is None for reason in result.reasons] == [s == "ok" for s in result.statuses]
    assert result.warnings == []


@pytest.mark.parametrize(
    ("corrupt", "expected_code"),
    [
        (np.zeros_like, "no_signal"),
        (lambda rows: np.full_like(rows, 7), "no_signal"),
        (lambda rows: np.full_like(rows, np.nan), "too_many_missing"),
        (lambda rows: mask_columns(rows, np.arange(rows.shape[1]) % 20 > 0), "too_many_missing"),
        (shuffle_columns, "unrecognized_profile"),
    ],
    ids=["zero", "constant", "blank", "95% blank", "shuffled"],
)
def test_invalid_rows_are_rejected(model_and_rows, corrupt, expected_code):
    model, rows = model_and_rows
    result = model.predict_table(corrupt(rows[:20]))
    assert get_reason_codes(result) == [expected_code] * 20
    assert result.statuses == ["rejected"] * 20
    assert result.labels == [None] * 20
    assert np.isnan(result.probabilities).all()


def test_result_is_identical_alone_in_a_batch_sparse_and_reloaded(model_and_rows):
    model, clean = model_and_rows
    rows = clean[:3]
    variants = [0 * rows, rows * np.nan, 10 * rows, np.log2(1 + abs(rows)), rows + rows[:, ::-1]]
    batch = np.vstack([rows, shuffle_columns(rows), mask_columns(rows, np.s_[:10]), *variants])
    expected = model.classify_rows(batch, force=True)
    assert set(expected.statuses) == {"ok", "shifted", "rejected"}
    assert_equal_results(model.classify_rows(sparse.csr_array(batch), force=True), expected)
    assert_equal_results(reload_model(model).classify_rows(batch, force=True), expected)
    for index, row in enumerate(batch):
        alone = model.classify_rows(row[None], force=True)
        np.testing.assert_array_equal(alone.probabilities[0], expected.probabilities[index])
        assert alone.statuses == [expected.statuses[index]]
        assert alone.reasons == [expected.reasons[index]]


def test_force_classifies_rejected_rows_without_changing_their_status(log_model):
    rows = make_log_values(LABELS[:4], seed=1)
    rows[0], rows[1], rows[2] = 0, np.nan, rows[2, ::-1]
    default, forced = (log_model.predict_table(rows, force=force) for force in (False, True))
    assert default.labels == [None, None, None, "B"]
    assert None not in forced.labels
    assert (forced.statuses, forced.reasons) == (default.statuses, default.reasons)
    np.testing.assert_allclose(forced.probabilities.sum(axis=1), 1, rtol=1e-6)


def test_predict_warns_about_rejected_rows(log_model):
    with pytest.warns(UserWarning, match="rejected"):
        assert log_model.predict(np.zeros((1, 200))).tolist() == [None]


def test_rows_without_half_of_the_markers_are_shifted(log_model):
    rows = mask_columns(make_log_values(LABELS, seed=1), np.s_[:20:2])
    result = log_model.predict_table(rows)
    assert set(result.statuses) == {"shifted"}
    assert set(get_reason_codes(result)) == {"many_missing"}
    assert result.probabilities.max() < 0.9


def test_rows_from_another_site_are_shifted_and_classified(log_model):
    offsets = np.random.default_rng(5).normal(0, 1, 200)
    result = log_model.predict_table(make_log_values(LABELS, seed=1) + offsets)
    assert set(result.statuses) == {"shifted"}
    assert set(get_reason_codes(result)) == {"unlike_training_data"}
    assert result.probabilities.max() < 0.9
    assert compute_accuracy(result, LABELS) >= 0.9


def test_unseen_class_is_not_confident(log_model):
    result = log_model.predict_table(make_log_values(np.full(80, 2), seed=1))
    assert np.mean(result.probabilities.max(axis=1) >= 0.9) <= 0.15
    assert result.statuses.count("shifted") >= 60


def test_mixture_of_classes_is_between_classes(log_model):
    first, second = (make_log_values(np.full(40, label), seed=label + 1) for label in (0, 1))
    result = log_model.predict_table(0.58 * first + 0.42 * second)
    is_between = np.array(get_reason_codes(result)) == "between_classes"
    assert is_between.sum() >= 5
    assert set(np.array(result.statuses)[is_between]) == {"shifted"}
    assert result.probabilities[is_between].max() < 0.9


def test_uncorrectable_values_are_out_of_range():
    model = train_on_values(make_mixed_units(LABELS, 12), LABELS)
    result = model.predict_table(-50 * make_mixed_units(LABELS, 12, seed=1) ** 2)
    assert set(result.statuses) == {"rejected"}
    assert set(get_reason_codes(result)) == {"out_of_range"}


def test_two_extreme_values_are_not_out_of_range(log_model):
    rows = make_log_values(LABELS, seed=1)
    rows[:, :2] = 2e6
    result = log_model.predict_table(rows)
    assert "rejected" not in result.statuses
    assert result.warnings == []


def test_zero_row_is_valid_if_training_has_such_rows():
    counts = np.random.default_rng(0).poisson(0.02 + LABELS[:, None], (80, 20))
    result = train_on_values(counts, LABELS).predict_table(np.zeros((1, 20)))
    assert (result.labels, result.statuses) == (["A"], ["ok"])


def test_distances_equal_numpy_reference():
    prepared = make_log_values(LABELS, 40, spread=0) - 8
    distance = ClassDistance.fit(prepared, LABELS.astype(np.int32))
    rows = prepared * np.geomspace(1, 20, 80, dtype=np.float32)[:, None]
    scores = (rows * distance.scales).clip(-40, 40)
    scores -= scores @ distance.factors.T @ distance.factors
    squares = np.square(scores[:, None] - distance.centroids).clip(max=100)
    expected = np.sqrt(squares.mean(axis=2).min(axis=1))
    np.testing.assert_allclose(distance.compute_distances(rows), expected, rtol=1e-4)
