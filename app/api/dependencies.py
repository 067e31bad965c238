"""The application state and the parameter types that routes share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request

from app.api.middleware.metrics import PrometheusMetrics
from app.jobs.queue import JobQueue
from app.models.database import Database
from app.processes.pool import ProcessPool
from app.services.model_cache import ModelCache
from app.services.resources import Pagination, ResourceName
from app.settings import Settings


@dataclass
class AppState:
    settings: Settings
    database: Database
    model_cache: ModelCache
    job_queue: JobQueue
    process_pool: ProcessPool
    metrics: PrometheusMetrics
    is_warmed_up: bool = False  # The kernels are compiled and the process pool has started.
    is_draining: bool = False  # A stop signal was received, so long polls return early.


async def get_app_state(request: Request) -> AppState:
    state: AppState = request.app.state.context
    return state


OffsetQuery = Annotated[int, Query(ge=0, le=10**9, description="Number of items to skip.")]


async def get_pagination(
    limit: Annotated[int, Query(ge=1, le=1000, description="Maximum number of items.")] = 50,
    offset: OffsetQuery = 0,
) -> Pagination:
    return Pagination(limit, offset)


AppStateDependency = Annotated[AppState, Depends(get_app_state)]
PaginationDependency = Annotated[Pagination, Depends(get_pagination)]
FilterQuery = Annotated[ResourceName | None, Query(description="Filter by exact match.")]
ModelReferencePath = Annotated[str, Path(alias="id", description="A model id or an alias.")]
IdempotencyKeyHeader = Annotated[
    ResourceName | None,
    Header(description="A request that is repeated with the same key takes effect only once."),
]
