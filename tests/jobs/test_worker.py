"""Job behavior that needs no fault injection, tested on the session's shared server."""

from tests.api_helpers import (
    LONG_RUNNING_PLAN,
    get_job,
    list_all_items,
    request_json,
    submit_job,
    upload_dataset,
)
from tests.example_data import make_csv
from tests.harness import has_exited, wait_until
from tests.jobs.process_helpers import assert_one_model, cancel_active_jobs, wait_until_training


def test_model_inherits_dataset_warnings(server):
    client = server.client
    csv = make_csv()
    duplicate_row = csv.splitlines()[1]
    dataset_id = upload_dataset(client, csv + b"\n" + duplicate_row)
    dataset_warnings = request_json(client, "GET", f"/v1/datasets/{dataset_id}")["warnings"]
    model_id = assert_one_model(client, submit_job(client, dataset_id))
    model_warnings = request_json(client, "GET", f"/v1/models/{model_id}")["warnings"]
    assert dataset_warnings
    assert model_warnings[: len(dataset_warnings)] == dataset_warnings


def test_cancel_kills_child_and_stores_no_model(server):
    client = server.client
    dataset_id = upload_dataset(client)
    running_job_id = submit_job(client, dataset_id, LONG_RUNNING_PLAN)
    try:
        queued_job_id = submit_job(client, dataset_id)
        wait_until_training(client, running_job_id)
        [child] = server.get_training_processes()
        for job_id in (queued_job_id, running_job_id):
            assert (
                request_json(client, "POST", f"/v1/jobs/{job_id}/cancel")["status"] == "cancelled"
            )
    finally:
        cancel_active_jobs(client)
    wait_until(lambda: has_exited(child.pid))
    assert_one_model(client, submit_job(client, dataset_id))
    assert len(list_all_items(client, "models", dataset_id=dataset_id)) == 1
    assert get_job(client, queued_job_id)["attempts"] == 0
