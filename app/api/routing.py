"""The route class of the latency-critical prediction endpoints."""

from fastapi import Request
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send


class RawRequestRoute(APIRoute):
    """A route that passes the request to its endpoint without resolving dependencies.

    FastAPI's dependency resolution takes as long as a prediction. The endpoint parses its own
    parameters and declares them in `openapi_extra`. `RequestMiddleware` handles its exceptions.
    """

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.methods and scope["method"] not in self.methods:
            await super().handle(scope, receive, send)  # responds with 405
            return
        response = await self.endpoint(Request(scope, receive, send))
        await response(scope, receive, send)
