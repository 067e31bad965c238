"""The data that each release stored opens completely and gives the same predictions."""

import gzip
import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from app.core import load_model, save_model
from app.core.artifact.archive import read_archive
from app.core.artifact.serialization import MODEL_FORMAT
from tests.api_helpers import list_all_items, request_json, submit_job, wait_for_job
from tests.harness import ServerProcess

RELEASE_DIRECTORIES = sorted(path.parent for path in Path(__file__).parent.glob("*/recorded.json"))
ABSOLUTE_TOLERANCE = 1e-5  # processors differ in how they round sums


@pytest.fixture(scope="module", params=[directory.name for directory in RELEASE_DIRECTORIES])
def release(request):
    directory = Path(__file__).parent / request.param
    recorded = json.loads((directory / "recorded.json").read_text())
    if shared_records := recorded.pop("records", None):  # release 0.1.0 has one list for all models
        for model in recorded["models"].values():
            model["records"] = shared_records
    return SimpleNamespace(directory=directory, **recorded)


@pytest.fixture(scope="module")
def client(release, tmp_path_factory):
    file = tmp_path_factory.mktemp("release") / "widefold.db"
    file.write_bytes(gzip.decompress((release.directory / "widefold.db.gz").read_bytes()))
    with ServerProcess(f"sqlite:///{file}") as server:
        yield server.client


def assert_preserved(recorded, actual, path=""):
    """Compare recursively. A later release may only add fields."""
    if isinstance(recorded, dict):
        assert recorded.keys() <= actual.keys(), path
        for name, value in recorded.items():
            assert_preserved(value, actual[name], f"{path}/{name}")
    elif isinstance(recorded, list):
        assert len(actual) == len(recorded), path
        for index, value in enumerate(recorded):
            assert_preserved(value, actual[index], f"{path}/{index}")
    else:
        assert actual == pytest.approx(recorded, abs=ABSOLUTE_TOLERANCE), path


def assert_same_model(client, reference, recorded):
    path = f"/v1/models/{reference}"
    response = request_json(
        client, "POST", f"{path}/predict", json={"records": recorded["records"]}
    )
    assert_preserved(recorded["answer"], response)
    for result_path, result in recorded["results"].items():
        assert_preserved(result, request_json(client, "GET", f"{path}/{result_path}"), result_path)
    assert client.get(f"{path}/report").status_code == 200


def assert_same_predictions(model, recorded):
    result = model.predict_table(pd.DataFrame(recorded["records"]))
    response = {
        "classes": result.classes,
        "predictions": result.labels,
        "probabilities": [
            None if np.isnan(row).all() else row.tolist() for row in result.probabilities
        ],
        "statuses": result.statuses,
    }
    assert_preserved(recorded["answer"], response, recorded["id"])


def read_format_version(path):
    with path.open("rb") as file:
        return read_archive(file)[0]["version"]


def serialize_model(model):
    save_model(model, file := io.BytesIO())
    return file.getvalue()


def test_first_release_is_recorded():
    assert RELEASE_DIRECTORIES[0].name == "0.1.0"


def test_database_retains_all_resources(release, client):
    for collection, items in release.lists.items():
        actual = {
            item.get("id") or item["name"]: item for item in list_all_items(client, collection)
        }
        assert items
        for item in items:
            assert_preserved(item, actual[item.get("id") or item["name"]], collection)


def test_stored_models_and_alias_predict_identically(release, client):
    [alias] = release.lists["aliases"]
    models = {model["id"]: model for model in release.models.values()}
    for reference, model in (models | {alias["name"]: models[alias["model_id"]]}).items():
        assert_same_model(client, reference, model)


def test_queued_job_runs_and_stored_datasets_train(release, client):
    new_jobs = [submit_job(client, dataset["id"]) for dataset in release.lists["datasets"]]
    for job_id in (release.queued_job, *new_jobs):
        assert wait_for_job(client, job_id)["status"] == "succeeded"


def test_model_files_import(release, client):
    for name, model in release.models.items():
        files = {"file": (release.directory / f"{name}.widefold").read_bytes()}
        imported = request_json(client, "POST", "/v1/models/import", files=files)
        assert_same_model(client, imported["id"], model)


def test_model_files_load_without_server(release):
    for name, recorded in release.models.items():
        assert_same_predictions(load_model(release.directory / f"{name}.widefold"), recorded)


def test_model_file_of_current_format_is_saved_with_identical_keys_and_arrays(release):
    for name in release.models:
        path = release.directory / f"{name}.widefold"
        if read_format_version(path) != MODEL_FORMAT.version:
            pytest.skip("The release has an older model format")
        assert serialize_model(load_model(path)) == path.read_bytes()


def test_model_file_predicts_identically_after_saving_in_current_format(release):
    for name, recorded in release.models.items():
        content = serialize_model(load_model(release.directory / f"{name}.widefold"))
        reloaded = load_model(io.BytesIO(content))
        assert_same_predictions(reloaded, recorded)
        assert serialize_model(reloaded) == content


def test_release_has_normalized_and_adapted_models(release):
    if release.directory.name == "0.1.0":
        pytest.skip("Release 0.1.0 has neither normalization nor adaptation")
    parent, adapted = (
        load_model(release.directory / f"{name}.widefold") for name in ("normalized", "adapted")
    )
    for model in (parent, adapted):
        assert model.card.normalization == "log"
        assert np.isfinite(model.preprocessor.censored_value).any()
    assert adapted.card.adaptation.parent_id == release.models["normalized"]["id"]
    assert adapted.site is not None
