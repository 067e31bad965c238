import re
from pathlib import Path

import pytest
from pydantic import ValidationError
from sqlalchemy import make_url

from app.settings import Settings


@pytest.fixture(autouse=True)
def clear_settings_environment(monkeypatch):
    for name in Settings.model_fields:
        monkeypatch.delenv(f"WIDEFOLD_{name.upper()}", raising=False)


def test_environment_values_are_parsed(monkeypatch):
    monkeypatch.setenv("WIDEFOLD_API_KEYS", " first, second ,")
    monkeypatch.setenv("WIDEFOLD_LOG_LEVEL", "DEBUG")
    monkeypatch.setenv("WIDEFOLD_JOB_MEMORY_BYTES", "2 GiB")
    monkeypatch.setenv("WIDEFOLD_MAX_UPLOAD_BYTES", "1000")
    monkeypatch.setenv("WIDEFOLD_DATABASE_URL", "")
    monkeypatch.setenv("WIDEFOLD_DATA_DIR", "~/my data? 100%41")
    settings = Settings()
    assert settings.api_keys == ["first", "second"]
    assert settings.log_level == "debug"
    assert (settings.job_memory_bytes, settings.max_upload_bytes) == (2**31, 1000)
    assert (
        Path(make_url(settings.effective_database_url).database).parent
        == Path.home().resolve() / "my data? 100%41"
    )


@pytest.mark.parametrize(
    "values",
    [
        {"database_url": "secret"},
        {"database_url": "mysql://me:secret@db/x"},
        {"database_url": "postgresql://me:very@secret@db/x"},
        {"database_url": "postgresql://me:secret/x"},
        {"database_url": "sqlite://"},
        {"database_url": "sqlite:///:memory:"},
        {"api_keys": "secret one"},
        {"predict_keys": "sécret"},
        {"job_memory_bytes": "0"},
        {"job_memory_bytes": "plenty"},
        {"drain_seconds": "inf"},
    ],
)
def test_invalid_value_is_rejected_without_echo(values):
    with pytest.raises(ValidationError, match=next(iter(values))) as exc_info:
        Settings(**values)
    assert "cret" not in str(exc_info.value)


def test_repr_omits_secrets():
    settings = Settings(api_keys="secret", database_url="postgres://me:secret@db/x")
    assert "secret" not in repr(settings)


def test_docs_list_every_setting_with_default():
    page = (Path(__file__).parents[1] / "docs" / "settings.md").read_text()
    rows = re.findall(r"^\| `WIDEFOLD_(\w+)` \| (?:`(.+?)`)?", page, re.MULTILINE)
    documented_defaults = {name.lower(): default for name, default in rows}
    assert set(documented_defaults) == set(Settings.model_fields)
    documented_settings = Settings.model_validate(
        {name: value for name, value in documented_defaults.items() if value}
    )
    assert documented_settings.model_dump() == Settings.model_construct().model_dump()
