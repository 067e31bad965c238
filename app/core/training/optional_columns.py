"""The columns of the feature table that only some methods provide.

To add one, write a converter and register it under its key in `FeatureAttributes.details`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.artifact.feature_table import FeatureTable
from app.core.data.types import Float64Array, Int32Array
from app.core.training.table_layout import FeatureTableLayout
from widefold.schemas.features import Subset

# Takes one value per prepared column, and returns the table with its column and summary fields.
_ColumnConverter: TypeAlias = Callable[
    [FeatureTable, NDArray[Any], FeatureTableLayout], FeatureTable
]

_MAX_TOP_FEATURES_PER_SUBSET = 5


def add_optional_columns(
    table: FeatureTable, details: Mapping[str, NDArray[Any]], layout: FeatureTableLayout
) -> FeatureTable:
    """Return `table` with a column for each key of `details` that has a converter."""
    for key, add_column in _CONVERTERS.items():
        if key in details:
            table = add_column(table, details[key], layout)
    return table


def _add_stratum_column(
    table: FeatureTable, strata: NDArray[np.str_], layout: FeatureTableLayout
) -> FeatureTable:
    is_strong = layout.build_column(strata == "strong", False, np.bool_)
    summary = table.summary.model_copy(update={"n_strong": int(is_strong.sum())})
    return replace(table, strong=is_strong, summary=summary)


def _add_su_column(
    table: FeatureTable, uncertainties: Float64Array, layout: FeatureTableLayout
) -> FeatureTable:
    column = layout.build_column(uncertainties, 0, np.float64)
    return replace(table, numbers=table.numbers | {"su": column})


def _add_subset_column(
    table: FeatureTable, subset_numbers: Int32Array, layout: FeatureTableLayout
) -> FeatureTable:
    column = layout.build_column(subset_numbers, 0, np.int32)
    subsets = []
    for number in np.unique(column[column > 0]):
        rows = np.flatnonzero(column == number)
        subset = Subset(
            number=number,
            size=len(rows),
            reliance=table.numbers["reliance"][rows].sum(),
            top=[table.names[row] for row in rows[:_MAX_TOP_FEATURES_PER_SUBSET]],
        )
        subsets.append(subset)
    summary = table.summary.model_copy(update={"subsets": subsets})
    return replace(table, subset=column, summary=summary)


_CONVERTERS: dict[str, _ColumnConverter] = {
    "stratum": _add_stratum_column,
    "su": _add_su_column,
    "subset": _add_subset_column,
}
