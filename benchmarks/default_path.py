"""Runs widefold on benchmark datasets with the calls that a job and the predict route make."""

from dataclasses import dataclass

import numpy as np

from app.core.artifact.model import Model
from app.core.data.types import Columns, Samples
from app.core.numeric.splits import Fold
from app.core.training.fitting import compute_held_out_votes
from app.core.training.labeled_rows import LabeledRows
from app.core.training.pipeline import train_model
from app.core.training.plan import Plan
from benchmarks.datasets import DenseDataset

CONFIDENT_PROBABILITY = 0.9


@dataclass(frozen=True)
class Predictions:
    classes: np.ndarray  # sorted
    probabilities: np.ndarray  # samples x classes; NaN for a rejected sample
    is_shifted: np.ndarray

    @property
    def is_rejected(self) -> np.ndarray:
        return np.isnan(self.probabilities[:, 0])

    @property
    def is_confident(self) -> np.ndarray:
        return np.asarray(self.probabilities.max(axis=1) >= CONFIDENT_PROBABILITY)

    @property
    def labels(self) -> np.ndarray:
        """The most probable classes, which are arbitrary where `is_rejected`."""
        return np.asarray(self.classes[self.probabilities.argmax(axis=1)])

    def compute_row_accuracies(self, true_labels: np.ndarray) -> np.ndarray:
        """Return 1 or 0 per row. A rejected row has the expected accuracy of a random guess."""
        return np.where(self.is_rejected, 1 / len(self.classes), self.labels == true_labels)


def to_samples(dataset: DenseDataset, *, with_labels: bool = True) -> Samples:
    n_rows, n_features = dataset.values.shape
    names = dataset.feature_names or [f"feature{index}" for index in range(n_features)]
    ids = [f"sample{row}" for row in range(n_rows)] if dataset.ids is None else dataset.ids.tolist()
    return Samples(
        dataset.values,
        Columns(names),
        ids,
        labels=dataset.labels.tolist() if with_labels else None,
        groups=None if dataset.groups is None else dataset.groups.tolist(),
    )


def run_training_job(dataset: DenseDataset, plan: Plan) -> Model:
    return train_model(to_samples(dataset), plan, n_jobs=1)


def predict_dataset(model: Model, dataset: DenseDataset) -> Predictions:
    result = model.predict_samples(to_samples(dataset, with_labels=False))
    is_shifted = np.array(result.statuses) == "shifted"
    return Predictions(np.array(result.classes), result.probabilities, is_shifted)


def to_labeled_rows(dataset: DenseDataset) -> LabeledRows:
    """Return all rows, labeled with indices into the sorted classes."""
    classes, codes = np.unique(dataset.labels, return_inverse=True)
    return LabeledRows(
        values=dataset.values,
        nominal_columns=[],  # like the peers, widefold receives level codes as numbers
        row_indices=np.arange(len(codes)),
        labels=codes.astype(np.int32),
        groups=None if dataset.groups is None else np.unique_inverse(dataset.groups)[1],
        n_classes=len(classes),
    )


def predict_fold(plan: Plan, dataset: DenseDataset, fold: Fold) -> np.ndarray:
    """Return the test rows' labels as a job's cross-validation predicts them.

    The job's calibration is skipped, as it does not change the predicted class.
    """
    votes = compute_held_out_votes(plan, to_labeled_rows(dataset), fold, 1)
    return np.asarray(np.unique(dataset.labels)[votes.argmax(axis=1)])
