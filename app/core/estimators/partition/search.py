"""Hyperparameter search by inner cross-validation.

It selects the discretizer, the feature weights, damping, C, gamma and the number of voters.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array
from app.core.estimators.calibration import smooth_labels
from app.core.estimators.partition.distances import DistanceMatrix
from app.core.estimators.partition.factors import fit_damping
from app.core.estimators.partition.params import Discretizer, PartitionParams
from app.core.estimators.partition.ranking import ExplainedVariance, Ranking
from app.core.estimators.partition.training_rows import Damping, TrainingRows
from app.core.numeric.parallel import map_in_threads
from app.core.numeric.splits import Fold

MAX_JOINT_SEARCH_ROWS = 1024
MAX_SUBSET_SEARCH_ROWS = 256
_DEFAULT_COST = 16
_DEFAULT_GAMMA = 0.125
# Validation scores on a few dozen rows are noisy, so a candidate replaces the default only if it
# is better by this many standard errors.
_MIN_GAIN_STANDARD_ERRORS = 2
_REDUCED_VOTER_COUNTS = (8, 3, 1)
_SIGMOID_LOSS_SLOPE = 5
_INVERSE_TEMPERATURES = np.geomspace(0.25, 16, 19)


class RankingKey(NamedTuple):
    """The hyperparameters that determine a `Ranking`."""

    discretizer: Discretizer
    damping: Damping | None


@dataclass(frozen=True)
class Hyperparameters:
    """One candidate configuration of the ensemble."""

    discretizer: Discretizer
    damping: Damping | None
    is_weighted: bool  # whether features and subsets are weighted by relevance
    cost: float  # the SVM's C
    gamma: float
    n_voters: int
    inverse_temperature: float = 2.0

    @property
    def ranking_key(self) -> RankingKey:
        return RankingKey(self.discretizer, self.damping)

    def get_feature_weights(self, ranking: Ranking) -> Float64Array:
        return ranking.weights if self.is_weighted else np.ones(len(ranking.weights))

    def compute_subset_weights(self, ranking: Ranking, subsets: list[IndexArray]) -> Float64Array:
        """Return the relative vote weights of `subsets`, which sum to 1."""
        if self.is_weighted:
            weight_sums = [ranking.weights[columns].sum() for columns in subsets]
            if any(weight_sums):
                return np.asarray(np.divide(weight_sums, sum(weight_sums)))
        return np.ones(len(subsets)) / len(subsets)


@dataclass(frozen=True)
class _InnerFold:
    """One validation fold. Features are ranked and partitioned on its training rows only."""

    masked_rows: TrainingRows  # all rows, with weight 0 for the test rows
    train_rows: TrainingRows
    test_indices: IndexArray
    rankings: dict[RankingKey, Ranking]

    def compute_margins(
        self,
        columns: IndexArray,
        candidate: Hyperparameters,
        gammas: Float32Array,
        costs: Float32Array,
    ) -> Float32Array:
        """Return the test margins of an SVM on `columns`.

        The shape is (n_gammas, n_costs, n_outputs, n_test_rows).
        """
        feature_weights = candidate.get_feature_weights(self.rankings[candidate.ranking_key])
        damped_rows = self.masked_rows.apply_damping(candidate.damping)
        matrix = DistanceMatrix.from_rows(damped_rows, columns, feature_weights)
        return _compute_test_margins(matrix, self.masked_rows, self.test_indices, gammas, costs)

    def compute_pooled_margins(
        self, candidate: Hyperparameters, gammas: Float32Array, costs: Float32Array
    ) -> Float32Array:
        columns = self.rankings[candidate.ranking_key].pooled_columns
        return self.compute_margins(columns, candidate, gammas, costs)

    def compute_subset_margins(
        self,
        candidate: Hyperparameters,
        gammas: Float32Array,
        costs: Float32Array,
        voter_counts: list[int],
    ) -> Float32Array:
        """Return the mean margins of the first n subsets, stacked for each n in `voter_counts`."""
        ranking = self.rankings[candidate.ranking_key]
        train_rows = self.train_rows.apply_damping(candidate.damping)
        subsets = ranking.partition_features(train_rows, max(voter_counts)).subsets
        vote_weights = np.zeros((len(subsets), len(voter_counts)), np.float32)
        for index, n_voters in enumerate(voter_counts):
            subset_weights = candidate.compute_subset_weights(ranking, subsets[:n_voters])
            vote_weights[:n_voters, index] = subset_weights
        weighted_margins = (
            np.multiply.outer(weights, self.compute_margins(columns, candidate, gammas, costs))
            for weights, columns in zip(vote_weights, subsets, strict=True)
        )
        return np.asarray(sum(weighted_margins))


def search_hyperparameters(
    training_rows: TrainingRows, params: PartitionParams, seed: int, n_jobs: int | None
) -> Hyperparameters:
    """Select the feature options, C and gamma jointly, and then the number of voters."""
    gammas = _build_grid(params.gamma)
    costs = _build_grid(params.C)
    gamma_index = _find_nearest_index(gammas, _DEFAULT_GAMMA)
    cost_index = _find_nearest_index(costs, _DEFAULT_COST)
    damping = fit_damping(training_rows, seed) if params.damp_factors else None
    candidates = _list_candidates(
        params, damping, float(costs[cost_index]), float(gammas[gamma_index])
    )
    rows = training_rows.subsample_for_validation(MAX_JOINT_SEARCH_ROWS, seed)
    splits = rows.split_into_folds(params.inner_folds or 0, seed)
    is_fixed = len(candidates) == 1 and params.voters != "auto" and not params.pooled_share
    if not splits or (is_fixed and params.search == "per_subset"):
        return candidates[0]

    def evaluate_candidates(split: Fold) -> tuple[_InnerFold, Float32Array]:
        fold = _build_inner_fold(rows, split, candidates, params)
        test_labels = rows.labels[fold.test_indices]
        label_margins = []
        for candidate in candidates:
            if params.pooled_share:  # the pooled SVM is a cheap proxy for the whole ensemble
                margins = fold.compute_pooled_margins(candidate, gammas, costs)
            else:
                voter_counts = [candidate.n_voters]
                margins = fold.compute_subset_margins(candidate, gammas, costs, voter_counts)[0]
            label_margins.append(_compute_label_margins(margins, test_labels))
        return fold, np.array(label_margins)

    folds, fold_margins = zip(*map_in_threads(evaluate_candidates, splits, n_jobs), strict=True)
    test_rows = rows.select_rows(np.concatenate([fold.test_indices for fold in folds]))
    candidate_index, gamma_index, cost_index = _select_best_index(
        np.concatenate(fold_margins, axis=-1), test_rows, default_index=(0, gamma_index, cost_index)
    )
    selected = replace(
        candidates[candidate_index], gamma=float(gammas[gamma_index]), cost=float(costs[cost_index])
    )
    return _tune_voting(selected, folds, test_rows, params, n_jobs)


def tune_subset(
    training_rows: TrainingRows,
    columns: IndexArray,
    ranking: Ranking,
    hyperparameters: Hyperparameters,
    params: PartitionParams,
    seed: int,
) -> tuple[float, float]:
    """Return the (gamma, C) with the fewest validation errors, as in the paper's grid search.

    Larger margins break ties.
    """
    gammas = _build_grid(params.gamma)
    costs = _build_grid(params.C)
    rows = training_rows.subsample_for_validation(MAX_SUBSET_SEARCH_ROWS, seed)
    matrix = DistanceMatrix.from_rows(rows, columns, hyperparameters.get_feature_weights(ranking))
    errors = np.zeros((len(gammas), len(costs)))
    for _, test in rows.split_into_folds(params.inner_folds or 0, seed):
        margins = _compute_test_margins(matrix, rows.mask_rows(test), test, gammas, costs)
        label_margins = _compute_label_margins(margins, rows.labels[test])
        tie_breakers = _compute_sigmoid_loss(label_margins) / (2 * len(rows))
        errors += ((label_margins <= 0) + tie_breakers) @ rows.weights[test]
    if not np.ptp(errors):  # no fold was trained on the classes of its test rows
        return hyperparameters.gamma, hyperparameters.cost
    gamma_index, cost_index = np.unravel_index(errors.argmin(), errors.shape)
    return float(gammas[gamma_index]), float(costs[cost_index])


def _tune_voting(
    candidate: Hyperparameters,
    folds: tuple[_InnerFold, ...],
    test_rows: TrainingRows,
    params: PartitionParams,
    n_jobs: int | None,
) -> Hyperparameters:
    """Return `candidate` with the best `n_voters` and `inverse_temperature`."""
    voter_counts = [candidate.n_voters]
    if params.voters == "auto":
        voter_counts += [count for count in _REDUCED_VOTER_COUNTS if count < candidate.n_voters]
    gammas = _build_grid(candidate.gamma)
    costs = _build_grid(candidate.cost)
    pooled_weight = params.pooled_share or 0

    def compute_ensemble_margins(fold: _InnerFold) -> Float32Array:
        subset_margins = fold.compute_subset_margins(candidate, gammas, costs, voter_counts)
        margins = (1 - pooled_weight) * subset_margins
        if pooled_weight:
            margins += pooled_weight * fold.compute_pooled_margins(candidate, gammas, costs)
        return margins[:, 0, 0]

    margins = np.concatenate(map_in_threads(compute_ensemble_margins, folds, n_jobs), axis=-1)
    label_margins = _compute_label_margins(margins, test_rows.labels)
    [best_index] = _select_best_index(label_margins, test_rows, default_index=(0,))
    return replace(
        candidate,
        n_voters=voter_counts[best_index],
        inverse_temperature=_fit_inverse_temperature(margins[best_index], test_rows),
    )


def _list_candidates(
    params: PartitionParams, damping: Damping | None, cost: float, gamma: float
) -> list[Hyperparameters]:
    """List the allowed combinations of discretizer, damping and weighting, the default first."""
    all_discretizers: tuple[Discretizer, ...] = ("three_state", "mdl")
    discretizers = [name for name in all_discretizers if params.discretiser in (name, "auto")]
    is_damping_searched = params.damp_factors == "auto"
    default_damping = None if is_damping_searched else damping
    keys = [RankingKey(discretizer, default_damping) for discretizer in discretizers]
    if is_damping_searched and damping:
        keys.append(RankingKey(discretizers[0], damping))
    n_voters = params.n_estimators
    if isinstance(params.voters, int):
        n_voters = min(params.voters, n_voters)
    return [
        Hyperparameters(
            discretizer=key.discretizer,
            damping=key.damping,
            is_weighted=weighting == "relevance",
            cost=cost,
            gamma=gamma,
            n_voters=n_voters,
        )
        for key, weighting in product(keys, ("relevance", "equal"))
        if params.feature_weights in (weighting, "auto")
    ]


def _build_inner_fold(
    rows: TrainingRows, split: Fold, candidates: list[Hyperparameters], params: PartitionParams
) -> _InnerFold:
    train, test = split
    train_rows = rows.select_rows(train)
    variances = {
        damping: ExplainedVariance.from_rows(train_rows.apply_damping(damping), n_jobs=1)
        for damping in {candidate.damping for candidate in candidates}
    }
    rankings = {}
    for key in {candidate.ranking_key for candidate in candidates}:
        damped_rows = train_rows.apply_damping(key.damping)
        variance = variances[key.damping]
        rankings[key] = Ranking.from_rows(damped_rows, key.discretizer, variance, params, n_jobs=1)
    return _InnerFold(rows.mask_rows(test), train_rows, test, rankings)


def _build_grid(values: float | list[float] | None) -> Float32Array:
    return np.unique(np.array(values, np.float32))


def _find_nearest_index(grid: Float32Array, value: float) -> int:
    """Return the index in `grid` that is nearest to `value` on a log scale."""
    return int(np.abs(np.log(grid / value)).argmin())


def _compute_test_margins(
    matrix: DistanceMatrix,
    masked_rows: TrainingRows,
    test_indices: IndexArray,
    gammas: Float32Array,
    costs: Float32Array,
) -> Float32Array:
    """Fit the whole grid, and return margins of shape (n_gammas, n_costs, n_outputs, n_test)."""
    return np.array(
        [matrix.fit_path(masked_rows, gamma, costs).margins[..., test_indices] for gamma in gammas]
    )


def _compute_label_margins(margins: Float32Array, labels: Int32Array) -> Float32Array:
    """Return half the true class's margin minus half the highest other class's margin.

    The result is positive for a correct prediction. For two classes it is the signed margin.
    """
    n_outputs = margins.shape[-2]
    if n_outputs == 1:
        return np.where(labels == 1, margins[..., 0, :], -margins[..., 0, :])
    is_true_class = labels == np.arange(n_outputs)[:, None]
    true_margins = margins[..., labels, np.arange(len(labels))]
    max_other_margins = margins.max(axis=-2, where=~is_true_class, initial=-np.inf)
    return np.asarray((true_margins - max_other_margins) / 2)


def _compute_sigmoid_loss(label_margins: Float32Array) -> Float64Array:
    """Return a smoothed 0-1 loss, in which a small margin counts as a fraction of an error."""
    return np.asarray(expit(-_SIGMOID_LOSS_SLOPE * label_margins.astype(np.float64)))


def _select_best_index(
    label_margins: Float32Array, test_rows: TrainingRows, default_index: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the index whose loss, relative to `default_index`, has the lowest upper bound.

    The index covers all axes of `label_margins` but the last. A group is one observation.
    """
    losses = _compute_sigmoid_loss(label_margins) * test_rows.weights
    order = np.argsort(test_rows.group_ids, kind="stable")
    group_offsets = np.unique(test_rows.group_ids[order], return_index=True)[1]
    row_differences = (losses - losses[default_index])[..., order]
    differences = np.add.reduceat(row_differences, group_offsets, axis=-1)
    half_widths = _MIN_GAIN_STANDARD_ERRORS * differences.std(axis=-1) / np.sqrt(len(group_offsets))
    upper_bounds = differences.mean(axis=-1) + half_widths
    if upper_bounds.min() >= 0:
        return default_index
    return tuple(map(int, np.unravel_index(upper_bounds.argmin(), upper_bounds.shape)))


def _fit_inverse_temperature(margins: Float32Array, test_rows: TrainingRows) -> float:
    """Return the multiplier of `margins` that minimizes log loss on Platt-smoothed labels."""
    scores = np.concatenate([-margins, margins]) if len(margins) == 1 else margins
    targets = smooth_labels(test_rows.labels, len(scores), len(test_rows)).T * test_rows.weights
    log_likelihoods = [
        (log_softmax(inverse_temperature * scores, axis=0) * targets).sum()
        for inverse_temperature in _INVERSE_TEMPERATURES
    ]
    return float(_INVERSE_TEMPERATURES[np.argmax(log_likelihoods)])
