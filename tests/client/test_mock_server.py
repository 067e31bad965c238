"""Retries, outages and forward compatibility, against a mock server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.harness import reserve_port
from tests.web.sample_data import write_samples
from widefold import Client, JobError, WidefoldError

TIMESTAMP = "2020-01-01T00:00:00Z"
RUNNING_JOB = {
    "id": "job_1",
    "status": "running",
    "progress": 0,
    "stage": "",
    "model_id": None,
    "error": None,
    "name": None,
    "dataset_id": "data_1",
    "parent_id": None,
    "class_proportions": None,
    "absent_features": None,
    "normalization": "auto",
    "method": "srf",
    "params": {},
    "evaluation": {},
    "seed": 0,
    "exclude_classes": [],
    "merge_classes": {},
    "allow_confounding": False,
    "operating_point": None,
    "warnings": [],
    "attempts": 1,
    "created_at": TIMESTAMP,
    "started_at": TIMESTAMP,
    "finished_at": None,
}


class MockRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.headers["Idempotency-Key"], body))
        self.do_GET()

    def do_GET(self):
        status, body = self.server.responses.pop(0)
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())


@pytest.fixture
def mock_server():
    """Yield a server that sends its (status, body) `responses` and records POST `requests`."""
    with HTTPServer(("127.0.0.1", 0), MockRequestHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(mock_server):
    with Client(f"127.0.0.1:{mock_server.server_port}") as client:
        yield client


def test_retry_resends_idempotency_key_and_file(client, mock_server, tmp_path):
    path = write_samples(tmp_path / "data.csv")
    problem = {"title": "Unprocessable Content", "status": 422, "detail": "Invalid file."}
    mock_server.responses = [(429, b""), (503, b""), (422, problem)]
    with pytest.raises(WidefoldError, match="Invalid file"):
        client.upload(path)
    assert len({key for key, _ in mock_server.requests if key}) == 1
    assert [path.read_bytes() in body for _, body in mock_server.requests] == [True] * 3


def test_wait_tolerates_outage(client, mock_server, monkeypatch):
    monkeypatch.setattr("widefold.client.OUTAGE_RETRY_SECONDS", 0)
    cancelled_job = RUNNING_JOB | {"status": "cancelled"}
    mock_server.responses = [(200, RUNNING_JOB), (502, b"Bad Gateway"), (200, cancelled_job)]
    with pytest.raises(JobError, match="cancelled"):
        client.wait("job_1")


@pytest.mark.parametrize("status", [200, 404])
def test_non_widefold_response_raises(client, mock_server, status):
    mock_server.responses = [(status, b"<html>")]
    with pytest.raises(WidefoldError, match="not a widefold response"):
        client.submit("data_1")


def test_connection_error_is_outage_and_redacts_password():
    with Client(f"http://me:secret@127.0.0.1:{reserve_port()}") as client:
        assert not client.is_ready()
        with pytest.raises(WidefoldError) as exc_info:
            client.models()
    assert exc_info.value.is_outage
    assert "secret" not in str(exc_info.value)


def test_unknown_fields_and_enumeration_values_are_preserved(client, mock_server):
    warning = {"code": "new_code", "message": "Text.", "severity": 2}
    job = RUNNING_JOB | {"status": "paused", "warnings": [warning], "priority": 5}
    body = {"total": 1, "items": [job], "cursor": "next"}
    mock_server.responses = [(200, body)]
    page = client.jobs()
    assert page.cursor == "next"
    assert page.items[0].status == "paused"
    assert page.items[0].priority == 5
    assert page.items[0].warnings[0].severity == 2
    assert page.items[0].warnings[0]["message"] == "Text."
    assert json.loads(page.model_dump_json()) == body


def test_wait_polls_unknown_status_until_job_is_finished(client, mock_server):
    paused_job = RUNNING_JOB | {"status": "paused"}
    expired_job = RUNNING_JOB | {"status": "expired", "finished_at": TIMESTAMP}
    mock_server.responses = [(200, paused_job), (200, expired_job)]
    with pytest.raises(JobError, match="status 'expired'"):
        client.wait("job_1")
