"""Unit vectors whose inner products measure the similarity of samples, for any type of data."""

from typing import Literal, TypeAlias

import numpy as np

from app.core.data.types import Float32Array, IndexArray, Matrix, to_dense
from app.readers.table.grid import select_evenly_spaced

# All views rank each column, which makes counts, spectra and unrelated units comparable.
# "levels" does nothing else. "shapes" first ranks within each sample, which removes sequencing
# depth and scatter. "details" shrinks the leading principal components.
View: TypeAlias = Literal["levels", "shapes", "details"]

_MAX_COLUMNS = 512
_SHRUNK_COMPONENT_COUNT = 5


def compute_profiles(block: Float32Array, class_codes: IndexArray, view: View) -> Float32Array:
    """Return one unit vector for each row of `block`, with the class means removed."""
    if view == "shapes":
        block = _rank_columns(block.T).T
    profiles = _rank_columns(block)
    for class_code in np.unique(class_codes):
        is_member = class_codes == class_code
        profiles[is_member] -= profiles[is_member].mean(axis=0)
    if view == "details":
        variances, vectors = np.linalg.eigh(profiles @ profiles.T)
        component_count = min(_SHRUNK_COMPONENT_COUNT, max(1, min(block.shape) // 4))
        limit = max(variances[-component_count], 1e-4 * variances[-1], 0)
        profiles = vectors * np.sqrt(variances.clip(0, limit))
    profiles /= np.maximum(np.linalg.norm(profiles, axis=1, keepdims=True), 1e-6)
    return profiles


def select_block(values: Matrix, rows: IndexArray, max_columns: int = _MAX_COLUMNS) -> Float32Array:
    """Return the cells of `rows` in the columns with the fewest zeros and missing values."""
    if isinstance(values, np.ndarray):
        block = values[np.ix_(rows, select_evenly_spaced(values.shape[1], 4 * max_columns))]
    else:
        sparse_rows = values[rows]
        stored_counts = np.bincount(sparse_rows.indices, minlength=values.shape[1])
        columns = np.argsort(-stored_counts, kind="stable")[:max_columns]
        block = to_dense(sparse_rows[:, columns])
    filled_counts = (np.abs(block) > 0).sum(axis=0)
    columns = np.flatnonzero(filled_counts >= np.sort(filled_counts)[-max_columns:][0])
    return block[:, columns[select_evenly_spaced(len(columns), max_columns)]]


def _rank_columns(block: Float32Array) -> Float32Array:
    """Rank each column. Ties get their mean rank, and missing values the lowest."""
    cells = np.ascontiguousarray(np.where(np.isnan(block), -np.inf, block).T)
    order = np.argsort(cells, axis=1)
    sorted_cells = np.take_along_axis(cells, order, axis=1)
    starts_tie = np.ones(cells.shape, np.bool_)
    starts_tie[:, 1:] = sorted_cells[:, 1:] != sorted_cells[:, :-1]
    starts = np.flatnonzero(starts_tie)
    sizes = np.diff(starts, append=cells.size)
    sorted_ranks = np.repeat(starts % len(block) + sizes / 2, sizes).reshape(cells.shape)
    ranks = np.empty(cells.shape, np.float32)
    np.put_along_axis(ranks, order, sorted_ranks, axis=1)
    return np.ascontiguousarray(ranks.T)
