"""The scores and confidence intervals that the metrics are composed of."""

from pydantic import Field

from widefold.schemas.base import Record


class Interval(Record):
    """A 95% confidence interval.

    A group counts as one observation, and cross-validation halves the effective sample size.
    """

    low: float
    high: float


class Estimate(Record):
    value: float
    interval: Interval


class Intervals(Record):
    accuracy: Interval
    balanced_accuracy: Interval
    auc: Interval | None


class Scores(Record):
    accuracy: float = Field(description="Fraction of samples that were classified correctly.")
    balanced_accuracy: float = Field(description="Mean recall over the classes present.")
    auc: float | None = Field(
        description="Hand-Till area under the ROC curve; null if only one class is present."
    )
