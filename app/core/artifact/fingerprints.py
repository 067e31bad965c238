"""A few values of each training sample, by which an external cohort's copies are recognized."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, IndexArray, Matrix, Samples, to_dense
from app.core.data.validation import validate_array_layout
from app.core.numeric.splits import space_indices

MAX_COLUMNS = 256
MAX_CELLS = 2**22
_MAX_SAMPLED_CELLS = 2**21
_MIN_SAMPLED_ROWS = 32
_MAX_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Fingerprints:
    names: Annotated[list[str], StoredAs("names")]  # numeric columns of the training dataset
    values: Annotated[Float32Array, StoredAs("values")]  # training rows x names, as uploaded

    @classmethod
    def fit(cls, samples: Samples, rows: IndexArray, panel: IndexArray | None) -> Self:
        """Store `rows`. Up to half of the columns are from `panel`, which every cohort has."""
        count = min(MAX_COLUMNS, MAX_CELLS // len(rows))
        variability = _compute_variability(samples.values, rows)
        variability[list(samples.columns.levels)] = 0
        columns = np.empty(0, np.intp)
        if panel is not None:
            columns = panel[_select_columns(variability[panel], count // 2)]
            variability[columns] = 0
        columns = np.union1d(columns, _select_columns(variability, count - len(columns)))
        values = np.ascontiguousarray(to_dense(samples.values[:, columns][rows]), np.float32)
        return cls([samples.columns.names[column] for column in columns], values)

    def validate(self, n_samples: int) -> None:
        if not len(self.names) == len(set(self.names)) <= MAX_COLUMNS:
            raise ValueError(
                f"'fingerprints.names' must hold at most {MAX_COLUMNS} distinct names."
            )
        shape = (n_samples, len(self.names))
        validate_array_layout("fingerprints.values", self.values, np.float32, shape)
        if np.isinf(self.values).any():
            raise ValueError("Array 'fingerprints.values' has an infinite value.")


@np.errstate(over="ignore")
def _compute_variability(values: Matrix, rows: IndexArray) -> IndexArray:
    """Count, per column, the consecutive sampled rows that have two different, observed values."""
    row_count = np.clip(_MAX_SAMPLED_CELLS // values.shape[1], _MIN_SAMPLED_ROWS, _MAX_SAMPLED_ROWS)
    sampled = values[rows[space_indices(len(rows), row_count)]]
    differences: Any = sampled[1:] - sampled[:-1]  # dense or sparse
    return np.asarray((abs(differences) > 0).sum(axis=0), np.intp)


def _select_columns(variability: IndexArray, count: int) -> IndexArray:
    """Return at most `count` evenly spaced columns, of the `2 * count` most variable and ties."""
    min_variability = np.sort(variability)[-2 * count :][0]
    eligible = np.flatnonzero(variability >= max(1, min_variability))
    return eligible[space_indices(len(eligible), count)]
