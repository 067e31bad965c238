"""Fault injection on both databases: killed and suspended processes, outages and limits."""

import sys
from contextlib import closing, contextmanager

import psutil
import psycopg
import pytest
from sqlalchemy import make_url, text

from app.models.database import Database
from app.models.orm import JobRow
from tests.api_helpers import LONG_RUNNING_PLAN, get_job, list_all_items, submit_job, wait_for_job
from tests.harness import WorkerProcess, has_exited, wait_until
from tests.jobs.process_helpers import (
    WORKER_SETTINGS,
    assert_one_model,
    cancel_active_jobs,
    resume_until_idle,
    start_suspended_job,
    try_suspend_outside_write,
    wait_until_training,
)

pytestmark = pytest.mark.slow


def test_child_killed_while_storing_is_retried(client, dataset_id, worker, shared_database_url):
    job_id, child = start_suspended_job(client, dataset_id, worker)
    assert child.nice() == min(19, psutil.Process(worker.pid).nice() + 10)
    with closing(Database(shared_database_url)) as database, database.write() as session:
        if not database.is_sqlite:  # otherwise the lock could time out on a slow machine
            session.execute(text("SET idle_in_transaction_session_timeout = 0"))
        session.get(JobRow, job_id, with_for_update=True)
        resume_until_idle(child)
        child.kill()
    assert_one_model(client, job_id, attempts=2)


def test_repeated_crashes_fail_job_without_blocking_queue(client, dataset_id, worker):
    crashing_job_id = submit_job(client, dataset_id, LONG_RUNNING_PLAN)
    next_job_id = submit_job(client, dataset_id)
    for attempt in (1, 2):
        wait_until_training(client, crashing_job_id, attempt)
        worker.get_training_processes()[0].kill()
    job = wait_for_job(client, crashing_job_id)
    assert job["status"] == "failed"
    assert "after 2 attempts. Its process crashed (signal 9" in job["error"]
    assert_one_model(client, next_job_id)


def test_suspended_worker_stores_no_second_model_after_takeover(
    client, dataset_id, worker, shared_database_url
):
    job_id, child = start_suspended_job(client, dataset_id, worker)
    worker_process = psutil.Process(worker.pid)
    wait_until(lambda: try_suspend_outside_write(worker_process, client))
    with WorkerProcess(shared_database_url, **WORKER_SETTINGS):
        assert_one_model(client, job_id, attempts=2)
    resume_until_idle(child)  # finishes training after the model has been stored
    worker_process.resume()
    assert_one_model(client, submit_job(client, dataset_id))
    assert_one_model(client, job_id, attempts=2)


def test_resumed_worker_aborts_job_after_takeover(client, dataset_id, worker, shared_database_url):
    job_id = submit_job(client, dataset_id, LONG_RUNNING_PLAN)
    wait_until_training(client, job_id)
    [child] = worker.get_training_processes()
    worker_process = psutil.Process(worker.pid)
    wait_until(lambda: try_suspend_outside_write(worker_process, client))
    child.suspend()
    with WorkerProcess(
        shared_database_url, drain_seconds=0, **WORKER_SETTINGS | {"takeover_seconds": 5}
    ):
        wait_until_training(client, job_id, attempt=2)
        worker_process.resume()
        wait_until(lambda: has_exited(child.pid))
        assert_one_model(client, submit_job(client, dataset_id))
        job = get_job(client, job_id)
        assert (job["status"], job["attempts"]) == ("running", 2)
        cancel_active_jobs(client)


def test_job_of_killed_worker_is_recovered(client, dataset_id, worker):
    job_id, child = start_suspended_job(client, dataset_id, worker)
    worker.kill()
    if sys.platform != "linux":
        child.resume()  # without PDEATHSIG, it must poll for its parent's exit
    wait_until(lambda: has_exited(child.pid))
    worker.start()
    assert_one_model(client, job_id, attempts=2)


def test_worker_killed_after_storing_model_does_not_retrain(client, dataset_id, worker):
    job_id, child = start_suspended_job(client, dataset_id, worker)
    wait_until(lambda: try_suspend_outside_write(psutil.Process(worker.pid), client))
    child.resume()
    assert_one_model(client, job_id)
    worker.kill()
    recovery_count = len(worker.get_log_events("recovering jobs of dead workers"))
    worker.start()
    wait_until(
        lambda: len(worker.get_log_events("recovering jobs of dead workers")) > recovery_count
    )
    assert_one_model(client, submit_job(client, dataset_id))
    assert_one_model(client, job_id)


def test_sigterm_requeues_job_that_survives_api_restart(api_server, client, dataset_id, worker):
    job_id, _ = start_suspended_job(client, dataset_id, worker)
    assert worker.stop() == 0
    assert get_job(client, job_id)["status"] == "queued"
    api_server.kill()
    worker.start(wait=False)
    api_server.start()
    assert_one_model(client, job_id)


def test_job_survives_read_only_database(
    api_server, client, dataset_id, worker, shared_database_url
):
    job_id, child = start_suspended_job(client, dataset_id, worker)
    with block_database_writes(shared_database_url, [api_server.pid, worker.pid, child.pid]):
        resume_until_idle(child)
        assert client.post("/v1/jobs", json={"dataset_id": dataset_id}).status_code == 503
        assert get_job(client, job_id)["status"] == "running"
    assert_one_model(client, job_id)
    assert len(list_all_items(client, "jobs", dataset_id=dataset_id)) == 1


@contextmanager
def block_database_writes(url, pids):
    """Make file writes fail (SQLite), or make Postgres read-only, as a full hosted one becomes."""
    if url.startswith("sqlite") and sys.platform != "linux":
        pytest.skip("requires prlimit")

    def set_read_only(is_read_only):
        if url.startswith("sqlite"):
            for pid in pids:
                psutil.Process(pid).rlimit(psutil.RLIMIT_FSIZE, (0 if is_read_only else -1, -1))
            return
        name = make_url(url).database
        with psycopg.connect(url, dbname="postgres", autocommit=True) as connection:
            connection.execute(
                f"ALTER DATABASE {name} SET default_transaction_read_only = {is_read_only}"
            )
            sessions = "pg_stat_activity WHERE datname = %s"
            connection.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM {sessions}", [name])

    set_read_only(True)
    try:
        yield
    finally:
        set_read_only(False)


def test_job_survives_postgres_crash(request, client, dataset_id, worker, shared_database_url):
    if shared_database_url.startswith("sqlite"):
        pytest.skip("SQLite has no server")
    postgres = request.getfixturevalue("postgres")
    job_id, child = start_suspended_job(client, dataset_id, worker)
    next_job_id = submit_job(client, dataset_id)
    postgres.stop("immediate")
    try:
        resume_until_idle(child)
        assert client.get("/health/ready").status_code == 503
    finally:
        postgres.start()
    assert_one_model(client, job_id)
    assert_one_model(client, next_job_id)


@pytest.mark.parametrize(
    ("limit", "expected_message"),
    [
        ({"job_seconds": 0.5}, "time limit of 0.5 seconds"),
        ({"job_memory_bytes": "20MiB"}, "memory (its limit is 20 MiB)"),
    ],
    ids=["time", "memory"],
)
def test_job_exceeding_limit_fails_without_retry(
    client, dataset_id, shared_worker, shared_database_url, limit, expected_message
):
    shared_worker.stop()
    job_ids = [submit_job(client, dataset_id, LONG_RUNNING_PLAN) for _ in range(2)]
    with WorkerProcess(shared_database_url, **limit):
        for job in [wait_for_job(client, job_id) for job_id in job_ids]:
            assert (job["status"], job["attempts"]) == ("failed", 1)
            assert expected_message in job["error"]
