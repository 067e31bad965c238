"""The ASGI middleware that applies the other modules of this package to each request."""

from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.errors import make_error_response
from app.api.middleware.auth import AccessControl
from app.api.middleware.limits import RequestLimiter
from app.api.middleware.metrics import PrometheusMetrics
from app.api.middleware.request_log import get_request_id, log_request
from app.settings import Settings


class RequestMiddleware:
    """One ASGI layer for all concerns, because each extra layer adds latency to a prediction."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: PrometheusMetrics) -> None:
        self._app = app
        self._metrics = metrics
        self._access_control = AccessControl(settings)
        self._limiter = RequestLimiter(app, settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = perf_counter()
        status = 0  # until the response starts
        headers = dict(scope["headers"])
        request_id = get_request_id(headers)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", request_id),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            self._access_control.authorize_request(scope, headers)
            await self._limiter.handle_request(scope, headers, receive, send_with_headers)
        except Exception as error:
            if status:  # The response has started, so an error response cannot be sent.
                raise
            await make_error_response(scope["path"], error)(scope, receive, send_with_headers)
        finally:
            duration_seconds = perf_counter() - start_time
            route = getattr(scope.get("route"), "path", None)
            self._metrics.observe_request(scope["method"], route, status, duration_seconds)
            log_request(request_id, scope["method"], route, status, duration_seconds)
