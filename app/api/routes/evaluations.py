"""Routes that evaluate a model on an external cohort."""

from fastapi import APIRouter, Request, Response
from pydantic import Field

from app.api.codecs.csv import OPENAPI_CSV_RESPONSES, is_csv_requested, make_csv_response
from app.api.codecs.predictions import (
    STATUS_HEADER,
    make_labeled_header,
    make_labeled_row,
    make_status_cells,
)
from app.api.dependencies import (
    AppStateDependency,
    ModelReferencePath,
    OffsetQuery,
    PaginationDependency,
)
from app.api.routes.results import DEFAULT_JSON_LIMIT, LimitQuery
from app.services import evaluations
from app.services.resources import ResourceName
from widefold.schemas.base import Page
from widefold.schemas.metrics import CohortEvaluation, CohortPredictionPage
from widefold.schemas.predictions import PredictOptions

router = APIRouter(prefix="/v1/models/{id}/evaluations", tags=["evaluations"])


class EvaluationRequest(PredictOptions, frozen=True, extra="forbid"):
    dataset_id: ResourceName = Field(
        description="An uploaded dataset that the model was not trained on."
    )


@router.post("", status_code=201)
async def create_evaluation(
    state: AppStateDependency,
    reference: ModelReferencePath,
    request: EvaluationRequest,
    response: Response,
) -> CohortEvaluation:
    """Evaluate a model on a labeled dataset and store the metrics.

    A rejected sample is scored as a random guess, unless `force` is set.
    """
    options = PredictOptions(**request.model_dump(exclude={"dataset_id"}))
    evaluation = await state.process_pool.run_with_database(
        evaluations.create_evaluation, reference, request.dataset_id, options
    )
    response.headers["Location"] = f"/v1/models/{evaluation.model_id}/evaluations/{evaluation.id}"
    return evaluation


@router.get("")
def list_evaluations(
    state: AppStateDependency, reference: ModelReferencePath, pagination: PaginationDependency
) -> Page[CohortEvaluation]:
    return evaluations.list_evaluations(state.database, reference, pagination)


@router.get("/{evaluation_id}")
def get_evaluation(
    state: AppStateDependency, reference: ModelReferencePath, evaluation_id: str
) -> CohortEvaluation:
    return evaluations.get_evaluation(state.database, reference, evaluation_id)


@router.get(
    "/{evaluation_id}/predictions",
    response_model=CohortPredictionPage,
    responses=OPENAPI_CSV_RESPONSES,
)
def list_evaluation_predictions(
    state: AppStateDependency,
    request: Request,
    reference: ModelReferencePath,
    evaluation_id: str,
    limit: LimitQuery = None,
    offset: OffsetQuery = 0,
) -> CohortPredictionPage | Response:
    """List the prediction for each sample of the cohort."""
    evaluation = evaluations.get_evaluation(state.database, reference, evaluation_id)
    predictions = evaluations.get_predictions(state.database, reference, evaluation_id)
    classes = evaluation.classes
    if not is_csv_requested(request):
        items = predictions[offset:][: limit or DEFAULT_JSON_LIMIT]
        return CohortPredictionPage(total=len(predictions), classes=classes, items=items)
    rows = (
        [
            *make_labeled_row(prediction, len(classes)),
            *make_status_cells(prediction.status, prediction.reason, evaluation.model_id),
        ]
        for prediction in predictions[offset:][:limit]
    )
    return make_csv_response([*make_labeled_header(classes), *STATUS_HEADER], rows)


@router.delete("/{evaluation_id}", status_code=204)
def delete_evaluation(
    state: AppStateDependency, reference: ModelReferencePath, evaluation_id: str
) -> None:
    evaluations.delete_evaluation(state.database, reference, evaluation_id)
