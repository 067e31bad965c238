"""Runs one job at a time in a child process, with retries, progress and cancellation."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from pydantic import ValidationError

from app.core.errors import InputError
from app.jobs import training_task
from app.jobs.training_task import JobProgress
from app.models.database import TRANSIENT_DATABASE_ERRORS, Database
from app.processes.child import (
    ChildCrashedError,
    ChildMemoryError,
    ChildProcess,
    ChildTimeoutError,
)
from app.services import attempts
from app.services.attempts import Attempt
from app.services.errors import NotFoundError
from app.settings import MIB, Settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.25
RETRY_DELAY_SECONDS = 1
REDUCE_JOB_HINT = "Use fewer trees, folds or features"
WORKER_LOST_MESSAGE = (
    "In each attempt, its worker crashed or stopped sending heartbeats. See the workers' logs, and "
    "check that they have more memory than WIDEFOLD_JOB_MEMORY_BYTES."
)


class JobRunner:
    def __init__(self, database: Database, settings: Settings, worker_id: str) -> None:
        self._database = database
        self._settings = settings
        self._worker_id = worker_id
        self._child = ChildProcess(training_task.preload_training)
        self._job_lock = asyncio.Lock()
        self._is_draining = False
        self._current_attempt: Attempt | None = None

    @property
    def is_idle(self) -> bool:
        return not self._job_lock.locked()

    async def start(self) -> None:
        await self._child.start()

    async def run_job(self, job_id: str) -> None:
        """Run attempts until the job has finished or another worker owns it. Idempotent."""
        async with self._job_lock:
            retry_reason: str | None = WORKER_LOST_MESSAGE
            while retry_reason is not None and not self._is_draining:
                retry_reason = await self._run_attempt(job_id, retry_reason)
        if self._is_draining and retry_reason is not None:
            await asyncio.Event().wait()  # keep the workflow pending, for another worker

    async def drain(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the running job to finish; otherwise requeue it."""
        self._is_draining = True
        if self._current_attempt is not None:
            job_id = self._current_attempt.job_id
            logger.info("draining", extra={"job_id": job_id, "seconds": timeout})
        with suppress(TimeoutError):
            await asyncio.wait_for(self._job_lock.acquire(), timeout)
        unfinished_attempt = self._current_attempt
        await self._child.close()
        if unfinished_attempt is not None:
            with suppress(*TRANSIENT_DATABASE_ERRORS):
                await asyncio.to_thread(attempts.requeue_job, self._database, unfinished_attempt)
                logger.info("job requeued", extra={"job_id": unfinished_attempt.job_id})

    async def _run_attempt(self, job_id: str, last_error: str) -> str | None:
        """Run one attempt. Return its error message if the job should be retried, else None."""
        attempt = await self._call_with_retry(
            attempts.begin_attempt, job_id, self._worker_id, self._settings.job_attempts, last_error
        )
        if attempt is None:
            return None
        log_fields = {"job_id": job_id, "attempt": attempt.number}
        logger.info("attempt started", extra=log_fields)
        self._current_attempt = attempt
        try:
            durations = await self._train_in_child(attempt)
            if durations is None:
                logger.info("attempt aborted", extra=log_fields)
            else:
                logger.info("attempt finished", extra=log_fields | {"seconds": durations})
        except Exception as error:
            logger.warning("attempt failed", extra=log_fields, exc_info=True)
            retry_reason = _describe_transient_error(error)
            if retry_reason is not None:
                return retry_reason
            message = self._describe_permanent_error(error)
            await self._call_with_retry(attempts.fail_job, attempt, message)
        finally:
            self._current_attempt = None
        return None

    async def _train_in_child(self, attempt: Attempt) -> dict[str, float] | None:
        """Return the step durations, or kill the child and return None if `attempt` is revoked."""
        latest_progress = deque[JobProgress](maxlen=1)
        training = asyncio.create_task(
            self._child.call(
                training_task.train_and_store_model,
                self._database.url,
                attempt,
                self._settings.job_threads,
                timeout=self._settings.job_seconds,
                max_memory_bytes=self._settings.job_memory_bytes,
                on_progress=latest_progress.append,
            )
        )
        # Separate tasks, so that a write waiting for SQLite's lock does not delay a cancellation.
        revocation = asyncio.create_task(self._wait_until_inactive(attempt))
        reporting = asyncio.create_task(self._report_progress(attempt, latest_progress))
        try:
            await asyncio.wait([training, revocation], return_when=asyncio.FIRST_COMPLETED)
            if training.done():
                return training.result()
            revocation.result()  # propagate a polling error, which does not mean the job is over
            return None
        finally:
            for task in (training, revocation, reporting):
                task.cancel()

    async def _wait_until_inactive(self, attempt: Attempt) -> None:
        while await self._call_with_retry(attempts.is_attempt_active, attempt):
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _report_progress(self, attempt: Attempt, latest_progress: deque[JobProgress]) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if latest_progress:
                fraction, stage = latest_progress.pop()
                await self._call_with_retry(attempts.record_progress, attempt, fraction, stage)

    async def _call_with_retry(
        self,
        function: Callable[Concatenate[Database, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call `function(database, *args)` in a thread, retrying until the database is up."""
        while True:
            try:
                return await asyncio.to_thread(function, self._database, *args, **kwargs)
            except TRANSIENT_DATABASE_ERRORS:
                await asyncio.sleep(RETRY_DELAY_SECONDS)  # the heartbeat logs the outage

    def _describe_permanent_error(self, error: Exception) -> str:
        match error:
            case ChildTimeoutError():
                return (
                    f"The job exceeded its time limit of {self._settings.job_seconds:g} seconds. "
                    f"{REDUCE_JOB_HINT}, or raise WIDEFOLD_JOB_SECONDS."
                )
            case ChildMemoryError():
                limit_mib = self._settings.job_memory_bytes // MIB
                return (
                    f"The job ran out of memory (its limit is {limit_mib:,} MiB). "
                    f"{REDUCE_JOB_HINT}, or raise WIDEFOLD_JOB_MEMORY_BYTES."
                )
            case InputError() | NotFoundError():
                return str(error)
            case ValidationError():
                return "The job's parameters are not valid in this release. Submit it again."
        return (
            f"Training failed with an unexpected {type(error).__name__}, which is a bug in "
            "widefold. The worker's log has the traceback under this job's id."
        )


def _describe_transient_error(error: Exception) -> str | None:
    """Return the message for an error that justifies another attempt, or None for any other."""
    if isinstance(error, ChildCrashedError):
        return (
            f"Its process crashed ({error}). Signal 9 usually means that the machine ran out of "
            f"memory. {REDUCE_JOB_HINT}, or give the worker more memory."
        )
    if isinstance(error, (*TRANSIENT_DATABASE_ERRORS, OSError)):
        return (
            "Its dataset could not be read or its model could not be stored. Check that the "
            "database is available, and that its disk and the worker's are not full."
        )
    return None
