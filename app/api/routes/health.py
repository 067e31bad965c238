"""Routes for health probes and Prometheus metrics."""

from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from sqlalchemy import select

from app.api.dependencies import AppStateDependency
from app.models.orm import ModelRow

router = APIRouter(tags=["health"])


class HealthStatus(BaseModel):
    status: Literal["ok"] = "ok"
    live: bool = True
    ready: bool


@router.get("/health/live")
@router.get("/v2/health/live")
async def check_liveness(state: AppStateDependency) -> HealthStatus:
    """Return 200 while the process is running."""
    return HealthStatus(ready=state.is_warmed_up)


@router.get("/health/ready")
@router.get("/v2/health/ready")
def check_readiness(state: AppStateDependency) -> HealthStatus:
    """Return 200 if the kernels are compiled and the database is reachable, or else 503."""
    if not state.is_warmed_up:
        raise HTTPException(503, "The kernels are still being compiled. Try again shortly.")
    with state.database.read() as session:
        session.execute(select(ModelRow.id).limit(1))
    return HealthStatus(ready=True)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_prometheus_metrics(state: AppStateDependency) -> Response:
    """Return the server's metrics in the Prometheus text format."""
    return Response(state.metrics.render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
