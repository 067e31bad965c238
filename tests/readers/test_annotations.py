"""Covariates, clinical columns and continuous outcomes."""

import numpy as np
import pytest

from app.core.data.types import Columns
from app.readers.samples.annotations import restore_feature_columns
from app.web.example import N_FEATURES, generate_example
from tests.readers.helpers import get_exclusions, get_warning_codes, insert_column, to_csv
from tests.readers.study_tables import get_roles, make_study, simulate_values

RNG = np.random.default_rng(0)
LABELS = ["ill", "well"] * 20
VALUES = simulate_values(LABELS, 0)
CLINICAL_COLUMNS = {
    "age at collection": RNG.integers(50, 90, 40),
    "gender": RNG.choice(["f", "m"], 40),
    "t-tau [ng/L]": RNG.uniform(100, 900, 40).round(1),
    "Abeta ratio": RNG.uniform(0, 1, 40).round(3),
    "MMSE": RNG.integers(15, 31, 40),
}
CLINICAL_TABLE = make_study(VALUES, LABELS, **CLINICAL_COLUMNS)


def test_leading_clinical_columns_are_annotations(read_table):
    table = read_table(CLINICAL_TABLE, ignore=["Abeta ratio"])
    expected = [name for name in CLINICAL_COLUMNS if name != "Abeta ratio"]
    assert table.samples.values.shape[1] == 80
    assert list(get_roles(table)) == get_exclusions(table)["annotation"] == expected
    assert all(name in table.warnings[0].message for name in expected)


def test_trailing_clinical_columns_are_annotations(read_table):
    rows = make_study(VALUES, LABELS)
    for name, cells in CLINICAL_COLUMNS.items():
        rows = insert_column(rows, name, cells)
    assert get_roles(read_table(rows)) == dict.fromkeys(CLINICAL_COLUMNS, "unused")


def test_options_override_clinical_columns(read_table):
    table = read_table(
        CLINICAL_TABLE, keep=["gender"], nominal=["MMSE"], covariates=["Abeta ratio"]
    )
    assert table.samples.columns.names[:3] == ["gender", "MMSE", "G0"]
    assert [item.name for item in table.samples.covariates] == ["Abeta ratio"]


def test_narrow_table_keeps_clinical_columns(read_table):
    table = read_table(make_study(VALUES[:, :12], LABELS, **CLINICAL_COLUMNS))
    assert (table.samples.values.shape[1], get_roles(table)) == (17, {})


def test_outer_measurements_are_features(read_table):
    names = ["AFFX-BioB-5_at", "TP53", *(f"G{index}" for index in range(76)), "tAKR", "7SK"]
    values = np.exp(VALUES)
    values[:, 1] = 0
    values[:, -1] *= 5
    assert read_table(make_study(values, LABELS, names=names)).samples.columns.names == names


def test_example_keeps_its_leading_features(read_table):
    table = read_table(generate_example().training_csv)
    assert (table.samples.values.shape[1], table.samples.groups) == (N_FEATURES, None)


def test_second_block_and_genotypes_are_features(read_table):
    counts = {f"miR-{index}": RNG.poisson(500, 40) for index in range(12)}
    genotypes = {f"rs{index}": RNG.choice(["AA", "AG", "GG"], 40) for index in range(60)}
    for values, columns in ((VALUES, counts), (VALUES[:, :0], genotypes), (VALUES, genotypes)):
        table = read_table(make_study(values, LABELS, **columns))
        assert table.samples.values.shape[1] == values.shape[1] + len(columns)


def test_kept_columns_are_restored_for_a_model(read_table, read_samples):
    training = read_table(CLINICAL_TABLE, keep=["gender", "MMSE"]).samples
    cohort = restore_feature_columns(read_table(CLINICAL_TABLE).samples, training.columns)
    assert cohort.columns.names[-2:] == ["gender", "MMSE"]
    assert cohort.columns.levels == {80: ["f", "m"]}
    np.testing.assert_array_equal(cohort.values[:, -2:], training.values[:, :2])
    assert read_samples(CLINICAL_TABLE, training.columns).columns == training.columns
    assert restore_feature_columns(cohort, Columns(["G0"])) is cohort


def test_sample_sheet_covariates_are_canonical(read_table):
    columns = {
        "bmi": ["21,5", "n.a.", "-", "1 030,25", "-999,0"] * 8,
        "stage": ["1", "2", "NA", "3", "4"] * 8,
        "smoker": ["yes", "none", "?", "no", ""] * 8,
    }
    sheet = to_csv(make_study(VALUES[:, :0], LABELS, **columns), ";")
    data = [[row[0], *row[2:]] for row in make_study(VALUES, LABELS)]
    table = read_table(data, sheet, covariates=list(columns), nominal=["stage"], missing=["-999"])
    assert [(item.is_numeric, item.values[:5]) for item in table.samples.covariates] == [
        (True, ["21.5", "", "", "1030.25", ""]),
        (False, ["1", "2", "", "3", "4"]),
        (False, ["yes", "none", "", "no", ""]),
    ]


def test_covariate_in_middle_of_wide_sample_sheet(read_table):
    sheet = make_study(simulate_values(LABELS, n_features=200), LABELS)
    data = [[row[0], *row[2:]] for row in make_study(VALUES, LABELS, names=list(range(80)))]
    (covariate,) = read_table(data, sheet, covariates=["G100"]).samples.covariates
    assert list(map(float, covariate.values)) == pytest.approx([row[102] for row in sheet[1:]])


def test_header_lines_supply_batch_and_covariates(read_table):
    rows = make_study(VALUES, LABELS, scanner="aabb" * 10, age=range(30, 70))
    content = "#1.3\n80\t40\t0\t3\n" + to_csv(zip(*rows, strict=True), "\t")
    table = read_table(content, batch="scanner", covariates=["age"])
    assert get_roles(table) == {"scanner": "batch", "age": "covariate"}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"batch": "sight"}, "`batch` is 'sight', but the file has no such column"),
        ({"covariates": ["bmi"]}, "`covariates` is 'bmi', but"),
        ({"batch": "label"}, "also the `label`"),
        ({"covariates": ["LABEL"]}, "also the `label`"),
        ({"batch": "gender", "covariates": ["gender"]}, "also the `batch`"),
        ({"batch": "gender", "group": "gender"}, "also the `group`"),
        ({"batch": "gender", "keep": ["gender"]}, "both `batch` and `keep`"),
        ({"covariates": ["gender"], "ignore": ["gender"]}, "both `covariates` and `ignore`"),
        ({"batch": "G7"}, "40 distinct values"),
        ({"covariates": ["id"]}, "40 distinct values"),
        ({"covariates": ["empty"]}, "has no values"),
        ({"covariates": ["psa"]}, "contains '<1'"),
    ],
)
def test_invalid_annotation_options_are_rejected(get_read_error, options, expected_message):
    rows = insert_column(
        insert_column(CLINICAL_TABLE, "empty", [""] * 40), "psa", ["<1", *range(39)]
    )
    assert expected_message in str(get_read_error(rows, **options))


@pytest.mark.parametrize(
    "labels",
    [
        RNG.normal(12, 1.5, 50).round(1),
        RNG.normal(60, 12, 200).round().astype(int),
        RNG.normal(60, 8, 2000).round().astype(int),
        RNG.poisson(20, 100),
        np.repeat(RNG.uniform(5, 15, 30).round(2), 3),
    ],
    ids=["sugar", "ages", "many ages", "counts", "triplicates"],
)
def test_continuous_outcome_is_rejected(read_table, get_read_error, labels):
    rows = make_study(simulate_values(labels, 0, n_features=3), labels)
    message = str(get_read_error(rows, label="label"))
    assert "continuous outcome" in message
    assert "Bin the values" in message
    assert read_table(rows, label="label", nominal=["label"]).samples.labels == list(
        map(str, labels)
    )


@pytest.mark.parametrize(
    "labels",
    [
        np.repeat(np.arange(1, 41), 10),
        np.repeat(np.arange(101, 161), 2),
        np.repeat(np.arange(20), np.arange(20, 0, -1)),
        np.repeat(0.25 * 2.0 ** np.arange(12), 4),
        np.repeat(1000 * np.arange(1, 16), np.arange(1, 16)),
        np.repeat([1.0, 2.0], 10),
    ],
    ids=["codes", "pairs", "unbalanced", "doses", "sparse codes", "floats"],
)
def test_numeric_classes_are_accepted(read_table, labels):
    table = read_table(make_study(simulate_values(labels, 0, n_features=3), labels), label="label")
    assert table.samples.labels == list(map(str, labels))
    assert "no_labels" not in get_warning_codes(table)
