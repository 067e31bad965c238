"""Detection of columns that leak the class label."""

import math

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, IndexArray, Int32Array, Matrix, Samples, to_dense
from app.core.errors import format_names
from app.readers.findings import ReadFindings
from app.readers.table import column_names
from app.readers.table.frame import Frame
from app.readers.table.grid import ALL, BoolArray, CountArray, has_fractions, select_evenly_spaced

# The minimum Goodman-Kruskal lambda of a leaking column. Below 1, so that a typo does not hide it.
_MIN_ERROR_REDUCTION = 0.9
# Text or code columns are measurements if there are this many and they are the majority.
_MIN_MEASURED_COLUMNS = 10
_MAX_PROBE_LENGTH = 200
# Most features overlap within this many rows of two classes, so they need no full scan.
_PROBE_ROWS_PER_CLASS = (4, 16)
_BLOCK_CELLS = 2**20


def find_label_leaks(frame: Frame, columns: IndexArray, class_codes: Int32Array) -> list[int]:
    """Return the text or code `columns` that determine the class or are determined by it."""
    if class_codes.max() == 0:
        return []
    is_text = frame.is_text_column[columns]
    text_columns = columns[is_text]
    numeric_columns = columns[~is_text]
    metadata_columns = columns[np.isin(columns, frame.metadata_candidates, kind="table")]
    label_named_columns = {
        column
        for column in metadata_columns.tolist()
        if column_names.matches_pattern(
            frame.names[column], column_names.LABEL, column_names.LIKELY_LABEL
        )
    }
    code_columns = _find_code_columns(frame, numeric_columns, metadata_columns, class_codes)
    candidate_set = label_named_columns.union(code_columns.tolist())
    if len(text_columns) < max(_MIN_MEASURED_COLUMNS, len(numeric_columns)):
        candidate_set.update(text_columns.tolist())
    candidates = sorted(candidate_set)
    leaking_columns = []
    for column, cells in zip(candidates, frame.grid.get_block(ALL, candidates).T, strict=True):
        _, level_codes = np.unique(cells.view(np.uint32), return_inverse=True)
        is_categorical = frame.is_text_column[column] or column in label_named_columns
        if _is_predictive(class_codes, level_codes) or (
            is_categorical and _is_predictive(level_codes, class_codes)
        ):
            leaking_columns.append(column)
    return leaking_columns


def check_separating_features(samples: Samples, class_codes: Int32Array) -> ReadFindings:
    """Warn about features whose value ranges do not overlap between any two classes."""
    values = samples.values
    class_sizes = np.bincount(class_codes)
    if len(class_sizes) < 2 or class_sizes.max() < 2:
        return ReadFindings()
    columns = np.arange(values.shape[1])
    if not isinstance(values, np.ndarray):
        # In a separating feature, at most one class can be all zeros.
        stored_counts = np.bincount(values.indices, minlength=len(columns))
        columns = columns[stored_counts >= len(class_codes) - class_sizes.max()]
    largest_classes = [np.flatnonzero(class_codes == code) for code in np.argsort(-class_sizes)[:2]]
    probes = [
        np.concatenate([rows[:row_count] for rows in largest_classes])
        for row_count in _PROBE_ROWS_PER_CLASS
    ]
    all_rows = np.argsort(class_codes, kind="stable")
    for rows in (*probes, all_rows):
        columns = _filter_separating_columns(values, rows, class_codes[rows], columns)
    if not len(columns):
        return ReadFindings()
    names = [samples.columns.names[column] for column in columns]
    message = f"The classes are separated perfectly by {format_names(names)}."
    expected_count = values.shape[1] * _compute_separation_probability(class_sizes)
    if expected_count >= 1:
        message += f" With so few samples, about {expected_count:,.0f} are expected by chance."
    message += " Such features are kept. If one was derived from the label, list it in `ignore`."
    return ReadFindings.from_warning("separating_features", message)


def _find_code_columns(
    frame: Frame, numeric_columns: IndexArray, metadata_columns: IndexArray, class_codes: Int32Array
) -> IndexArray:
    """Return the integer columns with few distinct values, unless most features are like that."""
    if not len(numeric_columns):
        return numeric_columns
    rows = select_evenly_spaced(len(class_codes), _MAX_PROBE_LENGTH)
    max_distinct_count = class_codes.max() + 2
    probe_columns = numeric_columns[select_evenly_spaced(len(numeric_columns), _MAX_PROBE_LENGTH)]
    probe = frame.grid.get_block(rows, probe_columns)
    has_few_values = _count_distinct_values(probe) <= max(max_distinct_count, 3)
    if has_few_values.sum() >= _MIN_MEASURED_COLUMNS and has_few_values.mean() > 0.5:
        return numeric_columns[:0]
    columns = numeric_columns
    if has_few_values.mean() > 0.05 or has_fractions(probe).mean() < 0.5:
        # Low counts are indistinguishable from codes, so only metadata candidates are checked.
        columns = metadata_columns[~frame.is_text_column[metadata_columns]]
    small_probe = frame.grid.get_block(rows[select_evenly_spaced(len(rows), 4)], columns)
    columns = columns[~has_fractions(small_probe)]
    distinct_counts = _count_distinct_values(frame.grid.get_block(rows, columns))
    return np.extract(distinct_counts <= max_distinct_count, columns)


def _count_distinct_values(cells: Float32Array) -> CountArray:
    """Count the distinct bit patterns in each column of `cells`."""
    sorted_bits = np.sort(cells.view(np.uint32), axis=0)
    change_counts: CountArray = np.count_nonzero(np.diff(sorted_bits, axis=0), axis=0)
    return change_counts + 1


def _is_predictive(predictor: NDArray[np.signedinteger], target: NDArray[np.signedinteger]) -> bool:
    """Return whether Goodman and Kruskal's lambda is at least `_MIN_ERROR_REDUCTION`.

    Rows whose `predictor` value occurs only once are omitted, because they fit any `target`.
    """
    is_repeated = np.bincount(predictor)[predictor] > 1
    if 2 * is_repeated.sum() <= len(predictor):
        return False
    predictor = predictor[is_repeated].astype(np.int64)
    target = target[is_repeated]
    target_level_count = target.max() + 1
    pair_codes, pair_counts = np.unique(predictor * target_level_count + target, return_counts=True)
    modal_counts = np.zeros(predictor.max() + 1, np.int64)
    np.maximum.at(modal_counts, pair_codes // target_level_count, pair_counts)
    baseline_errors = len(predictor) - np.bincount(target).max()
    errors = len(predictor) - modal_counts.sum()
    return bool(baseline_errors > 1 and errors <= (1 - _MIN_ERROR_REDUCTION) * baseline_errors)


def _compute_separation_probability(class_sizes: IndexArray) -> float:
    """Return the probability that a random ordering of the samples keeps each class contiguous."""
    log_orderings = sum(map(math.lgamma, class_sizes + 1)) + math.lgamma(len(class_sizes) + 1)
    return math.exp(log_orderings - math.lgamma(class_sizes.sum() + 1))


def _filter_separating_columns(
    values: Matrix, rows: IndexArray, class_codes: Int32Array, columns: IndexArray
) -> IndexArray:
    """Return the `columns` that separate the classes in `rows`, which must be grouped by class."""
    class_starts = np.flatnonzero(np.diff(class_codes)) + 1
    block_width = max(1, _BLOCK_CELLS // len(rows))
    has_all_rows = len(rows) == values.shape[0]
    separating_columns = [columns[:0]]
    for start in range(0, len(columns), block_width):
        block_columns = columns[start : start + block_width]
        class_blocks = np.split(_get_dense_block(values, rows, block_columns), class_starts)
        separating_columns.append(block_columns[_is_separating(class_blocks, has_all_rows)])
    return np.concatenate(separating_columns)


def _get_dense_block(values: Matrix, rows: IndexArray, columns: IndexArray) -> Float32Array:
    if not isinstance(values, np.ndarray):
        return to_dense(values[:, columns][rows])
    if columns[-1] - columns[0] < 2 * len(columns):  # Slicing is faster for nearby columns.
        enclosing_block = values[rows, columns[0] : columns[-1] + 1]
        block: Float32Array = enclosing_block.take(columns - columns[0], axis=1)
        return block
    return values[np.ix_(rows, columns)]


def _is_separating(class_blocks: list[Float32Array], has_all_rows: bool) -> BoolArray:
    """Return whether each column separates the classes, given one block of rows per class."""
    minima = np.array([np.fmin.reduce(block) for block in class_blocks])
    maxima = np.array([np.fmax.reduce(block) for block in class_blocks])
    is_binary = len(class_blocks) == 2
    if is_binary:
        has_overlap = (maxima[0] >= minima[1]) & (maxima[1] >= minima[0])
    else:
        has_overlap = (np.sort(maxima, axis=0)[:-1] >= np.sort(minima, axis=0)[1:]).any(axis=0)
    is_separating: BoolArray = ~has_overlap
    if not has_all_rows:
        return is_separating
    # A feature that is mostly missing, or missing in a whole class, does not count as separating.
    missing_counts = np.array([np.isnan(block).sum(axis=0) for block in class_blocks])
    has_missing_class = np.isnan(minima).any(axis=0)
    is_mostly_missing = 2 * missing_counts.sum(axis=0) > sum(map(len, class_blocks))
    is_separating &= ~(has_missing_class | is_mostly_missing)
    if is_binary:
        # The exception is a feature that is missing in exactly one class, such as a date of death.
        has_complete_class = missing_counts.min(axis=0) == 0
        is_separating |= has_missing_class & (missing_counts.max(axis=0) > 2) & has_complete_class
    return is_separating
