"""NumPy files: npy, npz, and sparse matrices from `scipy.sparse.save_npz`."""

import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.errors import InputError
from app.readers.errors import wrap_parse_errors
from app.readers.findings import ReadFindings
from app.readers.formats.arrays import ArrayVariable, LoadedArray, SparseArray, build_frame
from app.readers.request import ReadRequest
from app.readers.table.frame import Frame

_SPARSE_MEMBERS = {
    "format",
    "shape",
    "data",
    "indices",
    "indptr",
    "row",
    "col",
    "coords",
    "offsets",
}
_NUMERIC_DTYPE_KINDS = "fiub"
_CHUNK_BYTES = 2**20


def read_npy(path: Path, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    with wrap_parse_errors("a NumPy file"):
        # For prediction, a vector is a single sample.
        variable = _read_header(lambda: path.open("rb"), vector_as_row=request.expected is not None)
        return build_frame({"array": variable}, request)


def read_npz(path: Path, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    with wrap_parse_errors("a NumPy file"), zipfile.ZipFile(path) as archive:
        variables = {
            name.removesuffix(".npy"): _read_header(partial(archive.open, name))
            for name in archive.namelist()
        }
        if {"format", "shape", "data"} <= variables.keys():
            request.limits.enforce_limit("max_cells", math.prod(variables["data"].shape))
            shape = tuple(variables["shape"].load_dense().tolist())
            variables = {
                name: variable
                for name, variable in variables.items()
                if name not in _SPARSE_MEMBERS
            }
            load_matrix = partial(_load_sparse_matrix, path)
            variables["X"] = ArrayVariable(shape, load_matrix, is_numeric=True, is_sparse=True)
        return build_frame(variables, request)


def _load_sparse_matrix(path: Path) -> LoadedArray:
    matrix = sparse.load_npz(path)
    assert isinstance(matrix, SparseArray)
    return matrix


def _read_header(
    open_stream: Callable[[], IO[bytes]], vector_as_row: bool = False
) -> ArrayVariable:
    """Read only the npy header, so that the shape can be checked before the data is loaded."""
    with open_stream() as stream:
        major_version, _ = np.lib.format.read_magic(stream)
        read_array_header = getattr(np.lib.format, f"read_array_header_{min(major_version, 2)}_0")
        shape, is_fortran_order, dtype = read_array_header(stream)
        data_offset = stream.tell()
    if vector_as_row and len(shape) == 1:
        shape = (1, *shape)
    is_numeric = dtype.kind in _NUMERIC_DTYPE_KINDS

    def load_array() -> NDArray[np.generic]:
        if dtype.hasobject:
            raise InputError(
                "The file contains Python objects, which are not safe to load. Save text as "
                "`array.astype(str)` and numbers as `array.astype(float)`."
            )
        # A matrix is converted to float32 in chunks, so it is never in memory as float64.
        is_matrix = is_numeric and len(shape) > 1 and min(shape) > 1
        cells = np.empty(math.prod(shape), np.float32 if is_matrix else dtype)
        chunk_length = max(1, _CHUNK_BYTES // dtype.itemsize)
        with open_stream() as stream, np.errstate(over="ignore"):
            stream.read(data_offset)
            for start in range(0, len(cells), chunk_length):
                chunk = cells[start : start + chunk_length]
                chunk_bytes = stream.read(len(chunk) * dtype.itemsize)
                chunk[:] = np.frombuffer(chunk_bytes, dtype, len(chunk))
        return cells.reshape(shape, order="F" if is_fortran_order else "C")

    return ArrayVariable(shape, load_array, is_numeric=is_numeric)
