"""The interface of a fitted method. Serving imports it without scikit-learn."""

from typing import Protocol, Self, runtime_checkable

from app.core.data.types import Float32Array, Float64Array, Matrix


class Predictor(Protocol):
    """A fitted method: a frozen dataclass of arrays and scalars, each with a `StoredAs` key."""

    @classmethod
    def create_minimal(cls) -> Self:
        """Return the smallest valid instance, on one feature, to warm up the kernels."""

    def predict_votes(self, prepared: Matrix) -> Float32Array:
        """Return each class's vote fraction, bit-identical for a row alone or in a batch."""

    def validate(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless the arrays are safe for kernels, which check no bounds."""


@runtime_checkable
class AttributingPredictor(Protocol):
    """Optional. The default probes `predict_votes`, which suits sparse linear models."""

    def attribute_votes(self, endpoints: Float32Array, class_weights: Float64Array) -> Float64Array:
        """Divide the change of `class_weights @ votes` between two rows among the columns."""
