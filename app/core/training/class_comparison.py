"""Method-independent statistics of the differences between classes, for each prepared column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.artifact.feature_table import NO_INDEX
from app.core.data.types import Float64Array, IndexArray, Matrix, SparseMatrix, to_dense
from app.core.evaluation.scores import count_class_units
from app.core.numeric.parallel import split_into_blocks
from app.core.preprocessing.preprocessor import Preprocessor
from app.core.training.class_anova import (
    MIN_UNITS_PER_CLASS,
    AnovaResult,
    ClassAnova,
    WeightedPValues,
    combine_p_values,
)
from app.core.training.labeled_rows import LabeledRows

_MAX_BLOCK_CELLS = 2**19
# A censored column is described by its observed values if they differ at least this clearly.
_CLEAR_P_VALUE = 1e-3


@dataclass(frozen=True)
class ComparedRows:
    """The rows that carry information about the class, with the model's imputation."""

    data: LabeledRows
    preprocessor: Preprocessor
    prepared: Matrix

    @classmethod
    def select(cls, data: LabeledRows, preprocessor: Preprocessor) -> Self:
        data = _drop_single_class_batches(_drop_rare_classes(data))
        # Tail compression is disabled, so that the statistics do not depend on the method.
        uncompressed = replace(preprocessor, compression=np.zeros_like(preprocessor.compression))
        return cls(data, preprocessor, data.to_prepared_matrix(uncompressed))

    @property
    def level_counts(self) -> IndexArray:
        """For each prepared column, the number of prepared columns of its input column."""
        return np.bincount(self.preprocessor.source)[self.preprocessor.source]


class ClassComparison(NamedTuple):
    top_labels: IndexArray  # the class with the largest mean, or NO_INDEX
    effect_sizes: Float64Array  # its mean minus the mean of the rest, in within-class deviations
    p_values: Float64Array
    by_detection: NDArray[np.bool_]  # whether the first two describe the detection rate


def compare_classes(rows: ComparedRows) -> ClassComparison:
    """Compare the classes in each prepared column, within batches and without imputed values."""
    data, source = rows.data, rows.preprocessor.source
    count = len(source)
    result = ClassComparison(
        np.full(count, NO_INDEX), np.zeros(count), np.ones(count), np.zeros(count, np.bool_)
    )
    if not data.n_rows:
        return result
    anova = ClassAnova(data)
    is_incomplete = _find_incomplete_columns(data.values)[source]
    is_dense = isinstance(rows.prepared, np.ndarray)
    cells_per_column = data.n_rows if is_dense else anova.parameter_count
    for columns in split_columns(np.flatnonzero(~is_incomplete), cells_per_column):
        values = take_columns(rows.prepared, columns).astype(np.float64)
        _store_result(result, columns, anova.test_columns(values, np.ones((data.n_rows, 1))))
    cells_per_column = max(data.n_rows, anova.parameter_count * anova.slope_count)
    for columns in split_columns(np.flatnonzero(is_incomplete), cells_per_column):
        raw_cells = to_dense(take_columns(data.values, source[columns]))[data.row_indices]
        is_observed = (~np.isnan(raw_cells)).astype(np.float64)
        values = to_dense(take_columns(rows.prepared, columns)) * is_observed
        _store_result(result, columns, anova.test_columns(values, is_observed))
        is_censored = ~np.isnan(rows.preprocessor.censored_value[columns])
        if is_censored.any():
            all_rows = np.ones((data.n_rows, 1))
            detection = anova.test_columns(is_observed[:, is_censored], all_rows, is_binary=True)
            _add_detection_result(result, columns[is_censored], detection)
    # Bonferroni correction, because a nominal column is reported by its best level.
    test_counts = np.where(rows.level_counts > 2, rows.level_counts, 1)
    return result._replace(p_values=np.minimum(1, result.p_values * test_counts))


def _store_result(result: ClassComparison, columns: IndexArray, anova: AnovaResult) -> None:
    result.top_labels[columns] = anova.top_labels
    result.effect_sizes[columns] = anova.effect_sizes
    result.p_values[columns] = anova.p_values


def _add_detection_result(
    result: ClassComparison, columns: IndexArray, detection: AnovaResult
) -> None:
    """Combine the test of the observed values with the test of how often there is a value."""
    value_p_values = result.p_values[columns]
    result.p_values[columns] = combine_p_values(
        [
            WeightedPValues(value_p_values, 1.0 * (result.top_labels[columns] != NO_INDEX)),
            WeightedPValues(detection.p_values, 1.0 * (detection.top_labels != NO_INDEX)),
        ]
    )
    by_detection = (detection.p_values < value_p_values) & (value_p_values > _CLEAR_P_VALUE)
    result.by_detection[columns] = by_detection
    result.top_labels[columns[by_detection]] = detection.top_labels[by_detection]
    result.effect_sizes[columns[by_detection]] = detection.effect_sizes[by_detection]


def _drop_rare_classes(data: LabeledRows) -> LabeledRows:
    """Drop classes with fewer than `MIN_UNITS_PER_CLASS` units, if two other classes remain.

    Sampling variance alone gives such a class the most extreme mean in most columns.
    """
    unit_indices = np.arange(data.n_rows) if data.groups is None else data.groups
    unit_counts = count_class_units(data.labels, unit_indices, data.n_classes)
    is_frequent = unit_counts >= MIN_UNITS_PER_CLASS
    if is_frequent.sum() < 2:
        return data
    return data.select_rows(np.flatnonzero(is_frequent[data.labels]))


def _drop_single_class_batches(data: LabeledRows) -> LabeledRows:
    if data.batches is None:
        return data
    batch_class_pairs = np.unique(data.batches * data.n_classes + data.labels)
    class_counts = np.bincount(batch_class_pairs // data.n_classes)
    return data.select_rows(np.flatnonzero(class_counts[data.batches] > 1))


def _find_incomplete_columns(values: Matrix) -> NDArray[np.bool_]:
    if isinstance(values, np.ndarray):
        return np.asarray(np.isnan(values.min(axis=0)))
    return np.bincount(values.indices[np.isnan(values.data)], minlength=values.shape[1]) > 0


def split_columns(columns: IndexArray, cells_per_column: int) -> Iterator[IndexArray]:
    step = max(1, _MAX_BLOCK_CELLS // cells_per_column)
    return (columns[start : start + step] for start in range(0, len(columns), step))


def take_columns(matrix: Matrix, columns: NDArray[np.integer]) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix.take(columns, axis=1)
    return matrix[:, columns]


def average_rows(prepared: Matrix, output_rows: NDArray[np.integer]) -> Matrix:
    """Return a matrix whose row i is the mean of the rows for which `output_rows` is i."""
    weights = (1 / np.bincount(output_rows)[output_rows]).astype(np.float32)
    coordinates = (output_rows, np.arange(len(output_rows)))
    averaging_matrix: SparseMatrix = sparse.csr_array((weights, coordinates))
    if not isinstance(prepared, np.ndarray):
        return averaging_matrix @ prepared
    means = np.empty((averaging_matrix.shape[0], prepared.shape[1]), np.float32)
    for block in split_into_blocks(*prepared.shape):
        means[:, block] = averaging_matrix @ prepared[:, block]
    return means
