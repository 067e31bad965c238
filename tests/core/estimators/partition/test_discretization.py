import math

import numpy as np
import pytest
from scipy.stats import entropy

from app.core.estimators.partition.discretization import (
    MAX_CUTS,
    compute_mdl_cuts,
    compute_three_state_cuts,
)


def compute_entropy(labels):
    return entropy(np.bincount(labels), base=2)


def compute_reference_mdl_cuts(values, labels):
    """Apply the published recursion of Fayyad and Irani (1993)."""
    n_rows = len(labels)
    candidates = np.unique(values)[:-1]
    if not len(candidates):
        return []
    splits = [(labels[values <= cut], labels[values > cut]) for cut in candidates]
    costs = np.array(
        [sum(len(side) * compute_entropy(side) for side in split) / n_rows for split in splits]
    )
    best_index = costs.round(11).argmin()
    left, right = splits[best_index]
    parent_term, left_term, right_term = (
        len(set(node_labels)) * compute_entropy(node_labels)
        for node_labels in (labels, left, right)
    )
    delta = math.log2(3 ** len(set(labels)) - 2) - (parent_term - left_term - right_term)
    gain = compute_entropy(labels) - costs[best_index]
    if gain <= (math.log2(n_rows - 1) + delta) / n_rows + 1e-12:
        return []
    is_left = values <= candidates[best_index]
    left_cuts = compute_reference_mdl_cuts(values[is_left], left)
    right_cuts = compute_reference_mdl_cuts(values[~is_left], right)
    return [*left_cuts, candidates[best_index], *right_cuts]


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize("decimals", [0, 5])
def test_mdl_cuts_match_reference(n_classes, decimals):
    rng = np.random.default_rng(n_classes)
    labels = rng.integers(0, n_classes, 90).astype(np.int32)
    signal = np.linspace(0, 4, 12)[:, None] * (labels - labels.mean())
    block = (rng.normal(size=(12, 90)) + signal).round(decimals).astype(np.float32)
    actual = [cuts[np.isfinite(cuts)].tolist() for cuts in compute_mdl_cuts(block, labels)]
    assert actual == [compute_reference_mdl_cuts(values, labels) for values in block]
    assert not actual[0]
    assert len(actual[-1]) >= n_classes - 1


def test_mdl_does_not_cut_between_equal_values():
    block = np.array([[0.0, -0.0] * 20], np.float32)
    assert np.isinf(compute_mdl_cuts(block, np.arange(40, dtype=np.int32) % 2)).all()


def test_mdl_respects_max_cuts():
    labels = np.repeat(np.arange(50, dtype=np.int32), 20)
    [cuts] = compute_mdl_cuts(labels[None].astype(np.float32), labels)
    assert len(np.unique(cuts[np.isfinite(cuts)])) == MAX_CUTS


def test_three_state_cuts_at_half_standard_deviation():
    block = np.random.default_rng(0).lognormal(size=(5, 33)).astype(np.float32)
    expected = block.mean(axis=1)[:, None] + block.std(axis=1)[:, None] * [-0.5, 0.5]
    np.testing.assert_allclose(compute_three_state_cuts(block), expected, atol=1e-5)
