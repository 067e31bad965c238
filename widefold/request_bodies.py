"""Encoding of paths, data frames and arrays as request bodies.

Data frames and sparse matrices are recognized by their attributes, and NumPy is imported only for
an array, so that none of these libraries is a required dependency.
"""

import csv
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypedDict

import orjson

if TYPE_CHECKING:
    from numpy.typing import NDArray

FilePath: TypeAlias = str | os.PathLike[str]
# A path, a pandas or Polars data frame, an array, a sparse matrix, or a list of rows.
InputData: TypeAlias = Any
OptionalNames: TypeAlias = Iterable[object] | None
FilePart: TypeAlias = tuple[str, IO[bytes]]

# Up to this many values after the first row, a JSON request has lower latency than a file upload.
MAX_JSON_VALUES = 100_000
# The results of `str` for None, NaN, pandas.NA and pandas.NaT.
MISSING_VALUE_STRINGS = ("None", "nan", "<NA>", "NaT")
JSON_NUMBER_DTYPES = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16")


class MultipartBody(TypedDict):
    """The keyword arguments of a multipart request in httpx."""

    files: dict[str, FilePart]
    data: dict[str, object]


def encode_json_rows(
    data: InputData, feature_names: OptionalNames, ids: OptionalNames
) -> bytes | None:
    """Encode a small dense array as a JSON predict request. Return None for any other `data`."""
    if not _is_array(data) or _is_sparse(data):
        return None
    import numpy as np

    rows = _to_dense_array(data)
    # JSON would encode an infinity as null, which the server would impute instead of rejecting.
    if rows[1:].size > MAX_JSON_VALUES or np.isinf(rows).any():
        return None
    name_lists = _to_string_lists(columns=feature_names, ids=ids)
    body = {"rows": np.ascontiguousarray(rows, float), **name_lists}
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)


@contextmanager
def open_multipart_body(
    data: InputData,
    options: Mapping[str, object],
    labels: InputData = None,
    feature_names: OptionalNames = None,
    ids: OptionalNames = None,
) -> Iterator[MultipartBody]:
    """Yield the files and form fields of an upload, and close the files on exit.

    In-memory `data` has one sample per row. It is encoded to a temporary file on disk, so that a
    large matrix is not held in memory twice.
    """
    if not _is_array(data) and (feature_names is not None or ids is not None):
        raise TypeError(
            "`feature_names` and `ids` apply only to an array. Omit them for a file or a data "
            "frame, which contains its names."
        )
    form_fields: dict[str, object] = {} if _is_path(data) else {"orientation": "rows"}
    label_values = labels if labels is not None and _is_array(labels) else None
    with ExitStack() as stack:
        if _is_array(data):
            name_lists = _to_string_lists(y=label_values, feature_names=feature_names, ids=ids)
            files = {"file": _open_array_part(stack, data, name_lists)}
        else:
            files = {"file": _open_table_part(stack, data)}
            if label_values is not None:
                files["labels"] = _build_labels_part(data, label_values)
                form_fields |= {"label": "label", "labels_id_column": "none"}
        if labels is not None and label_values is None:
            files["labels"] = _open_table_part(stack, labels)
        id_column = _get_id_column(data) if _is_frame(data) else None
        if id_column:
            form_fields["id_column"] = id_column
        form_fields |= {name: value for name, value in options.items() if value is not None}
        yield MultipartBody(files=files, data=form_fields)


def _is_path(data: InputData) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_frame(data: InputData) -> bool:
    return hasattr(data, "columns")


def _is_array(data: InputData) -> bool:
    return not _is_path(data) and not _is_frame(data)


def _is_sparse(data: InputData) -> bool:
    return hasattr(data, "tocsr")


def _to_string(value: object) -> str:
    """Convert `value` to a string, which is empty for a missing value."""
    text = str(value)
    is_missing = text in MISSING_VALUE_STRINGS and not isinstance(value, str)
    return "" if is_missing else text


def _to_string_lists(**sequences: OptionalNames) -> dict[str, list[str]]:
    """Convert each keyword argument to a list of strings, omitting those that are None."""
    return {
        name: [_to_string(value) for value in values]
        for name, values in sequences.items()
        if values is not None
    }


def _encode_csv(rows: Iterable[Iterable[str]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue().encode()


def _get_id_column(frame: InputData) -> str | None:
    """Return the column name for a pandas index; None if it is absent or unnamed and integer."""
    index = getattr(frame, "index", None)
    if index is None or (index.name is None and index.dtype.kind in "iu"):
        return None
    return "sample id" if index.name is None else str(index.name)


def _open_table_part(stack: ExitStack, table: InputData) -> FilePart:
    if _is_path(table):
        path = Path(table)
        filename = path.name.encode(errors="replace").decode()
        return filename, stack.enter_context(path.open("rb"))
    file = _open_temporary_file(stack)
    if hasattr(table, "write_csv"):  # Polars
        table.write_csv(file)
    else:
        _write_pandas_csv(table, file)
    file.flush()
    return "frame.csv", file


def _write_pandas_csv(frame: InputData, file: IO[bytes]) -> None:
    """Write runs of equally typed columns row by row; `to_csv` is far slower on wide frames."""
    # A MultiIndex on either axis is flattened to strings: one header line and one id column.
    header = [str(name) for name in frame.columns]
    segments = []
    if id_column := _get_id_column(frame):
        header.insert(0, id_column)
        segments.append(_encode_text_rows([sample_id] for sample_id in frame.index))
    start = 0
    for dtype_name, run in groupby(map(str, frame.dtypes)):
        stop = start + len(list(run))
        segments.append(_encode_column_run(frame.iloc[:, start:stop], dtype_name))
        start = stop
    file.write(_encode_csv([header]))
    file.writelines(b",".join(row) + b"\r\n" for row in zip(*segments, strict=True))


def _encode_column_run(frame: InputData, dtype_name: str) -> Iterator[bytes]:
    """Return each row of a pandas frame of one dtype as CSV cells, without a line ending."""
    import numpy as np

    # orjson writes null for an infinity too, which the server must receive in order to reject it.
    if dtype_name not in JSON_NUMBER_DTYPES or np.isinf(frame.to_numpy()).any():
        return _encode_text_rows(frame.astype(object).to_numpy())
    return (
        orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b"")
        for row in map(np.ascontiguousarray, frame.to_numpy())
    )


def _encode_text_rows(rows: Iterable[Iterable[object]]) -> Iterator[bytes]:
    return (_encode_csv([map(_to_string, row)]).removesuffix(b"\r\n") for row in rows)


def _build_labels_part(data: InputData, labels: Iterable[object]) -> FilePart:
    if _is_path(data):
        raise TypeError(
            "When `data` is a path, `labels` must be a path or a data frame with the sample ids."
        )
    label_index = getattr(labels, "index", None)
    has_pandas_indexes = hasattr(label_index, "equals") and hasattr(data, "index")
    if has_pandas_indexes and not data.index.equals(label_index):
        raise ValueError(
            "The index of `labels` differs from the index of `data`. Pass labels.loc[data.index]."
        )
    rows = [["label"], *([_to_string(label)] for label in labels)]
    return "labels.csv", io.BytesIO(_encode_csv(rows))


def _to_dense_array(matrix: InputData) -> "NDArray[Any]":
    import numpy as np

    if np.ma.is_masked(matrix):
        matrix = np.ma.filled(matrix.astype(float), np.nan)
    rows = np.asarray(matrix)
    if rows.ndim != 2:
        raise ValueError(
            f"`data` has shape {rows.shape}; expected (n_samples, n_features). "
            "For one sample, pass [row]."
        )
    return rows if rows.dtype.kind in "fiu" else rows.astype(float)


def _open_array_part(
    stack: ExitStack, matrix: InputData, name_lists: dict[str, list[str]]
) -> FilePart:
    import numpy as np

    arrays: dict[str, Any] = dict(name_lists)
    if _is_sparse(matrix):
        csr_matrix = matrix.tocsr()
        for attribute in ("data", "indices", "indptr", "shape"):
            arrays[attribute] = getattr(csr_matrix, attribute)
        arrays["format"] = "csr"
    else:
        arrays["X"] = _to_dense_array(matrix)
    file = _open_temporary_file(stack)
    np.savez(file, **arrays)
    file.flush()
    return "array.npz", file


def _open_temporary_file(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.TemporaryFile())
