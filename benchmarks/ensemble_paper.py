"""The experiment of Piao et al. (2015): 10 runs of 10-fold cross-validation, 20 classifiers."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from app.core.data.types import Float32Array, Float64Array, IndexArray
from app.core.estimators.partition.classifier import RedundancyPartitionClassifier
from app.core.numeric.splits import Fold, split_folds
from benchmarks.datasets import DenseDataset, load_npz
from benchmarks.reporting import print_table

# In percent. The paper reports mean accuracy for AR10P and true-positive rate for the others.
PUBLISHED_SCORES = {
    "warpAR10P": 96.2,
    "orlraws10P": 100.0,
    "warpPIE10P": 99.0,
    "pixraw10P": 99.0,
    "singh": 96.1,
}
VARIANT_PARAMS: dict[str, dict[str, Any]] = {
    "`paper`": {"preset": "paper"},
    "`paper`, three states": {"preset": "paper", "discretiser": "three_state"},
    "default": {},
}
PEER_NAMES = ("bagged SVM", "AdaBoost", "random forest")
N_CLASSIFIERS = 20
N_FOLDS = 10
# In units of 1 / n_features, on features with unit variance.
GAMMA_GRID = (0.03, 0.25, 2)
C_GRID = (64, 8, 1)


def project_to_row_space(values: Float32Array, train: IndexArray) -> Float64Array:
    """Standardize `values` and project onto their row space: same distances, fewer columns."""
    scaled = StandardScaler().fit(values[train]).transform(values)
    eigenvalues, eigenvectors = np.linalg.eigh((scaled @ scaled.T).astype(float) / values.shape[1])
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))


def tune_svm(values: Float64Array, labels: np.ndarray) -> SVC:
    folds = split_folds(labels, None, 3, 0)

    def count_correct(svm: SVC) -> int:
        n_correct = 0
        for train, test in folds:
            predictions = svm.fit(values[train], labels[train]).predict(values[test])
            n_correct += int(np.sum(predictions == labels[test]))
        return n_correct

    candidates = (SVC(C=cost, gamma=gamma) for gamma in GAMMA_GRID for cost in C_GRID)
    return max(candidates, key=count_correct)


def score_peers(dataset: DenseDataset, fold: Fold, seed: int) -> list[float]:
    train, test = fold
    labels = dataset.labels
    projected = project_to_row_space(dataset.values, train)
    svm = tune_svm(projected[train], labels[train])
    # AdaBoost's sample weights sum to 1 and multiply C, so C is scaled by the sample count.
    boosted_svm = SVC(C=svm.C * len(train), gamma=svm.gamma)
    peers = (
        (BaggingClassifier(svm, N_CLASSIFIERS, random_state=seed), projected),
        (AdaBoostClassifier(boosted_svm, n_estimators=N_CLASSIFIERS, random_state=seed), projected),
        (RandomForestClassifier(N_CLASSIFIERS, random_state=seed), dataset.values),
    )
    return [
        peer.fit(values[train], labels[train]).score(values[test], labels[test])
        for peer, values in peers
    ]


def score_variants(dataset: DenseDataset, fold: Fold, seed: int) -> list[float]:
    train, test = fold
    accuracies = []
    for params in VARIANT_PARAMS.values():
        ensemble = RedundancyPartitionClassifier(random_state=seed, **params)
        ensemble.fit(dataset.values[train], dataset.labels[train])
        accuracies.append(ensemble.score(dataset.values[test], dataset.labels[test]))
    return accuracies


def run_cross_validation(
    dataset: DenseDataset, seed: int, cache_directory: Path | None
) -> Float64Array:
    """Return accuracy in percent, with shape (folds, learners). Only the peers are cached."""
    folds = split_folds(dataset.labels, None, N_FOLDS, seed)
    cache_path = None if cache_directory is None else cache_directory / f"{dataset.name}-{seed}.npy"
    if cache_path is not None and cache_path.exists():
        peer_scores = np.load(cache_path)
    else:
        peer_scores = np.array([score_peers(dataset, fold, seed) for fold in folds])
        if cache_path is not None:
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            np.save(cache_path, peer_scores)
    variant_scores = [score_variants(dataset, fold, seed) for fold in folds]
    return np.asarray(100 * np.hstack([variant_scores, peer_scores]))


def compare_scores(scores: Float64Array, peer_scores: Float64Array) -> str:
    """Format the mean difference of two (runs, folds) arrays, with two p-values.

    The first is from the paper's t-test over runs. The second uses Nadeau and Bengio's
    correction for overlapping training sets.
    """
    differences = scores - peer_scores
    if not differences.any():
        return "0.0"
    run_means = differences.mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        t_statistic = run_means.mean() / np.sqrt(run_means.var(ddof=1) / len(run_means))
    corrected_variance = differences.var(ddof=1) * (1 / differences.size + 1 / (N_FOLDS - 1))
    corrected_t_statistic = differences.mean() / np.sqrt(corrected_variance)
    p_value = 2 * stats.t.sf(abs(t_statistic), len(run_means) - 1)
    corrected_p_value = 2 * stats.t.sf(abs(corrected_t_statistic), differences.size - 1)
    return f"{differences.mean():+.1f} ({p_value:.3f}, {corrected_p_value:.2f})"


def format_scores(scores: Float64Array) -> str:
    """Format the mean of a (runs, folds) array and the standard deviation between runs."""
    return f"{scores.mean():.1f} ± {scores.mean(axis=1).std(ddof=1):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--runs", type=int, default=10, help="number of cross-validation runs")
    parser.add_argument("--cache", type=Path, help="the cache directory for the peers' results")
    args = parser.parse_args()
    learners = [*VARIANT_PARAMS, *PEER_NAMES]
    accuracy_rows = []
    comparison_rows = []
    for name, published_score in PUBLISHED_SCORES.items():
        dataset = load_npz(args.data, name)
        with threadpool_limits(1):
            runs = np.array(
                [run_cross_validation(dataset, seed, args.cache) for seed in range(args.runs)]
            )
        scores = dict(zip(learners, np.moveaxis(runs, 2, 0), strict=True))
        accuracy_rows.append([name, published_score, *map(format_scores, scores.values())])
        for variant in VARIANT_PARAMS:
            cells = [compare_scores(scores[variant], scores[peer]) for peer in PEER_NAMES]
            comparison_rows.append([name, variant, *cells])
    print_table(["dataset", "published", *learners], accuracy_rows)
    peer_header = [f"over {peer} (p, corrected p)" for peer in PEER_NAMES]
    print_table(["dataset", "ensemble", *peer_header], comparison_rows)


if __name__ == "__main__":
    main()
