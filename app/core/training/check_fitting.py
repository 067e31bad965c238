"""Fits a model's sample checks. Every limit comes from rows that the checked fit has not seen."""

import numpy as np

from app.core.checks.coverage import CoverageCheck
from app.core.checks.distance import ClassDistance, select_informative_columns
from app.core.checks.profile import ProfileCheck
from app.core.checks.rank_model import RankDiscriminant
from app.core.checks.sample_checks import CONFIDENT_PROBABILITY, SampleChecks
from app.core.checks.scale import ScaleCheck
from app.core.data.types import (
    Float32Array,
    Float64Array,
    IndexArray,
    Int32Array,
    Matrix,
    to_dense,
)
from app.core.estimators.calibration import Calibration
from app.core.evaluation.scores import compute_balanced_accuracy
from app.core.numeric.comparisons import compute_margins
from app.core.numeric.levels import number_within_levels
from app.core.numeric.ranks import compute_row_ranks
from app.core.numeric.splits import Fold, sample_stratified_rows, space_indices, split_folds
from app.core.preprocessing.preprocessor import Preprocessor
from app.core.training.class_comparison import average_rows
from app.core.training.fitting import FittedClassifier
from app.core.training.labeled_rows import LabeledRows

_MAX_ROWS = 400
_MIN_ROWS_PER_CLASS = 4
_FOLD_COUNT = 4
_RANKED_COLUMNS = 1024  # this many informative ones, and as many others
_MIN_DISCRIMINANT_COLUMNS = 50
_DISTANCE_QUANTILE = 0.97
_MIN_DISTANCE_LIMIT = 0.05
_MARGIN_FRACTION = 0.8  # of the class's median
_MAX_LOW_MARGIN_FRACTION = 0.08  # of the held-out rows
_MARGIN_PRIOR_ROWS = 3  # the weight of the median of all classes


def fit_sample_checks(
    fitted: FittedClassifier, raw_values: Matrix, votes: Float32Array, calibration: Calibration
) -> tuple[SampleChecks, Float32Array]:
    """Return the checks, and the class means of the prepared columns.

    `raw_values` are the training rows as uploaded, and `votes` are from cross-validation.
    """
    data, preprocessor = fitted.train, fitted.classifier.preprocessor_
    reliance = fitted.classifier.feature_importances_
    rows = _sample_rows(data)
    sample = data.select_rows(rows)
    labels = sample.labels
    folds = split_folds(labels, sample.groups, _FOLD_COUNT, 0)
    prepared = sample.to_prepared_matrix(preprocessor)
    held_out_distances = [
        ClassDistance.fit(prepared[train], labels[train]).compute_distances(prepared[test])
        for train, test in folds
    ]
    distance = ClassDistance.fit(prepared, labels)
    distances = np.concatenate(held_out_distances or [distance.compute_distances(prepared)])
    columns = _select_ranked_columns(sample, prepared, preprocessor)
    class_means = to_dense(average_rows(prepared, labels))
    del prepared
    ranks = compute_row_ranks(to_dense(sample.select_columns(columns.astype(np.intp)).values))
    weight = _compute_discriminant_weight(ranks, labels, folds, votes[rows])
    checks = SampleChecks(
        coverage=CoverageCheck.fit(raw_values, reliance, data.nominal_columns),
        scale=ScaleCheck.fit(raw_values[rows], data.nominal_columns),
        profile=ProfileCheck.fit(columns, ranks, folds),
        distance=distance,
        max_distance=compute_distance_limit(distances),
        min_margins=_compute_min_margins(votes, data.labels, calibration),
        discriminant=RankDiscriminant.fit(ranks, labels, data.n_classes) if weight else None,
        discriminant_weight=weight,
    )
    return checks, class_means


def _sample_rows(data: LabeledRows) -> IndexArray:
    """Sample in proportion to the classes, but take a few rows of even the rarest one."""
    order = np.argsort(data.labels, kind="stable")
    positions = number_within_levels(data.labels[order])
    first_rows = order[positions < _MIN_ROWS_PER_CLASS]
    return np.union1d(sample_stratified_rows(data.labels, _MAX_ROWS, 0), first_rows)


def _select_ranked_columns(
    data: LabeledRows, prepared: Matrix, preprocessor: Preprocessor
) -> Int32Array:
    informative = preprocessor.source[
        select_informative_columns(prepared, data.labels, _RANKED_COLUMNS)
    ]
    columns = np.union1d(informative, space_indices(data.n_columns, _RANKED_COLUMNS))
    return np.setdiff1d(columns, data.nominal_columns).astype(np.int32)


def compute_distance_limit(distances: Float64Array) -> float:
    """Return a high quantile, extended for a few rows, whose maximum is often exceeded."""
    limit = np.quantile(distances, _DISTANCE_QUANTILE) * (1 + 1 / len(distances))
    return max(float(limit), _MIN_DISTANCE_LIMIT)


def _compute_min_margins(
    votes: Float32Array, labels: Int32Array, calibration: Calibration
) -> Float32Array:
    """Return a fraction of each class's median margin, such that few held-out rows are below."""
    is_correct = votes.argmax(axis=1) == labels
    margins, correct_labels = compute_margins(votes)[is_correct], labels[is_correct]
    prior = np.median(margins) if len(margins) else 0
    medians = np.full(votes.shape[1], prior, np.float32)
    for label, count in zip(*np.unique(correct_labels, return_counts=True), strict=True):
        median = np.median(margins[correct_labels == label])
        medians[label] += (median - prior) * count / (count + _MARGIN_PRIOR_ROWS)
    relative_margins = compute_margins(votes) / medians[votes.argmax(axis=1)].clip(1e-6)
    is_confident = calibration.apply(votes).max(axis=1) >= CONFIDENT_PROBABILITY
    limits = np.where(is_confident, relative_margins.clip(max=_MARGIN_FRACTION), _MARGIN_FRACTION)
    fraction = np.quantile(limits, _MAX_LOW_MARGIN_FRACTION, method="lower")
    return np.asarray(0.999 * fraction * medians.clip(0, 1), np.float32)  # ties are not below


def _compute_discriminant_weight(
    ranks: Float32Array, labels: Int32Array, folds: list[Fold], votes: Float32Array
) -> float:
    """Return the discriminant's accuracy above chance, relative to the predictor's, squared."""
    if ranks.shape[1] < _MIN_DISCRIMINANT_COLUMNS or not folds:
        return 0.0
    n_classes = votes.shape[1]
    predictions = np.empty_like(labels)
    for train, test in folds:
        discriminant = RankDiscriminant.fit(ranks[train], labels[train], n_classes)
        predictions[test] = discriminant.compute_logits(ranks[test]).argmax(axis=1)
    skill, predictor_skill = (
        compute_balanced_accuracy(labels, predicted == labels) - 1 / n_classes
        for predicted in (predictions, votes.argmax(axis=1))
    )
    return float(np.clip(skill / max(predictor_skill, 1e-9), 0, 1) ** 2)
