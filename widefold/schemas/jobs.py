"""Training and adaptation jobs."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from widefold.schemas.base import Notice

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE_JOB_STATUSES = ("queued", "running")  # the statuses of an unfinished job


class Job(BaseModel):
    id: str
    status: JobStatus
    progress: float = Field(description="Completed fraction of the job, from 0 to 1.")
    stage: str = Field(description="Human-readable description of the current stage.")
    model_id: str | None = Field(
        description="Id of the trained model; null before it exists and after it is deleted."
    )
    error: str | None = Field(description="Error message of a failed job.")
    name: str | None
    dataset_id: str
    parent_id: str | None = Field(
        None,
        description="Id of the model that the job adapts; null for a training job. The method, "
        "normalization, seed and class mapping of an adaptation are those of that model.",
    )
    class_proportions: dict[str, float] | None = Field(
        None, description="For an adaptation to an unlabelled cohort, as fractions."
    )
    # Unconstrained types, so that a stored job stays valid when the request schema changes.
    absent_features: str | None = Field(None, description="For an adaptation, as submitted.")
    method: str
    params: dict[str, Any] = Field(description="As submitted; the model has the resolved values.")
    normalization: str | None = Field(
        None, description="As submitted; null if release 0.1.0 stored the job."
    )
    evaluation: dict[str, Any]
    seed: int
    exclude_classes: list[str]
    merge_classes: dict[str, str]
    allow_confounding: bool = False
    operating_point: dict[str, Any] | None = None
    warnings: list[Notice] = Field(description="Adjustments of the plan to the dataset.")
    attempts: int = Field(description="Number of training attempts; above 1 after a crash.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE_JOB_STATUSES
