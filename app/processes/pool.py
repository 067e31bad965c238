"""Runs slow work that holds the GIL in child processes, so that it never delays predictions."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from app.core.errors import InputError, LimitError
from app.models.database import Database, get_cached_database
from app.processes.child import (
    ChildCrashedError,
    ChildMemoryError,
    ChildProcess,
    ChildTimeoutError,
)
from app.services.errors import ProcessKilledError
from app.settings import Settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Two, so that one long upload does not block other requests. The second starts on first use.
POOL_SIZE = 2


class ProcessPool:
    """Runs calls under the read limits in `settings`, and maps failures to API errors."""

    def __init__(self, settings: Settings, preload: Callable[[], None]) -> None:
        self._settings = settings
        self._children = [ChildProcess(preload) for _ in range(POOL_SIZE)]
        self._idle_children = asyncio.LifoQueue[ChildProcess]()
        for child in reversed(self._children):
            self._idle_children.put_nowait(child)

    async def start(self) -> None:
        await self._children[0].start()

    async def close(self) -> None:
        for child in self._children:
            await child.close()

    async def run(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        """Return `function(*args)`, computed in a child process."""
        timeout = self._settings.read_seconds
        max_memory_bytes = self._settings.read_memory_bytes
        child = await self._idle_children.get()
        try:
            return await child.call(
                function, *args, timeout=timeout, max_memory_bytes=max_memory_bytes
            )
        except ChildMemoryError as error:
            raise LimitError(
                f"Processing this request exceeded the memory limit of {max_memory_bytes:,} bytes. "
                "Send less data, or raise WIDEFOLD_READ_MEMORY_BYTES."
            ) from error
        except ChildTimeoutError as error:
            raise LimitError(
                f"Processing this request exceeded the timeout of {timeout:g} seconds. "
                "Send less data, or raise WIDEFOLD_READ_SECONDS."
            ) from error
        except ChildCrashedError as error:
            if error.was_killed:
                raise ProcessKilledError(
                    "The process handling this request was killed. Retry the request; if the "
                    "error recurs, the server may have too little memory for this input."
                ) from error
            raise InputError(
                "The parser crashed on this input, so the file is probably corrupt. "
                "Export it again, or use another format such as CSV."
            ) from error
        finally:
            self._idle_children.put_nowait(child)

    async def run_with_database(
        self,
        function: Callable[Concatenate[Database, Arguments], Result],
        *args: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        """Return `function(database, *args)`, computed with the child's own connection pool."""
        return await self.run(
            _call_with_database, self._settings.effective_database_url, function, *args
        )


def _call_with_database(url: str, function: Callable[..., Result], *args: object) -> Result:
    return function(get_cached_database(url), *args)
