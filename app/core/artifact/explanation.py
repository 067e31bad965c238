"""Divides the log-odds of a served label among the columns of a row."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from app.core.artifact.classification import SHIFTED_CONFIDENCE, RowClassifier
from app.core.checks.site import _MIN_PROBABILITY as MIN_SITE_PROBABILITY
from app.core.data.types import Columns, Float32Array, Float64Array, to_dense
from app.core.estimators.attribution import (
    attribute_votes,
    compute_secant_slopes,
    compute_softmax_slopes,
)

_MIN_PROBABILITY = 1e-7  # a float32 probability cannot be closer to 1


@dataclass(frozen=True, slots=True)
class FeatureContribution:
    name: str
    value: float | str | None  # as sent; the level of a nominal feature; None if missing
    contribution: float  # in log-odds; positive toward the explained label


def list_contributions(
    contributions: Float32Array, row: Float32Array, columns: Columns, count: int
) -> list[FeatureContribution]:
    """Return the `count` contributions with the largest magnitude, with their values in `row`."""
    indices = np.argsort(-abs(contributions), kind="stable")[:count].tolist()
    return [
        FeatureContribution(
            columns.names[index],
            _decode_cell(row[index], columns.levels.get(index)),
            _round_float32(contributions[index]),
        )
        for index in indices
    ]


@np.errstate(all="ignore")  # a forced row can overflow
def compute_contributions(
    classifier: RowClassifier, reference: Float32Array, row: Float32Array, label: int
) -> Float32Array:
    """Return each column's part of the change in the log-odds of `label`, from `reference`.

    `row` is aligned to the model's columns, and `reference` is a prepared row.
    """
    checked = classifier.classify_rows(row[None])
    converted = classifier.convert_row(row, checked.corrections.get(0))
    [prepared] = to_dense(classifier.prepare_rows(converted))
    # An imputed median is no evidence, so the reference has it too. A censored value is evidence.
    is_imputed = np.isnan(converted[0, classifier.preprocessor.source]) & (prepared == 0)
    endpoints = np.array([np.where(is_imputed, prepared, reference), prepared])
    probabilities = classifier.score_prepared_rows(endpoints).probabilities
    is_label = np.eye(1, probabilities.shape[1], label)[0]
    contributions = np.zeros(converted.shape[1])
    predictor_weight = 1.0
    if 0 in checked.relative_distances:
        distance, profile = checked.relative_distances[0], classifier.checks.profile
        ranks = profile.compute_ranks(converted)
        predictor_weight, discriminant_weight = classifier.compute_mixture_weights(distance)
        predictor_weight *= SHIFTED_CONFIDENCE
        contributions[profile.columns] = _attribute_discriminant(
            classifier, ranks[0], SHIFTED_CONFIDENCE * discriminant_weight * is_label
        )
        # The discriminant omits ranks that are NaN, so it gives the reference even odds.
        absent_ranks = np.full_like(ranks, np.nan)
        probabilities[0] = classifier.reduce_confidence(probabilities[0], absent_ranks, distance)
    attributions = _attribute_probabilities(classifier, endpoints, predictor_weight * is_label)
    contributions += np.bincount(classifier.preprocessor.source, attributions, len(contributions))
    contributions *= _compute_log_odds_slope(
        probabilities[0, label], checked.probabilities[0, label]
    )
    if classifier.site:
        contributions = contributions[classifier.site.is_measured]
    return np.nan_to_num(contributions.astype(np.float32))


def _attribute_probabilities(
    classifier: RowClassifier, endpoints: Float32Array, class_weights: Float64Array
) -> Float64Array:
    """Attribute `class_weights @ probabilities` through the site, calibration and predictor."""
    calibration, site = classifier.calibration, classifier.site
    differences = endpoints[1] - endpoints[0]
    votes = classifier.predictor.predict_votes(endpoints)
    attributions = np.zeros(len(differences))
    reliance = classifier.reliance
    if site:
        columns, residual_model = site.residual_columns, site.residual_model
        scores = calibration.apply(votes) + residual_model.compute_scores(endpoints[:, columns])
        floor = MIN_SITE_PROBABILITY / len(class_weights)
        class_weights = (1 - site.uniform_weight) * _compute_normalization_slopes(
            scores, floor, 1, class_weights
        )
        attributions[columns] = (class_weights @ residual_model.coefficients) * differences[columns]
        reliance = np.zeros(len(site.is_measured))
        reliance[site.is_measured] = classifier.reliance
    scores = votes.astype(np.float64) + calibration.floor
    vote_slopes = _compute_normalization_slopes(scores, 0, calibration.power, class_weights)
    reliance = reliance[classifier.preprocessor.source]
    return attributions + attribute_votes(classifier.predictor, endpoints, vote_slopes, reliance)


def _compute_normalization_slopes(
    scores: Float64Array, floor: float, power: float, class_weights: Float64Array
) -> Float64Array:
    """Return the slopes in `scores` of probabilities proportional to max(score, floor) ** power."""

    def compute_logits(values: Float64Array) -> Float64Array:
        return np.asarray(power * np.log(values.clip(floor)))

    start, end = scores
    logit_slopes = compute_softmax_slopes(compute_logits(start), compute_logits(end), class_weights)
    return logit_slopes * compute_secant_slopes(compute_logits, start, end)


def _attribute_discriminant(
    classifier: RowClassifier, ranks: Float32Array, class_weights: Float64Array
) -> Float64Array:
    """Attribute the rank discriminant's probabilities to the terms of its logits."""
    discriminant = classifier.checks.discriminant
    if discriminant is None:
        return np.zeros(len(ranks))
    means = discriminant.class_means
    midpoints = (means + means.mean(axis=0, dtype=np.float64)) / 2
    terms = np.nan_to_num(discriminant.coefficients * (ranks - midpoints))
    slopes = compute_softmax_slopes(np.zeros(len(terms)), terms.sum(axis=1), class_weights)
    return np.asarray(slopes @ terms)


def _compute_log_odds_slope(start: float, end: float) -> Float64Array:
    bounded = np.clip([[start], [end]], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY, dtype=np.float64)
    return compute_secant_slopes(special.logit, *bounded)


def _decode_cell(cell: np.float32, levels: list[str] | None) -> float | str | None:
    if np.isnan(cell):
        return None
    return _round_float32(cell) if levels is None else levels[int(cell)]


def _round_float32(number: np.float32) -> float:
    """Return the shortest decimal that identifies `number`: 0.1, not 0.10000000149."""
    return float(str(number)) + 0.0  # the sum turns -0.0 into 0.0
