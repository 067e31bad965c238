"""Streamed CSV responses, escaped against formula injection in spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from types import NoneType
from typing import Any

from starlette.requests import Request
from starlette.responses import StreamingResponse

OPENAPI_CSV_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/csv": {"schema": {"type": "string"}}}}
}
ROWS_PER_CHUNK = 500
NON_TEXT_TYPES = {float, int, bool, NoneType}
NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# A cell can start after any delimiter that a spreadsheet's locale splits on.
FORMULA_START_PATTERN = re.compile(r'(^|[;\t\r\n])(?=[ "]*[=+\-@])')


def is_csv_requested(request: Request) -> bool:
    return "text/csv" in request.headers.get("accept", "").lower()


def make_csv_response(header: Sequence[str], rows: Iterable[Sequence[object]]) -> StreamingResponse:
    return StreamingResponse(encode_csv_chunks(header, rows), media_type="text/csv")


def make_probability_header(classes: Sequence[str]) -> list[str]:
    return [f"probability_{name}" for name in classes]


def encode_csv_chunks(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    lines = chain([header], rows)
    while chunk := list(islice(lines, ROWS_PER_CHUNK)):
        columns = map(_escape_column, zip(*chunk, strict=True))
        buffer = io.StringIO()
        csv.writer(buffer).writerows(zip(*columns, strict=True))
        yield buffer.getvalue()


def _escape_column(cells: Sequence[object]) -> Iterable[object]:
    return cells if NON_TEXT_TYPES.issuperset(map(type, cells)) else map(_escape_cell, cells)


def _escape_cell(cell: object) -> object:
    if isinstance(cell, list):
        cell = " | ".join(map(str, cell))
    if isinstance(cell, str) and not cell.isalnum() and not NUMBER_PATTERN.fullmatch(cell):
        return FORMULA_START_PATTERN.sub(r"\1'", cell)
    return cell
