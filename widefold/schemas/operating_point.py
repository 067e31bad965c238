"""The operating point: a threshold on the probability of one class."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from widefold.schemas.base import Record


class OperatingPointTarget(Record):
    """Set either `specificity` or `sensitivity`."""

    model_config = ConfigDict(extra="forbid")

    positive_class: str = Field(
        max_length=1000, coerce_numbers_to_str=True, description="The class to detect."
    )
    specificity: float | None = Field(
        None, gt=0, lt=1, description="The target fraction of other samples that are not flagged."
    )
    sensitivity: float | None = Field(
        None, gt=0, lt=1, description="The target fraction of `positive_class` that is detected."
    )

    @property
    def rate(self) -> float:
        return self.specificity or self.sensitivity or 0

    @property
    def rate_name(self) -> Literal["specificity", "sensitivity"]:
        return "specificity" if self.specificity else "sensitivity"

    @model_validator(mode="after")
    def _check_one_target(self) -> Self:
        if (self.specificity is None) == (self.sensitivity is None):
            raise ValueError("set exactly one of `specificity` and `sensitivity`, such as 0.95")
        return self


class OperatingPoint(OperatingPointTarget):
    """The target, and the threshold that was chosen for it."""

    threshold: float = Field(
        ge=0,
        le=1.000001,  # above 1 if negative samples have the probability 1
        description="`positive_class` is predicted if its probability is at least this value.",
    )

    @property
    def target(self) -> OperatingPointTarget:
        return OperatingPointTarget(**self.model_dump(exclude={"threshold"}))
