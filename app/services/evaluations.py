"""Evaluations of a stored model on external cohorts."""

from sqlalchemy.orm import Session

from app.core.evaluation.cohort import evaluate_cohort
from app.models.database import Database
from app.models.orm import EvaluationRow, ModelRow, generate_id, get_utc_now
from app.services.datasets import load_cohort
from app.services.registry import get_model, get_model_row, load_stored_model
from app.services.resources import Pagination, get_row, list_page, make_not_found_error
from widefold.schemas.base import Page
from widefold.schemas.metrics import CohortEvaluation, CohortPrediction
from widefold.schemas.predictions import PredictOptions


def create_evaluation(
    database: Database, reference: str, dataset_id: str, options: PredictOptions
) -> CohortEvaluation:
    model_id = get_model(database, reference).id
    model = load_stored_model(database, model_id)
    samples = load_cohort(database, dataset_id, model.columns)
    metrics, predictions = evaluate_cohort(model, samples, options)
    row = EvaluationRow(
        id=generate_id("eval"),
        created_at=get_utc_now(),
        model_id=model_id,
        dataset_id=dataset_id,
        metrics=metrics.model_dump(mode="json"),
        predictions=[prediction.model_dump(mode="json") for prediction in predictions],
    )
    with database.write() as session:
        get_row(session, ModelRow, model_id, lock=True)
        session.add(row)
    return _describe_evaluation(row)


def list_evaluations(
    database: Database, reference: str, pagination: Pagination
) -> Page[CohortEvaluation]:
    model_id = get_model(database, reference).id
    return list_page(database, EvaluationRow, _describe_evaluation, pagination, model_id=model_id)


def get_evaluation(database: Database, reference: str, evaluation_id: str) -> CohortEvaluation:
    with database.read() as session:
        return _describe_evaluation(_get_evaluation_row(session, reference, evaluation_id))


def get_predictions(
    database: Database, reference: str, evaluation_id: str
) -> list[CohortPrediction]:
    with database.read() as session:
        predictions = _get_evaluation_row(session, reference, evaluation_id).predictions
    return [CohortPrediction.model_validate(prediction) for prediction in predictions]


def delete_evaluation(database: Database, reference: str, evaluation_id: str) -> None:
    with database.write() as session:
        session.delete(_get_evaluation_row(session, reference, evaluation_id))


def _get_evaluation_row(session: Session, reference: str, evaluation_id: str) -> EvaluationRow:
    model_id = get_model_row(session, reference).id
    row = get_row(session, EvaluationRow, evaluation_id)
    if row.model_id != model_id:
        raise make_not_found_error(EvaluationRow, evaluation_id)
    return row


def _describe_evaluation(row: EvaluationRow) -> CohortEvaluation:
    return CohortEvaluation(
        id=row.id,
        created_at=row.created_at,
        model_id=row.model_id,
        dataset_id=row.dataset_id,
        **row.metrics,
    )
