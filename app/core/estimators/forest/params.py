"""The parameters of the forest, and the presets that supply values for the unset ones."""

from typing import Annotated, Literal, Self

from pydantic import Field

from app.core.estimators.params import EnsembleParams

PositiveFraction = Annotated[float, Field(gt=0, le=1, strict=True)]
FeatureCount = Annotated[int, Field(ge=1, le=1_000_000, strict=True)]
MultipleOfL = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,3}L$")]
Measure = Literal["anova_spread", "anova", "lda", "chi2"]
Threshold = Literal["adaptive", "fdr", "mean", "c_s2"] | PositiveFraction
Subspace = Literal["adaptive", "log2", "sqrt"] | MultipleOfL | FeatureCount | PositiveFraction

PRESETS: dict[str, dict[str, str | bool]] = {
    "adaptive": {
        "measure": "anova_spread",
        "threshold": "adaptive",
        "subspace": "adaptive",
        "split": "mixed",
        "multiclass": "random_groups",
        "soften_tails": True,
    },
    "paper": {
        "measure": "lda",
        "threshold": "mean",
        "subspace": "log2",
        "split": "oblique",
        "multiclass": "leading",
        "soften_tails": False,
    },
}


class ForestParams(EnsembleParams):
    """A stratified random forest. `preset` supplies the algorithm options that are left null."""

    preset: Literal["adaptive", "paper"] = Field(
        "adaptive",
        description="Supplies `measure`, `threshold`, `subspace`, `split`, `multiclass` and "
        "`soften_tails` where they are null. `paper` is the published algorithm. `adaptive` "
        "samples mostly from features that pass a false discovery rate test, and is much more "
        "accurate when few features are informative.",
    )
    n_estimators: int = Field(500, ge=1, le=10_000, description="The number of trees.")
    measure: Measure | None = Field(
        None,
        description="The informativeness score of a feature. `anova`: its F ratio. "
        "`anova_spread`: its F ratio, increased for a difference in spread or a difference masked "
        "by outliers. `lda`: its weight in a linear discriminant on all features. `chi2`: the "
        "chi-squared statistic of its discretised values.",
    )
    threshold: Threshold | None = Field(
        None,
        description="The minimum informativeness (normalised to sum to 1) of a strong feature: a "
        "number or a rule. `mean`: the mean informativeness. `c_s2`: the threshold that minimises "
        "the out-of-bag correlation over squared strength. `fdr`: as many features as pass the "
        "Benjamini-Hochberg procedure, and more if many have a weak signal. `adaptive`: `fdr`, "
        "with a smaller or larger strong stratum for some of the trees.",
    )
    false_discovery_rate: float = Field(
        0.05,
        gt=0,
        lt=1,
        description="The Benjamini-Hochberg level of the `fdr` and `adaptive` thresholds.",
    )
    subspace: Subspace | None = Field(
        None,
        description="The number of features sampled at each node. A count, a fraction, `sqrt`, "
        "`log2` (L = log2 N + 1 for N features) or a multiple such as `10L` is allocated in "
        "proportion to the stratum sizes. `adaptive` samples about four strong features per weak "
        "feature and, with more than two classes, adds marker features of one class in the node.",
    )
    strata: Literal["precomputed", "recomputed", "strong_only"] = Field(
        "precomputed",
        description="`precomputed` stratifies the features once. `recomputed` stratifies them at "
        "every node, which is much slower. `strong_only` stratifies them once and samples only "
        "strong features.",
    )
    sampling: Literal["stratified", "uniform", "weighted"] = Field(
        "stratified",
        description="How a subspace is sampled. `stratified`: from each stratum separately. "
        "`uniform`: from all features with equal probability (oblique-RF). `weighted`: in "
        "proportion to informativeness (enriched-RF, if `split` is `axis`).",
    )
    split: Literal["mixed", "oblique", "axis"] | None = Field(
        None,
        description="The split type. `oblique`: a linear discriminant. `axis`: the best single "
        "feature by Gini impurity. `mixed`: a discriminant with small weights pruned and a "
        "threshold that avoids dividing a class, unless a single feature or the marker features "
        "of one class give a clearly higher Gini gain.",
    )
    multiclass: Literal["random_groups", "leading"] | None = Field(
        None,
        description="The split direction at a node with more than two classes. `random_groups` "
        "separates two random groups of classes. `leading` uses the leading discriminant "
        "direction.",
    )
    soften_tails: bool | None = Field(
        None,
        description="Whether to compress scaled values far from the median by a square root, so "
        "that outliers cannot dominate a discriminant.",
    )
    ridge: float = Field(
        0.05,
        ge=1e-4,
        le=1e4,
        description="The ridge penalty of each discriminant, relative to the median eigenvalue of "
        "the covariance matrix.",
    )
    n_min: int = Field(
        1, ge=1, le=1_000_000, description="The minimum number of samples required to split a node."
    )
    max_depth: int | None = Field(
        None, ge=1, le=10_000, description="The maximum depth of a tree; null for no limit."
    )

    def is_published_method(self) -> bool:
        return self.preset == "paper"

    def apply_preset(self) -> Self:
        """Return a copy in which the preset supplies every unset parameter."""
        return self._fill_unset_values(PRESETS[self.preset])
