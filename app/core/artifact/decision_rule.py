"""The rule that converts probabilities to a class: the largest one, or a threshold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.core.data.types import Float32Array, IndexArray
from widefold.schemas.models import ModelCard


@dataclass(frozen=True)
class DecisionRule:
    """Without `positive_label`, the most probable class is predicted."""

    positive_label: int | None = None
    threshold: float = 0.5

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        point = card.operating_point
        if point is None:
            return cls()
        return cls(card.classes.index(point.positive_class), point.threshold)

    def predict_labels(self, probabilities: Float32Array) -> IndexArray:
        """Predict the positive class at or above `threshold`, else the most probable other one."""
        if self.positive_label is None:
            return np.asarray(probabilities.argmax(axis=-1))
        scores = probabilities.astype(np.float64)
        is_positive = scores[..., self.positive_label] >= self.threshold
        scores[..., self.positive_label] = np.where(is_positive, np.inf, -np.inf)
        return np.asarray(scores.argmax(axis=-1))
