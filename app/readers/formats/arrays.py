"""Conversion of the variables of a NumPy or MATLAB file to a frame.

One matrix contains the data. Vectors contain its labels, ids and feature names.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.data.cells import to_float32
from app.core.errors import InputError, format_names
from app.readers.errors import AmbiguousFileError
from app.readers.findings import ReadFindings
from app.readers.limits import ReadLimits
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.column_names import matches_pattern
from app.readers.table.frame import Frame
from app.readers.table.grid import Grid
from app.readers.table.string_table import normalize_text

# The types that `scipy.sparse.load_npz` and `scipy.io.loadmat` return.
SparseArray: TypeAlias = (
    sparse.bsr_array
    | sparse.coo_array
    | sparse.csc_array
    | sparse.csr_array
    | sparse.dia_array
    | sparse.bsr_matrix
    | sparse.coo_matrix
    | sparse.csc_matrix
    | sparse.csr_matrix
    | sparse.dia_matrix
)
LoadedArray: TypeAlias = NDArray[np.generic] | SparseArray

_MATRIX_NAME = re.compile("x|data|fea|features|matrix")
_FEATURE_NAMES_NAME = re.compile(
    r"(?:feature|gene|var|variable|column|col|probe)s? ?(?:names?|ids?)?|wavelengths?"
)


@dataclass(frozen=True)
class ArrayVariable:
    """An array in a file. Its shape is known before its data is loaded."""

    shape: tuple[int, ...]
    load_array: Callable[[], LoadedArray]
    is_numeric: bool
    is_sparse: bool = False

    @property
    def length(self) -> int:
        return max(self.shape, default=0)

    @property
    def is_vector(self) -> bool:
        return math.prod(self.shape) == self.length

    def load_dense(self) -> NDArray[np.generic]:
        return _to_dense_array(self.load_array())

    def load_strings(self) -> list[str]:
        return _format_vector(self.load_array())


_Variables: TypeAlias = dict[str, ArrayVariable]


def build_frame(variables: _Variables, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    """Return the data matrix with one row per sample, annotated with the vectors that fit it."""
    _enforce_variable_limits(variables, request.limits)
    vectors = {
        name: variable
        for name, variable in variables.items()
        if variable.is_vector and variable.length > 1
    }
    if request.is_sample_sheet and vectors:
        return _build_sample_sheet(vectors), ReadFindings()
    matrix_name = _select_matrix(variables, request.options.sheet)
    grid = _build_grid(variables[matrix_name].load_array(), request.limits)
    vectors.pop(matrix_name, None)
    findings = ReadFindings({"sheet": matrix_name})
    if _has_samples_in_columns(grid.shape, vectors, request):
        grid = grid.transpose()
        findings += ReadFindings({"orientation": "columns"})

    row_count, column_count = grid.shape
    names_vector = _find_feature_names_vector(vectors, row_count, column_count)
    annotations = {
        name: vector.load_strings()
        for name, vector in vectors.items()
        if name != names_vector and vector.length == row_count
    }
    annotations |= _decode_one_hot_labels(variables, matrix_name, row_count)
    unused_names = sorted(variables.keys() - {matrix_name, names_vector, *annotations})
    findings += ReadFindings({"other_sheets": unused_names})
    unused_label_names = list(filter(_is_label_name, unused_names))
    if unused_label_names and request.expected is None and not request.sample_sheet_row_count:
        label_name = unused_label_names[0]
        raise InputError(
            f"{format_names([label_name])} has the shape {variables[label_name].shape}, which does "
            f"not match the {row_count:,} x {column_count:,} matrix "
            f"{format_names([matrix_name])}. Provide one label per sample."
        )

    if names_vector is None:
        feature_names = column_names.make_numbered_names(column_count)
    else:
        feature_names = variables[names_vector].load_strings()
    # Next to labels, `groups` has the same meaning as in scikit-learn's splitters.
    has_groups = "groups" in annotations and any(map(_is_label_name, annotations))
    frame = Frame(
        grid,
        feature_names,
        has_names=names_vector is not None,
        is_oriented=True,
        annotations=annotations,
        group_name="groups" if has_groups else None,
    )
    return frame, findings


def _is_label_name(name: str) -> bool:
    return matches_pattern(name, column_names.LABEL)


def _enforce_variable_limits(variables: _Variables, limits: ReadLimits) -> None:
    for variable in variables.values():
        limits.enforce_axis_length(variable.length)
        if not variable.is_sparse:
            limits.enforce_limit("max_cells", math.prod(variable.shape))


def _build_sample_sheet(vectors: _Variables) -> Frame:
    """Return a frame of the `vectors` that have the same length as the first."""
    columns = {name: vector.load_strings() for name, vector in vectors.items()}
    row_count = len(next(iter(columns.values())))
    return Frame.from_annotations(
        {name: values for name, values in columns.items() if len(values) == row_count}
    )


def _select_matrix(variables: _Variables, requested_name: str | None) -> str:
    names = [
        name
        for name, variable in variables.items()
        if variable.is_numeric and len(variable.shape) > 1 and min(variable.shape) > 0
    ]
    if not names:
        contents = format_names(list(variables)) or "structures"
        raise InputError(
            f"The file has no numeric matrix, only {contents}. Save the samples as a matrix `X` "
            "and their labels as a vector `y`."
        )
    if requested_name:
        return names[column_names.get_name_index(requested_name, names, "sheet", "matrix")]
    # Each filter applies only if it leaves at least one candidate.
    names = [name for name in names if not variables[name].is_vector] or names
    names = [name for name in names if not _is_label_name(name)] or names
    names = [name for name in names if matches_pattern(name, _MATRIX_NAME)] or names
    if len(names) > 1:
        raise AmbiguousFileError("The file has several matrices.", "sheet", names)
    return names[0]


def _build_grid(array: LoadedArray, limits: ReadLimits) -> Grid:
    if array.dtype.kind == "c":
        raise InputError(
            "The matrix contains complex numbers. Save their magnitudes, or their real and "
            "imaginary parts."
        )
    if isinstance(array, np.ndarray):
        matrix = array.reshape(len(array), -1)  # A stack of images becomes rows of pixels.
        is_fortran_order = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
        if is_fortran_order:
            matrix = matrix.T
        with np.errstate(over="ignore"):
            grid = Grid.from_matrix(np.require(matrix, np.float32, ["C", "W"]))
        return grid.transpose() if is_fortran_order else grid
    limits.enforce_limit("max_cells", array.nnz)
    if hasattr(array, "check_format"):  # SciPy's conversions do not check index bounds.
        array.check_format()
    storage = sparse.csr_array(array)
    storage.sum_duplicates()
    storage.data = to_float32(storage.data)
    storage.data[np.isnan(storage.data)] = np.nan  # Clear NaN payloads, which denote strings.
    storage.eliminate_zeros()
    return Grid.from_matrix(storage)


def _has_samples_in_columns(
    shape: tuple[int, int], vectors: _Variables, request: ReadRequest
) -> bool:
    row_count, column_count = shape
    if request.options.orientation:
        return request.options.orientation == "columns"
    if request.expected is not None:
        feature_count = len(request.expected.names)
        return row_count == feature_count and column_count != feature_count
    if request.sample_sheet_row_count:
        sample_counts = [request.sample_sheet_row_count]
    else:
        label_lengths = [
            vector.length
            for name, vector in vectors.items()
            if name == request.options.label or _is_label_name(name)
        ]
        sample_counts = label_lengths or [vector.length for vector in vectors.values()]
    return column_count in sample_counts and row_count not in sample_counts


def _find_feature_names_vector(
    vectors: _Variables, row_count: int, column_count: int
) -> str | None:
    for name, vector in vectors.items():
        if vector.length != column_count:
            continue
        is_unambiguous_text = not vector.is_numeric and column_count != row_count
        if is_unambiguous_text or matches_pattern(name, _FEATURE_NAMES_NAME):
            return name
    return None


def _decode_one_hot_labels(
    variables: _Variables, matrix_name: str, row_count: int
) -> dict[str, list[str]]:
    """Return 1-based class numbers for each label variable that is a one-hot matrix."""
    annotations = {}
    for name, variable in variables.items():
        if name == matrix_name or not _is_label_name(name) or variable.shape[:1] != (row_count,):
            continue
        if not variable.is_numeric or variable.is_sparse:
            continue
        indicators = variable.load_dense()
        is_matrix = indicators.ndim == 2 and indicators.size > row_count
        if is_matrix and (np.greater(indicators, 0).sum(axis=1) == 1).all():
            annotations[name] = _format_vector(indicators.argmax(axis=1) + 1)
    return annotations


def _to_dense_array(array: LoadedArray) -> NDArray[np.generic]:
    return array if isinstance(array, np.ndarray) else np.asarray(array.toarray())


def _format_vector(vector: LoadedArray) -> list[str]:
    cells = _to_dense_array(vector).ravel()
    if cells.dtype.kind == "O":  # A MATLAB cell array.
        return ["".join(_format_vector(cell)) for cell in cells.tolist()]
    if cells.dtype.kind == "S":
        strings = [cell.decode(errors="replace") for cell in cells.tolist()]
    else:
        strings = cells.astype(str).tolist()
    strings = list(map(normalize_text, strings))
    if cells.dtype.kind == "f":
        return [string.removesuffix(".0") for string in strings]
    return strings
