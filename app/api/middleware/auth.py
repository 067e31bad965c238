"""API key authentication, and the host and origin checks of a server without keys."""

import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address

from starlette.exceptions import HTTPException
from starlette.types import Scope

from app.settings import Settings

# Health probes and static pages, which contain no user data.
PUBLIC_PATH_PATTERN = re.compile(
    r"/(|docs|openapi\.json|(v2/)?health/(live|ready)|(static|docs)/.*)"
)
PREDICT_KEY_PATH_PATTERN = re.compile(r"/v1/models/[^/]+/predict|/v2(/.*)?")


class AccessControl:
    def __init__(self, settings: Settings) -> None:
        # Comparing digests instead of keys prevents timing attacks.
        self._api_key_digests = {sha256(key.encode()).digest() for key in settings.api_keys}
        self._predict_key_digests = {sha256(key.encode()).digest() for key in settings.predict_keys}

    def authorize_request(self, scope: Scope, headers: Mapping[bytes, bytes]) -> None:
        """Raise HTTPException with status 401 or 403 unless the request is allowed."""
        if not (self._api_key_digests or self._predict_key_digests):
            _check_local_request(scope, headers)
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        digest = sha256(key.strip()).digest() if scheme.lower() == b"bearer" else None
        if digest in self._api_key_digests or PUBLIC_PATH_PATTERN.fullmatch(scope["path"]):
            return
        if digest not in self._predict_key_digests:
            cause = "The API key is not valid" if digest else "An API key is required"
            raise HTTPException(401, f"{cause}. Send a valid key as `Authorization: Bearer KEY`.")
        if not PREDICT_KEY_PATH_PATTERN.fullmatch(scope["path"]):
            raise HTTPException(403, "This key can only predict. Use one of WIDEFOLD_API_KEYS.")


@lru_cache(maxsize=64)
def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_local_request(scope: Scope, headers: Mapping[bytes, bytes]) -> None:
    """Allow only loopback clients, and block DNS rebinding and cross-site request forgery."""
    host = headers.get(b"host", b"").decode("latin-1")
    server_address = (scope.get("server") or ("localhost",))[0]
    if not (_is_loopback(re.sub(r":\d+$", "", host)) and _is_loopback(server_address)):
        raise HTTPException(
            403,
            "Without API keys, the Host header must be localhost or a loopback address. "
            "Set WIDEFOLD_API_KEYS to serve other hosts.",
        )
    origin = headers.get(b"origin")
    server_origin = f"{scope['scheme']}://{host}"
    is_cross_origin = origin is not None and origin.decode("latin-1") != server_origin
    # A GET from an image or an iframe has no Origin header, but browsers send Sec-Fetch-Site.
    is_cross_site = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    if is_cross_origin or (is_cross_site and not PUBLIC_PATH_PATTERN.fullmatch(scope["path"])):
        raise HTTPException(
            403,
            "Without API keys, this server rejects cross-origin requests. "
            "Use the built-in console, or set WIDEFOLD_API_KEYS.",
        )
