"""Reading prediction input against a model's columns."""

import subprocess
import sys

import numpy as np
import pytest

from app.core.data.types import Columns
from app.core.errors import InputError
from tests.readers.helpers import (
    GENES,
    SAMPLE_IDS,
    VALUES,
    drop_column,
    get_dense_values,
    insert_column,
    make_column_table,
    make_default_names,
    make_row_numbers,
    make_row_table,
    save_to_bytes,
    to_xlsx,
)

MODEL_COLUMNS = Columns(GENES)
ROW_TABLE = make_row_table()
VALUE_ROWS = VALUES.tolist()
LAYOUT_CASES = {
    "with labels": (ROW_TABLE, SAMPLE_IDS),
    "with blank labels": (make_row_table(labels=[""] * 12), SAMPLE_IDS),
    "without labels": (drop_column(ROW_TABLE, 1), SAMPLE_IDS),
    "without ids": ([GENES, *VALUE_ROWS], make_row_numbers()),
    "reversed": ([row[::-1] for row in ROW_TABLE], SAMPLE_IDS),
    "other letter case": ([[name.lower() for name in ROW_TABLE[0]], *ROW_TABLE[1:]], SAMPLE_IDS),
    "invalid extra column": (insert_column(ROW_TABLE, "age", ["old", *range(11)]), SAMPLE_IDS),
    "in columns": (make_column_table(), SAMPLE_IDS),
    "in columns with numeric ids": (
        make_column_table("x", make_row_numbers(30)[18:]),
        make_row_numbers(30)[18:],
    ),
    "named by the second column": (
        insert_column(make_column_table(), "probe", "vwxyz", 0),
        SAMPLE_IDS,
    ),
    "workbook": (to_xlsx(data=make_column_table()), SAMPLE_IDS),
    "no header": (VALUE_ROWS, make_row_numbers()),
    "no header but ids and labels": (ROW_TABLE[1:], SAMPLE_IDS),
    "array": (save_to_bytes(np.savez, X=VALUES), make_row_numbers()),
    "array in columns": (save_to_bytes(np.save, VALUES.T), make_row_numbers()),
}


@pytest.mark.parametrize("case", LAYOUT_CASES)
def test_layout_inferred_from_model_columns(read_samples, case):
    content, ids = LAYOUT_CASES[case]
    samples = read_samples(content, MODEL_COLUMNS)
    column_indices = [samples.columns.name_to_index[gene] for gene in GENES]
    assert (samples.ids, samples.labels) == (ids, None)
    np.testing.assert_array_equal(samples.values[:, column_indices], np.float32(VALUES))


@pytest.mark.parametrize(
    "rows",
    [
        ROW_TABLE[:2],
        [GENES, VALUE_ROWS[0]],
        VALUE_ROWS[:1],
        [row[:2] for row in make_column_table()],
    ],
    ids=range(4),
)
def test_single_sample(read_samples, rows):
    np.testing.assert_array_equal(read_samples(rows, MODEL_COLUMNS).values, np.float32(VALUES[:1]))


def test_model_feature_resembling_row_number_is_retained(read_samples):
    samples = read_samples(
        insert_column([GENES, *VALUE_ROWS], "index", range(12), 0), Columns(["index", "MYC"])
    )
    assert samples.columns.names == ["index", "MYC"]
    assert samples.values[:, 0].tolist() == [*range(12)]


def test_numeric_feature_names_matched_by_name(read_samples):
    names = ["900.5", "17", "3", "250", "41"]
    assert read_samples([names, *VALUE_ROWS], Columns(names)).values.shape == (12, 5)


def test_nominal_column_preserves_levels(read_samples):
    samples = read_samples(
        [["grade", "x"], [2, 0.5], ["high", 1.5]], Columns(["grade", "x"], {0: ["2"]})
    )
    assert (samples.columns.levels, samples.values[:, 0].tolist()) == ({0: ["2", "high"]}, [0, 1])


def test_libsvm_width_matches_model(read_samples):
    samples = read_samples("0 2:1.5\n0 1:3\n", Columns(make_default_names(4)))
    assert samples.columns.names == make_default_names(4)
    assert get_dense_values(samples).tolist() == [[0, 1.5, 0, 0], [3, 0, 0, 0]]
    assert get_dense_values(
        read_samples("2:1.5 9:1\n", Columns(make_default_names(2)))
    ).tolist() == [[0, 1.5]]
    assert get_dense_values(read_samples("0 1:1.5\n", Columns(["V7"]))).tolist() == [[0]]


def test_panel_columns_selected_from_unnamed_array(read_samples):
    samples = read_samples(save_to_bytes(np.savez, X=VALUES), Columns(["V2", "V5"]))
    np.testing.assert_array_equal(samples.values, np.float32(VALUES[:, [1, 4]]))


@pytest.mark.parametrize(
    ("content", "model_features", "expected_message"),
    [
        ([row[1:] for row in VALUE_ROWS], GENES, "4 unnamed columns and the model expects 5"),
        (
            [[index, *row] for index, row in enumerate(VALUE_ROWS)],
            make_default_names(),
            "6 unnamed columns",
        ),
        ([list("vwxyz"), *VALUE_ROWS], GENES, "none of the model's columns"),
        ([GENES, VALUE_ROWS[0], ["high", *VALUE_ROWS[1][1:]]], GENES, "Row 2 .*'TP53'"),
    ],
)
def test_incompatible_file_is_rejected(read_samples, content, model_features, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_samples(content, Columns(model_features))


def test_warm_up_starts_no_threads():
    """Check that warm-up leaves the process safe to fork."""
    script = (
        "import psutil, scipy.linalg; before = psutil.Process().num_threads();"
        "from app.readers.read import warm_up_readers; warm_up_readers();"
        "assert psutil.Process().num_threads() == before"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
