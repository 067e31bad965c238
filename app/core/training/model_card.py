"""Builds the card that records how a model was trained."""

from functools import cache
from importlib.metadata import version

from app.core.data.hashing import hash_samples
from app.core.data.types import Samples
from app.core.estimators.calibration import MIN_CALIBRATION_ROWS
from app.core.training.fitting import FittedPlan
from app.core.training.plan import Plan
from widefold.schemas.metrics import Metrics
from widefold.schemas.models import EvaluationSettings, ModelCard
from widefold.schemas.operating_point import OperatingPoint

_RECORDED_LIBRARIES = ("widefold", "numpy", "scipy", "scikit-learn", "numba")


def build_model_card(
    samples: Samples, plan: Plan, fitted_plan: FittedPlan, metrics: Metrics
) -> ModelCard:
    classifier = fitted_plan.final.classifier
    resolved_params = classifier.resolved_params_.model_dump(mode="json")
    evaluation = plan.evaluation.model_dump() | {
        "folds": metrics.folds,
        "grouped": bool(samples.groups),
    }
    point = metrics.operating_point
    return ModelCard(
        method=plan.method,
        normalization=fitted_plan.final.train.normalizer.method,
        params=resolved_params | {"max_features": plan.params.max_features},
        classes=metrics.classes,
        class_counts={name: scores.support for name, scores in metrics.per_class.items()},
        exclude_classes=plan.exclude_classes,
        merge_classes=plan.merge_classes,
        seed=plan.seed,
        data_hash=hash_samples(samples),
        versions=_get_library_versions(),
        evaluation=EvaluationSettings(**evaluation),
        n_samples=metrics.n_samples,
        n_features=classifier.n_features_in_,
        n_dataset_features=len(samples.columns.names),
        calibrated=metrics.n_samples >= MIN_CALIBRATION_ROWS,
        batch=metrics.batch and metrics.batch.name,
        confounded=metrics.confounded,
        covariates=[covariate.name for covariate in samples.covariates],
        operating_point=point and OperatingPoint(**dict(point.target), threshold=point.threshold),
        warnings=metrics.warnings,
    )


@cache
def _get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in _RECORDED_LIBRARIES}
