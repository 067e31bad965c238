"""Decoding of the predict options in a query string or a JSON body."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from app.core.errors import InputError
from widefold.schemas.predictions import EXPLAIN_VALUES, PredictRequestOptions

OPTION_NAMES = frozenset(PredictRequestOptions.model_fields)
QUERY_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    name: TypeAdapter(field.rebuild_annotation())
    for name, field in PredictRequestOptions.model_fields.items()
}
ALLOWED_VALUES = {
    "absent_features": '"zero", or omitted',
    "explain": f"{EXPLAIN_VALUES}, or omitted",
}


def override_options(
    options: PredictRequestOptions, fields: Mapping[str, object]
) -> PredictRequestOptions:
    """Return `options` with the values that `fields` sets. Other fields are ignored."""
    if OPTION_NAMES.isdisjoint(fields):
        return options
    overrides = {name: fields[name] for name in OPTION_NAMES.intersection(fields)}
    try:
        return PredictRequestOptions.model_validate(vars(options) | overrides, strict=True)
    except ValidationError as error:
        [name] = error.errors()[0]["loc"]
        allowed_values = ALLOWED_VALUES.get(str(name), "true or false")
        raise InputError(f"`{name}` must be {allowed_values}.") from error


def parse_query_values(query: Mapping[str, str]) -> dict[str, object]:
    """Return the options in `query`, with each valid string converted to its type."""
    fields: dict[str, object] = {name: query[name] for name in OPTION_NAMES.intersection(query)}
    for name, value in fields.items():
        with suppress(ValidationError):
            fields[name] = QUERY_ADAPTERS[name].validate_python(value)
    return fields
