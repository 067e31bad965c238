import httpx
import pytest

from tests.api.request_helpers import scrape_metric
from tests.api_helpers import (
    get_problem_detail,
    parse_response,
    predict_json,
    train_over_http,
    upload_dataset,
)
from tests.example_data import make_rows
from tests.harness import PostgresServer, ServerProcess, wait_until

ROWS, LABELS = make_rows(3, seed=1)


def test_metrics_are_summed_across_api_processes():
    with ServerProcess(None, "--workers", 2) as server:
        model = train_over_http(server.client, upload_dataset(server.client))
        url = f"{server.url}/v1/models/{model}/predict"
        request_count = 0

        def is_served_by_both_processes():
            """Send a request on a new connection, and check the log for both process ids."""
            nonlocal request_count
            request_count += 1
            parse_response(httpx.post(url, json={"rows": ROWS}, trust_env=False))
            lines = server.get_log_events("request")
            return len({line["pid"] for line in lines if "predict" in str(line["route"])}) == 2

        wait_until(is_served_by_both_processes, interval=0)
        labels = {"route": "/v1/models/{id}/predict", "status": "200"}
        wait_until(
            lambda: scrape_metric(server, "widefold_requests_total", **labels) == request_count
        )
        assert scrape_metric(server, "widefold_predicted_rows_total") == 3 * request_count
        assert scrape_metric(server, "widefold_jobs", status="succeeded") == 1
        assert scrape_metric(server, "widefold_workers") == 1


@pytest.mark.slow
def test_database_outage_fails_readiness_but_cached_models_predict(postgres):
    with (
        PostgresServer() as dedicated_postgres,
        ServerProcess(dedicated_postgres.create_database()) as server,
    ):
        client = server.client
        model = train_over_http(client, upload_dataset(client))
        predict_json(client, model, rows=ROWS)
        dedicated_postgres.stop()
        for path in ("/health/ready", "/v1/models"):
            response = client.get(path)
            assert "database" in get_problem_detail(response, 503)
            assert response.headers["retry-after"]
        parse_response(client.get("/health/live"))
        assert scrape_metric(server, "widefold_database_up") == 0
        assert predict_json(client, model, rows=ROWS)["predictions"] == LABELS
        dedicated_postgres.start()
        wait_until(server.is_ready)
        assert scrape_metric(server, "widefold_database_up") == 1


def test_unknown_route_and_method_return_problem_documents(client):
    assert "/docs" in get_problem_detail(client.get("/v1/unknown"), 404)
    assert "/docs" in get_problem_detail(client.put("/v1/jobs"), 405)
    assert "/docs" in get_problem_detail(client.get("/v1/models/any/predict"), 405)
