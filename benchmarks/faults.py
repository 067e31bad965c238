"""Fault injection: kill random processes under load, then verify every accepted request.

    python -m benchmarks.faults {sqlite,postgres} [--kills 100] [--seed 0]

One API and two workers run on loopback. In each round, three clients upload a dataset and train
on it, retrying with an Idempotency-Key, while a fourth requests predictions. After a random delay,
one process receives SIGKILL. The exit code is 1 if a resource was lost or duplicated, or a response
was incorrect.
"""

import argparse
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TypeVar

import httpx
import psutil
from sqlalchemy import select

from app.models.database import Database
from app.models.orm import ChunkRow, DatasetRow, ModelRow
from tests.api_helpers import (
    list_all_items,
    predict_probabilities,
    submit_job,
    upload_dataset,
    wait_for_job,
)
from tests.example_data import make_csv, make_rows
from tests.harness import (
    PostgresServer,
    ServerProcess,
    WorkerProcess,
    create_temporary_database,
    list_children,
)

N_CLIENTS = 3
TRAINING_PLAN = {"method": "srf", "evaluation": {"repeats": 3}}
RETRY_TIMEOUT_SECONDS = 600
KILL_WEIGHTS = {
    "API": 3,
    "file parser": 2,
    "worker": 4,
    "fork server": 2,
    "training process": 7,
}

ResultT = TypeVar("ResultT")


class RetryingWorkload:
    """Client requests that are retried until they succeed, with counts of their outcomes."""

    def __init__(self, client: httpx.Client) -> None:
        self.client = client
        rows, _ = make_rows(60, seed=0, n_features=500)
        self._csv_content = make_csv(60, n_features=500)
        self._rows = rows[:5]
        job_id = submit_job(client, upload_dataset(client, self._csv_content), TRAINING_PLAN)
        self._reference_model_id = wait_for_job(client, job_id)["model_id"]
        self._expected_probabilities = predict_probabilities(
            client, self._reference_model_id, self._rows
        )
        self.retry_count = 0
        self.error_counts = Counter[int]()  # by HTTP status
        self.prediction_counts = Counter[bool]()  # by whether the probabilities matched

    def train_model(self, idempotency_key: str) -> str:
        headers = {"Idempotency-Key": idempotency_key}
        dataset_id = self.retry_request(upload_dataset, self._csv_content, headers)
        job_id = self.retry_request(submit_job, dataset_id, TRAINING_PLAN, headers)
        job = self.retry_request(wait_for_job, job_id)
        if job["model_id"]:
            # The same data and seed must produce the same model.
            self._check_predictions(job["model_id"])
        return str(job["id"])

    def predict_until_stopped(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(0.2):
            self._check_predictions(self._reference_model_id)

    def retry_request(self, request: Callable[..., ResultT], *args: object) -> ResultT:
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                return request(self.client, *args)
            except httpx.HTTPStatusError as error:
                status = error.response.status_code
                if status != 503:
                    self.error_counts[status] += 1
            except httpx.TransportError:
                pass
            self.retry_count += 1
            time.sleep(0.5)
        raise TimeoutError(f"{request.__name__} did not succeed within {RETRY_TIMEOUT_SECONDS} s.")

    def _check_predictions(self, model_id: str) -> None:
        probabilities = self.retry_request(predict_probabilities, model_id, self._rows)
        is_match = probabilities == self._expected_probabilities
        self.prediction_counts[is_match] += 1


class FaultInjector:
    """Kills and restarts the processes of one test deployment."""

    def __init__(
        self, api: ServerProcess, workers: list[WorkerProcess], postgres: PostgresServer | None
    ) -> None:
        self._api = api
        self._workers = workers
        self._postgres = postgres
        self.kill_counts = Counter[str]()

    def kill_random_process(self, rng: random.Random) -> None:
        weights = KILL_WEIGHTS | {"Postgres": 2 if self._postgres else 0}
        [role] = rng.choices(list(weights), list(weights.values()))
        worker = rng.choice(self._workers)
        if role == "Postgres" and self._postgres:
            self._postgres.stop("immediate")
            self._postgres.start()
        elif role in ("API", "worker"):
            server = self._api if role == "API" else worker
            server.kill()
            server.start(wait=False)
        elif not self._kill_child_process(role, worker, rng):
            return self.kill_random_process(rng)
        self.kill_counts[role] += 1
        return None

    def restart_exited_servers(self) -> None:
        """Restart exited servers; a server exits if the database is unavailable at startup."""
        for server in (self._api, *self._workers):
            if server.process is not None and server.process.poll() is not None:
                server.start(wait=False)

    def _kill_child_process(self, role: str, worker: WorkerProcess, rng: random.Random) -> bool:
        """Kill a random child process with `role`; return False if none is running."""
        with suppress(IndexError, psutil.NoSuchProcess):
            processes_by_role = {
                "file parser": list_children(list_children([psutil.Process(self._api.pid)])),
                "fork server": worker.get_fork_servers(),
                "training process": worker.get_training_processes(),
            }
            rng.choice(processes_by_role[role]).kill()
            return True
        return False


def run_rounds(
    workload: RetryingWorkload, injector: FaultInjector, n_kills: int, rng: random.Random
) -> list[str]:
    """Run one round of jobs per kill and return the ids of the accepted jobs."""
    stop_event = threading.Event()
    futures: list[Future[str]] = []
    with ThreadPoolExecutor(2 * N_CLIENTS + 1) as pool:
        prediction_future = pool.submit(workload.predict_until_stopped, stop_event)

        def wait_for_jobs(max_pending: int) -> None:
            while sum(not future.done() for future in futures) > max_pending:
                injector.restart_exited_servers()
                time.sleep(0.1)

        try:
            for round_index in range(n_kills):
                futures += [
                    pool.submit(workload.train_model, f"{round_index}-{client_index}")
                    for client_index in range(N_CLIENTS)
                ]
                time.sleep(rng.uniform(0, 0.6))
                injector.kill_random_process(rng)
                # Leave jobs pending, so that the next kill can occur during this recovery.
                wait_for_jobs(N_CLIENTS - 1)
            wait_for_jobs(0)
        finally:
            stop_event.set()
        prediction_future.result()
    return [future.result() for future in futures]


def count_failures(
    workload: RetryingWorkload, accepted_job_ids: list[str], database_url: str
) -> tuple[dict[str, int], int]:
    """Return the failure counts, which must all be zero, and the number of interrupted attempts."""
    datasets = workload.retry_request(list_all_items, "datasets")
    jobs = workload.retry_request(list_all_items, "jobs")
    models = workload.retry_request(list_all_items, "models")
    succeeded_job_ids = {job["id"] for job in jobs if job["status"] == "succeeded"}
    model_counts = Counter(model["job_id"] for model in models)
    with closing(Database(database_url)) as database, database.read() as session:
        chunk_owner_ids = set(session.scalars(select(ChunkRow.owner_id)))
        resource_ids = {
            *session.scalars(select(DatasetRow.id)),
            *session.scalars(select(ModelRow.id)),
        }
    expected_count = len(accepted_job_ids) + 1  # includes the job that trained the reference model
    failure_counts = {
        "Jobs that did not succeed": len(set(accepted_job_ids) - succeeded_job_ids),
        "Jobs without exactly one model": sum(
            model_counts[job_id] != 1 for job_id in accepted_job_ids
        ),
        "Duplicate datasets or jobs": len(datasets) + len(jobs) - 2 * expected_count,
        "Partially written datasets or models": len(chunk_owner_ids ^ resource_ids),
        "Predictions that differ": workload.prediction_counts[False],
        "Error responses other than 503": workload.error_counts.total(),
    }
    return failure_counts, sum(job["attempts"] - 1 for job in jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["sqlite", "postgres"])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with (
        create_temporary_database(args.backend) as (database_url, postgres),
        ServerProcess(database_url, "--job-workers", 0) as api,
        WorkerProcess(database_url) as first_worker,
        WorkerProcess(database_url) as second_worker,
    ):
        workload = RetryingWorkload(api.client)
        injector = FaultInjector(api, [first_worker, second_worker], postgres)
        accepted_job_ids = run_rounds(workload, injector, args.kills, random.Random(args.seed))
        failure_counts, n_interrupted = count_failures(workload, accepted_job_ids, database_url)
    summary = {f"Kills: {role}": count for role, count in sorted(injector.kill_counts.items())}
    summary |= {
        "Jobs accepted": len(accepted_job_ids),
        "Interrupted attempts": n_interrupted,
        "Requests retried": workload.retry_count,
        "Predictions checked": workload.prediction_counts.total(),
    }
    print(f"| | {args.backend} |\n|---|--:|")
    for name, count in (summary | failure_counts).items():
        print(f"| {name} | {count:,} |")
    sys.exit(1 if any(failure_counts.values()) else 0)


if __name__ == "__main__":
    main()
