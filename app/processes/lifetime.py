"""Ties the lifetime of a process to that of its parent."""

import ctypes
import os
import signal
import sys
import threading
import time

PR_SET_PDEATHSIG = 1
PARENT_POLL_INTERVAL_SECONDS = 0.2


def exit_with_parent(parent_pid: int) -> None:
    """Make this process exit when `parent_pid` does, even if that is killed with SIGKILL."""
    if sys.platform == "linux":
        # The signal is sent when the *thread* that started this process ends, and needs no GIL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent_pid:
            os._exit(1)
    else:
        threading.Thread(target=_exit_when_orphaned, args=(parent_pid,), daemon=True).start()


def _exit_when_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    os._exit(1)


def describe_exit(exit_code: int) -> str:
    if exit_code < 0:
        return f"signal {-exit_code}, {signal.strsignal(-exit_code)}"
    return f"exit code {exit_code}"
