"""The options and the response of a prediction."""

from typing import Literal, get_args

from pydantic import BaseModel, Field

from widefold.schemas.base import Notice

SampleStatus = Literal["ok", "shifted", "rejected"]
FLAGGED_STATUSES: tuple[SampleStatus, ...] = ("shifted", "rejected")
AbsentFeatures = Literal["zero"]
# The headers of a CSV response, which has no field for these values. Each holds JSON.
WARNINGS_HEADER = "Widefold-Warnings"
STATUS_COUNTS_HEADER = "Widefold-Status-Counts"
MAX_EXPLAIN = 1000
EXPLAIN_VALUES = f"an integer from 1 to {MAX_EXPLAIN:,}"


class PredictOptions(BaseModel, frozen=True):
    """How to handle missing columns and rejected samples."""

    impute_missing: bool = Field(
        False, description="Impute the model's columns that the samples lack, with a warning."
    )
    absent_features: AbsentFeatures | None = Field(
        None,
        description="`zero`: the columns that the samples lack are zeros, as in a profile that "
        "lists only what was found. Takes precedence over `impute_missing`.",
    )
    force: bool = Field(
        False, description="Classify rejected samples too. Their status stays `rejected`."
    )

    @property
    def allows_missing_columns(self) -> bool:
        return self.impute_missing or self.absent_features is not None


class PredictRequestOptions(PredictOptions, frozen=True):
    """The options of a predict request, including those that an evaluation does not take."""

    explain: int | None = Field(
        None,
        ge=1,
        le=MAX_EXPLAIN,
        description="List this many features per sample: those that moved its prediction most.",
    )


DEFAULT_PREDICT_OPTIONS = PredictOptions()
DEFAULT_REQUEST_OPTIONS = PredictRequestOptions()


class ExplanationItem(BaseModel):
    name: str
    value: float | str | None = Field(
        description="As sent; the level of a nominal feature; null if missing."
    )
    contribution: float = Field(
        description="The feature's part of the change in the log-odds of the predicted label, from "
        "the mean of the class means. Positive is toward that label."
    )


class PredictResponse(BaseModel):
    model_id: str
    classes: list[str]
    predictions: list[str | None] = Field(
        description="The class with the largest probability; null for a rejected sample."
    )
    probabilities: list[list[float] | None] = Field(
        description="In the order of `classes`; null for a rejected sample."
    )
    statuses: list[SampleStatus] = Field(
        description="`shifted`: usable, but unlike the training data. `rejected`: no prediction "
        "is justified."
    )
    reasons: list[Notice | None] = Field(description="The cause of each status other than `ok`.")
    ids: list[str] = Field(
        description="Sample ids from the request, by default 1-based row numbers."
    )
    warnings: list[Notice]
    explanations: list[list[ExplanationItem] | None] | None = Field(
        None,
        description="Only with `explain`. Per sample, the largest contributions by magnitude; null "
        "for a sample without a prediction.",
    )


def count_statuses(statuses: list[SampleStatus]) -> dict[SampleStatus, int]:
    """Return the number of samples with each status, including the statuses that do not occur."""
    return {status: statuses.count(status) for status in get_args(SampleStatus)}
