"""The tokenizer, compared with the standard library's `csv` and `float`."""

import csv
import mmap

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from app.core.errors import InputError
from app.readers.formats.delimited import DELIMITERS, read_grid
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions
from app.readers.request import ReadRequest
from app.readers.table.string_table import normalize_text
from tests.readers.helpers import to_csv

DIGIT_STRINGS = st.text("0123456789", min_size=1, max_size=25)
NUMBER_STRINGS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "-", "+"]),
    DIGIT_STRINGS,
    st.just("") | DIGIT_STRINGS.map(".{}".format),
    st.just("") | st.integers(-70, 70).map("e{}".format),
)


def tokenize_text(text, **options):
    data = text.encode()
    buffer = mmap.mmap(-1, len(data))
    buffer.write(data)
    return read_grid(buffer, ReadRequest(ReadOptions(**options), ReadLimits())).grid


def assert_parses_like_python(number_strings):
    with np.errstate(over="ignore"):
        expected = np.array([float(text) for text in number_strings]).astype(np.float32)
    actual = tokenize_text(",".join(number_strings), delimiter="comma").to_matrix()[0]
    assert actual.tobytes() == expected.tobytes()


@settings(max_examples=200)
@given(st.lists(NUMBER_STRINGS | st.floats(allow_nan=False).map(repr), min_size=1, max_size=30))
@example(["1.", ".5", "-0", "1E+02", "007", "16777217", "1e-45", "0e999", "3.4028236e38", "-Inf"])
def test_number_parsing_matches_python_float(number_strings):
    assert_parses_like_python(number_strings)


def test_float32_midpoint_rounding_matches_python():
    lower = np.random.default_rng(0).lognormal(0, 15, 3000).astype(np.float32)
    midpoints = (lower.astype(float) + np.nextafter(lower, np.float32(np.inf))) / 2
    values = np.concatenate(
        [midpoints, np.nextafter(midpoints, 0), np.nextafter(midpoints, np.inf)]
    )
    assert_parses_like_python(
        [template % value for value in values for template in ("%.17g", "%.24e")]
    )


@settings(max_examples=150)
@given(
    st.integers(2, 5).flatmap(
        lambda width: st.lists(
            st.lists(
                st.text('ab1.,;|\t"\n \u00e9\u816b', max_size=6), min_size=width, max_size=width
            ),
            min_size=1,
            max_size=5,
        )
    ),
    st.sampled_from(["comma", "tab", "semicolon", "pipe"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_csv_writer_round_trip(rows, delimiter, quoting, line_terminator):
    text = to_csv(rows, DELIMITERS[delimiter], quoting=quoting, lineterminator=line_terminator)
    grid = tokenize_text(text, delimiter=delimiter, decimal="point")
    expected = [list(map(normalize_text, row)) for row in rows]
    assert [grid.get_row_text(row) for row in range(len(rows))] == expected
    expected_columns = [list(column) for column in zip(*expected, strict=True)]
    assert [grid.get_column_text(index) for index in range(len(rows[0]))] == expected_columns


def test_unmatched_quote_is_literal():
    grid = tokenize_text('"5 inch,1\n3" pipe,2\nx,3', delimiter="comma")
    assert grid.get_column_text(0) == ['"5 inch', '3" pipe', "x"]


def test_many_distinct_strings_do_not_collide():
    strings = [f"w{number}" for number in range(20_000)]
    assert (
        tokenize_text("\n".join(strings * 2), delimiter="comma").get_column_text(0) == strings * 2
    )


def test_lines_spanning_blocks_are_read_once(monkeypatch):
    monkeypatch.setattr("app.readers.text.lines._BLOCK_BYTES", 7)
    grid = tokenize_text("".join(f"0{row},{row}.5\r\n" for row in range(50)), delimiter="comma")
    assert grid.get_column_text(0) == [f"0{row}" for row in range(50)]
    assert grid.to_matrix()[:, 1].tolist() == [row + 0.5 for row in range(50)]


def test_whitespace_only_input_is_rejected():
    with pytest.raises(InputError, match="empty"):
        tokenize_text(" \n\r\n")
