"""The algorithms. Exports load on first use, since scikit-learn and Numba are slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from app.core.artifact.serialization import load_model, save_model
    from app.core.estimators.blend.classifier import BlendedClassifier
    from app.core.estimators.forest.classifier import StratifiedRandomForestClassifier
    from app.core.estimators.logistic.classifier import SparseLogisticClassifier
    from app.core.estimators.partition.classifier import RedundancyPartitionClassifier
    from app.core.preprocessing.normalization.transformer import SampleNormalizer

__all__ = [
    "BlendedClassifier",
    "RedundancyPartitionClassifier",
    "SampleNormalizer",
    "SparseLogisticClassifier",
    "StratifiedRandomForestClassifier",
    "load_model",
    "save_model",
]

_EXPORT_MODULES = {
    "BlendedClassifier": "estimators.blend.classifier",
    "RedundancyPartitionClassifier": "estimators.partition.classifier",
    "SampleNormalizer": "preprocessing.normalization.transformer",
    "SparseLogisticClassifier": "estimators.logistic.classifier",
    "StratifiedRandomForestClassifier": "estimators.forest.classifier",
    "load_model": "artifact.serialization",
    "save_model": "artifact.serialization",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
