"""Class labels: the class limit, merging and exclusion."""

from collections.abc import Mapping, Sequence

import numpy as np

from app.core.data.types import Int32Array
from app.core.errors import LimitError

MAX_CLASSES = 1000


def check_class_limit(class_count: int) -> None:
    if class_count > MAX_CLASSES:
        raise LimitError(
            f"The labels have {class_count:,} classes; the limit is {MAX_CLASSES:,}. Merge or "
            "exclude classes. If the label is a measurement or an id, choose another label column."
        )


def apply_class_mapping(
    labels: Sequence[str], excluded: Sequence[str], merged: Mapping[str, str]
) -> tuple[list[int], list[str]]:
    """Return the remaining row indices and their merged labels.

    `excluded` may name a class by its original or its merged name.
    """
    excluded_classes = set(excluded)
    merged_labels = [merged.get(label, label) for label in labels]
    rows = [
        row
        for row, names in enumerate(zip(labels, merged_labels, strict=True))
        if excluded_classes.isdisjoint(names)
    ]
    return rows, [merged_labels[row] for row in rows]


def encode_labels(labels: list[str], classes: list[str]) -> Int32Array:
    """Return each label's index in `classes`."""
    class_indices = {name: index for index, name in enumerate(classes)}
    return np.array([class_indices[label] for label in labels], np.int32)
