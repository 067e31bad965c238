"""Model aliases and the rule for their names."""

import re
from datetime import datetime

from pydantic import BaseModel, Field

from widefold.schemas.models import MODEL_ID_PREFIX

# The hyphen is escaped because an HTML `pattern` attribute requires it in a character class.
ALIAS_NAME_PATTERN: str = r"^[A-Za-z0-9][A-Za-z0-9._\-]{0,99}$"


class Alias(BaseModel):
    name: str
    model_id: str
    previous_model_id: str | None = Field(description="The model that a rollback would restore.")
    moved_at: datetime


def validate_alias_name(name: str) -> None:
    """Raise ValueError if `name` is malformed or is ambiguous in the path /v1/models/{name}."""
    if not re.fullmatch(ALIAS_NAME_PATTERN, name):
        raise ValueError(
            f"Alias name {name!r} is not valid. Use 1 to 100 ASCII letters, digits, '.', '-' "
            "and '_', starting with a letter or a digit."
        )
    if name == "import":
        raise ValueError(
            "Alias name 'import' is reserved for the route /v1/models/import. Choose another name."
        )
    if name.startswith(f"{MODEL_ID_PREFIX}_"):
        raise ValueError(
            f"Alias name {name!r} starts with '{MODEL_ID_PREFIX}_', which is reserved for model "
            "ids. Choose another name."
        )
