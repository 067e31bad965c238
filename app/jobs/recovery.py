"""Worker heartbeats, and recovery of the jobs of dead workers."""

import fcntl
import logging
import math
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from dbos import DBOS

from app.jobs.queue import JobQueue
from app.models.database import Database
from app.services import workers

logger = logging.getLogger(__name__)

MAX_HEARTBEAT_INTERVAL_SECONDS = 2
MIN_MISSED_HEARTBEATS = 8
TERMINAL_WORKFLOW_STATUSES = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class _ObservedHeartbeat(NamedTuple):
    seen_at: datetime  # by the clock of the worker that wrote it
    observed_at_count: int  # the observer's heartbeat count when it first read this `seen_at`


class HeartbeatMonitor:
    """Declares a worker dead when its `seen_at` is unchanged for enough of this one's heartbeats.

    Counting heartbeats needs no synchronized clocks. A database outage stops the heartbeats of all
    workers, so it causes no false positives.
    """

    def __init__(
        self,
        database: Database,
        queue: JobQueue,
        worker_id: str,
        takeover_seconds: float,
        is_idle: Callable[[], bool],
    ) -> None:
        self._max_missed_heartbeats = max(
            MIN_MISSED_HEARTBEATS, math.ceil(takeover_seconds / MAX_HEARTBEAT_INTERVAL_SECONDS)
        )
        self.interval_seconds = takeover_seconds / self._max_missed_heartbeats
        self._database = database
        self._queue = queue
        self._worker_id = worker_id
        self._is_idle = is_idle
        self._heartbeat_count = 0
        self._live_workers: dict[str, _ObservedHeartbeat] = {}
        self._stalled_job_ids: set[str] = set()
        self._lock_file = _get_lock_path(worker_id).open("w")
        fcntl.flock(self._lock_file, fcntl.LOCK_EX)

    def register_worker(self) -> None:
        """Register before dequeuing: other workers take over the jobs of an unregistered one."""
        workers.record_heartbeat(self._database, self._worker_id)

    def deregister_worker(self) -> None:
        _get_lock_path(self._worker_id).unlink(missing_ok=True)
        self._lock_file.close()
        workers.deregister_worker(self._database, self._worker_id)

    def run_heartbeat(self) -> None:
        """Record a heartbeat, and recover the jobs that no live worker is running."""
        # List workflows before workers, so that a worker that registers in between counts as live.
        owners = self._get_workflow_owners(["PENDING"])
        live_worker_ids = self._update_live_workers()
        dead_worker_ids = sorted(set(owners.values()) - live_worker_ids)
        if dead_worker_ids:
            logger.warning("recovering jobs of dead workers", extra={"workers": dead_worker_ids})
            DBOS.recover_workflows(dead_worker_ids)
        self._recover_stalled_jobs(
            {job_id for job_id, owner in owners.items() if owner == self._worker_id}
        )
        if self._worker_id == min(live_worker_ids):  # one worker is sufficient
            self._reconcile_workflows()
        os.utime(self._lock_file.fileno())  # the container health check reads this file's mtime

    def _update_live_workers(self) -> set[str]:
        """Record a heartbeat, deregister dead workers, and return the ids of the live ones."""
        heartbeats = workers.record_heartbeat(self._database, self._worker_id)
        self._heartbeat_count += 1
        previous_workers = self._live_workers
        self._live_workers = {}
        for worker_id, seen_at in heartbeats.items():
            heartbeat = previous_workers.get(worker_id)
            if heartbeat is None or heartbeat.seen_at != seen_at:
                heartbeat = _ObservedHeartbeat(seen_at, self._heartbeat_count)
            missed_count = self._heartbeat_count - heartbeat.observed_at_count
            if missed_count < self._max_missed_heartbeats and not _is_dead_local_worker(worker_id):
                self._live_workers[worker_id] = heartbeat
            else:
                workers.deregister_worker(self._database, worker_id)
                with suppress(OSError):
                    _get_lock_path(worker_id).unlink()
        return {self._worker_id, *self._live_workers}

    def _recover_stalled_jobs(self, assigned_job_ids: set[str]) -> None:
        """Restart this worker's workflows if they stay pending while it is idle for two heartbeats.

        DBOS leaves a workflow pending indefinitely if it cannot write, as on a full disk.
        """
        stalled_job_ids = assigned_job_ids if self._is_idle() else set()
        if stalled_job_ids & self._stalled_job_ids:
            DBOS.recover_workflows([self._worker_id])
            stalled_job_ids = set()
        self._stalled_job_ids = stalled_job_ids

    def _reconcile_workflows(self) -> None:
        """Delete terminated workflows, and enqueue every active job that has no workflow."""
        terminated = self._get_workflow_owners(TERMINAL_WORKFLOW_STATUSES)
        if terminated:
            self._queue.client.delete_workflows(list(terminated))
        active_job_ids = workers.list_active_job_ids(self._database)
        enqueued = self._get_workflow_owners(None) if active_job_ids else {}
        for job_id in active_job_ids:
            if job_id not in enqueued:
                with self._database.write() as session:
                    self._queue.enqueue_workflow(session, job_id)

    def _get_workflow_owners(self, statuses: list[str] | None) -> dict[str, str]:
        """Map the id of each workflow with one of `statuses` (None: any) to its worker's id."""
        # DBOSClient fails fast in an outage. DBOS itself would back off and miss heartbeats.
        workflows = self._queue.client.list_workflows(
            status=statuses, load_input=False, load_output=False
        )
        return {workflow.workflow_id: workflow.executor_id or "" for workflow in workflows}


def _get_lock_path(worker_id: str) -> Path:
    return Path(tempfile.gettempdir(), f"widefold-{worker_id}.lock")


def _is_dead_local_worker(worker_id: str) -> bool:
    """Detect a dead worker on this machine at once: the kernel has released its file lock."""
    try:
        with _get_lock_path(worker_id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
