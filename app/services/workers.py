"""The registry of job workers and their heartbeats."""

from datetime import datetime

from sqlalchemy import delete, select

from app.models.database import Database
from app.models.orm import JobRow, WorkerRow, get_utc_now
from widefold.schemas.jobs import ACTIVE_JOB_STATUSES


def record_heartbeat(database: Database, worker_id: str) -> dict[str, datetime]:
    """Update `seen_at` for `worker_id`, and return each worker's `seen_at`, by its own clock."""
    with database.write() as session:
        session.merge(WorkerRow(id=worker_id, seen_at=get_utc_now()))
        return {row.id: row.seen_at for row in session.scalars(select(WorkerRow))}


def deregister_worker(database: Database, worker_id: str) -> None:
    with database.write() as session:
        session.execute(delete(WorkerRow).filter_by(id=worker_id))


def list_active_job_ids(database: Database) -> list[str]:
    query = (
        select(JobRow.id).where(JobRow.status.in_(ACTIVE_JOB_STATUSES)).order_by(JobRow.created_at)
    )
    with database.read() as session:
        return list(session.scalars(query))
