"""uvicorn's HTTP protocol, changed to send a short response in one TCP segment."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_SUCCESS_STATUS_LINE = b"HTTP/1.1 200 "


class CoalescingProtocol(HttpToolsProtocol):
    """uvicorn writes headers and body separately, which wakes the client twice per response."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, CoalescingTransport(transport, self.loop))


class CoalescingTransport:
    """Defers the headers of a 200 response until the next write or event loop iteration."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._deferred = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._deferred:
            self._transport.writelines((self._deferred, data))
            self._deferred = b""
        elif data.startswith(_SUCCESS_STATUS_LINE):
            self._deferred = data
            self._loop.call_soon(self._flush)
        else:
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._deferred and not self._transport.is_closing():
            self.write(b"")
