"""The mapping from input columns and prepared columns to rows of the feature table."""

from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float64Array, IndexArray, Int32Array

Scalar = TypeVar("Scalar", bound=np.generic)


@dataclass(frozen=True)
class FeatureTableLayout:
    """The table has one row per input column, in rank order.

    A nominal column has one prepared column per level, and its row describes the most informative
    one. A constant column has no prepared column.
    """

    input_column_rows: Int32Array  # the table row of each input column
    prepared_column_rows: Int32Array  # the table row of each prepared column
    described_columns: IndexArray  # one prepared column for each input column that is not constant

    @classmethod
    def from_ranking(
        cls, ranked_columns: IndexArray, source: Int32Array, informativeness: Float64Array
    ) -> Self:
        """Create the layout. `source` and `informativeness` have one entry per prepared column."""
        input_column_rows = ranked_columns.argsort().astype(np.int32)
        order = np.argsort(-informativeness, kind="stable")
        _, first_indices = np.unique(source[order], return_index=True)
        return cls(input_column_rows, input_column_rows[source], order[first_indices])

    @property
    def nonconstant_rows(self) -> Int32Array:
        """The table row of each of `described_columns`."""
        return self.prepared_column_rows[self.described_columns]

    def build_column(
        self, values: NDArray[np.generic], fill_value: float, dtype: type[Scalar]
    ) -> NDArray[Scalar]:
        """Convert one value per prepared column to one per row; constant rows get `fill_value`."""
        column = np.full(len(self.input_column_rows), fill_value, dtype)
        column[self.nonconstant_rows] = values[self.described_columns]
        return column
