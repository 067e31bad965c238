"""Decompression of gzip, bzip2, xz and zip files, within the size limits."""

import bz2
import lzma
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO, TypeAlias

from isal import igzip

from app.core.errors import InputError, format_names
from app.readers.errors import wrap_parse_errors
from app.readers.limits import ReadLimits

_ByteStream: TypeAlias = IO[bytes] | BufferedIOBase

ZIP_MAGIC = b"PK\x03\x04"
_CHUNK_BYTES = 2**20
_OPENERS_BY_MAGIC: dict[bytes, Callable[[Path], _ByteStream]] = {
    b"\x1f\x8b": igzip.open,  # More than twice as fast as zlib.
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}


@contextmanager
def decompress_file(path: Path, limits: ReadLimits) -> Iterator[Path]:
    """Yield the path of a temporary decompressed copy, or `path` if it is not compressed."""
    limits.enforce_limit("max_upload_bytes", path.stat().st_size)
    with wrap_parse_errors("a compressed file"):
        stream = _open_compressed_stream(path, limits)
    if stream is None:
        yield path
        return
    with tempfile.NamedTemporaryFile() as output:
        with stream:
            while chunk := _read_chunk(stream):
                limits.enforce_limit("max_unpacked_bytes", output.tell() + len(chunk))
                output.write(chunk)
        output.flush()
        yield Path(output.name)


def read_magic_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(128)


def list_zip_members(path: Path, limits: ReadLimits) -> list[str]:
    """Return the member names, after checking their declared total size against `limits`."""
    with wrap_parse_errors("a zip archive"), zipfile.ZipFile(path) as archive:
        total_bytes = sum(member.file_size for member in archive.infolist())
        limits.enforce_limit("max_unpacked_bytes", total_bytes)
        return [name for name in archive.namelist() if not name.startswith("__MACOSX")]


def is_workbook(zip_members: list[str]) -> bool:
    return any(name.startswith("xl/") or name == "content.xml" for name in zip_members)


def _open_compressed_stream(path: Path, limits: ReadLimits) -> _ByteStream | None:
    """Return None if the file is not compressed, or is a zip-based format such as xlsx or npz."""
    magic_bytes = read_magic_bytes(path)
    for prefix, open_stream in _OPENERS_BY_MAGIC.items():
        if magic_bytes.startswith(prefix):
            return open_stream(path)
    if not magic_bytes.startswith(ZIP_MAGIC):
        return None
    members = [name for name in list_zip_members(path, limits) if not name.endswith("/")]
    if is_workbook(members) or all(name.endswith(".npy") for name in members):
        return None
    if len(members) > 1:
        raise InputError(
            f"The zip archive contains several files: {format_names(members)}. Send only the "
            "data table as `file`, and its sample sheet as `labels`."
        )
    with zipfile.ZipFile(path) as archive:
        return archive.open(members[0])


def _read_chunk(stream: _ByteStream) -> bytes:
    with wrap_parse_errors("a compressed file"):
        return stream.read(_CHUNK_BYTES)
