"""Forest training time against other libraries, its speedup on two threads, and prediction time.

`--parts shapes variants` adds memory use and scaling on large data, and the time of each option.
"""

import argparse
import hashlib
import shutil
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

from app.core.data.types import Matrix
from app.core.estimators.forest.classifier import StratifiedRandomForestClassifier
from app.core.numeric.parallel import map_in_threads
from benchmarks.datasets import TIMING_DATASETS, BenchmarkDataset, DenseDataset, load_npz
from benchmarks.profiling import (
    FitProfile,
    map_synthetic_datasets,
    print_prediction_table,
    profile_fit,
)
from benchmarks.reporting import format_shape, print_table
from benchmarks.synthetic import DatasetFactory
from benchmarks.timing import (
    MAX_RUNS,
    TIME_BUDGET_SECONDS,
    measure_cpu_seconds,
    measure_thread_speedup,
)

N_TREES = 500
VARIANT_PARAMS: tuple[dict[str, object], ...] = (
    {},
    {"preset": "paper"},
    {"preset": "paper", "subspace": "50L"},
    {"measure": "lda"},
    {"measure": "chi2"},
    {"threshold": "c_s2"},
    {"strata": "strong_only"},
    {"strata": "recomputed"},
    {"sampling": "uniform"},
    {"sampling": "weighted", "split": "axis"},
    {"multiclass": "leading"},
    {"class_weight": "balanced", "log_transform": True},
)
# Arguments: values file, labels file, tree count, maximum runs, time budget in seconds.
RANGER_SCRIPT = """
arguments <- commandArgs(TRUE)
labels <- factor(readLines(arguments[2]))
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), length(labels))
colnames(values) <- seq_len(ncol(values))
invisible(loadNamespace("ranger"))
seconds <- c()
while (length(seconds) < as.numeric(arguments[4]) && sum(seconds) < as.numeric(arguments[5])) {
  timing <- system.time(ranger::ranger(x = values, y = labels, num.trees = as.numeric(arguments[3]),
                                       num.threads = 1, oob.error = FALSE, verbose = FALSE))
  seconds <- c(seconds, timing[[1]] + timing[[2]])
}
cat(median(seconds))
"""


class ShapeMeasurement(NamedTuple):
    dataset_name: str
    profile: FitProfile
    thread_speedup: float
    scikit_learn_seconds: float


def fit_forest(
    dataset: BenchmarkDataset[Matrix], **params: Any
) -> StratifiedRandomForestClassifier:
    forest = StratifiedRandomForestClassifier(random_state=0, **params)
    return forest.fit(dataset.values, dataset.labels)


def time_widefold(dataset: BenchmarkDataset[Matrix], **params: object) -> float:
    return measure_cpu_seconds(partial(fit_forest, dataset, **params))


def time_scikit_learn(dataset: BenchmarkDataset[Matrix], n_trees: int = N_TREES) -> float:
    forest = RandomForestClassifier(n_trees, random_state=0)
    values = dataset.values
    if isinstance(values, np.ndarray) and np.count_nonzero(values) < 0.05 * values.size:
        # scikit-learn fits low-density data, such as term counts, faster in CSC format.
        return measure_cpu_seconds(partial(forest.fit, sparse.csc_array(values), dataset.labels))
    return measure_cpu_seconds(partial(forest.fit, values, dataset.labels))


def time_ranger(dataset: DenseDataset) -> float:
    with tempfile.TemporaryDirectory() as directory:
        script_path = Path(directory, "fit.R")
        values_path = Path(directory, "values")
        labels_path = Path(directory, "labels")
        script_path.write_text(RANGER_SCRIPT)
        dataset.values.T.astype(np.float64).tofile(values_path)
        labels_path.write_text("".join(f"{label}\n" for label in dataset.labels))
        arguments = [script_path, values_path, labels_path, N_TREES, MAX_RUNS, TIME_BUDGET_SECONDS]
        return float(subprocess.check_output(["Rscript", *map(str, arguments)]))


def time_ydf(dataset: DenseDataset) -> float:
    import ydf

    ydf.verbose(0)
    learner = ydf.RandomForestLearner(
        "label", num_trees=N_TREES, num_threads=1, compute_oob_performances=False
    )
    table = {"values": dataset.values, "label": dataset.labels}
    return measure_cpu_seconds(partial(learner.train, table))


def print_peer_comparison(datasets: list[DenseDataset]) -> None:
    if not shutil.which("Rscript"):
        raise SystemExit("Rscript is not on PATH. Install R with ranger (r-ranger on conda-forge).")
    rows = []
    speedups = []
    for dataset in datasets:
        seconds = time_widefold(dataset)
        peer_times = [time_scikit_learn(dataset), time_ranger(dataset), time_ydf(dataset)]
        peer_speedups = [peer_seconds / seconds for peer_seconds in peer_times]
        min_speedup = min(peer_speedups)
        speedups.append([*peer_speedups, min_speedup])
        cells = [
            f"{peer_seconds:.2f} ({peer_seconds / seconds:.0f}x)" for peer_seconds in peer_times
        ]
        shape = format_shape(dataset.values)
        rows.append([dataset.name, shape, f"{seconds:.4f}", *cells, f"{min_speedup:.0f}x"])
    means = (f"{statistics.geometric_mean(column):.0f}x" for column in zip(*speedups, strict=True))
    rows.append(["**geometric mean**", "", "", *means])
    header = ["CPU s, one thread", "shape", "srf", "scikit-learn", "ranger", "YDF", "fastest peer"]
    print_table(header, rows)


def run_independent_tasks(n_jobs: int) -> None:
    """Run two CPU-bound tasks with no shared state, as the machine's upper bound on speedup."""
    map_in_threads(lambda _: hashlib.pbkdf2_hmac("sha512", b"", b"", 50_000), range(2), n_jobs)


def print_thread_speedups(datasets: list[DenseDataset]) -> None:
    speedups = {
        dataset.name: measure_thread_speedup(partial(fit_forest, dataset)) for dataset in datasets
    }
    speedups["**geometric mean**"] = statistics.geometric_mean(speedups.values())
    speedups["for comparison: hashing"] = measure_thread_speedup(run_independent_tasks)
    rows = [[name, f"{speedup:.2f}x"] for name, speedup in speedups.items()]
    print_table(["", "speedup on two threads"], rows)


def measure_shape(make_dataset: DatasetFactory) -> ShapeMeasurement:
    dataset = make_dataset()
    profile = profile_fit(fit_forest, dataset)
    # The first fit includes page faults on newly allocated memory, so short fits are timed again.
    if profile.cpu_seconds < 5:
        profile = profile._replace(cpu_seconds=time_widefold(dataset))
    thread_speedup = measure_thread_speedup(partial(fit_forest, dataset))
    scikit_learn_seconds = time_scikit_learn(dataset, n_trees=5) * N_TREES / 5
    return ShapeMeasurement(dataset.name, profile, thread_speedup, scikit_learn_seconds)


def print_scaling(_datasets: list[DenseDataset]) -> None:
    measurements = map_synthetic_datasets(measure_shape)
    rows = [
        [
            name,
            f"{profile.cpu_seconds:.3f}",
            f"{thread_speedup:.2f}x",
            f"{peer_seconds:.1f} ({peer_seconds / profile.cpu_seconds:.0f}x)",
            profile.matrix_mib,
            profile.model_mib,
            f"{profile.peak_mib / profile.matrix_mib:.1f}x",
        ]
        for name, profile, thread_speedup, peer_seconds in measurements
    ]
    time_header = ["srf CPU s", "speedup on two threads", "scikit-learn CPU s, from 5 trees"]
    print_table(["synthetic", *time_header, "matrix MiB", "model MiB", "peak / matrix"], rows)

    ratio_rows = []
    for small, large in zip(measurements[:6:2], measurements[1:6:2], strict=True):
        ratio = large.profile.cpu_seconds / small.profile.cpu_seconds
        ratio_rows.append([small.dataset_name, large.dataset_name, f"{ratio:.1f}x"])
    print_table(["from", "to", "time"], ratio_rows)


def print_variant_times(datasets: list[DenseDataset]) -> None:
    datasets = [dataset for dataset in datasets if dataset.name in {"singh", "warpPIE10P", "PCMAC"}]
    rows = []
    for params in VARIANT_PARAMS:
        name = "default"
        if params:
            name = ", ".join(f"`{key}={value}`" for key, value in params.items())
        n_trees = N_TREES
        if params.get("strata") == "recomputed":
            n_trees = 10
            name += f", from {n_trees} trees"
        row = [name]
        for dataset in datasets:
            seconds = time_widefold(dataset, n_estimators=n_trees, **params) * N_TREES / n_trees
            row.append(f"{seconds:.3f}")
        rows.append(row)
    print_table(["CPU s", *(dataset.name for dataset in datasets)], rows)


def print_prediction_times(datasets: list[DenseDataset]) -> None:
    print_prediction_table(
        (dataset.name, fit_forest(dataset), dataset.values) for dataset in datasets
    )


BENCHMARK_PARTS = {
    "peers": print_peer_comparison,
    "threads": print_thread_speedups,
    "shapes": print_scaling,
    "variants": print_variant_times,
    "prediction": print_prediction_times,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument(
        "--parts", nargs="+", choices=BENCHMARK_PARTS, default=["peers", "threads", "prediction"]
    )
    args = parser.parse_args()
    datasets = [load_npz(args.data, name) for name in TIMING_DATASETS]
    with threadpool_limits(1):
        # Load the compiled kernels before timing.
        for dataset in datasets:
            fit_forest(dataset, n_estimators=1).predict(dataset.values[:1])
        for part in args.parts:
            BENCHMARK_PARTS[part](datasets)


if __name__ == "__main__":
    main()
