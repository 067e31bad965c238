"""The experiments of Ye et al. (2013), compared with the published results."""

import argparse
import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.model_selection import GridSearchCV, ShuffleSplit, StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from app.core.data.types import Float32Array
from app.core.estimators.forest.classifier import StratifiedRandomForestClassifier
from app.core.estimators.forest.strength import (
    NO_VOTE,
    StrengthEstimate,
    compute_strength_and_correlation,
)
from app.core.numeric.splits import split_folds
from benchmarks.datasets import UCI_DATASETS, DenseDataset, load_npz, load_uci, pad_with_noise
from benchmarks.reporting import print_table

PAPER_DATASETS = ("alon", "shipp", "pomeroy", "singh")
N_REPEATS = 2
N_TRIALS = 5
VARIANT_PARAMS: dict[str, dict[str, Any]] = {
    "SRF": {},
    "SRF, chi2": {"measure": "chi2"},
    "SRF, c/s2 cut": {"threshold": "c_s2"},
    "SRF, strong only": {"strata": "strong_only"},
    "SRF, re-computed": {"strata": "recomputed"},
    "oblique-RF": {"sampling": "uniform"},
    "enriched-RF": {"sampling": "weighted", "split": "axis"},
    "enriched-RF, chi2": {"sampling": "weighted", "split": "axis", "measure": "chi2"},
}
# Published test error in percent. Each string has one semicolon-separated row per dataset in
# PAPER_DATASETS, and each row has one value per setting.
TABLE_3_ERRORS = {
    "RF": "22.6 19.9 19.1 18.8 19.2; 8.9 8.1 8 8.3 7.9; 42 40.1 38.9 38.8 40.8; 10.4 8.8 8.1 8.2 8",
    "ERT": "24.4 23.2 21.2 22.6 18.6; 11.8 12.3 12 11.8 8.1; 42.4 40.9 39.9 40.8 41.5;"
    "14.2 10.6 9.5 9.6 8.7",
    "SRF": "13.1 12.8 12.5 12.8 11.8; .6 .5 .5 .5 .5; 21.9 22.4 21.8 21 20.5; 3.5 2.8 2.9 2.4 2.5",
}
TABLE_4_ERRORS = {
    "RF": "19.2 19.2 18 18.8 18.2; 6.9 6.5 6.9 6.4 6.3; 40.8 39.6 39.9 39.7 39.8;8 7.6 7.6 7.8 7.7",
    "ERT": "18.6 22 22.8 21.2 22; 8.1 10.8 10.5 10.9 11; 41.5 38.5 38.7 39.1 38.9;"
    "8.7 8.2 9.3 8.3 8.7",
    "SRF": "11.8 12.5 12.2 12.6 12.6; .5 .5 .5 .5 .5; 20.5 21.3 20.6 20.9 20.5;2.5 2.2 2.6 2.6 2.7",
}
TABLE_5_ERRORS = {
    "RF": "20.8 20.6 17.7 17.7 17.7; 12.8 12.8 5.3 7.8 7.9; 44.4 39.7 36.2 39.8 44.7;"
    "12.7 7.9 6.9 5.9 6.9",
    "enriched-RF, chi2": "19.2 17.7 21.2 21.2 21.2; 7.8 7.8 10.4 10.4 10.4;"
    "39.7 34.8 34.7 38.7 38.7; 7.9 6.9 8.9 7.9 7.9",
    "enriched-RF": "17.7 17.7 17.7 16.2 17.7; 6 6 6.7 6.7 6.7; 39.7 34.8 34.8 38.2 43;"
    "5.9 6.9 8.9 7.9 7.9",
    "oblique-RF": "17.7 11.5 12.9 14.5 16; 6.9 2.9 2.9 6.7 7.9; 37.4 32.5 34.8 36.5 38.2;"
    "9.9 4.9 3.9 3.9 5.9",
    "SRF, chi2": "17.6 11.9 12.9 12.9 16; 6.5 1.3 2.6 2.6 1.3; 36.7 31.8 31.7 36.5 38.2;"
    "7.4 4.4 2.7 3.9 5.9",
    "SRF": "16.8 11.3 11.3 12.9 13.6; 5.3 2.6 1.3 2.6 1.3; 30 26.8 20.6 38.2 38.2;"
    "6.2 2.5 2.5 3.9 5.9",
}
TABLE_9_ERRORS = {
    "SRF, strong only": "12.9; 2.6; 34.9; 3.9",
    "SRF": "11.3; 1.3; 31.7; 2.7",
    "SRF, re-computed": "11; 1.3; 31; 2.5",
}
PUBLISHED_ORL_ACCURACY = {
    "SRF": "94.0 to 94.5",
    "default": "",
    "RF": "91.5 to 93.5",
    "ERT": "92.0 to 93.0",
    "SVM": "93.0 to 93.5",
    "NN": "89.5 to 90.0",
}


def make_classifier(
    method: str, n_trees: int, subspace_size: int, n_min: int = 1, seed: int = 0
) -> BaseEstimator:
    """Create the paper's classifier named `method`, or widefold's default forest."""
    if method == "SVM":
        return GridSearchCV(SVC(kernel="linear"), {"C": 2.0 ** np.arange(-5, 16, 4)})
    if method == "NN":
        return KNeighborsClassifier(1, metric="cosine")
    if method in {"RF", "ERT"}:
        forest_class = RandomForestClassifier if method == "RF" else ExtraTreesClassifier
        params = {
            "max_features": subspace_size,
            "min_samples_split": max(n_min, 2),
            "bootstrap": True,
        }
        return forest_class(n_trees, random_state=seed, **params)
    make_forest = partial(StratifiedRandomForestClassifier, n_estimators=n_trees, random_state=seed)
    if method == "default":
        return make_forest()
    return make_forest("paper", subspace=subspace_size, n_min=n_min, **VARIANT_PARAMS[method])


def compute_log_subspace_size(n_features: int) -> int:
    """Return the paper's subspace size L."""
    return math.ceil(math.log2(n_features) + 1)


def compute_error_percent(make_model: Callable[..., BaseEstimator], dataset: DenseDataset) -> float:
    values = dataset.values
    labels = dataset.labels
    misclassified = []
    for seed in range(N_REPEATS):
        for train, test in split_folds(labels, None, 5, seed):
            model = make_model(seed=seed).fit(values[train], labels[train])
            misclassified.extend(model.predict(values[test]) != labels[test])
    return 100 * float(np.mean(misclassified))


def print_gene_table(
    data_directory: Path,
    published_errors: dict[str, str],
    make_settings: Callable[[int], dict[str, tuple[int, ...]]],
) -> None:
    """Print measured and published errors for each dataset, method and setting.

    `make_settings(n_features)` maps each column title to (n_trees, subspace_size[, n_min]).
    """
    rows = []
    error_pairs: dict[str, list[list[tuple[float, float]]]] = {
        method: [] for method in published_errors
    }
    for index, name in enumerate(PAPER_DATASETS):
        dataset = load_npz(data_directory, name)
        settings = make_settings(dataset.values.shape[1])
        for method, error_table in published_errors.items():
            measured = [
                compute_error_percent(partial(make_classifier, method, *setting), dataset)
                for setting in settings.values()
            ]
            published = map(float, error_table.split(";")[index].split())
            pairs = list(zip(measured, published, strict=True))
            error_pairs[method].append(pairs)
            rows.append([name, method, *format_error_pairs(pairs)])
    for method, method_pairs in error_pairs.items():
        rows.append(["**mean**", method, *format_error_pairs(np.mean(method_pairs, axis=0))])
    print_table(["error %, ours (published)", "method", *settings], rows)


def format_error_pairs(pairs: Iterable[tuple[float, float]]) -> list[str]:
    return [f"{measured:.1f} ({published:.1f})" for measured, published in pairs]


def print_table_3(args: argparse.Namespace) -> None:
    def make_settings(n_features: int) -> dict[str, tuple[int, ...]]:
        subspace_size = 50 * compute_log_subspace_size(n_features)
        return {f"{n_trees} trees": (n_trees, subspace_size) for n_trees in (20, 50, 80, 100, 200)}

    print_gene_table(args.data, TABLE_3_ERRORS, make_settings)


def print_table_4(args: argparse.Namespace) -> None:
    def make_settings(n_features: int) -> dict[str, tuple[int, ...]]:
        subspace_size = 50 * compute_log_subspace_size(n_features)
        return {f"n_min {n_min}": (200, subspace_size, n_min) for n_min in (1, 2, 4, 6, 10)}

    print_gene_table(args.data, TABLE_4_ERRORS, make_settings)


def print_table_5(args: argparse.Namespace) -> None:
    def make_settings(n_features: int) -> dict[str, tuple[int, ...]]:
        return {
            "L": (100, compute_log_subspace_size(n_features)),
            "sqrt N": (100, math.isqrt(n_features)),
            "N/10": (100, n_features // 10),
            "N/4": (100, n_features // 4),
            "N/2": (100, n_features // 2),
        }

    print_gene_table(args.data, TABLE_5_ERRORS, make_settings)


def print_table_9(args: argparse.Namespace) -> None:
    print_gene_table(
        args.data, TABLE_9_ERRORS, lambda n_features: {"sqrt N": (200, math.isqrt(n_features))}
    )


def print_face_accuracy(args: argparse.Namespace) -> None:
    dataset = load_npz(args.data, "ORL")
    values = dataset.values
    labels = dataset.labels
    component_counts = (30, 56, 120)
    scores = []
    splitter = StratifiedShuffleSplit(N_TRIALS, test_size=0.5, random_state=0)
    for train, test in splitter.split(values, labels):
        projected = (
            PCA(max(component_counts), svd_solver="full").fit(values[train]).transform(values)
        )
        for method in PUBLISHED_ORL_ACCURACY:
            for n_components in component_counts:
                model = make_classifier(method, 500, n_components // 2)
                model.fit(projected[train, :n_components], labels[train])
                scores.append(model.score(projected[test, :n_components], labels[test]))
    means = 100 * np.reshape(scores, (N_TRIALS, -1, len(component_counts))).mean(axis=0)
    rows = (
        [method, *row, published]
        for (method, published), row in zip(PUBLISHED_ORL_ACCURACY.items(), means, strict=True)
    )
    print_table(
        ["accuracy %", *(f"{count} eigenfaces" for count in component_counts), "published"], rows
    )


def compute_oob_strength(
    model: BaseEstimator, values: Float32Array, labels: np.ndarray
) -> StrengthEstimate:
    if isinstance(model, StratifiedRandomForestClassifier):
        return model.out_of_bag_strength(values, labels)
    votes = np.array([tree.predict(values) for tree in model.estimators_], np.int32)
    for tree_votes, in_bag_rows in zip(votes, model.estimators_samples_, strict=True):
        tree_votes[in_bag_rows] = NO_VOTE
    return compute_strength_and_correlation(
        votes.T, model.classes_.searchsorted(labels), model.n_classes_
    )


def evaluate_sweep_point(method: str, dataset: DenseDataset) -> list[float]:
    """Return mean strength, mean correlation, their c/s2 ratio and the error on a 10% test set."""
    values = dataset.values
    labels = dataset.labels
    trials = []
    for train, test in ShuffleSplit(N_TRIALS, test_size=0.1, random_state=0).split(values):
        model = make_classifier(method, 100, compute_log_subspace_size(values.shape[1]))
        if isinstance(model, StratifiedRandomForestClassifier):
            model.set_params(nominal=dataset.nominal_columns)
        model.fit(values[train], labels[train])
        estimate = compute_oob_strength(model, values[train], labels[train])
        error = 100 * (1 - model.score(values[test], labels[test]))
        trials.append((estimate.strength, estimate.correlation, error))
    strength, correlation, error = np.mean(trials, axis=0)
    c_s2 = correlation / strength**2 if strength > 0 else np.nan
    return [strength, correlation, c_s2, error]


def print_noise_sweep(args: argparse.Namespace) -> None:
    methods = "default", "SRF", "SRF, c/s2 cut", "RF", "ERT"
    metrics = "strength", "correlation", "c/s2", "error %"
    figure = Figure((16, 8), layout="constrained")
    rows = []
    for name, axes_column in zip(
        UCI_DATASETS, figure.subplots(4, len(UCI_DATASETS), sharex=True).T, strict=True
    ):
        dataset = load_uci(args.data, name)
        feature_counts = np.geomspace(3 * dataset.values.shape[1], 1000, 4).round().astype(int)
        rows.append([name])
        for method in methods:
            points = np.array(
                [
                    evaluate_sweep_point(method, pad_with_noise(dataset, count))
                    for count in feature_counts
                ]
            )
            for axes, curve in zip(axes_column, points.T, strict=True):
                axes.semilogx(feature_counts, curve, marker="o", markersize=4, label=method)
            rows[-1].append(f"{points[0, -1]:.1f} to {points[-1, -1]:.1f}")
        axes_column[0].set_title(name)
        axes_column[2].set(
            yscale="log", ylim=(0.3, 200), yticks=[1, 10, 100], yticklabels=[1, 10, 100]
        )
        axes_column[3].set_xticks([30, 100, 1000], labels=[30, 100, 1000])
        axes_column[3].set_xlabel("features")
    for axes, metric in zip(figure.axes[:: len(UCI_DATASETS)], metrics, strict=True):
        axes.set_ylabel(metric)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(args.plot, dpi=90)
    print_table(["error %, least to most noise", *methods], rows)


BENCHMARK_PARTS = {
    "sweep": print_noise_sweep,
    "3": print_table_3,
    "4": print_table_4,
    "5": print_table_5,
    "9": print_table_9,
    "faces": print_face_accuracy,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument(
        "--parts", nargs="+", choices=BENCHMARK_PARTS, default=list(BENCHMARK_PARTS)
    )
    parser.add_argument("--plot", type=Path, default=Path("docs/forest-noise.png"))
    args = parser.parse_args()
    with threadpool_limits(1):
        for part in args.parts:
            BENCHMARK_PARTS[part](args)


if __name__ == "__main__":
    main()
