"""The reasons for which a sample is shifted or rejected. Each message names the remedy."""

from collections import Counter
from typing import NamedTuple

from app.core.errors import format_names
from widefold.schemas.base import Notice
from widefold.schemas.predictions import SampleStatus


class Finding(NamedTuple):
    status: SampleStatus
    reason: Notice


_ADAPTATION_REMEDY = "If it comes from another site or instrument, adapt the model to that site."

NO_SIGNAL = Finding(
    "rejected",
    Notice(
        code="no_signal",
        message="All values are zero, or all are equal. Check that the measurement succeeded "
        "and that the right rows were exported.",
    ),
)
UNRECOGNIZED_PROFILE = Finding(
    "rejected",
    Notice(
        code="unrecognized_profile",
        message="The pattern of high and low features is unrelated to that of the training "
        "samples. Check that each value is under the right feature name or in the model's "
        "column order, and that the sample is from the same kind of assay.",
    ),
)
OUT_OF_RANGE = Finding(
    "rejected",
    Notice(
        code="out_of_range",
        message="Most values are far outside the range of the training samples, and no change of "
        f"gain or log scale explains it. Send the units of the training data. {_ADAPTATION_REMEDY}",
    ),
)
BETWEEN_CLASSES = Finding(
    "shifted",
    Notice(
        code="between_classes",
        message="The sample resembles its predicted class less than held-out samples of that "
        "class usually do, so its probabilities are less confident. It may be a mixture or belong "
        "to a class that the model has not seen; if so, train with samples of that class.",
    ),
)


def describe_corrections(row_formulas: list[str]) -> Notice:
    formulas = [formula for formula, _ in Counter(row_formulas).most_common()]
    message = (
        f"The scale of {len(row_formulas):,} of the samples differs from the training data, as "
        "with another unit or log base, or raw instead of log values. Each of their values x was "
        f"replaced by {format_names(formulas, 3)}. Check that this is the expected difference."
    )
    return Notice(code="different_scale", message=message)


def describe_missing_values(is_rejected: bool, column_fraction: float, reliance: float) -> Finding:
    message = (
        f"{column_fraction:.1%} of the values are missing, with {reliance:.0%} of the model's "
        "reliance. Supply them or, if the assay does not measure them, adapt the model to it."
    )
    if is_rejected:
        return Finding("rejected", Notice(code="too_many_missing", message=message))
    return Finding("shifted", Notice(code="many_missing", message=message))


def describe_distance(relative_distance: float) -> Finding:
    message = (
        f"The sample is unlike every class: its distance from the nearest one is "
        f"{relative_distance:.2f} times the limit for training samples, so its probabilities are "
        f"less confident. It may belong to a class that the model has not seen. "
        f"{_ADAPTATION_REMEDY}"
    )
    return Finding("shifted", Notice(code="unlike_training_data", message=message))
