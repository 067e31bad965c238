"""ORM models. Text from uploaded files is stored in JSON columns, which accept any character."""

import secrets
from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, MetaData, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

JsonDocument = dict[str, Any]


def generate_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def get_utc_now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """A timestamp read back in UTC. SQLite drops the time zone; Postgres uses the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class Base(DeclarativeBase):
    # Named constraints, so that later migrations can alter them on SQLite.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[object, object]] = {
        JsonDocument: JSON,
        list[JsonDocument]: JSON,
        datetime: UtcDateTime,
    }


class Resource(Base):
    """A row of an API collection, which is listed by descending `created_at`."""

    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now, index=True)


class IdempotentResource(Resource):
    """A resource whose creation can be retried with an Idempotency-Key."""

    __abstract__ = True

    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_hash: Mapped[str | None]


class DatasetRow(IdempotentResource):
    __tablename__ = "datasets"

    name: Mapped[str]
    n_samples: Mapped[int]
    n_features: Mapped[int]
    description: Mapped[JsonDocument]  # label, classes, reading, warnings
    # Labels and groups, so that a job can be validated without loading the matrix.
    design: Mapped[JsonDocument] = mapped_column(deferred=True)


class ModelRow(Resource):
    __tablename__ = "models"

    name: Mapped[str | None]
    method: Mapped[str]
    # No foreign keys: a model outlives its dataset, its job and its parent.
    dataset_id: Mapped[str | None] = mapped_column(index=True)
    job_id: Mapped[str | None] = mapped_column(unique=True)
    parent_id: Mapped[str | None] = mapped_column(index=True)
    card: Mapped[JsonDocument]
    score: Mapped[JsonDocument]
    metrics: Mapped[JsonDocument] = mapped_column(deferred=True)


class EvaluationRow(Resource):
    __tablename__ = "evaluations"

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id", ondelete="CASCADE"), index=True)
    dataset_id: Mapped[str]
    metrics: Mapped[JsonDocument]
    predictions: Mapped[list[JsonDocument]] = mapped_column(deferred=True)


class AliasRow(Resource):
    __tablename__ = "aliases"

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"), index=True)
    previous_model_id: Mapped[str | None] = mapped_column(
        ForeignKey("models.id", ondelete="SET NULL"), index=True
    )
    moved_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class JobRow(IdempotentResource):
    __tablename__ = "jobs"
    __table_args__ = (Index("ix_jobs_status", "status", "created_at"),)

    name: Mapped[str | None]
    dataset_id: Mapped[str] = mapped_column(index=True)
    # The model that an adaptation job adapts; None for a training job.
    parent_id: Mapped[str | None] = mapped_column(index=True)
    plan: Mapped[JsonDocument]
    warnings: Mapped[list[JsonDocument]]
    status: Mapped[str] = mapped_column(default="queued")
    progress: Mapped[float] = mapped_column(default=0.0)
    stage: Mapped[str] = mapped_column(default="queued")
    attempts: Mapped[int] = mapped_column(default=0)
    worker_id: Mapped[str | None]  # the worker of the latest attempt
    model_id: Mapped[str | None] = mapped_column(
        ForeignKey("models.id", ondelete="SET NULL"), index=True
    )
    error: Mapped[str | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    def mark_finished(self, status: str, error: str | None = None) -> None:
        self.status = self.stage = status
        self.error = error
        self.finished_at = get_utc_now()


class WorkerRow(Base):
    """A job worker and its last heartbeat. The row is deleted when it is declared dead."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    seen_at: Mapped[datetime]


class ChunkRow(Base):
    """One chunk of a dataset's matrix or of a model file."""

    __tablename__ = "chunks"

    owner_id: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    data: Mapped[bytes]
