"""Finds the rows of a cohort that are altered copies of training rows.

A row is a copy if its nearest training row is much nearer than other training rows are. The limit
on that ratio of distances is set from the ratios of the training rows themselves.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from app.core.data.hashing import hash_rows
from app.core.data.types import Float32Array, Float64Array, IndexArray
from app.core.evaluation.row_distances import (
    DistanceFunction,
    Distances,
    compute_order_distances,
    compute_value_distances,
)
from app.core.numeric.splits import space_indices

NO_MATCH = -1
_CANDIDATE_COUNT = 6
# The distance to compare with is that of the third nearest row, as the second may be a replicate.
_REFERENCE_INDEX = 2
_MIN_COLUMNS = 4
_MAX_NARROW_COLUMNS = 64
_MIN_RATIO_LIMIT = 0.03
_MAX_RATIO_LIMIT = 0.25
_LIMIT_QUANTILE = 0.01
_LIMIT_FACTOR = 0.3
_MAX_CALIBRATION_ROWS = 500
_MAX_BLOCK_CELLS = 2**22
_MAX_SCALED_VALUE = 1e9


def find_near_duplicates(train: Float32Array, cohort: Float32Array) -> IndexArray:
    """Return the index of the training row that each cohort row copies, or NO_MATCH."""
    matches = np.full(len(cohort), NO_MATCH)
    if train.shape[1] < _MIN_COLUMNS:
        return matches
    distinct_rows = np.sort(np.unique(hash_rows(train), return_index=True)[1])
    if len(distinct_rows) <= _REFERENCE_INDEX + 1:
        return matches
    for search, queries in _list_searches(train[distinct_rows], cohort):
        pending = np.flatnonzero(matches == NO_MATCH)
        if not len(pending):
            break
        nearest, ratios = search.find_nearest(queries[pending])
        is_copy = ratios < search.compute_ratio_limit()
        matches[pending[is_copy]] = distinct_rows[nearest[is_copy]]
    return matches


@dataclass(frozen=True)
class _NeighborSearch:
    """Selects candidates by Euclidean distance, which is fast, then applies `compute_distances`."""

    train: Float32Array
    compute_distances: DistanceFunction

    def compute_ratio_limit(self) -> float:
        rows = space_indices(len(self.train), _MAX_CALIBRATION_ROWS)
        _, ratios = self.find_nearest(self.train[rows], excluded=rows)
        # A smaller ratio shows a copy within the training data.
        distinct_ratios = np.append(ratios[ratios >= _MIN_RATIO_LIMIT], 1)
        limit = _LIMIT_FACTOR * np.quantile(distinct_ratios, _LIMIT_QUANTILE)
        return float(np.clip(limit, _MIN_RATIO_LIMIT, _MAX_RATIO_LIMIT))

    def find_nearest(
        self, queries: Float32Array, excluded: IndexArray | None = None
    ) -> tuple[IndexArray, Float64Array]:
        """Return each query's nearest training row, other than `excluded`, and its ratio."""
        candidates = self._find_candidates(queries, excluded)
        distances, differing_counts = self._compare_rows(queries, candidates)
        order = distances.argsort(axis=1, kind="stable")
        rows = np.arange(len(queries))
        nearest, reference = (rows, order[:, 0]), (rows, order[:, _REFERENCE_INDEX])
        # Two rows can also be near because one has few distinct values, and is near to many.
        others = self._compare_rows(self.train[candidates[nearest]], candidates[reference][:, None])
        spacings = np.minimum(distances[reference], others.values[:, 0])
        counts = np.minimum(differing_counts[reference], others.differing_counts[:, 0])
        with np.errstate(invalid="ignore", divide="ignore"):
            # Rows that differ from their neighbors in few columns can agree by chance.
            ratios = distances[nearest] / spacings + 0.5**counts
        return candidates[nearest], np.fmin(np.where(spacings < np.inf, ratios, 1), 1)

    def _find_candidates(self, queries: Float32Array, excluded: IndexArray | None) -> IndexArray:
        means = np.nan_to_num(self.train).sum(axis=0) / (~np.isnan(self.train)).sum(axis=0).clip(1)
        train = np.nan_to_num(self.train - means.astype(np.float32))
        half_norms = np.square(train).sum(axis=1) / 2
        count = min(_CANDIDATE_COUNT, len(train) - 1)
        candidates = np.empty((len(queries), count), np.intp)
        for block in _split_rows(len(queries), len(train)):
            similarities = np.nan_to_num(queries[block] - means.astype(np.float32)) @ train.T
            similarities -= half_norms
            rows = np.arange(len(similarities))
            if excluded is not None:
                similarities[rows, excluded[block]] = -np.inf
            for index in range(count):  # a few passes of argmax are faster than argpartition
                candidates[block, index] = similarities.argmax(axis=1)
                similarities[rows, candidates[block, index]] = -np.inf
        return candidates

    def _compare_rows(self, queries: Float32Array, candidates: IndexArray) -> Distances:
        """The distance is infinite unless two rows share over half of their observed columns."""
        result = Distances(np.empty(candidates.shape), np.empty(candidates.shape))
        for block in _split_rows(len(queries), queries.shape[1] ** 2):
            for index in range(candidates.shape[1]):
                first, second = queries[block], self.train[candidates[block, index]]
                distances, result.differing_counts[block, index] = self.compute_distances(
                    first, second
                )
                is_missing = np.isnan([first, second])
                shared_counts = (~is_missing.any(axis=0)).sum(axis=1)
                is_comparable = 2 * shared_counts > (~is_missing.all(axis=0)).sum(axis=1)
                result.values[block, index] = np.where(is_comparable, distances, np.inf)
        return result


def _list_searches(
    train: Float32Array, cohort: Float32Array
) -> Iterator[tuple[_NeighborSearch, Float32Array]]:
    """Yield one search and its queries for each kind of alteration."""
    # Rounded or edited values
    yield _create_value_search(train, cohort)
    # A transform of each sample
    yield _NeighborSearch(_rank_values(train, 1), compute_order_distances), _rank_values(cohort, 1)
    # A gain, in rows that are too short to be identified by their order
    if train.shape[1] <= _MAX_NARROW_COLUMNS:
        yield _create_value_search(_divide_by_totals(train), _divide_by_totals(cohort))
    # A transform of each feature
    yield _NeighborSearch(_rank_features(train), compute_value_distances), _rank_features(cohort)


def _create_value_search(
    train: Float32Array, cohort: Float32Array
) -> tuple[_NeighborSearch, Float32Array]:
    """Give each column unit variance, so that all count equally in the choice of candidates."""
    scales = np.ma.masked_invalid(train.astype(np.float64)).std(axis=0).filled(0)
    scales[scales == 0] = np.inf
    scaled_train, scaled_cohort = (
        (rows / scales).clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE).astype(np.float32)
        for rows in (train, cohort)
    )
    return _NeighborSearch(scaled_train, compute_value_distances), scaled_cohort


def _divide_by_totals(values: Float32Array) -> Float32Array:
    totals = np.nansum(abs(values), axis=1, dtype=np.float64, keepdims=True)
    return np.asarray(values / totals.clip(1e-300), np.float32)


def _rank_features(values: Float32Array) -> Float32Array:
    """Rank each column, and append those ranks' order within each row.

    Without the latter, the lowest rows of any two datasets would be near each other.
    """
    ranks = _rank_values(values, 0)
    return np.hstack([ranks, _rank_values(ranks, 1)])


def _rank_values(values: Float32Array, axis: int) -> Float32Array:
    """Return ranks from 1 to 2 along `axis`. Ties share their mean rank, and a NaN remains."""
    is_missing = np.isnan(values)
    ranks = stats.rankdata(np.where(is_missing, np.inf, values), axis=axis) - 0.5
    ranks /= (~is_missing).sum(axis=axis, keepdims=True).clip(1)
    return np.where(is_missing, np.nan, 1 + ranks).astype(np.float32)


def _split_rows(row_count: int, cells_per_row: int) -> Iterator[slice]:
    size = max(1, _MAX_BLOCK_CELLS // cells_per_row)
    return (slice(start, start + size) for start in range(0, row_count, size))
