import numpy as np
import pytest
from scipy.stats import entropy

from app.core.estimators.partition.redundancy import (
    DiscreteFeatures,
    assign_subsets,
    compute_class_su,
)


def compute_joint_entropy(*variables):
    return entropy(np.unique(np.stack(variables), axis=1, return_counts=True)[1])


def compute_reference_su(first, second):
    entropy_sum = compute_joint_entropy(first) + compute_joint_entropy(second)
    if not entropy_sum:
        return 0
    return 2 * (entropy_sum - compute_joint_entropy(first, second)) / entropy_sum


def assign_reference_subsets(codes, relevance, n_subsets):
    subset_numbers = np.zeros(len(codes), int)
    removed_by = np.full(len(codes), -1)
    for subset_number in range(1, n_subsets + 1):
        candidates = np.flatnonzero(subset_numbers == 0).tolist()
        while candidates:
            selected = candidates.pop(0)
            subset_numbers[selected] = subset_number
            redundant = [
                index
                for index in candidates
                if compute_reference_su(codes[selected], codes[index]) >= relevance[index] - 1e-10
            ]
            candidates = [index for index in candidates if index not in redundant]
            if subset_number == 1:
                removed_by[redundant] = selected
    return subset_numbers, removed_by


def make_discrete_data(n_rows):
    """Generate 30 features with one to four states, in clusters that share a latent factor."""
    rng = np.random.default_rng(n_rows)
    labels = (np.arange(n_rows) % 3).astype(np.int32)
    factors = labels + rng.normal(size=(5, n_rows))
    block = (factors[np.arange(30) % 5] + rng.normal(size=(30, n_rows))).astype(np.float32)
    cuts = np.where(np.arange(3) < np.arange(30)[:, None] % 4, [0.5, 1, 2], np.inf)
    codes = (block[..., None] > cuts[:, None]).sum(axis=2)
    return block, cuts.astype(np.float32), codes, labels


@pytest.mark.parametrize("n_rows", [20, 64, 65, 200])
def test_su_and_subsets_match_reference(n_rows):
    block, cuts, codes, labels = make_discrete_data(n_rows)
    first_block = DiscreteFeatures.from_cuts(block[:7], cuts[:7])
    second_block = DiscreteFeatures.from_cuts(block[7:], cuts[7:])
    features = DiscreteFeatures.from_blocks([first_block, second_block])
    su = compute_class_su(features, DiscreteFeatures.from_labels(labels), n_rows)
    np.testing.assert_allclose(su, [compute_reference_su(row, labels) for row in codes], atol=1e-9)

    order = np.argsort(-su, kind="stable")[: np.count_nonzero(su)]
    ranked = DiscreteFeatures.from_cuts(block[order], cuts[order])
    actual = assign_subsets(ranked, su[order], n_rows, max_subsets=3, max_subset_size=1000)
    np.testing.assert_array_equal(actual, assign_reference_subsets(codes[order], su[order], 3))
    assert actual[0].max() == 3


def test_assign_subsets_respects_max_subset_size():
    block = np.random.default_rng(0).normal(size=(7, 200)).astype(np.float32)
    features = DiscreteFeatures.from_cuts(block, np.zeros((7, 1), np.float32))
    relevance = np.full(7, 0.5)
    subset_numbers, _ = assign_subsets(features, relevance, 200, max_subsets=5, max_subset_size=3)
    assert subset_numbers.tolist() == [1, 1, 1, 2, 2, 2, 3]
