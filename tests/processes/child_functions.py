"""Functions that the tests call in a child process, which imports them by name."""

import os
import signal
import time
from pathlib import Path

from app.core.errors import InputError
from app.processes.child_loop import send_progress

preload_pids = []
retained_buffers = []


class UnpicklableError(Exception):
    def __init__(self, prefix, suffix):
        super().__init__(prefix + suffix)


def record_preload():
    preload_pids.append(os.getpid())


def get_preload_pids():
    return preload_pids


def block_preload():
    Path(os.environ["PID_FILE"]).write_text(str(os.getpid()))
    time.sleep(600)


def import_missing_module():
    raise ImportError("No module named 'missing'")


def raise_input_error():
    raise InputError("no such column")


def raise_unpicklable_error():
    raise UnpicklableError("a", "b")


def retain_memory(byte_count, sleep_seconds=0):
    retained_buffers.append(b"x" * byte_count)
    time.sleep(sleep_seconds)
    return os.getpid()


def send_pid_and_sleep():
    send_progress(os.getpid())
    time.sleep(600)


def send_pid_and_return_bytes(byte_count):
    send_progress(os.getpid())
    return bytes(byte_count)


def send_stop_signals():
    """Signal this process and its fork server, as a terminal or a service manager would."""
    for pid in (os.getpid(), os.getppid()):
        os.kill(pid, signal.SIGINT)
        os.kill(pid, signal.SIGTERM)


def hold_gil():
    Path(os.environ["PID_FILE"]).write_text(str(os.getpid()))
    sum(range(10**12))
