"""The baselines that ignore the measurements: the majority class and the batch."""

import numpy as np
from numpy.typing import ArrayLike

from app.core.data.types import Float64Array
from app.core.evaluation.scores import GroundTruth, compute_scores
from widefold.schemas.scores import Scores


def compute_majority_scores(ground_truth: GroundTruth, train_class_counts: ArrayLike) -> Scores:
    """Score the constant prediction of the largest class in `train_class_counts`.

    All folds use the same class, because per-fold majorities would bias the score downward.
    """
    counts = np.asarray(train_class_counts, np.float32)
    scores = np.broadcast_to(counts, (1, len(ground_truth.ids), len(counts)))
    return compute_scores(ground_truth, scores)


def compute_batch_scores(ground_truth: GroundTruth) -> Scores | None:
    """Score the best prediction from the batch alone; return None if there are no batches.

    It is at the chance level, unless a batch with several classes lacks another class.
    """
    batches = ground_truth.batches
    if batches is None:
        return None

    def score_best_classes(weights: Float64Array) -> Scores:
        table = np.zeros((batches.max() + 1, len(ground_truth.classes)))
        np.add.at(table, (batches, ground_truth.labels), weights)
        fractions = table / table.sum(axis=1, keepdims=True).clip(1e-300)
        return compute_scores(ground_truth, fractions.round(6).astype(np.float32)[None, batches])

    accuracy = score_best_classes(ground_truth.weights).accuracy
    return score_best_classes(ground_truth.balanced_weights).model_copy(
        update={"accuracy": accuracy}
    )
