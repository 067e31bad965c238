"""Fixtures that run a test on SQLite and on Postgres."""

import os
from contextlib import closing

import pytest

from app.models.database import Database
from app.models.migrate import upgrade_database
from tests.harness import PostgresServer, ServerProcess, find_postgres_directory

BACKENDS = ["sqlite", "postgres"]


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres_directory():
        skip_or_fail = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        skip_or_fail("Postgres is not installed")
    with PostgresServer() as server:
        yield server


def create_database_url(request, directory):
    """Return the URL of a new, empty database."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").create_database()
    return f"sqlite:///{directory}/widefold.db"


@pytest.fixture(params=BACKENDS)
def database_url(request, tmp_path):
    return create_database_url(request, tmp_path)


@pytest.fixture
def database(database_url):
    """The database of `database_url`, migrated."""
    with closing(Database(database_url)) as database:
        upgrade_database(database)
        yield database


@pytest.fixture(scope="session")
def sqlite_server(tmp_path_factory):
    """`widefold serve` with default settings, started once per test process."""
    with ServerProcess(f"sqlite:///{tmp_path_factory.mktemp('server')}/widefold.db") as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server(postgres):
    with ServerProcess(postgres.create_database()) as server:
        yield server


@pytest.fixture(scope="session", params=BACKENDS)
def server(request):
    """Each shared server in turn. Switching the parameter stops neither."""
    return request.getfixturevalue(f"{request.param}_server")
