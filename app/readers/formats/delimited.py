"""Text delimited by commas, tabs, semicolons, pipes or spaces."""

import mmap
import re
from itertools import zip_longest
from typing import NamedTuple

from app.core.data.types import IndexArray
from app.core.errors import InputError, format_names
from app.readers.errors import make_empty_file_error
from app.readers.findings import ReadFindings
from app.readers.layout.table_extraction import extract_table
from app.readers.options import DecimalMark
from app.readers.request import ReadRequest
from app.readers.table.frame import Frame
from app.readers.table.grid import Grid
from app.readers.table.numeric_strings import (
    convert_numeric_strings_in_place,
    detect_decimal_mark,
    is_number,
)
from app.readers.text.lines import Dialect, SourceText, get_content_start, tokenize_lines

DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
_PROBE_LINE_COUNT = 12
_MAX_PROBE_LINE_BYTES = 400
_QUOTED_CELL = re.compile(r'"[^"]*"')
_TWO_OR_THREE_DIGITS = re.compile(r"[1-9]\d\d?")
_LINE_END = re.compile(rb"[\r\n]")


class DelimitedGrid(NamedTuple):
    """The cells of the non-blank lines, with each line's number in the file and its cell count."""

    grid: Grid
    line_numbers: IndexArray
    line_lengths: IndexArray
    findings: ReadFindings


def read_delimited(text: mmap.mmap, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    grid, line_numbers, line_lengths, grid_findings = read_grid(text, request)
    frame, table_findings = extract_table(grid, line_numbers, line_lengths, request)
    return frame, grid_findings + table_findings


def read_grid(
    text: mmap.mmap, request: ReadRequest, span: tuple[int, int] | None = None
) -> DelimitedGrid:
    """Detect the delimiter and the decimal mark, and parse the byte range `span` of `text`."""
    options = request.options
    start, end = span or (get_content_start(text), len(text))
    probe_lines = _read_probe_lines(text, start, end)
    delimiter = options.delimiter or _detect_delimiter(probe_lines, request.is_sample_sheet)
    decimal = options.decimal or _detect_decimal(probe_lines, delimiter)
    dialect = _build_dialect(delimiter, decimal)
    lines = tokenize_lines(text, dialect, request.limits, (start, end)).drop_blank_lines()
    if not len(lines.lengths):
        raise make_empty_file_error()
    column_count = int(lines.lengths.max())
    _check_quotes_closed(lines.strings, DELIMITERS[delimiter], column_count)
    storage = lines.to_padded_matrix(request.limits)
    string_table, decimal = convert_numeric_strings_in_place(
        storage, lines.strings, decimal, options.missing
    )
    source = SourceText(text, dialect, lines.offsets)

    def read_source_text(axis: int, index: int) -> list[str]:
        return source.read_row(index, column_count) if axis == 0 else source.read_column(index)

    grid = Grid.from_matrix(storage, string_table, read_source_text)
    findings = ReadFindings({"delimiter": delimiter, "decimal": decimal})
    return DelimitedGrid(grid, lines.line_numbers, lines.lengths, findings)


def _build_dialect(delimiter: str, decimal: DecimalMark | None) -> Dialect:
    decimal_byte = b"," if decimal == "comma" else b"."
    if delimiter == "space":
        return Dialect(space_delimiters=b" \t", decimal=decimal_byte)
    if delimiter == "comma" and decimal == "comma":
        # Such numbers are quoted, and are converted after tokenization. 0xFF is not valid UTF-8,
        # so the tokenizer never finds this decimal mark.
        decimal_byte = b"\xff"
    return Dialect(DELIMITERS[delimiter].encode(), decimal=decimal_byte)


def _read_probe_lines(text: mmap.mmap, start: int, end: int) -> list[str]:
    """Return the beginnings of evenly spaced lines, so that title lines cannot dominate."""
    newline = b"\n" if text.find(b"\n", start, end) >= 0 else b"\r"
    line_offsets = {start}
    for index in range(_PROBE_LINE_COUNT):
        search_offset = start + (end - start) * index // _PROBE_LINE_COUNT
        newline_offset = text.find(newline, search_offset, end)
        if newline_offset >= 0:
            line_offsets.add(newline_offset + 1)
    lines = []
    for offset in sorted(line_offsets):
        probe_end = min(offset + _MAX_PROBE_LINE_BYTES, end)
        line, *remainder = _LINE_END.split(text[offset:probe_end], 1)
        if not remainder and probe_end < end:  # The last cell is truncated.
            line = line.rstrip(b"0123456789.,")
        lines.append(line.decode(errors="replace"))
    return [line for line in lines if line.strip()]


def _split_line(line: str, delimiter: str) -> list[str]:
    delimiter_pattern = r"\s" if delimiter == "space" else re.escape(DELIMITERS[delimiter])
    cells = re.findall(rf'\s*"[^"]*"|[^{delimiter_pattern}]+', line)
    return [cell.strip(' "\t') for cell in cells]


def _detect_delimiter(lines: list[str], is_sample_sheet: bool) -> str:
    """Return the delimiter that yields the most numeric cells, among those in most `lines`."""
    masked_lines = [_QUOTED_CELL.sub("_", line).strip(" ") for line in lines]
    line_counts = {
        name: sum(character in line for line in masked_lines)
        for name, character in DELIMITERS.items()
    }
    candidates = [name for name, count in line_counts.items() if count and 2 * count >= len(lines)]
    if candidates[:1] == ["tab"] or (len(candidates) == 1 and candidates != ["space"]):
        return candidates[0]
    scores = {}
    for name in candidates:
        cells = [cell for line in lines for cell in _split_line(line, name)]
        score = sum(is_number(cell) for cell in cells if " " not in cell)
        if name == "space":  # Names often contain spaces and numbers, so this score is penalized.
            score = score // 2 - len(lines)
        scores[name] = score
    if candidates == ["space"]:
        if is_sample_sheet and len(set(masked_lines)) < len(masked_lines):
            return "comma"  # A single column of class labels, such as "type 1".
        has_ragged_lines = len({len(line.split()) for line in masked_lines[1:]}) > 1
        if has_ragged_lines and scores["space"] <= 0:
            return "comma"  # A single column of free text.
    return max(candidates, key=lambda name: (scores[name], line_counts[name]), default="comma")


def _detect_decimal(lines: list[str], delimiter: str) -> DecimalMark | None:
    rows = [_split_line(line, delimiter) for line in lines]
    cells = [cell for row in rows for cell in row]
    # The point in 1.234 may be a thousands separator if the column also has values such as 567, or
    # if a semicolon-delimited file has many integers.
    has_mixed_column = any(
        any(map(_TWO_OR_THREE_DIGITS.fullmatch, column)) and "." in "".join(column)
        for column in zip_longest(*rows[2:], fillvalue="")
    )
    has_many_integers = 5 * sum(map(str.isdigit, cells)) > len(cells)
    is_ambiguous = has_mixed_column or (delimiter == "semicolon" and has_many_integers)
    return detect_decimal_mark(cells, ambiguous_marks=",." if is_ambiguous else "")


def _check_quotes_closed(strings: list[str], delimiter_character: str, column_count: int) -> None:
    """Reject an unmatched quote, which merges all lines up to the next quote into one cell."""
    if delimiter_character == " " or "\n" not in "".join(strings):
        return
    for string in strings:
        if "\n" in string and string.count(delimiter_character) >= max(column_count - 1, 3):
            first_cell = string.partition(delimiter_character)[0]
            raise InputError(
                f"The quote before {format_names([first_cell])} is not closed on its line, so "
                "several rows would be parsed as one cell. Remove or close the quote."
            )
