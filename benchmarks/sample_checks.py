"""How widefold treats invalid, rescaled and novel samples, sequencing depth and missing values.

All figures are percentages, except q-values. A rejected sample scores as a random guess.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from app.core.artifact.model import Model
from app.core.estimators.registry import METHODS
from app.core.numeric.splits import split_folds
from benchmarks.datasets import (
    MODERN_DATASETS,
    WIDE_DATASETS,
    DenseDataset,
    load_coffee,
    load_family,
    load_modern,
    load_npz,
    take_rows,
)
from benchmarks.default_path import predict_dataset, run_training_job
from benchmarks.harness import create_parser, create_plan, is_selected, map_in_processes
from benchmarks.normalization import Transform, transform_values
from benchmarks.peers import PEER_FACTORIES
from benchmarks.reporting import print_table

Measures: TypeAlias = dict[str, float]  # by column title

SEEDS = range(3)
LOG_DATASETS = ("khan", "rnaseq_asthma")  # treated as log2
# Standardized values, fractions, pre-processed absorbance and allele counts have no gain or base.
FIXED_SCALE_DATASETS = ("pomeroy", "methylation_hnscc", "nir_forages", "snp_mouse_coat")
UNSEEN_CLASS_COUNT = 3
THINNED_DEPTH = 0.3
PLANTED_FEATURE_COUNT = 10
PLANTED_MISSING_FRACTIONS = (0.8, 0.15)  # in class "a" and in class "b"
Q_VALUE_TITLE = "largest q-value"


def load_dataset(name: str, args: argparse.Namespace) -> DenseDataset:
    if name == "coffee":
        return load_coffee(args.data)
    if name == "sc_rna_mixtures":
        return load_family(args.data, name)[0]
    return (load_modern if name in MODERN_DATASETS else load_npz)(args.data, name)


def compute_log2(values: np.ndarray) -> np.ndarray:
    """Return log2(1 + values). Negative values, left by background subtraction, count as 0."""
    return np.asarray(np.log2(1 + np.maximum(values, 0)))


def measure_rejection(model: Model, test_set: DenseDataset) -> Measures:
    rng = np.random.default_rng(0)

    def blank_most_values(values: np.ndarray) -> np.ndarray:
        ranks = rng.random(values.shape).argsort(axis=1)
        return np.where(ranks < 0.95 * values.shape[1], np.nan, values)

    corruptions: dict[str, Transform] = {
        "blank": lambda values: np.full_like(values, np.nan),
        "all-zero": np.zeros_like,
        "95% blank": blank_most_values,
        "shuffled": partial(rng.permuted, axis=1),
    }
    clean = predict_dataset(model, test_set)
    measures = {
        "clean: rejected": 100 * clean.is_rejected.mean(),
        "clean: shifted": 100 * clean.is_shifted.mean(),
    }
    for name, corrupt in corruptions.items():
        predictions = predict_dataset(model, transform_values(test_set, corrupt))
        measures[f"{name}: rejected"] = 100 * predictions.is_rejected.mean()
    return measures


def compute_added_errors(
    model: Model, test_set: DenseDataset, transforms: Mapping[str, Transform]
) -> Measures:
    def compute_accuracy(dataset: DenseDataset) -> float:
        predictions = predict_dataset(model, dataset)
        return 100 * float(predictions.compute_row_accuracies(dataset.labels).mean())

    clean_accuracy = compute_accuracy(test_set)
    return {
        name: clean_accuracy - compute_accuracy(transform_values(test_set, transform))
        for name, transform in transforms.items()
    }


def measure_log_scale(model: Model, test_set: DenseDataset, pseudocount: int) -> Measures:
    """Return the added errors of a model that was trained on log2(pseudocount + x)."""
    transforms: dict[str, Transform] = {
        "log2 sent as ln": lambda values: values * np.log(2),
        "log2 sent as log10": lambda values: values * np.log10(2),
        "log2 sent unlogged": lambda values: 2**values - pseudocount,
    }
    return compute_added_errors(model, test_set, transforms)


def measure_held_out_samples(dataset: DenseDataset, args: argparse.Namespace) -> list[Measures]:
    """Train on two thirds of the rows, and return the measures of `rejection` and of `scale`."""
    fold = split_folds(dataset.labels, dataset.groups, 3, 0)[0]
    train_set, test_set = (take_rows(dataset, rows) for rows in fold)
    plan = create_plan(args.method, args)
    model = run_training_job(train_set, plan)
    rejection = measure_rejection(model, test_set) if "rejection" in args.parts else {}
    if "scale" not in args.parts or dataset.name in FIXED_SCALE_DATASETS:
        return [rejection, {}]
    if dataset.name in LOG_DATASETS:
        return [rejection, measure_log_scale(model, test_set, pseudocount=0)]
    transforms: dict[str, Transform] = {
        "gain x3": lambda values: values * 3,
        "gain x0.01": lambda values: values * 0.01,
        "raw sent as log2": compute_log2,
    }
    log_model = run_training_job(transform_values(train_set, compute_log2), plan)
    log_errors = measure_log_scale(log_model, transform_values(test_set, compute_log2), 1)
    return [rejection, compute_added_errors(model, test_set, transforms) | log_errors]


def measure_unseen_classes(dataset: DenseDataset, args: argparse.Namespace) -> list[Measures]:
    """Leave out one class at a time, and average over those classes."""
    fractions = []
    classes = np.random.default_rng(0).permutation(np.unique(dataset.labels))
    for label in classes[:UNSEEN_CLASS_COUNT]:
        train_set = take_rows(dataset, dataset.labels != label)
        model = run_training_job(train_set, create_plan(args.method, args))
        predictions = predict_dataset(model, take_rows(dataset, dataset.labels == label))
        flags = [predictions.is_confident, predictions.is_shifted, predictions.is_rejected]
        fractions.append(np.mean(flags, axis=1))
    titles = ("called at p >= 0.9", "shifted", "rejected")
    return [dict(zip(titles, 100 * np.mean(fractions, axis=0), strict=True))]


def randomize_labels(dataset: DenseDataset, rng: np.random.Generator) -> DenseDataset:
    """Return a copy with the equally large classes "a" and "b", assigned at random."""
    labels = rng.permutation(np.resize(["a", "b"], len(dataset.labels)))
    return replace(dataset, values=dataset.values.copy(), labels=labels)


def measure_depth(dataset: DenseDataset, args: argparse.Namespace) -> list[Measures]:
    measures = {}
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        thinned = randomize_labels(dataset, rng)
        rows = thinned.labels == "a"
        thinned.values[rows] = rng.binomial(thinned.values[rows].astype(np.int64), THINNED_DEPTH)
        metrics = run_training_job(thinned, create_plan(args.method, args)).metrics
        measures[f"seed {seed}"] = 100 * metrics.balanced_accuracy
    return [measures | {"mean": float(np.mean(list(measures.values())))}]


def compute_forest_error(dataset: DenseDataset) -> float:
    """Cross-validate scikit-learn's forest, without imputation, on the folds of a default job."""
    forest = PEER_FACTORIES["forest"](*dataset.values.shape)
    error_count = 0
    for train, test in split_folds(dataset.labels, dataset.groups, 5, 0):
        forest.fit(dataset.values[train], dataset.labels[train])
        error_count += np.sum(forest.predict(dataset.values[test]) != dataset.labels[test])
    return 100 * error_count / len(dataset.labels)


def measure_planted_features(dataset: DenseDataset, args: argparse.Namespace) -> list[Measures]:
    """Blank fully observed features by class. Return mean errors and the largest q-value."""
    errors = []
    q_values = []
    complete_columns = np.flatnonzero(~np.isnan(dataset.values).any(axis=0))
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        planted = randomize_labels(dataset, rng)
        columns = rng.choice(complete_columns, PLANTED_FEATURE_COUNT, replace=False)
        missing_fractions = np.where(planted.labels == "a", *PLANTED_MISSING_FRACTIONS)
        for column in columns:
            planted.values[rng.random(len(missing_fractions)) < missing_fractions, column] = np.nan
        models = [run_training_job(planted, create_plan(method, args)) for method in METHODS]
        job_errors = [100 * (1 - model.metrics.accuracy) for model in models]
        errors.append([*job_errors, compute_forest_error(planted)])
        for model in models:
            names = {model.columns.names[column] for column in columns}
            features = model.features.page(model.features.total)
            q_values += [feature.q_value for feature in features if feature.name in names]
    measures = dict(zip([*METHODS, "forest"], np.mean(errors, axis=0), strict=True))
    return [measures | {Q_VALUE_TITLE: max(q_values)}]


PART_TITLES = {
    "rejection": "status of held-out samples",
    "scale": "added error",
    "unseen": "samples of an unseen class",
    "depth": "balanced accuracy from depth alone",
    "missing": "error with planted on/off features",
}
# An experiment has its parts, its datasets, and a function that returns the measures of each part.
Experiment: TypeAlias = Callable[[DenseDataset, argparse.Namespace], list[Measures]]
EXPERIMENTS: list[tuple[list[str], list[str], Experiment]] = [
    (["rejection", "scale"], [*WIDE_DATASETS, *MODERN_DATASETS], measure_held_out_samples),
    (
        ["unseen"],
        ["single_cell_pbmc", "sc_rna_mixtures", "coffee", "maldi_isolates", "nir_forages", "khan"],
        measure_unseen_classes,
    ),
    (
        ["depth"],
        [
            "microbiome_tumour",
            "rnaseq_latent_tb",
            "rnaseq_platelets",
            "mirna_cervical",
            "single_cell_pbmc",
        ],
        measure_depth,
    ),
    (["missing"], ["proteomics_alzheimer"], measure_planted_features),
]


def run_experiment(experiment: Experiment, args: argparse.Namespace, name: str) -> list[Measures]:
    return experiment(load_dataset(name, args), args)


def print_measures(title: str, measures_by_dataset: dict[str, Measures]) -> None:
    """Print a row for each dataset that has measures, then each column's mean and range."""
    rows = {name: measures for name, measures in measures_by_dataset.items() if measures}
    if not rows:
        return
    columns = {
        column: [measures[column] for measures in rows.values() if column in measures]
        for measures in sorted(rows.values(), key=len, reverse=True)
        for column in measures
    }
    if len(rows) > 1:
        for name in ("mean", "min", "max"):
            rows[f"**{name}**"] = {
                column: getattr(np, name)(values) for column, values in columns.items()
            }

    def format_cell(measures: Measures, column: str) -> str:
        format_spec = ".2g" if column == Q_VALUE_TITLE else "z.1f"
        return format(measures[column], format_spec) if column in measures else ""

    cells = [
        [name, *(format_cell(row, column) for column in columns)] for name, row in rows.items()
    ]
    print_table([title, *columns], cells)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--method", choices=METHODS, default="auto")
    parser.add_argument("--parts", nargs="+", choices=PART_TITLES, default=list(PART_TITLES))
    args = parser.parse_args()
    for parts, dataset_names, experiment in EXPERIMENTS:
        if set(parts).isdisjoint(args.parts):
            continue
        names = [name for name in dataset_names if is_selected(name, args)]
        results = map_in_processes(partial(run_experiment, experiment, args), names, args.processes)
        for index, part in enumerate(parts):
            measures = {name: result[index] for name, result in zip(names, results, strict=True)}
            print_measures(PART_TITLES[part], measures)


if __name__ == "__main__":
    main()
