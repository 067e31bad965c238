"""Job state transitions. Each locks the job row, so a late or repeated call is safe."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from app.models.database import Database
from app.models.orm import JobRow, JsonDocument, ModelRow, get_utc_now
from widefold.schemas.jobs import ACTIVE_JOB_STATUSES


@dataclass(frozen=True)
class Attempt:
    job_id: str
    worker_id: str
    number: int
    dataset_id: str
    plan: JsonDocument
    parent_id: str | None  # of the model to adapt


def begin_attempt(
    database: Database, job_id: str, worker_id: str, max_attempts: int, last_error: str
) -> Attempt | None:
    """Start the next attempt, or return None if the job has finished.

    A job that has reached `max_attempts` is marked as failed, with `last_error` in its message.
    """
    with database.write() as session:
        job = _lock_active_job(session, job_id)
        if job is None:
            return None
        if job.attempts >= max_attempts:
            job.mark_finished(
                "failed", f"The job failed after {job.attempts} attempts. {last_error}"
            )
            return None
        job.status = "running"
        job.stage = "loading"
        job.progress = 0.0
        job.attempts += 1
        job.worker_id = worker_id
        job.started_at = job.started_at or get_utc_now()
        return Attempt(job_id, worker_id, job.attempts, job.dataset_id, job.plan, job.parent_id)


def is_attempt_active(database: Database, attempt: Attempt) -> bool:
    """Return False once the job is cancelled, deleted or taken over by another worker."""
    query = select(JobRow.status).filter_by(id=attempt.job_id, worker_id=attempt.worker_id)
    with database.read() as session:
        return session.scalar(query) in ("running", "succeeded")


def record_progress(database: Database, attempt: Attempt, progress: float, stage: str) -> None:
    _update_running_job(database, attempt, progress=progress, stage=stage)


def requeue_job(database: Database, attempt: Attempt) -> None:
    """Requeue the job without counting `attempt`, which was interrupted by a shutdown."""
    _update_running_job(
        database,
        attempt,
        status="queued",
        stage="queued",
        progress=0.0,
        attempts=attempt.number - 1,
    )


def fail_job(database: Database, attempt: Attempt, message: str) -> None:
    with database.write() as session:
        job = _lock_active_job(session, attempt.job_id)
        if job is not None and job.worker_id == attempt.worker_id:
            job.mark_finished("failed", message.replace("\0", ""))  # Postgres cannot store a NUL


def complete_job(database: Database, job_id: str, add_model: Callable[..., ModelRow]) -> None:
    """Store the model and mark the job as succeeded atomically. A later attempt has no effect."""
    with database.write() as session:
        job = _lock_active_job(session, job_id)
        if job is not None:
            # An adapted model's scores and features come from its parent's training dataset.
            source = session.get_one(ModelRow, job.parent_id) if job.parent_id else job
            model = add_model(session, name=job.name, dataset_id=source.dataset_id, job_id=job_id)
            session.flush()
            job.model_id = model.id
            job.progress = 1.0
            job.mark_finished("succeeded")


def _lock_active_job(session: Session, job_id: str) -> JobRow | None:
    job = session.get(JobRow, job_id, with_for_update=True)
    return job if job is not None and job.status in ACTIVE_JOB_STATUSES else None


def _update_running_job(database: Database, attempt: Attempt, **values: object) -> None:
    statement = update(JobRow).filter_by(
        id=attempt.job_id, worker_id=attempt.worker_id, status="running"
    )
    with database.write() as session:
        session.execute(statement.values(**values))
