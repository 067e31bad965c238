"""The SQLAlchemy engine for SQLite or Postgres, with read and write transactions."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import orjson
import psycopg
import sqlalchemy.dialects.postgresql  # noqa: F401  (loaded in the fork server, not per child)
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session

# The database is temporarily down, full, locked or read-only, so a retry may succeed.
TRANSIENT_DATABASE_ERRORS = (OperationalError, InterfaceError, InternalError, PoolTimeoutError)
# Limits how long a hung or disconnected process holds its row locks.
IDLE_TRANSACTION_TIMEOUT_SECONDS = 20
POSTGRES_CONNECT_ARGS = {
    "client_encoding": "utf8",
    "connect_timeout": 5,
    # Detect a server that became unreachable without closing the connection.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
# SQLite needs free space even to delete, so large writes fail when only this much remains.
RESERVED_DISK_BYTES = 32 * 1024**2
# Large pages, because the time to free them grows with the square of their number.
PAGE_SIZE_BYTES = 16 * 1024
# A transaction may always add this many pages, so that small rows can still be written.
MIN_GROWTH_PAGES = 8
MAX_WAL_PAGES = 256


class Database:
    def __init__(self, url: str) -> None:
        parsed_url = make_url(url)
        self.is_sqlite = parsed_url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self.engine = _create_sqlite_engine(parsed_url)
        else:
            self.engine = _create_postgres_engine(parsed_url)
        self._write_engine = self.engine.execution_options(writes=True)

    @property
    def url(self) -> str:
        """Return the URL including the password. Never log or display it."""
        return self.engine.url.render_as_string(hide_password=False)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Open a write transaction that commits on exit, or rolls back on an exception."""
        with Session(self._write_engine, expire_on_commit=False) as session, session.begin():
            yield session

    def reclaim_space(self) -> None:
        """Release the disk space of deleted rows. On failure, the next deletion releases it."""
        with suppress(*TRANSIENT_DATABASE_ERRORS, sqlite3.OperationalError):
            if self.is_sqlite:
                self._vacuum_sqlite()
            else:
                self._vacuum_postgres()

    def execute_pragma(self, statement: str) -> list[tuple[object, ...]]:
        """Run a SQLite pragma outside any transaction, and return its rows."""
        with (
            closing(self.engine.raw_connection()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            cursor.execute(f"PRAGMA {statement}")
            return list(cursor.fetchall())

    def close(self) -> None:
        self.engine.dispose()

    def _vacuum_postgres(self) -> None:
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM (SKIP_LOCKED) chunks")

    def _vacuum_sqlite(self) -> None:
        """Vacuum in batches: each holds the write lock and copies its pages through the WAL."""
        with closing(self.engine.raw_connection()) as connection:
            [(free_pages,)] = connection.execute("PRAGMA freelist_count")
            for _ in range(0, free_pages, MAX_WAL_PAGES):
                connection.executescript(f"PRAGMA incremental_vacuum({MAX_WAL_PAGES})")
            connection.executescript("PRAGMA wal_checkpoint(PASSIVE)")


@cache
def get_cached_database(url: str) -> Database:
    """Return this process's `Database` for `url`, so that a child reuses its connections."""
    return Database(url)


def _create_engine(url: URL, **options: Any) -> Engine:
    engine = create_engine(
        url, json_serializer=_dump_json, json_deserializer=orjson.loads, **options
    )
    event.listen(engine, "handle_error", _drop_parameters)
    return engine


def _drop_parameters(context: ExceptionContext) -> None:
    """Remove bound parameters, which contain user data and, if binary, cannot be pickled."""
    if context.sqlalchemy_exception is not None:
        context.sqlalchemy_exception.params = None


def _dump_json(value: object) -> str:
    # Postgres rejects NaN in JSON; orjson writes null.
    return orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY).decode()


def _create_postgres_engine(url: URL) -> Engine:
    connect_args = {
        name: value for name, value in POSTGRES_CONNECT_ARGS.items() if name not in url.query
    }
    engine = _create_engine(
        url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, connect_args=connect_args
    )
    event.listen(engine, "connect", _configure_postgres)
    return engine


def _configure_postgres(connection: psycopg.Connection, _record: object) -> None:
    connection.execute(
        f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_TIMEOUT_SECONDS}s'"
    )
    connection.commit()


def _create_sqlite_engine(url: URL) -> Engine:
    Path(url.database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # No pool limit: writers that wait for the lock must not starve readers of connections.
    engine = _create_engine(
        url.set(drivername="sqlite"), connect_args={"timeout": 60}, max_overflow=-1
    )
    event.listen(engine, "connect", _configure_sqlite)
    event.listen(engine, "begin", _begin_sqlite_transaction)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # Pragmas that need the write lock are stored in the file by `upgrade_database`.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute(f"PRAGMA wal_autocheckpoint={MAX_WAL_PAGES}")
    connection.execute(f"PRAGMA journal_size_limit={MAX_WAL_PAGES * PAGE_SIZE_BYTES}")
    connection.execute("PRAGMA secure_delete=FAST")  # some builds zero all deleted pages


def _begin_sqlite_transaction(connection: Connection) -> None:
    if connection.get_execution_options().get("writes"):
        # Upgrading a read transaction fails immediately if another writer has committed since.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        _limit_file_growth(connection)
    else:
        connection.exec_driver_sql("BEGIN")


def _limit_file_growth(connection: Connection) -> None:
    """Set `max_page_count` so that SQLite reports a full disk before the reserve is used."""
    page_count, page_size = connection.exec_driver_sql(
        "SELECT * FROM pragma_page_count, pragma_page_size"
    ).one()
    free_bytes = shutil.disk_usage(connection.engine.url.database or "").free
    # Each page is written twice: to the WAL, then to the database file.
    available_pages = (free_bytes - RESERVED_DISK_BYTES) // (2 * page_size)
    max_page_count = page_count + max(available_pages, MIN_GROWTH_PAGES)
    connection.exec_driver_sql(f"PRAGMA max_page_count={min(max_page_count, 2**31 - 1)}").close()
