"""The FastAPI application factory."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from app.api.allocator import configure_malloc
from app.api.codecs.uploads import remove_stale_uploads
from app.api.dependencies import AppState
from app.api.errors import handle_error
from app.api.middleware.asgi import RequestMiddleware
from app.api.middleware.metrics import PrometheusMetrics
from app.api.openapi import API_DESCRIPTION, extend_openapi_document
from app.api.preload import preload_child_process
from app.api.routes import (
    adaptations,
    aliases,
    datasets,
    evaluations,
    health,
    inference,
    jobs,
    models,
    predict,
    results,
)
from app.core.artifact.warmup import warm_up_prediction
from app.jobs.queue import JobQueue
from app.logs import configure_logging
from app.models.database import Database
from app.processes.pool import ProcessPool
from app.services.model_cache import ModelCache
from app.settings import Settings
from app.web.console import mount_console


def create_app() -> FastAPI:
    settings = Settings()
    configure_logging(settings.log_level)
    configure_malloc()
    database = Database(settings.effective_database_url)
    state = AppState(
        settings=settings,
        database=database,
        model_cache=ModelCache(database, settings.model_cache_bytes),
        job_queue=JobQueue(database, settings),
        process_pool=ProcessPool(settings, preload_child_process),
        metrics=PrometheusMetrics(database),
    )
    app = FastAPIOffline(
        title="widefold",
        summary="Classifies wide data: few rows, very many features.",
        description=API_DESCRIPTION,
        version=version("widefold"),
        redoc_url=None,
        static_url="/docs/static",
        lifespan=_manage_lifespan,
        exception_handlers={HTTPException: handle_error, RequestValidationError: handle_error},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.context = state
    app.add_middleware(RequestMiddleware, settings=settings, metrics=state.metrics)
    # Routes are matched in order, so the latency-critical ones come first.
    app.router.routes[:0] = [*predict.router.routes, *inference.infer_router.routes]
    resources = (datasets, jobs, models, results, evaluations, adaptations, aliases)
    for module in (*resources, inference, health):
        app.include_router(module.router)
    mount_console(app)
    extend_openapi_document(app.openapi())
    return app


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    state: AppState = app.state.context
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(_warm_up_server(state)),
            group.create_task(state.model_cache.poll_changes()),
        ]
        yield
        for task in tasks:
            task.cancel()
    await state.process_pool.close()
    state.job_queue.close()
    state.database.close()


async def _warm_up_server(state: AppState) -> None:
    await asyncio.gather(
        state.process_pool.start(),
        asyncio.to_thread(warm_up_prediction),
        asyncio.to_thread(remove_stale_uploads),
    )
    gc.freeze()  # Otherwise each full collection traverses every imported module.
    state.is_warmed_up = True
