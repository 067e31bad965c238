"""Validation of an adaptation before it starts. This module imports no kernels."""

import math
from collections.abc import Mapping, Sequence

from app.core.data.labels import encode_labels
from app.core.data.types import Int32Array
from app.core.errors import InputError, format_names
from app.core.evaluation.cohort_labels import map_cohort_labels
from widefold.schemas.base import Notice
from widefold.schemas.models import ModelCard

# Proportions are fractions or percentages, and may be rounded, as in 0.33, 0.33 and 0.33.
PROPORTION_TOTALS = (1, 100)
PROPORTION_TOTAL_TOLERANCE = 0.05
MAX_LISTED_CLASSES = 30


def validate_adaptation(
    card: ModelCard, labels: Sequence[str] | None, class_proportions: Mapping[str, float] | None
) -> list[Notice]:
    """Raise InputError unless samples with `labels` can adapt the model; return any warnings."""
    if class_proportions is not None:
        normalize_class_proportions(card, class_proportions)
        if labels is None:
            return []
        message = "`class_proportions` is set, so the dataset's labels are ignored."
        return [Notice(code="labels_ignored", message=message)]
    rows, _ = encode_reference_labels(card, labels)
    excluded_count = len(labels or ()) - len(rows)
    if not excluded_count:
        return []
    message = (
        f"{excluded_count:,} reference samples are not used, because their classes are in the "
        "model's exclude_classes."
    )
    return [Notice(code="excluded_classes", message=message)]


def encode_reference_labels(
    card: ModelCard, labels: Sequence[str] | None
) -> tuple[list[int], Int32Array]:
    """Return the included rows, and each one's index in `card.classes`.

    Raise InputError unless every label is a class of the model and every class has a sample.
    """
    if labels is None:
        raise InputError(
            "The dataset has no labels. Upload it again with `label` or `labels`, or set "
            "`class_proportions` to the expected fraction of each class."
        )
    rows, mapped_labels = map_cohort_labels(card, labels)
    if unknown_classes := sorted(set(mapped_labels) - set(card.classes)):
        raise InputError(
            f"The dataset has the class {format_names(unknown_classes)}; the model has "
            f"{format_names(card.classes, MAX_LISTED_CLASSES)}. Use the model's class names, or "
            "upload the dataset again with the other classes in `ignore`."
        )
    if absent_classes := sorted(set(card.classes) - set(mapped_labels)):
        raise InputError(
            f"The dataset has no sample of class {format_names(absent_classes)}. Add at least one "
            "sample of each class, or set `class_proportions`."
        )
    return rows, encode_labels(mapped_labels, card.classes)


def normalize_class_proportions(
    card: ModelCard, class_proportions: Mapping[str, float]
) -> dict[str, float]:
    """Return fractions that sum to 1, keyed and ordered by `card.classes`.

    Names are matched as labels are. A class that `class_proportions` omits has the fraction 0.
    """
    totals = dict.fromkeys(card.classes, 0.0)
    names = list(class_proportions)
    classes_by_row = dict(zip(*map_cohort_labels(card, names), strict=True))
    for row, (name, proportion) in enumerate(class_proportions.items()):
        if classes_by_row.get(row) not in totals:
            raise InputError(
                f"`class_proportions` names {format_names([name])}, which is not a class of the "
                f"model. Use its classes: {format_names(card.classes, MAX_LISTED_CLASSES)}."
            )
        if not 0 <= proportion < math.inf:
            raise InputError(
                f"`class_proportions` has the value {proportion:g} for {format_names([name])}. "
                "Use a finite number that is not negative."
            )
        totals[classes_by_row[row]] += proportion
    total = sum(totals.values())
    if all(
        abs(total / expected - 1) > PROPORTION_TOTAL_TOLERANCE for expected in PROPORTION_TOTALS
    ):
        raise InputError(
            f"`class_proportions` sums to {total:g}. Give fractions that sum to 1, or percentages "
            f"that sum to 100, for the classes {format_names(card.classes, MAX_LISTED_CLASSES)}."
        )
    return {name: proportion / total for name, proportion in totals.items()}
