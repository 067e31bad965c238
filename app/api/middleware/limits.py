"""Limits on the size of a request body and on the number of concurrent heavy requests."""

import re
from collections.abc import Mapping

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.core.errors import LimitError
from app.services.errors import OverloadedError
from app.settings import MIB, Settings

MAX_DEFAULT_BODY_BYTES = MIB
# Allowance for the form fields and multipart boundaries around a file of the maximum size.
MULTIPART_OVERHEAD_BYTES = 64 * 1024
UPLOAD_PATH_PATTERN = re.compile(r"/v1/(datasets|models/import|models/[^/]+/predict)")
PREDICT_PATH_PATTERN = re.compile(r"/v1/models/[^/]+/predict|/v2/models/.+/infer")
HEAVY_PATH_SUFFIXES = ("/report", "/export", "/evaluations")


class RequestLimiter:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._heavy_request_count = 0

    async def handle_request(
        self, scope: Scope, headers: Mapping[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        """Call the application, or raise LimitError or OverloadedError."""
        is_multipart = headers.get(b"content-type", b"").lower().startswith(b"multipart/")
        max_bytes, remedy = self._get_body_limit(scope["path"], is_multipart)
        content_length = int(headers.get(b"content-length", 0))
        if content_length > max_bytes:
            raise _make_size_error(max_bytes, remedy)
        is_chunked = b"transfer-encoding" in headers
        if is_chunked:
            receive = _limit_received_bytes(receive, max_bytes, remedy)
        is_heavy = (
            is_multipart
            or is_chunked
            or content_length > MAX_DEFAULT_BODY_BYTES
            or scope["path"].endswith(HEAVY_PATH_SUFFIXES)
        )
        if not is_heavy:
            await self._app(scope, receive, send)
            return
        if self._heavy_request_count >= self._settings.max_heavy_requests:
            raise OverloadedError(
                f"The limit of {self._settings.max_heavy_requests:,} concurrent large requests "
                "is reached. Try again shortly, or raise WIDEFOLD_MAX_HEAVY_REQUESTS."
            )
        self._heavy_request_count += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._heavy_request_count -= 1

    def _get_body_limit(self, path: str, is_multipart: bool) -> tuple[int, str]:
        """Return the maximum body size in bytes and the remedy for exceeding it."""
        if is_multipart and UPLOAD_PATH_PATTERN.fullmatch(path):
            max_bytes = self._settings.max_upload_bytes + MULTIPART_OVERHEAD_BYTES
            return max_bytes, "Compress the file with gzip, or raise WIDEFOLD_MAX_UPLOAD_BYTES."
        if PREDICT_PATH_PATTERN.fullmatch(path):
            max_bytes = self._settings.max_json_bytes
            return max_bytes, "Send fewer rows per request, or raise WIDEFOLD_MAX_JSON_BYTES."
        return MAX_DEFAULT_BODY_BYTES, "Send data as a multipart upload, in the field `file`."


def _make_size_error(max_bytes: int, remedy: str) -> LimitError:
    return LimitError(f"The request is larger than the limit of {max_bytes:,} bytes. {remedy}")


def _limit_received_bytes(receive: Receive, max_bytes: int, remedy: str) -> Receive:
    """Wrap `receive` to enforce `max_bytes` on a body that has no Content-Length."""
    received_bytes = 0

    async def receive_message() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise _make_size_error(max_bytes, remedy)
        return message

    return receive_message
