"""The equation route, whose output alone must give the served probabilities."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

from tests.api_helpers import (
    get_problem_detail,
    parse_response,
    predict_json,
    train_over_http,
    upload_dataset,
    wait_for_job,
)
from tests.core.assay_data import make_intensities, make_labels, to_class_names


def make_frame(n_classes, seed):
    """Return intensities with blank cells, a censored marker and a nominal one."""
    rng = np.random.default_rng(seed)
    labels = make_labels(90, n_classes)
    values = make_intensities(labels, 60, seed, effect=0.5)
    values[rng.random(values.shape) < 0.02] = np.nan
    values[rng.random(90) < np.where(labels == 1, 0.8, 0.05), 50] = np.nan
    tissues = np.where(rng.random(90) < 0.7, labels, rng.integers(0, 3, 90))
    frame = pd.DataFrame(values, dtype=float).add_prefix("protein")
    frame["tissue"] = np.array(["liver", "lung", "skin"], object)[tissues]
    frame.loc[::20, "tissue"] = None
    return frame.assign(label=to_class_names(labels))


def upload_frame(client, frame):
    return upload_dataset(client, frame.to_csv(index=False).encode(), label="label", keep="tissue")


def normalize_sample(values, normalization):
    """Apply the documented formula to the numeric cells of one sample, in the model's order."""
    method = normalization["method"]
    if method == "none":
        return values
    if method == "rank":
        return (values.fillna(-np.inf).rank() - 0.5) / len(values)
    if method == "derivative":
        cells, width = values.reset_index(drop=True).dropna(), normalization["half_window"]
        windows = [cells.loc[index - width : index + width] for index in range(len(values))]
        values = pd.Series(
            [np.polyfit(cells.index, cells, 1)[0] for cells in windows], values.index
        )
    references = pd.DataFrame(normalization["references"]).set_index("name")
    references = references.assign(value=values).dropna()
    value, mean, scale = references["value"], references["mean"], references["scale"]
    if method == "log":
        size = (scale @ np.sqrt(value) / (scale @ mean)) ** 2
        return np.log1p(values / (size * normalization["pseudocount"]))
    expected_squares = ((mean - mean.mean()) ** 2 + scale**2).sum()
    factor = np.sqrt(expected_squares / ((value - value.mean()) ** 2).sum())
    return (values - value.mean()) * factor + mean.mean()


def evaluate_equation(equation, sample):
    numeric_cells = sample.drop("tissue", errors="ignore").astype(float)
    values = normalize_sample(numeric_cells, equation["normalization"])
    if equation["log_transform"]:
        values = np.sign(values) * np.log2(1 + abs(values))
    logits = pd.Series(equation["intercepts"])
    for term in equation["terms"]:
        name, level = term["name"], term["level"]
        if pd.isna(sample[name]):
            value = term["missing_value"]
        else:
            value = values[name] if level is None else sample[name] == level
        logits += pd.Series(term["coefficients"]) * value
    return special.softmax(logits)


@pytest.mark.parametrize(
    ("n_classes", "normalization", "params"),
    [
        (2, "none", {}),
        (3, "none", {"log_transform": True, "class_weight": "balanced"}),
        (2, "log", {"max_features": 10}),
        (3, "snv", {"max_features": 20, "l1_ratio": 1}),
        (2, "derivative", {}),
        (3, "rank", {}),
    ],
)
def test_equation_reproduces_served_probabilities(client, n_classes, normalization, params):
    dataset = upload_frame(client, make_frame(n_classes, seed=0))
    model = train_over_http(client, dataset, "logistic", normalization=normalization, params=params)
    path = f"/v1/models/{model}"
    equation = parse_response(client.get(f"{path}/equation"))
    frame = make_frame(n_classes, seed=1)[parse_response(client.get(f"{path}/columns"))["names"]]
    result = predict_json(client, model, records=json.loads(frame.to_json(orient="records")))
    ok_rows = [row for row, status in enumerate(result["statuses"]) if status == "ok"]
    assert len(ok_rows) > 50
    np.testing.assert_allclose(
        [evaluate_equation(equation, frame.iloc[row]) for row in ok_rows],
        [result["probabilities"][row] for row in ok_rows],
        atol=2e-5,
    )
    terms = {(term["name"], term["level"]): term for term in equation["terms"]}
    assert any(level for _, level in terms)
    assert terms["protein50", None]["missing_value"] < terms["protein50", None]["absent_value"]
    items = parse_response(client.get(f"{path}/features"))["items"]
    response = client.get(f"{path}/features", headers={"Accept": "text/csv"})
    zeros = {"coefficients": dict.fromkeys(result["classes"], 0)}
    for item, row in zip(items, csv.DictReader(response.text.splitlines()), strict=True):
        expected = terms.get((item["name"], item["level"]), zeros)["coefficients"]
        assert item["coefficients"] == expected
        assert {name: float(row[f"coefficient_{name}"]) for name in expected} == expected


def test_nonlinear_model_has_no_equation(client, model):
    assert "`srf` has no equation" in get_problem_detail(client.get(f"/v1/models/{model}/equation"))
    [item] = parse_response(client.get(f"/v1/models/{model}/features?limit=1"))["items"]
    assert item["coefficients"] is None


def test_adapted_model_has_no_equation(client):
    parent = train_over_http(client, upload_frame(client, make_frame(2, seed=0)), "logistic")
    request = {"dataset_id": upload_frame(client, make_frame(2, seed=1)[:12])}
    job = parse_response(client.post(f"/v1/models/{parent}/adaptations", json=request), 202)
    path = f"/v1/models/{wait_for_job(client, job['id'])['model_id']}"
    assert "parent" in get_problem_detail(client.get(f"{path}/equation"))
    assert 'id="equation"' in client.get(f"/v1/models/{parent}/report").text
    assert 'id="equation"' not in client.get(f"{path}/report").raise_for_status().text
