"""Time and memory of the partition ensemble: partitioning, grid search, fitting and prediction."""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from app.core.data.types import Matrix, to_dense
from app.core.estimators.base import TrainingSet
from app.core.estimators.partition.classifier import RedundancyPartitionClassifier
from app.core.estimators.partition.params import PRESETS, PartitionParams
from app.core.estimators.partition.ranking import ExplainedVariance, Ranking
from app.core.estimators.partition.training_rows import TrainingRows
from app.core.numeric.splits import split_folds
from benchmarks.datasets import TIMING_DATASETS, BenchmarkDataset, DenseDataset, load_npz
from benchmarks.profiling import map_synthetic_datasets, print_prediction_table, profile_fit
from benchmarks.reporting import format_shape, print_table
from benchmarks.synthetic import DatasetFactory
from benchmarks.timing import measure_cpu_seconds, measure_thread_speedup

# The row width in benchmarks/serving.py.
N_SERVED_FEATURES = 5966


def fit_ensemble(dataset: BenchmarkDataset[Matrix], **params: Any) -> RedundancyPartitionClassifier:
    ensemble = RedundancyPartitionClassifier(random_state=0, **params)
    return ensemble.fit(dataset.values, dataset.labels)


def print_partition_times(datasets: dict[str, DenseDataset]) -> None:
    singh = datasets["singh"]
    params = PartitionParams(preset="paper").apply_preset()
    prepared = np.asfortranarray(fit_ensemble(singh, preset="paper").prepare(singh.values))
    labels = np.unique(singh.labels, return_inverse=True)[1].astype(np.int32)
    training_rows = TrainingRows.from_training_set(TrainingSet(prepared, labels, np.ones(2), None))

    def partition_features(discretizer: Literal["mdl", "three_state"]) -> None:
        variance = ExplainedVariance.from_rows(training_rows, 1)
        Ranking.from_rows(training_rows, discretizer, variance, params, 1).partition_features(
            training_rows, 20
        )

    rows = [
        [discretizer, 1000 * measure_cpu_seconds(partial(partition_features, discretizer))]
        for discretizer in ("mdl", "three_state")
    ]
    print_table(["discretise and partition singh", "CPU ms"], rows)


def print_grid_search_times(datasets: dict[str, DenseDataset]) -> None:
    """Compare a complete fit with GridSearchCV on precomputed subsets and the same folds."""
    singh = datasets["singh"]
    preset = PRESETS["paper"]
    ensemble = fit_ensemble(singh, preset="paper")
    seconds = measure_cpu_seconds(partial(fit_ensemble, singh, preset="paper"))
    prepared = to_dense(ensemble.prepare(singh.values))
    start_time = time.process_time()
    folds = split_folds(singh.labels, None, preset["inner_folds"], 0)
    for columns in ensemble.partition_.subsets:
        search = GridSearchCV(SVC(), {"C": preset["C"], "gamma": preset["gamma"]}, cv=folds)
        search.fit(prepared[:, columns] / np.sqrt(len(columns)), singh.labels)
    peer_seconds = time.process_time() - start_time
    name = "singh, 20 subsets x 110 pairs x 5 folds"
    row = [name, f"{seconds:.2f}", peer_seconds, f"{peer_seconds / seconds:.0f}x"]
    print_table(["CPU s", "`paper` fit", "GridSearchCV(SVC)", "ratio"], [row])


def print_fit_times(datasets: dict[str, DenseDataset]) -> None:
    rows = []
    for name, dataset in datasets.items():
        default_seconds = measure_cpu_seconds(partial(fit_ensemble, dataset))
        paper_seconds = measure_cpu_seconds(partial(fit_ensemble, dataset, preset="paper"))
        speedup = measure_thread_speedup(partial(fit_ensemble, dataset))
        cells = [f"{default_seconds:.3f}", f"{paper_seconds:.2f}", f"{speedup:.2f}x"]
        rows.append([name, format_shape(dataset.values), *cells])
    print_table(["CPU s", "shape", "default fit", "`paper` fit", "default on two threads"], rows)


def print_prediction_times(datasets: dict[str, DenseDataset]) -> None:
    singh = datasets["singh"]
    served = BenchmarkDataset(
        "singh, 5,966 features", singh.values[:, :N_SERVED_FEATURES], singh.labels
    )
    cases = [
        (dataset.name, fit_ensemble(dataset), dataset.values)
        for dataset in (served, datasets["ORL"], datasets["PCMAC"])
    ]
    cases.insert(1, ("the same, damped", fit_ensemble(served, damp_factors=True), served.values))
    print_prediction_table(cases)


def measure_shape(make_dataset: DatasetFactory) -> list[object]:
    dataset = make_dataset()
    cpu_seconds, matrix_mib, model_mib, peak_mib = profile_fit(fit_ensemble, dataset)
    peak_cell = f"{peak_mib:.0f} ({peak_mib / matrix_mib:.1f}x)"
    return [dataset.name, f"{cpu_seconds:.2f}", matrix_mib, model_mib, peak_cell]


def print_scaling(_datasets: dict[str, DenseDataset]) -> None:
    rows = map_synthetic_datasets(measure_shape)
    print_table(["synthetic", "CPU s", "matrix MiB", "model MiB", "peak MiB"], rows)


BENCHMARK_PARTS = {
    "partition": print_partition_times,
    "search": print_grid_search_times,
    "fits": print_fit_times,
    "prediction": print_prediction_times,
    "shapes": print_scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument(
        "--parts", nargs="+", choices=BENCHMARK_PARTS, default=list(BENCHMARK_PARTS)
    )
    args = parser.parse_args()
    datasets = {name: load_npz(args.data, name) for name in TIMING_DATASETS}
    with threadpool_limits(1):
        # Load the compiled kernels before timing.
        fit_ensemble(datasets["alon"]).predict(datasets["alon"].values)
        for part in args.parts:
            BENCHMARK_PARTS[part](datasets)


if __name__ == "__main__":
    main()
