"""Conversion between dataclasses and the JSON manifest and arrays of an archive."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import Any, get_args, get_origin

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from app.core.artifact.archive import Arrays
from app.core.data.stored_keys import get_stored_fields
from app.core.data.validation import validate_array_layout


def encode_value(value: Any, annotation: Any, path: str, arrays: Arrays) -> Any:
    """Return the JSON form of `value`. Each array is added to `arrays` and replaced by its path."""
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
        return path
    if is_dataclass(value):
        value_type: type = type(value)
        return {
            key: encode_value(
                getattr(value, field.attribute), field.annotation, f"{path}.{key}", arrays
            )
            for key, field in get_stored_fields(value_type).items()
        }
    if value is None:
        return None
    if not _contains_arrays(annotation):
        return _get_type_adapter(annotation).dump_python(value, mode="json")
    if isinstance(value, dict):
        return {
            key: encode_value(item, None, f"{path}.{key}", arrays) for key, item in value.items()
        }
    return [encode_value(item, None, f"{path}.{index}", arrays) for index, item in enumerate(value)]


def decode_dataclass(
    encoded: Any, dataclass_type: type, arrays: Arrays, concrete_types: Mapping[Any, type]
) -> Any:
    """Invert `encode_value`, constructing only the declared types.

    `concrete_types` maps a protocol in a field's annotation to the dataclass to construct.
    A field that the file lacks takes its default.
    """
    stored_fields = get_stored_fields(dataclass_type)
    arguments = {}
    for key, item in encoded.items():
        field = stored_fields[key]
        annotation = concrete_types.get(field.annotation, field.annotation)
        arguments[field.attribute] = _decode_value(item, annotation, arrays)
    return dataclass_type(**arguments)


def _decode_value(encoded: Any, annotation: Any, arrays: Arrays) -> Any:
    if isinstance(annotation, type) and is_dataclass(annotation):
        return decode_dataclass(encoded, annotation, arrays, {})
    if not _contains_arrays(annotation):
        return _get_type_adapter(annotation).validate_python(encoded)
    origin, type_arguments = get_origin(annotation), get_args(annotation)
    if origin is np.ndarray:
        # Popped, so that a manifest cannot multiply the work by naming one array many times.
        array = arrays.pop(encoded)
        [dtype] = get_args(type_arguments[1])
        validate_array_layout(encoded, array, dtype, array.shape)
        return array
    if origin is dict:
        value_type = type_arguments[1]
        return {key: _decode_value(item, value_type, arrays) for key, item in encoded.items()}
    if origin is tuple:
        return tuple(_decode_value(item, type_arguments[0], arrays) for item in encoded)
    # The remaining case is `X | None`.
    return None if encoded is None else _decode_value(encoded, type_arguments[0], arrays)


def _contains_arrays(annotation: Any) -> bool:
    if get_origin(annotation) is np.ndarray or is_dataclass(annotation):
        return True
    return any(map(_contains_arrays, get_args(annotation)))


@cache
def _get_type_adapter(annotation: Any) -> TypeAdapter[Any]:
    config = ConfigDict(allow_inf_nan=False) if annotation is float else None
    return TypeAdapter(annotation, config=config)
