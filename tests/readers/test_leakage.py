"""Detection of label leakage and of dependent samples, both of which inflate scores."""

import numpy as np
import pytest

from app.core.errors import format_names
from tests.readers.helpers import (
    GENES,
    LABELS,
    assert_matches_reference,
    drop_column,
    get_exclusions,
    get_warning_codes,
    insert_column,
    make_column_table,
    make_random_table,
    make_row_table,
    make_sample_sheet,
)

ROW_TABLE = make_row_table()
BINARY_LABELS = [int(label == "tumour") for label in LABELS]


def count_groups(table):
    return len(set(table.samples.groups))


@pytest.mark.parametrize(
    ("name", "cells", "index", "reason"),
    [
        ("Idx", range(1, 13), 0, "row_number"),
        ("X", range(12), 3, "row_number"),
        ("Lauf", [5, 3, 1, 2, 4, 6, 12, 11, 7, 8, 10, 9], None, "row_number"),
        ("Kennung", [101, 104, 105, 109, 230, 231, 250, 251, 300, 400, 410, 411], 0, "row_number"),
        ("Unnamed: 0", [50, 3, 17, 2, 40, 6, 12, 99, 7, 8, 10, 9], 0, "row_number"),
        ("PatientID", [901, 17, 555, 3, 72, 81, 64, 12, 5, 700, 31, 44], None, "identifier"),
        ("collected", [f"2020-01-{day:02}" for day in range(1, 13)], None, "identifier"),
        ("remark", ["checked"] * 12, None, "annotation"),
        (
            "verdict",
            ["bad" if is_positive else "good" for is_positive in BINARY_LABELS],
            None,
            "restates_label",
        ),
        ("is_sick", BINARY_LABELS, 4, "restates_label"),
        ("stage", ["I", "", "", "II"] * 3, None, "restates_label"),
        ("subtype", [1, 0, 0, 2] * 3, None, "restates_label"),
    ],
)
def test_non_feature_columns_are_excluded(read_table, name, cells, index, reason):
    rows = insert_column(ROW_TABLE, name, cells, index)
    table = read_table(rows)
    assert_matches_reference(table)
    assert get_exclusions(table) == {reason: [name]}
    assert name in read_table(rows, keep=[name]).samples.columns.names


def test_row_number_and_label_columns_detected_in_wide_table(read_table):
    rows = drop_column(make_random_table(range(12), LABELS, 300), 1)
    table = read_table(
        insert_column(insert_column(rows, "n", range(7, 19), 100), "Class", BINARY_LABELS, 200)
    )
    assert (table.reading.label, get_exclusions(table)) == ("Class", {"row_number": ["n"]})


def test_term_counts_with_annotation_names_are_features(read_table):
    terms = ["the", "of", "name", "class", "no", "y", "case", "index", "type", "to", "in"]
    counts = np.random.default_rng(0).poisson(0.7, (60, len(terms))).tolist()
    table = read_table(insert_column([terms, *counts], "topic", "ab" * 30))
    assert (table.reading.label, table.samples.columns.names) == ("topic", terms)


def test_genes_with_id_like_names_are_features(read_table):
    names = ["ID1", "BID", "NO", "CASE1", "SID"]
    assert_matches_reference(read_table([["id", "label", *names], *ROW_TABLE[1:]]), names=names)


def test_label_leak_detected_despite_typo(read_table):
    labels = ["a", "b", "c"] * 20
    diagnoses = ["Sick", *["sick" if label == "a" else "well" for label in labels[1:]]]
    table = read_table(insert_column(make_random_table(range(60), labels), "verdict", diagnoses))
    assert get_exclusions(table)["restates_label"] == ["verdict"]


def test_annotation_correlated_with_label_is_feature(read_table):
    table = read_table(
        insert_column(insert_column(ROW_TABLE, "sex", "MFFMMFMMFFFM"), "smokes", [1, 0, 0] * 4)
    )
    assert table.samples.columns.names == [*GENES, "sex", "smokes"]


@pytest.mark.parametrize("step", [1, 0.1], ids=["counts", "fractions"])
def test_separating_feature_is_retained_with_warning(read_table, step):
    table = read_table(
        insert_column(
            ROW_TABLE,
            "PSA",
            [
                40 * is_positive + index % 7 * step
                for index, is_positive in enumerate(BINARY_LABELS)
            ],
        )
    )
    assert (table.samples.columns.names[-1], get_warning_codes(table)) == (
        "PSA",
        ["separating_features"],
    )
    assert "'PSA'" in table.warnings[0].message


def test_genotype_equal_to_label_is_retained_with_warning(read_table):
    genotypes = np.random.default_rng(0).integers(0, 3, (12, 100))
    genotypes[:, 0] = BINARY_LABELS
    rows = [[f"rs{index}" for index in range(100)], *genotypes.tolist()]
    table = read_table(insert_column(rows, "label", LABELS))
    assert (table.samples.values.shape[1], get_warning_codes(table)) == (
        100,
        ["separating_features"],
    )


def test_separating_features_match_brute_force(read_table):
    rng = np.random.default_rng(2)
    classes = np.arange(45) % 3
    values = rng.normal(size=(45, 300)) + classes[:, None] * rng.uniform(-7, 7, 300)
    minima = [values[classes == label].min(axis=0) for label in range(3)]
    maxima = [values[classes == label].max(axis=0) for label in range(3)]
    overlap = [
        (minima[first] <= maxima[second]) & (minima[second] <= maxima[first])
        for first, second in ((0, 1), (0, 2), (1, 2))
    ]
    rows = insert_column(
        [[f"f{index}" for index in range(300)], *values.tolist()], "label", classes
    )
    separating_names = [f"f{index}" for index in np.flatnonzero(~np.any(overlap, axis=0))]
    assert f"by {format_names(separating_names)}." in read_table(rows).warnings[0].message


def make_replicate_ids(template, suffixes, n_subjects=8):
    """Return ids and labels; `template` is formatted with the subject, suffix and label."""
    ids = []
    labels = []
    for index in range(n_subjects):
        subject = 101 + 7 * index
        label = "ab"[index % 2]
        for suffix in suffixes:
            ids.append(template.format(subject, suffix, label))
            labels.append(label)
    return ids, labels


@pytest.mark.parametrize(
    ("template", "suffixes"),
    [
        ("{}_{}", [1, 2, 3]),
        ("M{}.{}", [1, 2]),
        ("{2}_{0}_rep{1}", [1, 2, 3]),
        ("S{}R{}", [1, 2]),
        ("LCS-{}{}", "AB"),
        ("S{}{}", ["", "_rep2"]),
        ("{}_{}", ["left", "right"]),
        ("P{}_{}", ["day0", "day14", "day28"]),
        ("{1}_mouse{0}", ["liver", "lung"]),
        ("TCGA-AB-0{}-{}", ["01A", "11A"]),
        ("S{}{}", ["", ""]),
    ],
)
def test_replicates_grouped_by_id(read_table, template, suffixes):
    table = read_table(make_random_table(*make_replicate_ids(template, suffixes)))
    groups = np.reshape(table.samples.groups, (8, -1))
    assert (groups == groups[:, :1]).all()
    assert (count_groups(table), get_warning_codes(table)) == (8, ["grouped"])


def test_replicates_grouped_by_alphabetic_subject_id(read_table):
    subjects = ["anna", "bob", "carl", "dora", "emil", "fay"]
    ids = [f"{name}_{index}" for name in subjects for index in (1, 2, 3)]
    assert count_groups(read_table(make_random_table(ids, ["a"] * 9 + ["b"] * 9))) == 6


@pytest.mark.parametrize("template", ["P{}_{}", "{}{}", "{1}_patient{0}"])
def test_paired_samples_grouped_across_classes(read_table, template):
    ids = [template.format(index, tissue) for index in range(1, 9) for tissue in "TN"]
    assert count_groups(read_table(make_random_table(ids, ["tumour", "normal"] * 8))) == 8


@pytest.mark.parametrize(
    "ids",
    [
        [f"ALL_{index}" for index in range(1, 25)] + [f"AML_{index}" for index in range(1, 13)],
        [f"ALL_{lineage}_{index}" for lineage in "BT" for index in range(12)]
        + [f"AML_{index}" for index in range(12)],
        [f"day7_{index}" for index in range(24)] + [f"day14_{index}" for index in range(12)],
        [f"sample_{index}" for index in range(36)],
        [f"batch{index % 3}_{index // 3}" for index in range(36)],
        [f"TCGA-{'ABCDEF'[index // 6]}6-{2000 + index}" for index in range(36)],
        [
            f"{['Oslo', 'Rome', 'Bern', 'Kiev', 'Lima', 'Doha'][index // 6]}-{100 + index}"
            for index in range(36)
        ],
        [f"2021_{index:03}" for index in range(36)],
        [f"GSM{362947 + index}" for index in range(36)],
        [f"{index}_{'ALL' if index < 24 else 'AML'}" for index in range(36)],
    ],
    ids=lambda ids: ids[1],
)
def test_class_site_and_batch_prefixes_are_not_groups(read_table, ids):
    assert read_table(make_random_table(ids, ["ALL"] * 24 + ["AML"] * 12)).samples.groups is None


@pytest.mark.parametrize("cells", [[1, 2, 3, 4, 5, 6] * 2, list("uvwxyz") * 2])
def test_subject_column_defines_groups(read_table, cells):
    from_data_file = read_table(insert_column(ROW_TABLE, "patient_id", cells))
    from_sample_sheet = read_table(
        make_column_table(), insert_column(make_sample_sheet(), "Donor", cells)
    )
    for table in (from_data_file, from_sample_sheet):
        assert_matches_reference(table)
        assert count_groups(table) == 6


def test_explicit_grouping_options(read_table):
    table = read_table(
        insert_column(ROW_TABLE, "cage", [1, 1, 2, 2, 3, 3, 3, 4, 4, 4, "", ""]), group="cage"
    )
    assert_matches_reference(table)
    assert (count_groups(table), table.reading.grouping.largest, get_warning_codes(table)) == (
        6,
        3,
        [],
    )
    assert count_groups(read_table(ROW_TABLE, group_pattern=r"^S(\d)")) == 5
    assert count_groups(read_table(ROW_TABLE, group_pattern=r"^S1")) == 9
    assert (
        read_table(
            make_random_table(*make_replicate_ids("{}_{}", [1, 2])), grouping="off"
        ).samples.groups
        is None
    )


@pytest.mark.parametrize("pattern", ["(", "(?=S)", "^x"])
def test_invalid_group_pattern_is_rejected(get_read_error, pattern):
    assert "`group_pattern`" in str(get_read_error(ROW_TABLE, group_pattern=pattern))


def test_group_pattern_avoids_catastrophic_backtracking(get_read_error):
    ids = [f"{'a' * 60}!{index}" for index in range(12)]
    assert "matches none" in str(get_read_error(make_row_table(ids), group_pattern="^(a+)+$"))


def test_duplicate_rows_merge_subject_groups(read_table):
    rows = make_random_table(*make_replicate_ids("{}_{}", [1, 2]), n_features=100)
    rows[3][2:] = rows[1][2:]
    rows[7][2:] = [*rows[5][2:50], 9.5, *rows[5][51:]]
    table = read_table(rows)
    assert (count_groups(table), len(set(table.samples.groups[:4]))) == (7, 1)
    assert "differ in class" in table.warnings[0].message
    assert count_groups(read_table(rows, grouping="duplicates")) == 15


def test_low_cardinality_rows_are_not_duplicates(read_table):
    rows = [
        ["label", "a", "b"],
        *(["xy"[index % 5 % 2], index % 2, index % 3] for index in range(40)),
    ]
    assert read_table(rows).samples.groups is None
