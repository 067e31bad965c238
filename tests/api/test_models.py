import io
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Event

import numpy as np
import pytest

from app.core import load_model
from app.core.artifact.archive import read_archive, write_archive
from app.core.estimators.registry import METHODS
from tests.api_helpers import copy_model, get_problem_detail, parse_response, predict_json
from tests.example_data import make_csv, make_rows
from tests.harness import ServerProcess, wait_until

ROWS, _ = make_rows(6, seed=1)


def set_alias(client, name, model):
    return client.put(f"/v1/aliases/{name}", json={"model_id": model})


def test_list_models_filters_by_dataset_and_method(client, dataset, models):
    page = parse_response(client.get("/v1/models", params={"dataset_id": dataset, "method": "rpe"}))
    assert [item["id"] for item in page["items"]] == [models["rpe"]]


@pytest.mark.parametrize("method", METHODS)
def test_export_round_trips_through_import_and_load_model(client, models, method):
    original = models[method]
    copy = copy_model(client, original)
    expected = predict_json(client, original, rows=ROWS)["probabilities"]
    assert predict_json(client, copy, rows=ROWS)["probabilities"] == expected
    for resource in ("metrics", "features", "held-out"):
        assert (
            client.get(f"/v1/models/{copy}/{resource}").text
            == client.get(f"/v1/models/{original}/{resource}").text
        )
    loaded_model = load_model(io.BytesIO(client.get(f"/v1/models/{original}/export").content))
    assert np.array_equal(loaded_model.predict_proba(ROWS), np.float32(expected))


def test_import_rejects_corrupt_file(client, model):
    exported = client.get(f"/v1/models/{model}/export").content
    middle = len(exported) // 2
    initial_count = parse_response(client.get("/v1/models"))["total"]
    flipped = (
        exported[:middle]
        + bytes(255 - byte for byte in exported[middle:][:500])
        + exported[middle + 500 :]
    )
    manifest, arrays = read_archive(io.BytesIO(exported))
    manifest["model"]["card"]["params"] = {}
    invalid_metadata = io.BytesIO()
    write_archive(invalid_metadata, manifest, arrays)
    for content in (b"", make_csv(), exported[:middle], flipped, invalid_metadata.getvalue()):
        assert "damaged" in get_problem_detail(
            client.post("/v1/models/import", files={"file": content})
        )
    assert parse_response(client.get("/v1/models"))["total"] == initial_count


def test_deleted_model_is_evicted_immediately(client, model):
    copy = copy_model(client, model)
    predict_json(client, copy, rows=ROWS)
    assert client.delete(f"/v1/models/{copy}").status_code == 204
    get_problem_detail(client.post(f"/v1/models/{copy}/predict", json={"rows": ROWS}), 404)


def test_alias_update_rollback_and_delete_protection(client, model):
    first = copy_model(client, model)
    second = copy_model(client, model)
    parse_response(set_alias(client, "rollback-test", first))
    assert "no previous model" in get_problem_detail(
        client.post("/v1/aliases/rollback-test/rollback"), 409
    )
    assert predict_json(client, "rollback-test", rows=ROWS)["model_id"] == first
    for _ in range(2):
        assert (
            parse_response(set_alias(client, "rollback-test", second))["previous_model_id"] == first
        )
    assert predict_json(client, "rollback-test", rows=ROWS)["model_id"] == second
    assert parse_response(client.get("/v1/models/rollback-test"))["id"] == second
    assert "'rollback-test'" in get_problem_detail(client.delete(f"/v1/models/{second}"), 409)
    assert parse_response(client.post("/v1/aliases/rollback-test/rollback"))["model_id"] == first
    assert predict_json(client, "rollback-test", rows=ROWS)["model_id"] == first
    assert client.delete(f"/v1/models/{second}").status_code == 204
    assert parse_response(client.get("/v1/aliases/rollback-test"))["previous_model_id"] is None
    assert client.delete("/v1/aliases/rollback-test").status_code == 204
    get_problem_detail(client.post("/v1/models/rollback-test/predict", json={"rows": ROWS}), 404)


@pytest.mark.parametrize("name", ["import", "mdl_1", "two words", "-dash", "a" * 101])
def test_alias_rejects_invalid_or_reserved_name(client, model, name):
    assert "Alias name" in get_problem_detail(set_alias(client, name, model))


def test_predictions_succeed_during_alias_updates_and_model_deletions(client, model):
    stop_event = Event()
    copy_ids = [copy_model(client, model) for _ in range(16)]
    parse_response(set_alias(client, "busy", copy_ids[0]))

    def predict_until_stopped():
        model_ids = set()
        for _ in range(20_000):
            if stop_event.is_set():
                break
            model_ids.add(predict_json(client, "busy", rows=ROWS[:1])["model_id"])
        return model_ids

    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(predict_until_stopped) for _ in range(4)]
        try:
            for previous_id, current_id in pairwise(copy_ids):
                parse_response(set_alias(client, "busy", current_id))
                assert client.delete(f"/v1/models/{previous_id}").status_code == 204
                assert predict_json(client, "busy", rows=ROWS[:1])["model_id"] == current_id
        finally:
            stop_event.set()
    assert all(len(future.result()) > 1 for future in futures)


@pytest.mark.slow
def test_replica_survives_restart_and_tracks_changes(server, client, models):
    old_id, new_id = (copy_model(client, models[method]) for method in ("srf", "rpe"))
    expected = {model: predict_json(client, model, rows=ROWS) for model in (old_id, new_id)}
    database_url = server.env["WIDEFOLD_DATABASE_URL"]
    with ServerProcess(database_url, "--job-workers", 0, model_cache_bytes=1) as replica:

        def predict_on_replica(reference):
            return predict_json(replica.client, reference, rows=ROWS)

        assert {model: predict_on_replica(model) for model in expected} == expected
        replica.stop()
        replica.start()
        assert {model: predict_on_replica(model) for model in expected} == expected

        parse_response(set_alias(client, "replicated", old_id))
        assert predict_on_replica("replicated") == expected[old_id]
        parse_response(set_alias(client, "replicated", new_id))
        wait_until(lambda: predict_on_replica("replicated") == expected[new_id])
        assert predict_on_replica(old_id) == expected[old_id]
        client.delete(f"/v1/models/{old_id}")
        wait_until(lambda: replica.client.get(f"/v2/models/{old_id}/ready").status_code == 404)
