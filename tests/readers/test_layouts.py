"""Inference of orientation, labels, sample ids and column roles."""

import csv

import numpy as np
import pytest

from tests.readers.helpers import (
    GENES,
    LABELS,
    SAMPLE_IDS,
    VALUES,
    assert_matches_reference,
    drop_column,
    get_exclusions,
    get_warning_codes,
    insert_column,
    make_column_table,
    make_default_names,
    make_row_numbers,
    make_row_table,
    make_sample_sheet,
    to_csv,
)

ROW_TABLE = make_row_table()
COLUMN_TABLE = make_column_table()
SAMPLE_SHEET = make_sample_sheet()
UNLABELED_ROWS = drop_column(ROW_TABLE, 1)


def make_feature_counts_output():
    rows = make_column_table(
        "Geneid", [f"/data/bam/{sample_id}.sorted.bam" for sample_id in SAMPLE_IDS]
    )
    annotations = {
        "Chr": ["1;1", "X", "2", "7;7;7", "12"],
        "Start": ["10;50", "7", "900", "1;5;9", "33"],
        "End": ["20;60", "70", "990", "3;7;12", "44"],
        "Strand": ["+;+", "-", "+", "-;-;-", "-"],
        "Length": [22, 64, 91, 10, 12],
    }
    for name, cells in reversed(annotations.items()):
        rows = insert_column(rows, name, cells, 1)
    comment = '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "x.gtf"\n'
    return comment + to_csv(rows, "\t")


def make_detection_call_table():
    rows = insert_column(
        COLUMN_TABLE, "Gene Description", [f"gene {gene}, human" for gene in GENES], 0
    )
    for index in range(14, 2, -1):
        rows = insert_column(rows, "call", "APMAP", index)
    return rows


def make_deseq2_table():
    rows = COLUMN_TABLE
    for name in ("baseMean", "log2FoldChange", "lfcSE", "pvalue", "padj"):
        rows = insert_column(rows, name, [0.5, 0.1, 0.2, "NA", 0.9], 1)
    return insert_column(rows, "biotype", ["coding", "coding", "lnc", "lnc", "coding"])


MATRIX_CASES = {
    "samples in columns": COLUMN_TABLE,
    "write.csv": to_csv(make_column_table(""), quoting=csv.QUOTE_NONNUMERIC),
    "write.table": to_csv([SAMPLE_IDS, *COLUMN_TABLE[1:]], "\t"),
    "write.table saved by Excel": [[*SAMPLE_IDS, ""], *COLUMN_TABLE[1:]],
    "row numbers": insert_column(COLUMN_TABLE, "", make_row_numbers(5), 0),
    "gene widths": insert_column(COLUMN_TABLE, "width", [100, 250, 30, 77, 90]),
    "calls": make_detection_call_table(),
    "DESeq2": make_deseq2_table(),
    "samples in rows": UNLABELED_ROWS,
}


@pytest.mark.parametrize("matrix", MATRIX_CASES)
def test_sample_sheet_joined_by_id(read_table, matrix):
    table = read_table(MATRIX_CASES[matrix], SAMPLE_SHEET)
    assert_matches_reference(table)
    assert (table.reading.label, table.reading.labels_joined_by) == ("condition", "id")
    assert get_warning_codes(table) == []


def test_feature_counts_output_joined_by_file_name(read_table):
    table = read_table(make_feature_counts_output(), SAMPLE_SHEET)
    assert_matches_reference(
        table, [f"/data/bam/{sample_id}.sorted.bam" for sample_id in SAMPLE_IDS]
    )
    assert get_exclusions(table) == {"annotation": ["Chr", "Start", "End", "Strand", "Length"]}


def test_gene_annotation_is_not_used_as_label(read_table):
    table = read_table(make_deseq2_table())
    assert_matches_reference(table, labels=None)
    assert get_warning_codes(table) == ["no_labels"]


@pytest.mark.parametrize(
    ("data_template", "sheet_template"),
    [("TCGA.A{}.x", "TCGA-A{}-x"), ("X{}b", "{}b"), ("{}", "00{}"), ("s{}", "S{}")],
)
def test_join_matches_normalized_ids(read_table, data_template, sheet_template):
    ids = [data_template.format(sample_id[1:]) for sample_id in SAMPLE_IDS]
    sheet = [
        SAMPLE_SHEET[0],
        *([sheet_template.format(sample_id[1:]), label] for sample_id, label in SAMPLE_SHEET[1:]),
    ]
    assert_matches_reference(read_table(make_column_table(ids=ids), sheet), ids)


SAMPLE_SHEET_CASES = {
    "no header": SAMPLE_SHEET[1:],
    "short header": to_csv([["condition"], *SAMPLE_SHEET[1:]], "\t"),
    "ids second": [row[::-1] for row in SAMPLE_SHEET],
    "row numbers": insert_column(SAMPLE_SHEET, "", make_row_numbers(), 0),
    "more samples": [*SAMPLE_SHEET, ["S98", "other"], ["S99", "other"]],
    "a repeated row": [*SAMPLE_SHEET, SAMPLE_SHEET[1]],
    "more columns": insert_column(
        insert_column(SAMPLE_SHEET, "sex", "MF" * 6), "age", range(40, 64, 2)
    ),
    "transposed": list(map(list, zip(*SAMPLE_SHEET, strict=True))),
    "titled": to_csv([["Samples of the study"], [], *SAMPLE_SHEET]),
    "one column": [["condition"], *([label] for label in LABELS)],
    "one column without header": "\n".join(LABELS),
    "CLS": "12 2 1\n# tumour normal\n" + " ".join(str(int(label == "normal")) for label in LABELS),
    "CLS with names": "12 2 1\r\n#normal tumour\r\n" + "\t".join(LABELS),
}


@pytest.mark.parametrize("sheet", SAMPLE_SHEET_CASES)
@pytest.mark.parametrize("matrix", [COLUMN_TABLE, UNLABELED_ROWS], ids=["columns", "rows"])
def test_sample_sheet_layouts(read_table, matrix, sheet):
    assert_matches_reference(read_table(matrix, SAMPLE_SHEET_CASES[sheet]))


def test_join_matches_numeric_ids_under_unknown_header(read_table):
    ids = [str(1000 + int(sample_id[1:]) * 7) for sample_id in SAMPLE_IDS]
    rows = [["Kennung", *GENES], *drop_column(make_row_table(ids), 1)[1:]]
    sheet = [["Kennung", "Befund"], *sorted(zip(ids, LABELS, strict=True))]
    assert_matches_reference(read_table(rows, sheet), ids)


def test_join_does_not_match_sheet_row_numbers_to_numeric_ids(get_read_error):
    sheet = insert_column(SAMPLE_SHEET, "", make_row_numbers(), 0)
    assert "No sample id" in str(
        get_read_error(make_column_table(ids=make_row_numbers()[::-1]), sheet)
    )


def test_sample_sheet_with_two_samples(read_table):
    sheet = [
        ["sample", "age", "sex", "site", "label"],
        ["S11", 50, "F", "x", "b"],
        ["S3", 61, "M", "y", "a"],
    ]
    assert read_table(UNLABELED_ROWS[:3], sheet).samples.labels == ["a", "b"]


def test_join_ignores_row_numbers_in_both_files(get_read_error):
    unmatched_sheet = [
        SAMPLE_SHEET[0],
        *([f"other {sample_id}", label] for sample_id, label in SAMPLE_SHEET[1:]),
    ]
    files = (
        insert_column(rows, "", make_row_numbers(), 0) for rows in (UNLABELED_ROWS, unmatched_sheet)
    )
    assert "No sample id" in str(get_read_error(*files))


def test_join_by_position_requires_explicit_option(read_table, get_read_error):
    sheet = [
        SAMPLE_SHEET[0],
        *(
            [f"other {sample_id}", label]
            for sample_id, label in zip(SAMPLE_IDS, LABELS, strict=True)
        ),
    ]
    assert "labels_id_column" in str(get_read_error(COLUMN_TABLE, sheet))
    table = read_table(COLUMN_TABLE, sheet, labels_id_column="none")
    assert_matches_reference(table)
    assert table.reading.labels_joined_by == "position"


@pytest.mark.parametrize(
    ("sheet", "expected_message"),
    [
        ([*SAMPLE_SHEET, ["S3", "normal"]], "conflicting rows for the sample 'S3'"),
        ("\n".join(LABELS[:9]), "9 labels"),
        ("13 2 1\n# a b\n" + "0 1 " * 6, "declares 13"),
        ("\n", "In the labels file"),
    ],
)
def test_invalid_sample_sheet_is_rejected(get_read_error, sheet, expected_message):
    assert expected_message in str(get_read_error(COLUMN_TABLE, sheet))


def test_unlabeled_samples_are_excluded_and_reported(read_table):
    tables = [
        read_table(make_row_table(labels=["", "NA", *LABELS[2:]])),
        read_table(COLUMN_TABLE, [row for row in SAMPLE_SHEET if row[0] not in SAMPLE_IDS[:2]]),
    ]
    for table in tables:
        assert (table.samples.ids, table.samples.labels) == (SAMPLE_IDS[2:], LABELS[2:])
        assert (table.reading.unlabelled, get_warning_codes(table)) == (
            SAMPLE_IDS[:2],
            ["unlabelled"],
        )
        np.testing.assert_array_equal(table.samples.values, np.float32(VALUES[2:]))


@pytest.mark.parametrize("name", ["Label", "Class", "Group", "Muscle loss", ""])
@pytest.mark.parametrize("index", [0, 1, 6])
def test_label_row_implies_column_orientation(read_table, name, index):
    rows = make_column_table("Sample")
    table = read_table([*rows[:index], [name, *LABELS], *rows[index:]])
    assert_matches_reference(table)
    assert table.reading.orientation == "columns"


def test_numeric_label_row_with_numeric_feature_names(read_table):
    masses = ["101.5", "99.25", "300", "007", "5"]
    labels = ["1", "0", "0", "1"] * 3
    body = [[mass, *row[1:]] for mass, row in zip(masses, COLUMN_TABLE[1:], strict=True)]
    assert_matches_reference(
        read_table([["Sample", *SAMPLE_IDS], ["Label", *labels], *body]), SAMPLE_IDS, masses, labels
    )


def test_header_row_as_labels(read_table):
    assert_matches_reference(read_table(make_column_table("class", LABELS)), make_row_numbers())
    assert_matches_reference(read_table(make_column_table("gene", LABELS)), make_row_numbers())


@pytest.mark.parametrize("first_header", ["", "GeneID", "Kennung"])
def test_numeric_feature_name_column(read_table, first_header):
    counts = np.random.default_rng(0).poisson(50, (30, 12)).tolist()
    entrez_ids = [str(7919 * index % 1009) for index in range(1, 31)]
    samples = read_table(
        insert_column([SAMPLE_IDS, *counts], first_header, entrez_ids, 0), SAMPLE_SHEET
    ).samples
    assert (samples.columns.names, samples.ids, samples.values.T.tolist()) == (
        entrez_ids,
        SAMPLE_IDS,
        counts,
    )


def test_biotype_column_is_not_used_as_label(read_table):
    rows = [
        ["", "a", "b", "biotype"],
        *([f"g{index}", index / 7, index / 3, "xy"[index % 2]] for index in range(9)),
    ]
    table = read_table(rows)
    assert (table.samples.ids, table.samples.labels) == (["a", "b"], None)


def test_sample_below_detection_limit_is_rejected(get_read_error):
    rows = insert_column(COLUMN_TABLE, "S99", ["<LOD", "<LOD", 0.5, "<LOD", "<LOD"])
    assert "column 'S99' contains '<LOD'" in str(
        get_read_error(rows, [*SAMPLE_SHEET, ["S99", "normal"]])
    )


def test_orientation_option(read_table):
    table = read_table(
        [row[1:] for row in COLUMN_TABLE[1:]], "\n".join(LABELS), orientation="columns"
    )
    assert_matches_reference(table, make_row_numbers(), make_default_names())
    assert read_table(COLUMN_TABLE, orientation="rows").samples.ids == GENES


def test_names_column_option(read_table):
    table = read_table(make_detection_call_table(), SAMPLE_SHEET, names_column="gene description")
    assert table.samples.columns.names[0] == "gene TP53, human"


def test_ambiguous_label_column_requires_option(read_table, get_read_error):
    rows = insert_column([["id", "tissue", *GENES], *ROW_TABLE[1:]], "site", "xxxyyyxxxyyy")
    assert get_read_error(rows).candidates == ["tissue", "site"]
    table = read_table(rows, label="TISSUE")
    assert (table.reading.label, table.reading.label_candidates) == ("tissue", ["site"])
    assert read_table(rows, ignore=["site"]).reading.label == "tissue"


def test_numeric_label_with_unknown_header_requires_option(read_table, get_read_error):
    rows = insert_column(UNLABELED_ROWS, "sick", [1, 0, 0, 1] * 3)
    assert get_read_error(rows).candidates == ["sick", "none"]
    assert read_table(rows, label="sick").samples.labels == ["1", "0", "0", "1"] * 3
    assert read_table(rows, label="none").samples.columns.names == [*GENES, "sick"]


@pytest.mark.parametrize("field", ["label", "id_column", "group", "ignore", "keep", "nominal"])
def test_option_with_unknown_column_is_rejected(get_read_error, field):
    value = ["outcome"] if field in ("ignore", "keep", "nominal") else "outcome"
    message = str(get_read_error(ROW_TABLE, **{field: value}))
    assert f"`{field}`" in message
    assert "'outcome'" in message


def test_continuous_label_is_rejected(get_read_error):
    rows = [["y", "x"], *([index / 7, index % 5 + 0.5] for index in range(30))]
    assert "not classes" in str(get_read_error(rows, label="y"))


def test_single_class_emits_warning(read_table):
    assert get_warning_codes(read_table(make_row_table(labels=["tumour"] * 12))) == ["one_class"]


def test_case_variant_classes_emit_warning(read_table):
    table = read_table(make_row_table(labels=["Tumour", *LABELS[1:]]))
    assert "'Tumour', 'tumour'" in table.warnings[0].message


def test_ignore_option_accepts_columns_samples_and_classes(read_table):
    table = read_table(
        make_row_table(labels=["QC", "QC", *LABELS[2:]]), ignore=["myc, KRAS", "QC", "S37"]
    )
    assert table.samples.ids == SAMPLE_IDS[2:-1]
    assert table.samples.columns.names == ["TP53", "BRCA1", "EGFR"]
    assert get_exclusions(table) == {"ignored": ["S3", "S11", "S37", "MYC", "KRAS"]}


def test_duplicate_feature_names_get_suffixes(read_table):
    table = read_table([["id", "label", "a", "a.1", "a", "", "a"], *ROW_TABLE[1:]])
    assert_matches_reference(table, names=["a", "a.1", "a.2", "V6", "a.3"])


def test_nominal_columns_are_encoded(read_table):
    rows = insert_column(ROW_TABLE, "smoker", ["yes", "none", "NA", "no", "no", "yes"] * 2)
    table = read_table(insert_column(rows, "site", [30, 10, 10, 20, 30, ""] * 2), nominal=["site"])
    assert table.samples.columns.levels == {5: ["no", "none", "yes"], 6: ["10", "20", "30"]}
    expected = [[2, 1, np.nan, 0, 0, 2], [2, 0, 0, 1, 2, np.nan]]
    np.testing.assert_array_equal(table.samples.values[:6, 5:].T, expected)
    assert table.reading.preview.rows[0][5:] == ["yes", "30"]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_genotype_columns_are_nominal_features(read_table, is_transposed):
    genotypes = np.random.default_rng(0).choice(["AA", "AB", "BB"], (12, 30)).tolist()
    rows = [
        ["id", *(f"rs{index}" for index in range(30))],
        *([sample_id, *row] for sample_id, row in zip(SAMPLE_IDS, genotypes, strict=True)),
    ]
    if is_transposed:
        rows = [list(column) for column in zip(*rows, strict=True)]
    samples = read_table(rows, SAMPLE_SHEET).samples
    assert (samples.ids, samples.labels, len(samples.columns.levels)) == (SAMPLE_IDS, LABELS, 30)
    levels = samples.columns.levels
    decoded = [levels[index][int(code)] for index, code in enumerate(samples.values[3])]
    assert decoded == genotypes[3]
