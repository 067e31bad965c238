"""Decoding of the JSON body of a predict request."""

from simdjson import Array

from app.api.codecs.column_cache import parse_columns
from app.api.codecs.json_parser import JsonBody, JsonValue, get_fields, get_length
from app.api.codecs.options import OPTION_NAMES, override_options
from app.api.codecs.records import decode_records
from app.api.codecs.rows import check_row_count, check_row_lengths, decode_rows
from app.core.data.cells import make_row_ids
from app.core.data.types import Columns
from app.core.errors import InputError, LimitError, format_names
from app.services.prediction import PredictionRequest
from widefold.schemas.predictions import PredictRequestOptions

FIELD_NAMES = frozenset({"rows", "records", "columns", "ids", *OPTION_NAMES})
USAGE = 'Send {"rows": [[...]]} or {"records": [{"name": value}]}, with optional "ids".'
MAX_COLUMNS = 10_000_000


def decode_predict_request(
    content: bytes, expected: Columns, max_rows: int, query_options: PredictRequestOptions
) -> PredictionRequest:
    """Decode `rows` or `records` for a model whose columns are `expected`."""
    body = JsonBody(content)
    fields = _get_non_null_fields(body)
    if ("rows" in fields) == ("records" in fields) or {"records", "columns"} <= fields.keys():
        raise InputError(f"The body needs `rows`, with optional `columns`, or `records`. {USAGE}")
    options = override_options(query_options, fields)
    array = fields.get("rows", fields.get("records"))
    if not isinstance(array, Array) or not len(array):
        raise InputError(f"The body has no list of samples. {USAGE}")
    row_count = get_length(array)
    check_row_count(row_count, max_rows)
    sample_ids = _decode_ids(fields.get("ids"), row_count)

    if "records" in fields:
        samples, warnings = decode_records(body, array, expected, sample_ids, options)
        return PredictionRequest(samples, options, warnings)
    if "columns" in fields:
        columns = _decode_columns(body, fields["columns"])
        check_row_lengths(array, len(columns.names), "`columns` names")
    else:
        columns = expected
        check_row_lengths(array, len(columns.names), "the model takes")
    other_array_count = len(fields.keys() & {"columns", "ids"})
    samples = decode_rows(body, array, columns, sample_ids, other_array_count)
    return PredictionRequest(samples, options)


def _get_non_null_fields(body: JsonBody) -> dict[str, JsonValue]:
    """Return the fields that are set. A null field, even an unknown one, is treated as absent."""
    if not FIELD_NAMES.issuperset(body.root):
        body.check_length(body.root)
        set_names = {name for name, value in body.root.items() if value is not None}
        if unknown_names := sorted(set_names - FIELD_NAMES):
            raise InputError(
                f"The body has the unknown field {format_names(unknown_names)}. {USAGE}"
            )
    fields = get_fields(body.root, FIELD_NAMES)
    return {name: value for name, value in fields.items() if value is not None}


def _decode_ids(sample_ids: JsonValue, row_count: int) -> list[str]:
    if sample_ids is None:
        return make_row_ids(row_count)
    if not isinstance(sample_ids, Array) or get_length(sample_ids) != row_count:
        raise InputError(f"`ids` must list one id for each of the {row_count:,} samples.")
    if not {str, int}.issuperset(map(type, sample_ids)):
        raise InputError("`ids` must contain only strings or integers.")
    return [str(sample_id) for sample_id in sample_ids]


def _decode_columns(body: JsonBody, names: JsonValue) -> Columns:
    if not isinstance(names, Array) or not len(names):
        raise InputError("`columns` must be a list of names, as strings.")
    if len(names) > MAX_COLUMNS:
        raise LimitError(
            f"`columns` has over {MAX_COLUMNS:,} names. Send only the model's columns."
        )
    body.check_length(names)
    return parse_columns(names.mini)
