"""The stored checks of a model."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from app.core.checks.coverage import CoverageCheck
from app.core.checks.distance import ClassDistance
from app.core.checks.profile import ProfileCheck
from app.core.checks.rank_model import RankDiscriminant
from app.core.checks.scale import ScaleCheck
from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array
from app.core.data.validation import validate_array

CONFIDENT_PROBABILITY = 0.9


@dataclass(frozen=True)
class SampleChecks:
    coverage: Annotated[CoverageCheck, StoredAs("coverage")]
    scale: Annotated[ScaleCheck, StoredAs("scale")]
    profile: Annotated[ProfileCheck, StoredAs("profile")]
    distance: Annotated[ClassDistance, StoredAs("distance")]
    max_distance: Annotated[float, StoredAs("max_distance")]
    # Per class: the lead in votes over the runner-up that a confident prediction needs
    min_margins: Annotated[Float32Array, StoredAs("min_margins")]
    # Replaces the predictor as a sample's distance grows. It takes the ranks of `profile`.
    discriminant: Annotated[RankDiscriminant | None, StoredAs("discriminant")]
    discriminant_weight: Annotated[float, StoredAs("discriminant_weight")]

    def validate(self, n_columns: int, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless safe on `n_columns` input and `n_features` prepared columns."""
        self.scale.validate(n_columns)
        self.profile.validate(n_columns)
        self.distance.validate(n_features)
        validate_array("checks.min_margins", self.min_margins, np.float32, (n_classes,), 0, 1)
        if self.discriminant:
            self.discriminant.validate(len(self.profile.columns), n_classes)
        if self.max_distance <= 0 or not 0 <= self.discriminant_weight <= 1:
            raise ValueError("'checks.max_distance' or 'discriminant_weight' is out of range.")
