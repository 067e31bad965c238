"""Request bodies for the HTTP benchmarks, and load generation on loopback with wrk."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from app.core.data.types import Float32Array

WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
done = function(summary, latency)
  local errors = summary.errors.status + summary.errors.read + summary.errors.timeout
  print(string.format("[%f, %f, %f, %d]", latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3, summary.requests / summary.duration * 1e6, errors))
end
"""


@dataclass(frozen=True)
class LoadTestResult:
    p50_ms: float
    p99_ms: float
    requests_per_second: float


def encode_json_rows(values: Float32Array) -> bytes:
    return orjson.dumps({"rows": values}, option=orjson.OPT_SERIALIZE_NUMPY)


def encode_json_tensor(values: Float32Array) -> bytes:
    tensor = {"name": "input", "shape": values.shape, "datatype": "FP32", "data": values.ravel()}
    return orjson.dumps({"inputs": [tensor]}, option=orjson.OPT_SERIALIZE_NUMPY)


def encode_labeled_csv(values: Float32Array, labels: np.ndarray) -> bytes:
    lines = [",".join(["label", *(f"g{index}" for index in range(values.shape[1]))]).encode()]
    for label, row in zip(labels, values, strict=True):
        cells = orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        lines.append(f"{label},".encode() + cells)
    return b"\n".join(lines)


def run_load_test(
    url: str, body: bytes, headers: dict[str, str], n_connections: int, duration_seconds: int
) -> LoadTestResult:
    """POST `body` to `url` repeatedly; raise RuntimeError if any request fails."""
    options = [
        "-t1",
        f"-c{n_connections}",
        f"-d{duration_seconds}s",
        "--timeout=30s",
        "--script=post.lua",
    ]
    options += [f"--header={name}: {value}" for name, value in headers.items()]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "body").write_bytes(body)
        Path(directory, "post.lua").write_text(WRK_SCRIPT)
        output = subprocess.check_output(["wrk", *options, url], cwd=directory, text=True)
    p50_ms, p99_ms, requests_per_second, error_count = json.loads(output.splitlines()[-1])
    if error_count:
        raise RuntimeError(f"{error_count} requests to {url} failed or timed out.")
    return LoadTestResult(p50_ms, p99_ms, requests_per_second)
