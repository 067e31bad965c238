"""The procedures in docs/operations.md, run with real processes."""

import json
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import inspect, make_url

import app
from app.models.database import Database
from app.services.jobs import get_job as read_job
from tests.api_helpers import (
    LONG_RUNNING_PLAN,
    get_job,
    list_all_items,
    predict_probabilities,
    request_json,
    submit_job,
    upload_dataset,
)
from tests.example_data import make_csv, make_rows
from tests.fixtures import BACKENDS
from tests.harness import (
    PostgresServer,
    ServerProcess,
    WorkerProcess,
    find_postgres_directory,
    has_exited,
    run_concurrently,
    wait_until,
)
from tests.jobs.process_helpers import (
    WORKER_SETTINGS,
    assert_one_model,
    start_suspended_job,
    wait_until_training,
)

pytestmark = pytest.mark.slow

ROWS = make_rows(3, seed=1)[0]
NEXT_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", "{}"

def upgrade():
    op.add_column("jobs", sa.Column("added", sa.String()))
"""


@pytest.fixture(scope="module")
def backed_up_state(shared_database_url, tmp_path_factory, request):
    """Back up a server that has a model, a running job and a queued job, then stop it."""
    with ServerProcess(shared_database_url, job_threads=1, drain_seconds=600) as server:
        client = server.client
        dataset_id = upload_dataset(client)
        model_id = assert_one_model(client, submit_job(client, dataset_id))
        probabilities = predict_probabilities(client, model_id, ROWS)
        running_job_id, child = start_suspended_job(client, dataset_id, server)
        queued_job_id = submit_job(client, dataset_id)
        backup_directory = tmp_path_factory.mktemp("backup")
        restored_url = back_up_and_restore(shared_database_url, backup_directory, request)
        server.process.terminate()
        wait_until(lambda: server.get_log_events("draining"))
        child.resume()
        exit_code = server.process.wait()
    return SimpleNamespace(
        model_id=model_id,
        probabilities=probabilities,
        running_job_id=running_job_id,
        queued_job_id=queued_job_id,
        restored_url=restored_url,
        exit_code=exit_code,
    )


@pytest.fixture(scope="module")
def upgraded_client(backed_up_state, next_release_directory):
    """Start the next release on the restored backup, and return its client."""
    server = ServerProcess(backed_up_state.restored_url, takeover_seconds=3)
    server.working_directory = next_release_directory
    with server:
        yield server.client


def test_sigterm_finishes_running_job_and_starts_no_other(backed_up_state, shared_database_url):
    assert backed_up_state.exit_code == 0
    with closing(Database(shared_database_url)) as database:
        jobs = [
            read_job(database, job_id)
            for job_id in (backed_up_state.running_job_id, backed_up_state.queued_job_id)
        ]
    assert [(job.status, job.attempts) for job in jobs] == [("succeeded", 1), ("queued", 0)]


def test_restored_model_predicts_identically(backed_up_state, upgraded_client):
    assert (
        predict_probabilities(upgraded_client, backed_up_state.model_id, ROWS)
        == backed_up_state.probabilities
    )


def test_upgrade_migrates_and_runs_pending_jobs(backed_up_state, upgraded_client):
    assert_one_model(upgraded_client, backed_up_state.queued_job_id)
    assert_one_model(upgraded_client, backed_up_state.running_job_id, attempts=2)
    with closing(Database(backed_up_state.restored_url)) as database:
        columns = inspect(database.engine).get_columns("jobs")
    assert "added" in [column["name"] for column in columns]


def back_up_and_restore(url, directory, request):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(make_url(url).database)) as connection:
            connection.execute(f"VACUUM INTO '{directory}/backup.db'")
        return f"sqlite:///{directory}/backup.db"
    target_url = request.getfixturevalue("postgres").create_database()
    dump_path = directory / "widefold.dump"
    for program, *arguments in (
        ("pg_dump", "--format=custom", f"--file={dump_path}", url),
        ("pg_restore", "--no-owner", f"--dbname={target_url}", dump_path),
    ):
        subprocess.run([find_postgres_directory() / program, *arguments], check=True)
    return target_url


@pytest.fixture(scope="module")
def next_release_directory(tmp_path_factory):
    """Copy the code, adding a migration and a workflow edit that changes DBOS's version hash."""
    directory = tmp_path_factory.mktemp("release")
    for name in ("app", "migrations"):
        shutil.copytree(Path(app.__file__).parents[1] / name, directory / name)
    versions = directory / "migrations" / "versions"
    latest_revision = max(versions.glob("[0-9]*.py")).name.partition("_")[0]
    (versions / "next.py").write_text(NEXT_MIGRATION.format(latest_revision))
    worker_path = directory / "app" / "jobs" / "worker.py"
    source = worker_path.read_text()
    statement = "await self._runner.run_job(job_id)"
    assert statement in source
    worker_path.write_text(source.replace(statement, f"return {statement}"))
    return directory


def test_serve_replaces_hung_worker_and_ends_long_polls_on_sigterm():
    with ServerProcess(**WORKER_SETTINGS | {"takeover_seconds": 5, "drain_seconds": 30}) as server:
        client = server.client
        dataset_id = upload_dataset(client)
        job_id, _ = start_suspended_job(client, dataset_id, server)
        server.get_job_workers()[0].suspend()
        assert_one_model(client, job_id, attempts=2)
        assert server.get_log_events("job worker is unresponsive")
        endless_job_id = submit_job(client, dataset_id, LONG_RUNNING_PLAN)
        descendants = server.get_descendants()
        wait_until_training(client, endless_job_id)
        with closing(HTTPConnection("127.0.0.1", server.port)) as long_poll:
            long_poll.request("GET", f"/v1/jobs/{endless_job_id}?wait=60")
            for _ in range(3):  # after these, the server has read the long-poll request
                get_job(client, endless_job_id)
            server.process.terminate()
            assert json.load(long_poll.getresponse())["status"] == "running"
        server.kill()
        wait_until(lambda: all(has_exited(process.pid) for process in descendants))


def test_replicas_share_state_and_fail_independently(postgres):
    url = postgres.create_database()
    api_servers = [ServerProcess(url, "--job-workers", 0) for _ in range(2)]
    workers = [
        WorkerProcess(url, drain_seconds=0, takeover_seconds=5, job_threads=1) for _ in range(2)
    ]
    with run_concurrently(*api_servers, *workers):  # all four try to migrate the empty database
        first_client, second_client = (api.client for api in api_servers)
        dataset_id = upload_dataset(first_client)
        model_id = assert_one_model(first_client, submit_job(second_client, dataset_id))
        request_json(first_client, "PUT", "/v1/aliases/live", json={"model_id": model_id})
        assert predict_probabilities(first_client, "live", ROWS) == predict_probabilities(
            second_client, "live", ROWS
        )

        concurrent_job_ids = [
            submit_job(client, dataset_id, LONG_RUNNING_PLAN)
            for client in (first_client, second_client)
        ]
        for job_id in concurrent_job_ids:
            wait_until_training(first_client, job_id)
        interrupted_job_id = workers[0].get_log_events("attempt started")[-1]["job_id"]
        [other_job_id] = set(concurrent_job_ids) - {interrupted_job_id}
        workers[0].kill()
        api_servers[0].kill()
        request_json(second_client, "POST", f"/v1/jobs/{other_job_id}/cancel")
        wait_until_training(second_client, interrupted_job_id, attempt=2)
        assert "widefold_workers 1.0" in second_client.get("/metrics").text


@pytest.fixture(params=BACKENDS)
def small_disk(request):
    """Mount a small file system, and yield its directory and the URL of a database on it."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="widefold-disk-"))
        mount_command = ["mount", "-t", "tmpfs", "-o", "size=56m", "tmpfs", directory]
        if subprocess.run(mount_command, capture_output=True).returncode:
            pytest.skip("requires permission to mount a file system")
        stack.callback(subprocess.run, ["umount", "--lazy", directory])
        if request.param == "sqlite":
            yield Path(directory), f"sqlite:///{directory}/widefold.db"
        else:
            request.getfixturevalue("postgres")  # skips if it is not installed
            yield Path(directory), stack.enter_context(PostgresServer()).create_database(directory)


def test_full_disk_rejects_uploads_until_data_is_deleted(small_disk):
    directory, url = small_disk
    (directory / "padding").write_bytes(bytes(2**20))
    form = {
        "files": {"file": ("big.csv", make_csv(60, n_features=20_000))},
        "data": {"label": "label"},
    }
    with ServerProcess(url) as server:
        client = server.client
        dataset_id = upload_dataset(client)
        model_id = assert_one_model(client, submit_job(client, dataset_id))
        stored_ids = []
        while (response := client.post("/v1/datasets", **form)).status_code == 201:
            stored_ids.append(response.json()["id"])
        assert stored_ids
        assert response.status_code == 503
        assert "Retry-After" in response.headers
        assert len(list_all_items(client, "datasets")) == 1 + len(stored_ids)
        assert len(predict_probabilities(client, model_id, ROWS)) == len(ROWS)
        if url.startswith("postgres"):  # VACUUM needs a few free pages
            (directory / "padding").unlink()
        for stored_id in stored_ids:
            request_json(client, "DELETE", f"/v1/datasets/{stored_id}")
        assert client.post("/v1/datasets", **form).status_code == 201
        assert_one_model(client, submit_job(client, dataset_id))
