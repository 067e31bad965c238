import csv
import json
from itertools import cycle

import numpy as np
import pytest

from app.core.estimators.registry import METHODS
from tests.api.request_helpers import post_csv, post_json
from tests.api_helpers import (
    get_problem_detail,
    parse_response,
    predict_json,
    train_over_http,
    upload_dataset,
)
from tests.example_data import CLASSES, FEATURE_NAMES, N_FEATURES, encode_csv, make_rows

ROWS, LABELS = make_rows(12, seed=1)
RECORDS = [dict(zip(FEATURE_NAMES, row, strict=True)) for row in ROWS]


def make_rows_with_cell(cell):
    return [ROWS[0], [*ROWS[1][:3], cell, *ROWS[1][4:]]]


@pytest.mark.parametrize("method", METHODS)
def test_all_input_formats_return_identical_results(client, models, method):
    model = models[method]
    result = predict_json(client, model, rows=ROWS)
    assert (result["model_id"], result["classes"], result["warnings"]) == (model, CLASSES, [])
    assert result["predictions"] == LABELS
    assert result["predictions"] == [
        CLASSES[index] for index in np.argmax(result["probabilities"], 1)
    ]
    assert np.allclose(np.sum(result["probabilities"], axis=1), 1)
    reversed_rows = [["note [1]", *row[::-1]] for row in ROWS]
    other_results = [
        predict_json(client, model, rows=ROWS, columns=FEATURE_NAMES),
        predict_json(client, model, rows=reversed_rows, columns=["extra", *FEATURE_NAMES[::-1]]),
        predict_json(client, model, rows=[list(map(str, row)) for row in ROWS]),
        predict_json(client, model, records=RECORDS),
        predict_json(
            client,
            model,
            records=[RECORDS[0], *(dict(reversed(record.items())) for record in RECORDS[1:])],
        ),
        predict_json(client, model, records=[record | {"extra": [1]} for record in RECORDS]),
        parse_response(post_csv(client, model, [FEATURE_NAMES, *ROWS])),
    ]
    assert other_results == [result] * len(other_results)
    single_row_probabilities = [
        predict_json(client, model, rows=[row])["probabilities"][0] for row in ROWS
    ]
    assert single_row_probabilities == result["probabilities"]


def test_large_body_is_decoded_in_child_process(client, model):
    body = json.dumps({"rows": ROWS}) + " " * 2**24
    result = parse_response(client.post(f"/v1/models/{model}/predict", content=body))
    assert result == predict_json(client, model, rows=ROWS)


def test_all_missing_value_representations_are_imputed(client, model):
    result = predict_json(client, model, rows=make_rows_with_cell(None))
    for missing_value in (float("nan"), "", " "):
        assert (
            parse_response(post_json(client, model, {"rows": make_rows_with_cell(missing_value)}))
            == result
        )
    assert (
        parse_response(post_csv(client, model, [FEATURE_NAMES, *make_rows_with_cell("")])) == result
    )


def test_missing_column_requires_impute_missing(client, model):
    body = {"rows": [row[1:] for row in ROWS], "columns": FEATURE_NAMES[1:]}
    assert "'gene 0'" in get_problem_detail(post_json(client, model, body))
    result = parse_response(post_json(client, model, body, params={"impute_missing": "true"}))
    assert [warning["code"] for warning in result["warnings"]] == ["imputed_columns"]
    null_result = predict_json(client, model, rows=[[None, *row[1:]] for row in ROWS])
    assert result["probabilities"] == null_result["probabilities"]
    assert predict_json(client, model, **body, impute_missing=True) == result
    table = [body["columns"], *body["rows"]]
    assert "'gene 0'" in get_problem_detail(post_csv(client, model, table))
    assert parse_response(post_csv(client, model, table, data={"impute_missing": "true"})) == result
    assert "true or false" in get_problem_detail(
        post_json(client, model, body | {"impute_missing": "no"})
    )


def test_incomplete_record_is_rejected_in_batch(client, model):
    incomplete_record = {name: RECORDS[1][name] for name in FEATURE_NAMES[1:]}
    assert "'gene 0'" in get_problem_detail(
        post_json(client, model, {"records": [RECORDS[0], incomplete_record]})
    )


@pytest.mark.parametrize("method", METHODS)
def test_feature_names_match_in_any_letter_case(client, models, method):
    model = models[method]
    expected = predict_json(client, model, rows=ROWS)
    upper_names = [name.upper() for name in FEATURE_NAMES]
    title_names = [name.title() for name in FEATURE_NAMES]
    upper_records = [dict(zip(upper_names, row, strict=True)) for row in ROWS]
    mixed_records = [
        dict(zip(names, row, strict=True))
        for names, row in zip(cycle([FEATURE_NAMES, upper_names, title_names]), ROWS)
    ]
    assert predict_json(client, model, rows=ROWS, columns=upper_names) == expected
    assert predict_json(client, model, records=upper_records) == expected
    assert predict_json(client, model, records=mixed_records) == expected
    assert parse_response(post_csv(client, model, [upper_names, *ROWS])) == expected

    labeled_rows = [[label, *row] for label, row in zip(LABELS, ROWS, strict=True)]
    request = {
        "dataset_id": upload_dataset(client, encode_csv([["label", *upper_names], *labeled_rows]))
    }
    response = client.post(f"/v1/models/{model}/evaluations", json=request)
    parse_response(response, 201)
    items = parse_response(client.get(f"{response.headers['location']}/predictions"))["items"]
    np.testing.assert_array_equal(
        np.float32([item["probabilities"] for item in items]), np.float32(expected["probabilities"])
    )


@pytest.mark.parametrize("impute_missing", [False, True])
@pytest.mark.parametrize(
    "record",
    [
        {name.upper(): value for name, value in RECORDS[1].items()},
        RECORDS[1] | {"GENE 0": 100.0},
        {name: RECORDS[1][name] for name in FEATURE_NAMES[1:]},
        {name.upper(): RECORDS[1][name] for name in FEATURE_NAMES[1:]},
        {name.upper(): value for name, value in RECORDS[1].items()} | {"Gene 0": 100.0},
        {"other": 1},
        {},
    ],
    ids=[
        "upper",
        "exact first",
        "incomplete_record",
        "upper incomplete_record",
        "duplicate",
        "unknown",
        "empty",
    ],
)
def test_record_result_is_independent_of_batch(client, model, record, impute_missing):
    single_response, batch_response = (
        post_json(client, model, {"records": records, "impute_missing": impute_missing})
        for records in ([record], [record, RECORDS[0]])
    )
    if single_response.status_code != 200:
        assert get_problem_detail(batch_response) == get_problem_detail(single_response)
        return
    single_result = parse_response(single_response)
    batch_result = parse_response(batch_response)
    assert batch_result["probabilities"][0] == single_result["probabilities"][0]
    assert [warning["code"] for warning in batch_result["warnings"]] == [
        warning["code"] for warning in single_result["warnings"]
    ]


@pytest.mark.parametrize(
    "cell",
    [
        "high",
        "inf",
        float("inf"),
        -float("inf"),
        1e39,
        10**400,
        True,
        [1.0],
        {"a": 1},
        10**30 * 10**30,
    ],
)
def test_invalid_cell_error_includes_row_and_column(client, model, cell):
    detail = get_problem_detail(post_json(client, model, {"rows": make_rows_with_cell(cell)}))
    assert "Row 2" in detail
    assert "'gene 3'" in detail
    records = [dict(zip(FEATURE_NAMES, row, strict=True)) for row in make_rows_with_cell(cell)]
    assert get_problem_detail(post_json(client, model, {"records": records})) == detail


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ({"rows": [ROWS[0], ROWS[1][1:]]}, f"Row 2 has 39 values and the model takes {N_FEATURES}"),
        ({"rows": [ROWS[0] + [1], ROWS[1][1:]]}, "Row 1 has 41 values"),
        ({"rows": [[[1, 2], [], *ROWS[0][2:]]]}, "'gene 0'"),
        ({"rows": ROWS[0]}, "Row 1 is not a list"),
        ({"rows": []}, "no list of samples"),
        ({"rows": ROWS, "records": RECORDS}, "needs `rows`"),
        ({"rows": ROWS, "id": []}, "unknown field 'id'"),
        ({"rows": ROWS, "ids": ["a"]}, "each of the 12"),
        ({"rows": [ROWS[0] + [1]], "columns": [*FEATURE_NAMES, "gene 0"]}, "twice"),
        ({"rows": [[1]], "columns": [1]}, "list of names"),
        ({"records": [1]}, "Record 1"),
        ({"records": [{"other": 1}]}, "missing"),
        ([ROWS], "JSON object"),
    ],
)
def test_invalid_body_error_includes_cause(client, model, body, expected_message):
    assert expected_message in get_problem_detail(post_json(client, model, body))


def test_json_syntax_error_includes_location(client, model):
    response = client.post(f"/v1/models/{model}/predict", content='{"rows": [[1, 2,]]}')
    assert "line 1 column 1" in get_problem_detail(response)


def test_csv_response_preserves_ids_and_escapes_formulas(client, model):
    body = {"rows": ROWS[:3], "ids": ["007", "=1+1", "a;@b"]}
    response = post_json(client, model, body, headers={"Accept": "text/csv"})
    header, *rows = csv.reader(response.text.splitlines())
    probability_names = [f"probability_{name}" for name in CLASSES]
    assert header == ["id", "prediction", *probability_names, "status", "reason", "model_id"]
    assert [row[:2] for row in rows] == [["007", "007"], ["'=1+1", "'=rare"], ["a;'@b", "腫瘍"]]
    probabilities = [list(map(float, row[2:5])) for row in rows]
    assert probabilities == predict_json(client, model, **body)["probabilities"]


def test_scale_warning_is_returned_in_json_and_csv(client, model):
    body = {"rows": np.exp2(ROWS).tolist()}
    warnings = predict_json(client, model, **body)["warnings"]
    assert ["scale" in warning["code"] for warning in warnings] == [True]
    response = post_json(client, model, body, headers={"Accept": "text/csv"})
    assert json.loads(response.headers["widefold-warnings"]) == warnings


def test_categorical_cells_match_levels_by_value(client):
    rng = np.random.default_rng(0)
    grades = rng.choice([30, 10, 20], 90).tolist()
    rows = [[f"c{grade}", grade, rng.normal()] for grade in grades]
    content = encode_csv([["label", "grade", "x"], *rows])
    model = train_over_http(client, upload_dataset(client, content, nominal="grade", keep="grade"))
    for cells in ([10, 20, 30], ["10", "20", "30"], [10.0, "20", 30]):
        result = predict_json(client, model, rows=[[cell, 0.0] for cell in cells])
        assert result["predictions"] == ["c10", "c20", "c30"]


def test_panel_model_requires_only_panel_columns(client, dataset):
    model = train_over_http(client, dataset, params={"max_features": 9})
    panel = parse_response(client.get(f"/v1/models/{model}/columns"))["names"]
    assert sorted(panel) == FEATURE_NAMES[:9]
    records = [{name: record[name] for name in panel} for record in RECORDS]
    assert predict_json(client, model, records=records)["predictions"] == LABELS
