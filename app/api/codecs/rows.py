"""Conversion of JSON rows to a float32 matrix, shared by `rows`, `records` and tensors."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from simdjson import Array

from app.api.codecs.json_parser import JsonBody, get_length, read_numbers
from app.core.data.cells import NUMERIC_CELL_TYPES, rows_to_matrix, to_float32
from app.core.data.types import Columns, Samples
from app.core.errors import InputError, LimitError

# Returns a new iterator on each call, so that only one row at a time exists as Python objects.
RowSource: TypeAlias = Callable[[], Iterable[Sequence[object]]]


def check_row_count(row_count: int, max_rows: int) -> None:
    if row_count > max_rows:
        raise LimitError(
            f"The request has {row_count:,} rows; the limit is {max_rows:,}. "
            "Send several requests, or raise WIDEFOLD_MAX_PREDICT_ROWS."
        )


def check_row_lengths(rows: Array, column_count: int, count_source: str) -> None:
    """Check that each row is an array of `column_count` values, as set by `count_source`."""
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, Array):
            raise InputError(f"Row {row_number} is not a list. Send each row as a list of values.")
        if get_length(row) != column_count:
            raise InputError(
                f"Row {row_number} has {get_length(row):,} values and {count_source} "
                f"{column_count:,}. Send one value for each column, with null for a missing one."
            )


def drop_levels(columns: Columns) -> Columns:
    """Remove the levels, so that a number is read as a level's value rather than as its index."""
    return Columns(columns.names) if columns.levels else columns


def decode_rows(
    body: JsonBody, rows: Array, columns: Columns, sample_ids: list[str], other_array_count: int
) -> Samples:
    """Convert rows that passed `check_row_lengths`.

    `other_array_count` is the number of arrays that `body` is known to have outside `rows`.
    """
    has_nested_cells = body.has_extra_arrays(other_array_count + 1 + len(sample_ids))
    numbers = None if has_nested_cells else read_numbers(rows)
    if numbers is None:
        return convert_cells(lambda: _iterate_rows(body, rows), columns, sample_ids)
    values = to_float32(numbers).reshape(len(sample_ids), len(columns.names))
    return Samples(values, drop_levels(columns), sample_ids)


def convert_cells(iterate_rows: RowSource, columns: Columns, sample_ids: list[str]) -> Samples:
    """Convert rows of Python values. A column with a non-numeric cell becomes categorical."""
    column_count = len(columns.names)
    values = np.empty((len(sample_ids), column_count), np.float32)
    with np.errstate(over="ignore"):  # The predict pipeline reports infinities by row and column.
        for index, cells in enumerate(iterate_rows()):
            if not NUMERIC_CELL_TYPES.issuperset(map(type, cells)):
                return _convert_text_cells(iterate_rows, columns, sample_ids)
            values[index] = np.fromiter(cells, np.float64, column_count)
    return Samples(values, drop_levels(columns), sample_ids)


def _convert_text_cells(
    iterate_rows: RowSource, columns: Columns, sample_ids: list[str]
) -> Samples:
    try:
        values, text_columns = rows_to_matrix(list(map(list, iterate_rows())), columns.names)
    except RecursionError as error:
        raise InputError("A cell is nested too deeply. Send a number, a string or null.") from error
    return Samples(values, text_columns, sample_ids)


def _iterate_rows(body: JsonBody, rows: Array) -> Iterable[Sequence[object]]:
    for row in rows:
        assert isinstance(row, Array)
        body.check_length(row)
        yield row.as_list()
