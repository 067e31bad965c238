"""Detects samples on another scale than the training samples, and lists possible corrections."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.data.stored_keys import StoredAs
from app.core.data.types import (
    Float32Array,
    Float64Array,
    IndexArray,
    Int32Array,
    Matrix,
)
from app.core.data.validation import validate_array
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.scale_statistics import (
    LOG_RATIO,
    NEGATIVE_FRACTION,
    STATISTIC_COUNT,
    compute_scale_statistics,
    sum_squared_z_scores,
)
from app.core.numeric.splits import space_indices

_MAX_COLUMNS = 128
_MAX_CHANCE_ZEROS = 0.01  # the fraction of rounded values that may be 0 by chance
_MIN_MAGNITUDE = 1e-30
_MAX_VALUE = 1e37
# Added to each ratio, so that one value near zero does not dominate the mean of the logarithms.
_RATIO_OFFSET = 2.0**-7
# For each of the four statistics: its minimum standard deviation, and how far a correction may
# leave it from the training mean, since the row may also be from another platform.
_MIN_STDS = np.array([0.02, 0.04, 0.02, 0.08])
_CORRECTION_MARGINS = np.array([np.inf, 0.7, 0.15, np.inf])
# A row's cost is the sum of its squared z-scores. Each part of a correction adds a penalty.
MIN_OUTLIER_COST = 16.0
_CURVE_PENALTY = 4
_EXACT_GAIN_PENALTY = 4
_FREE_GAIN_PENALTY = 7
_MIN_CHANGE_RATIO = 1.35
_MIN_CHANGED_FRACTION = 0.3

_LOG_BASES = {"2": 2, "e": math.e, "10": 10}


def _compute_power_minus_one(base: float, values: Float64Array) -> Float64Array:
    return np.asarray(np.copysign(np.power(base, abs(values)) - 1, values))


_Curve: TypeAlias = Callable[[Float64Array], Float64Array]
# These map 0 to 0. No other curve can have produced a row with zeros.
_OFFSET_CURVES: dict[str, _Curve] = {
    "x": lambda x: x,
    "log2(1 + x)": lambda x: np.copysign(np.log2(1 + abs(x)), x),
    **{f"{name}^x - 1": partial(_compute_power_minus_one, b) for name, b in _LOG_BASES.items()},
}
_CURVES: dict[str, _Curve] = {
    **_OFFSET_CURVES,
    "log2(x)": lambda x: np.log2(x, out=np.zeros_like(x), where=x > 0),
    **{f"{name}^x": partial(np.power, base) for name, base in _LOG_BASES.items()},
}
# The gains that convert between log bases or decimal units
_BASE_GAINS = np.array([math.log(a, b) for a in _LOG_BASES.values() for b in _LOG_BASES.values()])
_EXACT_GAINS = np.append(_BASE_GAINS, 10.0 ** np.array([-9, -6, -3, -2, -1, 1, 2, 3, 6, 9]))


@dataclass(frozen=True)
class ScaleCorrection:
    """Replaces each numeric value x by gain * curve(x)."""

    curve: Annotated[str, StoredAs("curve")] = "x"
    gain: Annotated[float, StoredAs("gain")] = 1.0

    @property
    def formula(self) -> str:
        return self.curve if self.gain == 1 else f"{self.gain:.3g} * ({self.curve})"

    def apply(self, rows: Float32Array, nominal_columns: list[int]) -> Float32Array:
        with np.errstate(over="ignore"):
            converted = self.gain * _CURVES[self.curve](rows.astype(np.float64))
        converted[:, nominal_columns] = rows[:, nominal_columns]
        return np.where(
            np.isnan(rows), rows, converted.clip(-_MAX_VALUE, _MAX_VALUE).astype(np.float32)
        )

    def validate(self) -> None:
        if self.curve not in _CURVES or self.gain <= 0:
            raise ValueError(
                "'site.correction' has an unknown curve or a gain that is not above 0."
            )


@dataclass(frozen=True)
class ScaleCheck:
    """The distribution of the training rows' `compute_scale_statistics`, on a few columns."""

    columns: Annotated[Int32Array, StoredAs("columns")]  # numeric, and rarely zero
    # The geometric mean of each column's non-zero absolute values
    magnitudes: Annotated[Float32Array, StoredAs("magnitudes")]
    means: Annotated[Float64Array, StoredAs("means")]
    stds: Annotated[Float64Array, StoredAs("stds")]
    max_cost: Annotated[float, StoredAs("max_cost")]

    @classmethod
    def fit(cls, values: Matrix, nominal: list[int]) -> Self:
        nonzero_counts = _count_nonzero_values(values)
        nonzero_counts[nominal] = 0
        min_count = max(1, 0.8 * np.sort(nonzero_counts)[-_MAX_COLUMNS:][0])
        candidates = np.flatnonzero(nonzero_counts >= min_count)
        columns = candidates[space_indices(len(candidates), _MAX_COLUMNS)].astype(np.int32)
        cells = take_dense_columns(values, columns)
        logs = np.log2(abs(cells), out=np.zeros(cells.shape), where=abs(cells) > 0)
        magnitudes = np.exp2(logs.sum(axis=0) / nonzero_counts[columns])
        magnitudes32 = magnitudes.clip(_MIN_MAGNITUDE, _MAX_VALUE).astype(np.float32)
        statistics = compute_scale_statistics(cells, magnitudes32, _RATIO_OFFSET)
        statistics = statistics[~np.isnan(statistics[:, LOG_RATIO])]
        if not len(statistics):
            return cls(columns[:0], magnitudes32[:0], 0 * _MIN_STDS, _MIN_STDS, MIN_OUTLIER_COST)
        means, stds = statistics.mean(axis=0), np.hypot(statistics.std(axis=0), _MIN_STDS)
        costs = sum_squared_z_scores(statistics, means, stds)
        # The limit is higher for skewed data, and for a few rows, whose spread is uncertain.
        max_cost = max(MIN_OUTLIER_COST, 2 * np.quantile(costs, 0.99)) * (1 + 10 / len(costs))
        return cls(columns, magnitudes32, means, stds, float(max_cost))

    def find_outliers(self, values: Matrix) -> NDArray[np.bool_]:
        cells = take_dense_columns(values, self.columns)
        statistics = compute_scale_statistics(cells, self.magnitudes, _RATIO_OFFSET)
        return sum_squared_z_scores(statistics, self.means, self.stds) > self.max_cost

    def list_corrections(self, rows: Float32Array) -> list[ScaleCorrection]:
        """Return the corrections that fit `rows` together, the most probable first.

        An exact gain is preferred to one that gives typical magnitudes, because it preserves how
        far a sample is from typical.
        """
        cells = take_dense_columns(rows, self.columns)
        has_zeros = np.mean(rows == 0) > _MAX_CHANCE_ZEROS
        costs = {}
        for curve in _OFFSET_CURVES if has_zeros else _CURVES:
            converted = ScaleCorrection(curve).apply(cells, [])
            statistics = compute_scale_statistics(converted, self.magnitudes, 0.0)
            statistics = statistics[~np.isnan(statistics[:, LOG_RATIO])]
            if not len(statistics) or (abs(converted) >= _MAX_VALUE / 2).any():
                continue
            deviations = statistics.mean(axis=0) - self.means
            if has_zeros:  # negative intensities are often set to 0 before taking logs
                deviations[NEGATIVE_FRACTION] = max(0, deviations[NEGATIVE_FRACTION])
            if (abs(deviations) <= 3 * self.stds + _CORRECTION_MARGINS).all():
                gain, gain_cost = self._select_gain(statistics[:, LOG_RATIO].mean(), curve)
                shape_cost = np.square(np.delete(deviations / self.stds, LOG_RATIO)).sum()
                curve_cost = 0 if curve == "x" else _CURVE_PENALTY
                is_material = _is_material_change(cells, converted * np.float64(gain))
                correction = ScaleCorrection(curve, gain)
                if is_material or curve == "x":
                    key = correction if is_material else ScaleCorrection()
                    costs[key] = gain_cost + shape_cost + curve_cost
        return sorted(costs, key=costs.__getitem__)

    def validate(self, n_columns: int) -> None:
        """Raise ValueError unless the arrays are safe to use on `n_columns` input columns."""
        shape = validate_array("scale.columns", self.columns, np.int32, (None,), 0, n_columns - 1)
        # Halved, because rounding to float32 can move a magnitude just below the minimum.
        validate_array("scale.magnitudes", self.magnitudes, np.float32, shape, _MIN_MAGNITUDE / 2)
        validate_array("scale.means", self.means, np.float64, (STATISTIC_COUNT,), -1e3, 1e3)
        validate_array("scale.stds", self.stds, np.float64, (STATISTIC_COUNT,), 1e-3, 1e3)

    def _select_gain(self, log_ratio: float, curve: str) -> tuple[float, float]:
        """Return the most probable gain for a row with `log_ratio` after `curve`, and its cost."""
        is_log = curve.startswith("log")  # a logarithm has a base, but no unit
        gains = _BASE_GAINS if is_log else _EXACT_GAINS
        costs = np.square((log_ratio + np.log2(gains)) / self.stds[LOG_RATIO])
        costs += np.where(gains == 1, 0, _EXACT_GAIN_PENALTY)
        if is_log or costs.min() <= _FREE_GAIN_PENALTY:
            return float(gains[costs.argmin()]), costs.min()
        return float(2**-log_ratio), _FREE_GAIN_PENALTY


def _is_material_change(cells: Float32Array, converted: Float64Array) -> bool:
    """Another scale changes many values clearly. A few odd values or a small drift do not."""
    is_nonzero = abs(cells) > 0
    ratios = converted[is_nonzero] / cells[is_nonzero]
    is_changed = (ratios > _MIN_CHANGE_RATIO) | (ratios < 1 / _MIN_CHANGE_RATIO)
    return bool(is_changed.mean() >= _MIN_CHANGED_FRACTION)


def _count_nonzero_values(values: Matrix) -> IndexArray:
    """Count the values of each column that are neither 0 nor NaN."""
    if isinstance(values, np.ndarray):
        return np.asarray(((values > 0) | (values < 0)).sum(axis=0))
    return np.bincount(values.indices[abs(values.data) > 0], minlength=values.shape[1])
