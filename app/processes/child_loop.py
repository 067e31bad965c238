"""The code that runs inside a `ChildProcess`."""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, NamedTuple

from app.logs import describe_exception
from app.processes.fork_server import MAIN_MODULE, run_preload

_parent_connection: Connection
_send_lock = threading.Lock()


class ChildMessage(NamedTuple):
    type: Literal["progress", "result", "error"]
    value: object


def serialize(value: object) -> bytes:
    # Protocol 5 copies arrays once less than the default, which `Connection.send` uses.
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def send_progress(value: object) -> None:
    """Pass `value` to the caller's `on_progress` callback. Any thread of a call may do so."""
    _send(serialize(ChildMessage("progress", value)))


def serve_calls(connection: Connection, preload: Callable[[], object]) -> None:
    """Execute the calls received on `connection` until the parent closes it."""
    global _parent_connection
    _parent_connection = connection
    if MAIN_MODULE not in sys.modules:  # multiprocessing ignores an ImportError in a preload
        sys.exit(f"The fork server could not import {MAIN_MODULE}.")
    try:
        run_preload(preload)
        with suppress(OSError):  # Linux only: make this process the OOM killer's first choice
            Path("/proc/self/oom_score_adj").write_text("1000")
        while True:
            _send(_execute_call(connection.recv_bytes()))
    finally:
        os._exit(1)  # multiprocessing would print the exception, which may contain user data


def _execute_call(request: bytes) -> bytes:
    try:
        function, args = pickle.loads(request)
        return serialize(ChildMessage("result", function(*args)))
    except Exception as error:
        return serialize(ChildMessage("error", _make_picklable(error)))


def _make_picklable(error: Exception) -> Exception:
    """Copy `error`, or substitute a RuntimeError, and attach its traceback for the log."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(type(error).__name__)
    vars(copy)["in_child"] = describe_exception(error)
    return copy


def _send(data: bytes) -> None:
    with _send_lock:
        _parent_connection.send_bytes(data)
