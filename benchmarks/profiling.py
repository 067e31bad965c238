"""Fit and prediction measurements shared by the estimator benchmarks."""

import gc
import multiprocessing
import pickle
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from app.core.data.types import Float32Array, Matrix
from app.core.estimators.base import WideClassifier
from benchmarks.datasets import BenchmarkDataset
from benchmarks.reporting import print_table
from benchmarks.synthetic import DATASET_FACTORIES, DatasetFactory
from benchmarks.timing import measure_cpu_seconds

BATCH_SIZES = (1, 100, 10_000)

ResultT = TypeVar("ResultT")


class FitProfile(NamedTuple):
    cpu_seconds: float
    matrix_mib: float
    model_mib: float
    peak_mib: float  # includes the input matrix and excludes the model


def profile_fit(
    fit_model: Callable[[BenchmarkDataset[Matrix]], object], dataset: BenchmarkDataset[Matrix]
) -> FitProfile:
    """Measure one call of `fit_model`. Call it in a new process, for an accurate memory peak."""
    threadpool_limits(1)
    values = dataset.values
    fit_model(BenchmarkDataset("warm-up", values[:40, :40], np.arange(40) % 2))
    matrix_bytes = values.nbytes if isinstance(values, np.ndarray) else values.nnz * 8
    matrix_mib = matrix_bytes / 2**20
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak resident set size
    baseline_mib = _read_memory_mib("VmRSS")
    start_time = time.process_time()
    model = fit_model(dataset)
    cpu_seconds = time.process_time() - start_time
    increase_mib = _read_memory_mib("VmHWM") - baseline_mib
    model_mib = len(pickle.dumps(model)) / 2**20
    return FitProfile(cpu_seconds, matrix_mib, model_mib, matrix_mib + increase_mib - model_mib)


def _read_memory_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def map_synthetic_datasets(function: Callable[[DatasetFactory], ResultT]) -> list[ResultT]:
    """Call `function` on each of `DATASET_FACTORIES`, sequentially and in a new process each."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return list(pool.map(function, DATASET_FACTORIES))


def print_prediction_table(cases: Iterable[tuple[str, WideClassifier, Float32Array]]) -> None:
    """Print the prediction time at each of `BATCH_SIZES` for (name, classifier, values) cases."""
    rows = []
    for name, classifier, values in cases:
        row = [name]
        for batch_size in BATCH_SIZES:
            batch = values[np.arange(batch_size) % len(values)]
            row.append(f"{1000 * _time_prediction(classifier, batch):.3f}")
        rows.append(row)
    print_table(["transform and vote, CPU ms", "1 row", "100 rows", "10,000 rows"], rows)


def _time_prediction(classifier: WideClassifier, batch: Float32Array) -> float:
    n_calls = 1 + 100 // len(batch)

    def predict_repeatedly() -> None:
        for _ in range(n_calls):
            classifier.preprocessor_.predict_in_batches(classifier.predictor_.predict_votes, batch)

    return measure_cpu_seconds(predict_repeatedly) / n_calls
