"""Ranks within each sample, which no increasing transform of the sample changes."""

import numpy as np

from app.core.data.types import Float32Array, IndexArray, find_absent_cells
from app.core.numeric.jit import kernel


def compute_row_ranks(rows: Float32Array) -> Float32Array:
    """Return each value's rank in its row, from 0 to 1. Ties share their mean rank.

    A missing value ranks lowest. An absent one is not ranked, and becomes NaN.
    """
    keys = np.where(np.isnan(rows), np.float32(-np.inf), rows)
    keys[find_absent_cells(rows)] = np.inf
    return _assign_ranks(np.ascontiguousarray(keys), np.ascontiguousarray(keys.argsort(axis=1)))


@kernel()
def _assign_ranks(keys: Float32Array, orders: IndexArray) -> Float32Array:
    ranks = np.full(keys.shape, np.nan, np.float32)
    for row in range(len(keys)):
        order = orders[row]
        count = len(order)
        while count and keys[row, order[count - 1]] == np.inf:
            count -= 1
        start = 0
        for stop in range(1, count + 1):
            if stop == count or keys[row, order[stop]] != keys[row, order[start]]:
                for position in range(start, stop):
                    ranks[row, order[position]] = (start + stop) / (2 * count)
                start = stop
    return ranks
