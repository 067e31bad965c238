"""The Open Inference Protocol's request and response bodies, in JSON and in binary."""

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, get_args

import numpy as np
import orjson
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, StrictBool
from simdjson import Array, Object

from app.api.codecs.json_parser import JsonBody, JsonValue, get_fields, get_length, read_numbers
from app.api.codecs.rows import (
    check_row_count,
    check_row_lengths,
    convert_cells,
    decode_rows,
    drop_levels,
)
from app.core.artifact.model import PredictionResult
from app.core.data.cells import make_row_ids, to_float32
from app.core.data.types import Columns, Float32Array, Samples
from app.core.errors import InputError, LimitError, format_names
from app.settings import Settings
from widefold.schemas.predictions import DEFAULT_REQUEST_OPTIONS, PredictRequestOptions

JSON_LENGTH_HEADER = "inference-header-content-length"
DTYPES = {"FP32": "<f4", "FP64": "<f8"}
MAX_LENGTH_DIGITS = 19

OutputName = Literal["label", "probabilities", "status"]
OUTPUT_NAMES: tuple[OutputName, ...] = get_args(OutputName)


class TensorParameters(BaseModel, frozen=True):
    binary_data_size: NonNegativeInt | None = None
    binary_data: StrictBool | None = None
    binary_data_output: StrictBool = False


class RequestParameters(TensorParameters, frozen=True):
    force: StrictBool = False


DEFAULT_PARAMETERS = RequestParameters()


class InputTensor(BaseModel):
    """An input's metadata. Its `data` is decoded separately, straight into an array."""

    name: Literal["input"]
    shape: tuple[PositiveInt, PositiveInt]  # samples x features
    datatype: Literal["FP32", "FP64"]
    parameters: TensorParameters | None = None


class RequestedOutput(BaseModel):
    name: OutputName
    parameters: TensorParameters | None = None


class InferenceRequest(BaseModel):
    id: str | None = Field(None, max_length=1000)
    inputs: tuple[InputTensor]
    outputs: list[RequestedOutput] | None = Field(None, max_length=len(OUTPUT_NAMES))
    parameters: RequestParameters | None = None

    def get_predict_options(self) -> PredictRequestOptions:
        if self.parameters and self.parameters.force:
            return PredictRequestOptions(force=True)
        return DEFAULT_REQUEST_OPTIONS


_REQUEST_FIELDS = frozenset(InferenceRequest.model_fields)
_TENSOR_FIELDS = frozenset({*InputTensor.model_fields, "data"})


def decode_inference_request(
    content: bytes, headers: Mapping[str, str], expected: Columns, settings: Settings
) -> tuple[InferenceRequest, Samples]:
    encoding = headers.get("content-encoding", "identity")
    content = _decompress_body(content, encoding, settings.max_json_bytes)
    json_length = _get_json_length(headers, len(content))
    body = JsonBody(content[:json_length])
    request, data = _parse_request(body)
    tensor = request.inputs[0]
    row_count, column_count = tensor.shape
    check_row_count(row_count, settings.max_predict_rows)
    if column_count != len(expected.names):
        raise InputError(
            f"The input has {column_count:,} features and the model takes "
            f"{len(expected.names):,}. Send the shape [samples, {len(expected.names)}]."
        )
    _check_levels_are_numeric(expected)
    if data is None:
        return request, _decode_binary_data(memoryview(content)[json_length:], tensor, expected)
    return request, _decode_json_data(body, data, request, expected)


def encode_inference_response(
    request: InferenceRequest, result: PredictionResult, envelope: Mapping[str, object]
) -> tuple[bytes, list[bytes]]:
    """Return the JSON part of the response and the binary tensors that follow it."""
    outputs = []
    binary_tensors = []
    for name, is_binary in _select_outputs(request).items():
        tensor = _get_output_tensor(result, name)
        output: dict[str, object] = {
            "name": name,
            "datatype": "FP32" if isinstance(tensor, np.ndarray) else "BYTES",
            "shape": tensor.shape if isinstance(tensor, np.ndarray) else [len(tensor)],
        }
        if is_binary:
            data = tensor.tobytes() if isinstance(tensor, np.ndarray) else _pack_strings(tensor)
            binary_tensors.append(data)
            output["parameters"] = {"binary_data_size": len(data)}
        else:
            output["data"] = tensor.ravel() if isinstance(tensor, np.ndarray) else tensor
        outputs.append(output)
    content = {**envelope, "outputs": outputs}
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), binary_tensors


def _get_output_tensor(result: PredictionResult, name: str) -> Float32Array | Sequence[str]:
    """Tensors have no null and JSON has no NaN: a rejected sample has an empty label and zeros."""
    if name == "status":
        return result.statuses
    if name == "label":
        return [label or "" for label in result.labels]
    return np.nan_to_num(result.probabilities) if None in result.labels else result.probabilities


def _select_outputs(request: InferenceRequest) -> dict[str, bool]:
    """Map the name of each requested output to whether it is sent as binary data."""
    default = (request.parameters or DEFAULT_PARAMETERS).binary_data_output
    if not request.outputs:
        return dict.fromkeys(OUTPUT_NAMES, default)
    outputs: dict[str, bool] = {}
    for output in request.outputs:
        is_binary = (output.parameters or DEFAULT_PARAMETERS).binary_data
        outputs[output.name] = default if is_binary is None else is_binary
    return outputs


def _decompress_body(content: bytes, encoding: str, max_bytes: int) -> bytes:
    if encoding.lower() == "identity":
        return content
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Detects a gzip or a zlib header.
    try:
        decompressed = decompressor.decompress(content, max_bytes + 1)
    except zlib.error as error:
        raise InputError(f"The body is not gzip or deflate data ({error}).") from error
    if len(decompressed) > max_bytes:
        raise LimitError(
            f"The decompressed request is larger than the limit of {max_bytes:,} bytes. "
            "Send fewer rows per request, or raise WIDEFOLD_MAX_JSON_BYTES."
        )
    return decompressed


def _get_json_length(headers: Mapping[str, str], body_length: int) -> int:
    value = headers.get(JSON_LENGTH_HEADER)
    if value is None:
        return body_length
    if not value.isdecimal() or len(value) > MAX_LENGTH_DIGITS or int(value) > body_length:
        raise InputError("Inference-Header-Content-Length must be the size of the JSON part.")
    return int(value)


def _parse_request(body: JsonBody) -> tuple[InferenceRequest, JsonValue]:
    """Return the validated request and the unconverted `data` of its input."""
    request_fields = get_fields(body.root, _REQUEST_FIELDS)
    inputs = request_fields.pop("inputs", None)
    tensor = inputs[0] if isinstance(inputs, Array) and len(inputs) == 1 else None
    if not isinstance(tensor, Object):
        raise InputError("`inputs` must list exactly one tensor, named 'input'.")
    tensor_fields = get_fields(tensor, _TENSOR_FIELDS)
    data = tensor_fields.pop("data", None)
    document = {name: body.to_python(value) for name, value in request_fields.items()}
    document["inputs"] = [{name: body.to_python(value) for name, value in tensor_fields.items()}]
    return InferenceRequest.model_validate(document), data


def _check_levels_are_numeric(expected: Columns) -> None:
    text_columns = [
        expected.names[index]
        for index, levels in expected.levels.items()
        if not all(level.lstrip("+-").replace(".", "", 1).isdecimal() for level in levels)
    ]
    if text_columns:
        raise InputError(
            f"The model's column {format_names(text_columns)} has text values, which a numeric "
            "tensor cannot represent. Send JSON or a file to /v1/models/{id}/predict."
        )


def _decode_binary_data(data: memoryview, tensor: InputTensor, expected: Columns) -> Samples:
    dtype = np.dtype(DTYPES[tensor.datatype])
    expected_size = tensor.shape[0] * tensor.shape[1] * dtype.itemsize
    declared_size = (tensor.parameters or DEFAULT_PARAMETERS).binary_data_size
    if len(data) != expected_size or declared_size != expected_size:
        raise InputError(
            f"The input needs `data`, or {expected_size:,} bytes after the JSON with that "
            f"`binary_data_size`; {len(data):,} bytes were sent."
        )
    values = to_float32(np.frombuffer(data, dtype)).reshape(tensor.shape)
    return Samples(values, drop_levels(expected), make_row_ids(len(values)))


def _decode_json_data(
    body: JsonBody, data: JsonValue, request: InferenceRequest, expected: Columns
) -> Samples:
    """Decode `data`, which is either a list of rows or one flat list in row-major order."""
    shape = request.inputs[0].shape
    row_count, column_count = shape
    if not isinstance(data, Array) or not len(data):
        raise _make_shape_error(shape)
    other_array_count = 2 if request.outputs is None else 3  # inputs, shape and outputs
    if not isinstance(data[0], Array):
        return _decode_flat_data(body, data, shape, expected, other_array_count)
    if get_length(data) != row_count:
        raise _make_shape_error(shape)
    check_row_lengths(data, column_count, "the model takes")
    return decode_rows(body, data, expected, make_row_ids(row_count), other_array_count)


def _decode_flat_data(
    body: JsonBody, data: Array, shape: tuple[int, int], expected: Columns, other_array_count: int
) -> Samples:
    row_count, column_count = shape
    has_nested_cells = body.has_extra_arrays(other_array_count + 1)
    numbers = None if has_nested_cells else read_numbers(data)
    cell_count = get_length(data) if numbers is None else len(numbers)
    if cell_count != row_count * column_count:
        raise _make_shape_error(shape)
    sample_ids = make_row_ids(row_count)
    if numbers is not None:
        return Samples(to_float32(numbers).reshape(shape), drop_levels(expected), sample_ids)

    def iterate_rows() -> Iterator[list[object]]:
        cells = iter(data)
        for _ in range(row_count):
            row: list[object] = list(islice(cells, column_count))
            if not {Array, Object}.isdisjoint(map(type, row)):
                row = list(map(body.to_python, row))
            yield row

    return convert_cells(iterate_rows, expected, sample_ids)


def _make_shape_error(shape: tuple[int, int]) -> InputError:
    return InputError(f"`data` does not fill the shape {list(shape)}. Correct `data` or `shape`.")


def _pack_strings(strings: Sequence[str]) -> bytes:
    """Encode a BYTES tensor: each element is a uint32 length followed by UTF-8."""
    elements = [string.encode() for string in strings]
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)
