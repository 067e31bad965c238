"""Exports of sequencing, proteomics and microarray tools."""

import numpy as np
import polars as pl
import pytest

from app.core.data.types import Columns
from app.readers.formats import parquet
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
    save_to_bytes,
    to_csv,
    to_xlsx,
)

ROW_TABLE = make_row_table()
COLUMN_TABLE = make_column_table()
SAMPLE_SHEET = make_sample_sheet()


@pytest.mark.parametrize(
    ("data_template", "sheet_template"),
    [
        ("bam/S{}.markdup.sorted.bam", "S{}"),
        ("star/S{}/Aligned.out.bam", "S{}"),
        ("D:\\data\\{}.raw", "{}"),
        ("S{}.genes.results", "S{}"),
        ("LFQ intensity S{}", "S{}"),
        ("TCGA-A1-00{:0>2}-01A-11R-A13Q-07", "TCGA-A1-00{:0>2}"),
        ("TCGA.A1.00{:0>2}.01A.11R.A13Q.07", "TCGA-A1-00{:0>2}-01"),
    ],
)
def test_join_matches_partial_ids(read_table, data_template, sheet_template):
    ids = [data_template.format(sample_id[1:]) for sample_id in SAMPLE_IDS]
    sheet_ids = [sheet_template.format(sample_id[1:]) for sample_id in SAMPLE_IDS]
    assert_matches_reference(
        read_table(make_column_table(ids=ids), make_sample_sheet(sheet_ids)), ids
    )


@pytest.mark.parametrize(
    ("ids", "sheet_ids"),
    [
        (
            [
                f"{sample_id}_{other_id}_L001"
                for sample_id, other_id in zip(SAMPLE_IDS, SAMPLE_IDS[::-1], strict=True)
            ],
            SAMPLE_IDS,
        ),
        ([f"well_{number}" for number in make_row_numbers()], make_row_numbers()),
        (
            [
                f"{sample_id}_{measure}"
                for sample_id in SAMPLE_IDS[:6]
                for measure in ("raw", "scaled")
            ],
            SAMPLE_IDS,
        ),
    ],
    ids=["two ids in a name", "numeric ids", "two measures"],
)
def test_join_rejects_ambiguous_partial_ids(get_read_error, ids, sheet_ids):
    assert "No sample id" in str(
        get_read_error(make_column_table(ids=ids), make_sample_sheet(sheet_ids))
    )


def test_samples_matching_same_sheet_row_are_grouped(read_table):
    ids = [f"run{index} {sample_id}" for index, sample_id in enumerate(SAMPLE_IDS[:6] * 2)]
    table = read_table(make_column_table(ids=ids), SAMPLE_SHEET)
    assert_matches_reference(table, ids, labels=LABELS[:6] * 2)
    assert table.samples.groups == ids[:6] * 2


def test_multiple_measures_require_measure_option(read_table, get_read_error, read_samples):
    ids = [f"LFQ intensity {sample_id}" for sample_id in SAMPLE_IDS]
    rows = insert_column(
        make_column_table("Protein IDs", ids), "Sequence coverage [%]", range(5), 1
    )
    assert_matches_reference(read_table(rows, SAMPLE_SHEET), ids)
    for sample_id in SAMPLE_IDS:
        rows = insert_column(rows, f"Intensity {sample_id}", [1, 2, 3, 4, 5])
    assert get_read_error(rows, SAMPLE_SHEET).candidates == ["lfq intensity", "intensity"]
    assert_matches_reference(read_table(rows, SAMPLE_SHEET, measure="LFQ intensity"), ids)
    assert_matches_reference(read_table(rows, make_sample_sheet(ids)), ids)
    samples = read_samples(rows, Columns(GENES), measure="Intensity")
    assert samples.ids == [f"Intensity {sample_id}" for sample_id in SAMPLE_IDS]
    assert "`measure` is 'area'" in str(get_read_error(rows, SAMPLE_SHEET, measure="area"))


@pytest.mark.parametrize("name", ["__no_feature", "__too_low_aQual", "N_unmapped"])
def test_unassigned_read_counters_are_excluded(read_table, name):
    table = read_table([*COLUMN_TABLE, [name, *range(900, 924, 2)]], SAMPLE_SHEET)
    assert_matches_reference(table)
    assert get_exclusions(table) == {"total": [name]}


def test_join_matches_id_column_with_label_like_header(read_table):
    rows = [["Group", *GENES], *drop_column(ROW_TABLE, 1)[1:]]
    assert_matches_reference(read_table(rows, [["group", "treatment"], *SAMPLE_SHEET[1:]]))


def test_sample_sheet_with_one_row_per_lane(read_table):
    lane_rows = [
        [sample_id, label, lane] for sample_id, label in SAMPLE_SHEET[1:] for lane in ("L1", "L2")
    ]
    assert_matches_reference(read_table(COLUMN_TABLE, [[*SAMPLE_SHEET[0], "lane"], *lane_rows]))


def test_row_numbers_do_not_determine_orientation(read_table):
    rows = insert_column(drop_column(COLUMN_TABLE, 0), "", make_row_numbers(5), 0)
    sheet = [["", "x"], *zip(make_row_numbers(), LABELS, strict=True)]
    assert_matches_reference(read_table(rows, sheet), names=make_row_numbers(5))


def test_join_rejects_zero_based_and_one_based_row_numbers(read_table, get_read_error):
    rows = insert_column([GENES, *VALUES.tolist()], "", range(12), 0)
    sheet = [["", "x"], *zip(make_row_numbers(), LABELS, strict=True)]
    assert "number them differently" in str(get_read_error(rows, sheet))
    assert read_table(rows, sheet, labels_id_column="none").samples.labels == LABELS


@pytest.mark.parametrize("separator", ["\n", ","])
def test_label_list_allows_spaces(read_table, separator):
    labels = [f"{label} tissue" for label in LABELS]
    assert_matches_reference(read_table(COLUMN_TABLE, separator.join(labels)), labels=labels)


def test_label_header_without_feature_names(read_table):
    assert_matches_reference(
        read_table([LABELS, *VALUES.T.tolist()]), make_row_numbers(), make_default_names()
    )


def test_workbook_as_data_and_labels_file(read_table):
    workbook = to_xlsx(data=COLUMN_TABLE, samples=SAMPLE_SHEET)
    assert_matches_reference(read_table(workbook, workbook, sheet="data", label="condition"))


def test_long_format_table_is_rejected(read_table, get_read_error):
    rows = [["sample", "label", "gene", "value"]]
    rows += [
        [*row[:2], f"g{index}", index + row[2]] for row in ROW_TABLE[1:] for index in range(20)
    ]
    assert "Pivot" in str(get_read_error(rows))
    assert read_table(rows, nominal=["gene"]).samples.columns.names == ["gene", "value"]


def test_unmatched_quote_spanning_rows_is_rejected(get_read_error):
    text = to_csv(insert_column(COLUMN_TABLE, "about", ["a", "OPEN", "b", "CLOSE", "c"], 1), "\t")
    message = str(get_read_error(text.replace("OPEN", '"cap').replace("CLOSE", '5"'), SAMPLE_SHEET))
    assert "The quote before 'cap'" in message


def test_ambiguous_thousands_point_requires_decimal_option(read_table, get_read_error):
    text = "gene\ta\tb\ng1\t973\t1.995\ng2\t1.323\t84\ng3\t70\t721\n"
    assert get_read_error(text).field == "decimal"
    assert read_table(text, decimal="comma").samples.values[0].tolist() == [973, 1323, 70]


def test_percentages_parsed_as_fractions(read_table):
    table = read_table(
        [ROW_TABLE[0], *([*row[:2], *(f"{value}%" for value in row[2:])] for row in ROW_TABLE[1:])]
    )
    np.testing.assert_allclose(table.samples.values, VALUES / 100, rtol=1e-6)


@pytest.mark.parametrize("classes", [("0.5", "2.5"), ("Null", "WT"), ("Na", "K"), ("+", "-")])
def test_labels_resembling_numbers_or_missing_values_are_preserved(read_table, classes):
    labels = [classes[1] if label == "normal" else classes[0] for label in LABELS]
    assert_matches_reference(read_table(make_row_table(labels=labels)), labels=labels)


@pytest.mark.parametrize("missing_token", [".", "'--", "[Not Available]", "missing", "NULL"])
def test_missing_label_token_marks_sample_unlabeled(read_table, missing_token):
    assert (
        read_table(make_row_table(labels=[missing_token, *LABELS[1:]])).reading.unlabelled
        == SAMPLE_IDS[:1]
    )


def test_feature_present_in_one_class_emits_warning(read_table):
    days = [index * 7 % 11 + 0.5 if label == "tumour" else "" for index, label in enumerate(LABELS)]
    table = read_table(insert_column(ROW_TABLE, "days to death", days))
    assert get_warning_codes(table) == ["separating_features"]
    assert "'days to death'" in table.warnings[0].message


def test_npz_groups_array_defines_groups(read_table):
    table = read_table(save_to_bytes(np.savez, X=VALUES, y=LABELS, groups=np.arange(12) // 3))
    assert table.samples.groups == [
        first_id for first_id in make_row_numbers()[::3] for _ in range(3)
    ]


@pytest.mark.parametrize("label", ["disease state", "disease_state", "disease state:ch1"])
@pytest.mark.parametrize("template", ["disease state: {}", "Sex: M, disease state: {}; age: 5"])
def test_geo_characteristic_selected_by_label_option(read_table, template, label):
    characteristics = ["!Sample_characteristics_ch1", *map(template.format, LABELS[:-1]), "pooled"]
    rows = [
        characteristics,
        ["!series_matrix_table_begin"],
        *COLUMN_TABLE,
        ["!series_matrix_table_end"],
    ]
    samples = read_table(to_csv(rows, "\t"), label=label).samples
    assert (samples.ids, samples.labels) == (SAMPLE_IDS[:-1], LABELS[:-1])


@pytest.mark.parametrize(
    ("data_template", "model_template"),
    [("HLA.{}", "HLA-{}"), ("X{}_at", "{}_at"), ("40{}.0", "40{}"), ("ENSG{:011}", "ENSG{:011}.3")],
)
def test_normalized_feature_names_match_model(read_samples, data_template, model_template):
    data_names = [data_template.format(index) for index in range(5)]
    model_names = [model_template.format(index) for index in range(5)]
    samples = read_samples([["id", "label", *data_names], *ROW_TABLE[1:]], Columns(model_names))
    assert samples.columns.names == model_names


@pytest.mark.parametrize("name", ["CD4-", "CD4."])
def test_feature_name_matching_distinguishes_signs(read_samples, name):
    assert read_samples([[name, "x"], [1, 2]], Columns(["CD4+", "x"])).columns.names == ["x"]


def test_vector_read_as_single_sample(read_samples):
    samples = read_samples(save_to_bytes(np.save, VALUES[0]), Columns(GENES))
    np.testing.assert_array_equal(samples.values, np.float32(VALUES[:1]))


def test_parquet_read_in_batches(read_table, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_CELLS", 3 * len(SAMPLE_IDS))
    frame = pl.DataFrame(ROW_TABLE[1:], ROW_TABLE[0], orient="row").select(
        *GENES[:4], "label", "KRAS", "id"
    )
    assert_matches_reference(read_table(save_to_bytes(frame.write_parquet)))
