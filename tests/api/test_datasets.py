from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api_helpers import (
    get_problem_detail,
    parse_response,
    post_dataset,
    predict_json,
    train_over_http,
    upload_dataset,
)
from tests.example_data import CLASSES, N_FEATURES, make_csv, make_rows
from tests.readers.helpers import to_csv
from tests.readers.study_tables import make_sites, make_study, simulate_values


def count_datasets(client):
    return parse_response(client.get("/v1/datasets"))["total"]


def test_upload_returns_reading_report_and_location(client):
    response = post_dataset(client, make_csv(), name="<b>première</b>")
    dataset = parse_response(response, 201)
    assert (dataset["n_samples"], dataset["n_features"]) == (45, N_FEATURES)
    assert dataset["classes"] == dict.fromkeys(CLASSES, 15)
    assert (dataset["label"], dataset["reading"]["id_column"]) == ("label", "id")
    assert parse_response(client.get(response.headers["location"])) == dataset
    page = parse_response(client.get("/v1/datasets", params={"name": "<b>première</b>"}))
    assert page == {"total": 1, "items": [dataset]}


def test_dry_run_does_not_store_dataset(client):
    initial_count = count_datasets(client)
    dataset = parse_response(
        post_dataset(client, make_csv(), dry_run="true", ignore=["gene 1", "gene 2"])
    )
    assert (dataset["id"], dataset["n_features"], count_datasets(client)) == (
        None,
        N_FEATURES - 2,
        initial_count,
    )


def test_upload_treats_empty_fields_as_unset(client):
    empty_fields = dict.fromkeys(
        ["label", "labels", "name", "ignore", "orientation", "dry_run"], ""
    )
    assert (
        parse_response(post_dataset(client, make_csv(), **empty_fields), 201)["name"] == "data.csv"
    )


@pytest.mark.parametrize(
    ("content", "fields", "expected_message"),
    [
        (b"", {}, "empty"),
        (make_csv(), {"label": "outcome"}, "outcome"),
        (make_csv(), {"lable": "label"}, "`lable` is not a known parameter"),
        (make_csv(), {"orientation": "sideways"}, "`orientation`"),
        (make_csv(), {"name": "a\0b"}, "`name`"),
    ],
    ids=["empty", "no label", "unknown field", "invalid choice", "invalid name"],
)
def test_invalid_upload_reports_cause_and_is_not_stored(client, content, fields, expected_message):
    initial_count = count_datasets(client)
    assert expected_message in get_problem_detail(post_dataset(client, content, **fields))
    assert count_datasets(client) == initial_count


def test_single_class_dataset_is_stored_but_rejected_for_training(client):
    dataset = parse_response(post_dataset(client, b"label,a,b\nx,1.5,2\nx,3,4\nx,5,7\n"), 201)
    assert "one_class" in [warning["code"] for warning in dataset["warnings"]]
    response = client.post("/v1/jobs", json={"dataset_id": dataset["id"]})
    assert "Only one class" in get_problem_detail(response)


def test_upload_requires_file(client):
    assert "`file` is missing" in get_problem_detail(
        client.post("/v1/datasets", data={"label": "x"})
    )


def test_ambiguous_upload_returns_field_and_candidates(client):
    rows = [
        f"{'ab'[index % 2]},{'xy'[index // 6]},{index * 1.5},{index % 5}.25" for index in range(12)
    ]
    error = parse_response(
        post_dataset(client, "\n".join(["color,shape,p,q", *rows]).encode()), 422
    )
    assert (error["field"], set(error["candidates"])) == ("label", {"color", "shape"})


def test_idempotency_key_deduplicates_concurrent_uploads(client):
    headers = {"Idempotency-Key": "concurrent-upload"}
    initial_count = count_datasets(client)
    with ThreadPoolExecutor(4) as executor:
        responses = list(
            executor.map(lambda _: post_dataset(client, make_csv(), headers), range(4))
        )
    assert len({parse_response(response, 201)["id"] for response in responses}) == 1
    assert count_datasets(client) == initial_count + 1
    assert "different request" in get_problem_detail(
        post_dataset(client, make_csv(seed=1), headers)
    )


def test_dataset_pages_are_ordered_newest_first(client):
    ids = [upload_dataset(client, name="paged") for _ in range(3)]
    page = parse_response(
        client.get("/v1/datasets", params={"name": "paged", "limit": 2, "offset": 1})
    )
    assert (page["total"], [item["id"] for item in page["items"]]) == (3, [ids[1], ids[0]])


def test_model_predicts_after_dataset_deletion(client):
    dataset = upload_dataset(client)
    model = train_over_http(client, dataset)
    assert client.delete(f"/v1/datasets/{dataset}").status_code == 204
    assert dataset in get_problem_detail(client.get(f"/v1/datasets/{dataset}"), 404)
    rows, labels = make_rows(6, seed=1)
    assert predict_json(client, model, rows=rows)["predictions"] == labels


def test_delete_rejects_dataset_with_active_job(client):
    dataset = upload_dataset(client)
    slow_request = {"dataset_id": dataset, "evaluation": {"permutations": 1000, "repeats": 20}}
    job = parse_response(client.post("/v1/jobs", json=slow_request), 202)["id"]
    assert job in get_problem_detail(client.delete(f"/v1/datasets/{dataset}"), 409)
    assert parse_response(client.post(f"/v1/jobs/{job}/cancel"))["status"] == "cancelled"
    assert client.delete(f"/v1/datasets/{dataset}").status_code == 204


def test_upload_reports_batch_and_covariates(client):
    sites, labels = make_sites()
    rows = make_study(simulate_values(sites), labels, origin=sites, age=range(80), sex="fm" * 40)
    content = to_csv(rows).encode()
    dataset = parse_response(post_dataset(client, content, covariates=["age", "sex"]), 201)
    reading = parse_response(client.get(f"/v1/datasets/{dataset['id']}"))["reading"]
    annotations = {item["name"]: item for item in reading["annotations"]}
    assert (reading["batch"], dataset["n_features"]) == ("origin", 80)
    assert annotations["origin"]["levels"]["north"] == {"ill": 34, "well": 6}
    assert [annotations[name]["role"] for name in ("age", "sex")] == ["covariate"] * 2
    assert (
        parse_response(post_dataset(client, content, batch="none"), 201)["reading"]["batch"] is None
    )
    assert "also the `label`" in get_problem_detail(
        post_dataset(client, content, batch="label"), 422
    )


def test_cohort_supplies_column_that_training_kept(client):
    labels = ["ill", "well"] * 20
    content = to_csv(make_study(simulate_values(labels), labels, sex="ffmm" * 10)).encode()
    training, cohort = (
        parse_response(post_dataset(client, content, **fields), 201)
        for fields in ({"keep": "sex"}, {})
    )
    assert (training["n_features"], cohort["n_features"]) == (81, 80)
    model_id = train_over_http(client, training["id"])
    response = client.post(f"/v1/models/{model_id}/evaluations", json={"dataset_id": cohort["id"]})
    assert parse_response(response, 201)["accuracy"] > 0.9
