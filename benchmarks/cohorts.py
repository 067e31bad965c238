"""Accuracy on other studies of the same classes, with and without adaptation, beside the peers.

Each of a family's three largest studies trains a model that predicts every other study. Scores are
means over those pairs, then over the families. A rejected sample scores as a random guess.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
from scipy.stats import rankdata

from app.core.data.labels import encode_labels
from app.core.data.types import IndexArray
from app.core.estimators.registry import METHODS
from app.core.evaluation.scores import GroundTruth, compute_balanced_accuracy, compute_scores
from app.core.numeric.splits import Fold, split_folds
from app.core.training.adaptation import adapt_model
from benchmarks.datasets import COHORT_FAMILIES, DenseDataset, load_family, take_rows
from benchmarks.default_path import Predictions, predict_dataset, run_training_job, to_samples
from benchmarks.harness import create_parser, create_plan, is_selected, map_in_processes
from benchmarks.normalization import Transform, normalize_for_peers, transform_values
from benchmarks.peers import OMICS_PEERS, predict_peer
from benchmarks.reporting import print_table

SOURCE_COUNT = 3
SHARED_SAMPLE_FAMILIES = ("corn_nir", "ms_batches")  # every study measures the same samples
# The title and the format of each value of `score_predictions`.
SCORE_FORMATS = {
    "balanced accuracy": ".3f",
    "AUC": ".3f",
    "wrong at p >= 0.9": ".1%",
    "pairs with one class": ".1%",
    "shifted": ".1%",
    "rejected": ".1%",
}
# Each variant has its peers, and a transform of the whole study that follows the normalization.
PEER_VARIANTS: dict[str, tuple[tuple[str, ...], Transform]] = {
    "normalized": (OMICS_PEERS, lambda values: values),
    "ranks": (OMICS_PEERS, lambda values: rankdata(values, axis=1, nan_policy="omit")),
    "centered on the study": (
        ("forest", "L2 logistic"),
        lambda values: values - np.nanmean(values, axis=0),
    ),
}

NamedScores: TypeAlias = Iterator[tuple[str, list[float]]]


@dataclass(frozen=True)
class Study:
    """A study's rows. Both subsets are all rows, unless the family shares its samples."""

    dataset: DenseDataset
    train_rows: IndexArray  # may train or adapt a model
    test_rows: IndexArray  # may be scored


def load_studies(data_directory: Path, family: str) -> list[Study]:
    """Load the studies, largest first. With shared samples, 60% of the groups are training rows."""
    datasets = load_family(data_directory, family)
    row_counts = [len(dataset.labels) for dataset in datasets]
    if family not in SHARED_SAMPLE_FAMILIES:
        return [Study(dataset, *[np.arange(len(dataset.labels))] * 2) for dataset in datasets]
    labels = np.concatenate([dataset.labels for dataset in datasets])
    groups = np.concatenate([np.asarray(dataset.groups) for dataset in datasets])
    is_test = np.zeros(len(labels), np.bool_)
    for _, test in split_folds(labels, groups, 5, 0)[:2]:
        is_test[test] = True
    return [
        Study(dataset, np.flatnonzero(~mask), np.flatnonzero(mask))
        for dataset, mask in zip(datasets, np.split(is_test, np.cumsum(row_counts)), strict=False)
    ]


def list_sources(studies: list[Study]) -> Iterator[tuple[DenseDataset, list[Study]]]:
    """Yield the training set of each source study, and its target studies."""
    for source in studies[:SOURCE_COUNT]:
        targets = [study for study in studies if study is not source]
        yield take_rows(source.dataset, source.train_rows), targets


def draw_labeled_references(count_per_class: int, study: Study, seed: int) -> Fold:
    """Return reference rows, at most half of each class, and the test rows of other groups."""
    dataset = study.dataset
    rows = np.random.default_rng(seed).permutation(study.train_rows)
    rows_by_class = [rows[dataset.labels[rows] == label] for label in np.unique(dataset.labels)]
    references = np.concatenate(
        [class_rows[: min(count_per_class, len(class_rows) // 2)] for class_rows in rows_by_class]
    )
    units = np.arange(len(dataset.labels)) if dataset.groups is None else dataset.groups
    is_independent = ~np.isin(units[study.test_rows], units[references])
    return np.sort(references), study.test_rows[is_independent]


def draw_unlabeled_half(study: Study, seed: int) -> Fold:
    """Return stratified halves or, with shared samples, the training rows and the test rows."""
    if len(study.test_rows) < len(study.dataset.labels):
        return study.train_rows, study.test_rows
    return split_folds(study.dataset.labels, study.dataset.groups, 2, seed)[0]


ADAPTATIONS: dict[str, Callable[[Study, int], Fold]] = {
    "1-per-class": partial(draw_labeled_references, 1),
    "5-per-class": partial(draw_labeled_references, 5),
    "unlabeled-half": draw_unlabeled_half,
}


def score_predictions(predictions: Predictions, labels: np.ndarray) -> list[float]:
    classes = predictions.classes.tolist()
    codes = encode_labels(labels.tolist(), classes)
    ground_truth = GroundTruth([str(row) for row in range(len(codes))], classes, codes, None)
    probabilities = np.nan_to_num(predictions.probabilities, nan=1 / len(classes))
    auc = compute_scores(ground_truth, probabilities[None]).auc
    assert auc is not None
    return [
        compute_balanced_accuracy(codes, predictions.compute_row_accuracies(labels)),
        auc,
        np.mean(predictions.is_confident & (predictions.labels != labels)),
        len(set(predictions.labels[~predictions.is_rejected])) == 1,
        predictions.is_shifted.mean(),
        predictions.is_rejected.mean(),
    ]


def score_widefold(method: str, studies: list[Study], args: argparse.Namespace) -> NamedScores:
    for train_set, targets in list_sources(studies):
        parent = run_training_job(train_set, create_plan(method, args))
        adapt = partial(
            adapt_model, parent, "parent", training_samples=to_samples(train_set), n_jobs=1
        )
        for target in targets:
            test_set = take_rows(target.dataset, target.test_rows)
            yield method, score_predictions(predict_dataset(parent, test_set), test_set.labels)
            for name in args.adaptations:
                for seed in range(args.draws):
                    references, test_set = (
                        take_rows(target.dataset, rows) for rows in ADAPTATIONS[name](target, seed)
                    )
                    if name == "unlabeled-half":
                        proportions = compute_class_proportions(references.labels)
                        model = adapt(to_samples(references, with_labels=False), proportions)
                    else:
                        model = adapt(to_samples(references))
                    scores = score_predictions(predict_dataset(model, test_set), test_set.labels)
                    yield f"{method}, adapted on {name}", scores


def compute_class_proportions(labels: np.ndarray) -> dict[str, float]:
    return {label: count / len(labels) for label, count in Counter(labels.tolist()).items()}


def score_peer(peer: str, studies: list[Study], cache: Path | None) -> Iterator[list[float]]:
    for train_set, targets in list_sources(studies):
        test_sets = [take_rows(target.dataset, target.test_rows) for target in targets]
        test_values = np.vstack([test_set.values for test_set in test_sets])
        remaining = predict_peer(peer, train_set, test_values, cache)
        for test_set in test_sets:
            probabilities, remaining = np.split(remaining, [len(test_set.labels)])
            is_shifted = np.zeros(len(probabilities), np.bool_)
            predictions = Predictions(np.unique(train_set.labels), probabilities, is_shifted)
            yield score_predictions(predictions, test_set.labels)


def score_peers(family: str, studies: list[Study], args: argparse.Namespace) -> NamedScores:
    for variant, (peers, transform) in PEER_VARIANTS.items():
        transformed = [
            Study(
                transform_values(normalize_for_peers(study.dataset, family), transform),
                study.train_rows,
                study.test_rows,
            )
            for study in studies
        ]
        for peer in peers:
            if peer in args.learners:
                for scores in score_peer(peer, transformed, args.cache):
                    yield f"{peer}, {variant}", scores


def score_family(args: argparse.Namespace, family: str) -> dict[str, np.ndarray]:
    """Return the mean scores of each learner and variant, by its name."""
    studies = load_studies(args.data, family)
    sources = [score_widefold(name, studies, args) for name in args.learners if name in METHODS]
    if set(args.learners) - METHODS.keys():
        sources.append(score_peers(family, studies, args))
    scores_by_name = defaultdict(list)
    for source in sources:
        for name, scores in source:
            scores_by_name[name].append(scores)
    return {name: np.mean(scores, axis=0) for name, scores in scores_by_name.items()}


def print_scores(title: str, scores_by_row: dict[str, np.ndarray]) -> None:
    rows = [
        [name, *map(format, scores, SCORE_FORMATS.values())]
        for name, scores in scores_by_row.items()
    ]
    print_table([title, *SCORE_FORMATS], rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--learners", nargs="+", choices=[*METHODS, *OMICS_PEERS], default=["auto", *OMICS_PEERS]
    )
    parser.add_argument("--adaptations", nargs="*", choices=ADAPTATIONS, default=list(ADAPTATIONS))
    parser.add_argument("--draws", type=int, default=3, help="reference draws per pair of studies")
    parser.add_argument("--cache", type=Path, help="the cache directory for the peers' results")
    args = parser.parse_args()
    families = [family for family in COHORT_FAMILIES if is_selected(family, args)]
    if not families:
        parser.error(f"--datasets must include one of: {', '.join(COHORT_FAMILIES)}.")
    results = map_in_processes(partial(score_family, args), families, args.processes)
    means = {name: np.mean([result[name] for result in results], axis=0) for name in results[0]}
    for name, mean in means.items():
        if name.partition(",")[0] in METHODS:
            rows = {family: result[name] for family, result in zip(families, results, strict=True)}
            print_scores(name, rows | {"**mean**": mean})
    print_scores("mean over the families", means)


if __name__ == "__main__":
    main()
