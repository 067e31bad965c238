"""The keys under which dataclass fields are stored in a model file."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, get_args, get_type_hints


@dataclass(frozen=True)
class StoredAs:
    """A field's key in the model file: `center: Annotated[Floats, StoredAs("centre")]`.

    Attributes can be renamed freely. Changing a key requires a new format version.
    """

    key: str


@dataclass(frozen=True)
class StoredField:
    attribute: str
    annotation: Any


@cache
def get_stored_fields(dataclass_type: type) -> dict[str, StoredField]:
    """Map each stored key to its field. Every field must declare `StoredAs`."""
    annotations = get_type_hints(dataclass_type, include_extras=True)
    stored_fields = {}
    for field in fields(dataclass_type):
        match get_args(annotations[field.name]):
            case (annotation, StoredAs(key)):
                stored_fields[key] = StoredField(field.name, annotation)
            case _:
                name = f"{dataclass_type.__name__}.{field.name}"
                raise TypeError(f"Field {name} has no StoredAs annotation.")
    return stored_fields
