"""The client against a real server."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import widefold
from tests.status_helpers import MIXED_STATUSES, make_mixed_rows
from tests.web.sample_data import CLASS_NAMES, FEATURE_NAMES, make_samples, write_samples
from widefold import Client, JobError, WidefoldError
from widefold.schemas.models import StoredModel

IDS, LABELS, VALUES = make_samples()
FRAME = pd.DataFrame(VALUES, IDS, FEATURE_NAMES)
FAST_PLAN = {"method": "srf", "params": {"n_estimators": 20}}

FOREIGN_SERVICE_SOURCE = """
import json, sys
from widefold import Client

url, model_id, path = sys.argv[1:]
with Client(url) as client:
    client.preview(path)
    client.metrics(model_id)
    predictions = client.predict(model_id, path).predictions
print(json.dumps({"predictions": predictions, "modules": list(sys.modules)}))
"""
SERVER_DEPENDENCIES = {
    *("alembic", "dbos", "fastapi", "jinja2", "matplotlib", "numba", "numpy", "polars"),
    *("psycopg", "scipy", "sklearn", "sqlalchemy", "starlette", "typer", "uvicorn"),
}


@pytest.fixture(scope="module")
def client(sqlite_server):
    with Client(sqlite_server.url) as client:
        yield client


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("client") / "データ.csv")


@pytest.fixture(scope="module")
def model(client, data_path):
    return client.train(client.upload(data_path).id, **FAST_PLAN)


def test_upload_input_types_give_same_data_hash(client, model):
    sample_sheet = pd.DataFrame({"label": LABELS}, IDS).iloc[::-1]
    datasets = [
        client.upload(FRAME.assign(label=LABELS)),
        client.upload(FRAME, LABELS),
        client.upload(FRAME, sample_sheet),
        client.upload(pl.DataFrame(VALUES, FEATURE_NAMES, orient="row"), LABELS),
        client.upload(VALUES, LABELS, feature_names=FEATURE_NAMES, ids=IDS),
        client.upload(VALUES.tolist(), np.array(LABELS), feature_names=FEATURE_NAMES),
    ]
    data_hashes = [client.train(dataset.id, **FAST_PLAN).data_hash for dataset in datasets]
    assert data_hashes == [model.data_hash] * len(datasets)


def test_upload_sparse_matrix_with_integer_labels(client):
    dataset = client.upload(sparse.csc_array(VALUES), np.arange(45) % 3)
    assert dataset.n_features == 40
    assert dataset.classes == {"0": 15, "1": 15, "2": 15}


def test_pandas_frame_preserves_missing_values_and_nullable_integers(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)  # Makes `import polars` fail.
    frame = FRAME.assign(label=pd.array([None, *(np.arange(44) % 2)], "Int64"))
    frame.iloc[3, 7] = np.nan
    preview = client.preview(frame)
    assert preview.classes == {"0": 22, "1": 22}
    assert preview.reading["n_missing"] == 1
    assert preview.reading["unlabelled"] == IDS[:1]


def test_upload_rejects_labels_with_different_index(client):
    with pytest.raises(ValueError, match="index"):
        client.upload(FRAME, pd.Series(LABELS, IDS).iloc[::-1])


def test_predict_input_types_give_same_result(client, model, data_path):
    expected = client.predict(model.id, data_path)
    assert expected.ids == IDS
    assert expected.predictions == LABELS
    reversed_names = FEATURE_NAMES[::-1]
    assert client.predict(model.id, FRAME[reversed_names]) == expected
    for array in (VALUES, VALUES.astype("f4"), VALUES.tolist(), sparse.csr_array(VALUES)):
        assert client.predict(model.id, array, ids=IDS) == expected
    result = client.predict(model.id, VALUES[:, ::-1], feature_names=reversed_names, ids=IDS)
    assert result == expected
    large_batch_result = client.predict(model.id, np.tile(VALUES, (60, 1)))
    assert large_batch_result.probabilities == expected.probabilities * 60


def test_predict_imputes_nan_and_masked_values_and_rejects_infinity(client, model):
    rows = VALUES[:2].copy()
    rows[:, :6] = np.nan
    masked_rows = np.ma.array(VALUES[:2], mask=np.isnan(rows))
    assert client.predict(model.id, masked_rows) == client.predict(model.id, rows)
    rows[0, 0] = np.inf
    with pytest.raises(WidefoldError) as exc_info:
        client.predict(model.id, rows)
    assert exc_info.value.status == 422


def test_predict_rejects_wrong_array_shape(client, model):
    with pytest.raises(ValueError, match=r"\[row\]"):
        client.predict(model.id, VALUES[0])
    for rows in (VALUES[:, 1:], np.tile(VALUES[:, 1:], (70, 1))):
        with pytest.raises(WidefoldError, match="39"):
            client.predict(model.id, rows)


def test_results_are_typed(client, model):
    assert isinstance(model, StoredModel)
    assert client.metrics(model.id).per_class[CLASS_NAMES[2]].support == 15
    assert client.features(model.id, limit=1).items[0].name in FEATURE_NAMES[:6]
    assert [sample.id for sample in client.held_out(model.id).items] == IDS
    assert client.columns(model.id) == FEATURE_NAMES
    assert model.id in [item.id for item in client.models(dataset_id=model.dataset_id).items]


def test_results_are_picklable(client, model):
    for result in (model, client.dataset(model.dataset_id), client.features(model.id)):
        assert pickle.loads(pickle.dumps(result)) == result


def test_dataset_reading_is_dict_equal_to_response_json(client, sqlite_server, model):
    expected = sqlite_server.client.get(f"/v1/datasets/{model.dataset_id}").json()
    dataset = client.dataset(model.dataset_id)
    assert dataset.reading == expected["reading"]
    assert dataset.model_dump(mode="json") == expected


def test_train_raises_job_error_for_failed_job(client):
    dataset = client.upload(np.ones((20, 3)), ["a", "b"] * 10, grouping="off")
    with pytest.raises(JobError, match="constant"):
        client.train(dataset.id, **FAST_PLAN)


def test_client_in_foreign_app_package_imports_no_server_dependency(
    sqlite_server, model, data_path, tmp_path
):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").touch()
    (tmp_path / "app/service.py").write_text(FOREIGN_SERVICE_SOURCE)
    # The working directory precedes PYTHONPATH, so its `app` package shadows the server's.
    output = subprocess.check_output(
        [sys.executable, "-m", "app.service", sqlite_server.url, model.id, data_path],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(widefold.__file__).parent.parent)},
    )
    result = json.loads(output)
    assert result["predictions"] == LABELS
    assert not SERVER_DEPENDENCIES & set(result["modules"])


def test_predict_returns_statuses_and_accepts_options(client, model):
    rows = np.array(make_mixed_rows(VALUES), float)
    result = client.predict(model.id, rows)
    assert result.statuses == MIXED_STATUSES
    assert (result.predictions[1], result.probabilities[1]) == (None, None)
    assert result.reasons[1].message
    assert None not in client.predict(model.id, rows, force=True).predictions
    assert client.predict_csv(model.id, rows).status_counts["rejected"] == 2
    result = client.predict(model.id, FRAME.iloc[:, :-1], absent_features="zero")
    assert result.warnings[0].code == "zero_filled_columns"


def test_adapt_accepts_labels_or_proportions(client, model):
    _, labels, values = make_samples(seed=3)
    references = client.upload(values[:3], labels[:3], feature_names=FEATURE_NAMES)
    adapted = client.adapt(model.id, references.id, name="site")
    assert (adapted.parent_id, adapted.name) == (model.id, "site")
    cohort = client.upload(values, feature_names=FEATURE_NAMES)
    proportions = pd.Series(labels).value_counts(normalize=True)
    adapted = client.adapt(model.id, cohort.id, proportions, absent_features="zero")
    assert client.job(adapted.job_id).absent_features == "zero"
    assert adapted.adaptation.class_proportions == pytest.approx(proportions.to_dict())
