"""Notifies workers of a new job immediately, so that they need not poll many times a second.

Delivery is best effort: a worker that misses a notification finds the job at its next poll.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import psycopg
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.models.database import TRANSIENT_DATABASE_ERRORS, Database

POSTGRES_CHANNEL = "widefold_jobs"
SQLITE_POLL_INTERVAL_SECONDS = 0.02
RECONNECT_DELAY_SECONDS = 1


def notify_workers(database: Database, session: Session) -> None:
    """Notify listeners when `session` commits. On SQLite, every commit is a notification."""
    if not database.is_sqlite:
        session.execute(select(func.pg_notify(POSTGRES_CHANNEL, "")))


def listen_for_jobs(
    database: Database, callback: Callable[[], None], stop_event: threading.Event
) -> None:
    """Call `callback` after each notification, until `stop_event` is set."""
    while not stop_event.is_set():
        with (
            suppress(*TRANSIENT_DATABASE_ERRORS, sqlite3.Error, psycopg.Error),
            closing(database.engine.raw_connection()) as connection,
        ):
            connection.detach()
            for _ in _iter_notifications(connection.dbapi_connection, stop_event):
                callback()
        stop_event.wait(RECONNECT_DELAY_SECONDS)


def _iter_notifications(connection: object, stop_event: threading.Event) -> Iterator[object]:
    if isinstance(connection, sqlite3.Connection):
        return _iter_sqlite_commits(connection, stop_event)
    assert isinstance(connection, psycopg.Connection)
    return _iter_postgres_notifications(connection, stop_event)


def _iter_sqlite_commits(
    connection: sqlite3.Connection, stop_event: threading.Event
) -> Iterator[None]:
    """Poll `data_version`, a counter in shared memory that takes microseconds to read."""
    previous_version = None
    while not stop_event.wait(SQLITE_POLL_INTERVAL_SECONDS):
        version = connection.execute("PRAGMA data_version").fetchall()
        if version != previous_version:
            previous_version = version
            yield


def _iter_postgres_notifications(
    connection: psycopg.Connection, stop_event: threading.Event
) -> Iterator[psycopg.Notify | None]:
    connection.autocommit = True
    connection.execute(f"LISTEN {POSTGRES_CHANNEL}")
    yield None  # covers the jobs that were submitted before LISTEN
    while not stop_event.is_set():
        yield from connection.notifies(timeout=1)
