"""The ensemble's parameters, and the presets that supply their defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from app.core.estimators.params import EnsembleParams

Discretizer = Literal["mdl", "three_state"]
VoterCount = Annotated[int, Field(ge=1, le=200, strict=True)]
GridValue = Annotated[float, Field(ge=1e-6, le=1e6)]
SearchGrid = GridValue | Annotated[list[GridValue], Field(min_length=1, max_length=20)]

PRESETS: dict[str, dict[str, Any]] = {
    "adaptive": {
        "discretiser": "auto",
        "max_relevant": 3000,
        "voters": "auto",
        "pooled_share": 0.75,
        "feature_weights": "auto",
        "damp_factors": "auto",
        "search": "joint",
        "C": [1.0, 4.0, 16.0, 64.0],
        "gamma": [0.125, 0.5, 2.0, 8.0],
        "inner_folds": 4,
        "voting": "margins",
        "soften_tails": True,
    },
    "paper": {
        "discretiser": "mdl",
        "max_relevant": 1_000_000,
        "voters": "all",
        "pooled_share": 0.0,
        "feature_weights": "equal",
        "damp_factors": False,
        "search": "per_subset",
        "C": [2.0**power for power in range(-5, 16, 2)],
        "gamma": [2.0**power for power in range(-15, 4, 2)],
        "inner_folds": 5,
        "voting": "majority",
        "soften_tails": False,
    },
}


class PartitionParams(EnsembleParams):
    """Parameters of the redundancy-partition SVM ensemble. Null selects the preset's value."""

    preset: Literal["adaptive", "paper"] = Field(
        "adaptive",
        description="`paper` is the published algorithm. `adaptive` weights features by relevance, "
        "adds a pooled SVM on all relevant features, and selects hyperparameters by inner "
        "cross-validation.",
    )
    n_estimators: int = Field(
        20, ge=1, le=200, description="The maximum number of feature subsets."
    )
    discretiser: Discretizer | Literal["auto"] | None = Field(
        None,
        description="The discretisation for symmetrical uncertainty (SU): Fayyad and Irani's "
        "`mdl`, or `three_state`, with cut points half a standard deviation either side of the "
        "mean. `auto` selects by inner cross-validation.",
    )
    relevance_threshold: float = Field(
        0.0, ge=0, lt=1, description="A feature is relevant if its SU with the class exceeds this."
    )
    max_relevant: int | None = Field(
        None, ge=1, le=1_000_000, description="The maximum number of features to partition."
    )
    voters: Literal["auto", "all"] | VoterCount | None = Field(
        None,
        description="The number of subsets that vote, starting from the first: an integer or "
        "`all`. `auto` selects by inner cross-validation.",
    )
    pooled_share: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The vote weight of the pooled SVM, which is trained on the relevant features "
        "together. 0 disables the pooled SVM.",
    )
    feature_weights: Literal["relevance", "equal", "auto"] | None = Field(
        None,
        description="The weighting of features in each kernel and of subsets in the vote: by "
        "`relevance`, or `equal`. `auto` selects by inner cross-validation.",
    )
    damp_factors: bool | Literal["auto"] | None = Field(
        None,
        description="Whether to shrink the leading principal components of dense data, such as a "
        "spectrum's baseline or a batch effect, before features are ranked. `auto` selects by "
        "inner cross-validation.",
    )
    search: Literal["joint", "per_subset"] | None = Field(
        None,
        description="`joint` tunes one `C` and `gamma` for all SVMs, and repeats feature selection "
        "in each inner fold. `per_subset` tunes one pair per subset.",
    )
    C: SearchGrid | None = Field(
        None, description="The penalty for a margin violation: a number, or a list to search."
    )
    gamma: SearchGrid | None = Field(
        None,
        description="The coefficient in the RBF kernel exp(-gamma x the mean squared difference of "
        "scaled features): a number, or a list to search.",
    )
    inner_folds: int | None = Field(
        None, ge=2, le=10, description="The number of inner cross-validation folds."
    )
    voting: Literal["margins", "majority"] | None = Field(
        None,
        description="`margins` averages the SVMs' margins. `majority` counts one vote per SVM, "
        "and breaks ties by the mean margin.",
    )
    soften_tails: bool | None = Field(
        None,
        description="Whether to compress scaled values far from the median by a square root, so "
        "that outliers cannot dominate a distance.",
    )

    def is_published_method(self) -> bool:
        return self.preset == "paper"

    def apply_preset(self) -> Self:
        """Return a copy in which each parameter that is None has the preset's value."""
        return self._fill_unset_values(PRESETS[self.preset])

    def is_self_calibrating(self) -> bool:
        """The joint search fits the softmax sharpness of margin voting on its inner folds."""
        params = self.apply_preset()
        return params.voting == "margins" and params.search == "joint"
