"""The container of stored models and datasets: a zip of a JSON manifest and npy arrays."""

import math
import zipfile
from typing import IO, Any, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from app.core.errors import InputError

_MANIFEST_FILENAME = "manifest.json"
Manifest: TypeAlias = dict[str, Any]
Arrays: TypeAlias = dict[str, NDArray[Any]]


def write_archive(file: IO[bytes], manifest: Manifest, arrays: Arrays) -> None:
    """Write members without timestamps, so that equal content gives identical bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        text = orjson.dumps(manifest, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY)
        archive.writestr(zipfile.ZipInfo(_MANIFEST_FILENAME), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(file: IO[bytes]) -> tuple[Manifest, Arrays]:
    """Read what `write_archive` wrote, in no more memory than the file's size."""
    file_size = file.seek(0, 2)
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise ValueError("a member is compressed")
            if sum(member.file_size for member in members) > file_size:
                raise ValueError("the members are larger than the file")
            manifest = dict(orjson.loads(archive.read(_MANIFEST_FILENAME)))
            return manifest, {
                member.filename.removesuffix(".npy"): _read_array(archive, member)
                for member in members
                if member.filename != _MANIFEST_FILENAME
            }
    except MemoryError:
        raise
    except Exception as error:  # damaged zips and array headers raise many exception types
        raise InputError(
            f"The file is damaged or is not a widefold file ({error}). Export it again."
        ) from error


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if stream.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
            raise ValueError(f"{member.filename} has a size that differs from its header")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)
