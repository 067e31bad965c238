"""Fitting of the final SVMs, and their assembly into one `SvmEnsemble`."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array, Matrix
from app.core.estimators.partition.distances import FittedSvm, fit_svm
from app.core.estimators.partition.params import PartitionParams
from app.core.estimators.partition.predictor import SvmEnsemble
from app.core.estimators.partition.ranking import Ranking
from app.core.estimators.partition.search import Hyperparameters, tune_subset
from app.core.estimators.partition.training_rows import TrainingRows
from app.core.numeric.parallel import map_in_threads

# An SVM's training time is quadratic in the number of rows. Above this many rows, the pooled SVM
# is the mean of several SVMs, one per shard.
SHARD_ROWS = 2048
MAX_SHARDS = 16
_MAX_POOLED_CELLS = 2**24


@dataclass(frozen=True)
class EnsembleFitResult:
    predictor: SvmEnsemble
    reliance: Float64Array  # per prepared column
    subset_costs: list[float]  # C of each voting subset
    subset_gammas: list[float]
    n_fitted_rows: int  # the number of rows used by at least one SVM


class _MergedSupport(NamedTuple):
    """The support vectors of all SVMs, those of the subsets first, and their coefficients."""

    row_indices: IndexArray
    subset_coefficients: Float32Array
    pooled_coefficients: Float32Array


def fit_ensemble(
    rows: TrainingRows,
    shards: list[TrainingRows],
    ranking: Ranking,
    subsets: list[IndexArray],
    hyperparameters: Hyperparameters,
    params: PartitionParams,
    seed: int,
    n_jobs: int | None,
) -> EnsembleFitResult:
    """Fit one SVM per subset on `shards[0]`, and the pooled SVM on as many shards as allowed."""
    feature_weights = hyperparameters.get_feature_weights(ranking)
    pooled_weight = params.pooled_share or 0
    pooled_columns = ranking.pooled_columns if pooled_weight else np.empty(0, np.intp)
    segments = [*subsets, np.setdiff1d(pooled_columns, np.concatenate(subsets))]
    columns = np.concatenate(segments)
    max_shards = _compute_max_shards(rows, columns) if pooled_weight else 1
    shards = shards[:max_shards]

    def fit_subset_svm(subset: IndexArray) -> FittedSvm:
        if params.search == "per_subset":
            gamma, cost = tune_subset(shards[0], subset, ranking, hyperparameters, params, seed)
        else:
            gamma = hyperparameters.gamma
            cost = hyperparameters.cost
        return fit_svm(shards[0], subset, feature_weights, gamma, cost, sensitivity_stride=1)

    def fit_pooled_svm(shard: TrainingRows) -> FittedSvm:
        gamma = hyperparameters.gamma
        cost = hyperparameters.cost
        return fit_svm(shard, columns, feature_weights, gamma, cost, sensitivity_stride=len(shards))

    subset_svms = map_in_threads(fit_subset_svm, subsets, n_jobs)
    shard_svms = map_in_threads(fit_pooled_svm, shards, n_jobs) if pooled_weight else []
    svms = list(subset_svms)
    svm_columns = list(subsets)
    vote_weights = (1 - pooled_weight) * hyperparameters.compute_subset_weights(ranking, subsets)
    if pooled_weight:
        svms.append(_average_svms(shard_svms))
        svm_columns.append(columns)
        vote_weights = np.append(vote_weights, pooled_weight)

    # The stored columns are scaled once, for all SVMs. Each gamma is multiplied by a ratio that
    # renormalizes the feature weights over the columns of its SVM.
    total_weight = feature_weights[columns].sum()
    scales = np.sqrt(feature_weights[columns] / total_weight).astype(np.float32)
    weight_sums = np.array([feature_weights[indices].sum() for indices in svm_columns])
    ratios = np.divide(total_weight, weight_sums, out=np.ones(len(svms)), where=weight_sums > 0)
    gammas = np.array([svm.gamma for svm in svms]) * ratios

    support = _merge_support_vectors(shards, subset_svms, shard_svms)
    vectors = rows.select_rows(support.row_indices).gather_scaled_columns(columns, scales)
    support_values, support_offsets, support_indices = _flatten_support_vectors(vectors)
    segment_offsets = np.cumsum([0, *map(len, segments)], dtype=np.int32)
    damping = rows.damping
    predictor = SvmEnsemble(
        factors=damping.factors if damping else np.empty((0, rows.n_features), np.float32),
        segment_offsets=segment_offsets,
        columns=columns.astype(np.int32),
        scales=scales * damping.scales[columns] if damping else scales,
        support_values=support_values,
        support_offsets=support_offsets,
        support_indices=support_indices,
        squared_norms=_compute_squared_norms(vectors, segment_offsets),
        gammas=gammas.astype(np.float32),
        coefficients=support.subset_coefficients,
        pooled_coefficients=support.pooled_coefficients,
        intercepts=np.array([svm.intercepts for svm in svms]),
        vote_weights=vote_weights.astype(np.float32),
        inverse_temperature=hyperparameters.inverse_temperature,
        uses_majority_vote=params.voting == "majority",
    )
    reliance_weights = np.ones(len(svms)) if predictor.uses_majority_vote else vote_weights
    return EnsembleFitResult(
        predictor=predictor,
        reliance=_compute_reliance(rows, svms, svm_columns, reliance_weights),
        subset_costs=[svm.cost for svm in subset_svms],
        subset_gammas=[svm.gamma for svm in subset_svms],
        n_fitted_rows=len(np.unique(np.concatenate([shard.row_indices for shard in shards]))),
    )


def _compute_max_shards(rows: TrainingRows, columns: IndexArray) -> int:
    """Limit the shard count, because every support vector is stored and read per prediction."""
    cells_per_row: float = len(columns)
    if rows.is_sparse:  # a value and an index per stored entry
        cells_per_row = 2 * int(rows.count_stored_values()[columns].sum()) / len(rows)
    return max(1, int(_MAX_POOLED_CELLS / SHARD_ROWS / (cells_per_row + rows.n_classes)))


def _average_svms(shard_svms: list[FittedSvm]) -> FittedSvm:
    """Average the intercepts and sensitivities. `_merge_support_vectors` averages coefficients."""
    return shard_svms[0]._replace(
        intercepts=np.mean([svm.intercepts for svm in shard_svms], axis=0),
        sensitivity=np.mean([svm.sensitivity for svm in shard_svms], axis=0),
    )


def _merge_support_vectors(
    shards: list[TrainingRows], subset_svms: list[FittedSvm], shard_svms: list[FittedSvm]
) -> _MergedSupport:
    """Collect the rows with a nonzero coefficient in any SVM, and align the coefficients."""
    n_outputs = len(subset_svms[0].coefficients)
    subset_mask = np.any([svm.coefficients.any(axis=0) for svm in subset_svms], axis=0)
    subset_rows = shards[0].row_indices[subset_mask]
    subset_coefficients = np.empty((len(subset_svms), n_outputs, len(subset_rows)), np.float32)
    for destination, svm in zip(subset_coefficients, subset_svms, strict=True):
        svm.coefficients.compress(subset_mask, axis=1, out=destination)
    if not shard_svms:
        return _MergedSupport(
            subset_rows, subset_coefficients, np.zeros((n_outputs, 0), np.float32)
        )

    shard_masks = [svm.coefficients.any(axis=0) for svm in shard_svms]
    shard_rows = [shard.row_indices[mask] for shard, mask in zip(shards, shard_masks, strict=True)]
    row_indices = np.append(subset_rows, np.setdiff1d(np.concatenate(shard_rows), subset_rows))
    order = row_indices.argsort()
    pooled_coefficients = np.zeros((n_outputs, len(row_indices)), np.float32)
    for svm, mask, support_rows in zip(shard_svms, shard_masks, shard_rows, strict=True):
        vector_indices = order[row_indices.searchsorted(support_rows, sorter=order)]
        pooled_coefficients[:, vector_indices] += svm.coefficients[:, mask]
    pooled_coefficients /= np.float32(len(shard_svms))
    return _MergedSupport(row_indices, subset_coefficients, pooled_coefficients)


def _flatten_support_vectors(vectors: Matrix) -> tuple[Float32Array, Int32Array, Int32Array]:
    """Return the `support_values`, `support_offsets` and `support_indices` of `SvmEnsemble`."""
    if isinstance(vectors, np.ndarray):
        return vectors.ravel(), np.empty(0, np.int32), np.empty(0, np.int32)
    return vectors.data, vectors.indptr.astype(np.int32), vectors.indices.astype(np.int32)


def _compute_squared_norms(vectors: Matrix, segment_offsets: Int32Array) -> Float32Array:
    """Return the squared norm of each column of `vectors` within each segment of its rows."""
    bounds = pairwise(segment_offsets)
    return np.array([(vectors[start:stop] ** 2).sum(axis=0) for start, stop in bounds], np.float32)


def _compute_reliance(
    rows: TrainingRows,
    svms: list[FittedSvm],
    svm_columns: list[IndexArray],
    svm_weights: Float64Array,
) -> Float64Array:
    """Return the weighted sum of the SVMs' sensitivities, normalized to sum to 1."""
    reliance = np.zeros(rows.n_features)
    for svm, columns, weight in zip(svms, svm_columns, svm_weights, strict=True):
        reliance[columns] += weight * svm.sensitivity
    if rows.damping:
        reliance = rows.damping.backproject_reliance(reliance)
    return reliance / (reliance.sum() or 1)
