"""Settings, each read from an environment variable named WIDEFOLD_<FIELD>."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from app.readers.limits import ReadLimits

MIB = 1024**2


def _split_commas(value: str | list[str]) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value
    return [part.strip() for part in parts if part.strip()]


KeyList = Annotated[list[str], NoDecode, BeforeValidator(_split_commas), Field(repr=False)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]


class Settings(BaseSettings, ReadLimits):
    model_config = SettingsConfigDict(
        env_prefix="WIDEFOLD_",
        env_ignore_empty=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    data_dir: Path = Path("widefold-data")
    database_url: str | None = Field(None, repr=False)
    log_level: LogLevel = "info"

    api_keys: KeyList = Field(default_factory=list)
    predict_keys: KeyList = Field(default_factory=list)

    max_json_bytes: PositiveInt = 1024 * MIB
    max_predict_rows: PositiveInt = 100_000
    max_heavy_requests: PositiveInt = 32
    model_cache_bytes: PositiveInt = 1024 * MIB
    read_seconds: PositiveFloat = 900
    read_memory_bytes: PositiveInt = 8192 * MIB

    max_queued_jobs: PositiveInt = 1000
    job_seconds: PositiveFloat = 6 * 3600
    job_memory_bytes: PositiveInt = 16384 * MIB
    job_attempts: PositiveInt = 5
    job_threads: PositiveInt | None = None
    takeover_seconds: float = Field(15, ge=1)
    drain_seconds: NonNegativeFloat = 20

    @field_validator("*", mode="before")
    @classmethod
    def _parse_byte_size(cls, value: object, info: ValidationInfo) -> object:
        is_size = str(info.field_name).endswith("_bytes")
        return int(TypeAdapter(ByteSize).validate_python(value)) if is_size else value

    @field_validator("api_keys", "predict_keys")
    @classmethod
    def _validate_keys(cls, keys: list[str]) -> list[str]:
        if not all(re.fullmatch(r"[!-~]+", key) for key in keys):
            raise ValueError("Separate keys with commas, and use only ASCII, with no spaces")
        return keys

    @field_validator("database_url")
    @classmethod
    def _validate_database_url(cls, url: str | None) -> str | None:
        if url is not None and not _is_supported_url(url):
            raise ValueError(
                "Expected postgresql://USER:PASSWORD@HOST/DATABASE, with any @ in the password "
                "encoded as %40, or sqlite:///FILE"
            )
        return url

    @property
    def effective_database_url(self) -> str:
        """Return `database_url`, or by default the URL of a SQLite file in `data_dir`."""
        path = self.data_dir.expanduser().resolve() / "widefold.db"
        return self.database_url or URL.create("sqlite", database=str(path)).render_as_string()

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.predict_keys)


def _is_supported_url(text: str) -> bool:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        return False
    if url.get_backend_name() == "sqlite":  # several processes share it, so it must be a file
        return not url.host and url.database not in (None, "", ":memory:")
    # An unescaped @ makes part of the password parse as the host, which error messages quote.
    return url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or "")
