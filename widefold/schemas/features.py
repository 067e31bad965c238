"""The rows and the summary of a model's feature table."""

from typing import Any, Literal

from pydantic import Field

from widefold.schemas.base import Page, Record

MAX_SUBSTITUTES = 10
MAX_SIGNIFICANT_Q_VALUE = 0.05
MAX_EFFECT = 100  # Cohen's d is infinite for a feature without variation within classes
STATISTICS_VERSION = 2
# Substitutes are sought for this many features by rank, and as many by reliance.
SUBSTITUTED_MARKER_COUNT = 100
MIN_SUBSTITUTE_CORRELATION = 0.8
MIN_SUBSTITUTE_WITHIN_CLASS_CORRELATION = 0.7
MIN_SUBSTITUTE_EFFECT_RATIO = 0.8


class Feature(Record):
    """Statistics of one feature. Fields that are specific to other methods are null."""

    name: str
    rank: int = Field(description="Rank by informativeness; 1 is the highest.")
    informativeness: float = Field(description="The method's score of the feature.")
    reliance: float = Field(description="Fraction of the model's decisions attributed to it.")
    stability: float = Field(
        description="Fraction of folds whose panel has it or, without a panel, in which its rank "
        "is at most the summary's `stability_top`."
    )
    high_in: str | None = Field(
        None,
        description="The class with the highest mean of the observed values, adjusted for batch.",
    )
    effect: float = Field(
        description="Cohen's d: the mean of `high_in` minus that of the other classes, in pooled "
        f"within-class standard deviations. At most {MAX_EFFECT}."
    )
    p_value: float = Field(description="P-value of an ANOVA across the classes, within batches.")
    q_value: float = Field(description="Benjamini-Hochberg false discovery rate.")
    level: str | None = Field(
        None, description="For a nominal feature, the level that the statistics refer to."
    )
    in_panel: bool = Field(description="Whether the model requires it for prediction.")
    stratum: Literal["strong", "weak"] | None = Field(None, description="Forest: its stratum.")
    su: float | None = Field(None, description="Ensemble: symmetrical uncertainty with the class.")
    subset: int | None = Field(None, description="Ensemble: the 1-based number of its subset.")
    represented_by: str | None = Field(
        None, description="The best higher-ranked feature that lists it in `substitutes`."
    )
    substitutes: list[str] = Field(
        [],
        description=f"Up to {MAX_SUBSTITUTES} significant features that can replace it: they have "
        "a comparable effect, and are strongly correlated with it, also within classes.",
    )
    by_detection: bool = Field(
        False,
        description="Whether `high_in` and `effect` describe how often the feature is detected, "
        "rather than its values.",
    )
    coefficients: dict[str, float] | None = Field(
        None, description="Linear model: each class's logit per unit of the normalized value."
    )


class Histogram(Record):
    edges: list[float] = Field(description="Bin edges; the length is that of `counts` plus 1.")
    counts: list[int]


class Subset(Record):
    number: int
    size: int
    reliance: float = Field(description="Summed over its features; 0 if it does not vote.")
    top: list[str] = Field(description="Its top-ranked features.")


class FeatureSummary(Record):
    n_features: int
    n_constant: int = Field(description="Number of constant features, which are unused.")
    n_used: int = Field(description="Number of features with a reliance above 0.")
    n_significant: int = Field(
        description=f"Number of features with a q-value of at most {MAX_SIGNIFICANT_Q_VALUE}."
    )
    stability_top: int = Field(description="The rank cutoff that defines `stability`.")
    histogram: Histogram = Field(description="Distribution of informativeness.")
    statistics_version: int = Field(
        1,
        description="1 for a model of an earlier release. Its statistics include imputed values, "
        "its `effect` is in total standard deviations, and its `substitutes` and `represented_by` "
        "are the ensemble's redundant features, which may be only weakly correlated.",
    )
    within_batches: bool = Field(False, description="Whether classes are compared within batches.")
    measure: str | None = Field(None, description="The statistic used as informativeness.")
    threshold: float | None = Field(
        None, description="Forest: minimum informativeness of the strong stratum."
    )
    n_strong: int | None = Field(None, description="Forest: size of the strong stratum.")
    subsets: list[Subset] | None = Field(None, description="Ensemble: the feature subsets.")
    details: dict[str, Any] = Field({}, description="Method-specific statistics.")


class FeaturePage(Page[Feature]):
    summary: FeatureSummary
