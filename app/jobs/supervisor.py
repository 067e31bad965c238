"""Runs job workers as subprocesses of `widefold serve`, and restarts them when they fail."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from app.processes.lifetime import describe_exit
from app.settings import Settings

logger = logging.getLogger(__name__)

KEEPALIVE_INTERVAL_SECONDS = 0.5
MIN_RESTART_DELAY_SECONDS = 0.2
MAX_RESTART_DELAY_SECONDS = 10
MIN_HEALTHY_UPTIME_SECONDS = 60
EXIT_TIMEOUT_SECONDS = 5


@contextmanager
def supervise_workers(worker_count: int, settings: Settings) -> Iterator[None]:
    """Keep `worker_count` workers running, replacing dead or hung ones. Drain them on exit."""
    stop_event = threading.Event()
    threads = [
        threading.Thread(target=_supervise_worker, args=(stop_event, settings))
        for _ in range(worker_count)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()


def _supervise_worker(stop_event: threading.Event, settings: Settings) -> None:
    restart_delay = 0.0
    while not stop_event.wait(restart_delay):
        start_time = time.monotonic()
        try:
            exit_code = _run_worker_process(stop_event, settings)
        except OSError:  # temporarily out of memory or file descriptors
            logger.exception("job worker failed to start")
            exit_code = 1
        # Back off after an early error exit, which is likely to recur, but not after a signal.
        uptime = time.monotonic() - start_time
        if exit_code > 0 and uptime < MIN_HEALTHY_UPTIME_SECONDS:
            restart_delay = min(2 * restart_delay + 1, MAX_RESTART_DELAY_SECONDS)
        else:
            restart_delay = MIN_RESTART_DELAY_SECONDS
        if exit_code != 0 and not stop_event.is_set():
            logger.error("job worker crashed", extra={"cause": describe_exit(exit_code)})


def _run_worker_process(stop_event: threading.Event, settings: Settings) -> int:
    """Run a worker until it exits, hangs or `stop_event` is set, and return its exit code."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(read_fd, False)
    with (
        os.fdopen(read_fd, "rb", buffering=0) as keepalive_pipe,
        os.fdopen(write_fd, "wb"),
        subprocess.Popen(_build_worker_command(write_fd), pass_fds=[write_fd]) as worker,
    ):
        # Summed per iteration, not read from a clock, so that system suspend causes no timeout.
        seconds_since_keepalive = float("-inf")  # no timeout before the first keepalive
        while worker.poll() is None:
            if keepalive_pipe.read():
                seconds_since_keepalive = 0
            else:
                seconds_since_keepalive += KEEPALIVE_INTERVAL_SECONDS
            if stop_event.wait(KEEPALIVE_INTERVAL_SECONDS):
                _stop_process(worker, settings.drain_seconds + EXIT_TIMEOUT_SECONDS)
            elif seconds_since_keepalive > settings.takeover_seconds:
                logger.error("job worker is unresponsive")  # and may hold SQLite's write lock
                worker.kill()
    return worker.returncode


def _build_worker_command(keepalive_fd: int) -> list[str]:
    """Build a command that imports from this process's `sys.path`, not the working directory."""
    code = (
        f"import sys; sys.path[:] = {sys.path!r}; "
        f"from app.processes.lifetime import exit_with_parent; exit_with_parent({os.getpid()}); "
        f"from app.jobs.worker import run_job_worker; run_job_worker({keepalive_fd})"
    )
    return [sys.executable, "-c", code, "widefold-worker"]  # the last argument labels it in `ps`


def _stop_process(process: subprocess.Popen[bytes], timeout: float) -> None:
    process.terminate()
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
