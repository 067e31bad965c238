"""The job worker process: runs jobs from the DBOS queue, one at a time, until it is signaled."""

import asyncio
import logging
import os
import signal
import threading
from contextlib import closing, suppress

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from app.jobs.notifications import listen_for_jobs
from app.jobs.queue import (
    APPLICATION_NAME,
    APPLICATION_VERSION,
    QUEUE_NAME,
    WORKFLOW_NAME,
    JobQueue,
)
from app.jobs.recovery import HeartbeatMonitor
from app.jobs.runner import JobRunner
from app.jobs.supervisor import KEEPALIVE_INTERVAL_SECONDS
from app.logs import configure_logging
from app.models.database import TRANSIENT_DATABASE_ERRORS, Database
from app.models.orm import generate_id
from app.settings import Settings

logger = logging.getLogger(__name__)

QUEUE_POLL_INTERVAL_SECONDS = 1


def run_job_worker(keepalive_fd: int | None = None) -> None:
    """Run a worker. `keepalive_fd` is the pipe on which its supervisor expects keepalives."""
    settings = Settings()
    configure_logging(settings.log_level)
    with closing(Database(settings.effective_database_url)) as database:
        asyncio.run(JobWorker(database, settings).run(keepalive_fd))


class JobWorker:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._worker_id = generate_id("worker")
        self._queue = JobQueue(database, settings)
        self._runner = JobRunner(database, settings, self._worker_id)
        self._monitor = HeartbeatMonitor(
            database,
            self._queue,
            self._worker_id,
            settings.takeover_seconds,
            is_idle=lambda: self._runner.is_idle,
        )
        self._shutdown_event = threading.Event()

    async def run(self, keepalive_fd: int | None) -> None:
        loop = asyncio.get_running_loop()
        drain_timeouts = asyncio.Queue[float]()
        loop.add_signal_handler(
            signal.SIGTERM, drain_timeouts.put_nowait, self._settings.drain_seconds
        )
        loop.add_signal_handler(signal.SIGINT, drain_timeouts.put_nowait, 0)  # interactive use
        if keepalive_fd is not None:
            os.set_blocking(keepalive_fd, False)
            _send_keepalives(keepalive_fd)
        main_task = asyncio.create_task(self._serve_jobs())
        signal_task = asyncio.create_task(drain_timeouts.get())
        try:
            await asyncio.wait([main_task, signal_task], return_when=asyncio.FIRST_COMPLETED)
            if main_task.done():
                main_task.result()
        finally:
            # `main_task` keeps sending heartbeats during the drain.
            await self._runner.drain(signal_task.result() if signal_task.done() else 0)
            main_task.cancel()
            await asyncio.to_thread(self._shut_down)

    async def _serve_jobs(self) -> None:
        logger.info("worker loading kernels; the first start compiles them")
        await self._runner.start()
        await asyncio.to_thread(self._register_queue_and_worker)
        self._launch_dbos()
        threading.Thread(
            target=listen_for_jobs,
            args=(self._database, self._poll_queue_if_idle, self._shutdown_event),
            daemon=True,
        ).start()
        logger.info("worker ready", extra={"worker_id": self._worker_id})
        while True:
            try:
                await asyncio.to_thread(self._monitor.run_heartbeat)
            except Exception:
                logger.warning("heartbeat failed", exc_info=True)
            await asyncio.sleep(self._monitor.interval_seconds)

    def _poll_queue_if_idle(self, *_: object) -> None:
        if self._runner.is_idle and not self._shutdown_event.is_set():
            DBOS.wake_queue(QUEUE_NAME)

    def _register_queue_and_worker(self) -> None:
        self._queue.client.register_queue(
            QUEUE_NAME,
            worker_concurrency=1,
            polling_interval_sec=QUEUE_POLL_INTERVAL_SECONDS,
            on_conflict="always_update",
        )
        self._monitor.register_worker()

    def _launch_dbos(self) -> None:
        """Launch DBOS from the event loop, so that its workflows run on the runner's loop."""

        # No DBOS steps: the job row is the checkpoint, and it also limits the number of attempts.
        @DBOS.workflow(name=WORKFLOW_NAME, max_recovery_attempts=None)
        async def run_workflow(job_id: str) -> None:
            if task := asyncio.current_task():  # DBOS can dequeue again once this task is done
                task.add_done_callback(self._poll_queue_if_idle)
            await self._runner.run_job(job_id)

        config = DBOSConfig(
            name=APPLICATION_NAME,
            application_version=APPLICATION_VERSION,
            executor_id=self._worker_id,
            system_database_url=self._database.url,
            serializer=DBOSPortableJSONSerializer(),
            run_migrations=False,
            use_listen_notify=False,
            log_level="WARNING",
        )
        if not self._database.is_sqlite:  # on SQLite, DBOS needs its own BEGIN handling
            config["system_database_engine"] = self._database.engine
        DBOS(config=config)
        DBOS.launch()

    def _shut_down(self) -> None:
        self._shutdown_event.set()
        DBOS.destroy()
        with suppress(*TRANSIENT_DATABASE_ERRORS):
            self._monitor.deregister_worker()
        logger.info("worker stopped", extra={"worker_id": self._worker_id})


def _send_keepalives(keepalive_fd: int) -> None:
    with suppress(OSError):  # the pipe is full or closed: the supervisor has hung or exited
        os.write(keepalive_fd, b".")
    loop = asyncio.get_running_loop()
    loop.call_later(KEEPALIVE_INTERVAL_SECONDS, _send_keepalives, keepalive_fd)
