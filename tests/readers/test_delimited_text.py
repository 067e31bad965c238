"""Delimited text: dialects, encodings, compression, headers and missing values."""

import bz2
import csv
import gzip
import io
import lzma
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.readers.helpers import (
    GENES,
    LABELS,
    SAMPLE_IDS,
    VALUES,
    assert_matches_reference,
    get_exclusions,
    get_warning_codes,
    insert_column,
    make_default_names,
    make_row_numbers,
    make_row_table,
    to_csv,
)

ROW_TABLE = make_row_table()
CSV_TEXT = to_csv(ROW_TABLE)
DATA_FRAME = pd.DataFrame(ROW_TABLE[1:], columns=ROW_TABLE[0])


def format_csv_values(format_value, delimiter):
    body = [[*row[:2], *map(format_value, row[2:])] for row in ROW_TABLE[1:]]
    return to_csv([ROW_TABLE[0], *body], delimiter)


def format_decimal_comma(number, thousands_separator=""):
    return f"{number:,.2f}".replace(",", "_").replace(".", ",").replace("_", thousands_separator)


def to_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


TEXT_CASES = {
    "commas": CSV_TEXT,
    "tabs": to_csv(ROW_TABLE, "\t"),
    "semicolons": to_csv(ROW_TABLE, ";"),
    "pipes": to_csv(ROW_TABLE, "|"),
    "aligned with spaces": "\n".join("".join(f"{cell:>12}" for cell in row) for row in ROW_TABLE),
    "space after commas": CSV_TEXT.replace(",", ", "),
    "all quoted": to_csv(ROW_TABLE, quoting=csv.QUOTE_ALL),
    "Windows": CSV_TEXT.replace("\n", "\r\n"),
    "old Mac": CSV_TEXT.replace("\n", "\r"),
    "doubled carriage returns": CSV_TEXT.replace("\n", "\r\r\n"),
    "no final newline": CSV_TEXT.rstrip(),
    "blank lines": "\n\n" + CSV_TEXT.replace("\n", "\n \n") + ",,,,,,\n",
    "trailing commas": CSV_TEXT.replace("\n", ",\n"),
    "trailing commas below the header": to_csv(
        [ROW_TABLE[0], *([*row, ""] for row in ROW_TABLE[1:])]
    ),
    "empty first column": to_csv([["", *row] for row in ROW_TABLE]),
    "title": "Study of 2024, final\n\n" + CSV_TEXT,
    "padded title": "Study,,,,,,\n,,,,,,\nExported:,today,,,,,\n" + CSV_TEXT,
    "comments": "# made by a tool\n# a; b; c\n" + CSV_TEXT + "# end\n",
    "sep line": "sep=;\n" + to_csv(ROW_TABLE, ";"),
    "code fence": f"```csv\n{CSV_TEXT}```\n",
    "groups above the header": to_csv([["info", "info", *["genes"] * 5], *ROW_TABLE]),
    "units": to_csv([ROW_TABLE[0], ["", "", *["mg/l"] * 5], *ROW_TABLE[1:]]),
    "total": to_csv([*ROW_TABLE, ["Total", "", *VALUES.sum(axis=0)]]),
    "byte-order mark": CSV_TEXT.encode("utf-8-sig"),
    "UTF-16": to_csv(ROW_TABLE, "\t").encode("utf-16"),
    "UTF-32": CSV_TEXT.encode("utf-32"),
    "decimal commas": format_csv_values(format_decimal_comma, ";"),
    "decimal commas between tabs": format_csv_values(format_decimal_comma, "\t"),
    "decimal commas between spaces": format_csv_values(format_decimal_comma, " "),
    "decimal commas in quotes": format_csv_values(format_decimal_comma, ","),
    "thousands points": format_csv_values(lambda number: format_decimal_comma(number, "."), ";"),
    "thousands spaces": format_csv_values(
        lambda number: format_decimal_comma(number, "\u202f"), ";"
    ),
    "thousands commas": format_csv_values("{:,.2f}".format, ","),
    "exponents": format_csv_values("{:.8E}".format, ","),
    "minus signs": CSV_TEXT.replace("-", "\u2212"),
    "gzip": gzip.compress(CSV_TEXT.encode()),
    "bzip2": bz2.compress(CSV_TEXT.encode(), 1),
    "xz": lzma.compress(CSV_TEXT.encode()),
    "zip": to_zip(table=CSV_TEXT),
    "pandas index": DATA_FRAME.to_csv(),
    "pandas index twice": DATA_FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "pandas ids as index": DATA_FRAME.set_index("id").rename_axis(None).to_csv(),
    "write.table": to_csv([ROW_TABLE[0][1:], *ROW_TABLE[1:]], " ", quoting=csv.QUOTE_NONNUMERIC),
    "write.table with row numbers": to_csv(
        [ROW_TABLE[0], *insert_column(ROW_TABLE, "", make_row_numbers(), 0)[1:]], "\t"
    ),
    "write.table saved by Excel": to_csv(
        [[*ROW_TABLE[0][2:], "label", ""], *([row[0], *row[2:], row[1]] for row in ROW_TABLE[1:])]
    ),
    "savetxt": "# " + CSV_TEXT,
    "savetxt with spaces": "# " + to_csv(ROW_TABLE, " "),
    "pandas empty column": DATA_FRAME.assign(**{"Unnamed: 7": None}).to_csv(index=False),
    "ids last": to_csv([[*row[1:], row[0]] for row in ROW_TABLE]),
}


@pytest.mark.parametrize("case", TEXT_CASES)
def test_text_variants_yield_same_dataset(read_table, case):
    assert_matches_reference(read_table(TEXT_CASES[case]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accented_labels_are_decoded(read_table, encoding):
    labels = [label.replace("tumour", "tumeur \u00e9lev\u00e9e \u20ac") for label in LABELS]
    table = read_table(to_csv(make_row_table(labels=labels)).encode(encoding))
    assert table.samples.labels == labels
    assert ("encoding" in get_warning_codes(table)) == (encoding == "cp1252")


@pytest.mark.parametrize(
    "class_name",
    [
        "\u816b\u760d",
        "\U0001f469\u200d\U0001f52c \u2705",
        "5 \u2103 \u00b5",
        "\u00b5",
        "\u05d0\u202e\u816b\x1b[0m\u3042",
        "a\x1b[2J\u202e\x1b]0;title\x07b",
        "a\x1b$B\x07\x01b",
    ],
)
def test_unicode_and_control_characters_are_preserved(read_table, class_name):
    labels = [label.replace("tumour", class_name) for label in LABELS]
    assert read_table(make_row_table(labels=labels)).samples.labels == labels


def test_encoding_detected_beyond_first_block(read_table):
    text = CSV_TEXT + "\n" * 2**21 + "S99,b\u00e9nin,1,2,3,4,5\n"
    assert read_table(text.encode("cp1252")).samples.labels[-1] == "b\u00e9nin"


@pytest.mark.parametrize("offset", [2**20 - 1, 2**21 - 1])
def test_multibyte_character_spanning_blocks(read_table, offset):
    prefix = CSV_TEXT.encode()
    if offset > 2**20:
        prefix += "S98,\u00b5,1,2,3,4,5\n".encode()
    content = prefix.ljust(offset - 4, b"\n") + "S99,\u816b,1,2,3,4,6\n".encode()
    assert read_table(content).samples.labels[-1] == "\u816b"


def test_encoding_option(read_table, get_read_error):
    labels = [label.replace("tumour", "\u816b\u760d") for label in LABELS]
    content = to_csv(make_row_table(labels=labels)).encode("gbk")
    assert read_table(content, encoding="gbk").samples.labels == labels
    assert "`encoding`" in str(get_read_error(content, encoding="no such"))


def test_labels_are_unicode_normalized(read_table):
    variants = ["b\u00e9nin", unicodedata.normalize("NFD", "b\u00e9nin"), " b\u00e9nin\u00a0", "x"]
    assert set(read_table(make_row_table(labels=variants * 3)).samples.labels) == {
        "b\u00e9nin",
        "x",
    }


def test_ids_and_labels_are_preserved_verbatim(read_table):
    ids = ["007", "7", "7.0", "1e3", "123456789012345678", *make_row_numbers(19)[12:]]
    labels = ["1", "01", "None", "-"] * 3
    assert_matches_reference(read_table(make_row_table(ids, labels)), ids, labels=labels)


@pytest.mark.parametrize(
    "missing_token", ["", "NA", "n/a", "NaN", "null", "?", "-", ".", "#DIV/0!", "None"]
)
def test_default_missing_tokens(read_table, missing_token):
    table = read_table(CSV_TEXT.replace(str(VALUES[1, 2]), missing_token))
    assert np.argwhere(np.isnan(table.samples.values)).tolist() == [[1, 2]]
    assert table.samples.values[1, 2].tobytes() == np.float32(np.nan).tobytes()
    assert (table.reading.n_missing, table.reading.preview.rows[1][2]) == (1, None)


@pytest.mark.parametrize("missing_token", ["-999", "<LOD"])
def test_missing_option_adds_tokens(read_table, missing_token):
    table = read_table(CSV_TEXT.replace(str(VALUES[1, 2]), missing_token), missing=[missing_token])
    assert np.argwhere(np.isnan(table.samples.values)).tolist() == [[1, 2]]


@pytest.mark.parametrize("cell", ["high", "<0.5", "(3)", "12 mg", "inf", "1e39", "1.2.3", '"1,5"'])
def test_non_numeric_cell_error_names_row_and_column(get_read_error, cell):
    message = str(get_read_error(CSV_TEXT.replace(str(VALUES[1, 2]), cell)))
    assert "Row 2 ('S11'), column 'MYC'" in message
    assert cell.strip('"') in message


def test_column_below_detection_limit_is_rejected(get_read_error):
    assert "<LOD" in str(
        get_read_error(insert_column(ROW_TABLE, "lead", ["<LOD"] * 8 + [0.1, 0.2, 0.7, 0.3]))
    )


def test_ambiguous_separator_requires_decimal_option(read_table, get_read_error):
    text = "label;a;b\n" + "x;1.234;5\ny;12;7.100\nx;40;9\ny;3;8\nx;7;7\n"
    assert get_read_error(text).candidates == ["point", "comma"]
    assert read_table(text, decimal="comma").samples.values[0, 0] == 1234
    assert read_table(text, decimal="point").samples.values[0, 0] == np.float32(1.234)
    assert get_read_error(text.replace(";", "\t").replace(".", ",")).field == "decimal"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "empty"),
        (",,,\n,,,\n", "empty"),
        (to_csv(ROW_TABLE[:1]), "no data"),
        (CSV_TEXT[:-20], "Line 13 has"),
        (CSV_TEXT.replace("S7,", "S7,x,"), "Line 4 has 8 cells"),
        (CSV_TEXT.replace(".", ","), "Decimal commas"),
        (to_csv([[*ROW_TABLE[0], "a", "b"], *ROW_TABLE[1:]]), "9 names"),
        (gzip.compress(CSV_TEXT.encode())[:-30], "corrupt or truncated"),
        (to_zip(a=CSV_TEXT, b=CSV_TEXT), "several files"),
        (np.random.default_rng(0).bytes(5000), "not in a supported format"),
        (b"\x89HDF\r\n\x1a\n" + bytes(50), "HDF5"),
        ("<!DOCTYPE html><html>", "web page"),
    ],
    ids=lambda value: value if len(value) < 20 and isinstance(value, str) else "",
)
def test_malformed_file_error_message(get_read_error, content, expected_message):
    assert expected_message in str(get_read_error(content))


def test_comma_in_annotation_does_not_determine_decimal_separator(get_read_error):
    text = "gene\tloci\ta\tb\n" + "".join(
        f"g{index}\tx\t6.47{index}\t7.50{index}\n" for index in range(5)
    )
    assert get_read_error(text.replace("x", "1,2", 1)).field == "decimal"


def test_names_with_colons_are_not_detected_as_libsvm(read_table):
    names = ["16:0", "16:1", "18:0", "18:1", "20:4"]
    rows = [["", *names], *([row[0], *row[2:]] for row in ROW_TABLE[1:])]
    assert_matches_reference(read_table(to_csv(rows, "\t"), "\n".join(LABELS)), names=names)


def test_headerless_file_retains_first_row(read_table):
    table = read_table([row[1:] for row in ROW_TABLE[1:]])
    assert_matches_reference(table, make_row_numbers(), make_default_names(first=2))
    assert (table.reading.label, get_warning_codes(table)) == ("V1", ["no_header"])


@pytest.mark.parametrize(
    "names",
    [
        ["400", "402", "404", "406", "408"],
        ["1100.5", "1098.25", "1096", "1094.5", "1090"],
        make_row_numbers(5),
    ],
)
def test_numeric_header_as_feature_names(read_table, names):
    table = read_table([["Sorte", *names], *(row[1:] for row in ROW_TABLE[1:])])
    assert_matches_reference(table, make_row_numbers(), names)


def test_header_option(read_table):
    assert_matches_reference(read_table(to_csv([list("abcdefg"), *ROW_TABLE]), header="2"))
    assert len(read_table(ROW_TABLE[1:], header="none").samples.ids) == 12


def test_reading_report_fields(read_table):
    table = read_table(
        "Study\n\n" + format_csv_values(format_decimal_comma, ";") + "Summe;;1;2;3;4;5\n"
    )
    reading = table.reading
    assert (reading.delimiter, reading.decimal, reading.header) == ("semicolon", "comma", 3)
    assert (reading.id_column, reading.label) == ("id", "label")
    assert get_exclusions(table) == {"total": ["Summe"]}
    assert (reading.preview.columns, reading.preview.ids) == (GENES, SAMPLE_IDS[:5])
    assert reading.preview.rows == VALUES[:5].tolist()
