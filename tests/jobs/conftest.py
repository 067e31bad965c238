"""An API process and a worker process, shared by the tests of a module."""

import pytest

from tests.api_helpers import upload_dataset
from tests.fixtures import BACKENDS, create_database_url
from tests.harness import ServerProcess, WorkerProcess, run_concurrently
from tests.jobs.process_helpers import WORKER_SETTINGS, cancel_active_jobs


@pytest.fixture(scope="module", params=BACKENDS)
def shared_database_url(request, tmp_path_factory):
    return create_database_url(request, tmp_path_factory.mktemp("jobs"))


@pytest.fixture(scope="module")
def shared_processes(shared_database_url):
    api_server = ServerProcess(shared_database_url, "--job-workers", 0)
    worker = WorkerProcess(shared_database_url, drain_seconds=0, **WORKER_SETTINGS)
    with run_concurrently(api_server, worker):
        yield api_server, worker


@pytest.fixture
def api_server(shared_processes):
    return shared_processes[0]


@pytest.fixture
def shared_worker(shared_processes):
    """Return the shared worker in the state in which the previous test left it."""
    return shared_processes[1]


@pytest.fixture
def worker(shared_worker):
    """Return the shared worker, restarted if the previous test stopped it."""
    if shared_worker.process.poll() is not None:
        shared_worker.start()
    return shared_worker


@pytest.fixture
def client(api_server):
    yield api_server.client
    cancel_active_jobs(api_server.client)


@pytest.fixture
def dataset_id(client):
    return upload_dataset(client)
