import csv

import pytest

from app.core.estimators.registry import METHODS
from tests.api_helpers import get_problem_detail, parse_response, upload_dataset
from tests.example_data import CLASSES, FEATURE_NAMES, N_FEATURES, encode_csv, make_csv, make_rows

CSV_HEADERS = {"Accept": "text/csv"}


def read_csv(response):
    return list(csv.DictReader(response.text.splitlines()))


@pytest.mark.parametrize("method", METHODS)
def test_metrics_match_held_out_predictions(client, models, method):
    path = f"/v1/models/{models[method]}"
    metrics = parse_response(client.get(f"{path}/metrics"))
    held_out = parse_response(client.get(f"{path}/held-out"))
    is_correct = [item["label"] == item["predicted"] for item in held_out["items"]]
    assert metrics["accuracy"] == pytest.approx(sum(is_correct) / 45)
    assert parse_response(client.get(path))["score"]["accuracy"] == metrics["accuracy"] > 0.9
    assert [sum(row) for row in metrics["confusion_matrix"]] == [15, 15, 15]
    table = read_csv(client.get(f"{path}/held-out", headers=CSV_HEADERS))
    assert [row["id"] for row in table] == [item["id"] for item in held_out["items"]]
    response = client.get(f"{path}/held-out", params={"limit": 3, "offset": 5}, headers=CSV_HEADERS)
    assert read_csv(response) == table[5:8]


@pytest.mark.parametrize("method", METHODS)
def test_feature_ranking_and_pagination_match_in_json_and_csv(client, models, method):
    path = f"/v1/models/{models[method]}/features"
    page = parse_response(client.get(path))
    names = [item["name"] for item in page["items"]]
    assert (page["total"], sorted(names[:9])) == (N_FEATURES, FEATURE_NAMES[:9])
    for item in page["items"][:9]:
        assert item["high_in"] == CLASSES[FEATURE_NAMES.index(item["name"]) // 3]
    pagination = {"limit": 3, "offset": 38}
    assert parse_response(client.get(path, params=pagination))["items"] == page["items"][38:]
    assert [row["name"] for row in read_csv(client.get(path, headers=CSV_HEADERS))] == names
    assert len(read_csv(client.get(path, params=pagination, headers=CSV_HEADERS))) == 2


def test_report_returns_html(client, model):
    response = client.get(f"/v1/models/{model}/report")
    assert response.headers["content-type"].startswith("text/html")
    assert "腫瘍" in response.text
    assert "data.csv" in response.text


def test_evaluation_create_get_and_delete(client, model, models):
    path = f"/v1/models/{model}/evaluations"
    response = client.post(path, json={"dataset_id": upload_dataset(client, make_csv(21, seed=2))})
    evaluation = parse_response(response, 201)
    location = response.headers["location"]
    assert (evaluation["source"], evaluation["n_samples"], evaluation["accuracy"]) == (
        "cohort",
        21,
        1,
    )
    assert (
        parse_response(client.get(location))
        == parse_response(client.get(path))["items"][0]
        == evaluation
    )
    assert parse_response(client.get(f"{location}/predictions"))["items"][0]["id"] == "s2x000"
    get_problem_detail(client.get(location.replace(model, models["rpe"])), 404)
    assert client.delete(location).status_code == 204
    get_problem_detail(client.get(location), 404)


def test_single_class_cohort_has_not_above_chance_warning(client, model):
    rows, labels = make_rows(60, seed=3)
    table = [["label", *FEATURE_NAMES], *([labels[0], *row] for row in rows[:: len(CLASSES)])]
    request = {"dataset_id": upload_dataset(client, encode_csv(table), label="label")}
    evaluation = parse_response(client.post(f"/v1/models/{model}/evaluations", json=request), 201)
    assert evaluation["accuracy"] == 1
    assert "not_above_chance" in [warning["code"] for warning in evaluation["warnings"]]
