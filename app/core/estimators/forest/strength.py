"""Breiman's strength and correlation (equations 3 to 8 of the paper), from held-out votes."""

from dataclasses import dataclass

import numpy as np

from app.core.data.types import Float64Array, Int32Array, Matrix
from app.core.estimators.forest.predictor import Forest
from app.core.estimators.forest.sampling import SeedArray, make_bootstrap_sampler, sample_bootstrap

NO_VOTE = -1


@dataclass(frozen=True)
class StrengthEstimate:
    strength: float
    correlation: float
    # correlation / strength**2. It bounds the error only if strength > 0, and is otherwise None.
    c_s2: float | None


def compute_strength_and_correlation(
    tree_votes: Int32Array, labels: Int32Array, n_classes: int
) -> StrengthEstimate:
    """Estimate both from `tree_votes[row, tree]`: a class, or `NO_VOTE` for an in-bag row."""
    has_vote = tree_votes != NO_VOTE
    if not has_vote.any():
        return StrengthEstimate(0.0, 0.0, None)
    row_mask = has_vote.any(axis=1)
    tree_mask = has_vote.any(axis=0)
    votes = tree_votes[row_mask][:, tree_mask]
    labels = labels[row_mask]
    n_votes_per_tree = has_vote.sum(axis=0)[tree_mask]

    counts = np.array([np.bincount(row[row != NO_VOTE], minlength=n_classes) for row in votes])
    vote_fractions = counts / counts.sum(axis=1, keepdims=True)  # eq. 3
    is_true_class = labels[:, None] == np.arange(n_classes)
    incorrect_fractions = np.where(is_true_class, -1, vote_fractions)
    margins = vote_fractions[is_true_class] - incorrect_fractions.max(axis=1)
    strength = float(margins.mean())  # eq. 4

    top_incorrect_classes = incorrect_fractions.argmax(axis=1)  # eq. 8
    p_correct = (votes == labels[:, None]).sum(axis=0) / n_votes_per_tree  # eq. 6
    p_incorrect = (votes == top_incorrect_classes[:, None]).sum(axis=0) / n_votes_per_tree  # eq. 7
    # The variance of each tree's raw margin. Equation 5 misprints the minus as a plus.
    margin_variances = p_correct + p_incorrect - (p_correct - p_incorrect) ** 2
    mean_std = np.sqrt(margin_variances).mean()
    correlation = float(margins.var() / mean_std**2) if mean_std != 0 else 0.0
    c_s2 = correlation / strength**2 if strength > 0 else None
    return StrengthEstimate(strength, correlation, c_s2)


def compute_oob_strength(
    forest: Forest,
    seeds: SeedArray,
    prepared: Matrix,
    labels: Int32Array,
    class_weights: Float64Array,
) -> StrengthEstimate:
    """Estimate strength and correlation from the out-of-bag rows, regenerated from `seeds`."""
    votes = forest.predict_per_tree(prepared)
    sampler = make_bootstrap_sampler(labels, class_weights)
    multiplicities = np.empty_like(labels)
    for tree, seed in enumerate(seeds):
        sample_bootstrap(sampler, np.array([seed]), multiplicities)
        votes[multiplicities > 0, tree] = NO_VOTE
    return compute_strength_and_correlation(votes, labels, forest.n_classes)
