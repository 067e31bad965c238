"""Routes that upload, get, list and delete datasets."""

import asyncio
import hashlib
from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile
from pydantic import ConfigDict, Field, model_validator

from app.api.codecs.uploads import create_upload_directory, save_upload
from app.api.dependencies import (
    AppStateDependency,
    FilterQuery,
    IdempotencyKeyHeader,
    PaginationDependency,
)
from app.readers.options import ReadOptions
from app.services import datasets
from app.services.datasets import DatasetUpload
from app.services.resources import IdempotencyKey, ResourceName
from widefold.schemas.base import Page
from widefold.schemas.datasets import Dataset

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


class FileForm(ReadOptions):
    """A data file and its parsing options."""

    model_config = ConfigDict(extra="forbid")

    file: UploadFile = Field(description="The data, in any supported format.")

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, fields: dict[str, object]) -> dict[str, object]:
        """Treat empty fields as unset; browsers submit empty inputs, including file inputs."""
        return {
            name: value
            for name, value in fields.items()
            if value not in ("", [""]) and getattr(value, "filename", None) != ""
        }

    def get_read_options(self) -> ReadOptions:
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.model_fields})


class DatasetForm(FileForm):
    labels: UploadFile | None = Field(None, description="A second file with the class labels.")
    name: ResourceName | None = Field(None, description="Defaults to the filename.")
    dry_run: bool = Field(False, description="Parse the file without storing it.")


@router.post("", status_code=201, responses={200: {"model": Dataset, "description": "A dry run"}})
async def upload_dataset(
    state: AppStateDependency,
    form: Annotated[DatasetForm, Form(media_type="multipart/form-data")],
    response: Response,
    idempotency_key: IdempotencyKeyHeader = None,
) -> Dataset:
    """Parse a file and store it as a dataset. `reading` reports how it was parsed."""
    async with create_upload_directory() as directory:
        upload = DatasetUpload(
            file=await save_upload(form.file, directory / "file"),
            labels=await save_upload(form.labels, directory / "labels") if form.labels else None,
            options=form.get_read_options(),
            name=form.name,
        )
        if form.dry_run:
            response.status_code = 200
            return await state.process_pool.run(datasets.preview_dataset, upload, state.settings)
        key = None
        if idempotency_key:
            key = IdempotencyKey(idempotency_key, await asyncio.to_thread(_hash_upload, upload))
        dataset = await state.process_pool.run_with_database(
            datasets.create_dataset, upload, state.settings, key
        )
    response.headers["Location"] = f"/v1/datasets/{dataset.id}"
    return dataset


@router.get("")
def list_datasets(
    state: AppStateDependency, pagination: PaginationDependency, name: FilterQuery = None
) -> Page[Dataset]:
    return datasets.list_datasets(state.database, pagination, name)


@router.get("/{id}")
def get_dataset(state: AppStateDependency, id: str) -> Dataset:
    return datasets.get_dataset(state.database, id)


@router.delete("/{id}", status_code=204)
def delete_dataset(state: AppStateDependency, id: str) -> None:
    """Delete a dataset but not its models. Returns 409 while a queued or running job uses it."""
    datasets.delete_dataset(state.database, id)


def _hash_upload(upload: DatasetUpload) -> str:
    options = upload.options.model_dump_json(exclude_defaults=True)
    digest = hashlib.sha256(repr((upload.name, options)).encode())
    for source in filter(None, (upload.file, upload.labels)):
        with source.path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
