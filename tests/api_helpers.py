"""Requests to a running server, for tests and benchmarks. `client` is an `httpx.Client`."""

import httpx

from tests.example_data import make_csv
from tests.harness import wait_until

FAST_PLAN = {"method": "srf", "params": {"n_estimators": 20}, "evaluation": {"folds": 2}}
LONG_RUNNING_PLAN = {
    "method": "srf",
    "params": {"n_estimators": 5000},
    "evaluation": {"repeats": 20, "permutations": 1000},
}


def parse_response(response, status=200):
    """Return the JSON body, or raise HTTPStatusError unless the response has `status`."""
    if response.status_code != status:
        message = f"Status {response.status_code}, expected {status}: {response.text}"
        raise httpx.HTTPStatusError(message, request=response.request, response=response)
    return response.json()


def get_problem_detail(response, status=422):
    body = parse_response(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert body["status"] == status
    return body["detail"]


def request_json(client, method, path, **options):
    """Return the JSON body of a successful response, or None if it is empty."""
    response = client.request(method, path, **options).raise_for_status()
    return response.json() if response.content else None


def list_all_items(client, collection, **filters):
    items = []
    while True:
        query = filters | {"offset": len(items)}
        page = request_json(client, "GET", f"/v1/{collection}", params=query)
        items += page["items"]
        if len(items) >= page["total"]:
            return items


def post_dataset(client, content, headers=None, **fields):
    files = {"file": ("data.csv", content)}
    return client.post("/v1/datasets", files=files, data=fields, headers=headers)


def upload_dataset(client, content=None, headers=None, **fields):
    return parse_response(post_dataset(client, content or make_csv(), headers, **fields), 201)["id"]


def submit_job(client, dataset_id, plan=FAST_PLAN, headers=None):
    response = client.post("/v1/jobs", json={"dataset_id": dataset_id, **plan}, headers=headers)
    return parse_response(response, 202)["id"]


def get_job(client, job_id, wait=0):
    return request_json(client, "GET", f"/v1/jobs/{job_id}", params={"wait": wait})


def wait_for_job(client, job_id, timeout=900):
    """Return the job once it has finished, with any status."""

    def get_finished_job():
        job = get_job(client, job_id, wait=5)
        return job if job["finished_at"] else None

    return wait_until(get_finished_job, timeout)


def train_over_http(client, dataset_id, method="srf", **plan):
    """Run a job that must succeed, and return the id of its model."""
    job = wait_for_job(client, submit_job(client, dataset_id, {"method": method, **plan}))
    assert job["status"] == "succeeded", job
    return job["model_id"]


def predict_json(client, model, **body):
    return parse_response(client.post(f"/v1/models/{model}/predict", json=body))


def predict_probabilities(client, model, rows):
    return predict_json(client, model, rows=rows)["probabilities"]


def copy_model(client, model, to=None):
    """Export `model` and import it through the client `to`, by default on the same server."""
    content = client.get(f"/v1/models/{model}/export").content
    response = (to or client).post("/v1/models/import", files={"file": content})
    return parse_response(response, 201)["id"]
