"""Rejection of a label column that contains measurements instead of classes."""

from collections import Counter

import numpy as np

from app.core.data.types import IndexArray
from app.core.errors import InputError, format_names
from app.readers.metadata import annotation_names
from app.readers.table.column_names import matches_pattern
from app.readers.table.numeric_strings import is_number

# Up to this many numbers are always classes, such as doses or grades.
_MAX_UNCHECKED_CLASSES = 10
_MAX_FRACTIONAL_CLASSES = 20


def check_not_continuous(class_sizes: Counter[str], label_name: str) -> None:
    """Raise InputError if the labels are numbers whose frequencies are those of readings."""
    if len(class_sizes) <= _MAX_UNCHECKED_CLASSES:
        return
    # A few readings may be text, such as <5.
    numeric_labels = [label for label in class_sizes if is_number(label.rstrip("% "))]
    if len(numeric_labels) < 0.9 * len(class_sizes):
        return
    sizes = np.array([class_sizes[label] for label in numeric_labels])
    if _is_continuous(numeric_labels, sizes, label_name):
        raise InputError(
            f"The label {format_names([label_name])} is a continuous outcome, not classes: it has "
            f"{len(class_sizes):,} distinct values in {class_sizes.total():,} samples, such as "
            f"{format_names(numeric_labels[:3])}. widefold does not do regression. "
            "Bin the values, such as into low and high, or set `label` to a column of classes. If "
            "the numbers are class codes, list the label column in `nominal`."
        )


def _is_continuous(labels: list[str], sizes: IndexArray, label_name: str) -> bool:
    if matches_pattern(label_name, annotation_names.DEMOGRAPHIC):
        return True
    has_many_singletons = bool((sizes == 1).mean() >= 1 / 3)
    integers = [label.removesuffix(".0") for label in labels]
    if not all(text.removeprefix("-").isdecimal() and len(text) < 19 for text in integers):
        return has_many_singletons or len(labels) > _MAX_FRACTIONAL_CLASSES
    lowest, highest = min(map(int, integers)), max(map(int, integers))
    density = len(labels) / (highest - lowest + 1)
    if lowest in (0, 1) and density >= 0.9:  # Class codes count from 0 or 1.
        return False
    # Integer readings fill a range, and are rare at its ends. Arbitrary codes are far apart.
    has_rare_values = sizes.min() <= 2 and sizes.max() >= 3 * sizes.min()
    return has_many_singletons or bool(density >= 0.3 and has_rare_values)
