"""The job request schemas, and queries and deletion of jobs."""

from datetime import timedelta
from typing import get_args

from pydantic import BaseModel, Field
from sqlalchemy import func, select

from app.core.data.labels import MAX_CLASSES
from app.core.training.adaptation_plan import normalize_class_proportions
from app.core.training.plan import ClassName, Plan
from app.models.database import Database
from app.models.orm import JobRow, JsonDocument, WorkerRow, get_utc_now
from app.services.errors import ConflictError
from app.services.resources import Pagination, ResourceName, get_row, list_page
from widefold.schemas.base import Page
from widefold.schemas.jobs import ACTIVE_JOB_STATUSES, Job, JobStatus
from widefold.schemas.models import ModelCard
from widefold.schemas.predictions import AbsentFeatures

MAX_HEARTBEAT_AGE = timedelta(seconds=15)


class JobRequest(Plan):
    dataset_id: str = Field(description="The dataset to train on.")
    name: ResourceName | None = Field(None, description="A name for the job and for its model.")

    def serialize_plan(self) -> JsonDocument:
        """Serialize the training plan, omitting unset `params` so that they follow the preset."""
        plan = self.model_dump(mode="json", exclude={"dataset_id", "name"})
        return plan | {"params": self.params.model_dump(mode="json", exclude_unset=True)}


class AdaptationRequest(BaseModel, extra="forbid", frozen=True):
    dataset_id: str = Field(description="Reference samples from the new site.")
    class_proportions: dict[ClassName, float] | None = Field(
        None,
        max_length=MAX_CLASSES,
        description="The expected fraction or percentage of each class in an unlabelled cohort. "
        "If it is set, the dataset's labels are ignored.",
    )
    absent_features: AbsentFeatures | None = Field(
        None,
        description="`zero`: the columns that the dataset lacks are zeros, as in a profile that "
        "lists only what was found. By default, the site does not measure them.",
    )
    name: ResourceName | None = Field(None, description="A name for the job and for its model.")

    def serialize_plan(self, parent: ModelCard) -> JsonDocument:
        """Serialize the normalized proportions, and the settings inherited from `parent`."""
        inherited_fields = {"method", "normalization", "seed", "exclude_classes", "merge_classes"}
        proportions, point = self.class_proportions, parent.operating_point
        return parent.model_dump(mode="json", include=inherited_fields) | {
            "params": {},
            "evaluation": {},
            "allow_confounding": parent.confounded,
            "operating_point": point and point.target.model_dump(),
            "class_proportions": proportions and normalize_class_proportions(parent, proportions),
            "absent_features": self.absent_features,
        }


def describe_job(row: JobRow) -> Job:
    columns = {name: getattr(row, name) for name in Job.model_fields if hasattr(row, name)}
    return Job.model_validate(row.plan | columns)


def get_job(database: Database, job_id: str) -> Job:
    with database.read() as session:
        return describe_job(get_row(session, JobRow, job_id))


def list_jobs(database: Database, pagination: Pagination, **filters: str | None) -> Page[Job]:
    return list_page(database, JobRow, describe_job, pagination, **filters)


def delete_job(database: Database, job_id: str) -> None:
    """Delete a finished job but not its model."""
    with database.write() as session:
        job = get_row(session, JobRow, job_id, lock=True)
        if job.status in ACTIVE_JOB_STATUSES:
            raise ConflictError(f"The job is {job.status}. Cancel it, or wait for it to finish.")
        session.delete(job)


def count_jobs_by_status(database: Database) -> dict[str, int]:
    with database.read() as session:
        counts = session.execute(select(JobRow.status, func.count()).group_by(JobRow.status))
        return dict.fromkeys(get_args(JobStatus), 0) | dict(counts.all())


def count_live_workers(database: Database) -> int:
    """Count the workers that have warmed up and sent a heartbeat within MAX_HEARTBEAT_AGE."""
    query = select(func.count()).where(WorkerRow.seen_at > get_utc_now() - MAX_HEARTBEAT_AGE)
    with database.read() as session:
        return session.execute(query).scalar_one()
