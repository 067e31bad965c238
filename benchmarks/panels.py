"""Cross-validated error of panels, against the top-ranked features without normalization."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from app.core.estimators.registry import METHODS
from app.core.numeric.splits import split_folds
from app.core.training.fitting import fit_full_classifier, fit_panel, fit_plan, rank_columns
from app.core.training.plan import DEFAULT_FOLDS
from benchmarks.datasets import (
    SUITE_LOADERS,
    DenseDataset,
    load_coffee,
    load_modern_suite,
    load_wide_suite,
)
from benchmarks.default_path import to_labeled_rows
from benchmarks.harness import create_parser, create_plan, is_selected, map_in_processes
from benchmarks.reporting import print_table


def load_panel_suite(data_directory: Path) -> list[DenseDataset]:
    return [
        *load_wide_suite(data_directory),
        *load_modern_suite(data_directory),
        load_coffee(data_directory),
    ]


LOADERS = {"panel": load_panel_suite, **SUITE_LOADERS}


def compute_errors(args: argparse.Namespace, dataset: DenseDataset) -> np.ndarray:
    """Return errors in percent, one row per size: of the top-ranked features, and of the panel."""
    data = to_labeled_rows(dataset)
    plan = create_plan(args.method, args)
    top_plan = plan.model_copy(update={"normalization": "none"})
    error_counts = np.zeros((len(args.sizes), 2))
    for train_rows, test_rows in split_folds(data.labels, data.groups, DEFAULT_FOLDS, plan.seed):
        train = data.select_rows(train_rows)
        test_values = dataset.values[test_rows]
        full = fit_full_classifier(plan, train, 1)
        ranked_columns, _ = rank_columns(fit_full_classifier(top_plan, train, 1).classifier)
        for index, size in enumerate(args.sizes):
            top_columns = np.sort(ranked_columns[:size])
            top_fit = fit_plan(top_plan, train.select_columns(top_columns), 1)
            top_votes = top_fit.predict_votes(test_values[:, top_columns])
            panel_votes = fit_panel(plan, full, size, 1).predict_votes(test_values)
            predictions = np.argmax([top_votes, panel_votes], axis=2)
            error_counts[index] += (predictions != data.labels[test_rows]).sum(axis=1)
    return 100 * error_counts / data.n_rows


def print_suite(suite_name: str, args: argparse.Namespace) -> None:
    datasets = [
        dataset for dataset in LOADERS[suite_name](args.data) if is_selected(dataset.name, args)
    ]
    if not datasets:
        return
    compute_row = partial(compute_errors, args)
    errors = np.array(map_in_processes(compute_row, datasets, args.processes))
    means = errors.mean(axis=0)
    rows = [[dataset.name, *row.flat] for dataset, row in zip(datasets, errors, strict=True)]
    rows.append(["**mean**", *(f"{mean:.2f}" for mean in means.flat)])
    rows.append(["/ top", *(f"{ratio:.2f}" for ratio in (means / means[:, :1]).flat)])
    titles = [f"{selection} {size}" for size in args.sizes for selection in ("top", "panel")]
    print_table([suite_name, *titles], rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=LOADERS, default=["panel"])
    parser.add_argument("--method", choices=METHODS, default="auto")
    parser.add_argument("--sizes", nargs="+", type=int, default=[10], help="of `max_features`")
    args = parser.parse_args()
    for suite_name in args.suites:
        print_suite(suite_name, args)


if __name__ == "__main__":
    main()
