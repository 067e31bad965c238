from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.core.errors import InputError
from app.jobs.queue import JobQueue
from app.models.orm import DatasetRow, ModelRow
from app.services import attempts, jobs
from app.services.errors import ConflictError, NotFoundError, OverloadedError
from app.services.jobs import JobRequest
from app.services.resources import IdempotencyKey, Pagination
from app.settings import Settings

REQUEST = JobRequest(dataset_id="data", method="srf", params={"n_estimators": 7}, name="mine")


@pytest.fixture
def queue(database):
    design = {"labels": ["a", "b"] * 3, "groups": None}
    with database.write() as session:
        session.add(
            DatasetRow(id="data", name="", n_samples=6, n_features=9, description={}, design=design)
        )
    with closing(JobQueue(database, Settings(max_queued_jobs=2))) as queue:
        yield queue


def get_consistent_job_ids(database, queue):
    """Return the job ids, after asserting that they equal the workflow ids."""
    job_ids = {job.id for job in jobs.list_jobs(database, Pagination(100, 0)).items}
    assert {workflow.workflow_id for workflow in queue.client.list_workflows()} == job_ids
    return job_ids


def begin_attempt(database, job_id, worker_id):
    return attempts.begin_attempt(database, job_id, worker_id, 2, "It crashed.")


def make_add_model(model_id):
    def add_model(session, **columns):
        row = ModelRow(id=model_id, method="", card={}, score={}, metrics={}, **columns)
        session.add(row)
        return row

    return add_model


def test_submit_stores_job_and_workflow(database, queue):
    job = queue.submit(REQUEST)
    assert job == jobs.get_job(database, job.id)
    assert (job.status, job.name, job.params) == ("queued", "mine", {"n_estimators": 7})
    assert [warning.code for warning in job.warnings] == ["fewer_folds"]
    assert get_consistent_job_ids(database, queue) == {job.id}
    assert jobs.count_jobs_by_status(database).items() >= {"queued": 1, "failed": 0}.items()


def test_rejected_job_stores_nothing(database, queue):
    with pytest.raises(NotFoundError):
        queue.submit(JobRequest(dataset_id="no\0such"))
    with pytest.raises(InputError, match="folds"):
        queue.submit(JobRequest(dataset_id="data", evaluation={"folds": 10}))
    accepted_ids = {queue.submit(REQUEST, IdempotencyKey(key, "hash")).id for key in "ab"}
    with pytest.raises(OverloadedError):
        queue.submit(REQUEST)
    assert queue.submit(REQUEST, IdempotencyKey("a", "hash")).id in accepted_ids
    assert get_consistent_job_ids(database, queue) == accepted_ids


def test_concurrent_idempotent_requests_create_one_job(database, queue):
    with ThreadPoolExecutor(6) as pool:
        job_ids = set(
            pool.map(lambda _: queue.submit(REQUEST, IdempotencyKey("key", "hash")).id, range(6))
        )
    assert len(job_ids) == 1
    assert get_consistent_job_ids(database, queue) == job_ids
    with pytest.raises(InputError, match="different request"):
        queue.submit(REQUEST, IdempotencyKey("key", "another hash"))


def test_cancelled_job_stores_no_model_and_is_deletable(database, queue):
    job = queue.submit(REQUEST)
    attempt = begin_attempt(database, job.id, "worker")
    with pytest.raises(ConflictError):
        jobs.delete_job(database, job.id)
    cancelled_job = queue.cancel(job.id)
    assert not attempts.is_attempt_active(database, attempt)
    attempts.complete_job(database, job.id, make_add_model("late"))
    attempts.record_progress(database, attempt, 0.5, "late")
    assert queue.cancel(job.id) == cancelled_job
    assert (cancelled_job.status, cancelled_job.model_id) == ("cancelled", None)
    jobs.delete_job(database, job.id)
    assert begin_attempt(database, job.id, "worker") is None


def test_stale_attempt_cannot_modify_job(database, queue):
    job = queue.submit(REQUEST)
    stale_attempt = begin_attempt(database, job.id, "suspended")
    current_attempt = begin_attempt(database, job.id, "replacement")
    assert attempts.is_attempt_active(database, stale_attempt) is False
    assert attempts.is_attempt_active(database, current_attempt) is True
    attempts.fail_job(database, stale_attempt, "too late")
    attempts.requeue_job(database, stale_attempt)
    assert jobs.get_job(database, job.id).status == "running"
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda name: attempts.complete_job(database, job.id, make_add_model(name)), "ab"
            )
        )
    with database.read() as session:
        [model] = session.query(ModelRow).all()
    assert queue.cancel(job.id).model_id == model.id
    assert jobs.get_job(database, job.id).status == "succeeded"


def test_attempt_limit_excludes_requeued_attempts(database, queue):
    job = queue.submit(REQUEST)
    attempts.requeue_job(database, begin_attempt(database, job.id, "drained"))
    assert [begin_attempt(database, job.id, worker_id).number for worker_id in "ab"] == [1, 2]
    assert begin_attempt(database, job.id, "c") is None
    assert jobs.get_job(database, job.id).error.endswith("after 2 attempts. It crashed.")
