from uuid import uuid4

import pytest

from tests.api_helpers import (
    FAST_PLAN,
    LONG_RUNNING_PLAN,
    copy_model,
    get_job,
    get_problem_detail,
    list_all_items,
    parse_response,
    predict_json,
    predict_probabilities,
    request_json,
    submit_job,
    train_over_http,
    upload_dataset,
    wait_for_job,
)
from tests.example_data import CLASSES, FEATURE_NAMES, encode_csv, make_csv, make_rows
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS


@pytest.fixture
def references(client):
    """A dataset with one sample of each class."""
    return upload_dataset(client, make_csv(3, seed=5))


def post_adaptation(client, model, dataset_id, headers=None, **fields):
    body = {"dataset_id": dataset_id, **fields}
    return client.post(f"/v1/models/{model}/adaptations", json=body, headers=headers)


def adapt_over_http(client, model, dataset_id, **fields):
    job = parse_response(post_adaptation(client, model, dataset_id, **fields), 202)
    job = wait_for_job(client, job["id"])
    assert job["status"] == "succeeded", job
    return request_json(client, "GET", f"/v1/models/{job['model_id']}")


def test_adapted_model_records_its_parent(client, dataset, model, references):
    alias = uuid4().hex
    request_json(client, "PUT", f"/v1/aliases/{alias}", json={"model_id": model})
    adapted = adapt_over_http(client, alias, references, name="site B")
    assert adapted["parent_id"] == adapted["adaptation"]["parent_id"] == model
    assert (adapted["name"], adapted["dataset_id"]) == ("site B", dataset)
    assert adapted["adaptation"]["class_counts"] == dict.fromkeys(CLASSES, 1)
    job = get_job(client, adapted["job_id"])
    assert (job["parent_id"], job["dataset_id"], job["method"]) == (model, references, "srf")
    assert job in list_all_items(client, "jobs", parent_id=model)
    assert request_json(client, "GET", f"/v1/models/{model}")["parent_id"] is None
    assert len(predict_json(client, adapted["id"], rows=make_rows(3, seed=1)[0])["ids"]) == 3
    assert f"Adapted from model {model}" in client.get(f"/v1/models/{adapted['id']}/report").text

    imported_id = copy_model(client, adapted["id"])
    children = list_all_items(client, "models", parent_id=model)
    assert {adapted["id"], imported_id} <= {child["id"] for child in children}
    assert {child["parent_id"] for child in children} == {model}
    assert adapt_over_http(client, imported_id, references)["parent_id"] == imported_id


def test_unlabeled_cohort_adapts_after_training_dataset_is_deleted(client):
    training_id = upload_dataset(client)
    parent = train_over_http(client, training_id, **FAST_PLAN)
    request_json(client, "DELETE", f"/v1/datasets/{training_id}")
    # With more rows than columns and no labels, the upload is read with samples in columns.
    rows = [[f"n{index}", *row] for index, row in enumerate(make_rows(60, seed=5)[0])]
    cohort = upload_dataset(client, encode_csv([["id", *FEATURE_NAMES], *rows]))
    assert "`class_proportions`" in get_problem_detail(post_adaptation(client, parent, cohort))
    adapted = adapt_over_http(client, parent, cohort, class_proportions=dict.fromkeys(CLASSES, 33))
    assert adapted["adaptation"]["n_samples"] == 60
    expected_proportions = pytest.approx(dict.fromkeys(CLASSES, 1 / 3))
    assert adapted["adaptation"]["class_proportions"] == expected_proportions


def test_absent_features_are_zeros_or_unmeasured(client, model):
    rows, labels = make_rows(6, seed=5)

    def upload_references(names, rows):
        lines = [[label, *row] for label, row in zip(labels, rows, strict=True)]
        return upload_dataset(client, encode_csv([["label", *names], *lines]), label="label")

    incomplete = upload_references(FEATURE_NAMES[:-1], [row[:-1] for row in rows])
    zero_rows = [[*row[:-1], 0] for row in rows]
    expected = adapt_over_http(client, model, upload_references(FEATURE_NAMES, zero_rows))
    zero_filled = adapt_over_http(client, model, incomplete, absent_features="zero")
    assert get_job(client, zero_filled["job_id"])["absent_features"] == "zero"
    assert zero_filled["n_features"] == len(FEATURE_NAMES)
    assert predict_probabilities(client, zero_filled["id"], zero_rows) == predict_probabilities(
        client, expected["id"], zero_rows
    )
    refitted = adapt_over_http(client, model, incomplete)
    assert refitted["adaptation"]["n_absent_features"] == 1
    assert refitted["n_features"] == len(FEATURE_NAMES) - 1


def test_invalid_request_creates_no_job(client, model, references):
    job_count = request_json(client, "GET", "/v1/jobs")["total"]
    two_classes = upload_dataset(client, make_csv(2, seed=5))
    for response, status, message in (
        (post_adaptation(client, model, two_classes), 422, "no sample of class"),
        (post_adaptation(client, model, references, class_proportions={"x": 1}), 422, "'x'"),
        (post_adaptation(client, model, references, class_proportions=[1]), 422, "class_prop"),
        (post_adaptation(client, model, references, absent_features="x"), 422, "absent_features"),
        (post_adaptation(client, model, references, method="srf"), 422, "`method`"),
        (post_adaptation(client, model, "no\0such"), 404, "no dataset"),
        (post_adaptation(client, "unknown", references), 404, "no model"),
    ):
        assert message in get_problem_detail(response, status)
    assert request_json(client, "GET", "/v1/jobs")["total"] == job_count


def test_active_job_blocks_deletion_and_request_is_idempotent(client, dataset, model, references):
    parent = copy_model(client, model)
    headers = {"Idempotency-Key": uuid4().hex}
    blocking_job = submit_job(client, dataset, LONG_RUNNING_PLAN)
    try:
        response = post_adaptation(client, parent, references, headers)
        job_id = parse_response(response, 202)["id"]
        assert response.headers["location"] == f"/v1/jobs/{job_id}"
        for path in (f"/v1/models/{parent}", f"/v1/datasets/{references}"):
            assert job_id in get_problem_detail(client.delete(path), 409)
    finally:
        request_json(client, "POST", f"/v1/jobs/{blocking_job}/cancel")
    adapted_id = wait_for_job(client, job_id)["model_id"]
    request_json(client, "DELETE", f"/v1/models/{parent}")
    assert request_json(client, "GET", f"/v1/models/{adapted_id}")["parent_id"] == parent
    assert parse_response(post_adaptation(client, parent, references, headers), 202)["id"] == job_id
    assert "different request" in get_problem_detail(
        post_adaptation(client, model, references, headers)
    )


def test_job_shows_submitted_normalization(client, dataset):
    job = wait_for_job(client, submit_job(client, dataset))
    assert (job["normalization"], job["parent_id"]) == ("auto", None)
    stored_model = request_json(client, "GET", f"/v1/models/{job['model_id']}")
    assert stored_model["normalization"] in NORMALIZATION_DESCRIPTIONS
