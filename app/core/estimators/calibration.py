"""Converts votes to probabilities without changing the predicted class."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.data.validation import validate_array
from app.core.numeric.jit import kernel

MIN_CALIBRATION_ROWS = 10
# Fitting uses a subsample of at most this many votes, but of no fewer than this many rows.
_MAX_SAMPLED_VOTES = 20_000
_MIN_SAMPLED_ROWS = 200
_FLOOR_GRID = (0.001, 0.01, 0.1, 0.5)
_POWER_GRID = np.geomspace(0.1, 50, 40)


@dataclass(frozen=True)
class Calibration:
    """The probability of a class is proportional to (vote + floor) ** power."""

    floor: Annotated[float, StoredAs("floor")] = 0.003
    power: Annotated[float, StoredAs("power")] = 1.0

    @classmethod
    def fit(cls, votes: Float32Array, labels: Int32Array, balanced: bool = False) -> Self:
        """Select the grid point with the lowest log loss on held-out `votes`.

        If `balanced`, every class has the same total weight, as it had in the estimator's fit.
        """
        if len(labels) < MIN_CALIBRATION_ROWS:
            return cls()
        n_classes = votes.shape[1]
        row_count = min(len(labels), max(_MIN_SAMPLED_ROWS, _MAX_SAMPLED_VOTES // n_classes))
        rows = np.linspace(0, len(labels) - 1, row_count).astype(int)
        targets = smooth_labels(labels[rows], n_classes, row_count)
        if balanced:
            targets /= np.bincount(labels[rows])[labels[rows], None]
        logits = np.log(votes[rows] + np.reshape(_FLOOR_GRID, (-1, 1, 1)))
        logits -= logits.max(axis=2, keepdims=True)
        # The layout classes x floors x rows makes a sum over classes add contiguous arrays.
        logits = logits.transpose(2, 0, 1).astype(np.float32, order="C")
        target_logits = np.einsum("cfr,rc->f", logits, targets)
        row_weights = targets.sum(axis=1)
        log_likelihoods = [
            power * target_logits - np.log(np.exp(power * logits).sum(axis=0)) @ row_weights
            for power in _POWER_GRID.tolist()
        ]
        power_index, floor_index = divmod(int(np.argmax(log_likelihoods)), len(_FLOOR_GRID))
        return cls(_FLOOR_GRID[floor_index], float(_POWER_GRID[power_index]))

    def apply(self, votes: Float32Array) -> Float32Array:
        """Return the probabilities for `votes`, of shape (n_rows, n_classes)."""
        return _compute_probabilities(np.ascontiguousarray(votes), self.floor, self.power)

    def validate(self) -> None:
        """Raise ValueError if `floor` or `power` is out of range."""
        floor = np.array(self.floor, np.float64)
        power = np.array(self.power, np.float64)
        validate_array("calibration.floor", floor, np.float64, (), 1e-6, 1)
        validate_array("calibration.power", power, np.float64, (), 0.01, 100)


def smooth_labels(labels: Int32Array, n_classes: int, n_units: int) -> Float64Array:
    """Return one-hot targets with Platt's smoothing.

    The true class gets (n_units + 1) / (n_units + 2), so that a few correct predictions do not
    yield a probability of 1.
    """
    smoothing = 1 / (n_units + 2)
    is_true_class = labels[:, None] == np.arange(n_classes)
    return np.where(is_true_class, 1 - smoothing, smoothing / (n_classes - 1))


@kernel()
def _compute_probabilities(votes: Float32Array, floor: float, power: float) -> Float32Array:
    n_rows, n_classes = votes.shape
    probabilities = np.empty((n_rows, n_classes), np.float32)
    weights = np.empty(n_classes)
    for row in range(n_rows):
        max_vote = 0.0
        for label in range(n_classes):
            max_vote = max(max_vote, votes[row, label])
        total = 0.0
        for label in range(n_classes):
            weights[label] = ((max(0.0, votes[row, label]) + floor) / (max_vote + floor)) ** power
            total += weights[label]
        for label in range(n_classes):
            # The margin keeps rounding to float32 from tying a smaller vote with the largest one.
            margin = 2e-7 if votes[row, label] < max_vote else 0.0
            probabilities[row, label] = min(weights[label], 1 - margin) / total
    return probabilities
