"""Helpers that bring real processes into a specific state, independently of machine speed."""

from contextlib import suppress

import httpx
import psutil

from tests.api_helpers import get_job, list_all_items, request_json, submit_job, wait_for_job
from tests.harness import wait_until

# With `job_threads=1`, a child's process status shows whether it is computing.
WORKER_SETTINGS = {"takeover_seconds": 3, "job_attempts": 2, "job_threads": 1}


def wait_until_training(client, job_id, attempt=1):
    def is_training():
        job = get_job(client, job_id)
        assert job["finished_at"] is None, job
        return job["attempts"] == attempt and job["progress"] > 0

    wait_until(is_training)


def start_suspended_job(client, dataset_id, worker):
    """Submit a job and suspend its child during training. Return the job id and the child."""
    for tree_count in (300, 1000, 3000, 10_000):
        plan = {
            "method": "srf",
            "params": {"n_estimators": tree_count},
            "evaluation": {"repeats": 20},
        }
        job_id = submit_job(client, dataset_id, plan)
        wait_until(lambda job_id=job_id: get_job(client, job_id)["progress"] > 0, interval=0.05)
        [child] = worker.get_training_processes()
        if try_suspend_outside_write(child, client) and not get_job(client, job_id)["finished_at"]:
            return job_id, child
        child.resume()
        request_json(client, "DELETE", f"/v1/models/{wait_for_job(client, job_id)['model_id']}")
        request_json(client, "DELETE", f"/v1/jobs/{job_id}")
    raise AssertionError("Every job finished before its child could be suspended.")


def try_suspend_outside_write(process, client):
    """Suspend `process`. If it then holds SQLite's write lock, resume it and return False."""
    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, interval=0.005)
    with suppress(httpx.TimeoutException):
        return client.delete("/v1/jobs/none", timeout=5).status_code == 404
    process.resume()
    return False


def resume_until_idle(child):
    """Resume a suspended child, and wait until it has finished its call or is blocked."""
    child.resume()
    wait_until(lambda: child.cpu_percent(0.2) < 10 and child.status() == psutil.STATUS_SLEEPING)


def assert_one_model(client, job_id, attempts=1):
    job = wait_for_job(client, job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", attempts), job
    models = list_all_items(client, "models", dataset_id=job["dataset_id"])
    assert [model["id"] for model in models if model["job_id"] == job_id] == [job["model_id"]]
    return job["model_id"]


def cancel_active_jobs(client):
    for status in ("queued", "running"):
        for job in list_all_items(client, "jobs", status=status):
            request_json(client, "POST", f"/v1/jobs/{job['id']}/cancel")
