import gzip
import json

import numpy as np
import pytest

from tests.api.request_helpers import post_inference
from tests.api_helpers import parse_response, train_over_http, upload_dataset
from tests.example_data import N_FEATURES, encode_csv, make_rows

ROWS, _ = make_rows(4, seed=1)
FLAT_DATA = np.ravel(ROWS).tolist()


def make_request(data=FLAT_DATA, **overrides):
    tensor = {"name": "input", "shape": [4, N_FEATURES], "datatype": "FP64", "data": data}
    return {"inputs": [tensor | overrides]}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("first_cell", [8.0, None, float("nan")])
def test_tensor_predictions_match_rows(client, model, is_nested, first_cell):
    rows = [[first_cell, *ROWS[0][1:]], *ROWS[1:]]
    data = rows if is_nested else [cell for row in rows for cell in row]
    response = parse_response(post_inference(client, model, make_request(data) | {"id": "r1"}))
    labels, probabilities, statuses = response["outputs"]
    expected = parse_response(
        client.post(f"/v1/models/{model}/predict", content=json.dumps({"rows": rows}))
    )
    assert (response["model_name"], response["id"]) == (model, "r1")
    assert (statuses["name"], statuses["data"]) == ("status", expected["statuses"])
    assert (labels["name"], labels["data"]) == ("label", expected["predictions"])
    assert (
        np.reshape(probabilities["data"], probabilities["shape"]).tolist()
        == expected["probabilities"]
    )


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (make_request(shape=[8, 20]), "takes 40"),
        (make_request(FLAT_DATA[1:]), "does not fill"),
        (make_request([*FLAT_DATA[:-1], [1.0]]), "Row 4"),
        (make_request([*FLAT_DATA[:-1], 1e300]), "'gene 39'"),
        (make_request([ROWS[0] + [1], ROWS[1][1:], *ROWS[2:]]), "Row 1 has 41"),
        (make_request(None), "1,280 bytes"),
        (make_request(datatype="INT8"), "FP32"),
        (make_request(name="x"), "'input'"),
        (make_request() | {"outputs": [{"name": "odds"}]}, "'label'"),
        ({"inputs": []}, "exactly one"),
        (make_request([*FLAT_DATA[:-1], float("inf")]), "Row 4, column 'gene 39'"),
        (b'{"inputs": [], "inputs": []}', "'inputs' is given twice"),
        (b"\xff", "not valid JSON"),
    ],
)
def test_invalid_request_returns_protocol_error(client, model, body, expected_message):
    assert expected_message in parse_response(post_inference(client, model, body), 422)["error"]


def test_infer_validates_headers_model_name_and_version(client, model):
    length_header = {"Inference-Header-Content-Length": "99999"}
    assert (
        "JSON part"
        in parse_response(post_inference(client, model, make_request(), **length_header), 422)[
            "error"
        ]
    )
    gzip_header = {"Content-Encoding": "gzip"}
    assert (
        "gzip"
        in parse_response(post_inference(client, model, make_request(), **gzip_header), 422)[
            "error"
        ]
    )
    parse_response(
        post_inference(
            client, model, gzip.compress(json.dumps(make_request()).encode()), **gzip_header
        )
    )
    assert (
        "version"
        in parse_response(post_inference(client, f"{model}/versions/2", make_request()), 404)[
            "error"
        ]
    )
    assert "no model" in parse_response(client.get("/v2/models/unknown"), 404)["error"]


def test_model_with_text_column_rejects_tensors(client):
    rng = np.random.default_rng(0)
    rows = [
        ["ab"[index % 2], rng.choice(["red", "blue"]), index % 2 + rng.random()]
        for index in range(40)
    ]
    content = encode_csv([["label", "color", "x"], *rows])
    model = train_over_http(client, upload_dataset(client, content, label="label", keep="color"))
    assert (
        "'color'"
        in parse_response(post_inference(client, model, make_request([0, 1], shape=[1, 2])), 422)[
            "error"
        ]
    )


def test_large_body_is_decoded_and_validated_in_child_process(client, model):
    def post_padded(body):
        return post_inference(client, model, json.dumps(body).encode() + b" " * 2**24)

    assert parse_response(post_padded(make_request())) == parse_response(
        post_inference(client, model, make_request())
    )
    assert "FP32" in parse_response(post_padded(make_request(datatype="INT8")), 422)["error"]
