"""Sample statuses and missing columns, in every request and response format."""

import csv
import json

import numpy as np
import pytest

from app.api.codecs.json import decode_predict_request
from app.core.data.alignment import align_samples
from app.core.data.types import ABSENT, Columns
from tests.api.request_helpers import post_csv, post_inference, post_json, scrape_metric
from tests.api_helpers import get_problem_detail, parse_response, predict_json, upload_dataset
from tests.example_data import CLASSES, FEATURE_NAMES, N_FEATURES, encode_csv, make_rows
from tests.status_helpers import MIXED_STATUSES, make_mixed_rows
from widefold.schemas.predictions import PredictOptions, PredictResponse

ROWS, _ = make_rows(12, seed=1)
MIXED_ROWS = make_mixed_rows(ROWS)
IDS = ["a", "b", "c", "d"]
MIXED_TABLE = [
    ["id", *FEATURE_NAMES],
    *([sample_id, *row] for sample_id, row in zip(IDS, MIXED_ROWS, strict=True)),
]
PER_SAMPLE_FIELDS = ("predictions", "probabilities", "statuses", "reasons")
ACCEPT_CSV = {"Accept": "text/csv"}


def get_sample_result(result, row):
    return [result[field][row] for field in PER_SAMPLE_FIELDS]


def get_outputs(response):
    return {output["name"]: output["data"] for output in response["outputs"]}


def upload_cohort(client, rows, names=FEATURE_NAMES):
    lines = [[f"n{index}", CLASSES[index % 3], *row] for index, row in enumerate(rows)]
    return upload_dataset(client, encode_csv([["id", "label", *names], *lines]))


def test_rejected_sample_keeps_its_position_with_nulls(client, model):
    result = predict_json(client, model, rows=MIXED_ROWS, ids=IDS)
    PredictResponse.model_validate(result)
    assert (result["statuses"], result["ids"]) == (MIXED_STATUSES, IDS)
    for row, status in enumerate(MIXED_STATUSES):
        label, probabilities, _, reason = get_sample_result(result, row)
        assert (label is None) == (probabilities is None) == (status == "rejected")
        assert (reason is None) == (status == "ok")
        single_result = predict_json(client, model, rows=[MIXED_ROWS[row]])
        assert get_sample_result(single_result, 0) == get_sample_result(result, row)
    assert parse_response(post_csv(client, model, MIXED_TABLE)) == result


def test_force_classifies_rejected_samples(client, model):
    body = {"rows": MIXED_ROWS, "ids": IDS}
    result = predict_json(client, model, **body, force=True)
    assert result["statuses"] == MIXED_STATUSES
    assert None not in result["predictions"] + result["probabilities"]
    for response in (
        post_json(client, model, body, params={"force": "1"}),
        post_csv(client, model, MIXED_TABLE, data={"force": "true"}),
        post_csv(client, model, MIXED_TABLE, params={"force": "true"}),
    ):
        assert parse_response(response) == result


def test_csv_has_status_reason_and_model_id(client, model):
    result = predict_json(client, model, rows=MIXED_ROWS)
    response = post_json(client, model, {"rows": MIXED_ROWS}, headers=ACCEPT_CSV)
    _, *rows = csv.reader(response.text.splitlines())
    assert [row[-3] for row in rows] == MIXED_STATUSES
    assert rows[0][-2:] == ["", model]
    assert rows[1] == ["2", "", "", "", "", "rejected", result["reasons"][1]["message"], model]
    status_counts = json.loads(response.headers["widefold-status-counts"])
    assert status_counts == {"ok": 1, "shifted": 1, "rejected": 2}


def test_tensors_have_status_and_accept_force(client, model):
    tensor = {"name": "input", "shape": [4, N_FEATURES], "datatype": "FP32", "data": MIXED_ROWS}
    request = {"inputs": [tensor]}
    response = parse_response(post_inference(client, model, request))
    outputs = get_outputs(response)
    assert (outputs["status"], outputs["label"][1::2]) == (MIXED_STATUSES, ["", ""])
    assert outputs["probabilities"][3:6] == [0, 0, 0]
    reason = predict_json(client, model, rows=MIXED_ROWS)["reasons"][1]
    assert reason["message"] in response["parameters"]["reasons"]
    forced = post_inference(client, model, request | {"parameters": {"force": True}})
    assert "" not in get_outputs(parse_response(forced))["label"]
    selected = post_inference(client, model, request | {"outputs": [{"name": "status"}]})
    assert get_outputs(parse_response(selected)) == {"status": MIXED_STATUSES}
    metadata = parse_response(client.get(f"/v2/models/{model}"))
    assert [output["name"] for output in metadata["outputs"]] == list(outputs)


def test_flagged_rows_are_counted(server, model):
    def scrape_counts():
        name = "widefold_flagged_rows_total"
        return np.array([scrape_metric(server, name, status=status) for status in MIXED_STATUSES])

    initial_counts = scrape_counts()
    predict_json(server.client, model, rows=MIXED_ROWS)
    assert (scrape_counts() - initial_counts).tolist() == [0, 2, 1, 2]


@pytest.mark.parametrize("name", list(PredictOptions.model_fields))
@pytest.mark.parametrize("value", ["maybe", 2, [True], {}])
def test_invalid_option_error_names_it(client, model, name, value):
    for response in (
        post_json(client, model, {"rows": ROWS, name: value}),
        post_json(client, model, {"rows": ROWS}, params={name: str(value)}),
        post_csv(client, model, MIXED_TABLE, data={name: str(value)}),
        client.post(f"/v1/models/{model}/evaluations", json={"dataset_id": "x", name: value}),
    ):
        assert f"`{name}`" in get_problem_detail(response)


def test_absent_features_equal_explicit_zeros(client, model):
    zero = {"absent_features": "zero"}
    names, rows = FEATURE_NAMES[:-1], [row[:-1] for row in ROWS]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    expected = predict_json(client, model, rows=[[*row, 0] for row in rows])
    for response in (
        post_json(client, model, {"rows": rows, "columns": names} | zero),
        post_json(client, model, {"records": records}, params=zero),
        post_json(client, model, {"records": [records[0] | {"gene 39": 0}, *records[1:]]} | zero),
        post_csv(client, model, [names, *rows], data=zero),
    ):
        result = parse_response(response)
        assert result["probabilities"] == expected["probabilities"]
        assert result["warnings"][0]["code"] == "zero_filled_columns"


@pytest.mark.parametrize("record", [{}, {"other": 1}])
def test_record_without_features_is_rejected_by_itself(client, model, record):
    single, batch = (
        predict_json(client, model, records=records, absent_features="zero")
        for records in ([record], [record, dict(zip(FEATURE_NAMES, ROWS[0], strict=True))])
    )
    assert batch["statuses"] == ["rejected", "ok"]
    assert get_sample_result(single, 0) == get_sample_result(batch, 0)


def test_table_without_features_is_an_error_with_absent_features(client, model):
    zero = {"absent_features": "zero"}
    body = {"rows": [[1]], "columns": ["other"]} | zero
    assert "column names" in get_problem_detail(post_json(client, model, body))
    response = post_csv(client, model, [["x", "z"], [1.5, 2.5]], data=zero)
    assert "none of the model's columns" in get_problem_detail(response)


@pytest.mark.parametrize(
    ("options", "fill"), [({"impute_missing": True}, ABSENT), ({"absent_features": "zero"}, 0)]
)
def test_missing_keys_are_filled_bit_exactly_alone_and_in_batch(options, fill):
    columns = Columns(["a", "b", "nominal", "unsent"], {2: ["x", "y"]})
    records = [{"a": None}, {"a": 1, "b": "2.5", "nominal": "y"}, {"B": None, "nominal": None}]
    expected = np.array(
        [[np.nan, fill, ABSENT, fill], [1, 2.5, 1, fill], [fill, np.nan, np.nan, fill]], np.float32
    )

    def align_records(records):
        content = json.dumps({"records": records}).encode()
        request = decode_predict_request(content, columns, 9, PredictOptions(**options))
        return align_samples(request.samples, columns, np.zeros(4), request.options)[0].tobytes()

    assert align_records(records) == expected.tobytes()
    assert b"".join(align_records([record]) for record in records) == expected.tobytes()


def test_evaluation_reports_statuses(client, model):
    body = {"dataset_id": upload_cohort(client, MIXED_ROWS)}
    response = client.post(f"/v1/models/{model}/evaluations", json=body)
    evaluation = parse_response(response, 201)
    assert evaluation["status_counts"] == {"ok": 1, "shifted": 1, "rejected": 2}
    assert parse_response(client.get(response.headers["location"])) == evaluation
    path = f"{response.headers['location']}/predictions"
    items = parse_response(client.get(path))["items"]
    assert [item["status"] for item in items] == MIXED_STATUSES
    assert (items[1]["predicted"], items[1]["probabilities"]) == (None, None)
    rows = list(csv.DictReader(client.get(path, headers=ACCEPT_CSV).text.splitlines()))
    assert list(rows[1].values())[-5:] == ["", "", "rejected", items[1]["reason"]["message"], model]
    forced = client.post(f"/v1/models/{model}/evaluations", json=body | {"force": True})
    assert np.sum(parse_response(forced, 201)["confusion_matrix"]) == 4


@pytest.mark.parametrize("options", [{"impute_missing": True}, {"absent_features": "zero"}])
def test_evaluation_accepts_missing_columns(client, model, options):
    body = {"dataset_id": upload_cohort(client, [row[:-1] for row in ROWS], FEATURE_NAMES[:-1])}
    path = f"/v1/models/{model}/evaluations"
    assert f"`{next(iter(options))}`" in get_problem_detail(client.post(path, json=body))
    evaluation = parse_response(client.post(path, json=body | options), 201)
    assert evaluation["options"].items() >= options.items()
    assert evaluation["n_samples"] == len(ROWS)
