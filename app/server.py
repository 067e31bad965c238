"""The entry points of `widefold serve`, `widefold worker` and `widefold migrate`.

On a startup failure, the process exits with a one-line message that names the cause.
"""

import difflib
import ipaddress
import logging
import os
import signal
import socket
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing import parent_process
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

import uvicorn
from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError
from uvicorn.supervisors import Multiprocess

from app.api.allocator import configure_malloc
from app.api.http_protocol import CoalescingProtocol
from app.jobs.supervisor import supervise_workers
from app.logs import configure_logging
from app.models.database import Database
from app.models.migrate import NewerDatabaseError, upgrade_database
from app.processes.lifetime import exit_with_parent
from app.settings import Settings

if TYPE_CHECKING:
    from fastapi import FastAPI

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_server(
    host: str = "127.0.0.1", port: int = 8000, workers: int = 1, job_workers: int = 1
) -> None:
    configure_malloc()
    settings = _load_settings()
    with ExitStack() as stack:
        listener = stack.enter_context(_open_listener(host, port, settings))
        _migrate_or_exit(settings)
        # uvicorn re-raises the signal after draining. SystemExit then drains the job workers.
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: sys.exit(0))
        if workers > 1:
            stack.enter_context(_create_metrics_directory())
        stack.enter_context(supervise_workers(job_workers, settings))
        url_host = f"[{host}]" if ":" in host else host
        logger.info(f"widefold is starting on http://{url_host}:{listener.getsockname()[1]}")
        _run_api(listener, workers, settings)


def run_worker() -> None:
    from app.jobs.worker import run_job_worker

    _migrate_or_exit(_load_settings())
    run_job_worker()


def migrate_database() -> None:
    _migrate_or_exit(_load_settings())
    logger.info("the database is up to date")


def create_api() -> "FastAPI":
    """Create the application. uvicorn calls this in each API process."""
    parent = parent_process()
    if parent is not None and parent.pid is not None:
        exit_with_parent(parent.pid)  # otherwise it would hold the port after a kill -9
    from app.main import create_app

    app = create_app()
    _add_stop_callback(lambda: setattr(app.state.context, "is_draining", True))
    return app


def _add_stop_callback(callback: Callable[[], None]) -> None:
    """Call `callback` on a stop signal, before uvicorn's handler.

    uvicorn sends the lifespan shutdown event only after the last request has finished.
    """
    previous_handlers = {int(number): signal.getsignal(number) for number in STOP_SIGNALS}

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        callback()
        previous_handler = previous_handlers[signal_number]
        if callable(previous_handler):
            previous_handler(signal_number, frame)

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handle_signal)


def _run_api(listener: socket.socket, workers: int, settings: Settings) -> None:
    config = uvicorn.Config(
        f"{__name__}:{create_api.__name__}",
        factory=True,
        workers=workers,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=CoalescingProtocol,
        ws="none",
        timeout_keep_alive=75,  # longer than the idle timeout of common load balancers
        timeout_graceful_shutdown=round(settings.drain_seconds),
        timeout_worker_healthcheck=60,
    )
    if workers > 1:
        # uvicorn starts a thread in each API process before `configure_malloc` can run there.
        os.environ.setdefault("MALLOC_ARENA_MAX", "1")
        Multiprocess(config, [listener]).run()
        return
    server = uvicorn.Server(config)
    server.run([listener])
    if not server.started:
        _exit_with_error("The API did not start. The log above has the cause.")


def _load_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        _exit_with_error(
            " ".join(
                f"WIDEFOLD_{str(detail['loc'][0]).upper()}: "
                f"{detail['msg'].removeprefix('Value error, ').rstrip('.')}."
                for detail in error.errors()
            )
        )
    configure_logging(settings.log_level)
    _warn_about_misspelled_settings()
    return settings


def _warn_about_misspelled_settings() -> None:
    """Warn only about close matches: the client and Kubernetes also use the WIDEFOLD_ prefix."""
    setting_names = [name.upper() for name in Settings.model_fields]
    for variable in os.environ:
        prefix, _, name = variable.upper().partition("_")
        if prefix == "WIDEFOLD" and name not in setting_names:
            for suggestion in difflib.get_close_matches(name, setting_names, n=1, cutoff=0.8):
                logger.warning(f"{variable} is not a setting. Did you mean WIDEFOLD_{suggestion}?")


def _open_listener(host: str, port: int, settings: Settings) -> socket.socket:
    try:
        # Prefer IPv4, to which most clients resolve "localhost".
        family, socket_type, protocol, _, address = min(
            socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        )
        if not (settings.has_keys or ipaddress.ip_address(address[0]).is_loopback):
            _exit_with_error(
                f"Without API keys, any client that can reach {host} could read and delete data. "
                "Set WIDEFOLD_API_KEYS, or use --host 127.0.0.1."
            )
        listener = socket.create_server(address, family=family)
        # asyncio turns off Nagle's algorithm only on sockets whose protocol is IPPROTO_TCP.
        return socket.socket(family, socket_type, protocol, listener.detach())
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        _exit_with_error(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        )


def _migrate_or_exit(settings: Settings) -> None:
    try:
        with closing(Database(settings.effective_database_url)) as database:
            upgrade_database(database)
    except NewerDatabaseError as error:
        _exit_with_error(str(error))
    except (DBAPIError, sqlite3.Error, OSError) as error:
        setting = "WIDEFOLD_DATABASE_URL" if settings.database_url else "WIDEFOLD_DATA_DIR"
        cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
        _exit_with_error(f"Cannot use the database: {cause}. Check {setting}.")


@contextmanager
def _create_metrics_directory() -> Iterator[None]:
    """Create the directory through which API processes aggregate their Prometheus metrics."""
    with tempfile.TemporaryDirectory(prefix="widefold-metrics-") as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        yield


def _exit_with_error(message: str) -> NoReturn:
    sys.exit(f"widefold: {message}")
