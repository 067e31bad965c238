"""Soak test of `widefold serve` with predictions, uploads, jobs, alias updates and deletions.

    python -m benchmarks.soak {sqlite,postgres} [--minutes 10]

No request is retried. The exit code is 1 if a request failed or a log line is above level `info`.
"""

import argparse
import itertools
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from tests.api_helpers import (
    predict_probabilities,
    request_json,
    submit_job,
    upload_dataset,
    wait_for_job,
)
from tests.example_data import make_csv, make_rows
from tests.harness import ServerProcess, create_temporary_database, list_children

MAX_RETAINED_MODELS = 3
N_MEASUREMENTS = 5


class SoakWorkload:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self._rows, _ = make_rows(60, seed=0, n_features=1000)
        self._csv_content = make_csv(60, n_features=1000)
        self._methods = itertools.cycle(["srf", "rpe", "auto"])
        self._model_ids = deque[str]()
        self.success_counts = Counter[str]()
        self.error_counts = Counter[str]()

    def predict_single_row(self) -> None:
        predict_probabilities(self._client, "live", self._rows[:1])

    def predict_batch_and_file(self) -> None:
        predict_probabilities(self._client, "live", self._rows)
        files = {"file": ("a.csv", self._csv_content)}
        request_json(self._client, "POST", "/v1/models/live/predict", files=files)

    def deploy_new_model(self) -> None:
        """Upload, train, update the alias that the other threads use, and delete old resources."""
        client = self._client
        dataset_id = upload_dataset(client, self._csv_content)
        job = wait_for_job(client, submit_job(client, dataset_id, {"method": next(self._methods)}))
        request_json(client, "PUT", "/v1/aliases/live", json={"model_id": job["model_id"]})
        self._model_ids.append(job["model_id"])
        request_json(client, "DELETE", f"/v1/jobs/{job['id']}")
        request_json(client, "DELETE", f"/v1/datasets/{dataset_id}")
        if len(self._model_ids) > MAX_RETAINED_MODELS:
            request_json(client, "DELETE", f"/v1/models/{self._model_ids.popleft()}")

    def repeat_until_deadline(
        self, action: Callable[[], None], interval_seconds: float, deadline: float
    ) -> None:
        while time.monotonic() < deadline:
            start_time = time.monotonic()
            try:
                action()
                self.success_counts[action.__name__] += 1
            except httpx.HTTPError as error:
                self.error_counts[f"{action.__name__}: {error}"] += 1
            time.sleep(max(0, start_time + interval_seconds - time.monotonic()))


def measure_resource_usage(server: ServerProcess) -> dict[str, float]:
    api = psutil.Process(server.pid)
    workers = server.get_job_workers()
    processes_by_role = {
        "API": [api],
        "File parser": list_children(set(api.children()) - set(workers))[:1],
        "Worker": workers,
        "Training process": server.get_training_processes(),
    }
    memory_usage = {
        f"{role}, MiB": sum(process.memory_info().rss for process in processes) / 2**20
        for role, processes in processes_by_role.items()
    }
    return memory_usage | {"Open files": sum(process.num_fds() for process in (api, *workers))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["sqlite", "postgres"])
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    with (
        create_temporary_database(args.backend) as (database_url, _),
        ServerProcess(database_url) as server,
    ):
        workload = SoakWorkload(server.client)
        workload.deploy_new_model()
        deadline = time.monotonic() + 60 * args.minutes
        measurements = []
        intervals = {
            workload.predict_single_row: 0.05,
            workload.predict_batch_and_file: 3,
            workload.deploy_new_model: 6,
        }
        with ThreadPoolExecutor(len(intervals)) as pool:
            futures = [
                pool.submit(workload.repeat_until_deadline, action, interval_seconds, deadline)
                for action, interval_seconds in intervals.items()
            ]
            for _ in range(N_MEASUREMENTS):
                time.sleep(60 * args.minutes / N_MEASUREMENTS)
                measurements.append(measure_resource_usage(server))
        for future in futures:
            future.result()
        non_info_lines = [line for line in server.log.splitlines() if '"level":"info"' not in line]
    time_labels = [
        f"{args.minutes * (step + 1) / N_MEASUREMENTS:g} min" for step in range(N_MEASUREMENTS)
    ]
    print(f"| {args.backend} | {' | '.join(time_labels)} |\n|---|{'--:|' * N_MEASUREMENTS}")
    for name in measurements[0]:
        cells = [f"{measurement[name]:.0f}" for measurement in measurements]
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nCompleted: {dict(workload.success_counts)}. Failed: {workload.error_counts.total()}.")
    print(f"Log lines above info: {len(non_info_lines)}.")
    for line in [*workload.error_counts, *non_info_lines[:10]]:
        print(line)
    sys.exit(1 if workload.error_counts or non_info_lines else 0)


if __name__ == "__main__":
    main()
