"""Checks that a sample has enough values, and that they vary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from app.core.checks import reasons
from app.core.checks.reasons import Finding
from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Matrix, find_absent_cells
from app.core.numeric.comparisons import are_rows_regular

MIN_COLUMNS = 8  # in fewer columns, equal values can be a coincidence
_MAX_CONSTANT_FRACTION = 0.01  # of the training rows; with more, a constant row is valid
_MAX_ABSENT_RELIANCE = 0.25


@dataclass(frozen=True)
class CoverageCheck:
    """Limits on the fraction of columns, and of the model's reliance, that a row has values for."""

    min_column_fraction: Annotated[float, StoredAs("min_column_fraction")]  # else rejected
    min_reliance: Annotated[float, StoredAs("min_reliance")]  # else rejected
    expected_reliance: Annotated[float, StoredAs("expected_reliance")]  # else shifted
    # Else shifted. Missing cells can be usual in training, but ABSENT cells never occur there.
    max_absent_reliance: Annotated[float, StoredAs("max_absent_reliance")]
    rejects_constant_rows: Annotated[bool, StoredAs("rejects_constant_rows")]

    @classmethod
    def fit(cls, values: Matrix, reliance: Float64Array, nominal: list[int]) -> Self:
        """Set each limit below both the typical and the least complete training row."""
        column_fractions, reliances = _compute_observed_fractions(values, reliance)
        is_constant = _find_constant_rows(values, nominal)

        def compute_limit(fractions: Float64Array, of_median: float, of_minimum: float) -> float:
            return float(
                min(
                    of_median * np.median(fractions),
                    of_minimum * np.quantile(fractions, 0.005, method="lower"),
                )
            )

        return cls(
            min_column_fraction=compute_limit(column_fractions, 0.1, 0.5),
            min_reliance=compute_limit(reliances, 0.25, 0.5),
            expected_reliance=compute_limit(reliances, 0.75, 0.9),
            max_absent_reliance=_MAX_ABSENT_RELIANCE,
            rejects_constant_rows=bool(
                values.shape[1] - len(nominal) >= MIN_COLUMNS
                and is_constant.mean() <= _MAX_CONSTANT_FRACTION
            ),
        )

    def check_rows(
        self, values: Matrix, reliance: Float64Array, nominal: list[int]
    ) -> dict[int, Finding]:
        """Return the finding of each row that fails a limit."""
        findings: dict[int, Finding] = {}
        if not nominal and are_rows_regular(values):
            return findings
        column_fractions, reliances = _compute_observed_fractions(values, reliance)
        is_rejected = (
            (column_fractions == 0)
            | (column_fractions < self.min_column_fraction)
            | (reliances < self.min_reliance)
        )
        is_shifted = reliances < self.expected_reliance
        if (1 - reliances > self.max_absent_reliance).any():
            _, measured_reliances = _compute_observed_fractions(values, reliance, find_absent_cells)
            is_shifted |= 1 - measured_reliances > self.max_absent_reliance
        for row in np.flatnonzero(is_rejected | is_shifted).tolist():
            findings[row] = reasons.describe_missing_values(
                is_rejected[row], 1 - column_fractions[row], 1 - reliances[row]
            )
        if self.rejects_constant_rows:
            constant_rows = np.flatnonzero(_find_constant_rows(values, nominal) & ~is_rejected)
            findings |= dict.fromkeys(constant_rows.tolist(), reasons.NO_SIGNAL)
        return findings


def _compute_observed_fractions(
    values: Matrix,
    reliance: Float64Array,
    find_missing_cells: Callable[[Float32Array], NDArray[np.bool_]] = np.isnan,
) -> tuple[Float64Array, Float64Array]:
    n_rows, n_columns = values.shape
    if isinstance(values, np.ndarray):
        rows, columns = np.divmod(np.flatnonzero(find_missing_cells(values)), n_columns)
    else:
        indices = np.flatnonzero(find_missing_cells(values.data))
        rows, columns = values.indptr.searchsorted(indices, "right") - 1, values.indices[indices]
    missing_reliances = np.bincount(rows, reliance[columns], n_rows)
    return 1 - np.bincount(rows, minlength=n_rows) / n_columns, (1 - missing_reliances).clip(0)


def _find_constant_rows(values: Matrix, nominal: list[int]) -> NDArray[np.bool_]:
    """Return whether all numeric values of each row that are not missing are equal."""
    if 0 < len(nominal) < values.shape[1]:
        values = values[:, np.setdiff1d(np.arange(values.shape[1]), nominal)]
    if isinstance(values, np.ndarray):
        return np.asarray(np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1))
    return np.asarray(values.nanmin(axis=1).toarray() == values.nanmax(axis=1).toarray()).ravel()
