"""Routes that get, list, delete, export and import models."""

import asyncio
import os
from collections.abc import Iterator
from typing import IO, Annotated

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import StreamingResponse

from app.api.codecs.uploads import create_upload_directory, save_upload
from app.api.dependencies import (
    AppStateDependency,
    FilterQuery,
    ModelReferencePath,
    PaginationDependency,
)
from app.core.artifact.model import Model
from app.core.errors import InputError
from app.services import registry
from app.services.chunks import CHUNK_BYTES
from app.services.resources import ResourceName
from widefold.schemas.base import Page
from widefold.schemas.models import StoredModel

router = APIRouter(prefix="/v1/models", tags=["models"])

MODEL_MEDIA_TYPE = "application/zip"


@router.get("")
def list_models(
    state: AppStateDependency,
    pagination: PaginationDependency,
    dataset_id: FilterQuery = None,
    method: FilterQuery = None,
    parent_id: FilterQuery = None,
) -> Page[StoredModel]:
    return registry.list_models(
        state.database, pagination, dataset_id=dataset_id, method=method, parent_id=parent_id
    )


@router.post("/import", status_code=201)
async def import_model(
    state: AppStateDependency,
    file: UploadFile,
    response: Response,
    name: Annotated[ResourceName | None, Form()] = None,
) -> StoredModel:
    """Store an exported model under a new id. Its predictions are unchanged."""
    async with create_upload_directory() as directory:
        source = await save_upload(file, directory / "file")
        model = await state.process_pool.run_with_database(
            registry.import_model, source.path, name, _check_report_renders
        )
    response.headers["Location"] = f"/v1/models/{model.id}"
    return model


@router.get("/{id}")
def get_model(state: AppStateDependency, reference: ModelReferencePath) -> StoredModel:
    return registry.get_model(state.database, reference)


@router.delete("/{id}", status_code=204)
async def delete_model(state: AppStateDependency, reference: ModelReferencePath) -> None:
    """Delete a model and its evaluations. Returns 409 while an alias or an active job uses it."""
    model_id = await asyncio.to_thread(registry.delete_model, state.database, reference)
    state.model_cache.invalidate_reference(model_id)


@router.get(
    "/{id}/export", response_class=Response, responses={200: {"content": {MODEL_MEDIA_TYPE: {}}}}
)
def export_model(state: AppStateDependency, reference: ModelReferencePath) -> Response:
    """Download a model with its metrics and features, as a zip archive of arrays and JSON."""
    model_id = registry.get_model(state.database, reference).id
    file = registry.export_model(state.database, model_id)
    headers = {
        "Content-Disposition": f'attachment; filename="{model_id}.widefold"',
        "Content-Length": str(file.seek(0, os.SEEK_END)),
    }
    return StreamingResponse(_read_chunks(file), headers=headers, media_type=MODEL_MEDIA_TYPE)


def _check_report_renders(model: Model) -> None:
    """Validate the free-form metadata, which `load_model` skips and only the report reads."""
    from app.web.report import render_report

    try:
        render_report(model, model_id="", name=None, dataset_name=None)
    except Exception as error:
        raise InputError("The model file's metadata is damaged. Export it again.") from error


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
