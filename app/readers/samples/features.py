"""Extraction of the feature columns as a matrix of numbers and level indices."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from app.core.data.types import Columns, Float32Array, IndexArray, Matrix
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.request import ReadRequest
from app.readers.table.column_names import make_unique_names
from app.readers.table.frame import Frame
from app.readers.table.grid import ALL, Grid, has_fractions
from app.readers.table.string_table import MISSING, STRING_CODE_MASK, StringTable

_BLOCK_CELLS = 2**20


def make_feature_names(frame: Frame) -> tuple[list[str], ReadFindings]:
    """Return a unique, non-empty name for every column of `frame`."""
    names = frame.names
    if not frame.has_names:
        return names, ReadFindings()
    if "" in names:
        names = [name or f"V{number}" for number, name in enumerate(names, 1)]
    unique_names = make_unique_names(names)
    if unique_names is names:
        return names, ReadFindings()
    duplicate_names = dict.fromkeys(
        name for name, unique_name in zip(names, unique_names, strict=True) if name != unique_name
    )
    return unique_names, ReadFindings.from_warning(
        "repeated_names",
        f"Duplicate feature names: {format_names(list(duplicate_names))}. Later occurrences have "
        "the suffixes .1, .2 and so on, in file order.",
    )


def extract_features(
    frame: Frame,
    columns: IndexArray,
    names: list[str],
    nominal_columns: IndexArray,
    ids: list[str],
    request: ReadRequest,
) -> tuple[Matrix, Columns, ReadFindings]:
    """Return the values of `columns`, whose names are `names`, with nominal columns encoded.

    The result may take over the frame's storage, which saves a copy of the matrix, so this must be
    the last stage that reads cells from `frame`.
    """
    request.limits.enforce_limit("max_columns", len(columns))
    counts = frame.grid.counts_by_column
    is_nominal = np.zeros(len(frame.names), np.bool_)
    is_nominal[nominal_columns] = True
    is_nominal = is_nominal.take(columns)
    is_invalid = (counts.text_or_infinite[columns] > 0) & ~is_nominal
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise _make_invalid_cell_error(frame.grid, int(columns[index]), names[index], ids)

    missing_numbers = _parse_missing_numbers(request.options.missing)
    may_have_missing = bool(missing_numbers) or (counts.numeric[columns] < len(ids)).any()
    values = frame.grid.take(ALL, columns).to_matrix()
    levels = {}
    for index in np.flatnonzero(is_nominal).tolist():
        declared_levels = frame.levels.get(int(columns[index]))
        if declared_levels is not None:
            levels[index] = declared_levels
        elif isinstance(values, np.ndarray):
            levels[index] = _encode_levels_in_place(values[:, index], frame.grid.string_table)
        else:
            raise InputError(
                f"{format_names([names[index]])} cannot be nominal: a sparse file supports only "
                "the nominal columns that it declares. Remove it from `nominal`."
            )
    missing_count = 0
    if may_have_missing:
        missing_count = _normalize_missing_in_place(values, missing_numbers, list(levels))
    findings = ReadFindings({"n_missing": missing_count, "n_nominal": len(levels)})
    return values, Columns(names, levels), findings


def find_nominal_columns(frame: Frame) -> IndexArray:
    """Return the text columns, except measurements with a frequent token such as <LOD."""
    counts = frame.grid.counts_by_column
    is_nominal = frame.is_text_column.copy()
    is_mixed = is_nominal & (counts.numeric > 0) & (counts.text > 0)
    for column in np.flatnonzero(is_mixed).tolist():
        distinct_cells = np.unique(frame.grid.get_column(column).view(np.uint32)).view(np.float32)
        numbers = distinct_cells[np.isfinite(distinct_cells)]
        is_nominal[column] = 2 * len(numbers) <= len(distinct_cells) and not has_fractions(numbers)
    return np.flatnonzero(is_nominal)


def _encode_levels_in_place(cells: Float32Array, string_table: StringTable) -> list[str]:
    """Replace `cells` by indices into their sorted distinct strings, and return those strings."""
    distinct_bits, inverse = np.unique(cells.view(np.uint32), return_inverse=True)
    distinct_cells = distinct_bits.view(np.float32)
    cell_types = string_table.cell_types.take(distinct_bits & STRING_CODE_MASK, mode="clip")
    is_missing = np.isnan(distinct_cells) & (cell_types <= MISSING)
    strings = string_table.to_strings(distinct_cells[~is_missing])
    level_codes = {level: code for code, level in enumerate(sorted(set(strings)))}
    distinct_cells[~is_missing] = [level_codes[string] for string in strings]
    cells[:] = distinct_cells[inverse]
    return list(level_codes)


def _parse_missing_numbers(tokens: Sequence[str]) -> list[float]:
    """Return the values of the missing-value `tokens` that are numbers, such as -999."""
    numbers = []
    for token in tokens:
        with suppress(ValueError):
            numbers.append(float(token.replace(",", ".")))
    return numbers


def _normalize_missing_in_place(
    values: Matrix, missing_numbers: list[float], nominal_columns: list[int]
) -> int:
    """Replace boxed strings and `missing_numbers` by the canonical NaN, and return their count."""
    if isinstance(values, np.ndarray):
        cells = values
        block_length = max(1, _BLOCK_CELLS // values.shape[1])
    else:
        cells = values.data
        block_length = _BLOCK_CELLS
    missing_count = 0
    for start in range(0, len(cells), block_length):
        block = cells[start : start + block_length]
        is_missing = np.isnan(block)
        if missing_numbers:
            if isinstance(values, np.ndarray):
                is_nominal = np.isin(np.arange(values.shape[1]), nominal_columns)
            else:
                is_nominal = np.isin(values.indices[start : start + block_length], nominal_columns)
            with np.errstate(over="ignore"):
                is_missing |= np.isin(block, np.array(missing_numbers, np.float32)) & ~is_nominal
        np.putmask(block, is_missing, np.nan)
        missing_count += int(np.count_nonzero(is_missing))
    return missing_count


def _make_invalid_cell_error(grid: Grid, column: int, name: str, ids: list[str]) -> InputError:
    """Describe the first text or infinite cell of the numeric `column`."""
    counts = grid.take(ALL, [column]).counts_by_row
    row = int(np.argmax(counts.text_or_infinite > 0))
    if grid.is_transposed:
        location = f"Row {format_names([name])}, column {format_names([ids[row]])}"
    else:
        location = f"Row {row + 1} ({format_names([ids[row]])}), column {format_names([name])}"
    value = format_names([grid.get_column_text(column)[row]])
    if not counts.text[row]:
        return InputError(
            f"{location} contains {value}, which is infinite or too large. Use a number below "
            "3.4e38, or leave the cell blank."
        )
    return InputError(
        f"{location} contains {value}; expected a number. Correct the cell, or list that text in "
        "`missing`. If the column is not a measurement, name it in `nominal`, `id_column` or "
        "`ignore`."
    )
