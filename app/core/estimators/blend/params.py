"""The parameters of the method `auto`."""

from app.core.estimators.params import CommonParams


class BlendParams(CommonParams):
    """Parameters of the method `auto`. Its members' hyperparameters are not configurable."""

    def is_self_calibrating(self) -> bool:
        return True
