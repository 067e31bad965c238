"""Request ids and the access log."""

import logging
import os
import re
from collections.abc import Mapping

from app.logs import log_frequent_event

REQUEST_ID_PATTERN = re.compile(rb"[\w.:-]{1,100}")

logger = logging.getLogger("widefold.requests")


def get_request_id(headers: Mapping[bytes, bytes]) -> bytes:
    """Return the client's X-Request-ID if it is well-formed, or else a random id."""
    request_id = headers.get(b"x-request-id", b"")
    if REQUEST_ID_PATTERN.fullmatch(request_id):
        return request_id
    return os.urandom(8).hex().encode()


def log_request(
    request_id: bytes, method: str, route: str | None, status: int, duration_seconds: float
) -> None:
    """Log the route template, never the path or the query string, which may contain secrets."""
    fields: dict[str, object] = {
        "request_id": request_id.decode(),
        "method": method,
        "route": route,
        "status": status,
        "ms": round(duration_seconds * 1000, 3),
    }
    log_frequent_event(logger, "request", fields)
