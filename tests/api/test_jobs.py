import pytest

from tests.api_helpers import get_problem_detail, parse_response, train_over_http, upload_dataset
from tests.example_data import CLASSES, FEATURE_NAMES, encode_csv, make_rows


def test_job_poll_list_and_delete(client, dataset):
    response = client.post("/v1/jobs", json={"dataset_id": dataset, "method": "srf", "name": "one"})
    assert parse_response(response, 202)["status"] == "queued"
    job = parse_response(client.get(response.headers["location"], params={"wait": 60}))
    assert (job["status"], job["progress"], job["error"]) == ("succeeded", 1, None)
    page = parse_response(
        client.get("/v1/jobs", params={"status": "succeeded", "dataset_id": dataset})
    )
    assert page["items"][0] == job
    assert client.delete(response.headers["location"]).status_code == 204
    assert parse_response(client.get(f"/v1/models/{job['model_id']}"))["name"] == "one"


@pytest.mark.parametrize(
    ("fields", "status", "expected_message"),
    [
        ({"dataset_id": "data_0"}, 404, "data_0"),
        ({"method": "svm"}, 422, "'srf'"),
        ({"method": "srf", "params": {"trees": 5}}, 422, "`params.trees` is not a known"),
        ({"method": "srf", "params": {"n_estimators": 10**9}}, 422, "`params.n_estimators`"),
        ({"evaluation": {"folds": 16}}, 422, "has 15"),
        ({"evaluation": {"repeats": 10**6}}, 422, "`evaluation.repeats`"),
        ({"exclude_classes": ["QC"]}, 422, "'QC'"),
    ],
)
def test_invalid_job_is_rejected_before_queueing(client, dataset, fields, status, expected_message):
    initial_count = parse_response(client.get("/v1/jobs"))["total"]
    assert expected_message in get_problem_detail(
        client.post("/v1/jobs", json={"dataset_id": dataset} | fields), status
    )
    assert parse_response(client.get("/v1/jobs"))["total"] == initial_count


def test_submit_rejects_non_json_body(client):
    headers = {"Content-Type": "application/json"}
    assert "not valid JSON" in get_problem_detail(
        client.post("/v1/jobs", content="{'a'}", headers=headers)
    )
    assert "application/json" in get_problem_detail(
        client.post("/v1/jobs", data={"dataset_id": "x"})
    )


def test_idempotency_key_deduplicates_jobs(client, dataset):
    def submit_job(seed):
        request = {"dataset_id": dataset, "method": "srf", "seed": seed}
        return client.post("/v1/jobs", json=request, headers={"Idempotency-Key": "repeated-job"})

    assert parse_response(submit_job(1), 202)["id"] == parse_response(submit_job(1), 202)["id"]
    assert "different request" in get_problem_detail(submit_job(2))


def test_job_excludes_and_merges_classes(client):
    rows, labels = make_rows(45, seed=0)
    labels[0] = "oo7"
    content = encode_csv(
        [
            ["label", *FEATURE_NAMES],
            *([label, *row] for label, row in zip(labels, rows, strict=True)),
        ]
    )
    plan = {"exclude_classes": ["=rare"], "merge_classes": {"oo7": "007"}}
    model_id = train_over_http(client, upload_dataset(client, content), **plan)
    model = parse_response(client.get(f"/v1/models/{model_id}"))
    assert (model["classes"], model["n_samples"]) == ([CLASSES[0], CLASSES[2]], 30)


@pytest.mark.parametrize("collection", ["datasets", "jobs", "models", "aliases"])
@pytest.mark.parametrize("unknown_id", ["missing", "%00", "%ED%A0%80", "'%20OR%201=1"])
def test_unknown_id_returns_404(client, collection, unknown_id):
    for method in ("GET", "DELETE"):
        assert "There is no" in get_problem_detail(
            client.request(method, f"/v1/{collection}/{unknown_id}"), 404
        )
