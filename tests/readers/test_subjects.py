"""Detection of subjects from the similarity of their samples."""

import numpy as np
import pytest

from tests.readers.helpers import get_warning_codes
from tests.readers.study_tables import get_roles, is_same_partition, make_study, simulate_values

SUBJECTS = np.repeat(np.arange(30), 3)
LABELS = np.random.default_rng(0).choice(["ill", "well"], 30)[SUBJECTS]
VALUES = simulate_values(SUBJECTS)


@pytest.mark.parametrize(
    "template",
    [
        "T{visit}_{subject}",
        "{tag}{subject}",
        "{serial}-{subject}-{tag}",
        "{tag}.x{subject}.{serial}",
    ],
)
def test_subjects_found_in_any_id_token(read_table, template):
    rows = np.random.default_rng(0).permutation(90)
    ids = [
        template.format(
            visit=row % 3, subject=7002 + row // 3, tag=("lo", "mid", "up")[row % 3], serial=index
        )
        for index, row in enumerate(rows)
    ]
    table = read_table(make_study(VALUES[rows], LABELS[rows], ids))
    assert is_same_partition(table.samples.groups, SUBJECTS[rows])
    assert (table.reading.batch, get_warning_codes(table)) == (None, ["grouped"])
    assert "new subjects" not in table.warnings[0].message


@pytest.mark.parametrize("name", ["tree", "study_id", "genotype"])
def test_subjects_found_in_any_column(read_table, name):
    table = read_table(make_study(VALUES, LABELS, **{name: SUBJECTS + 7000}))
    assert is_same_partition(table.samples.groups, SUBJECTS)
    assert get_roles(table) == {name: "subject"}


@pytest.mark.parametrize("nuisance", ["depth", "scatter", "missing", "units"])
def test_subjects_found_despite_nuisance(read_table, nuisance):
    rng = np.random.default_rng(0)
    values = {
        "depth": rng.poisson(np.exp(4 + 0.2 * VALUES + rng.normal(size=(90, 1)))),
        "scatter": (VALUES / 100 + np.linspace(0, 1, 80)) * rng.normal(1, 0.2, (90, 1)),
        "missing": np.where(rng.random(VALUES.shape) < 0.2, np.nan, VALUES),
        "units": (VALUES + 9) * 10 ** rng.uniform(-2, 4, 80),
    }[nuisance]
    ids = [f"T{row % 3}_{row // 3}" for row in range(90)]
    assert is_same_partition(read_table(make_study(values, LABELS, ids)).samples.groups, SUBJECTS)


@pytest.mark.parametrize("labels", [LABELS, np.sort(LABELS)], ids=["interleaved", "sorted"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_consecutive_replicates_with_serial_ids(read_table, labels, is_shuffled):
    header, *rows = make_study(VALUES, labels)
    order = np.random.default_rng(0).permutation(90) if is_shuffled else np.arange(90)
    table = read_table([header, *(rows[row] for row in order)])
    assert is_same_partition(table.samples.groups, SUBJECTS[order])
    assert table.reading.grouping.by == ["order"]


def test_consecutive_replicates_of_unequal_number(read_table):
    rows = np.delete(np.arange(90), [4, 30, 77])
    values = simulate_values(SUBJECTS, effect=4)
    table = read_table(make_study(values[rows], np.sort(LABELS)[rows]))
    assert is_same_partition(table.samples.groups, SUBJECTS[rows])


@pytest.mark.parametrize("seed", range(5))
def test_drift_is_not_grouped(read_table, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(120, 80)).cumsum(axis=0) + rng.normal(size=(120, 80))
    assert read_table(make_study(values, ["ill"] * 60 + ["well"] * 60)).samples.groups is None


def test_pairs_across_classes_need_similarity(read_table):
    subjects = np.tile(np.arange(20), 2)
    labels = ["Tumour"] * 20 + ["Normal"] * 20
    ids = [f"{label}_{subject}" for label, subject in zip(labels, subjects, strict=True)]
    paired, unrelated = (
        read_table(make_study(simulate_values(subjects, effect), labels, ids)).samples.groups
        for effect in (1, 0)
    )
    assert is_same_partition(paired, subjects)
    assert unrelated is None


def test_technical_replicates_are_grouped_by_their_subject(read_table):
    subjects = np.arange(96) // 4
    values = simulate_values(np.arange(96) // 2, 3) + simulate_values(subjects, 1.5, seed=1)
    ids = [f"r{row % 2}_v{row // 2 % 2}_{row // 4}" for row in range(96)]
    table = read_table(make_study(values, subjects % 2, ids))
    assert is_same_partition(table.samples.groups, subjects)


def test_property_of_subjects_is_not_a_batch(read_table):
    subjects = np.repeat(np.arange(10), 12)
    arm = np.array(list("aaaababbbb"))[subjects]
    rows = make_study(simulate_values(subjects, 2), subjects // 5, donor=subjects, arm=arm)
    assert get_roles(read_table(rows)) == {"donor": "subject", "arm": "unused"}


def test_distinct_group_keeps_detected_subjects(read_table):
    ids = [f"T{row % 3}_{row // 3}" for row in range(90)]
    rows = make_study(VALUES, LABELS, ids, tube=[f"t{row}" for row in range(90)])
    table = read_table(rows, group="tube")
    assert is_same_partition(table.samples.groups, SUBJECTS)
    assert get_warning_codes(table) == ["distinct_groups", "grouped"]
    assert get_roles(table) == {"tube": "unused", "id (last part)": "subject"}
    assert len(set(read_table(rows, group="tube", grouping="off").samples.groups)) == 90


@pytest.mark.parametrize("seed", range(20))
def test_small_degenerate_studies_are_read(read_table, seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(2, 25)
    values = rng.integers(0, rng.integers(1, 4), (n_rows, rng.choice([1, 2, 60]))) + 0.5
    values[:, 1:][rng.random(values[:, 1:].shape) < rng.choice([0, 0.5, 1])] = np.nan
    ids = ["".join(rng.choice(list("a1_2-é"), rng.integers(1, 6))) for _ in range(n_rows)]
    labels = np.sort(rng.choice(["x", "y", "z"][: rng.integers(1, 4)], n_rows))
    rows = make_study(values, labels, ids, site=rng.choice(["p", "q", ""], n_rows))
    samples = read_table(rows, label="label", orientation="rows", header="1").samples
    assert {len(item.values) for item in samples.annotations} <= {len(samples.ids)}
    assert len(samples.ids) == n_rows
