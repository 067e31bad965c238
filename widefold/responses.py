"""Forward-compatible parsing of response bodies, and the result types specific to the client.

The server validates with the strict classes in `widefold.schemas`. The client must also read the
responses of a newer server, so it validates with lenient subclasses that are generated from them.
"""

import operator
import threading
from copy import copy
from functools import cache, reduce
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import BaseModel, create_model

from widefold.schemas.base import Notice
from widefold.schemas.datasets import Dataset
from widefold.schemas.predictions import SampleStatus

SchemaT = TypeVar("SchemaT", bound=BaseModel)

# Two threads must not generate two subclasses of one schema: their instances would be unequal.
_SUBCLASS_LOCK = threading.Lock()


class DatasetPreview(Dataset):
    """A dataset whose `reading` is a dict with the fields of `ReadingReport`."""

    reading: dict[str, Any]  # type: ignore[assignment]


class StoredDataset(DatasetPreview):
    """A dataset that the server has stored, so that `id` is never None."""

    id: str


class PredictionsCsv(BaseModel, frozen=True):
    """Predictions as a CSV file, with the warnings and status counts from the headers."""

    content: bytes
    warnings: list[Notice]
    status_counts: dict[SampleStatus, int]


class _LenientModel(BaseModel, extra="allow", frozen=True):
    """Mixin of the generated subclasses. Unknown fields become attributes and are serialized."""

    def __getitem__(self, field_name: str) -> Any:
        """Return the JSON value of a field, as in `job.warnings[0]["message"]`."""
        return self.model_dump(mode="json", include={field_name})[field_name]

    def __reduce__(self) -> tuple[object, ...]:
        # Pickle cannot look up a generated class by name.
        _mixin, schema = type(self).__bases__
        return parse_json, (schema, self.model_dump_json())


def parse_json(schema: type[SchemaT], content: bytes | str) -> SchemaT:
    """Validate `content` as `schema`, keeping unknown fields and unknown enumeration values."""
    with _SUBCLASS_LOCK:
        lenient_schema = _create_lenient_subclass(schema)
    return cast(SchemaT, lenient_schema.model_validate_json(content))


@cache
def _create_lenient_subclass(schema: type[BaseModel]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: (_relax_annotation(field.annotation), copy(field))
        for name, field in schema.model_fields.items()
    }
    return create_model(schema.__name__, __base__=(_LenientModel, schema), **fields)


def _relax_annotation(annotation: Any) -> Any:
    """Replace each nested model with its lenient subclass, and each Literal with its value type."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Literal:
        return type(arguments[0])
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_relax_annotation, arguments))
    if origin is not None:
        return origin[tuple(map(_relax_annotation, arguments))]
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return _create_lenient_subclass(annotation)
    return annotation
