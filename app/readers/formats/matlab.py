"""MATLAB files up to version 7."""

from functools import partial
from pathlib import Path

from app.readers.errors import wrap_parse_errors
from app.readers.findings import ReadFindings
from app.readers.formats.arrays import ArrayVariable, LoadedArray, build_frame
from app.readers.request import ReadRequest
from app.readers.table.frame import Frame

_TEXT_CLASSES = ("char", "cell")
_UNSUPPORTED_CLASSES = ("struct", "object", "function", "opaque")


def read_matlab(path: Path, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    from scipy.io import loadmat, whosmat  # Imported lazily because the import is slow.

    def load_variable(name: str) -> LoadedArray:
        variables = loadmat(path, variable_names=[name], appendmat=False, spmatrix=False)
        array: LoadedArray = variables[name]
        return array

    with wrap_parse_errors("a MATLAB file"):
        variables = {
            name: ArrayVariable(
                shape,
                partial(load_variable, name),
                is_numeric=matlab_class not in _TEXT_CLASSES,
                is_sparse=matlab_class == "sparse",
            )
            for name, shape, matlab_class in whosmat(path, appendmat=False)
            if matlab_class not in _UNSUPPORTED_CLASSES
        }
        return build_frame(variables, request)
