"""Feature ranking: relevance, kernel weights and the partition into subsets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from app.core.data.types import Float64Array, IndexArray, Int32Array
from app.core.estimators.partition.discretization import compute_mdl_cuts, compute_three_state_cuts
from app.core.estimators.partition.params import Discretizer, PartitionParams
from app.core.estimators.partition.redundancy import (
    DiscreteFeatures,
    assign_subsets,
    compute_class_su,
)
from app.core.estimators.partition.training_rows import TrainingRows
from app.core.numeric.parallel import map_in_threads
from app.core.numeric.significance import get_degrees_of_freedom
from app.core.numeric.univariate import compute_f_ratios

MAX_SUBSET_FEATURES = 1000
MAX_POOLED_FEATURES = 3000
# Discretization densifies a column, so SU is computed only for the columns of a sparse matrix
# that have the most stored values.
MAX_SPARSE_COLUMNS = 20_000
FALLBACK_FEATURE_COUNT = 10
# In chi-squared units, divided equally among the pooled features. If no feature scores above
# noise, this makes the weights uniform.
_PRIOR_CHI2 = 20
_QUANTILE_KNOT_COUNT = 48


@dataclass(frozen=True)
class Partition:
    """Disjoint subsets of the relevant columns."""

    subsets: list[IndexArray]  # each sorted by descending SU
    represented_by: Int32Array  # per column: the column that removed it in the first pass, or -1


@dataclass(frozen=True)
class ExplainedVariance:
    """One-way ANOVA of each column."""

    fractions: Float64Array  # the between-class fraction of the variance (eta squared)
    excess_chi2: Float64Array  # n_rows * (fraction - that of pure noise at the same rank), or 0

    @classmethod
    def from_rows(cls, rows: TrainingRows, n_jobs: int | None) -> Self:
        labels = np.unique(rows.labels, return_inverse=True)[1].astype(np.int32)
        between_df, within_df = get_degrees_of_freedom(labels)
        if not between_df or not rows.n_features:
            return cls(np.zeros(rows.n_features), np.zeros(rows.n_features))
        f_ratios = _compute_column_f_ratios(rows, labels, n_jobs)
        fractions = f_ratios / (f_ratios + within_df / between_df)
        top_columns = _select_top_indices(fractions, MAX_POOLED_FEATURES)
        # The beta quantile is slow to compute and smooth in log rank, so it is interpolated.
        knots = np.geomspace(1, len(top_columns), _QUANTILE_KNOT_COUNT)
        tail_probabilities = knots / (len(fractions) + 1)
        quantiles = special.betainccinv(between_df / 2, within_df / 2, tail_probabilities)
        log_ranks = np.log1p(np.arange(len(top_columns)))
        null_fractions = np.interp(log_ranks, np.log(knots), quantiles)
        excess_fractions = np.maximum(fractions[top_columns] - null_fractions, 0)
        excess_chi2 = np.zeros(len(fractions))
        excess_chi2[top_columns] = len(rows) * excess_fractions
        return cls(fractions, excess_chi2)


@dataclass(frozen=True)
class Ranking:
    """The relevance of each column under one discretizer."""

    discretizer: Discretizer
    su: Float64Array  # per column: symmetrical uncertainty with the class
    weights: Float64Array  # per column: the relevance weight, which is positive
    relevant_columns: IndexArray  # sorted by descending SU
    pooled_columns: IndexArray  # the top-ranked columns, for the pooled SVM

    @classmethod
    def from_rows(
        cls,
        rows: TrainingRows,
        discretizer: Discretizer,
        variance: ExplainedVariance,
        params: PartitionParams,
        n_jobs: int | None,
    ) -> Self:
        """Rank the columns of `rows`.

        If `mdl` finds no cut point, use `three_state`. If no SU exceeds `relevance_threshold`,
        use the top `FALLBACK_FEATURE_COUNT` columns.
        """
        su = _compute_column_su(rows, discretizer, n_jobs)
        if discretizer == "mdl" and not su.any():
            return cls.from_rows(rows, "three_state", variance, params, n_jobs)
        relevant = np.flatnonzero(su > params.relevance_threshold)
        if not len(relevant):
            relevant = _select_top_indices(su, FALLBACK_FEATURE_COUNT)
        max_relevant = params.max_relevant or len(su)
        max_pooled = min(max_relevant, MAX_POOLED_FEATURES)
        ranked = relevant[_select_top_indices(su[relevant], max_relevant)]
        if discretizer == "mdl":
            return cls(discretizer, su, su + 1e-9, ranked, ranked[:max_pooled])
        # Three-state SU underrates a shift in only one of many classes, so ANOVA selects the
        # pooled columns and sets the weights.
        eligible = relevant if params.relevance_threshold else np.arange(len(su))
        pooled = eligible[_select_top_indices(variance.fractions[eligible], max_pooled)]
        weights = variance.excess_chi2 + _PRIOR_CHI2 / max(1, len(pooled))
        return cls(discretizer, su, weights, ranked, pooled)

    def partition_features(self, rows: TrainingRows, max_subsets: int) -> Partition:
        """Split `relevant_columns` into at most `max_subsets` subsets by redundancy analysis."""
        columns = self.relevant_columns
        blocks = [
            _discretize_columns(rows, block_columns, self.discretizer)
            for block_columns in rows.split_columns(columns)
        ]
        features = DiscreteFeatures.from_blocks(blocks)
        subset_numbers, removed_by = assign_subsets(
            features, self.su[columns], len(rows), max_subsets, MAX_SUBSET_FEATURES
        )
        represented_by = np.full(len(self.su), -1, np.int32)
        represented_by[columns] = np.where(removed_by < 0, -1, columns[removed_by])
        n_subsets = subset_numbers.max(initial=1)
        subsets = [columns[subset_numbers == number] for number in range(1, n_subsets + 1)]
        return Partition(subsets, represented_by)


def compute_max_ranking_rows(n_features: int) -> int:
    """Return the maximum number of rows for computing SU, which decreases with `n_features`."""
    return int(np.clip(2**23 // max(1, n_features), 2**11, 2**14))


def _select_top_indices(scores: Float64Array, count: int) -> IndexArray:
    """Return the indices of the `count` highest scores in descending order, ties by index."""
    threshold = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    candidates = np.flatnonzero(scores >= threshold)
    return candidates[np.argsort(-scores[candidates], kind="stable")[:count]]


def _compute_column_su(
    rows: TrainingRows, discretizer: Discretizer, n_jobs: int | None
) -> Float64Array:
    """Return each column's SU with the class."""
    columns = np.arange(rows.n_features)
    if rows.is_sparse:
        columns = _select_top_indices(rows.count_stored_values().astype(float), MAX_SPARSE_COLUMNS)
    classes = DiscreteFeatures.from_labels(rows.labels)

    def compute_block_su(block_columns: IndexArray) -> Float64Array:
        features = _discretize_columns(rows, block_columns, discretizer)
        return compute_class_su(features, classes, len(rows))

    su = np.zeros(rows.n_features)
    blocks = rows.split_columns(columns)
    su[columns] = np.concatenate(map_in_threads(compute_block_su, blocks, n_jobs))
    return su


def _discretize_columns(
    rows: TrainingRows, columns: IndexArray, discretizer: Discretizer
) -> DiscreteFeatures:
    block = rows.gather_columns(columns)
    if discretizer == "mdl":
        return DiscreteFeatures.from_cuts(block, compute_mdl_cuts(block, rows.labels))
    return DiscreteFeatures.from_cuts(block, compute_three_state_cuts(block))


def _compute_column_f_ratios(
    rows: TrainingRows, labels: Int32Array, n_jobs: int | None
) -> Float64Array:
    if not isinstance(rows.transposed, np.ndarray):
        return compute_f_ratios(rows.transposed[:, rows.row_indices].T.tocsr(), labels)

    def compute_block_f_ratios(block_columns: IndexArray) -> Float64Array:
        return compute_f_ratios(rows.gather_columns(block_columns).T, labels)

    blocks = rows.split_columns(np.arange(rows.n_features))
    return np.concatenate(map_in_threads(compute_block_f_ratios, blocks, n_jobs))
