"""Datasets: uploaded files, stored as parsed matrices."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import select

from app.core.artifact.dataset_file import read_samples, save_samples
from app.core.data.types import Columns, Samples
from app.models.database import Database
from app.models.orm import DatasetRow, generate_id, get_utc_now
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions, SourceFile
from app.readers.read import fill_omitted_columns, orient_unlabeled_samples, read_dataset
from app.readers.result import ReadResult
from app.readers.samples.annotations import restore_feature_columns
from app.services.chunks import copy_chunks, delete_chunks, open_spooled_file, store_chunks
from app.services.resources import (
    IdempotencyKey,
    Pagination,
    check_no_active_jobs,
    create_idempotently,
    find_by_idempotency_key,
    get_row,
    list_page,
    make_not_found_error,
    sanitize_name,
)
from widefold.schemas.base import Page
from widefold.schemas.datasets import Dataset


@dataclass(frozen=True)
class DatasetUpload:
    file: SourceFile
    labels: SourceFile | None
    options: ReadOptions
    name: str | None


def preview_dataset(upload: DatasetUpload, limits: ReadLimits) -> Dataset:
    read_result = read_dataset(upload.file, upload.labels, upload.options, limits)
    return _describe_dataset(_make_dataset_row(upload, read_result)).model_copy(update={"id": None})


def create_dataset(
    database: Database,
    upload: DatasetUpload,
    limits: ReadLimits,
    idempotency_key: IdempotencyKey | None,
) -> Dataset:
    existing_row = find_by_idempotency_key(database, DatasetRow, idempotency_key)
    if existing_row is not None:
        return _describe_dataset(existing_row)
    read_result = read_dataset(upload.file, upload.labels, upload.options, limits)
    row = _make_dataset_row(upload, read_result)
    with open_spooled_file() as file:
        save_samples(read_result.samples, file)
        return _describe_dataset(
            create_idempotently(
                database, row, idempotency_key, lambda session: store_chunks(session, row.id, file)
            )
        )


def get_dataset(database: Database, dataset_id: str) -> Dataset:
    with database.read() as session:
        return _describe_dataset(get_row(session, DatasetRow, dataset_id))


def find_dataset_name(database: Database, dataset_id: str | None) -> str | None:
    """Return the dataset's name, or None if it was deleted."""
    with database.read() as session:
        return session.scalar(select(DatasetRow.name).filter_by(id=dataset_id))


def list_datasets(database: Database, pagination: Pagination, name: str | None) -> Page[Dataset]:
    return list_page(database, DatasetRow, _describe_dataset, pagination, name=name)


def load_samples(database: Database, dataset_id: str) -> Samples:
    with open_spooled_file() as file:
        with database.read() as session:
            get_row(session, DatasetRow, dataset_id)
            if not copy_chunks(session, dataset_id, file):
                raise make_not_found_error(DatasetRow, dataset_id)
        return read_samples(file)


def load_cohort(database: Database, dataset_id: str, expected: Columns) -> Samples:
    """Load a dataset for a model whose columns are `expected`."""
    reading = get_dataset(database, dataset_id).reading
    samples = orient_unlabeled_samples(load_samples(database, dataset_id), expected)
    return fill_omitted_columns(restore_feature_columns(samples, expected), reading, expected)


def delete_dataset(database: Database, dataset_id: str) -> None:
    """Delete a dataset but not its models. Raise ConflictError while an active job uses it."""
    with database.write() as session:
        row = get_row(session, DatasetRow, dataset_id, lock=True)
        check_no_active_jobs(session, "The dataset is in use", dataset_id=dataset_id)
        delete_chunks(session, dataset_id)
        session.delete(row)
    database.reclaim_space()


def _make_dataset_row(upload: DatasetUpload, read_result: ReadResult) -> DatasetRow:
    samples = read_result.samples
    batch = samples.batch
    return DatasetRow(
        id=generate_id("data"),
        created_at=get_utc_now(),
        name=upload.name or sanitize_name(upload.file.filename),
        n_samples=samples.values.shape[0],
        n_features=samples.values.shape[1],
        description={
            "label": read_result.reading.label,
            "classes": dict(sorted(Counter(samples.labels).items())),
            "reading": read_result.reading.model_dump(mode="json"),
            "warnings": [warning.model_dump() for warning in read_result.warnings],
        },
        design={
            "labels": samples.labels,
            "groups": samples.groups,
            "batch": {"name": batch.name, "values": batch.values} if batch else None,
        },
    )


def _describe_dataset(row: DatasetRow) -> Dataset:
    return Dataset(
        id=row.id,
        name=row.name,
        created_at=row.created_at,
        n_samples=row.n_samples,
        n_features=row.n_features,
        **row.description,
    )
