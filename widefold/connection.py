"""The HTTP transport: authentication, retries, and the conversion of failures to exceptions."""

import time
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from widefold.errors import WidefoldError
from widefold.responses import SchemaT, parse_json
from widefold.schemas.problems import ProblemDetails

MAX_RETRIES = 5
MAX_RETRY_DELAY_SECONDS = 30
CONNECT_TIMEOUT_SECONDS = 10
RETRYABLE_STATUSES = (429, 503)
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def build_path(*segments: str) -> str:
    """Join `segments` under /v1. Slashes and dots are escaped, so that each stays one segment."""
    escaped_segments = [quote(segment, safe="").replace(".", "%2E") for segment in segments]
    return "/v1/" + "/".join(escaped_segments)


class ServerConnection:
    """A pool of HTTP connections to one server. `request_options` are those of httpx."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise WidefoldError(
                "The API key contains a non-ASCII or control character. Copy the key again.", 401
            )
        try:
            base_url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise WidefoldError(f"The server URL is not valid: {error}.") from None
        self._redacted_url = base_url.copy_with(userinfo=b"")
        self._http_client = httpx.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(timeout, connect=CONNECT_TIMEOUT_SECONDS),
            # Requests to a loopback address must not go through a proxy from the environment.
            trust_env=base_url.host not in LOOPBACK_HOSTS,
        )

    def close(self) -> None:
        self._http_client.close()

    def request_json(
        self, schema: type[SchemaT], method: str, path: str, **request_options: Any
    ) -> SchemaT:
        """Send a request and parse the response body as `schema`."""
        response = self.send_request(method, path, **request_options)
        return self.parse_response(schema, response)

    def parse_response(self, schema: type[SchemaT], response: httpx.Response) -> SchemaT:
        try:
            return parse_json(schema, response.content)
        except ValidationError as error:
            raise WidefoldError(
                f"{self._redacted_url} responded with {response.status_code} "
                f"{response.reason_phrase}, but the body is not a widefold response. Check the "
                "URL, and that the server is running and is not older than this client."
            ) from error

    def send_request(
        self, method: str, path: str, retries: int = MAX_RETRIES, **request_options: Any
    ) -> httpx.Response:
        """Return the successful response, or raise WidefoldError.

        A 429 or 503 response with a Retry-After header is retried up to `retries` times.
        """
        try:
            response = self._http_client.request(method, path, **request_options)
        except httpx.TransportError as error:
            raise WidefoldError(
                f"No response from {self._redacted_url} ({error}). Start a server with "
                "`widefold serve`, or set WIDEFOLD_URL to the URL of a running server."
            ) from error
        if response.is_success:
            return response
        retry_after = response.headers.get("Retry-After", "")
        if retries and response.status_code in RETRYABLE_STATUSES and retry_after.isdecimal():
            time.sleep(min(int(retry_after), MAX_RETRY_DELAY_SECONDS))
            return self.send_request(method, path, retries - 1, **request_options)
        problem = self.parse_response(ProblemDetails, response)
        raise WidefoldError(problem.detail, response.status_code, problem.field, problem.candidates)
