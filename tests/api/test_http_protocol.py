"""The transport that sends a response's headers together with its body."""

import asyncio
import socket

import pytest

from app.api.http_protocol import CoalescingTransport

HEADERS = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n"


@pytest.mark.parametrize(
    ("finish", "expected"),
    [
        (lambda transport: transport.write(b"body"), HEADERS + b"body"),
        (lambda transport: transport.close(), HEADERS),
        (lambda transport: None, HEADERS),
    ],
    ids=["body", "close", "no_body"],
)
def test_deferred_headers_are_sent_once(finish, expected):
    async def exchange_response(server_socket, client_socket):
        loop = asyncio.get_running_loop()
        socket_transport, _ = await loop.create_connection(asyncio.Protocol, sock=server_socket)
        transport = CoalescingTransport(socket_transport, loop)
        transport.write(HEADERS)
        with pytest.raises(BlockingIOError):
            client_socket.recv(1000)
        finish(transport)
        await asyncio.sleep(0)
        received = client_socket.recv(1000)
        socket_transport.close()
        return received

    server_socket, client_socket = socket.socketpair()
    with client_socket:
        client_socket.setblocking(False)
        assert asyncio.run(exchange_response(server_socket, client_socket)) == expected
