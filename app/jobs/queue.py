"""Submits and cancels jobs. The job row holds the state; DBOS delivers the id to a worker."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from app.core.data.types import Annotation
from app.core.training.adaptation_plan import validate_adaptation
from app.core.training.plan import validate_plan
from app.jobs.notifications import notify_workers
from app.models.database import Database
from app.models.orm import DatasetRow, JobRow, ModelRow, generate_id
from app.services.errors import OverloadedError
from app.services.jobs import AdaptationRequest, JobRequest, describe_job
from app.services.resources import (
    IdempotencyKey,
    create_idempotently,
    find_by_idempotency_key,
    get_row,
)
from app.settings import Settings
from widefold.schemas.jobs import ACTIVE_JOB_STATUSES, Job
from widefold.schemas.models import StoredModel

# Stored with every queued workflow. If one changes, jobs queued before the upgrade never run.
APPLICATION_NAME = "widefold"
APPLICATION_VERSION = "1"
QUEUE_NAME = "training"
WORKFLOW_NAME = "train"


class JobQueue:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._max_queued_jobs = settings.max_queued_jobs
        self.client = DBOSClient(
            system_database_engine=database.engine,
            application_name=APPLICATION_NAME,
            serializer=DBOSPortableJSONSerializer(),
            lazy=True,
            retry_connection_errors=False,
        )

    def submit(self, request: JobRequest, idempotency_key: IdempotencyKey | None = None) -> Job:
        """Store and enqueue a job in one transaction, unless `idempotency_key` already has one."""
        return self._submit_row(partial(self._build_training_row, request), idempotency_key)

    def submit_adaptation(
        self,
        get_parent: Callable[[], StoredModel],
        request: AdaptationRequest,
        idempotency_key: IdempotencyKey | None = None,
    ) -> Job:
        """Submit a job that adapts a model.

        `get_parent` is not called for a repeated request, whose parent may have been deleted.
        """
        build_row = partial(self._build_adaptation_row, get_parent, request)
        return self._submit_row(build_row, idempotency_key)

    def enqueue_workflow(self, session: Session, job_id: str) -> None:
        """Enqueue a workflow for `job_id`. Idempotent, because the workflow id is the job id."""
        options = EnqueueOptions(
            workflow_name=WORKFLOW_NAME,
            queue_name=QUEUE_NAME,
            workflow_id=job_id,
            app_version=APPLICATION_VERSION,
        )
        self.client.enqueue_in_transaction(session, options, job_id)
        notify_workers(self._database, session)

    def cancel(self, job_id: str) -> Job:
        """Cancel the job unless it has finished. Its worker polls the row and stops training."""
        with self._database.write() as session:
            row = get_row(session, JobRow, job_id, lock=True)
            was_queued = row.status == "queued"
            if row.status in ACTIVE_JOB_STATUSES:
                row.mark_finished("cancelled")
        if was_queued:
            with suppress(DBAPIError):  # optional: a worker would skip the cancelled job
                self.client.cancel_workflow(job_id)
        return describe_job(row)

    def close(self) -> None:
        self.client.destroy()

    def _submit_row(
        self, build_row: Callable[[], JobRow], idempotency_key: IdempotencyKey | None
    ) -> Job:
        existing_row = find_by_idempotency_key(self._database, JobRow, idempotency_key)
        if existing_row is not None:
            return describe_job(existing_row)
        row = build_row()

        def enqueue_new_job(session: Session) -> None:
            # The locks block the deletion of the job's inputs.
            get_row(session, DatasetRow, row.dataset_id, lock=True)
            if row.parent_id is not None:
                get_row(session, ModelRow, row.parent_id, lock=True)
            self._check_capacity(session)
            self.enqueue_workflow(session, row.id)

        return describe_job(
            create_idempotently(self._database, row, idempotency_key, enqueue_new_job)
        )

    def _build_training_row(self, request: JobRequest) -> JobRow:
        with self._database.read() as session:
            dataset = get_row(session, DatasetRow, request.dataset_id)
            design = dataset.design
            n_features = dataset.n_features
        batch = Annotation(role="batch", **design["batch"]) if design.get("batch") else None
        warnings = validate_plan(request, design["labels"], design["groups"], n_features, batch)
        return JobRow(
            id=generate_id("job"),
            name=request.name,
            dataset_id=request.dataset_id,
            plan=request.serialize_plan(),
            warnings=[warning.model_dump() for warning in warnings],
        )

    def _build_adaptation_row(
        self, get_parent: Callable[[], StoredModel], request: AdaptationRequest
    ) -> JobRow:
        with self._database.read() as session:
            labels = get_row(session, DatasetRow, request.dataset_id).design["labels"]
        parent = get_parent()
        warnings = validate_adaptation(parent, labels, request.class_proportions)
        return JobRow(
            id=generate_id("job"),
            name=request.name,
            dataset_id=request.dataset_id,
            parent_id=parent.id,
            plan=request.serialize_plan(parent),
            warnings=[warning.model_dump() for warning in warnings],
        )

    def _check_capacity(self, session: Session) -> None:
        query = select(func.count()).where(JobRow.status == "queued")
        queued_count = session.execute(query).scalar_one()  # includes the job being submitted
        if queued_count > self._max_queued_jobs:
            raise OverloadedError(
                f"The queue is full: {self._max_queued_jobs:,} jobs are queued "
                "(WIDEFOLD_MAX_QUEUED_JOBS). Retry later, cancel jobs, or add workers."
            )
