"""Alignment of new samples to a model's columns: order, missing columns and category codes."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.data.name_matching import (
    NO_MATCH,
    match_levels,
    parse_float32,
)
from app.core.data.types import (
    ABSENT,
    Columns,
    Float32Array,
    Float64Array,
    IndexArray,
    Matrix,
    Samples,
    to_dense,
)
from app.core.errors import InputError, LimitError, format_names
from widefold.schemas.base import Notice
from widefold.schemas.predictions import PredictOptions

MAX_FILLED_CELLS = 10**8
_HIGH_MISSING_RELIANCE = 0.1


def align_samples(
    samples: Samples, expected: Columns, reliance: Float64Array, options: PredictOptions
) -> tuple[Matrix, list[Notice]]:
    """Return the values in the order and the category codes of `expected`, and any warnings.

    A missing column holds zeros or `ABSENT`, according to `options`. `reliance` is the model's
    reliance on each expected column; it ranks the missing columns.
    """
    values, columns = samples.values, samples.columns
    if columns is expected:
        return values, []
    has_same_names = columns.names is expected.names or columns.names == expected.names
    if has_same_names and columns.levels == expected.levels:
        return values, []
    if has_same_names:
        source_indices = np.arange(len(expected.names))
    else:
        source_indices = _find_source_indices(columns, expected)
    missing_indices = np.flatnonzero(source_indices == NO_MATCH)
    warnings = _check_missing_columns(expected, reliance, missing_indices, options)
    absent_indices = missing_indices[~get_zero_fill_mask(missing_indices, expected, options)]
    stored_indices = missing_indices if isinstance(values, np.ndarray) else absent_indices
    check_filled_cell_count(values.shape[0] * len(stored_indices))
    is_categorical = np.isin(source_indices, list(columns.levels))
    is_categorical[list(expected.levels)] = True
    recoded_indices = np.flatnonzero(is_categorical & (source_indices != NO_MATCH))
    recoded_values = to_dense(values[:, source_indices[recoded_indices]])
    unknown_levels: list[str] = []
    for cells, index in zip(recoded_values.T, recoded_indices.tolist(), strict=True):
        name = expected.names[index]
        levels = columns.levels.get(source_indices[index])
        if index in expected.levels:
            unmatched = _recode_levels(cells, levels, expected.levels[index])
            unknown_levels += [f"{name}: {level}" for level in unmatched]
        else:
            _parse_numeric_levels(cells, levels or [], name, samples.ids)
    if unknown_levels:
        message = (
            f"The levels {format_names(unknown_levels)} do not occur in the training data and "
            "are treated as missing values."
        )
        warnings.append(Notice(code="unknown_levels", message=message))
    aligned = _gather_columns(
        values, source_indices, recoded_indices, recoded_values, absent_indices
    )
    return aligned, warnings


def get_zero_fill_mask(
    indices: IndexArray, expected: Columns, options: PredictOptions
) -> NDArray[np.bool_]:
    """Return whether each column in `indices` is zero when missing, rather than `ABSENT`.

    A nominal column is never zero, because 0 is the index of its first level.
    """
    if options.absent_features is None:
        return np.zeros(len(indices), np.bool_)
    return np.isin(indices, list(expected.levels), invert=True)


def make_fill_warning(cause: str, options: PredictOptions) -> Notice:
    """Return the warning that says how the missing columns in `cause` were filled."""
    if options.absent_features is None:
        message = f"{cause} They are treated as not measured, and imputed."
        return Notice(code="imputed_columns", message=message)
    return Notice(code="zero_filled_columns", message=f"{cause} The numeric ones are set to zero.")


def check_filled_cell_count(cell_count: int) -> None:
    if cell_count > MAX_FILLED_CELLS:
        raise LimitError(
            f"The missing columns have {cell_count:,} values; at most {MAX_FILLED_CELLS:,} are "
            "filled per request. Send fewer samples."
        )


def select_feature_names(names: list[str], expected: Columns) -> list[str]:
    """Return the `names` that are model features, or raise InputError if one is repeated."""
    features = list(filter(expected.name_to_index.__contains__, names))
    if len(set(features)) < len(features):
        duplicates = sorted(name for name, count in Counter(features).items() if count > 1)
        raise InputError(
            f"Column {format_names(duplicates)} is given twice, possibly in different letter "
            "case. Remove the duplicate."
        )
    return features


def find_present_columns(columns: Columns, expected: Columns) -> NDArray[np.bool_]:
    """Return whether each expected column has a match in `columns`."""
    return np.asarray(_find_source_indices(columns, expected) != NO_MATCH)


def _find_source_indices(columns: Columns, expected: Columns) -> IndexArray:
    """Return the input index of each expected column, or NO_MATCH."""
    source_indices = _look_up_indices(columns, expected)
    if (source_indices == NO_MATCH).any():
        names = expected.name_matcher.match_spellings(columns.names)
        if names != columns.names:
            return _look_up_indices(Columns(names), expected)
    return source_indices


def _look_up_indices(columns: Columns, expected: Columns) -> IndexArray:
    name_to_index = columns.name_to_index
    if len(name_to_index) < len(columns.names):
        select_feature_names(columns.names, expected)  # rejects a repeated feature
    return np.array([name_to_index.get(name, NO_MATCH) for name in expected.names])


def _check_missing_columns(
    expected: Columns, reliance: Float64Array, missing_indices: IndexArray, options: PredictOptions
) -> list[Notice]:
    """Raise InputError unless the missing columns can be filled; return the warning if so."""
    missing_count, column_count = len(missing_indices), len(expected.names)
    if not missing_count:
        return []
    ranked_indices = missing_indices[np.argsort(-reliance[missing_indices], kind="stable")]
    missing_reliance = reliance[missing_indices].sum()
    percentage = "under 0.1%" if 0 < missing_reliance < 0.001 else f"{missing_reliance:.1%}"
    cause = (
        f"{missing_count:,} of the model's {column_count:,} columns "
        f"{'is' if missing_count == 1 else 'are'} missing, with {percentage} of its reliance: "
        f"{format_names([expected.names[index] for index in ranked_indices.tolist()])}."
    )
    if missing_count == column_count:
        raise InputError(f"{cause} Use the column names of the training data.")
    if not options.allows_missing_columns:
        raise InputError(
            f"{cause} Add them, set `impute_missing` if they were not measured, or set "
            "`absent_features` to zero if the samples list only the features that were found."
        )
    warning = make_fill_warning(cause, options)
    if options.absent_features is None and missing_reliance >= _HIGH_MISSING_RELIANCE:
        message = f"{warning.message} The predictions may be much worse than the model's scores."
        return [Notice(code=warning.code, message=message)]
    return [warning]


def _recode_levels(
    cells: Float32Array, levels: list[str] | None, expected_levels: list[str]
) -> list[str]:
    """Replace `cells` in place with indices into `expected_levels`; return the unmatched levels.

    If `levels` is None, the cells hold numeric levels rather than indices.
    """
    is_present = ~np.isnan(cells)
    unique_cells, inverse = np.unique(cells[is_present], return_inverse=True)
    if levels is None:
        values = [str(number).removesuffix(".0") for number in unique_cells]
    else:
        values = [levels[int(code)] for code in unique_cells]
    codes = match_levels(values, expected_levels)
    cells[is_present] = np.array(codes, np.float32)[inverse]
    return [value for value, code in zip(values, codes, strict=True) if code is None]


def _parse_numeric_levels(
    cells: Float32Array, levels: list[str], column_name: str, sample_ids: list[str]
) -> None:
    """Replace the indices into `levels` with the levels' numeric values, in place."""
    rows = np.flatnonzero(~np.isnan(cells))
    codes = cells[rows].astype(np.intp)
    numbers = np.array([parse_float32(level) for level in levels], np.float32)[codes]
    invalid_indices = np.flatnonzero(np.isnan(numbers))
    if len(invalid_indices):
        row, level = rows[invalid_indices[0]], levels[codes[invalid_indices[0]]]
        location = f"Row {row + 1}"
        if sample_ids[row] != str(row + 1):
            location += f" ({format_names([sample_ids[row]])})"
        raise InputError(
            f"{location}, column {format_names([column_name])} has the value "
            f"{format_names([level])}; expected a finite number. Correct it or leave it blank."
        )
    cells[rows] = numbers


def _gather_columns(
    values: Matrix,
    source_indices: IndexArray,
    recoded_indices: IndexArray,
    recoded_values: Float32Array,
    absent_indices: IndexArray,
) -> Matrix:
    """Reorder the columns and substitute the recoded ones.

    The missing columns in `absent_indices` are filled with `ABSENT`, and the others with zeros.
    """
    is_missing = source_indices == NO_MATCH
    if isinstance(values, np.ndarray):
        aligned = values.take(source_indices, axis=1)
        aligned[:, recoded_indices] = recoded_values
        aligned[:, is_missing] = 0
        aligned[:, absent_indices] = ABSENT
        return aligned
    # All missing columns are copies of one of the last two columns of `extended`.
    fill_values = np.tile(np.array([0, ABSENT], np.float32), (values.shape[0], 1))
    appended = sparse.csr_array(np.hstack([recoded_values, fill_values]))
    extended = sparse.csr_array(sparse.hstack([values, appended], format="csr"))
    source_indices[recoded_indices] = values.shape[1] + np.arange(len(recoded_indices))
    source_indices[is_missing] = extended.shape[1] - 2
    source_indices[absent_indices] = extended.shape[1] - 1
    return extended[:, source_indices].sorted_indices()
