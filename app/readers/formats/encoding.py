"""Encoding detection, and memory-mapping of a text file as UTF-8."""

import io
import mmap
import os
import tempfile
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import IO

import chardet

from app.readers.errors import make_empty_file_error, make_encoding_error, make_unknown_format_error
from app.readers.findings import ReadFindings

# Detection among all code pages could decode a name differently in training and in prediction.
_DETECTED_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252", "latin-1"]
_CHUNK_SIZE = 2**20


def map_as_utf8(path: Path, requested_encoding: str | None) -> tuple[mmap.mmap, ReadFindings]:
    """Memory-map the file or, because the tokenizer requires UTF-8, a transcoded copy of it."""
    with path.open("rb") as file:
        encoding = requested_encoding or _detect_encoding(file)
        findings = ReadFindings({"encoding": encoding})
        if encoding in ("utf-8", "utf-8-sig"):
            return _map_file(file), findings
        if not requested_encoding and not encoding.startswith("utf"):
            findings += ReadFindings.from_warning(
                "encoding",
                "The text is not Unicode and was decoded as Western European. If names are "
                "garbled, set `encoding`, for example to gbk, shift_jis or cp1251.",
            )
        file.seek(0)
        with tempfile.TemporaryFile() as output:
            try:
                with io.TextIOWrapper(file, encoding, newline="") as text:
                    while chunk := text.read(_CHUNK_SIZE):
                        output.write(chunk.encode())
            except (LookupError, ValueError) as error:
                raise make_encoding_error(encoding) from error
            output.flush()
            return _map_file(output), findings


def _detect_encoding(file: IO[bytes]) -> str:
    # The file may not fit in memory, and ASCII chunks do not distinguish the encodings.
    chunks = iter(partial(file.read, _CHUNK_SIZE), b"")
    first_non_ascii_chunk = next(filterfalse(bytes.isascii, chunks), b"")
    detection = chardet.detect(
        first_non_ascii_chunk + file.read(_CHUNK_SIZE),
        max_bytes=2 * _CHUNK_SIZE,
        include_encodings=_DETECTED_ENCODINGS,
        prefer_superset=True,
        compat_names=False,
    )
    if detection["encoding"] is None:
        raise make_unknown_format_error()
    return detection["encoding"]


def _map_file(file: IO[bytes]) -> mmap.mmap:
    if file.seek(0, os.SEEK_END) == 0:
        raise make_empty_file_error()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
