"""Weka's ARFF, dense or sparse."""

import mmap
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.core.data.cells import to_float32
from app.core.data.types import Float32Array, SparseMatrix
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.formats.sparse_pairs import build_sparse_matrix
from app.readers.limits import ReadLimits
from app.readers.options import DecimalMark
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.frame import Frame
from app.readers.table.grid import Grid
from app.readers.table.numeric_strings import convert_numeric_strings_in_place
from app.readers.table.string_table import STRING_CODE_MASK, StringTable
from app.readers.text.lines import Dialect, SourceText, get_content_start, tokenize_lines

SIGNATURE = re.compile(rb"(?i)(?:\s|%[^\r\n]*+)*+@(?:relation|attribute)\s")
_DATA_MARKER = re.compile(rb"(?i)[\r\n][ \t]*@data\b")
_FIRST_ROW = re.compile(rb"(?:\s|%[^\r\n]*+)*+([^\r\n]{0,1000})")
_QUOTED_STRING = rb"""'(?:[^'\\\r\n]|\\.)*+'|"(?:[^"\\\r\n]|\\.)*+\""""
_ATTRIBUTE = re.compile(
    rb"(?i)[\r\n][ \t]*@attribute[ \t]+(%b|[^\s{]+)[ \t]*(\{(?:%b|[^}\r\n])*+\}|\w*)"
    % (_QUOTED_STRING, _QUOTED_STRING)
)
_LEVEL = re.compile(rb"%b|[^,\s][^,]*" % _QUOTED_STRING)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:[-+]?inf(?:inity)?)")
_OPENING_BRACE = re.compile(rb"[ \t]*\{")
_FINAL_CLOSING_BRACE = re.compile(rb"\}\s*(?:%[^\r\n]*+\s*)*+\Z")
_NUMERIC_TYPES = (b"numeric", b"real", b"integer")
_BASE_DIALECT = Dialect(quotes=b"'\"", escapes=b"\\", comments=b"%")


@dataclass(frozen=True)
class _ArffHeader:
    names: list[str]
    # The declared levels of each non-numeric attribute; empty for a string or a date.
    levels: dict[int, list[str]]


class _ArffData(NamedTuple):
    grid: Grid
    # The levels of the columns whose cells are level indices.
    levels: dict[int, list[str]]
    decimal: DecimalMark


def read_arff(text: mmap.mmap, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    data_marker = _DATA_MARKER.search(text)
    if data_marker is None:
        raise InputError("The ARFF file has no @data line. It may be truncated: export it again.")
    header_text = b"\n" + text[get_content_start(text) : data_marker.start()]
    header = _parse_header(header_text, request.limits)
    first_row_match = _FIRST_ROW.match(text, data_marker.end())
    first_row = first_row_match[1] if first_row_match else b""
    if not first_row:
        raise InputError("The ARFF file has no rows after @data. Export it again.")
    if first_row.startswith(b"{"):
        data = _read_sparse_rows(text, data_marker.end(), header, request)
    else:
        data = _read_dense_rows(text, data_marker.end(), b"," in first_row, header, request)
    frame = Frame(
        data.grid,
        header.names,
        is_oriented=True,
        levels=data.levels,
        label_name=_find_default_label(header),
    )
    return frame, ReadFindings({"decimal": data.decimal})


def _parse_header(text: bytes, limits: ReadLimits) -> _ArffHeader:
    attributes = _ATTRIBUTE.findall(text)
    limits.enforce_limit("max_columns", len(attributes) - 1)
    if not attributes:
        raise InputError("The ARFF file declares no @attribute. Export it again.")
    names = _unquote_tokens([name for name, _ in attributes])
    levels = {}
    for column, (_, attribute_type) in enumerate(attributes):
        if attribute_type.startswith(b"{"):
            declared_levels = _unquote_tokens(_LEVEL.findall(attribute_type[1:-1]))
            levels[column] = list(dict.fromkeys(declared_levels))
        elif attribute_type.lower() in (b"string", b"date"):
            levels[column] = []
        elif attribute_type.lower() not in _NUMERIC_TYPES:
            raise InputError(
                f"The attribute {format_names([names[column]])} is not numeric, nominal, a string "
                "or a date. Declare one of these types, and quote the name if it contains spaces."
            )
    return _ArffHeader(names, levels)


def _unquote_tokens(tokens: list[bytes]) -> list[str]:
    unquoted = [token[1:-1] if token[:1] in b"'\"" else token for token in map(bytes.strip, tokens)]
    cells = [token.strip().replace(b"\0", b" ") for token in unquoted]
    return _BASE_DIALECT.decode_cells(b"\0".join(cells))


def _read_dense_rows(
    text: mmap.mmap, start: int, has_commas: bool, header: _ArffHeader, request: ReadRequest
) -> _ArffData:
    space_delimiters = b"" if has_commas else b" \t"
    dialect = replace(_BASE_DIALECT, delimiters=b",", space_delimiters=space_delimiters)
    lines = tokenize_lines(text, dialect, request.limits, (start, len(text))).drop_blank_lines()
    ragged_rows = np.flatnonzero(lines.lengths != len(header.names))
    if len(ragged_rows):
        row = ragged_rows[0]
        raise InputError(
            f"Line {lines.line_numbers[row]:,} has {lines.lengths[row]:,} cells, but "
            f"{len(header.names):,} attributes are declared. Correct that line; if it is the "
            "last, the file may be truncated."
        )
    storage = lines.to_padded_matrix(request.limits)
    string_table, decimal = convert_numeric_strings_in_place(
        storage, lines.strings, request.options.decimal or "point", request.options.missing
    )
    levels = {column: names for column, names in header.levels.items() if names}
    for column, column_levels in levels.items():
        storage[:, column] = _encode_levels(
            storage[:, column], column_levels, string_table, header.names[column]
        )
    source = SourceText(text, dialect, lines.offsets)
    # An ARFF frame is never transposed, so only columns are requested.
    grid = Grid.from_matrix(storage, string_table, lambda _, column: source.read_column(column))
    return _ArffData(grid, levels, decimal)


def _read_sparse_rows(
    text: mmap.mmap, start: int, header: _ArffHeader, request: ReadRequest
) -> _ArffData:
    dialect = replace(_BASE_DIALECT, space_delimiters=b" \t,{}")
    lines = tokenize_lines(text, dialect, request.limits, (start, len(text)), cells_per_value=2)
    is_row = lines.lengths > 0
    for line in np.flatnonzero(~is_row).tolist():  # {} has no cells, but is a row of zeros.
        is_row[line] = bool(_OPENING_BRACE.match(text, lines.offsets[line]))
    lines = lines.drop_blank_lines(keep=is_row)
    if not _FINAL_CLOSING_BRACE.search(text[lines.offsets[-1] :]):
        raise InputError("The last row has no closing brace. The file may be truncated.")
    string_table, decimal = convert_numeric_strings_in_place(
        lines.cells, lines.strings, request.options.decimal or "point", request.options.missing
    )
    by_column = build_sparse_matrix(
        lines.cells, lines.lengths, lines.line_numbers, len(header.names)
    ).tocsc()
    levels = {}
    for column, column_levels in header.levels.items():
        cells = by_column.data[by_column.indptr[column] : by_column.indptr[column + 1]]
        if not column_levels:
            strings = set(string_table.to_strings(cells)) - {"", "?"}
            column_levels = ["", *sorted(strings)]
        cells[:] = _encode_levels(cells, column_levels, string_table, header.names[column])
        levels[column] = column_levels
    storage = by_column.tocsr()
    _check_no_strings(storage, string_table, header.names)
    storage.eliminate_zeros()
    return _ArffData(Grid.from_matrix(storage), levels, decimal)


def _encode_levels(
    cells: Float32Array, levels: list[str], string_table: StringTable, attribute_name: str
) -> Float32Array:
    """Return the index in `levels` of each of the `cells`, or NaN for a missing value."""
    distinct_bits, inverse = np.unique(cells.view(np.uint32), return_inverse=True)
    values = string_table.to_strings(distinct_bits.view(np.float32))
    codes: dict[str, float] = {"?": np.nan, "": np.nan}
    for code, level in enumerate(levels):
        # The tokenizer parses a numeric level as a float32, so it is compared in that form.
        is_numeric = _NUMBER.fullmatch(level) is not None
        key = string_table.to_strings(to_float32([float(level)]))[0] if is_numeric else level
        first_code = codes.setdefault(key, code)
        if is_numeric and first_code != code:
            raise InputError(
                f"The attribute {format_names([attribute_name])} has levels that are the same "
                f"number as float32, such as {format_names([level])}. Prefix each with a letter."
            )
    if undeclared_values := [value for value in values if value not in codes]:
        raise InputError(
            f"The attribute {format_names([attribute_name])} has the value "
            f"{format_names(undeclared_values)}, which it does not declare. Add it to the "
            f"@attribute line, or use one of {format_names(levels)}."
        )
    return np.array([codes[value] for value in values], np.float32)[inverse]


def _check_no_strings(
    storage: SparseMatrix, string_table: StringTable, attribute_names: list[str]
) -> None:
    """Raise InputError if a numeric attribute contains a string other than a missing value."""
    nan_indices = np.flatnonzero(np.isnan(storage.data))
    codes = storage.data[nan_indices].view(np.uint32) & STRING_CODE_MASK
    for index, code in zip(nan_indices.tolist(), codes.tolist(), strict=True):
        string = string_table.strings[code]
        if string not in ("", "?", "NaN"):
            attribute_name = attribute_names[storage.indices[index]]
            raise InputError(
                f"The numeric attribute {format_names([attribute_name])} contains "
                f"{format_names([string])}. Use a number, or ? for a missing value."
            )


def _find_default_label(header: _ArffHeader) -> str | None:
    """Return the label's name. Weka uses the last attribute, but its text filters put it first."""
    for name in (header.names[-1], header.names[0]):
        if column_names.matches_pattern(name, column_names.LABEL):
            return name
    is_last_nominal = bool(header.levels.get(len(header.names) - 1))
    return header.names[-1] if is_last_nominal else None
