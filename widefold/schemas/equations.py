"""The equation of a linear model: everything that is needed to compute its probabilities."""

from pydantic import Field

from widefold.schemas.base import Record


class EquationTerm(Record):
    """One value x per sample: a numeric feature after normalization and `log_transform`."""

    name: str
    level: str | None = Field(
        description="For a nominal feature: x is 1 if the feature has this level, and otherwise 0."
    )
    coefficients: dict[str, float] = Field(description="The logit per unit of x, by class.")
    missing_value: float = Field(description="The x of a blank cell.")
    absent_value: float = Field(description="The x of a column that `impute_missing` imputes.")


class NormalizationReference(Record):
    name: str
    mean: float = Field(description="Its training mean; for `log`, that of its square root.")
    scale: float = Field(description="Its training standard deviation; for `log`, its weight.")


class EquationNormalization(Record):
    method: str
    formula: str = Field(description="How the method converts a measured value v.")
    references: list[NormalizationReference]
    pseudocount: float | None = Field(description="Of the method `log`.")
    half_window: int | None = Field(description="Of the method `derivative`.")


class Equation(Record):
    """logit = intercept + sum of coefficient * x; probability = exp(logit) / sum of exp(logit)."""

    intercepts: dict[str, float] = Field(description="By class.")
    terms: list[EquationTerm] = Field(description="By descending standardized coefficient.")
    normalization: EquationNormalization
    log_transform: bool = Field(
        description="Whether a normalized value v is replaced by sign(v) log2(1 + |v|)."
    )
