"""Matching of a cohort's labels to a model's classes."""

from collections.abc import Sequence

from app.core.data.labels import apply_class_mapping
from app.core.data.name_matching import match_levels
from widefold.schemas.models import ModelCard


def map_cohort_labels(card: ModelCard, labels: Sequence[str]) -> tuple[list[int], list[str]]:
    """Return the rows whose class the model does not exclude, and their labels.

    A label takes the model's spelling and class merges. One that matches no class is unchanged.
    """
    class_names = list(dict.fromkeys([*card.classes, *card.exclude_classes, *card.merge_classes]))
    matched_labels = [
        label if index is None else class_names[index]
        for label, index in zip(labels, match_levels(labels, class_names), strict=True)
    ]
    return apply_class_mapping(matched_labels, card.exclude_classes, card.merge_classes)
