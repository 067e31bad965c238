import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from app.models.database import Database
from app.models.orm import AliasRow, JobRow, WorkerRow, get_utc_now
from app.services.chunks import delete_chunks, store_chunks
from tests.harness import wait_until


def add_job(database, **values):
    with database.write() as session:
        session.add(JobRow(**{"id": "j", "dataset_id": "d", "plan": {}, "warnings": []} | values))


def test_new_connection_reads_during_write(database, database_url):
    with database.write() as session:
        session.add(WorkerRow(id="w", seen_at=get_utc_now()))
        session.flush()
        with closing(Database(database_url)) as second_database, second_database.read() as reader:
            assert reader.scalar(select(func.count(WorkerRow.id))) == 0


def test_locked_updates_are_not_lost(database):
    def increment_attempts(_):
        with database.write() as session:
            session.get(JobRow, "j", with_for_update=True).attempts += 1

    add_job(database)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment_attempts, range(40)))
    with database.read() as session:
        assert session.get(JobRow, "j").attempts == 40


def test_json_and_timestamps_round_trip(database):
    timestamp = get_utc_now()
    add_job(database, plan={"name": "a\0é漢", "score": float("nan")}, created_at=timestamp)
    with database.read() as session:
        job = session.get(JobRow, "j")
    assert job.plan == {"name": "a\0é漢", "score": None}
    assert (job.created_at, job.created_at.utcoffset()) == (timestamp, timedelta(0))


def test_foreign_key_error_omits_parameters(database):
    with pytest.raises(IntegrityError) as exc_info, database.write() as session:
        session.add(AliasRow(id="private-name", model_id="missing"))
    assert "private-name" not in str(exc_info.value)


def test_error_with_binary_parameters_is_picklable(database):
    def store_data():
        with database.write() as session:
            store_chunks(session, "twice", io.BytesIO(b"data"))

    store_data()
    with pytest.raises(IntegrityError) as exc_info:
        store_data()
    assert isinstance(pickle.loads(pickle.dumps(exc_info.value)), IntegrityError)


def test_reclaim_space_shrinks_database(database):
    def measure_size():
        database.reclaim_space()
        if database.is_sqlite:
            return Path(database.engine.url.database).stat().st_size
        with database.read() as session:
            return session.scalar(select(func.pg_total_relation_size("chunks")))

    empty_size = measure_size()
    with database.write() as session:
        store_chunks(session, "big", io.BytesIO(os.urandom(9_000_000)))
    assert measure_size() > empty_size + 8_500_000
    with database.write() as session:
        delete_chunks(session, "big")
    wait_until(lambda: measure_size() < empty_size + 500_000)  # VACUUM waits for older transactions
