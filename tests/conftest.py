import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.fixtures"]

SERVER_FIXTURE_GROUPS = {
    "server": "default_servers",
    "sqlite_server": "default_servers",
    "authenticated_server": "authenticated_server",
}

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets, with `benchmarks/` and `files/` in it."""
    directory = os.environ.get("WIDEFOLD_TEST_DATA")
    if not directory:
        pytest.skip("WIDEFOLD_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the test files by shared server, so that only one xdist process starts each server.

    Every other file is a group of its own. The long server groups are scheduled first.
    """
    group_by_path = {
        item.path: group
        for item in items
        for fixture_name, group in SERVER_FIXTURE_GROUPS.items()
        if fixture_name in item.fixturenames
    }
    for item in items:
        group = group_by_path.get(item.path, item.nodeid.partition("::")[0])
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: item.path not in group_by_path)
