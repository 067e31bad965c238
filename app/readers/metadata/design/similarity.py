"""A test of whether samples that share a level are more similar than their classes explain.

The statistic is Mantel's: the sum of the similarities of all pairs that share a level. Its mean and
variance under permutation within classes have a closed form, so the test draws no random numbers.
"""

import math
import zlib
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.core.data.types import Float32Array, IndexArray, Samples
from app.core.numeric.levels import number_within_levels
from app.readers.metadata.design.partition import combine_codes, encode_keys
from app.readers.metadata.design.profiles import View, compute_profiles, select_block

MAX_ROWS = 400
MIN_Z_SCORE = 4.0
_MIN_SAMPLED_PAIRS = 200
_MAX_ROWS_PER_LEVEL = 8


class Similarity(NamedTuple):
    z_score: float
    # The correlation of two samples that share a level, minus that of two that do not.
    excess: float
    # Whether both the z-score and the excess reach their minimum.
    is_sufficient: bool = False


class SimilarityTest:
    """Tests partitions of labeled samples, on at most `MAX_ROWS` rows each."""

    def __init__(self, samples: Samples, views: tuple[View, ...], min_excess: float) -> None:
        self._samples = samples
        self._views = views
        self._min_excess = min_excess
        # Most partitions are tested on the same rows.
        self._last_rows = np.empty(0, np.intp)
        self._last_similarities: list[Float32Array] = []

    @cached_property
    def class_codes(self) -> IndexArray:
        return encode_keys(self._samples.labels or [])

    def measure(self, codes: IndexArray, groups: IndexArray | None = None) -> Similarity:
        """Test the partition `codes` in each view, and return the strongest result.

        With `groups`, each group contributes one sample per level. Otherwise every property of a
        subject would pass, because the subject's replicates share it.
        """
        rows = self._select_rows(codes, groups)
        class_codes = np.unique(self.class_codes[rows], return_inverse=True)[1]
        if not np.array_equal(rows, self._last_rows):
            block = select_block(self._samples.values, rows)
            profiles = (compute_profiles(block, class_codes, view) for view in self._views)
            self._last_similarities = [
                _center_blocks(vectors @ vectors.T, class_codes) for vectors in profiles
            ]
            self._last_rows = rows
        is_same_level = codes[rows, None] == codes[rows]
        design = _center_blocks(is_same_level.astype(np.float32), class_codes)
        results = [
            Similarity(z_score, excess, z_score >= MIN_Z_SCORE and excess >= self._min_excess)
            for z_score, excess in (
                _compare_matrices(similarities, design, class_codes)
                for similarities in self._last_similarities
            )
        ]
        return max(results, key=lambda result: (result.is_sufficient, result.z_score))

    @cached_property
    def _shuffled_rows(self) -> IndexArray:
        """The rows in an order that depends on their ids, and not on the order of the file."""
        checksums = np.array([zlib.crc32(name.encode()) for name in self._samples.ids], np.uint32)
        # CRC-32 is linear, so the multiplication is needed to scatter similar ids.
        return np.argsort(checksums * np.uint32(0x9E37_79B1), kind="stable")

    def _select_rows(self, codes: IndexArray, groups: IndexArray | None) -> IndexArray:
        rows = self._shuffled_rows
        if groups is not None:
            first_indices = np.unique(combine_codes(groups, codes)[rows], return_index=True)[1]
            rows = rows[np.sort(first_indices)]
        sampled_sizes = np.bincount(codes[rows[:MAX_ROWS]])
        pair_count = sampled_sizes @ (sampled_sizes - 1) // 2
        if len(rows) <= MAX_ROWS or pair_count >= _MIN_SAMPLED_PAIRS:
            return rows[:MAX_ROWS]
        # Sampling rows separates the members of small levels, so levels are sampled instead.
        levels = encode_keys(codes[rows].tolist())
        order = np.argsort(levels, kind="stable")
        rows, levels = rows[order], levels[order]
        is_selected = number_within_levels(levels) < _MAX_ROWS_PER_LEVEL
        is_singleton = np.bincount(levels)[levels] == 1
        return np.concatenate([rows[is_selected & ~is_singleton], rows[is_singleton]])[:MAX_ROWS]


def _center_blocks(matrix: Float32Array, class_codes: IndexArray) -> Float32Array:
    """Zero the diagonal of a symmetric `matrix`, and the row sums of each class-by-class block.

    This is the U-centering of Székely and Rizzo (2014), applied to each block. It is done in place.
    """
    np.fill_diagonal(matrix, 0)
    is_same_class = np.eye(class_codes.max() + 1, dtype=np.float32)
    membership = is_same_class[class_codes]
    sizes = membership.sum(axis=0)
    row_terms = matrix @ membership / np.maximum(sizes - 2 * membership, 1)
    block_terms = membership.T @ row_terms / np.maximum(sizes[:, None] - is_same_class, 1)
    offsets = (row_terms - block_terms[class_codes] / 2) @ membership.T
    matrix -= offsets + offsets.T
    np.fill_diagonal(matrix, 0)
    return matrix


def _compare_matrices(
    similarities: Float32Array, design: Float32Array, class_codes: IndexArray
) -> tuple[float, float]:
    """Return the z-score and the slope of the inner product of two block-centered matrices."""
    membership = np.eye(class_codes.max() + 1, dtype=np.float32)[class_codes]
    sizes = membership.sum(axis=0)
    degrees_of_freedom = np.outer(sizes - 1, sizes - 1)
    np.fill_diagonal(degrees_of_freedom, sizes * (sizes - 3))
    design_squares = membership.T @ design**2 @ membership
    similarity_squares = membership.T @ similarities**2 @ membership
    variance = 2 * (design_squares * similarity_squares / np.maximum(degrees_of_freedom, 1)).sum()
    if design_squares.sum() < 1e-3 or variance < 1e-9:
        return 0.0, 0.0  # The levels coincide with the classes, or the samples are equal.
    statistic = float(np.vdot(similarities, design))
    z_score = statistic / math.sqrt(variance)
    if z_score > MIN_Z_SCORE / 2:
        skewness = math.sqrt(8) * _measure_skewness(similarities) * _measure_skewness(design)
        z_score = _correct_skewness(z_score, max(skewness, 1e-3))
    return z_score, statistic / float(design_squares.sum())


def _measure_skewness(matrix: Float32Array) -> float:
    """Return the sum of the cubed eigenvalues of `matrix`, scaled to unit Frobenius norm."""
    return float(np.vdot(matrix @ matrix.T, matrix) / np.vdot(matrix, matrix) ** 1.5)


def _correct_skewness(z_score: float, skewness: float) -> float:
    """Apply the Wilson-Hilferty transform.

    With few levels and correlated features, the statistic is closer to chi-square than to normal.
    """
    return 6 / skewness * (math.cbrt(1 + z_score * skewness / 2) - 1) + skewness / 6
