"""The parameters of the method `logistic`."""

from pydantic import Field

from app.core.estimators.params import CommonParams


class LogisticParams(CommonParams):
    """Parameters of the method `logistic`. Inner cross-validation selects the penalty strength."""

    l1_ratio: float = Field(
        0.5,
        ge=0.01,
        le=1,
        description="The L1 fraction of the elastic-net penalty. 1 is the lasso, which selects "
        "the fewest features.",
    )

    def is_self_calibrating(self) -> bool:
        return True
