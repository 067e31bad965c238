"""Encoding of a data frame's categorical columns as the numeric codes that estimators take."""

import math
import warnings
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from app.core.data.cells import format_cell
from app.core.data.name_matching import match_levels
from app.core.data.types import Float32Array, to_dense
from app.core.errors import InputError, format_names

# The sorted levels of each categorical column, by column index.
Categories: TypeAlias = dict[int, list[str]]


def find_categories(table: Any, nominal: Collection[int]) -> Categories:
    """Return the observed levels of the categorical and text columns of a data frame.

    Text columns that hold only numbers stay numeric. Other inputs have no such columns.
    """
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return {}
    categories = {}
    for index, (name, dtype) in enumerate(frame.schema.items()):
        if not isinstance(dtype, nw.Categorical | nw.Enum | nw.String | nw.Object):
            continue
        cells = [cell for cell in frame.get_column(name).to_list() if format_cell(cell)]
        is_declared = isinstance(dtype, nw.Categorical | nw.Enum) or index in nominal
        if is_declared or _is_text_column(name, cells):
            categories[index] = sorted(set(map(format_cell, cells)))
    return categories


def encode_categories(table: Any, categories: Categories) -> Any:
    """Return a copy of `table` with each level replaced by its index in `categories`."""
    if not categories:
        return table
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        cells = np.array(to_dense(table) if hasattr(table, "toarray") else table, object)
        for index, levels in categories.items():
            cells[:, index] = _encode_column(index, cells[:, index], levels)
        return cells
    names, encoded_columns = frame.columns, []
    for index, levels in categories.items():
        codes = _encode_column(names[index], frame.get_column(names[index]).to_list(), levels)
        encoded_columns.append(nw.new_series(names[index], codes, backend=frame.implementation))
    return frame.with_columns(encoded_columns).to_native()


def _is_text_column(name: str, cells: list[Any]) -> bool:
    """Raise InputError for a mix: one mistyped measurement must not make a column nominal."""
    text_levels, has_numbers = set(), False
    for cell in cells:
        try:
            has_numbers |= not math.isnan(float(cell))
        except (TypeError, ValueError):
            text_levels.add(format_cell(cell))
    if text_levels and has_numbers:
        raise InputError(
            f"Column {format_names([name])} mixes numbers with the text "
            f"{format_names(sorted(text_levels), 3)}. Correct those values, or give the column a "
            "categorical dtype."
        )
    return bool(text_levels)


def _encode_column(name: str | int, cells: Iterable[object], levels: list[str]) -> Float32Array:
    values = list(map(format_cell, cells))
    codes = match_levels(values, levels)
    unknown_levels = {value for value, code in zip(values, codes, strict=True) if code is None}
    if unknown_levels - {""}:
        warnings.warn(
            f"The levels {format_names(sorted(unknown_levels - {''}))} of column {name!r} do not "
            "occur in the training data and are treated as missing values.",
            stacklevel=2,
        )
    return np.array(codes, np.float32)
