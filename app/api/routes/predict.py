"""The route that predicts from JSON rows, JSON records or a file."""

import asyncio
import json

from fastapi import APIRouter, Request, Response
from pydantic import Field

from app.api.codecs.bodies import decode_body
from app.api.codecs.csv import OPENAPI_CSV_RESPONSES, is_csv_requested, make_csv_response
from app.api.codecs.json import decode_predict_request
from app.api.codecs.options import OPTION_NAMES, override_options, parse_query_values
from app.api.codecs.predictions import encode_prediction_json, make_prediction_table
from app.api.codecs.rows import check_row_count
from app.api.codecs.uploads import create_upload_directory, save_upload
from app.api.dependencies import AppState, get_app_state
from app.api.openapi import EXAMPLE_PANEL_ROW, OpenApiObject, describe_path_parameter
from app.api.routes.datasets import FileForm
from app.api.routing import RawRequestRoute
from app.core.artifact.model import PredictionResult
from app.core.data.types import Columns
from app.readers.options import REPEATABLE_READ_OPTIONS
from app.readers.read import read_cohort
from app.services.prediction import PredictionRequest, run_prediction
from widefold.schemas.base import Notice
from widefold.schemas.predictions import (
    DEFAULT_REQUEST_OPTIONS,
    STATUS_COUNTS_HEADER,
    WARNINGS_HEADER,
    PredictRequestOptions,
    PredictResponse,
    count_statuses,
)

router = APIRouter(tags=["predictions"], route_class=RawRequestRoute)

JsonCell = float | str | None


class PredictForm(PredictRequestOptions, FileForm, frozen=True):
    """A file of samples, parsed like a dataset."""


class RowsRequest(PredictRequestOptions, frozen=True):
    rows: list[list[JsonCell]] = Field(description="One list per sample; null is a missing value.")
    columns: list[str] | None = Field(None, description="Defaults to the model's columns.")
    ids: list[str] | None = None


class RecordsRequest(PredictRequestOptions, frozen=True):
    records: list[dict[str, JsonCell]] = Field(
        description="One object per sample, keyed by feature name."
    )
    ids: list[str] | None = None


def _describe_operation() -> OpenApiObject:
    examples = {
        "Records, for any model of the example": {
            "description": "A model with 2,000 features rejects a sample with only three values, "
            "so `force` is needed to classify it.",
            "value": {
                "records": [{"worst radius": 18.2, "worst perimeter": 120.5, "worst area": 1020}],
                "impute_missing": True,
                "force": True,
            },
        },
        "Rows, for a panel of five": {"value": {"rows": [EXAMPLE_PANEL_ROW], "ids": ["patient 7"]}},
    }
    json_schema = {"anyOf": [RowsRequest.model_json_schema(), RecordsRequest.model_json_schema()]}
    content = {
        "application/json": {"schema": json_schema, "examples": examples},
        "multipart/form-data": {"schema": PredictForm.model_json_schema()},
    }
    query_parameters = [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in PredictRequestOptions.model_json_schema()["properties"].items()
    ]
    return {
        "parameters": [describe_path_parameter("id", "A model id or an alias."), *query_parameters],
        "requestBody": {"required": True, "content": content},
    }


@router.post(
    "/v1/models/{id}/predict",
    response_model=PredictResponse,
    responses=OPENAPI_CSV_RESPONSES,
    openapi_extra=_describe_operation(),
)
async def predict_samples(request: Request) -> Response:
    """Classify samples. Send `Accept: text/csv` for CSV.

    Named columns are matched by exact, case-insensitive or normalized name. Others are ignored.
    Each sample has a status; a rejected one has no prediction unless `force` is set.
    With `explain`, each prediction lists the features that moved it most.
    """
    state = await get_app_state(request)
    options = DEFAULT_REQUEST_OPTIONS
    if request.scope["query_string"]:
        options = override_options(options, parse_query_values(request.query_params))
    cached = await state.model_cache.get_model(request.path_params["id"])
    is_multipart = request.headers.get("content-type", "").lower().startswith("multipart/")
    read_request = _read_file_request if is_multipart else _read_json_request
    prediction_request = await read_request(state, request, cached.model.columns, options)
    result = await run_prediction(cached.model, prediction_request)
    sample_ids = prediction_request.samples.ids
    state.metrics.observe_predictions(result.statuses)
    if is_csv_requested(request):
        return _make_csv_result(result, cached.id, sample_ids)
    if result.explanations is None:
        content = encode_prediction_json(result, cached.id, sample_ids)
    else:
        content = await asyncio.to_thread(encode_prediction_json, result, cached.id, sample_ids)
    return Response(content, media_type="application/json")


async def _read_json_request(
    state: AppState, request: Request, expected: Columns, query_options: PredictRequestOptions
) -> PredictionRequest:
    max_rows = state.settings.max_predict_rows
    return await decode_body(
        request, state.process_pool, decode_predict_request, expected, max_rows, query_options
    )


async def _read_file_request(
    state: AppState, request: Request, expected: Columns, query_options: PredictRequestOptions
) -> PredictionRequest:
    async with request.form(max_files=2) as fields, create_upload_directory() as directory:
        form = PredictForm.model_validate(
            {
                name: fields.getlist(name) if name in REPEATABLE_READ_OPTIONS else fields[name]
                for name in fields
            }
        )
        source = await save_upload(form.file, directory / "file")
        read_result = await state.process_pool.run(
            read_cohort, source, form.get_read_options(), state.settings, expected
        )
    check_row_count(len(read_result.samples.ids), state.settings.max_predict_rows)
    # Swagger UI submits every default, which must not override the query string.
    form_options = form.model_dump(include=set(OPTION_NAMES), exclude_defaults=True)
    options = override_options(query_options, form_options)
    return PredictionRequest(read_result.samples, options, read_result.warnings)


def _make_csv_result(result: PredictionResult, model_id: str, sample_ids: list[str]) -> Response:
    response = make_csv_response(*make_prediction_table(result, model_id, sample_ids))
    response.headers[STATUS_COUNTS_HEADER] = json.dumps(count_statuses(result.statuses))
    if result.warnings:
        response.headers[WARNINGS_HEADER] = json.dumps(result.warnings, default=Notice.model_dump)
    return response
