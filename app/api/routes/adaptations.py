"""The route that adapts a model to another site."""

from functools import partial

from fastapi import APIRouter, Response

from app.api.dependencies import AppStateDependency, IdempotencyKeyHeader, ModelReferencePath
from app.services import registry
from app.services.jobs import AdaptationRequest
from app.services.resources import make_idempotency_key
from widefold.schemas.jobs import Job

router = APIRouter(tags=["jobs"])


@router.post("/v1/models/{id}/adaptations", status_code=202)
def submit_adaptation(
    state: AppStateDependency,
    reference: ModelReferencePath,
    request: AdaptationRequest,
    response: Response,
    idempotency_key: IdempotencyKeyHeader = None,
) -> Job:
    """Queue a job that makes a new model for the site of a dataset. The parent is unchanged.

    The dataset needs a labelled sample of each class, unless `class_proportions` is set.
    """
    key = make_idempotency_key(idempotency_key, request, path_id=reference)
    get_parent = partial(registry.get_model, state.database, reference)
    job = state.job_queue.submit_adaptation(get_parent, request, key)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job
