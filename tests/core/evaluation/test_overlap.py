import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from app.core.artifact.fingerprints import MAX_CELLS, Fingerprints
from app.core.errors import InputError
from app.core.evaluation.cohort import evaluate_cohort
from app.core.evaluation.near_duplicates import NO_MATCH, find_near_duplicates
from app.core.training.adaptation import adapt_model
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions, SourceFile
from app.readers.read import read_dataset
from tests.core.assay_data import (
    make_counts,
    make_intensities,
    make_labels,
    make_mixed_units,
    make_spectra,
    reload_model,
    to_samples,
    train_on_samples,
    train_on_values,
)

LABELS = make_labels(120)
INTENSITIES = make_intensities(LABELS, 600)
# Of 120 rows, the first 80 are the training rows. The cohort has ten of them and the other 40.
TRAIN, COHORT = np.s_[:80], np.s_[70:]
EXPECTED_MATCHES = [*range(70, 80), *[NO_MATCH] * 40]
EXPECTED_PAIRS = {(f"new{row}", f"s{70 + row}") for row in range(10)}
ASSAYS = {
    "intensities": INTENSITIES[:, :100],
    "spectra": make_spectra(LABELS, 150),
    "sparse counts": make_counts(LABELS, mean_count=1),
    "genotypes": np.random.default_rng(0).binomial(2, 0.3, (120, 150)).astype(np.float32),
}


def edit_values(values):
    draws = np.random.default_rng(0).random(values.shape)
    return np.where(draws < 0.01, values[::-1], np.where(draws > 0.97, np.nan, values))


ALTERATIONS = {
    "rounded": lambda values: values.round(3),
    "log": np.log1p,
    "proportions": lambda values: values / values.sum(axis=1, keepdims=True),
    "thresholded": lambda values: values.clip(*np.quantile(values, [0.2, 0.99])),
    "edited log": lambda values: np.log1p(edit_values(values)),
}


def find_pairs(model, cohort):
    metrics, _ = evaluate_cohort(model, cohort)
    messages = [
        item.message for item in metrics.warnings if item.code == "cohort_overlaps_training"
    ]
    return set(re.findall(r"'([^']*)' = '([^']*)'", "".join(messages)))


def make_cohort(columns=range(600)):
    values = np.log2(INTENSITIES[COHORT][:, columns]).round(2)
    return to_samples(values, LABELS[COHORT], columns=columns, id_prefix="new")


@pytest.fixture(scope="module")
def model():
    return reload_model(train_on_values(INTENSITIES[TRAIN], LABELS[TRAIN]))


@pytest.mark.parametrize("assay", ASSAYS)
@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_only_altered_copies_match(assay, alteration):
    values = ASSAYS[assay]
    cohort = ALTERATIONS[alteration](values[COHORT])
    assert find_near_duplicates(values[TRAIN], cohort).tolist() == EXPECTED_MATCHES


@pytest.mark.parametrize("gain", [1.0001, 1000])
def test_rescaled_rows_of_narrow_table_match(gain):
    values = make_mixed_units(LABELS, 12)
    assert find_near_duplicates(values[TRAIN], gain * values[COHORT]).tolist() == EXPECTED_MATCHES


def test_standardized_features_match():
    values = INTENSITIES[:, :100]
    cohort = (values - values.mean(axis=0)) / values.std(axis=0)
    assert find_near_duplicates(values, cohort).tolist() == list(range(120))


def test_repeated_training_rows_match():
    values = ASSAYS["intensities"]
    matches = find_near_duplicates(np.tile(values[TRAIN], (5, 1)), np.log(values[COHORT]))
    assert matches.tolist() == EXPECTED_MATCHES


@pytest.mark.filterwarnings("error")
def test_rows_without_information_do_not_match():
    values = ASSAYS["sparse counts"].copy()
    for start in (0, 100):
        values[start : start + 4] = [[0], [np.nan], [0], [np.nan]]
        values[start + 2 : start + 4, 7] = 3e38
    matches = find_near_duplicates(values[TRAIN], values[100:] * np.float32(0.5))
    assert (matches == NO_MATCH).all()


def test_warning_names_pairs(model):
    cohort = make_cohort()
    assert find_pairs(model, cohort) == EXPECTED_PAIRS
    assert (
        find_pairs(model, replace(cohort, values=sparse.csr_array(cohort.values))) == EXPECTED_PAIRS
    )


def test_model_without_fingerprints_matches_exact_values(model):
    model = reload_model(replace(model, fingerprints=None))
    assert find_pairs(model, make_cohort()) == set()
    exact_cohort = to_samples(INTENSITIES[COHORT], LABELS[COHORT], id_prefix="new")
    assert find_pairs(model, exact_cohort) == EXPECTED_PAIRS


def test_panel_model_uses_columns_outside_panel():
    model = train_on_values(INTENSITIES[TRAIN], LABELS[TRAIN], max_features=10)
    assert find_pairs(model, make_cohort()) == EXPECTED_PAIRS
    panel = [int(name[1:]) for name in model.columns.names]
    values = INTENSITIES[COHORT][:, panel].round(1)
    cohort = to_samples(values, LABELS[COHORT], columns=panel, id_prefix="new")
    assert find_pairs(model, cohort) == EXPECTED_PAIRS


def test_adapted_model_with_fewer_columns_matches(model):
    values = make_intensities(LABELS[:10], 600, seed=1)[:, :300]
    adapted_model = adapt_model(model, "parent", to_samples(values, LABELS[:10], id_prefix="r"))
    assert find_pairs(adapted_model, make_cohort(range(300))) == EXPECTED_PAIRS


def test_fingerprints_are_bounded():
    values = sparse.random_array((40_000, 400), density=0.05, format="csr", rng=0)
    fingerprints = Fingerprints.fit(to_samples(values), np.arange(40_000), None)
    assert MAX_CELLS / 2 < fingerprints.values.size <= MAX_CELLS


def test_damaged_fingerprints_are_rejected(model):
    names, values = model.fingerprints.names, model.fingerprints.values
    for damaged in (
        Fingerprints(names, values[1:]),
        Fingerprints([names[1], *names[1:]], values),
        Fingerprints(names, values * np.inf),
    ):
        with pytest.raises(InputError, match="fingerprints"):
            reload_model(replace(model, fingerprints=damaged))


@pytest.mark.skipif("WIDEFOLD_TEST_DATA" not in os.environ, reason="needs WIDEFOLD_TEST_DATA")
def test_leukemia_patients_match_between_exports():
    directory = Path(os.environ["WIDEFOLD_TEST_DATA"]) / "files"
    csv_samples, gct_samples, independent = (
        read_dataset(
            *(SourceFile(directory / name, name) for name in names), ReadOptions(), ReadLimits()
        ).samples
        for names in (
            ("data_set_ALL_AML_train.csv", "actual.csv"),
            ("all_aml_train.gct", "all_aml_train.cls"),
            ("data_set_ALL_AML_independent.csv", "actual.csv"),
        )
    )
    for train, cohort in ((csv_samples, gct_samples), (gct_samples, csv_samples)):
        model = train_on_samples(train)
        cohort_ids, train_ids = zip(*find_pairs(model, cohort), strict=True)
        assert (sorted(cohort_ids), sorted(train_ids)) == (sorted(cohort.ids), sorted(train.ids))
        assert find_pairs(model, independent) == set()
