"""The Open Inference Protocol (KServe V2) over REST, with the binary tensor extension."""

from enum import Enum
from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from app.api.codecs.bodies import decode_body
from app.api.codecs.tensors import (
    JSON_LENGTH_HEADER,
    decode_inference_request,
    encode_inference_response,
)
from app.api.dependencies import AppState, AppStateDependency, get_app_state
from app.api.openapi import EXAMPLE_PANEL_ROW, OpenApiObject, describe_path_parameter
from app.api.routing import RawRequestRoute
from app.core.artifact.status_summary import join_reasons
from app.services.errors import NotFoundError
from app.services.model_cache import CachedModel
from app.services.prediction import PredictionRequest, run_prediction

MODEL_VERSION = "1"  # Models are immutable, so each has one version.
MODEL_PATH = "/v2/models/{name}"
VERSIONED_MODEL_PATH = "/v2/models/{name}/versions/{version}"
TAGS: list[str | Enum] = ["open inference protocol"]

router = APIRouter(tags=TAGS)
infer_router = APIRouter(tags=TAGS, route_class=RawRequestRoute)


class ServerMetadata(BaseModel):
    name: str = "widefold"
    version: str
    extensions: list[str] = ["binary_tensor_data"]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str] = [MODEL_VERSION]
    platform: str = "widefold"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    classes: list[str] = Field(description="The order of the columns of `probabilities`.")


class ModelReadiness(BaseModel):
    name: str
    ready: bool = True


class OutputTensor(TensorMetadata):
    data: list[str] | list[float] | None = Field(
        None, description="Row-major values; absent for a binary output."
    )


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str
    parameters: dict[str, str] = Field(
        description="`model_id`, and `warnings` and `reasons` if there are any."
    )
    outputs: list[OutputTensor]


@router.get("/v2")
async def get_server_metadata() -> ServerMetadata:
    return ServerMetadata(version=version("widefold"))


@router.get(MODEL_PATH)
@router.get(VERSIONED_MODEL_PATH)
async def get_model_metadata(
    state: AppStateDependency, name: str, version: str = MODEL_VERSION
) -> ModelMetadata:
    model = (await _get_model_version(state, name, version)).model
    return ModelMetadata(
        name=name,
        inputs=[
            TensorMetadata(name="input", datatype="FP32", shape=[-1, len(model.columns.names)])
        ],
        outputs=[
            TensorMetadata(name="label", datatype="BYTES", shape=[-1]),
            TensorMetadata(name="probabilities", datatype="FP32", shape=[-1, len(model.classes)]),
            TensorMetadata(name="status", datatype="BYTES", shape=[-1]),
        ],
        classes=model.classes,
    )


@router.get(f"{MODEL_PATH}/ready")
@router.get(f"{VERSIONED_MODEL_PATH}/ready")
async def check_model_readiness(
    state: AppStateDependency, name: str, version: str = MODEL_VERSION
) -> ModelReadiness:
    await _get_model_version(state, name, version)
    return ModelReadiness(name=name)


def _describe_operation(*parameter_names: str) -> OpenApiObject:
    tensor = {"name": "input", "shape": [1, 5], "datatype": "FP32", "data": EXAMPLE_PANEL_ROW}
    schema = {"type": "object", "required": ["inputs"], "properties": {"inputs": {"type": "array"}}}
    content = {"application/json": {"schema": schema, "example": {"inputs": [tensor]}}}
    return {
        "parameters": [
            describe_path_parameter(name, f"The model's {name}.") for name in parameter_names
        ],
        "requestBody": {"required": True, "content": content},
    }


@infer_router.post(
    f"{VERSIONED_MODEL_PATH}/infer",
    response_model=InferenceResponse,
    openapi_extra=_describe_operation("name", "version"),
)
@infer_router.post(
    f"{MODEL_PATH}/infer",
    response_model=InferenceResponse,
    openapi_extra=_describe_operation("name"),
)
async def run_inference(request: Request) -> Response:
    """Classify the tensor `input` (FP32 or FP64) into `label`, `probabilities` and `status`.

    A rejected sample has an empty label and zero probabilities, unless `parameters.force` is true.
    """
    state = await get_app_state(request)
    name = request.path_params["name"]
    model_version = request.path_params.get("version", MODEL_VERSION)
    cached = await _get_model_version(state, name, model_version)
    inference_request, samples = await decode_body(
        request,
        state.process_pool,
        decode_inference_request,
        request.headers,
        cached.model.columns,
        state.settings,
    )
    options = inference_request.get_predict_options()
    result = await run_prediction(cached.model, PredictionRequest(samples, options))
    state.metrics.observe_predictions(result.statuses)
    parameters = {"model_id": cached.id}
    if result.warnings:
        parameters["warnings"] = " ".join(notice.message for notice in result.warnings)
    if any(result.reasons):
        parameters["reasons"] = join_reasons(result.reasons)
    envelope = {
        "model_name": name,
        "model_version": MODEL_VERSION,
        "id": inference_request.id or "",
        "parameters": parameters,
    }
    json_part, binary_tensors = encode_inference_response(inference_request, result, envelope)
    if not binary_tensors:
        return Response(json_part, media_type="application/json")
    return Response(
        b"".join([json_part, *binary_tensors]),
        headers={JSON_LENGTH_HEADER: str(len(json_part))},
        media_type="application/octet-stream",
    )


async def _get_model_version(state: AppState, name: str, version: str) -> CachedModel:
    if version != MODEL_VERSION:
        raise NotFoundError(
            f"Each model has only version {MODEL_VERSION}. Request it, or omit the version."
        )
    return await state.model_cache.get_model(name)
