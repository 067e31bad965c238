"""Job system timings: startup, overhead per job, idle CPU use, cancellation and failover.

All settings have their default values. The timed jobs train `srf` on singh (102 x 12,600).
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.datasets import load_npz
from benchmarks.http_load import encode_labeled_csv
from tests.api_helpers import (
    LONG_RUNNING_PLAN,
    request_json,
    submit_job,
    upload_dataset,
    wait_for_job,
)
from tests.harness import (
    START_TIMEOUT_SECONDS,
    ServerProcess,
    WorkerProcess,
    create_temporary_database,
    has_exited,
    wait_until,
)
from tests.jobs.process_helpers import wait_until_training

N_JOBS = 9
IDLE_SECONDS = 20


def measure_wall_seconds(function: Callable[[], object]) -> float:
    start_time = time.monotonic()
    function()
    return time.monotonic() - start_time


def get_server_cpu_seconds(server: ServerProcess) -> float:
    """Return the user and system CPU time of `server` and its descendant processes."""
    processes = [psutil.Process(server.pid), *server.get_descendants()]
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def measure_startup(server: ServerProcess) -> str:
    """Start `server` and format the API ready time, the worker ready time and the CPU time."""
    start_time = time.monotonic()
    server.start()
    api_seconds = time.monotonic() - start_time
    wait_until(lambda: has_ready_worker(server), START_TIMEOUT_SECONDS)
    worker_seconds = time.monotonic() - start_time
    return f"{api_seconds:.1f} s, {worker_seconds:.1f} s, {get_server_cpu_seconds(server):.1f} s"


def has_ready_worker(server: ServerProcess) -> bool:
    ready_pids = {event["pid"] for event in server.get_log_events("worker ready")}
    return any(worker.pid in ready_pids for worker in server.get_job_workers())


def measure_job_overhead(server: ServerProcess, dataset_id: str) -> float:
    """Return the median seconds from job submission to completion, excluding training."""

    def run_job() -> None:
        wait_for_job(server.client, submit_job(server.client, dataset_id, {"method": "srf"}))

    total_times = [measure_wall_seconds(run_job) for _ in range(N_JOBS)]
    wait_until(lambda: len(server.get_log_events("attempt finished")) == N_JOBS)
    training_times = [
        float(event["seconds"]["train"]) for event in server.get_log_events("attempt finished")
    ]
    return statistics.median(
        total - training for total, training in zip(total_times, training_times, strict=True)
    )


def measure_idle_cpu_fraction(server: ServerProcess) -> float:
    initial_cpu_seconds = get_server_cpu_seconds(server)
    time.sleep(IDLE_SECONDS)
    return (get_server_cpu_seconds(server) - initial_cpu_seconds) / IDLE_SECONDS


def measure_cancellation(server: ServerProcess, dataset_id: str) -> float:
    """Return the seconds from a cancel request to the exit of the training process."""
    job_id = submit_job(server.client, dataset_id, LONG_RUNNING_PLAN)
    wait_until_training(server.client, job_id)
    [training_process] = server.get_training_processes()
    start_time = time.monotonic()
    request_json(server.client, "POST", f"/v1/jobs/{job_id}/cancel")
    wait_until(lambda: has_exited(training_process.pid), interval=0.01)
    return time.monotonic() - start_time


def measure_failover(server: ServerProcess, database_url: str, dataset_id: str) -> float:
    """Return the seconds until a killed worker's job resumes on a worker with no shared disk."""
    blocking_job_id = submit_job(server.client, dataset_id, LONG_RUNNING_PLAN)
    wait_until_training(server.client, blocking_job_id)
    server.get_training_processes()[
        0
    ].suspend()  # keeps the first worker occupied without using CPU
    with WorkerProcess(
        database_url, env={"NUMBA_CACHE_DIR": server.env["NUMBA_CACHE_DIR"]}
    ) as worker:
        job_id = submit_job(server.client, dataset_id, LONG_RUNNING_PLAN)
        wait_until_training(server.client, job_id)
        request_json(server.client, "POST", f"/v1/jobs/{blocking_job_id}/cancel")
        worker.kill()
        seconds = measure_wall_seconds(
            lambda: wait_until_training(server.client, job_id, attempt=2)
        )
    request_json(server.client, "POST", f"/v1/jobs/{job_id}/cancel")
    return seconds


def measure_backend(backend: str, csv_content: bytes) -> dict[str, str]:
    with create_temporary_database(backend) as (database_url, _), ExitStack() as stack:
        server = ServerProcess(database_url)
        stack.push(server)
        server.env["NUMBA_CACHE_DIR"] = str(server.directory / "kernels")
        cold_start = measure_startup(server)
        server.stop()
        warm_start = measure_startup(server)
        dataset_id = upload_dataset(server.client, csv_content)
        small_dataset_id = upload_dataset(server.client)
        overhead_seconds = measure_job_overhead(server, dataset_id)
        idle_cpu_fraction = measure_idle_cpu_fraction(server)
        cancellation_seconds = measure_cancellation(server, small_dataset_id)
        failover_seconds = measure_failover(server, database_url, small_dataset_id)
    return {
        "First start, including compilation: API ready, worker ready, CPU time": cold_start,
        "Later starts: API ready, worker ready, CPU time": warm_start,
        "Overhead per job, excluding training": f"{1000 * overhead_seconds:.0f} ms",
        "Idle CPU use, of one core": f"{idle_cpu_fraction:.1%}",
        "Time from cancellation to process exit": f"{cancellation_seconds:.2f} s",
        "Takeover from an unresponsive worker": f"{failover_seconds:.0f} s",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    args = parser.parse_args()
    singh = load_npz(args.data, "singh")
    csv_content = encode_labeled_csv(singh.values, singh.labels)
    sqlite_results = measure_backend("sqlite", csv_content)
    postgres_results = measure_backend("postgres", csv_content)
    print("| | SQLite | Postgres |\n|---|--:|--:|")
    for name in sqlite_results:
        print(f"| {name} | {sqlite_results[name]} | {postgres_results[name]} |")


if __name__ == "__main__":
    main()
