"""Configuration of multiprocessing's fork server, of which each process has one.

The fork server runs a preload function once, so that a child forked from it starts in
milliseconds. A preload function must therefore leave no thread running and no connection open.
"""

import gc
import logging
import multiprocessing
import os
import pkgutil
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing import forkserver, spawn, util
from multiprocessing.context import ForkServerProcess
from pathlib import Path

import psutil

from app.logs import configure_logging
from app.processes.lifetime import exit_with_parent

MAIN_MODULE = "app.processes.fork_server_main"
ARGUMENTS_VARIABLE = "_WIDEFOLD_FORK_SERVER"
NICENESS = 10
# multiprocessing reports this for a child whose fork server died.
UNKNOWN_EXIT_CODE = 255
# A Unix socket's path is limited to 103 bytes on macOS. 49 are needed below the temp directory.
MAX_TEMP_PATH_BYTES = 54
SOCKET_DIRECTORY_PREFIX = "widefold-fork-"


class ForkServerManager:
    def __init__(self) -> None:
        self._start_lock = threading.Lock()
        self._socket_directory: str | None = None

    def start_process(self, process: ForkServerProcess, preload: Callable[[], object]) -> None:
        """Start `process`, and first the fork server if needed. Raise EOFError if that died.

        Blocks during the preload. The fork server is killed when the calling thread ends.
        """
        with self._start_lock:
            if self._socket_directory is None:
                self._configure(preload)
            try:
                Path.cwd()
            except FileNotFoundError:  # multiprocessing requires a working directory
                os.chdir("/")
            try:
                process.start()
            except (EOFError, ConnectionError, FileNotFoundError) as error:
                self.stop()  # it is exiting, or its socket was deleted
                raise EOFError from error

    def stop(self) -> None:
        """Kill the fork server, and thereby its children."""
        server = vars(forkserver)["_forkserver"]  # there is no public API for this
        with suppress(ProcessLookupError, FileNotFoundError):
            if pid := server._forkserver_pid:
                os.kill(pid, signal.SIGKILL)
                server._stop()
        if directory := self._socket_directory:
            self._set_socket_directory(None)
            shutil.rmtree(directory, ignore_errors=True)

    def _set_socket_directory(self, directory: str | None) -> None:
        self._socket_directory = directory
        vars(multiprocessing.current_process())["_config"]["tempdir"] = directory

    def _configure(self, preload: Callable[[], object]) -> None:
        # multiprocessing's own choice of directory fails if TMPDIR is long or gets cleaned.
        temp_directory = tempfile.gettempdir()
        if len(os.fsencode(temp_directory)) > MAX_TEMP_PATH_BYTES:
            temp_directory = "/tmp"
        remove_orphaned_socket_directories(Path(temp_directory))
        prefix = f"{SOCKET_DIRECTORY_PREFIX}{os.getpid()}-"
        self._set_socket_directory(tempfile.mkdtemp(prefix=prefix, dir=temp_directory))
        # At exit, multiprocessing runs its finalizers and then joins the children without timeout.
        util.Finalize(None, self.stop, exitpriority=0)

        forkserver.set_forkserver_preload([MAIN_MODULE])
        # Python 3.11 does not pass sys.path on, and would import `app` from the working directory.
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        os.environ["PYTHONSAFEPATH"] = "1"
        log_level = logging.getLevelName(logging.root.level)
        preload_name = f"{preload.__module__}:{preload.__qualname__}"
        os.environ[ARGUMENTS_VARIABLE] = f"{os.getpid()} {log_level} {preload_name}"


FORK_SERVER = ForkServerManager()


def remove_orphaned_socket_directories(temp_directory: Path) -> None:
    """Remove the directories of processes that were killed before they could do so."""
    for directory in temp_directory.glob(f"{SOCKET_DIRECTORY_PREFIX}*"):
        owner_pid = directory.name.removeprefix(SOCKET_DIRECTORY_PREFIX).partition("-")[0]
        with suppress(ValueError, OverflowError):
            if not psutil.pid_exists(int(owner_pid)):
                shutil.rmtree(directory, ignore_errors=True)


def initialize_fork_server() -> None:
    """Set up the fork server from within. Its children inherit this state."""
    parent_pid, log_level, preload_name = os.environ[ARGUMENTS_VARIABLE].split()
    exit_with_parent(int(parent_pid))
    # Terminals and service managers signal the whole group; the parent decides when work stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(NICENESS)
    configure_logging(log_level)
    # `prepare` would import the parent's __main__ again in every child, and enter the parent's
    # working directory, which the user may not be permitted to do.
    vars(spawn)["prepare"] = lambda _data: None
    # macOS system libraries are not fork-safe once used, so there each child runs the preload.
    if sys.platform == "linux":
        run_preload(pkgutil.resolve_name(preload_name))
    os.register_at_fork(after_in_child=partial(exit_with_parent, os.getpid()))


@cache
def run_preload(preload: Callable[[], object]) -> None:
    """Call `preload`, unless it has run in this process or in its fork server. Exit on failure."""
    try:
        preload()
    except Exception:
        logging.getLogger(__name__).exception("child process preload failed")
        sys.exit(1)
    gc.freeze()  # otherwise garbage collection in a child would copy all shared pages
