"""Conversion of Python values, from JSON or a data frame, to a float32 matrix."""

from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
from scipy import sparse

from app.core.data.types import Columns, Float32Array, Matrix, Samples
from app.core.errors import InputError, format_names

NUMERIC_CELL_TYPES = {float, int, NoneType}
_MISSING_VALUE_STRINGS = ("None", "nan", "<NA>")  # str() of None, NaN and pandas.NA


def rows_to_matrix(rows: list[list[Any]], names: list[str]) -> tuple[Float32Array, Columns]:
    """Convert rows of equal length.

    A column with any value other than a number or None becomes nominal. `align_samples` then
    checks it against the model's column.
    """
    levels: dict[int, list[str]] = {}
    if not NUMERIC_CELL_TYPES.issuperset(map(type, chain.from_iterable(rows))):
        rows = [list(row) for row in rows]
        text_columns = {
            column
            for row in rows
            for column, cell in enumerate(row)
            if type(cell) not in NUMERIC_CELL_TYPES
        }
        for column in sorted(text_columns):
            codes: dict[str, int] = {}
            for row in rows:
                level = format_cell(row[column])
                row[column] = codes.setdefault(level, len(codes)) if level else None
            levels[column] = list(codes)
    try:
        values = np.array(rows, np.float64)
    except OverflowError as error:
        raise InputError("An integer exceeds the float range. Use numbers below 3.4e38.") from error
    return to_float32(values), Columns(names, levels)


def table_to_samples(table: Any, expected: Columns) -> Samples:
    """Convert a data frame, or an array whose columns are `expected`, to samples.

    A categorical column holds its levels as values, in an array as in a data frame.
    """
    names = [str(name) for name in getattr(table, "columns", expected.names)]
    # With dtype object, NumPy does not convert a NaN beside a string to the string "nan".
    dtype = object if isinstance(table, list | tuple) else None
    cells: Any = table if sparse.issparse(table) else np.asarray(table, dtype)
    if cells.ndim != 2 or cells.shape[1] != len(names):
        raise InputError(
            f"The data has shape {cells.shape}; the model expects rows of {len(names):,} values. "
            "Pass one row per sample, or a data frame with named columns."
        )
    sample_ids = make_row_ids(cells.shape[0])
    if not isinstance(cells, np.ndarray):
        with np.errstate(over="ignore"):
            return Samples(sparse.csr_array(cells, dtype=np.float32), Columns(names), sample_ids)
    if cells.dtype.kind in "fiu":
        return Samples(to_float32(cells), Columns(names), sample_ids)
    return Samples(*rows_to_matrix(cells.tolist(), names), sample_ids)


def make_row_ids(row_count: int) -> list[str]:
    """Return the default sample ids: row numbers from 1."""
    return [str(number) for number in range(1, row_count + 1)]


@np.errstate(over="ignore")
def to_float32(numbers: Any) -> Float32Array:
    """Values beyond the float32 range become infinite; `check_no_infinities` reports them."""
    return np.array(numbers, np.float32, order="C")


def check_no_infinities(values: Matrix, columns: Columns) -> None:
    if not np.isinf(values if isinstance(values, np.ndarray) else values.data).any():
        return
    if isinstance(values, np.ndarray):
        row, column = np.unravel_index(np.isinf(values).argmax(), values.shape)
    else:
        entry = np.isinf(values.data).argmax()
        row, column = values.indptr.searchsorted(entry, "right") - 1, values.indices[entry]
    raise InputError(
        f"Row {row + 1}, column {format_names([columns.names[column]])} is infinite or too "
        "large. Use a number below 3.4e38, or mark the value as missing."
    )


def format_cell(cell: object) -> str:
    """Return a cell as stripped text, which is empty for a missing value."""
    if isinstance(cell, str):
        return cell.strip()
    return "" if str(cell) in _MISSING_VALUE_STRINGS else str(cell)
