"""The metadata of the `widefold-client` distribution."""

import tomllib
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[2]


def read_project_table(directory):
    return tomllib.loads((directory / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("key", ["version", "requires-python", "license"])
def test_client_metadata_matches_server(key):
    assert read_project_table(PROJECT_ROOT / "client")[key] == read_project_table(PROJECT_ROOT)[key]
