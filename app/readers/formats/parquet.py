"""Parquet files."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from app.core.data.types import Float32Array
from app.core.errors import InputError, format_names
from app.readers.errors import make_empty_file_error, wrap_parse_errors
from app.readers.findings import ReadFindings
from app.readers.request import ReadRequest
from app.readers.table.frame import EDGE_COLUMN_COUNT, Frame
from app.readers.table.grid import Grid
from app.readers.table.numeric_strings import convert_numeric_strings_in_place
from app.readers.table.string_table import encode_string_codes, normalize_text

if TYPE_CHECKING:
    import polars as pl

# Columns are read in batches, so that the table is never in memory as float64.
_BATCH_CELLS = 2**25


def read_parquet(path: Path, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    # Imported lazily: the import is slow, and the Polars thread pool does not survive a fork.
    import polars as pl

    with wrap_parse_errors("Parquet"):
        table = pl.scan_parquet(path, glob=False)
        names = table.head(0).collect().columns
        row_count = table.select(pl.len()).collect().item()
        request.limits.enforce_shape(row_count, len(names))
        if not row_count or not names:
            raise make_empty_file_error()
        storage, strings, source_columns = _load_columns(table, row_count, len(names))
    string_table, decimal = convert_numeric_strings_in_place(
        storage, strings, request.options.decimal or "point", request.options.missing
    )

    def read_source_text(axis: int, index: int) -> list[str]:
        if axis == 1:
            return string_table.to_strings(storage[:, index].copy())
        if index not in source_columns:
            return string_table.to_strings(storage[index])
        return list(map(normalize_text, _cast_to_strings(source_columns[index]).to_list()))

    grid = Grid.from_matrix(storage, string_table, read_source_text).transpose()
    return Frame(grid, list(map(normalize_text, names))), ReadFindings({"decimal": decimal})


def _load_columns(
    table: "pl.LazyFrame", row_count: int, column_count: int
) -> tuple[Float32Array, list[str], dict[int, "pl.Series"]]:
    """Return the cells with one storage row per column, the strings, and the possible id columns.

    Id columns are retained in their source type, because an id may be text such as 007, or an
    integer that float32 cannot represent.
    """
    import polars as pl

    numeric_types = {pl.Float16, pl.Float32, pl.Float64, pl.Int8, pl.Int16, pl.Int32, pl.Int64}
    numeric_types |= {pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}
    storage = np.empty((column_count, row_count), np.float32)
    string_codes = {"": 0}
    source_columns = {}
    batch_width = max(1, _BATCH_CELLS // row_count)
    is_single_batch = batch_width >= column_count
    inner_columns = range(EDGE_COLUMN_COUNT, column_count - EDGE_COLUMN_COUNT)
    for start in range(0, column_count, batch_width):
        columns = range(start, min(start + batch_width, column_count))
        query = table if is_single_batch else table.select(pl.nth(columns))
        batch = query.collect()
        for column, dtype in zip(columns, batch.dtypes, strict=True):
            is_numeric = type(dtype) in numeric_types
            if is_numeric and column in inner_columns:
                continue
            series = batch.to_series(column - start)
            source_columns[column] = series
            if not is_numeric:
                strings = _cast_to_strings(series)
                distinct_strings = strings.unique(maintain_order=True)
                codes = [
                    string_codes.setdefault(normalize_text(string), len(string_codes))
                    for string in distinct_strings.to_list()
                ]
                cell_codes = strings.replace_strict(distinct_strings, codes).to_numpy()
                boxed_series = pl.Series(series.name, encode_string_codes(cell_codes))
                batch.replace_column(column - start, boxed_series)
        with np.errstate(over="ignore"):
            cells = batch.to_numpy(writable=True).T
            if is_single_batch:
                storage = np.ascontiguousarray(cells, np.float32)
            else:
                storage[start : start + batch_width] = cells
    return storage, list(string_codes), source_columns


def _cast_to_strings(series: "pl.Series") -> "pl.Series":
    if series.dtype.is_nested():
        raise InputError(
            f"The column {format_names([series.name])} contains nested values, such as lists. "
            "Store each feature in its own column."
        )
    strings = series.cast(str).fill_null("")
    if series.dtype.is_float():
        return strings.str.strip_suffix(".0")
    return strings.str.to_titlecase() if series.dtype.to_python() is bool else strings
