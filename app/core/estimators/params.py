"""The parameters that every method takes."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field


class CommonParams(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    class_weight: Literal["balanced"] | None = Field(
        None, description="`balanced` gives every class the same total weight."
    )
    log_transform: bool = Field(
        False, description="Replace each value x by sign(x) log2(1 + |x|) before scaling."
    )

    def is_self_calibrating(self) -> bool:
        """Whether the estimator calibrates its probabilities on its own inner folds."""
        return False

    def is_published_method(self) -> bool:
        """Whether to omit what the method's paper lacks: normalization and censored values."""
        return False

    def limit_estimator_count(self, max_count: int) -> Self:
        """Return parameters for a cheaper fit. A method without `n_estimators` is unchanged."""
        return self

    def _fill_unset_values(self, preset: dict[str, Any]) -> Self:
        unset_values = {
            name: value for name, value in preset.items() if getattr(self, name) is None
        }
        return self.model_copy(update=unset_values)


class EnsembleParams(CommonParams):
    """Parameters of a method that fits `n_estimators` base estimators."""

    if TYPE_CHECKING:  # each subclass declares the field, with its own default and position
        n_estimators: int

    def limit_estimator_count(self, max_count: int) -> Self:
        if self.n_estimators <= max_count:
            return self
        return self.model_copy(update={"n_estimators": max_count})
