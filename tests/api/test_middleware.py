import re
import socket

import httpx
import pytest

from tests.api_helpers import (
    copy_model,
    get_problem_detail,
    parse_response,
    post_dataset,
    predict_json,
)
from tests.example_data import make_csv, make_rows
from tests.harness import ServerProcess, wait_until

ROWS, _ = make_rows(3, seed=1)
PUBLIC_PATHS = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
PREDICT_KEY_HEADERS = {"Authorization": "Bearer predict-secret"}


@pytest.fixture(scope="session")
def restricted_server():
    """A server with API keys and low limits."""
    settings = {
        "api_keys": "first-secret, second-secret",
        "predict_keys": "predict-secret",
        "max_upload_bytes": 100_000,
        "max_json_bytes": 50_000,
        "max_predict_rows": 20,
        "max_heavy_requests": 1,
    }
    with ServerProcess(None, "--job-workers", 0, **settings) as server:
        yield server


@pytest.fixture
def imported_model(restricted_server, client, model):
    return copy_model(client, model, restricted_server.client)


def iterate_operations(server):
    for path, methods in parse_response(server.client.get("/openapi.json"))["paths"].items():
        for method in methods:
            yield method, re.sub(r"{\w+}", "x", path)


@pytest.mark.parametrize("key", [None, "Bearer wrong", "Bearer ", "Basic first-secret"])
def test_routes_require_api_key_except_probes_and_static_pages(restricted_server, key):
    headers = {"Authorization": key.strip()} if key else {}
    with httpx.Client(
        base_url=restricted_server.url, headers=headers, trust_env=False
    ) as anonymous_client:
        for method, path in iterate_operations(restricted_server):
            assert anonymous_client.request(method, path).status_code == (
                200 if path in PUBLIC_PATHS else 401
            )
        for page in ("/", "/docs", "/openapi.json", "/docs/static/swagger-ui.css"):
            assert anonymous_client.get(page).status_code == 200
        assert anonymous_client.get("/static/%2e%2e/v1/models").status_code == 404


def test_predict_key_is_limited_to_prediction_routes(restricted_server, imported_model):
    for method, path in iterate_operations(restricted_server):
        is_allowed = path in PUBLIC_PATHS or path.startswith("/v2") or path.endswith("/predict")
        status = restricted_server.client.request(
            method, path, headers=PREDICT_KEY_HEADERS
        ).status_code
        assert (status != 403) == is_allowed, path
    path = f"/v1/models/{imported_model}/predict"
    parse_response(
        restricted_server.client.post(path, json={"rows": ROWS}, headers=PREDICT_KEY_HEADERS)
    )
    parse_response(
        restricted_server.client.get(
            "/v1/models", headers={"Authorization": "bearer second-secret"}
        )
    )


def test_log_includes_request_id_and_excludes_keys_and_data(restricted_server, imported_model):
    path = f"/v1/models/{imported_model}/predict?token=first-secret"
    request_id = f"trace-{imported_model}"
    body = {"rows": [["private-value", *ROWS[0][1:]]]}
    response = restricted_server.client.post(path, json=body, headers={"X-Request-ID": request_id})
    assert "private-value" in get_problem_detail(response)
    assert response.headers["x-request-id"] == request_id
    (line,) = wait_until(
        lambda: [
            event
            for event in restricted_server.get_log_events("request")
            if event["request_id"] == request_id
        ]
    )
    assert (line["route"], line["status"]) == ("/v1/models/{id}/predict", 422)
    assert not re.search("secret|private-value|gene 0|腫瘍", restricted_server.log)


def test_size_limits_apply_to_declared_and_chunked_bodies(restricted_server, imported_model):
    client = restricted_server.client
    path = f"/v1/models/{imported_model}/predict"
    assert "MAX_UPLOAD_BYTES" in get_problem_detail(post_dataset(client, make_csv(700)), 413)
    assert "MAX_JSON_BYTES" in get_problem_detail(client.post(path, content=b" " * 50_001), 413)
    assert "MAX_JSON_BYTES" in get_problem_detail(
        client.post(path, content=iter([b" " * 30_000] * 2)), 413
    )
    assert "MAX_PREDICT_ROWS" in get_problem_detail(client.post(path, json={"rows": ROWS * 7}), 413)
    assert "MAX_PREDICT_ROWS" in get_problem_detail(
        client.post(path, files={"file": make_csv(21)}), 413
    )
    get_problem_detail(client.post("/v1/jobs", json={"name": "x" * 2**20}), 413)
    form = client.build_request("POST", "/v1/datasets", files={"file": make_csv(700)})
    headers = {"Content-Type": form.headers["content-type"]}
    get_problem_detail(
        client.post("/v1/datasets", content=iter([form.read()]), headers=headers), 413
    )


def test_heavy_request_limit_rejects_uploads_but_not_predictions(restricted_server, imported_model):
    with socket.create_connection(("127.0.0.1", restricted_server.port)) as slow_upload:
        slow_upload.sendall(
            b"POST /v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer first-secret\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 99\r\n\r\n"
        )
        predict_json(restricted_server.client, imported_model, rows=ROWS)
        response = post_dataset(restricted_server.client, make_csv())
        assert (response.status_code, response.headers["retry-after"]) == (429, "2")
    wait_until(lambda: post_dataset(restricted_server.client, make_csv()).status_code == 201)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example:8000"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_keyless_server_rejects_cross_origin_requests(client, headers):
    assert "WIDEFOLD_API_KEYS" in get_problem_detail(
        client.get("/v1/datasets", headers=headers), 403
    )
    get_problem_detail(post_dataset(client, make_csv(), headers), 403)


@pytest.mark.parametrize("host", ["localhost", "localhost:9000", "127.0.0.1:9000", "[::1]:9000"])
def test_keyless_server_accepts_same_origin_requests(client, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    parse_response(client.get("/v1/datasets", headers=headers))
