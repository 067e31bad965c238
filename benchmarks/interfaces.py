"""End-to-end latency of API requests and commands, measured by a client of a running server."""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import httpx
import numpy as np
import orjson
from sqlalchemy import insert, select

from app.core.data.types import Float32Array
from app.models.database import Database
from app.models.orm import ModelRow, generate_id, get_utc_now
from app.web.formatting import format_count
from benchmarks.datasets import load_npz
from benchmarks.http_load import encode_json_rows, encode_json_tensor, encode_labeled_csv
from benchmarks.reporting import print_table
from tests.api_helpers import copy_model, train_over_http, upload_dataset
from tests.harness import ServerProcess

METHODS = ("srf", "rpe", "auto")
BATCH_SIZES = (1, 100, 10_000)


def measure_wall_seconds(
    function: Callable[..., object], *args: object, n_repeats: int = 3, **kwargs: object
) -> float:
    """Return the median wall time of `function(*args, **kwargs)`; a response must be a success."""
    durations = []
    for _ in range(n_repeats):
        start_time = perf_counter()
        result = function(*args, **kwargs)
        durations.append(perf_counter() - start_time)
        if isinstance(result, httpx.Response):
            assert result.is_success, result.text
    return median(durations)


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    if seconds >= 0.01:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds * 1000:.1f} ms"


def make_synthetic_data(
    n_rows: int, n_features: int, n_classes: int
) -> tuple[Float32Array, np.ndarray]:
    """Generate Gaussian noise with class means that differ in the first 50 features."""
    rng = np.random.default_rng(n_rows)
    values = rng.standard_normal((n_rows, n_features), np.float32)
    codes = np.arange(n_rows) % n_classes
    values[:, :50] += rng.normal(0, 0.5, (n_classes, 50))[codes]
    return values, np.char.add("class ", codes.astype(str))


def encode_npz(values: Float32Array, labels: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.savez(file, X=values, y=labels)
    return file.getvalue()


def time_upload_to_serving(server: ServerProcess, data_directory: Path) -> None:
    singh = load_npz(data_directory, "singh")
    content = encode_labeled_csv(singh.values, singh.labels)
    client = server.client

    def upload_train_and_load(method: str, **fields: object) -> httpx.Response:
        model_id = train_over_http(client, upload_dataset(client, content), method, **fields)
        return client.get(f"/v2/models/{model_id}/ready")

    plans: dict[str, dict[str, Any]] = {
        "5 folds": {},
        "5 folds, 5 repeats": {"evaluation": {"repeats": 5}},
        "panel curve": {"evaluation": {"panel_curve": True}},
        "20 permutations": {"evaluation": {"permutations": 20}},
        "`max_features` 20": {"params": {"max_features": 20}},
    }
    rows = []
    for name, plan in plans.items():
        n_repeats = 1 if plan else 5
        durations = [
            measure_wall_seconds(upload_train_and_load, method, n_repeats=n_repeats, **plan)
            for method in METHODS
        ]
        rows.append([name, *map(format_duration, durations)])
    print_table(["Upload to served model, singh as CSV", *METHODS], rows)


def time_large_datasets(server: ServerProcess, data_directory: Path) -> None:
    [langid_path] = (data_directory / "files").glob("langid*train*")
    content_factories = {
        "1,000 x 200,000": lambda: encode_npz(*make_synthetic_data(1000, 200_000, 2)),
        "50,000 x 100": lambda: encode_npz(*make_synthetic_data(50_000, 100, 3)),
        "2,000 x 2,000, 100 classes": lambda: encode_npz(*make_synthetic_data(2000, 2000, 100)),
        "27,000 x 16,840 sparse (langid)": langid_path.read_bytes,
    }

    def time_upload_and_training(content: bytes) -> list[str]:
        start_time = perf_counter()
        dataset_id = upload_dataset(server.client, io.BytesIO(content))
        durations = [perf_counter() - start_time]
        for method in METHODS:
            durations.append(
                measure_wall_seconds(
                    train_over_http, server.client, dataset_id, method, n_repeats=1
                )
            )
        return [format_duration(duration) for duration in durations]

    rows = (
        [name, *time_upload_and_training(make_content())]
        for name, make_content in content_factories.items()
    )
    print_table(["Job with 5 folds", "upload", *METHODS], rows)


def build_prediction_requests(values: Float32Array, model_id: str) -> dict[str, dict[str, Any]]:
    """Map each request format to the keyword arguments of `post_stream`."""
    path = f"/v1/models/{model_id}/predict"
    names = [f"g{index}" for index in range(values.shape[1])]
    rows = orjson.loads(encode_json_rows(values))["rows"]
    records = orjson.dumps({"records": [dict(zip(names, row, strict=True)) for row in rows]})
    reordered = orjson.dumps({"columns": names[::-1], "rows": [row[::-1] for row in rows]})
    tensor = {"name": "input", "shape": values.shape, "datatype": "FP32"}
    header = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": values.nbytes}}]})
    return {
        "JSON rows": {"url": path, "content": encode_json_rows(values)},
        "JSON rows, columns reordered": {"url": path, "content": reordered},
        "JSON records": {"url": path, "content": records},
        "CSV file": {"url": path, "file": encode_labeled_csv(values, np.full(len(values), "x"))},
        "JSON tensor": {
            "url": f"/v2/models/{model_id}/infer",
            "content": encode_json_tensor(values),
        },
        "binary tensor": {
            "url": f"/v2/models/{model_id}/infer",
            "content": header.encode() + values.tobytes(),
            "headers": {"Inference-Header-Content-Length": str(len(header))},
        },
    }


def post_stream(
    client: httpx.Client,
    url: str,
    content: bytes = b"",
    file: bytes = b"",
    headers: dict[str, str] | None = None,
) -> httpx.Response:
    """POST the body as a stream; with bytes, httpx copies the remainder on each partial write."""
    if file:
        return client.post(url, files={"file": io.BytesIO(file)}, headers=headers)
    return client.post(url, content=io.BytesIO(content), headers=headers)


def time_predictions(server: ServerProcess, _data_directory: Path) -> None:
    values, labels = make_synthetic_data(max(BATCH_SIZES), 2000, 3)
    dataset_id = upload_dataset(server.client, encode_labeled_csv(values[:150], labels[:150]))
    model_id = train_over_http(server.client, dataset_id, "auto")
    durations: dict[str, list[str]] = {}
    for batch_size in BATCH_SIZES:
        n_repeats = 3 if batch_size > 100 else 21
        for name, request in build_prediction_requests(values[:batch_size], model_id).items():
            duration = measure_wall_seconds(
                post_stream, server.client, n_repeats=n_repeats, **request
            )
            durations.setdefault(name, []).append(format_duration(duration))
    header = [
        "Predict, `auto`, 2,000 features",
        *(format_count(batch_size, "row") for batch_size in BATCH_SIZES),
    ]
    print_table(header, ([name, *row] for name, row in durations.items()))


def time_model_queries(server: ServerProcess, _data_directory: Path) -> None:
    client = server.client
    dataset_id = upload_dataset(client, encode_npz(*make_synthetic_data(100, 200_000, 2)))
    model_id = train_over_http(client, dataset_id, "auto")
    path = f"/v1/models/{model_id}"
    unloaded_model_ids = iter([copy_model(client, model_id) for _ in range(3)])
    durations = {
        "load the model": measure_wall_seconds(
            lambda: client.get(f"/v2/models/{next(unloaded_model_ids)}/ready")
        ),
        "metrics": measure_wall_seconds(client.get, f"{path}/metrics"),
        "features, a page": measure_wall_seconds(client.get, f"{path}/features?offset=150000"),
        "features, all as CSV": measure_wall_seconds(
            client.get, f"{path}/features", headers={"Accept": "text/csv"}
        ),
        "report": measure_wall_seconds(client.get, f"{path}/report"),
        "export and import": measure_wall_seconds(copy_model, client, model_id),
    }
    insert_model_copies(server, model_id, 10_000)
    durations["list, 10,000 models, first page"] = measure_wall_seconds(client.get, "/v1/models")
    durations["list, last page of a filter"] = measure_wall_seconds(
        client.get, "/v1/models?method=auto&offset=9950"
    )
    rows = [[name, format_duration(duration)] for name, duration in durations.items()]
    print_table(["`auto`, 100 x 200,000", "time"], rows)


def insert_model_copies(server: ServerProcess, model_id: str, n_copies: int) -> None:
    """Insert `n_copies` of the model's row without its artifact, which list requests never read."""
    url = f"sqlite:///{server.directory}/widefold.db"
    with closing(Database(url)) as database, database.write() as session:
        row = session.execute(select(ModelRow.__table__).filter_by(id=model_id)).one()._asdict()
        copies = [
            row | {"id": generate_id("mdl"), "job_id": None, "created_at": get_utc_now()}
            for _ in range(n_copies)
        ]
        session.execute(insert(ModelRow), copies)


def time_commands(server: ServerProcess, data_directory: Path) -> None:
    singh = load_npz(data_directory, "singh")
    (server.directory / "singh.csv").write_bytes(encode_labeled_csv(singh.values, singh.labels))
    executable = Path(sys.executable).with_name("widefold")
    env = server.env | {"WIDEFOLD_URL": server.url}
    commands = [
        "--help",
        "train singh.csv --method srf --alias singh",
        "predict singh singh.csv",
        "features singh",
        "report singh",
    ]

    def run_command(command: str) -> None:
        argv = [str(executable), *command.split()]
        subprocess.run(argv, check=True, capture_output=True, cwd=server.directory, env=env)

    rows = (
        [f"`widefold {command}`", format_duration(measure_wall_seconds(run_command, command))]
        for command in commands
    )
    print_table(["Command", "time"], rows)


def time_startup(_server: ServerProcess, _data_directory: Path) -> None:
    content = encode_labeled_csv(*make_synthetic_data(60, 1000, 2))
    rows = []
    with tempfile.TemporaryDirectory() as cache_directory:
        for cache_state in ("cold", "warm"):
            start_time = perf_counter()
            with ServerProcess(env={"NUMBA_CACHE_DIR": cache_directory}) as server:
                ready_seconds = perf_counter() - start_time
                train_over_http(server.client, upload_dataset(server.client, content), "auto")
                trained_seconds = perf_counter() - start_time
            rows.append(
                [cache_state, format_duration(ready_seconds), format_duration(trained_seconds)]
            )
    print_table(["Kernel cache", "ready to predict", "first model trained"], rows)


BENCHMARK_PARTS: dict[str, Callable[[ServerProcess, Path], None]] = {
    "trips": time_upload_to_serving,
    "predictions": time_predictions,
    "reading": time_model_queries,
    "commands": time_commands,
    "start": time_startup,
    "shapes": time_large_datasets,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument(
        "--parts", nargs="+", choices=BENCHMARK_PARTS, default=list(BENCHMARK_PARTS)
    )
    args = parser.parse_args()
    with ServerProcess() as server:
        train_over_http(
            server.client, upload_dataset(server.client), "auto"
        )  # warm up the server before timing
        for part in args.parts:
            BENCHMARK_PARTS[part](server, args.data)


if __name__ == "__main__":
    main()
