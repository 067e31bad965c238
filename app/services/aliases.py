"""Aliases: mutable names that resolve to model ids."""

from sqlalchemy.exc import IntegrityError

from app.core.errors import InputError
from app.models.database import Database
from app.models.orm import AliasRow, ModelRow, get_utc_now
from app.services.errors import ConflictError
from app.services.registry import get_model_row
from app.services.resources import Pagination, get_row, list_page
from widefold.schemas.aliases import Alias, validate_alias_name
from widefold.schemas.base import Page


def set_alias(database: Database, name: str, reference: str) -> Alias:
    try:
        validate_alias_name(name)
    except ValueError as error:
        raise InputError(str(error)) from error
    try:
        return _upsert_alias(database, name, reference)
    except IntegrityError:  # A concurrent request inserted the alias, so the retry updates it.
        return _upsert_alias(database, name, reference)


def roll_back_alias(database: Database, name: str) -> Alias:
    with database.write() as session:
        row = get_row(session, AliasRow, name, lock=True)
        if row.previous_model_id is None:
            raise ConflictError(
                "The alias has no previous model, or that model was deleted. "
                "Set its model with PUT."
            )
        _retarget_alias(row, get_row(session, ModelRow, row.previous_model_id, lock=True).id)
        return _describe_alias(row)


def get_alias(database: Database, name: str) -> Alias:
    with database.read() as session:
        return _describe_alias(get_row(session, AliasRow, name))


def list_aliases(database: Database, pagination: Pagination, model_id: str | None) -> Page[Alias]:
    return list_page(database, AliasRow, _describe_alias, pagination, model_id=model_id)


def delete_alias(database: Database, name: str) -> None:
    with database.write() as session:
        session.delete(get_row(session, AliasRow, name, lock=True))


def _upsert_alias(database: Database, name: str, reference: str) -> Alias:
    with database.write() as session:
        row = session.get(AliasRow, name, with_for_update=True)
        model_id = get_model_row(session, reference, lock=True).id
        if row is None:
            row = AliasRow(id=name, model_id=model_id, moved_at=get_utc_now())
            session.add(row)
        elif row.model_id != model_id:  # A repeated request must not reset previous_model_id.
            _retarget_alias(row, model_id)
        return _describe_alias(row)


def _retarget_alias(row: AliasRow, model_id: str) -> None:
    row.previous_model_id = row.model_id
    row.model_id = model_id
    row.moved_at = get_utc_now()


def _describe_alias(row: AliasRow) -> Alias:
    return Alias(
        name=row.id,
        model_id=row.model_id,
        previous_model_id=row.previous_model_id,
        moved_at=row.moved_at,
    )
