"""Model metadata, including the settings that reproduce a model."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from widefold.schemas.base import Notice, Record
from widefold.schemas.operating_point import OperatingPoint
from widefold.schemas.scores import Interval

MODEL_ID_PREFIX = "mdl"


class EvaluationSettings(Record):
    folds: int
    repeats: int
    permutations: int
    panel_curve: bool
    grouped: bool = Field(
        description="Whether the samples of a group were assigned to the same fold."
    )


class Adaptation(Record):
    """How a model was adapted to another site."""

    parent_id: str = Field(description="Id of the model that was adapted. It may be deleted.")
    data_hash: str = Field(description="SHA-256 of the reference samples.")
    n_samples: int = Field(description="Number of reference samples.")
    class_counts: dict[str, int] | None = Field(
        description="Number of reference samples in each class; null for an unlabelled cohort."
    )
    class_proportions: dict[str, float] | None = Field(
        description="The stated class proportions of an unlabelled cohort."
    )
    n_absent_features: int = Field(
        description="Number of the parent's features that the site does not measure."
    )


class ModelCard(Record):
    method: str
    normalization: str = Field("none", description="The resolved per-sample normalization.")
    params: dict[str, Any] = Field(description="Every parameter, with defaults resolved.")
    classes: list[str] = Field(description="In the order of the predicted probabilities.")
    class_counts: dict[str, int] = Field(description="Number of training samples in each class.")
    exclude_classes: list[str]
    merge_classes: dict[str, str]
    seed: int
    data_hash: str = Field(description="SHA-256 of the values, column names, labels and groups.")
    versions: dict[str, str] = Field(
        description="Versions of widefold and its numerical libraries."
    )
    evaluation: EvaluationSettings
    n_samples: int = Field(description="Number of training samples.")
    n_features: int = Field(description="Number of features required for prediction.")
    n_dataset_features: int = Field(description="Number of features in the training data.")
    calibrated: bool = Field(
        description="False if there were too few samples to calibrate the probabilities."
    )
    batch: str | None = Field(None, description="The batch annotation of the training data.")
    confounded: bool = Field(
        False, description="Whether the batch determines the class; see `allow_confounding`."
    )
    covariates: list[str] = Field([], description="Scored in the metrics; not used to predict.")
    operating_point: OperatingPoint | None = Field(
        None, description="If null, the most probable class is predicted."
    )
    adaptation: Adaptation | None = Field(None, description="Null unless the model is adapted.")
    warnings: list[Notice]


class ScoreSummary(BaseModel):
    """The main scores from the model's cross-validation."""

    accuracy: float
    accuracy_interval: Interval
    balanced_accuracy: float
    auc: float | None
    confounded: bool = Field(False, description="If true, the batch alone can explain the scores.")


class StoredModel(ModelCard):
    id: str
    name: str | None
    created_at: datetime
    dataset_id: str | None = Field(
        description="Id of the training dataset, which an adapted model shares with its parent; "
        "null for an imported model."
    )
    job_id: str | None
    parent_id: str | None = Field(None, description="Null unless the model is adapted.")
    score: ScoreSummary


class ModelColumns(BaseModel):
    names: list[str] = Field(description="Required features, in the order of unnamed rows.")
    levels: dict[str, list[str]] = Field(description="The training levels of each nominal feature.")
