"""The label-permutation test (Ojala and Garriga, 2010)."""

from dataclasses import replace

import numpy as np

from app.core.data.types import Float32Array, IndexArray, Int32Array
from app.core.evaluation.scores import GroundTruth
from app.core.numeric.levels import shuffle_within_levels
from app.core.training.fitting import compute_held_out_votes
from app.core.training.labeled_rows import LabeledRows
from app.core.training.plan import Plan
from app.core.training.task_runner import TaskRunner
from widefold.schemas.metrics import PermutationTest


def run_permutation_test(
    plan: Plan,
    data: LabeledRows,
    ground_truth: GroundTruth,
    n_folds: int,
    votes: Float32Array,
    runner: TaskRunner,
) -> PermutationTest | None:
    """Compare `votes`, from one repeat on the true labels, with repeats on permuted labels.

    Return None if `plan` requests no permutations.
    """
    permutation_count = plan.evaluation.permutations
    if not permutation_count:
        return None

    def compute_statistic(labels: Int32Array, predictions: IndexArray) -> float:
        weights = replace(ground_truth, labels=labels).balanced_weights
        return float(np.average(predictions == labels, weights=weights))

    def compute_null_score(permutation_index: int, n_jobs: int | None) -> float:
        rng = np.random.default_rng([plan.seed, permutation_index])
        labels = permute_labels(data.labels, data.groups, rng, data.batches)
        permuted_data = replace(data, labels=labels)
        predictions = np.empty(data.n_rows, np.intp)
        for train, test in permuted_data.split_folds(n_folds, plan.seed):
            test_votes = compute_held_out_votes(plan, permuted_data, (train, test), n_jobs)
            predictions[test] = test_votes.argmax(axis=1)
        return compute_statistic(labels, predictions)

    observed_score = compute_statistic(data.labels, votes.argmax(axis=1))
    null_scores = runner.run_tasks("shuffling labels", compute_null_score, range(permutation_count))
    exceedance_count = sum(score >= observed_score - 1e-9 for score in null_scores)
    return PermutationTest(
        permutations=permutation_count,
        observed=observed_score,
        null_scores=null_scores,
        p_value=(1 + exceedance_count) / (1 + permutation_count),
    )


def permute_labels(
    labels: Int32Array,
    groups: IndexArray | None,
    rng: np.random.Generator,
    batches: IndexArray | None = None,
) -> Int32Array:
    """Permute labels between single-class groups of a batch, and within each other group.

    A group that spans batches is assigned to one of them.
    """
    if groups is None:
        return rng.permutation(labels) if batches is None else _permute_within(labels, batches, rng)
    permuted_within_groups = _permute_within(labels, groups, rng)
    group_labels = np.zeros(groups.max() + 1, labels.dtype)
    group_labels[groups] = labels
    group_batches = np.zeros(len(group_labels), np.intp)
    group_batches[groups] = 0 if batches is None else batches
    has_one_class = np.bincount(groups, labels != group_labels[groups]) == 0
    group_labels[has_one_class] = _permute_within(
        group_labels[has_one_class], group_batches[has_one_class], rng
    )
    return np.where(has_one_class[groups], group_labels[groups], permuted_within_groups)


def _permute_within(labels: Int32Array, strata: IndexArray, rng: np.random.Generator) -> Int32Array:
    permuted = np.empty_like(labels)
    permuted[strata.argsort(kind="stable")] = labels[shuffle_within_levels(strata, rng)]
    return permuted
