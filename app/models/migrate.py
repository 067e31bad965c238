"""Migrates a database to this release's schema."""

import fcntl
import os
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from dbos import DBOS
from sqlalchemy import Connection, func, select

from app.models.database import PAGE_SIZE_BYTES, Database

POSTGRES_ADVISORY_LOCK_ID = int.from_bytes(b"widefold")


class NewerDatabaseError(Exception):
    """A later release has migrated this database."""


def upgrade_database(database: Database) -> None:
    """Apply all pending migrations atomically. Concurrent calls are serialized by a lock."""
    if database.is_sqlite:
        _initialize_sqlite_file(database)
    with database.write() as session:
        if not database.is_sqlite:
            session.execute(select(func.pg_advisory_xact_lock(POSTGRES_ADVISORY_LOCK_ID)))
        _apply_migrations(session.connection())
    DBOS.migrate(database.url)


def _initialize_sqlite_file(database: Database) -> None:
    # Changing the journal mode ignores SQLite's busy timeout, so lock the directory instead.
    directory_fd = os.open(Path(database.engine.url.database or "").parent, os.O_RDONLY)
    try:
        fcntl.flock(directory_fd, fcntl.LOCK_EX)
        if database.execute_pragma("page_count") == [(0,)]:
            database.execute_pragma(f"page_size={PAGE_SIZE_BYTES}")
            database.execute_pragma("auto_vacuum=INCREMENTAL")  # lets deletions shrink the file
        database.execute_pragma("journal_mode=WAL")
    finally:
        os.close(directory_fd)


def _apply_migrations(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_find_migrations_directory()).replace("%", "%%"))
    revisions = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    current_revision = MigrationContext.configure(connection).get_current_revision()
    if current_revision is not None and current_revision not in revisions:
        raise NewerDatabaseError(
            f"The database is at revision {current_revision}, from a newer release of widefold. "
            "Upgrade widefold, or restore the backup taken before that release."
        )
    command.upgrade(config, "head")


def _find_migrations_directory() -> Path:
    """Locate `migrations`: inside the package in a wheel, next to it in a checkout."""
    package_directory = Path(__file__).parents[1]
    if (package_directory / "migrations" / "env.py").exists():
        return package_directory / "migrations"
    return package_directory.parent / "migrations"
