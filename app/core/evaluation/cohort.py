"""Evaluates a trained model on an external cohort."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from app.core.artifact.decision_rule import DecisionRule
from app.core.artifact.model import Model, PredictionResult
from app.core.artifact.status_summary import describe_samples
from app.core.data.labels import MAX_CLASSES, encode_labels
from app.core.data.types import Float32Array, IndexArray, Samples
from app.core.errors import InputError, format_names
from app.core.evaluation.baselines import compute_majority_scores
from app.core.evaluation.chance import add_chance_warning
from app.core.evaluation.cohort_labels import map_cohort_labels
from app.core.evaluation.metrics import compute_metrics
from app.core.evaluation.overlap import get_overlap_warnings
from app.core.evaluation.scores import GroundTruth, compute_expected_accuracies
from widefold.schemas.base import Notice
from widefold.schemas.metrics import Baselines, CohortMetrics, CohortPrediction
from widefold.schemas.predictions import (
    DEFAULT_PREDICT_OPTIONS,
    PredictOptions,
    count_statuses,
)


def evaluate_cohort(
    model: Model, samples: Samples, options: PredictOptions = DEFAULT_PREDICT_OPTIONS
) -> tuple[CohortMetrics, list[CohortPrediction]]:
    """Score `model` on `samples`, after applying its class merges and exclusions.

    A sample of a class that the model was not trained on counts as misclassified, and one without
    a prediction as a random guess. The samples that the model was adapted with are not scored.
    """
    rows, labels = _select_labeled_rows(model, samples.labels)
    excluded_count = len(samples.ids) - len(rows)
    ids = [samples.ids[row] for row in rows]
    values = samples.values[rows] if excluded_count else samples.values
    result = model.predict_samples(Samples(values, samples.columns, ids), options)

    is_reference = model.find_reference_rows(result.aligned_values)
    reference_warnings = _check_reference_samples(ids, is_reference)
    if is_reference.any():
        result = _select_results(result, ~is_reference)
        rows, labels = list(compress(rows, ~is_reference)), list(compress(labels, ~is_reference))

    unknown_classes = sorted(set(labels) - set(model.classes))
    classes = model.classes + unknown_classes
    ground_truth = GroundTruth(
        ids=[samples.ids[row] for row in rows],
        classes=classes,
        labels=encode_labels(labels, classes),
        groups=None if samples.groups is None else [samples.groups[row] for row in rows],
    )
    is_guess = np.array([label is None for label in result.labels])
    probabilities = np.nan_to_num(result.probabilities, nan=1 / len(model.classes))
    predictions = DecisionRule.from_card(model.card).predict_labels(probabilities)[None]
    # One repeat, in which the unknown classes have the probability 0.
    probabilities = np.pad(probabilities, ((0, 0), (0, len(unknown_classes))))[None]
    train_class_counts = [model.card.class_counts.get(name, 0) for name in classes]
    baselines = Baselines(majority=compute_majority_scores(ground_truth, train_class_counts))
    warnings = [
        *_get_status_warnings(ground_truth.ids, result, options.force),
        *result.warnings,
        *(warning for warning in model.metrics.warnings if warning.code == "confounded"),
        *reference_warnings,
        *get_overlap_warnings(model, samples, rows, ground_truth, result.aligned_values),
        *_get_reference_id_warnings(model, ground_truth.ids),
        *_get_class_warnings(ground_truth, unknown_classes, excluded_count),
    ]
    metrics = compute_metrics(
        ground_truth,
        probabilities,
        baselines,
        predictions=predictions,
        is_guess=is_guess,
        operating_point=model.card.operating_point,
        warnings=warnings,
        extra_fields={"confounded": model.card.confounded},
    )
    cohort_metrics = CohortMetrics(
        **dict(add_chance_warning(metrics)),
        status_counts=count_statuses(result.statuses),
        options=options,
    )
    return cohort_metrics, _list_predictions(
        ground_truth, result, predictions, probabilities, is_guess
    )


def _select_labeled_rows(
    model: Model, cohort_labels: list[str] | None
) -> tuple[list[int], list[str]]:
    """Return the included rows and their labels, or raise InputError if none can be scored."""
    if cohort_labels is None:
        raise InputError("The cohort has no labels. Upload it again with `label` or `labels`.")
    rows, labels = map_cohort_labels(model.card, cohort_labels)
    if set(labels).isdisjoint(model.classes) or len(set(labels) - set(model.classes)) > MAX_CLASSES:
        raise InputError(
            f"The cohort has the classes {format_names(sorted(set(cohort_labels)))}; the model "
            f"has {format_names(model.classes)}. Check the label column, and use "
            "the model's class names."
        )
    return rows, labels


def _check_reference_samples(ids: Sequence[str], is_reference: NDArray[np.bool_]) -> list[Notice]:
    """Raise InputError if all samples are reference samples; return the warning if some are."""
    reference_ids = list(compress(ids, is_reference))
    if len(reference_ids) == len(ids):
        raise InputError(
            "Every sample of the cohort was used to adapt the model, so its scores would be "
            "biased upward. Evaluate the model on other samples from the same site."
        )
    if not reference_ids:
        return []
    message = (
        f"{len(reference_ids):,} of the {len(ids):,} samples are not scored, because the model "
        f"was adapted with them: {format_names(reference_ids)}."
    )
    return [Notice(code="reference_samples_excluded", message=message)]


def _select_results(result: PredictionResult, mask: NDArray[np.bool_]) -> PredictionResult:
    return replace(
        result,
        labels=list(compress(result.labels, mask)),
        probabilities=result.probabilities[mask],
        statuses=list(compress(result.statuses, mask)),
        reasons=list(compress(result.reasons, mask)),
        aligned_values=result.aligned_values[np.flatnonzero(mask)],
    )


def _list_predictions(
    ground_truth: GroundTruth,
    result: PredictionResult,
    predictions: IndexArray,
    probabilities: Float32Array,
    is_guess: NDArray[np.bool_],
) -> list[CohortPrediction]:
    accuracies = compute_expected_accuracies(
        ground_truth.labels, predictions, probabilities, is_guess
    )
    return [
        CohortPrediction(
            id=sample_id,
            group=None if ground_truth.groups is None else ground_truth.groups[row],
            label=ground_truth.classes[ground_truth.labels[row]],
            predicted=result.labels[row],
            probabilities=None if is_guess[row] else probabilities[0, row].tolist(),
            misclassified=1 - accuracies[row],
            status=result.statuses[row],
            reason=result.reasons[row],
        )
        for row, sample_id in enumerate(ground_truth.ids)
    ]


def _get_status_warnings(ids: list[str], result: PredictionResult, force: bool) -> list[Notice]:
    warnings = []
    if "rejected" in result.statuses:
        summary = describe_samples("rejected", ids, result.statuses, result.reasons)
        effect = (
            "They are scored by their predictions, because `force` is set."
            if force
            else "Each rejected sample is scored as a random guess."
        )
        warnings.append(Notice(code="rejected_samples", message=f"{summary} {effect}"))
    if "shifted" in result.statuses:
        summary = describe_samples("shifted", ids, result.statuses, result.reasons)
        warnings.append(Notice(code="shifted_samples", message=summary))
    return warnings


def _get_reference_id_warnings(model: Model, ids: list[str]) -> list[Notice]:
    reference_ids = set(model.site.reference_ids if model.site else ())
    matching_ids = [name for name in ids if name in reference_ids and not name.isdigit()]
    if not matching_ids:
        return []
    message = (
        f"The samples {format_names(matching_ids)} have the id of a sample that the model was "
        "adapted with, but other values. If they are the same samples, the scores are biased "
        "upward. Remove them from the cohort."
    )
    return [Notice(code="cohort_overlaps_references", message=message)]


def _get_class_warnings(
    ground_truth: GroundTruth, unknown_classes: list[str], excluded_count: int
) -> list[Notice]:
    warnings = []
    if unknown_classes:
        message = (
            f"The model was not trained on class {format_names(unknown_classes)}, so those "
            "samples count as misclassified. If that is another name for one of the model's "
            "classes, rename it in the cohort."
        )
        warnings.append(Notice(code="unknown_classes", message=message))
    absent_classes = [
        ground_truth.classes[label] for label in np.flatnonzero(ground_truth.support == 0)
    ]
    if absent_classes:
        message = (
            f"The cohort has no sample of class {format_names(absent_classes)}. Balanced accuracy "
            "and AUC cover only the classes that are present."
        )
        warnings.append(Notice(code="absent_classes", message=message))
    if excluded_count:
        message = (
            f"{excluded_count:,} samples are not scored, because their classes are in the model's "
            "exclude_classes."
        )
        warnings.append(Notice(code="excluded_classes", message=message))
    return warnings
