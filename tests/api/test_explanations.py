"""`explain` in every request and response format."""

import asyncio
import csv
import threading
from unittest.mock import Mock

import pytest

from app.services.prediction import PredictionRequest, run_prediction
from tests.api.request_helpers import post_csv, post_json
from tests.api_helpers import get_problem_detail, parse_response, predict_json
from tests.core.simulated_data import make_samples
from tests.example_data import FEATURE_NAMES, N_FEATURES, make_rows
from tests.status_helpers import make_mixed_rows
from widefold.schemas.predictions import PredictRequestOptions, PredictResponse

ROWS = make_mixed_rows(make_rows(12, seed=1)[0])
IDS = ["a", "b", "c", "d"]
TABLE = [["id", *FEATURE_NAMES], *([name, *row] for name, row in zip(IDS, ROWS, strict=True))]


@pytest.mark.parametrize("explain", [1, 3])
def test_explanations_are_equal_in_every_format(client, models, explain):
    for model in models.values():
        body = {"rows": ROWS, "ids": IDS}
        result = predict_json(client, model, **body, explain=explain)
        PredictResponse.model_validate(result)
        records = [dict(zip(FEATURE_NAMES, row, strict=True)) for row in ROWS]
        for response in (
            post_json(client, model, body, params={"explain": explain}),
            post_json(client, model, {"records": records, "ids": IDS, "explain": explain}),
            post_csv(client, model, TABLE, data={"explain": str(explain)}),
            post_csv(client, model, TABLE, params={"explain": explain}),
        ):
            assert parse_response(response) == result
        lengths = [items and len(items) for items in result.pop("explanations")]
        assert lengths == [label and explain for label in result["predictions"]]
        assert predict_json(client, model, **body) == result


def test_csv_has_three_columns_per_item(client, model):
    body = {"rows": ROWS, "explain": 2}
    response = post_json(client, model, body, headers={"Accept": "text/csv"})
    lines = csv.DictReader(response.text.splitlines())
    for line, items in zip(lines, predict_json(client, model, **body)["explanations"], strict=True):
        cells = [line["feature_2"], line["value_2"], line["contribution_2"]]
        assert cells == ([str(cell) for cell in items[1].values()] if items else [""] * 3)


def test_csv_of_rejected_samples_has_explanation_columns(client, model):
    body = {"rows": [[None] * N_FEATURES], "explain": 2}
    response = post_json(client, model, body, headers={"Accept": "text/csv"})
    assert response.text.splitlines()[0].endswith("contribution_2")


@pytest.mark.parametrize("value", [0, -1, 1001, 2.5, True, "many", [1]])
def test_invalid_explain_error_names_it(client, model, value):
    for response in (
        post_json(client, model, {"rows": ROWS, "explain": value}),
        post_json(client, model, {"rows": ROWS}, params={"explain": str(value)}),
        post_csv(client, model, TABLE, data={"explain": str(value)}),
    ):
        assert "explain" in get_problem_detail(response, 422)


@pytest.mark.parametrize(("row_count", "explain"), [(2001, 1), (101, 1000)])
def test_too_many_explanations_are_refused(client, model, row_count, explain):
    response = post_json(client, model, {"rows": ROWS[:1] * row_count, "explain": explain})
    assert "Send fewer samples" in get_problem_detail(response, 422)


def test_evaluation_refuses_explain(client, model, dataset):
    body = {"dataset_id": dataset, "explain": 3}
    response = client.post(f"/v1/models/{model}/evaluations", json=body)
    assert "explain" in get_problem_detail(response, 422)


def test_single_row_is_explained_outside_event_loop():
    model = Mock(add_explanations=lambda result, count: threading.current_thread())
    request = PredictionRequest(make_samples((1,)), PredictRequestOptions(explain=1))
    assert asyncio.run(run_prediction(model, request)) is not threading.current_thread()
