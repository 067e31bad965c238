"""File formats other than delimited text, and size limits in every format."""

import datetime
import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from app.core.errors import InputError, LimitError
from tests.readers.helpers import (
    GENES,
    LABELS,
    SAMPLE_IDS,
    VALUES,
    assert_matches_reference,
    get_dense_values,
    get_exclusions,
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
CLASS_CODES = np.array([1, 2, 2, 1] * 3)
CLASS_CODE_LABELS = list(map(str, CLASS_CODES))


def to_parquet(rows):
    return save_to_bytes(pl.DataFrame(rows[1:], rows[0], orient="row").write_parquet)


def make_gct(version, feature_annotations, sample_annotations):
    sizes = [5, 12]
    if version == "1.3":
        sizes += [len(feature_annotations), len(sample_annotations)]
    header, *body = ([row[0], *feature_annotations, *row[1:]] for row in COLUMN_TABLE)
    annotation_rows = [
        [name, *["na"] * len(feature_annotations), *cells]
        for name, cells in sample_annotations.items()
    ]
    return to_csv([[f"#{version}"], sizes, header, *annotation_rows, *body], "\t")


def make_geo_series(*characteristics):
    lines = [
        ["!Series_title", 'A "study"'],
        [],
        ["!Sample_title", *(f"array {sample_id}" for sample_id in SAMPLE_IDS)],
    ]
    lines += [["!Sample_characteristics_ch1", *cells] for cells in characteristics]
    lines += [
        ["!series_matrix_table_begin"],
        *make_column_table("ID_REF"),
        ["!series_matrix_table_end"],
    ]
    return to_csv(lines, "\t")


def make_arff(rows, *attributes):
    declarations = [f"@attribute {attribute}" for attribute in attributes]
    return "\n".join(["% a study", "@RELATION x", *declarations, "@DATA", *rows])


TISSUE_CHARACTERISTICS = [f"tissue: {label}" for label in LABELS]
ARFF_TEXT = make_arff(
    to_csv(ROW_TABLE[1:]).splitlines(),
    "id string",
    "label {normal, tumour}",
    *(f"{gene} real" for gene in GENES),
)
NAMED_FORMAT_CASES = {
    "xlsx": to_xlsx(notes=[["Read me"]], data=[["Title"], [], *ROW_TABLE]),
    "xlsx in columns": to_xlsx(data=[COLUMN_TABLE[0], ["Label", *LABELS], *COLUMN_TABLE[1:]]),
    "xlsx with numbers as text": to_xlsx(
        data=[[str(cell).replace(".", ",") for cell in row] for row in ROW_TABLE]
    ),
    "parquet": to_parquet(ROW_TABLE),
    "parquet with an index": to_parquet(
        insert_column(ROW_TABLE, "__index_level_0__", range(30, 6, -2))
    ),
    "gct 1.3": make_gct("1.3", ["symbol", 7], {"class": LABELS, "dose": range(12)}),
    "geo": gzip.compress(make_geo_series(TISSUE_CHARACTERISTICS).encode()),
    "geo with several in a cell": make_geo_series(
        [f"sex: F; {cell}" for cell in TISSUE_CHARACTERISTICS]
    ),
    "geo with shifted lines": make_geo_series(
        [TISSUE_CHARACTERISTICS[0], *["age: 50"] * 11], ["", *TISSUE_CHARACTERISTICS[1:]]
    ),
    "arff": ARFF_TEXT,
    "arff with long comments": "% a line of the description\n" * 5000 + ARFF_TEXT,
    "npz": save_to_bytes(
        np.savez_compressed, X=VALUES, y=LABELS, ids=SAMPLE_IDS, feature_names=GENES
    ),
    "npz in columns": save_to_bytes(
        np.savez, expr=VALUES.T, labels=np.bytes_(LABELS), samples=SAMPLE_IDS, genes=GENES
    ),
    "matlab": save_to_bytes(
        savemat,
        {"data": VALUES, "class": np.array(LABELS, object), "ids": SAMPLE_IDS, "genes": GENES},
    ),
}
UNNAMED_FORMAT_CASES = {
    "npz": save_to_bytes(np.savez, X=VALUES.astype(">f8"), y=CLASS_CODES.astype(float)),
    "npz without names": save_to_bytes(np.savez, VALUES, CLASS_CODES),
    "npz one-hot": save_to_bytes(np.savez, X=VALUES, y=np.eye(2)[CLASS_CODES - 1]),
    "npz of images": save_to_bytes(
        np.savez, X=np.asfortranarray(VALUES.reshape(12, 5, 1)), y=CLASS_CODES
    ),
    "X and Y": save_to_bytes(
        savemat, {"X": VALUES, "Y": CLASS_CODES[:, None]}, do_compression=True
    ),
    "fea and gnd": save_to_bytes(savemat, {"fea": sparse.csc_array(VALUES), "gnd": CLASS_CODES}),
    "X in columns": save_to_bytes(savemat, {"X": VALUES.T, "Y": CLASS_CODES}),
    "libsvm": save_to_bytes(
        lambda file: dump_svmlight_file(VALUES, CLASS_CODES, file, zero_based=False, comment="x")
    ),
}


@pytest.mark.parametrize("case", NAMED_FORMAT_CASES)
def test_formats_with_ids_and_names(read_table, case):
    table = read_table(NAMED_FORMAT_CASES[case])
    assert_matches_reference(table)
    file_type = case.split()[0]
    expected_format = {"xlsx": "spreadsheet", "npz": "numpy"}.get(file_type, file_type)
    assert table.reading.format == expected_format


@pytest.mark.parametrize("case", UNNAMED_FORMAT_CASES)
def test_formats_without_ids_or_names(read_table, case):
    assert_matches_reference(
        read_table(UNNAMED_FORMAT_CASES[case]),
        make_row_numbers(),
        make_default_names(),
        CLASS_CODE_LABELS,
    )


@pytest.mark.parametrize(
    "content",
    [
        make_gct("1.2", ["Description"], {}),
        to_parquet(COLUMN_TABLE),
        to_xlsx(data=COLUMN_TABLE),
        make_geo_series(),
    ],
    ids=range(4),
)
@pytest.mark.parametrize(
    "sheet",
    [make_sample_sheet(), to_xlsx(a=make_sample_sheet()), to_parquet(make_sample_sheet())],
    ids=range(3),
)
def test_data_and_sample_sheet_format_combinations(read_table, content, sheet):
    assert_matches_reference(read_table(content, sheet))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", None])
def test_unnamed_matrix_with_label_vector(read_table, layout):
    matrix = sparse.coo_array(VALUES).asformat(layout)
    content = save_to_bytes(sparse.save_npz, matrix) if layout else save_to_bytes(np.save, VALUES)
    table = read_table(content, save_to_bytes(np.save, LABELS))
    assert_matches_reference(table, make_row_numbers(), make_default_names())
    assert sparse.issparse(table.samples.values) == bool(layout)


def test_geo_series_as_sample_sheet(read_table):
    series = (
        make_geo_series(TISSUE_CHARACTERISTICS).replace("array ", "").partition("TP53")[0]
        + "!series_matrix_table_end\n"
    )
    assert_matches_reference(read_table(COLUMN_TABLE, series))


def test_geo_multiple_characteristics_require_label_option(read_table, get_read_error):
    content = make_geo_series(
        TISSUE_CHARACTERISTICS, [f"disease state: {state}" for state in "aaabbbaaabbb"]
    )
    assert get_read_error(content).candidates == ["tissue", "disease state"]
    assert_matches_reference(read_table(content, label="Tissue"))


def test_similar_size_worksheets_require_sheet_option(read_table, get_read_error):
    content = to_xlsx(first=ROW_TABLE[:9], second=ROW_TABLE)
    assert set(get_read_error(content).candidates) == {"first", "second"}
    table = read_table(content, sheet="Second")
    assert_matches_reference(table)
    assert (table.reading.sheet, table.reading.other_sheets) == ("second", ["first"])


def test_labels_in_separate_worksheet(read_table, get_read_error):
    content = to_xlsx(counts=COLUMN_TABLE, samples=make_sample_sheet())
    assert get_read_error(content, content, sheet="counts").field == "labels_sheet"
    assert_matches_reference(read_table(content, content, sheet="counts", label="condition"))


def test_typed_cells_converted_to_display_strings(read_table):
    ids = [123456789012 + 5 * index for index in range(12)]
    boolean_labels = [label == "tumour" for label in LABELS]
    samples = read_table(to_xlsx(data=make_row_table(ids, boolean_labels))).samples
    assert (samples.ids, samples.labels[:2]) == (list(map(str, ids)), ["TRUE", "FALSE"])
    dates = [datetime.date(2020, 1, 1 + index) for index in range(12)]
    table = read_table(
        to_parquet(insert_column(make_row_table(ids, CLASS_CODES.astype(float)), "day", dates))
    )
    assert_matches_reference(table, list(map(str, ids)), labels=CLASS_CODE_LABELS)
    assert get_exclusions(table) == {"identifier": ["day"]}


def test_sparse_arff_defaults_to_zero_and_first_level(read_table):
    rows = ["{0 b, 1 2.5}", "{}", "% remark", "{2 'it\\'s', 1 ?}", "{0 b,3 -1}"]
    content = make_arff(
        rows, "class {a,b}", "x numeric", "'the kind' {plain,'it\\'s'}", "z numeric"
    )
    samples = read_table(content).samples
    assert (samples.labels, samples.columns.names) == (list("baab"), ["x", "the kind", "z"])
    assert samples.columns.levels == {1: ["plain", "it's"]}
    np.testing.assert_array_equal(
        get_dense_values(samples), [[2.5, 0, 0], [0, 0, 0], [np.nan, 1, 0], [0, 0, -1]]
    )


def test_arff_numeric_levels_preserve_declaration(read_table):
    content = make_arff(
        ["2,1.5,-1", "10,?,+1", "?,3,-1", "2,4,+1"], "a {10,2}", "x real", "c {+1,-1}"
    )
    samples = read_table(content, keep=["a"]).samples
    assert (samples.labels, samples.columns.levels) == (["-1", "+1"] * 2, {0: ["10", "2"]})
    np.testing.assert_array_equal(samples.values[:, 0], [1, 0, np.nan, 1])


MATRIX_STRATEGY = arrays(np.float32, (4, 3), elements=st.just(0.0) | st.floats(-1e6, 1e6, width=32))
NAMES_STRATEGY = st.lists(
    st.text("ab '\"%,{}\\\u00e9", min_size=1).map("<{}>".format),
    min_size=5,
    max_size=5,
    unique=True,
)


@given(MATRIX_STRATEGY, NAMES_STRATEGY, st.booleans())
def test_arff_round_trip(read_table, values, names, is_sparse):
    quoted_names = ["'" + name.replace("\\", "\\\\").replace("'", "\\'") + "'" for name in names]
    rows = [[*row, quoted_names[3 + index % 2]] for index, row in enumerate(values.tolist())]
    if is_sparse:
        lines = [
            "{" + ", ".join(f"{index} {cell}" for index, cell in enumerate(row) if cell) + "}"
            for row in rows
        ]
    else:
        lines = [",".join(map(str, row)) for row in rows]
    attributes = [f"{name} numeric" for name in quoted_names[:3]] + [
        f"class {{{quoted_names[3]},{quoted_names[4]}}}"
    ]
    samples = read_table(make_arff(lines, *attributes), keep=names[:3]).samples
    assert (samples.columns.names, samples.labels) == (names[:3], names[3:] * 2)
    np.testing.assert_array_equal(get_dense_values(samples), values)


@given(MATRIX_STRATEGY, st.booleans(), st.booleans())
def test_libsvm_round_trip(read_table, values, zero_based, has_query_ids):
    values[0] = 1.5
    query_ids = np.arange(4) if has_query_ids else None
    content = save_to_bytes(
        lambda file: dump_svmlight_file(
            values, [1, -1, 1, -1], file, zero_based=zero_based, query_id=query_ids
        )
    )
    names = make_default_names(3, first=int(not zero_based))
    samples = read_table(content, keep=names).samples
    assert (samples.columns.names, samples.labels) == (names, ["1", "-1"] * 2)
    np.testing.assert_array_equal(get_dense_values(samples), values)


# Expected message fragment -> file content.
MALFORMED_FILES = {
    "several matrices": save_to_bytes(np.savez, train=VALUES, test=VALUES),
    "Python objects": save_to_bytes(np.savez, X=VALUES, y=np.array(LABELS, object)),
    "one label per sample": save_to_bytes(np.savez, X=VALUES, y=CLASS_CODES[:7]),
    "no numeric matrix": save_to_bytes(np.savez, y=LABELS),
    "complex": save_to_bytes(savemat, {"X": VALUES * 1j, "Y": CLASS_CODES}),
    "infinite": save_to_bytes(np.savez, X=VALUES * 1e300, y=CLASS_CODES),
    "-v7": b"MATLAB 7.3 MAT-file" + bytes(200),
    "contains nested values": to_parquet([["label", "x"], ["a", [1.0]]]),
    "does not declare": ARFF_TEXT.replace("S3,tumour", "S3,tumor"),
    "7 attributes": ARFF_TEXT[:-15],
    "no @data": ARFF_TEXT.partition("@DATA")[0],
    "closing brace": make_arff(["{0 1, 1 b}", "{0 12"], "x real", "c {a,b}"),
    "invalid column index": make_arff(["{5 1}"], "x real", "c {a,b}"),
    "contains 'high'": make_arff(["{0 high}"], "x real", "c {a,b}"),
    "duplicate index": "1 1:2 1:3\n0 2:1\n",
    "index without a value": "1 1:2 2:3\n0 2:\n",
    "'x'; expected a number": "1 1:2 2:3\n0 2:x\n",
    "declares 5 features": make_gct("1.2", ["Description"], {}).rpartition("KRAS")[0],
    "lacks the begin or end marker": make_geo_series(TISSUE_CHARACTERISTICS)[:-60],
    "sequencing": make_geo_series(TISSUE_CHARACTERISTICS).partition("TP53")[0]
    + "!series_matrix_table_end\n",
}


@pytest.mark.parametrize("expected_message", MALFORMED_FILES)
def test_malformed_file_error_message(get_read_error, expected_message):
    assert expected_message in str(get_read_error(MALFORMED_FILES[expected_message]))


VALID_FILES = [
    content if isinstance(content, bytes) else content.encode()
    for content in (
        to_csv(ROW_TABLE),
        to_csv(COLUMN_TABLE),
        make_geo_series(TISSUE_CHARACTERISTICS),
        *NAMED_FORMAT_CASES.values(),
        *UNNAMED_FORMAT_CASES.values(),
    )
]


@pytest.mark.parametrize("file_index", range(len(VALID_FILES)))
def test_corrupted_file_is_parsed_or_raises_input_error(read_table, file_index):
    rng = np.random.default_rng(file_index)
    error_count = 0
    for attempt in range(24):
        content = bytearray(VALID_FILES[file_index])
        offset = len(content) - 1 - rng.integers(min(len(content), 1500))
        content[offset] = rng.choice(list(b'\n,"{ :9e\0'))
        if attempt % 3 == 0:
            del content[offset + 1 :]
        try:
            samples = read_table(bytes(content)).samples
        except InputError:
            error_count += 1
        else:
            assert samples.values.shape == (len(samples.ids), len(set(samples.columns.names)))
            assert not np.isinf(get_dense_values(samples)).any()
    assert error_count > 0


@pytest.mark.parametrize("limit", ["max_upload_bytes", "max_cells", "max_columns", "max_rows"])
def test_limits_enforced_in_every_format(read_table, limit):
    for content in VALID_FILES:
        with pytest.raises(LimitError, match=f"WIDEFOLD_{limit.upper()}"):
            read_table(content, limits={limit: 4})


def test_table_at_limits_is_accepted(read_table):
    assert_matches_reference(
        read_table(ROW_TABLE, limits={"max_columns": 5, "max_rows": 12, "max_cells": 13 * 7})
    )


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"0," * 10**6),
        to_xlsx(data=[[0.5] * 1000] * 20),
        save_to_bytes(np.savez_compressed, X=np.zeros((500, 500))),
    ],
    ids=["gzip", "xlsx", "npz"],
)
def test_max_unpacked_bytes_enforced(read_table, content):
    with pytest.raises(LimitError, match="MAX_UNPACKED_BYTES"):
        read_table(content, limits={"max_unpacked_bytes": 10**5})


def test_small_file_with_oversized_shape_is_rejected(read_table):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    sparse_workbook = to_xlsx(data=[[1], *[[]] * 20_000, [*[""] * 16_000, 2]])
    ragged_csv = "a," * 10**6 + "\n" + "1\n" * 1000
    for content in (
        save_to_bytes(np.lib.format.write_array_header_1_0, header),
        "1 999999999:1\n",
        sparse_workbook,
        ragged_csv,
    ):
        with pytest.raises(LimitError):
            read_table(content)
