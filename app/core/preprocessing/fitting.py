"""Fits a `Preprocessor` on training rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from app.core.data.types import Float32Array, IndexArray, Int32Array, Matrix, SparseMatrix
from app.core.data.validation import validate_nominal_columns
from app.core.numeric.parallel import map_in_threads, split_into_blocks
from app.core.preprocessing.censoring import compute_censored_values
from app.core.preprocessing.preprocessor import MAX_SPARSE_DENSITY, Preprocessor, compute_signed_log
from app.core.preprocessing.scaling import compute_medians, fit_scales, scale_columns

MAX_LEVELS = 256  # per nominal column; less frequent levels get no indicator
_MIN_DENSE_DENSITY = 0.04  # a matrix with a smaller fraction of non-zero cells is made sparse
# Between the two density limits, a matrix of up to this size is made dense and a larger one keeps
# its input format.
_MAX_DENSIFIED_CELLS = 2**25
_MIN_MODERATION_FACTOR = 0.05


def fit_preprocessor(
    values: Matrix,
    nominal: Sequence[int],
    log_transform: bool,
    soften_tails: bool = False,
    n_jobs: int | None = None,
    labels: Int32Array | None = None,
    moderate_scales: bool = False,
) -> tuple[Preprocessor, Matrix]:
    """Return the preprocessor and the prepared rows: a new matrix, column-major if it is dense.

    Without `labels`, no column is treated as censored.
    """
    values = _convert_storage_format(values)
    source, level = _list_candidate_columns(values, nominal)
    center, scale, compression = np.empty((3, len(source)), np.float32)
    censored_values = np.full(len(source), np.nan, np.float32)
    if labels is not None:
        censored_values = compute_censored_values(values, labels, nominal)[source]
    if log_transform:
        censored_values = compute_signed_log(censored_values)
    # Fitting fills center, scale and compression in place. A constant column gets the scale 0.
    candidates = Preprocessor(
        source, level, center, scale, compression, censored_values, log_transform
    )
    if not isinstance(values, np.ndarray):
        _fit_sparse_columns(candidates, values, soften_tails)
        if moderate_scales:
            _moderate_scales(candidates)
        preprocessor = candidates.select_columns(scale > 0)
        return preprocessor, preprocessor.transform(values)
    columns = np.empty((len(source), len(values)), np.float32)

    def scale_block(block: slice) -> None:
        scale_columns(columns[block], center[block], scale[block], compression[block])

    def fit_block(block: slice) -> None:
        _fit_dense_columns(candidates.select_columns(block), values, soften_tails, columns[block])
        if not moderate_scales:  # the scales are final, and the block is still in the CPU cache
            scale_block(block)

    blocks = split_into_blocks(len(values), len(source))
    map_in_threads(fit_block, blocks, n_jobs)
    if moderate_scales:
        _moderate_scales(candidates)
        map_in_threads(scale_block, blocks, n_jobs)
    is_varying = scale > 0
    prepared = _compact_rows(columns, np.flatnonzero(is_varying)).T
    return candidates.select_columns(is_varying), prepared


def _moderate_scales(preprocessor: Preprocessor) -> None:
    """Divide each numeric column by its spread plus the median spread. The mean variance stays 1.

    Among columns with one unit, those that vary least are mostly noise, which unit variance would
    amplify (Tibshirani et al., PNAS 99, 6567-6572, 2002).
    """
    is_moderated = np.isnan(preprocessor.level) & (preprocessor.scale > 0)
    if not is_moderated.any():
        return
    spreads = 1 / preprocessor.scale[is_moderated].astype(np.float64)
    factors = (spreads / (spreads + np.median(spreads))).clip(_MIN_MODERATION_FACTOR)
    factors /= np.sqrt(np.square(factors).mean())
    preprocessor.scale[is_moderated] *= factors
    preprocessor.compression[is_moderated] /= factors


def _fit_dense_columns(
    preprocessor: Preprocessor, values: Float32Array, soften_tails: bool, out: Float32Array
) -> None:
    """Fill the statistics of `preprocessor`, and write one encoded column per row of `out`."""
    source = preprocessor.source
    has_indicators = len(preprocessor.indicator_columns) > 0
    selection = source if has_indicators else slice(source[0], source[-1] + 1)
    _encode_columns(preprocessor, values[:, selection], out)
    preprocessor.center[:] = compute_medians(out)
    offsets = np.arange(len(out) + 1) * len(values)
    _fit_column_scales(preprocessor, out.ravel(), offsets, len(values), soften_tails)


def _fit_sparse_columns(
    preprocessor: Preprocessor, values: SparseMatrix, soften_tails: bool
) -> None:
    """Fill the statistics of `preprocessor`."""
    n_rows = values.shape[0]
    selected = values.tocsc()[:, preprocessor.source]
    stored_counts = np.diff(selected.indptr)
    # If fewer than half of a column's cells are stored, its median is the encoding of 0.
    preprocessor.center[:] = preprocessor.level == 0
    dense_columns = np.flatnonzero(stored_counts >= n_rows / 2)
    for block in split_into_blocks(n_rows, len(dense_columns)):
        indices = dense_columns[block]
        columns = np.empty((len(indices), n_rows), np.float32)
        rows = selected[:, indices].toarray()
        _encode_columns(preprocessor.select_columns(indices), rows, columns)
        preprocessor.center[indices] = compute_medians(columns)
    column_indices = np.repeat(np.arange(len(stored_counts), dtype=np.int32), stored_counts)
    cells = preprocessor.encode_cells(selected.data, column_indices)
    _fit_column_scales(preprocessor, cells, selected.indptr.astype(np.intp), n_rows, soften_tails)


def _encode_columns(preprocessor: Preprocessor, rows: Float32Array, out: Float32Array) -> None:
    """Write the transpose of the encoded `rows` to `out`."""
    out[:] = rows.T
    preprocessor.encode_rows(out.T)


def _fit_column_scales(
    preprocessor: Preprocessor,
    cells: Float32Array,
    offsets: IndexArray,
    n_rows: int,
    soften_tails: bool,
) -> None:
    # A cell that is not stored is 0, which the indicator of code 0 encodes as 1.
    implicit_values = (preprocessor.level == 0).astype(np.float32)
    fit_scales(
        cells,
        offsets,
        n_rows,
        implicit_values,
        soften_tails,
        preprocessor.center,
        preprocessor.scale,
        preprocessor.compression,
    )


def _convert_storage_format(values: Matrix) -> Matrix:
    """Convert `values` to the format that suits its density.

    Word counts often arrive as a dense table of zeros, and dense measurements in a sparse format.
    """
    n_rows, n_columns = values.shape
    cell_count = n_rows * n_columns
    if not isinstance(values, np.ndarray):
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        min_density = (
            _MIN_DENSE_DENSITY if cell_count <= _MAX_DENSIFIED_CELLS else MAX_SPARSE_DENSITY
        )
        is_dense = np.count_nonzero(values.data) >= min_density * cell_count
        return values.toarray() if is_dense else values
    sampled_rows = values[:: max(1, n_rows // 16)]
    if np.count_nonzero(sampled_rows != 0) > MAX_SPARSE_DENSITY * sampled_rows.size:
        return values
    is_nonzero = values != 0
    if np.count_nonzero(is_nonzero) >= _MIN_DENSE_DENSITY * cell_count:
        return values
    rows, columns = np.divmod(np.flatnonzero(is_nonzero), n_columns)
    offsets = rows.searchsorted(np.arange(n_rows + 1))
    return sparse.csr_array((values[rows, columns], columns, offsets), shape=values.shape)


def _list_candidate_columns(
    values: Matrix, nominal: Sequence[int]
) -> tuple[Int32Array, Float32Array]:
    """Return `source` and `level`: one entry per numeric column or nominal level, in order."""
    n_columns = values.shape[1]
    validate_nominal_columns(nominal, n_columns)
    levels = _find_nominal_levels(values, nominal)
    widths = np.ones(n_columns, np.intp)
    widths[list(levels)] = [len(codes) for codes in levels.values()]
    is_nominal = np.zeros(n_columns, bool)
    is_nominal[list(levels)] = True
    source = np.repeat(np.arange(n_columns, dtype=np.int32), widths)
    level = np.full(len(source), np.nan, np.float32)
    level[is_nominal[source]] = np.concatenate([[], *levels.values()])
    return source, level


def _find_nominal_levels(values: Matrix, nominal: Sequence[int]) -> dict[int, Float32Array]:
    """Map each nominal column, in ascending order, to the codes that get an indicator."""
    if not len(nominal):
        return {}
    n_rows = values.shape[0]
    columns = sorted(nominal)
    if isinstance(values, np.ndarray):
        return {column: _find_frequent_codes(values[:, column], n_rows) for column in columns}
    csc = values.tocsc()
    return {
        column: _find_frequent_codes(csc.data[csc.indptr[column] : csc.indptr[column + 1]], n_rows)
        for column in columns
    }


def _find_frequent_codes(cells: Float32Array, n_rows: int) -> Float32Array:
    """Return the `MAX_LEVELS` most frequent codes, ascending. `cells` may omit zeros."""
    nonzero = cells[cells != 0]
    codes, counts = np.unique(nonzero[~np.isnan(nonzero)], return_counts=True)
    if len(nonzero) < n_rows or not len(codes):
        codes = np.append(codes, 0)
        counts = np.append(counts, n_rows - len(nonzero))
    return np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_LEVELS]])


def _compact_rows(array: Float32Array, rows: IndexArray) -> Float32Array:
    """Return `array[rows]` for ascending `rows`, overwriting `array` to avoid a second copy."""
    if len(rows) < len(array):
        for block in split_into_blocks(array.shape[1], len(rows)):
            array[block] = array[rows[block]]
    return array[: len(rows)]
