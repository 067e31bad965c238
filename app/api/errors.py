"""Error responses: RFC 9457 problem documents, or the Open Inference Protocol's format on /v2."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from app.core.errors import InputError, LimitError
from app.models.database import TRANSIENT_DATABASE_ERRORS
from app.readers.errors import AmbiguousFileError
from app.services.errors import ConflictError, NotFoundError, OverloadedError, ProcessKilledError
from widefold.schemas.problems import ProblemDetails

PROBLEM_MEDIA_TYPE = "application/problem+json"
# The first match applies, so a subclass precedes its base class.
STATUS_BY_ERROR_TYPE: dict[type[Exception], int] = {
    LimitError: 413,
    InputError: 422,
    NotFoundError: 404,
    ConflictError: 409,
    OverloadedError: 429,
    ProcessKilledError: 503,
}
HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "2"},
    503: {"Retry-After": "2"},
}
ROUTING_ERROR_DETAILS = {
    "Not Found": "No route matches this path. See /docs for the available routes.",
    "Method Not Allowed": "This route does not support the HTTP method. See /docs for its methods.",
}
MAX_VALIDATION_ERRORS = 5

logger = logging.getLogger(__name__)


def make_error_response(path: str, error: Exception) -> Response:
    status, detail = _get_status_and_detail(error)
    # Messages quote client input, which may contain surrogates that UTF-8 cannot encode.
    detail = detail.encode(errors="replace").decode()
    headers = dict(HEADERS_BY_STATUS.get(status, {}))
    if isinstance(error, HTTPException) and error.headers:
        headers.update(error.headers)
    if path == "/v2" or path.startswith("/v2/"):
        return JSONResponse({"error": detail}, status, headers)
    problem = ProblemDetails(title=HTTPStatus(status).phrase, status=status, detail=detail)
    if isinstance(error, AmbiguousFileError):
        problem.field = error.field
        problem.candidates = list(error.candidates)
    return JSONResponse(problem.model_dump(exclude_none=True), status, headers, PROBLEM_MEDIA_TYPE)


async def handle_error(request: Request, error: Exception) -> Response:
    return make_error_response(request.scope["path"], error)


def _get_status_and_detail(error: BaseException) -> tuple[int, str]:
    for error_type, status in STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status, str(error)
    match error:
        # FastAPI wraps any exception that is raised while it receives a body.
        case HTTPException(__cause__=LimitError() | OSError() as cause):
            return _get_status_and_detail(cause)
        case HTTPException():
            return error.status_code, ROUTING_ERROR_DETAILS.get(error.detail, error.detail)
        case RequestValidationError() | ValidationError():
            field_errors = error.errors()[:MAX_VALIDATION_ERRORS]
            return 422, " ".join(map(_format_field_error, field_errors))
        case ClientDisconnect():
            return 400, "The connection closed before the body was received. Retry the request."
        case _ if isinstance(error, (*TRANSIENT_DATABASE_ERRORS, OSError)):
            logger.error("storage is unavailable", exc_info=error)
            return 503, "The database or the disk is unavailable or full. Try again shortly."
    logger.error("unexpected error", exc_info=error)
    return 500, "Internal server error. Report it with the X-Request-ID header of this response."


def _format_field_error(field_error: Mapping[str, Any]) -> str:
    location = [str(part)[:80] for part in field_error["loc"]]
    if location and location[0] in ("body", "query", "path"):
        del location[0]
    field = ".".join(location)
    if field_error["type"] == "json_invalid":
        return f"The body is not valid JSON at character {field}: {field_error['ctx']['error']}."
    if not field:
        return "The body must be a JSON object, sent with Content-Type: application/json."
    if field_error["type"] == "extra_forbidden":
        return f"`{field}` is not a known parameter. Remove it, or see /docs for valid names."
    if field_error["type"] == "missing":
        return f"`{field}` is missing. Add it to the request."
    return f"`{field}`: {field_error['msg'].removeprefix('Value error, ').rstrip('.')}."
