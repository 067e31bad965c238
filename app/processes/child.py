"""A warm child process that runs function calls under a timeout and a memory limit."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.context import ForkServerProcess
from typing import TypeVar, cast

import psutil

from app.processes.child_loop import ChildMessage, serialize, serve_calls
from app.processes.fork_server import FORK_SERVER, UNKNOWN_EXIT_CODE
from app.processes.lifetime import describe_exit

Result = TypeVar("Result")
Progress = TypeVar("Progress")

PING_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.05
# Allocators retain freed memory, so a child whose RSS has grown by more than this is replaced.
MAX_GROWTH_BYTES = 192 * 1024**2


class ChildTimeoutError(Exception):
    """The call exceeded its timeout."""


class ChildMemoryError(Exception):
    """The call exceeded its memory limit, or an allocation failed."""


class ChildCrashedError(Exception):
    """The child exited. `exit_code` is -N for signal N, and None if it is unknown."""

    def __init__(self, exit_code: int | None = None) -> None:
        super().__init__("unknown exit status" if exit_code is None else describe_exit(exit_code))
        self.exit_code = exit_code

    @property
    def was_killed(self) -> bool:
        """Return whether the cause was external (an operator, the OOM killer), not the call."""
        return self.exit_code in (None, -signal.SIGKILL)


class ChildProcess:
    """Runs one call at a time, and replaces the process when needed. Use it on one event loop."""

    def __init__(self, preload: Callable[[], object]) -> None:
        self._preload = preload
        self._lock = asyncio.Lock()
        # multiprocessing's API blocks, so all I/O runs on this thread, in submission order.
        self._io_thread = ThreadPoolExecutor(1)
        self._connection: Connection | None = None
        self._process: ForkServerProcess
        self._monitor: psutil.Process | None = None
        self._idle_rss = 0
        self._is_closed = False

    async def start(self) -> None:
        """Wait until there is a live process in which `preload` has run."""
        async with self._lock:
            await self._ensure_running()

    async def call(
        self,
        function: Callable[..., Result],
        *args: object,
        timeout: float,
        max_memory_bytes: int,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Result:
        """Return `function(*args)`, computed in the child. Cancellation kills the child.

        `on_progress` is called on another thread with each value passed to `send_progress`.
        """
        request = serialize((function, args))
        async with self._lock:
            connection = await self._ensure_running()
            deadline = time.monotonic() + timeout
            pending = self._submit(self._exchange, connection, request, on_progress)
            is_reusable = False
            try:
                while not pending.done():
                    if self._get_rss() > max_memory_bytes:
                        raise ChildMemoryError
                    if time.monotonic() > deadline:
                        raise ChildTimeoutError
                    await asyncio.wait([pending], timeout=POLL_INTERVAL_SECONDS)
                reply = pending.result()
                is_reusable = self._get_rss() < self._idle_rss + MAX_GROWTH_BYTES
            finally:
                pending.cancel()
                if not is_reusable:
                    self._discard_process()
        if reply.type == "result":
            return cast(Result, reply.value)
        if isinstance(reply.value, MemoryError):
            raise ChildMemoryError
        raise cast(Exception, reply.value)

    async def close(self) -> None:
        """Kill the child and the fork server, which all instances in this process share."""
        self._is_closed = True
        self._discard_process()
        FORK_SERVER.stop()

    async def _ensure_running(self) -> Connection:
        # The child may have died while idle, and the fork server too. Only a ping detects that
        # reliably: a process that was just killed still appears to be alive.
        for _ in range(2):
            with suppress(ChildCrashedError):
                return await self._start_and_ping()
        return await self._start_and_ping()

    async def _start_and_ping(self) -> Connection:
        if self._is_closed:
            raise ChildCrashedError
        try:
            connection = self._connection
            if connection is None:
                connection, child_connection = Pipe()
                self._connection = connection
                await self._submit(self._fork_process, child_connection)
            # The first ping has no timeout, because the preload may compile for minutes.
            async with asyncio.timeout(PING_TIMEOUT_SECONDS if self._monitor else None):
                await self._submit(self._exchange, connection, serialize((os.getpid, ())))
            if self._monitor is None:
                self._monitor = psutil.Process(self._process.pid)
                self._idle_rss = self._get_rss()
        except BaseException as error:
            self._discard_process()
            if isinstance(error, TimeoutError | EOFError | psutil.NoSuchProcess):
                raise ChildCrashedError from None
            raise
        return connection

    def _discard_process(self) -> None:
        if self._monitor is not None:
            with suppress(psutil.NoSuchProcess):
                self._monitor.kill()
        if self._connection is not None:  # a child that has not been pinged yet exits on EOF
            self._io_thread.submit(self._connection.close)
        self._connection = self._monitor = None

    def _get_rss(self) -> int:
        with suppress(psutil.NoSuchProcess):
            return self._monitor.memory_info().rss if self._monitor else 0
        return 0

    def _submit(self, function: Callable[..., Result], *args: object) -> asyncio.Future[Result]:
        return asyncio.wrap_future(self._io_thread.submit(function, *args))

    def _fork_process(self, child_connection: Connection) -> None:
        with child_connection:
            self._process = ForkServerProcess(
                target=serve_calls, args=(child_connection, self._preload)
            )
            FORK_SERVER.start_process(self._process, self._preload)

    def _exchange(
        self,
        connection: Connection,
        request: bytes,
        on_progress: Callable[[object], None] | None = None,
    ) -> ChildMessage:
        """Send `request`, forward progress messages, and return the reply."""
        try:
            connection.send_bytes(request)
            while True:
                message: ChildMessage = connection.recv()
                if message.type != "progress":
                    return message
                if on_progress is not None:
                    on_progress(message.value)
        except (EOFError, OSError):
            self._process.join()
            exit_code = self._process.exitcode
            raise ChildCrashedError(None if exit_code == UNKNOWN_EXIT_CODE else exit_code) from None
