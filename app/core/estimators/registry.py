"""The registry of training methods."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from app.core.estimators.blend.params import BlendParams
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.logistic.params import LogisticParams
from app.core.estimators.params import CommonParams
from app.core.estimators.partition.params import PartitionParams

if TYPE_CHECKING:
    from app.core.estimators.base import WideClassifier
    from app.core.estimators.predictor import Predictor


@dataclass(frozen=True)
class Method:
    """Holds class names rather than classes, so that validating a plan imports no kernel."""

    params_type: type[CommonParams]
    package: str
    classifier_name: str
    predictor_name: str
    title: str
    description: str  # for a user who is choosing a method
    has_training_kernels: bool = True  # if so, a worker trains it once at startup

    @property
    def classifier_type(self) -> "type[WideClassifier]":
        name = f"{__package__}.{self.package}.classifier:{self.classifier_name}"
        return cast("type[WideClassifier]", resolve_name(name))

    @property
    def predictor_type(self) -> "type[Predictor]":
        name = f"{__package__}.{self.package}.predictor:{self.predictor_name}"
        return cast("type[Predictor]", resolve_name(name))


METHODS = {
    "srf": Method(
        ForestParams,
        package="forest",
        classifier_name="StratifiedRandomForestClassifier",
        predictor_name="Forest",
        title="Stratified random forest",
        description="The fastest. Good when a few features are informative and most are noise.",
    ),
    "rpe": Method(
        PartitionParams,
        package="partition",
        classifier_name="RedundancyPartitionClassifier",
        predictor_name="SvmEnsemble",
        title="Redundancy-partition SVM ensemble",
        description="Good when many features are correlated.",
    ),
    "auto": Method(
        BlendParams,
        package="blend",
        classifier_name="BlendedClassifier",
        predictor_name="Blend",
        title="Automatic blend",
        description="Blends forests, SVMs and ridge regression. Usually the most accurate.",
    ),
    "logistic": Method(
        LogisticParams,
        package="logistic",
        classifier_name="SparseLogisticClassifier",
        predictor_name="LogisticModel",
        title="Sparse logistic regression",
        description="Gives an equation that can be published. Usually less accurate.",
        has_training_kernels=False,
    ),
}
