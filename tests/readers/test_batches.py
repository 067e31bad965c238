"""Detection of batches, and the `batch` option."""

import numpy as np
import pytest

from tests.readers.helpers import get_warning_codes
from tests.readers.study_tables import get_roles, make_sites, make_study, simulate_values

SITES, LABELS = make_sites()
VALUES = simulate_values(SITES, 0.6)
SITE_CODES = [1 + (site == "south") for site in SITES]


@pytest.mark.parametrize("name", ["site", "origin", "X7"])
@pytest.mark.parametrize("cells", [SITES, SITE_CODES], ids=["text", "codes"])
def test_confounded_sites_are_batches_under_any_name(read_table, name, cells):
    table = read_table(make_study(VALUES, LABELS, **{name: cells}))
    assert (table.reading.batch, table.samples.groups) == (name, None)
    assert table.samples.batch.values == list(map(str, cells))
    assert name not in table.samples.columns.names
    (summary,) = table.reading.annotations
    assert list(summary.levels.values()) == [{"ill": 34, "well": 6}, {"ill": 6, "well": 34}]
    assert "more similar" in summary.evidence


def test_shift_of_all_features_is_a_batch(read_table):
    values = simulate_values(SITES, 0) + np.array(SITE_CODES)[:, None]
    assert read_table(make_study(values, LABELS, origin=SITES)).reading.batch == "origin"


def test_batch_found_in_id_prefix(read_table):
    ids = [f"{site}{index}" for index, site in enumerate(SITES)]
    table = read_table(make_study(VALUES, LABELS, ids))
    assert (table.reading.batch, table.samples.batch.values) == ("id (first token)", SITES)


def test_column_is_preferred_to_an_id_prefix_that_refines_it(read_table):
    prefixes = [site + "ab"[index % 2] for index, site in enumerate(SITES)]
    ids = [f"{prefix}{index}" for index, prefix in enumerate(prefixes)]
    values = simulate_values(prefixes, 2)
    assert read_table(make_study(values, LABELS, ids, study=SITES)).reading.batch == "study"


@pytest.mark.parametrize("name", ["site", "Sequencing Run", "plate_id", "studyName", "Centre"])
def test_named_column_that_determines_class_is_batch(read_table, name):
    sites, labels = make_sites(majority_count=40)
    assert read_table(make_study(VALUES, labels, **{name: sites})).reading.batch == name


@pytest.mark.parametrize(
    ("name", "is_ambiguous"),
    [("Genotype", False), ("subtype", False), ("tumor_site", False), ("origin", True)],
)
def test_other_column_that_determines_class_is_not_batch(read_table, name, is_ambiguous):
    sites, labels = make_sites(majority_count=40)
    table = read_table(make_study(VALUES, labels, **{name: sites}))
    assert get_roles(table) == {name: "unused"}
    assert ("possible_batch" in get_warning_codes(table)) == is_ambiguous


def test_class_names_and_subtypes_are_not_batches(read_table):
    subtypes = ["ALL_B"] * 30 + ["ALL_T"] * 20 + ["AML"] * 30
    labels = [subtype[:3] for subtype in subtypes]
    ids = [f"{subtype}_{100 + index}" for index, subtype in enumerate(subtypes)]
    cohorts = [f"{label} patients" for label in labels]
    table = read_table(make_study(simulate_values(subtypes), labels, ids, cohort=cohorts))
    assert (table.reading.batch, table.samples.groups) == (None, None)


@pytest.mark.parametrize("name", ["sex", "MSI status", "tissue"])
def test_biological_column_is_batch_only_on_request(read_table, name):
    rows = make_study(VALUES, LABELS, **{name: SITES})
    assert read_table(rows).reading.batch is None
    assert read_table(rows, batch=name.upper()).reading.batch == name


@pytest.mark.parametrize(("effect", "expected_role"), [(0, "unused"), (1, "batch")])
@pytest.mark.parametrize(("name", "n_runs"), [("run", 12), ("sfffile_id", 5)])
def test_runs_are_not_subjects(read_table, name, n_runs, effect, expected_role):
    runs = [f"R{index // 6}" for index in range(6 * n_runs)]
    ids = [f"{run}_{index % 6}" for index, run in enumerate(runs)]
    rows = make_study(simulate_values(runs, effect), "ab" * 3 * n_runs, ids, **{name: runs})
    table = read_table(rows)
    assert (get_roles(table), table.samples.groups) == ({name: expected_role}, None)


@pytest.mark.parametrize("size", [3, 6])
def test_subject_numbers_with_batch_name_are_not_batch(read_table, size):
    subjects = np.arange(20 * size) // size
    columns = {"study_id": subjects} | ({"patient": subjects + 500} if size > 3 else {})
    table = read_table(make_study(simulate_values(subjects, 0), subjects % 2, **columns))
    assert table.reading.batch is None


def test_most_confounded_candidate_is_chosen(read_table):
    plates = np.arange(80) % 4
    values = VALUES + simulate_values(plates, 1.5, seed=1)
    table = read_table(make_study(values, LABELS, plate=plates, site=SITES))
    assert get_roles(table) == {"plate": "unused", "site": "batch"}
    assert "'plate'" in table.warnings[-1].message


def test_none_and_keep_turn_detection_off(read_table):
    rows = make_study(VALUES, LABELS, site=SITES)
    assert get_roles(read_table(rows, batch="none")) == {"site": "unused"}
    table = read_table(rows, keep=["site"])
    assert (table.reading.batch, table.samples.columns.names[0]) == (None, "site")


def test_batch_follows_selected_rows(read_table):
    sites = ["NA", *SITES[1:]]
    table = read_table(make_study(VALUES, LABELS, x=sites), batch="x", ignore=["S1", "S79"])
    assert table.samples.batch.values == ["", *SITES[2:79]]


def test_constant_batch_is_unused(read_table):
    table = read_table(make_study(VALUES, LABELS, site=["north"] * 80), batch="site")
    assert (table.reading.batch, get_warning_codes(table)) == (None, ["one_batch"])
