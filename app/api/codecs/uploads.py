"""Temporary files that pass uploads and large bodies to a child process."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from starlette.datastructures import UploadFile

from app.readers.options import SourceFile

DIRECTORY_PREFIX = "widefold-upload-"
MAX_UPLOAD_AGE_SECONDS = 24 * 3600
COPY_BUFFER_BYTES = 2**20


@asynccontextmanager
async def create_upload_directory() -> AsyncIterator[Path]:
    """Create a temporary directory, and remove it on exit."""
    directory = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX))
    try:
        yield directory
    finally:
        await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)


async def save_upload(upload: UploadFile, path: Path) -> SourceFile:
    """Copy `upload` to `path`. The client's filename is never used as a path."""
    with path.open("wb") as file:
        await asyncio.to_thread(shutil.copyfileobj, upload.file, file, COPY_BUFFER_BYTES)
    await upload.close()
    return SourceFile(path, upload.filename or "upload")


def remove_stale_uploads() -> None:
    """Remove the upload directories that a killed server did not clean up."""
    for directory in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > MAX_UPLOAD_AGE_SECONDS:
                shutil.rmtree(directory)
