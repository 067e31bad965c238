"""Routes for training results: metrics, out-of-fold predictions, features and the report."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from app.api.codecs.csv import (
    OPENAPI_CSV_RESPONSES,
    is_csv_requested,
    make_csv_response,
)
from app.api.codecs.predictions import make_labeled_header, make_labeled_row
from app.api.dependencies import AppStateDependency, ModelReferencePath, OffsetQuery
from app.core.artifact.equation import build_equation
from app.core.artifact.feature_table import FeatureTable
from app.core.data.types import IndexArray
from app.models.database import Database
from app.services import datasets, registry
from widefold.schemas.equations import Equation
from widefold.schemas.features import Feature, FeaturePage
from widefold.schemas.metrics import Metrics, PredictionPage
from widefold.schemas.models import ModelColumns

router = APIRouter(prefix="/v1/models/{id}", tags=["results"])

DEFAULT_JSON_LIMIT = 100
FEATURES_PER_BATCH = 1000
LimitQuery = Annotated[
    int | None,
    Query(
        ge=1, le=10_000, description=f"Defaults to {DEFAULT_JSON_LIMIT} for JSON and all for CSV."
    ),
]


@router.get("/metrics")
def get_metrics(state: AppStateDependency, reference: ModelReferencePath) -> Metrics:
    """Return the cross-validated metrics. Every step is refitted inside each fold."""
    return registry.get_metrics(state.database, reference)


@router.get("/held-out", response_model=PredictionPage, responses=OPENAPI_CSV_RESPONSES)
async def list_held_out_predictions(
    state: AppStateDependency,
    request: Request,
    reference: ModelReferencePath,
    limit: LimitQuery = None,
    offset: OffsetQuery = 0,
) -> PredictionPage | Response:
    """List each training sample's out-of-fold prediction."""
    model = (await state.model_cache.get_model(reference)).model
    predictions, classes = model.held_out, model.metrics.classes
    if not is_csv_requested(request):
        items = predictions[offset : offset + (limit or DEFAULT_JSON_LIMIT)]
        return PredictionPage(total=len(predictions), classes=classes, items=items)
    # Slicing `predictions` would construct every item on the event loop.
    indices = range(len(predictions))[offset:][:limit]
    return make_csv_response(
        make_labeled_header(classes),
        (make_labeled_row(predictions[index], len(classes)) for index in indices),
    )


@router.get("/features", response_model=FeaturePage, responses=OPENAPI_CSV_RESPONSES)
async def list_features(
    state: AppStateDependency,
    request: Request,
    reference: ModelReferencePath,
    limit: LimitQuery = None,
    offset: OffsetQuery = 0,
    in_panel: Annotated[
        bool | None, Query(description="List only the features in, or outside, the panel.")
    ] = None,
) -> FeaturePage | Response:
    """List features by rank. Send `Accept: text/csv` for CSV."""
    model = (await state.model_cache.get_model(reference)).model
    features = model.features
    indices = features.find_rows(in_panel=in_panel)
    if is_csv_requested(request):
        return make_csv_response(
            _make_feature_header(features),
            _iterate_feature_rows(features, indices[offset:][:limit]),
        )
    items = await asyncio.to_thread(
        features.page, limit or DEFAULT_JSON_LIMIT, offset, in_panel=in_panel
    )
    return FeaturePage(total=len(indices), summary=features.summary, items=items)


@router.get("/equation")
async def get_equation(state: AppStateDependency, reference: ModelReferencePath) -> Equation:
    """Return the coefficients and the normalization that give a linear model's probabilities."""
    model = (await state.model_cache.get_model(reference)).model
    return await asyncio.to_thread(build_equation, model)


@router.get("/columns")
async def get_columns(state: AppStateDependency, reference: ModelReferencePath) -> ModelColumns:
    """Return the model's input columns, in order, and the levels of the categorical ones."""
    columns = (await state.model_cache.get_model(reference)).model.columns
    levels = {columns.names[index]: values for index, values in columns.levels.items()}
    return ModelColumns(names=columns.names, levels=levels)


@router.get("/report", response_class=HTMLResponse)
async def get_report(state: AppStateDependency, reference: ModelReferencePath) -> str:
    """Render the model's report as one self-contained HTML file."""
    return await state.process_pool.run_with_database(_render_report, reference)


def _make_feature_header(features: FeatureTable) -> list[str]:
    """The last field of `Feature`, `coefficients`, becomes one column per class, or none."""
    *names, _ = Feature.model_fields
    classes = [] if features.coefficients is None else features.classes
    return [*names, *(f"coefficient_{name}" for name in classes)]


def _iterate_feature_rows(
    features: FeatureTable, indices: IndexArray
) -> Iterator[Sequence[object]]:
    for start in range(0, len(indices), FEATURES_PER_BATCH):
        for *cells, coefficients in features.rows(indices[start : start + FEATURES_PER_BATCH]):
            yield cells if coefficients is None else [*cells, *coefficients.values()]


def _render_report(database: Database, reference: str) -> str:
    # Imported here because only the child process needs the plotting library.
    from app.web.report import render_report

    stored = registry.get_model(database, reference)
    model = registry.load_stored_model(database, stored.id)
    dataset_name = datasets.find_dataset_name(database, stored.dataset_id)
    return render_report(model, model_id=stored.id, name=stored.name, dataset_name=dataset_name)
