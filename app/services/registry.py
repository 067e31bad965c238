"""Stored models. A reference is a model id or an alias."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.artifact.model import Model
from app.core.artifact.serialization import load_model, remove_fingerprints
from app.core.errors import format_names
from app.models.database import Database
from app.models.orm import AliasRow, ModelRow, generate_id
from app.services.chunks import copy_chunks, delete_chunks, open_spooled_file, store_chunks
from app.services.errors import ConflictError
from app.services.resources import (
    Pagination,
    check_no_active_jobs,
    get_row,
    list_page,
    make_not_found_error,
    sanitize_name,
)
from widefold.schemas.base import Page
from widefold.schemas.metrics import Metrics
from widefold.schemas.models import MODEL_ID_PREFIX, ScoreSummary, StoredModel


def add_model(
    session: Session,
    model: Model,
    file: IO[bytes],
    *,
    name: str | None,
    dataset_id: str | None = None,
    job_id: str | None = None,
) -> ModelRow:
    """Insert `model` and its serialized form `file` in the caller's transaction."""
    metrics = model.metrics.model_dump(mode="json")
    adaptation = model.card.adaptation
    row = ModelRow(
        id=generate_id(MODEL_ID_PREFIX),
        name=name,
        method=model.card.method,
        dataset_id=dataset_id,
        job_id=job_id,
        # An imported file may hold any text.
        parent_id=sanitize_name(adaptation.parent_id) if adaptation else None,
        card=model.card.model_dump(mode="json"),
        score=ScoreSummary(
            **metrics, accuracy_interval=model.metrics.intervals.accuracy
        ).model_dump(),
        metrics=metrics,
    )
    session.add(row)
    session.flush()
    store_chunks(session, row.id, file)
    return row


def import_model(
    database: Database, path: Path, name: str | None, validate_model: Callable[[Model], None]
) -> StoredModel:
    with path.open("rb") as file:
        model = load_model(file)
        validate_model(model)
        with database.write() as session:
            return _describe_model(add_model(session, model, file, name=name))


def get_model_row(session: Session, reference: str, *, lock: bool = False) -> ModelRow:
    # A single query, so that a concurrent alias update and model deletion cannot cause a 404.
    alias_query = select(ModelRow).join(AliasRow, AliasRow.model_id == ModelRow.id)
    row: ModelRow | None = None
    if reference.isprintable():
        row = session.scalar(alias_query.where(AliasRow.id == reference))
    if row and not lock:
        return row
    return get_row(session, ModelRow, row.id if row else reference, lock=lock)


def get_model(database: Database, reference: str) -> StoredModel:
    with database.read() as session:
        return _describe_model(get_model_row(session, reference))


def get_metrics(database: Database, reference: str) -> Metrics:
    with database.read() as session:
        return Metrics.model_validate(get_model_row(session, reference).metrics)


def list_models(
    database: Database, pagination: Pagination, **filters: str | None
) -> Page[StoredModel]:
    return list_page(database, ModelRow, _describe_model, pagination, **filters)


def export_model(database: Database, model_id: str) -> IO[bytes]:
    """Return the model as an open file, which the caller must close.

    Fingerprints are measurements of the training samples, so they stay on the server.
    """
    file = open_spooled_file()
    with _open_stored_file(database, model_id) as stored_file:
        remove_fingerprints(stored_file, file)
    return file


def load_stored_model(database: Database, model_id: str) -> Model:
    with _open_stored_file(database, model_id) as file:
        return load_model(file)


def delete_model(database: Database, reference: str) -> str:
    """Delete a model and its evaluations, and return its id.

    Raise ConflictError while an alias points to it or an active job adapts it.
    """
    with database.write() as session:
        row = get_model_row(session, reference, lock=True)
        if aliases := session.scalars(select(AliasRow.id).filter_by(model_id=row.id)).all():
            raise ConflictError(
                f"The alias {format_names(aliases)} points to the model. "
                "Update or delete the alias first."
            )
        check_no_active_jobs(session, "The model is being adapted", parent_id=row.id)
        delete_chunks(session, row.id)
        session.delete(row)
    database.reclaim_space()
    return row.id


def _open_stored_file(database: Database, model_id: str) -> IO[bytes]:
    file = open_spooled_file()
    with database.read() as session:
        if not copy_chunks(session, model_id, file):
            raise make_not_found_error(ModelRow, model_id)
    return file


def _describe_model(row: ModelRow) -> StoredModel:
    return StoredModel(
        id=row.id,
        name=row.name,
        created_at=row.created_at,
        dataset_id=row.dataset_id,
        job_id=row.job_id,
        parent_id=row.parent_id,
        score=ScoreSummary(**row.score),
        **row.card,
    )
