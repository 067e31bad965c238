"""HTTP prediction speed, compared with MLServer, BentoML and FastAPI. Requires wrk."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from app.core.data.types import Float32Array
from benchmarks.datasets import load_npz
from benchmarks.http_load import (
    LoadTestResult,
    encode_json_rows,
    encode_json_tensor,
    encode_labeled_csv,
    run_load_test,
)
from benchmarks.reporting import print_table
from tests.api_helpers import parse_response, train_over_http, upload_dataset
from tests.harness import ServerProcess, reserve_port, wait_until

N_FEATURES = 5966
API_KEY = "benchmark-key"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {API_KEY}"}
PEER_MODELS = ("linear", "forest")


class ServingMeasurement(NamedTuple):
    latency_ms: float  # one row, one connection
    requests_per_second: float  # one row, 16 connections
    batch_latency_ms: float  # 100 rows, one connection


@dataclass
class BenchmarkEndpoint:
    name: str
    url: str
    encode_body: Callable[[Float32Array], bytes] = encode_json_rows
    measurements: list[ServingMeasurement] = field(default_factory=list)

    def run_load(
        self, values: Float32Array, n_connections: int = 1, duration_seconds: int = 2
    ) -> LoadTestResult:
        return run_load_test(
            self.url, self.encode_body(values), HEADERS, n_connections, duration_seconds
        )

    def wait_until_ready(self, values: Float32Array) -> None:
        with httpx.Client(headers=HEADERS, trust_env=False, timeout=60) as client:

            def try_request() -> httpx.Response | None:
                with suppress(httpx.TransportError):
                    response = client.post(self.url, content=self.encode_body(values))
                    return None if response.status_code in (400, 404, 503) else response
                return None

            wait_until(try_request, 120, interval=0.5).raise_for_status()

    def run_round(self, values: Float32Array) -> None:
        latency_ms = self.run_load(values[:1]).p50_ms
        requests_per_second = self.run_load(values[:1], n_connections=16).requests_per_second
        self.wait_until_ready(values[:1])  # returns after the queued requests have completed
        batch_latency_ms = self.run_load(values[:100]).p50_ms
        self.measurements.append(
            ServingMeasurement(latency_ms, requests_per_second, batch_latency_ms)
        )

    def compute_medians(self) -> ServingMeasurement:
        return ServingMeasurement(
            *(median(column) for column in zip(*self.measurements, strict=True))
        )


@contextmanager
def run_peer_server(interpreter: Path, command: list[str], directory: Path) -> Iterator[None]:
    """Fit the peer models and run `command`, both in the environment of `interpreter`."""
    shutil.copytree(Path(__file__).parent / "servers", directory, dirs_exist_ok=True)
    subprocess.run([interpreter, "fit_models.py"], cwd=directory, check=True)
    env = os.environ | {"OMP_NUM_THREADS": "1", "BENTOML_DO_NOT_TRACK": "true"}
    with (directory / "log").open("ab") as log_file:
        argv = [str(interpreter.with_name(command[0])), *command[1:]]
        process = psutil.Popen(argv, cwd=directory, env=env, stdout=log_file, stderr=log_file)
    try:
        yield
    finally:
        # BentoML's worker leaves its parent's process group.
        for server_process in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                server_process.kill()
        process.wait()


def start_fastapi(stack: ExitStack, interpreter: Path, directory: Path) -> list[BenchmarkEndpoint]:
    port = reserve_port()
    command = ["uvicorn", "fastapi_app:app", f"--port={port}", "--no-access-log"]
    stack.enter_context(run_peer_server(interpreter, command, directory))
    url = f"http://127.0.0.1:{port}"
    return [
        *(BenchmarkEndpoint(f"FastAPI, {name}", f"{url}/{name}") for name in PEER_MODELS),
        BenchmarkEndpoint("lower bound: parse only", f"{url}/parse"),
        BenchmarkEndpoint("lower bound: empty endpoint", f"{url}/empty", lambda _: b""),
    ]


def start_mlserver(stack: ExitStack, interpreter: Path, directory: Path) -> list[BenchmarkEndpoint]:
    port = reserve_port()
    network_settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": reserve_port()}
    performance_settings = {
        "parallel_workers": 0,
        "debug": False,
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    (directory / "settings.json").write_text(json.dumps(network_settings | performance_settings))
    for name in PEER_MODELS:
        (directory / name).mkdir()
        settings = {
            "name": name,
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": str(directory / f"{name}.joblib")},
        }
        (directory / name / "model-settings.json").write_text(json.dumps(settings))
    stack.enter_context(run_peer_server(interpreter, ["mlserver", "start", "."], directory))
    url = f"http://127.0.0.1:{port}/v2/models"
    return [
        BenchmarkEndpoint(f"MLServer, {name}", f"{url}/{name}/infer", encode_json_tensor)
        for name in PEER_MODELS
    ]


def start_bentoml(stack: ExitStack, interpreter: Path, directory: Path) -> list[BenchmarkEndpoint]:
    port = reserve_port()
    command = [
        "bentoml",
        "serve",
        "bentoml_service:PeerModelService",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    stack.enter_context(run_peer_server(interpreter, command, directory))
    url = f"http://127.0.0.1:{port}"
    return [BenchmarkEndpoint(f"BentoML, {name}", f"{url}/predict_{name}") for name in PEER_MODELS]


def deploy_widefold_models(server: ServerProcess, dataset_id: str) -> list[BenchmarkEndpoint]:
    model_ids = {
        method: train_over_http(server.client, dataset_id, method)
        for method in ("srf", "rpe", "auto")
    }
    endpoints = [
        BenchmarkEndpoint(f"widefold, `{method}`", f"{server.url}/v1/models/{model_id}/predict")
        for method, model_id in model_ids.items()
    ]
    url = f"{server.url}/v2/models/{model_ids['srf']}/infer"
    return [*endpoints, BenchmarkEndpoint("widefold, `srf`, JSON tensor", url, encode_json_tensor)]


def print_comparison(endpoints: list[BenchmarkEndpoint]) -> None:
    linear_peers = [
        endpoint.compute_medians() for endpoint in endpoints if endpoint.name.endswith("linear")
    ]
    peer_latencies, peer_throughputs, peer_batch_latencies = zip(*linear_peers, strict=True)
    rows = []
    for endpoint in endpoints:
        latency_ms, throughput, batch_latency_ms = endpoint.compute_medians()
        speedups = (
            min(peer_latencies) / latency_ms,
            throughput / max(peer_throughputs),
            min(peer_batch_latencies) / batch_latency_ms,
        )
        speedup_cell = " / ".join(f"{speedup:.2f}" for speedup in speedups)
        rows.append(
            [
                endpoint.name,
                f"{latency_ms:.2f}",
                f"{throughput:,.0f}",
                batch_latency_ms,
                speedup_cell,
            ]
        )
    header = ["One row, ms", "Requests/s", "100 rows, ms", "Speedup over the fastest linear peer"]
    print_table(["Server and model", *header], rows)


def print_tail_latency(
    server: ServerProcess, dataset_id: str, endpoint: BenchmarkEndpoint, row: Float32Array
) -> None:
    idle_p99_ms = endpoint.run_load(row, duration_seconds=5).p99_ms
    request = {"dataset_id": dataset_id, "evaluation": {"permutations": 1000}}
    job = parse_response(server.client.post("/v1/jobs", json=request), 202)
    path = f"/v1/jobs/{job['id']}"
    wait_until(lambda: parse_response(server.client.get(path))["status"] == "running")
    training_p99_ms = endpoint.run_load(row, duration_seconds=5).p99_ms
    assert parse_response(server.client.post(f"{path}/cancel"))["status"] == "cancelled"
    rss_mib = psutil.Process(server.pid).memory_info().rss / 2**20
    print(f"p99 is {idle_p99_ms:.2f} ms idle and {training_p99_ms:.2f} ms while a job trains.")
    print(f"RSS is {rss_mib:.0f} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--mlserver", type=Path, help="Python interpreter with MLServer installed")
    parser.add_argument("--bentoml", type=Path, help="Python interpreter with BentoML installed")
    parser.add_argument("--rounds", type=int, default=3, help="measurements per endpoint")
    args = parser.parse_args()
    singh = load_npz(args.data, "singh")
    values = np.ascontiguousarray(np.arcsinh(singh.values[:, :N_FEATURES]))
    peer_interpreters = {
        start_fastapi: Path(sys.executable),
        start_mlserver: args.mlserver,
        start_bentoml: args.bentoml,
    }
    with ExitStack() as stack:
        server = stack.enter_context(ServerProcess(api_keys=API_KEY))
        dataset_id = upload_dataset(server.client, encode_labeled_csv(values, singh.labels))
        endpoints = deploy_widefold_models(server, dataset_id)
        for start_peer, interpreter in peer_interpreters.items():
            if interpreter:
                directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                np.savez(directory / "training.npz", X=values, y=singh.labels)
                endpoints += start_peer(stack, interpreter.absolute(), directory)
        for endpoint in endpoints:
            endpoint.wait_until_ready(values[:1])
        # Interleave the endpoints, so that changes in machine load affect all of them.
        for _ in range(args.rounds):
            for endpoint in endpoints:
                endpoint.run_round(values)
        print_comparison(endpoints)
        print_tail_latency(server, dataset_id, endpoints[0], values[:1])


if __name__ == "__main__":
    main()
