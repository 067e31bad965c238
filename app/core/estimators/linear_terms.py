"""The interface of a fitted method that can be written as an equation."""

from typing import NamedTuple, Protocol, runtime_checkable

from app.core.data.types import Float32Array, Int32Array


class LinearTerms(NamedTuple):
    """The votes are softmax(prepared[:, columns] @ coefficients.T + intercepts)."""

    columns: Int32Array  # distinct prepared columns, without tail compression
    coefficients: Float32Array  # (n_classes, len(columns))
    intercepts: Float32Array  # (n_classes,)


@runtime_checkable
class LinearPredictor(Protocol):
    """A `Predictor` whose votes are its probabilities: see `absorb_calibration`."""

    def get_linear_terms(self) -> LinearTerms:
        """Return the terms that determine the votes."""
