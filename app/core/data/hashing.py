"""Hashes that identify a dataset, and its rows."""

import hashlib

import numpy as np
import orjson
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Matrix, Samples

_BLOCK_CELLS = 2**18


def hash_samples(samples: Samples) -> str:
    values, columns = samples.values, samples.columns
    header = [values.shape, columns.names, sorted(columns.levels.items())]
    # Unused annotations do not affect a model, and `groups` covers the subjects.
    annotations = [
        [item.role, item.name, item.is_numeric, item.values]
        for item in samples.annotations
        if item.role in ("batch", "covariate")
    ]
    digest = hashlib.sha256(orjson.dumps([*header, samples.labels, samples.groups, *annotations]))
    if isinstance(values, np.ndarray):
        for block in _split_rows(values):
            digest.update(np.ascontiguousarray(block).data)
    else:
        for array in (values.indptr.astype(np.int64), values.indices.astype(np.int64), values.data):
            digest.update(array.data)
    return digest.hexdigest()


def hash_rows(values: Matrix) -> NDArray[np.uint64]:
    """Hash each row, identically for dense and sparse input.

    Model files store these hashes, so the function must not change.
    """
    multipliers = np.asarray(np.random.PCG64(0).random_raw(values.shape[1])) | np.uint64(1)
    if isinstance(values, np.ndarray):
        return np.concatenate(
            [_get_canonical_bits(block) @ multipliers for block in _split_rows(values)]
        )
    terms = _get_canonical_bits(values.data) * multipliers[values.indices]
    cumulative_sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
    return np.asarray(np.diff(cumulative_sums[values.indptr]))


def _split_rows(values: Float32Array) -> list[Float32Array]:
    return np.array_split(values, min(len(values), values.size // _BLOCK_CELLS) or 1)


def _get_canonical_bits(values: Float32Array) -> NDArray[np.uint64]:
    """Return the bit patterns, with one pattern for all NaNs and one for both zeros."""
    canonical = np.where(np.isnan(values), np.float32(np.inf), values + np.float32(0))
    return canonical.view(np.uint32).astype(np.uint64)
