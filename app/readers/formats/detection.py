"""Detection of a file's format from its content, and dispatch to that format's reader."""

import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from app.core.errors import InputError
from app.readers.errors import make_unknown_format_error
from app.readers.findings import ReadFindings
from app.readers.formats import arff, delimited, gct, geo, libsvm, matlab, npy, parquet, spreadsheet
from app.readers.formats.compression import (
    ZIP_MAGIC,
    decompress_file,
    is_workbook,
    list_zip_members,
    read_magic_bytes,
)
from app.readers.formats.encoding import map_as_utf8
from app.readers.limits import ReadLimits
from app.readers.request import ReadRequest
from app.readers.table.frame import Frame
from app.readers.text.lines import get_content_start
from widefold.schemas.datasets import DataFormat

_BinaryReader: TypeAlias = Callable[[Path, ReadRequest], tuple[Frame, ReadFindings]]
_TextReader: TypeAlias = Callable[[mmap.mmap, ReadRequest], tuple[Frame, ReadFindings]]

_HEAD_BYTES = 2**16
# By magic bytes: the format and the remedy, which complete "The file is ...".
_UNSUPPORTED_FORMATS = {
    b"\x89HDF": "an HDF5 file, such as h5ad or loom. Export the matrix as CSV, Parquet or npz",
    b"MATLAB 7.3": "a MATLAB 7.3 file. Save it again with the option -v7",
    b"RDX3\n": "an R data file. Export the table with write.csv",
    b"X\n\0\0": "an R data file. Export the table with write.csv",
    b"%PDF": "a PDF document. Send the table as CSV or xlsx",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"%%MatrixMarket": "a Matrix Market file. Save it with scipy.sparse.save_npz",
    **dict.fromkeys(
        (b'[{"', b'{"', b"[\n", b"{\n"),
        "JSON. Send it as the body of a predict request, or save it as CSV",
    ),
    b"^DATABASE": "a GEO SOFT file. Send the series matrix file",
    b"<!DOCTYPE": "a web page, possibly from a failed download. Download the data file again",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
}
_BINARY_FORMATS: dict[bytes, tuple[DataFormat, _BinaryReader]] = {
    b"PAR1\x15": ("parquet", parquet.read_parquet),
    b"\x93NUMPY": ("numpy", npy.read_npy),
    ZIP_MAGIC: ("numpy", npy.read_npz),
    b"MATLAB 5.0": ("matlab", matlab.read_matlab),
    b"\xd0\xcf\x11\xe0": ("spreadsheet", spreadsheet.read_workbook),
}
_TEXT_FORMATS: list[tuple[DataFormat, re.Pattern[bytes], _TextReader]] = [
    ("arff", arff.SIGNATURE, arff.read_arff),
    ("gct", gct.SIGNATURE, gct.read_gct),
    ("geo", geo.SIGNATURE, geo.read_series_matrix),
    ("libsvm", libsvm.SIGNATURE, libsvm.read_libsvm),
]


def read_frame(path: Path, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    """Decompress and parse the file at `path`. The findings always include its format."""
    with decompress_file(path, request.limits) as content_path:
        binary_format = _detect_binary_format(content_path, request.limits)
        if binary_format is not None:
            data_format, read_binary = binary_format
            frame, findings = read_binary(content_path, request)
        else:
            text, encoding_findings = map_as_utf8(content_path, request.options.encoding)
            data_format, read_text = _detect_text_format(text, request.is_sample_sheet)
            frame, text_findings = read_text(text, request)
            findings = encoding_findings + text_findings
    return frame, ReadFindings({"format": data_format}) + findings


def _detect_binary_format(
    path: Path, limits: ReadLimits
) -> tuple[DataFormat, _BinaryReader] | None:
    """Return None for text. Raise InputError for a recognized but unsupported format."""
    magic_bytes = read_magic_bytes(path)
    for prefix, description in _UNSUPPORTED_FORMATS.items():
        if magic_bytes.startswith(prefix):
            raise InputError(f"The file is {description}.")
    if magic_bytes.startswith(ZIP_MAGIC) and is_workbook(list_zip_members(path, limits)):
        return "spreadsheet", spreadsheet.read_workbook
    for prefix, binary_format in _BINARY_FORMATS.items():
        if magic_bytes.startswith(prefix):
            return binary_format
    return None


def _detect_text_format(text: mmap.mmap, is_sample_sheet: bool) -> tuple[DataFormat, _TextReader]:
    start = get_content_start(text)
    head = text[start:_HEAD_BYTES]
    if head.count(0) > len(head) // 8:
        raise make_unknown_format_error()
    if is_sample_sheet and gct.CLS_SIGNATURE.match(head):
        return "gct", gct.read_cls
    for data_format, signature, read_text in _TEXT_FORMATS:
        if signature.match(text, start):
            return data_format, read_text
    return "delimited", delimited.read_delimited
