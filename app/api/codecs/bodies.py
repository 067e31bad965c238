"""Decoding of a request body on the event loop, in a thread or in a child process, by size."""

import asyncio
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from starlette.requests import Request

from app.api.codecs.uploads import create_upload_directory
from app.processes.pool import ProcessPool
from app.services.prediction import run_inline_or_in_thread

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

MAX_INLINE_BYTES = 2**19
MAX_IN_PROCESS_BYTES = 2**24


async def decode_body(
    request: Request,
    process_pool: ProcessPool,
    decode: Callable[[bytes, *Arguments], Result],
    *args: *Arguments,
) -> Result:
    """Return `decode(body, *args)`, so that a large body does not block other requests."""
    stream = request.stream()
    chunks = []
    size = 0
    async for chunk in stream:
        if not chunk:  # Joining a single chunk makes no copy.
            continue
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_IN_PROCESS_BYTES:
            async with create_upload_directory() as directory:
                path = directory / "body"
                await _save_body(chunks, stream, path)
                return await process_pool.run(_decode_file, path, decode, args)
    is_inline = size < MAX_INLINE_BYTES and "content-encoding" not in request.headers
    return await run_inline_or_in_thread(is_inline, decode, b"".join(chunks), *args)


async def _save_body(
    received_chunks: list[bytes], remaining_chunks: AsyncIterator[bytes], path: Path
) -> None:
    with path.open("wb") as file:
        await asyncio.to_thread(file.writelines, received_chunks)
        async for chunk in remaining_chunks:
            await asyncio.to_thread(file.write, chunk)


def _decode_file(path: Path, decode: Callable[..., Result], args: tuple[object, ...]) -> Result:
    return decode(path.read_bytes(), *args)
