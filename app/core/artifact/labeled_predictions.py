"""Predictions for labelled samples, stored as arrays and indexed by sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, overload

import numpy as np

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.data.validation import validate_array, validate_array_layout
from widefold.schemas.metrics import SamplePrediction


@dataclass(frozen=True, eq=False)
class LabeledPredictions(Sequence[SamplePrediction]):
    ids: Annotated[list[str], StoredAs("ids")]
    groups: Annotated[list[str] | None, StoredAs("groups")]
    classes: Annotated[list[str], StoredAs("classes")]
    labels: Annotated[Int32Array, StoredAs("labels")]
    probabilities: Annotated[Float32Array, StoredAs("probabilities")]  # samples x classes
    misclassified: Annotated[Float64Array, StoredAs("misclassified")]
    folds: Annotated[Int32Array, StoredAs("folds")]  # samples x repeats
    # Set if a threshold decides the class, instead of the largest probability.
    predictions: Annotated[Int32Array | None, StoredAs("predictions")] = None

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> SamplePrediction: ...

    @overload
    def __getitem__(self, index: slice) -> list[SamplePrediction]: ...

    def __getitem__(self, index: int | slice) -> SamplePrediction | list[SamplePrediction]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        predicted = (
            self.probabilities[index].argmax()
            if self.predictions is None
            else self.predictions[index]
        )
        return SamplePrediction(
            id=self.ids[index],
            group=None if self.groups is None else self.groups[index],
            label=self.classes[self.labels[index]],
            predicted=self.classes[predicted],
            probabilities=self.probabilities[index].tolist(),
            misclassified=self.misclassified[index],
            folds=self.folds[index].tolist(),
        )

    def validate(self) -> None:
        """Raise ValueError unless every sample can be read."""
        n_samples, n_classes = len(self), len(self.classes)
        if not n_samples or (self.groups is not None and len(self.groups) != n_samples):
            raise ValueError("'held_out' must have at least one id, and one group per id if any.")
        for name, labels in (("labels", self.labels), ("predictions", self.predictions)):
            if labels is not None:
                validate_array(f"held_out.{name}", labels, np.int32, (n_samples,), 0, n_classes - 1)
        validate_array(
            "held_out.probabilities", self.probabilities, np.float32, (n_samples, n_classes), 0, 1
        )
        validate_array("held_out.misclassified", self.misclassified, np.float64, (n_samples,), 0, 1)
        validate_array_layout("held_out.folds", self.folds, np.int32, (n_samples, None))
