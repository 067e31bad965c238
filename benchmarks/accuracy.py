"""Cross-validated error of widefold's methods and of peer classifiers, on the same folds."""

import argparse
import math
from functools import partial
from pathlib import Path

import numpy as np

from app.core.estimators.registry import METHODS
from app.core.numeric.splits import Fold, split_folds
from benchmarks.datasets import SUITE_LOADERS, DenseDataset, take_rows
from benchmarks.default_path import predict_fold
from benchmarks.harness import create_parser, create_plan, is_selected, map_in_processes
from benchmarks.normalization import normalize_for_peers
from benchmarks.peers import GENERAL_PEERS, OMICS_PEERS, PEER_FACTORIES, predict_peer
from benchmarks.reporting import format_shape, print_table


def make_folds(dataset: DenseDataset, max_repeats: int) -> list[Fold]:
    """Return 5 stratified folds, repeated on small datasets to reduce variance.

    The first repeat has the folds of a default job.
    """
    n_repeats = min(max_repeats, math.ceil(300 / len(dataset.labels)))
    folds: list[Fold] = []
    for seed in range(n_repeats):
        folds += split_folds(dataset.labels, dataset.groups, 5, seed)
    return folds


def compute_error_percent(
    learner: str, dataset: DenseDataset, folds: list[Fold], args: argparse.Namespace
) -> float:
    if learner not in METHODS:
        dataset = normalize_for_peers(dataset, dataset.name)
    is_wrong = []
    for train, test in folds:
        if learner in METHODS:
            labels = predict_fold(create_plan(learner, args), dataset, (train, test))
        else:
            train_set = take_rows(dataset, train)
            scores = predict_peer(learner, train_set, dataset.values[test], args.cache)
            labels = np.unique(train_set.labels)[scores.argmax(axis=1)]
        is_wrong.append(labels != dataset.labels[test])
    return 100 * float(np.concatenate(is_wrong).mean())


def compute_errors(
    learners: list[str], max_repeats: int, args: argparse.Namespace, dataset: DenseDataset
) -> list[float]:
    folds = make_folds(dataset, max_repeats)
    return [compute_error_percent(learner, dataset, folds, args) for learner in learners]


def print_suite(suite_name: str, args: argparse.Namespace) -> None:
    suite_peers, max_repeats = (OMICS_PEERS, 1) if suite_name == "modern" else (GENERAL_PEERS, 3)
    learners = args.learners or [*METHODS, *suite_peers]
    datasets = [
        dataset
        for dataset in SUITE_LOADERS[suite_name](args.data)
        if is_selected(dataset.name, args)
    ]
    if not datasets:
        return
    compute_row = partial(compute_errors, learners, max_repeats, args)
    errors = map_in_processes(compute_row, datasets, args.processes)
    means = dict(zip(learners, np.mean(errors, axis=0), strict=True))
    rows = [
        [dataset.name, format_shape(dataset.values), *row]
        for dataset, row in zip(datasets, errors, strict=True)
    ]
    rows.append(["**mean**", "", *(f"{mean:.2f}" for mean in means.values())])
    for title, peers in (("/ forest", {"forest"}), ("/ best peer", set(suite_peers))):
        if peers <= means.keys():
            baseline_error = min(means[peer] for peer in peers)
            rows.append([title, "", *(f"{mean / baseline_error:.2f}" for mean in means.values())])
    print_table([suite_name, "shape", *learners], rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITE_LOADERS, default=list(SUITE_LOADERS))
    parser.add_argument(
        "--learners",
        nargs="+",
        choices=[*METHODS, *PEER_FACTORIES],
        help="by default, widefold's methods and the suite's peers",
    )
    parser.add_argument("--cache", type=Path, help="the cache directory for the peers' results")
    args = parser.parse_args()
    for suite_name in args.suites:
        print_suite(suite_name, args)


if __name__ == "__main__":
    main()
