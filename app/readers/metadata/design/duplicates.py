"""Detection of samples with identical feature values."""

import math

import numpy as np
from numpy.typing import NDArray

from app.core.data.hashing import hash_rows
from app.core.data.types import Matrix, Samples, to_dense
from app.core.errors import format_names
from app.readers.findings import ReadFindings
from app.readers.table.grid import BoolArray, select_evenly_spaced

# Most rows already differ in this many columns, so they need not be hashed in full.
_PROBE_COLUMN_COUNTS = (4, 48)


def find_duplicate_rows(samples: Samples) -> tuple[list[str], ReadFindings]:
    """Return one key per sample: the row hash if the sample has a duplicate, otherwise ""."""
    values = samples.values
    keys = [""] * len(samples.ids)
    rows = np.arange(len(keys))
    if isinstance(values, np.ndarray):
        for column_count in _PROBE_COLUMN_COUNTS:
            if len(rows):
                probe = values[np.ix_(rows, select_evenly_spaced(values.shape[1], column_count))]
                rows = rows[_is_repeated(hash_rows(probe))]
    if not len(rows) or _has_few_possible_rows(values):
        return keys, ReadFindings()
    hashes = hash_rows(values if len(rows) == len(keys) else values[rows])
    is_duplicate = _is_repeated(hashes)
    duplicate_rows = rows[is_duplicate].tolist()
    if not duplicate_rows:
        return keys, ReadFindings()
    for row, row_hash in zip(duplicate_rows, hashes[is_duplicate].tolist(), strict=True):
        keys[row] = str(row_hash)
    duplicate_ids = [samples.ids[row] for row in duplicate_rows]
    message = (
        f"{len(duplicate_ids):,} samples have the same feature values as another sample: "
        f"{format_names(duplicate_ids)}. Duplicates are assigned to one fold."
    )
    if samples.labels:
        key_label_pairs = {(keys[row], samples.labels[row]) for row in duplicate_rows}
        if len(key_label_pairs) > len(set(keys) - {""}):
            message += " Some duplicates differ in class."
    return keys, ReadFindings.from_warning("duplicate_rows", message)


def _is_repeated(hashes: NDArray[np.uint64]) -> BoolArray:
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[inverse] > 1


def _has_few_possible_rows(values: Matrix) -> bool:
    """Return whether there are so few value combinations that unrelated samples must coincide."""
    row_count, column_count = values.shape
    if column_count > math.log2(row_count):
        return False
    distinct_counts = [len(np.unique(column)) for column in to_dense(values).T]
    return max(distinct_counts) <= 10 and math.prod(distinct_counts) <= row_count
