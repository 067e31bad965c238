import gzip
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, inspect, text

from app.models.database import Database
from app.models.migrate import NewerDatabaseError, upgrade_database
from app.models.orm import Base
from app.services import evaluations, jobs, registry
from app.services.resources import Pagination

PROJECT_ROOT = Path(__file__).parents[2]

# Waits for EOF on stdin after its imports, so that all processes migrate simultaneously.
MIGRATION_SCRIPT = """
import sys
from app.models.migrate import Database, upgrade_database
print(flush=True)
sys.stdin.read()
upgrade_database(Database(sys.argv[1]))
"""


def test_migrations_match_orm_models(database, tmp_path):
    def is_application_object(_object, name, object_type, reflected, _counterpart):
        return not (object_type == "table" and reflected and name in dbos_tables)

    dbos_tables = list_dbos_tables(tmp_path)
    options = {
        "compare_type": True,
        "compare_server_default": True,
        "include_object": is_application_object,
    }
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, Base.metadata) == []
    assert dbos_tables.isdisjoint(Base.metadata.tables)


def list_dbos_tables(directory):
    """Return the tables of DBOS, which on SQLite are in the same file as the application's."""
    from dbos import DBOS

    with closing(Database(f"sqlite:///{directory}/dbos.db")) as database:
        DBOS.migrate(database.url)
        return set(inspect(database.engine).get_table_names())


def read_tables(connection):
    """Return the application's tables in dependency order, each with its rows."""
    metadata = MetaData()
    metadata.reflect(connection, only=list(Base.metadata.tables))
    return {
        table: [
            dict(row)
            for row in connection.execute(table.select().order_by(*table.primary_key)).mappings()
        ]
        for table in metadata.sorted_tables
    }


def test_rows_of_first_revision_survive_upgrade(database_url, tmp_path):
    archive = PROJECT_ROOT / "tests/releases/0.1.0/widefold.db.gz"
    (tmp_path / "release.db").write_bytes(gzip.decompress(archive.read_bytes()))
    release = Database(f"sqlite:///{tmp_path}/release.db")
    with closing(release), release.engine.connect() as connection:
        release_tables = read_tables(connection)
    with closing(Database(database_url)) as database:
        with database.write() as session:
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", str(PROJECT_ROOT / "migrations"))
            command.upgrade(config, "0001")
            for table, rows in release_tables.items():
                if rows:
                    session.execute(table.insert(), rows)
            old_tables = read_tables(session.connection())
        upgrade_database(database)
        with database.engine.connect() as connection:
            for table, rows in old_tables.items():
                query = table.select().order_by(*table.primary_key)
                assert connection.execute(query).mappings().all() == rows

        pagination = Pagination(100, 0)
        stored_jobs = jobs.list_jobs(database, pagination).items
        assert {(job.parent_id, job.normalization) for job in stored_jobs} == {(None, None)}
        models = registry.list_models(database, pagination).items
        assert {(model.parent_id, model.normalization) for model in models} == {(None, "none")}
        [evaluation, *_] = (
            evaluation
            for model in models
            for evaluation in evaluations.list_evaluations(database, model.id, pagination).items
        )
        predictions = evaluations.get_predictions(database, evaluation.model_id, evaluation.id)
        assert (evaluation.status_counts, predictions[0].status) == (None, None)


def test_concurrent_migrations_succeed(database_url):
    arguments = [sys.executable, "-c", MIGRATION_SCRIPT, database_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(arguments, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
        process.stdout.close()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_newer_database_is_rejected(database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(NewerDatabaseError, match="9999, from a newer release"):
        upgrade_database(database)
