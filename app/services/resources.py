"""Operations common to all resources: lookup by id, pagination and idempotent creation."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.core.errors import InputError, format_names
from app.models.database import Database
from app.models.orm import IdempotentResource, JobRow, Resource
from app.services.errors import ConflictError, NotFoundError
from widefold.schemas.base import Page

ResourceRow = TypeVar("ResourceRow", bound=Resource)
IdempotentRow = TypeVar("IdempotentRow", bound=IdempotentResource)
Item = TypeVar("Item")

MAX_NAME_LENGTH = 200
# No control characters: Postgres cannot store a NUL, and the others corrupt terminal output.
ResourceName = Annotated[
    str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]*$")
]


@dataclass(frozen=True)
class Pagination:
    limit: int
    offset: int


@dataclass(frozen=True)
class IdempotencyKey:
    """An Idempotency-Key header value and the hash of the request that sent it."""

    key: str
    request_hash: str


def make_idempotency_key(
    key: str | None, request: BaseModel, path_id: str = ""
) -> IdempotencyKey | None:
    """Pair `key`, if one was sent, with the hash of a JSON `request` and the id in its path."""
    if not key:
        return None
    # Defaults are excluded so that the hash is stable across an upgrade that adds a parameter.
    content = path_id + request.model_dump_json(exclude_defaults=True)
    return IdempotencyKey(key, hashlib.sha256(content.encode()).hexdigest())


def check_no_active_jobs(session: Session, subject: str, **filters: str) -> None:
    """Raise ConflictError if an active job matches `filters`. `subject` starts the message."""
    active_jobs = select(JobRow.id).filter_by(finished_at=None, **filters)
    if job_ids := session.scalars(active_jobs).all():
        raise ConflictError(f"{subject} by job {format_names(job_ids)}. Wait for it or cancel it.")


def sanitize_name(text: str) -> str:
    """Convert arbitrary text, such as a filename, to a valid ResourceName."""
    return "".join(filter(str.isprintable, text))[:MAX_NAME_LENGTH] or "unnamed"


def make_not_found_error(table: type[Resource], resource_id: str) -> NotFoundError:
    resource_type = table.__name__.removesuffix("Row").lower()
    return NotFoundError(
        f"There is no {resource_type} {format_names([resource_id])}. It may have been deleted; "
        f"list the {table.__tablename__} to see the existing ids."
    )


def get_row(
    session: Session, table: type[ResourceRow], resource_id: str, *, lock: bool = False
) -> ResourceRow:
    """Return the row or raise NotFoundError. `lock` locks it until the transaction ends."""
    # Postgres raises an error when comparing text that contains a NUL.
    row = (
        session.get(table, resource_id, with_for_update=lock or None)
        if resource_id.isprintable()
        else None
    )
    if row is None:
        raise make_not_found_error(table, resource_id)
    return row


def list_page(
    database: Database,
    table: type[ResourceRow],
    describe_row: Callable[[ResourceRow], Item],
    pagination: Pagination,
    **filters: str | None,
) -> Page[Item]:
    """Return one page of `table`, newest first. A filter whose value is None is ignored."""
    conditions = {column: value for column, value in filters.items() if value is not None}
    query = select(table).filter_by(**conditions).order_by(table.created_at.desc(), table.id)
    with database.read() as session:
        total = session.scalar(select(func.count()).select_from(table).filter_by(**conditions))
        rows = session.scalars(query.limit(pagination.limit).offset(pagination.offset))
        return Page(total=total or 0, items=[describe_row(row) for row in rows])


def find_by_idempotency_key(
    database: Database, table: type[IdempotentRow], idempotency_key: IdempotencyKey | None
) -> IdempotentRow | None:
    """Return the row that a previous request with this key created, or None."""
    if idempotency_key is None:
        return None
    with database.read() as session:
        row = session.scalar(select(table).filter_by(idempotency_key=idempotency_key.key))
    if row is not None and row.request_hash != idempotency_key.request_hash:
        raise InputError(
            "This Idempotency-Key was already used with a different request. Send a new key."
        )
    return row


def create_idempotently(
    database: Database,
    row: IdempotentRow,
    idempotency_key: IdempotencyKey | None,
    after_insert: Callable[[Session], None],
) -> IdempotentRow:
    """Insert `row` and call `after_insert` in one transaction, and return `row`.

    If a concurrent request with the same key commits first, return its row instead.
    """
    if idempotency_key is not None:
        row.idempotency_key = idempotency_key.key
        row.request_hash = idempotency_key.request_hash
    try:
        with database.write() as session:
            session.add(row)
            session.flush()
            after_insert(session)
    except IntegrityError:
        existing_row = find_by_idempotency_key(database, type(row), idempotency_key)
        if existing_row is None:
            raise
        return existing_row
    return row
