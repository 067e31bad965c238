"""Workbooks: xlsx, xls, xlsb and ods."""

import struct
from datetime import datetime, time
from pathlib import Path

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from app.core.data.cells import to_float32
from app.core.errors import InputError, LimitError, format_names
from app.readers.errors import AmbiguousFileError, wrap_parse_errors
from app.readers.findings import ReadFindings
from app.readers.layout.table_extraction import extract_table
from app.readers.limits import ReadLimits
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.frame import Frame
from app.readers.table.grid import Grid
from app.readers.table.numeric_strings import convert_numeric_strings_in_place
from app.readers.table.string_table import NAN_BITS, normalize_text

# A worksheet is selected automatically if it has this many times the cells of every other.
_MIN_SIZE_RATIO = 4


class _BoxedStringMap(dict[str, float]):
    """Maps each string to the float64 that converts to its NaN-boxed float32 cell."""

    def __missing__(self, string: str) -> float:
        self[string] = struct.unpack("f", struct.pack("I", NAN_BITS + len(self)))[0]
        return self[string]


def read_workbook(path: Path, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    with wrap_parse_errors("a workbook"), path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
        worksheet = _select_worksheet(workbook, request)
        rows = worksheet.to_python()
    boxed_strings = _BoxedStringMap({"": np.nan})
    storage = np.empty((len(rows), worksheet.width), np.float32)
    for index, row in enumerate(rows):
        storage[index] = to_float32(
            [
                cell if type(cell) in (float, int) else boxed_strings[_format_cell(cell)]
                for cell in row
            ]
        )
    string_table, decimal = convert_numeric_strings_in_place(
        storage, list(boxed_strings), request.options.decimal, request.options.missing
    )

    def read_source_text(axis: int, index: int) -> list[str]:
        cells = rows[index] if axis == 0 else [row[index] for row in rows]
        return list(map(_format_cell, cells))

    grid = Grid.from_matrix(storage, string_table, read_source_text)
    first_row = worksheet.start[0] if worksheet.start else 0
    line_numbers = np.arange(len(rows)) + first_row + 1
    frame, table_findings = extract_table(grid, line_numbers, None, request)
    other_names = [name for name in workbook.sheet_names if name != worksheet.name]
    findings = ReadFindings(
        {"sheet": worksheet.name, "other_sheets": other_names, "decimal": decimal}
    )
    return frame, findings + table_findings


def _format_cell(cell: object) -> str:
    if isinstance(cell, str):
        return normalize_text(cell)
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell).removesuffix(".0")


def _select_worksheet(workbook: CalamineWorkbook, request: ReadRequest) -> CalamineSheet:
    """Return the worksheet that `sheet` names, or the only plausible visible one."""
    options = request.options
    if options.sheet:
        index = column_names.get_name_index(options.sheet, workbook.sheet_names, "sheet", "sheet")
        return _load_worksheet(workbook, workbook.sheet_names[index], request.limits)
    worksheets = [
        _load_worksheet(workbook, metadata.name, request.limits)
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    worksheets = sorted(filter(_count_cells, worksheets), key=_count_cells, reverse=True)
    if not worksheets:
        raise InputError("The workbook is empty. Export it again.")
    if request.is_sample_sheet and options.label:
        labeled_worksheets = [
            worksheet for worksheet in worksheets if _has_column_name(worksheet, options.label)
        ]
        worksheets = labeled_worksheets or worksheets
    candidates = [
        worksheet.name
        for worksheet in worksheets
        if _MIN_SIZE_RATIO * _count_cells(worksheet) > _count_cells(worksheets[0])
        or (request.is_sample_sheet and worksheet.width > 1)
    ]
    if len(candidates) > 1:
        raise AmbiguousFileError("Several sheets could contain the data.", "sheet", candidates)
    return worksheets[0]


def _load_worksheet(workbook: CalamineWorkbook, name: str, limits: ReadLimits) -> CalamineSheet:
    try:
        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        if "limit exceeded" not in str(error):
            raise
        raise LimitError(
            f"The sheet {format_names([name])} is too large ({error}). Clear the cells outside "
            "the table, or save the sheet as CSV."
        ) from error
    limits.enforce_shape(worksheet.height, worksheet.width)
    return worksheet


def _count_cells(worksheet: CalamineSheet) -> int:
    return worksheet.height * worksheet.width


def _has_column_name(worksheet: CalamineSheet, name: str) -> bool:
    """Return whether `name` occurs in the first ten rows of `worksheet`."""
    cells = [_format_cell(cell) for row in worksheet.to_python(nrows=10) for cell in row]
    return column_names.find_name_index(name, cells) is not None
