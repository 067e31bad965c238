"""Routes that submit, poll, cancel, list and delete training jobs."""

import asyncio
from time import monotonic
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from app.api.dependencies import (
    AppStateDependency,
    FilterQuery,
    IdempotencyKeyHeader,
    PaginationDependency,
)
from app.services import jobs
from app.services.jobs import JobRequest
from app.services.resources import make_idempotency_key
from widefold.schemas.base import Page
from widefold.schemas.jobs import Job, JobStatus

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

DATASET_ID_PLACEHOLDER = "the id returned by POST /v1/datasets"
EXAMPLE_REQUESTS = {
    "Best model": {"dataset_id": DATASET_ID_PLACEHOLDER},
    "Forest": {"dataset_id": DATASET_ID_PLACEHOLDER, "method": "srf", "evaluation": {"repeats": 3}},
    "Panel of five": {
        "dataset_id": DATASET_ID_PLACEHOLDER,
        "method": "srf",
        "params": {"max_features": 5},
    },
    "Ensemble as published": {
        "dataset_id": DATASET_ID_PLACEHOLDER,
        "method": "rpe",
        "params": {"preset": "paper"},
    },
}
JobRequestBody = Annotated[
    JobRequest,
    Body(openapi_examples={name: {"value": body} for name, body in EXAMPLE_REQUESTS.items()}),
]
MIN_POLL_INTERVAL_SECONDS = 0.02
MAX_POLL_INTERVAL_SECONDS = 0.5


@router.post("", status_code=202)
def submit_job(
    state: AppStateDependency,
    request: JobRequestBody,
    response: Response,
    idempotency_key: IdempotencyKeyHeader = None,
) -> Job:
    """Cross-validate a method on a dataset, then train it on every row."""
    job = state.job_queue.submit(request, make_idempotency_key(idempotency_key, request))
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("")
def list_jobs(
    state: AppStateDependency,
    pagination: PaginationDependency,
    status: JobStatus | None = None,
    dataset_id: FilterQuery = None,
    parent_id: FilterQuery = None,
) -> Page[Job]:
    return jobs.list_jobs(
        state.database, pagination, status=status, dataset_id=dataset_id, parent_id=parent_id
    )


@router.get("/{id}")
async def get_job(
    state: AppStateDependency,
    id: str,
    wait: Annotated[float, Query(ge=0, le=60, description="Long-poll timeout in seconds.")] = 0,
) -> Job:
    """Return a job, after waiting up to `wait` seconds for it to finish."""
    start_time = monotonic()
    while True:
        job = await asyncio.to_thread(jobs.get_job, state.database, id)
        elapsed_seconds = monotonic() - start_time
        if not job.is_active or elapsed_seconds >= wait or state.is_draining:
            return job
        # The interval grows, so short jobs have low latency and long jobs cause few queries.
        interval = min(MIN_POLL_INTERVAL_SECONDS + elapsed_seconds / 50, MAX_POLL_INTERVAL_SECONDS)
        await asyncio.sleep(min(interval, wait - elapsed_seconds))


@router.post("/{id}/cancel")
def cancel_job(state: AppStateDependency, id: str) -> Job:
    """Cancel a job. Has no effect on a finished job."""
    return state.job_queue.cancel(id)


@router.delete("/{id}", status_code=204)
def delete_job(state: AppStateDependency, id: str) -> None:
    """Delete a job but not its model. Returns 409 while it is queued or running."""
    jobs.delete_job(state.database, id)
