"""Detection of replicates that only their consecutive positions reveal.

Instrument drift also makes neighbors similar. Replicates differ from it in that the distance
between neighbors jumps from one subject to the next.
"""

import math
from collections.abc import Iterator

import numpy as np

from app.core.data.types import Float32Array, IndexArray, Matrix, Samples
from app.readers.metadata.design.partition import Partition
from app.readers.metadata.design.profiles import View, compute_profiles, select_block
from app.readers.table.grid import BoolArray

_VIEWS: tuple[View, ...] = ("levels", "shapes")
_PROBE_SIZE = 128
_MAX_ROWS = 5000
_MIN_Z_SCORE = 3.0
_MAX_BLOCK_SIZE = 50
_MIN_BLOCKS_PER_CLASS = 3
# The maximum ratio of the median distances between neighbors, within blocks to across blocks. It is
# lower if the distances themselves chose the boundaries.
_MAX_DISTANCE_RATIO = 0.8
_MAX_FITTED_DISTANCE_RATIO = 0.3
_MAX_SINGLETON_FRACTION = 0.1


def list_consecutive_partitions(samples: Samples, class_codes: IndexArray) -> Iterator[Partition]:
    """Yield the divisions into blocks of consecutive samples that the data supports."""
    for order_name, rows in _list_orders(samples.ids):
        for starts_block in _find_block_starts(samples.values, rows, class_codes[rows]):
            blocks = np.empty(len(rows), np.intp)
            blocks[rows] = starts_block.cumsum()
            yield Partition(f"the order of {order_name}", "order", list(map(str, blocks.tolist())))


def _list_orders(ids: list[str]) -> Iterator[tuple[str, IndexArray]]:
    yield "the file", np.arange(len(ids))
    # Sorting by length puts S9 before S10.
    if len(ids) <= _MAX_ROWS and sorted(sorted(ids), key=len) != ids:
        yield "the ids", np.array(sorted(range(len(ids)), key=lambda i: (len(ids[i]), ids[i])))


def _find_block_starts(
    values: Matrix, rows: IndexArray, class_codes: IndexArray
) -> list[BoolArray]:
    starts_run = np.diff(class_codes, prepend=-1) != 0
    if starts_run.mean() > 0.6:  # Replicates have the same class.
        return []
    probe = select_block(values, rows[:_PROBE_SIZE], _PROBE_SIZE)
    views = [view for view in _VIEWS if _has_similar_neighbors(probe, class_codes, view)]
    if not views:
        return []
    block = select_block(values, rows[:_MAX_ROWS])
    all_distances = [
        (np.diff(compute_profiles(block, class_codes[:_MAX_ROWS], view), axis=0) ** 2).sum(axis=1)
        for view in views
    ]
    block_starts = [
        starts
        for starts in _list_regular_starts(starts_run)
        if any(_jumps_at_boundaries(item, starts, _MAX_DISTANCE_RATIO) for item in all_distances)
    ]
    if not block_starts and len(rows) <= _MAX_ROWS:
        fitted_starts = (_fit_block_starts(distances, starts_run) for distances in all_distances)
        block_starts = [starts for starts in fitted_starts if starts is not None]
    return [
        starts
        for starts in block_starts
        if np.median(np.bincount(class_codes[starts])) >= _MIN_BLOCKS_PER_CLASS
    ]


def _has_similar_neighbors(probe: Float32Array, class_codes: IndexArray, view: View) -> bool:
    profiles = compute_profiles(probe, class_codes[: len(probe)], view)
    similarities = profiles @ profiles.T
    all_pairs = similarities[np.triu_indices(len(probe), 1)]
    excess = similarities.diagonal(1).mean() - all_pairs.mean()
    return bool(excess * math.sqrt(len(probe) - 1) > _MIN_Z_SCORE * all_pairs.std())


def _list_regular_starts(starts_run: BoolArray) -> Iterator[BoolArray]:
    """Yield each division of the runs of one class into blocks of equal size, or else the runs."""
    run_sizes = np.diff(np.flatnonzero(starts_run), append=len(starts_run))
    common_size = int(np.gcd.reduce(run_sizes))
    for size in range(2, _MAX_BLOCK_SIZE + 1):
        if common_size % size == 0:
            yield np.arange(len(starts_run)) % size == 0
    # If some replicates are missing, a run still contains whole subjects.
    if common_size == 1 and (run_sizes == 1).mean() < 0.25 and run_sizes.max() <= _MAX_BLOCK_SIZE:
        yield starts_run


def _fit_block_starts(distances: Float32Array, starts_run: BoolArray) -> BoolArray | None:
    """Start a block at each large distance, if nearly every sample then has a close replicate."""
    # The squared distance of unrelated profiles averages 2.
    starts = starts_run | np.append(True, distances > 1)
    is_singleton = starts & np.append(starts[1:], True)
    if is_singleton.mean() > _MAX_SINGLETON_FRACTION:
        return None
    return starts if _jumps_at_boundaries(distances, starts, _MAX_FITTED_DISTANCE_RATIO) else None


def _jumps_at_boundaries(distances: Float32Array, starts: BoolArray, max_ratio: float) -> bool:
    """Compare the `distances` across and within blocks, with the Mann-Whitney test."""
    is_boundary = starts[1 : len(distances) + 1]
    across, within = distances[is_boundary], distances[~is_boundary]
    if not len(across) or not len(within):
        return False
    mean_sign = np.sign(across[:, None] - within).mean()
    z_score = mean_sign * math.sqrt(3 * len(across) * len(within) / (len(distances) + 1))
    return bool(z_score >= _MIN_Z_SCORE and np.median(within) < max_ratio * np.median(across))
