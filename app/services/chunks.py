"""Large binary values, stored in chunks to bound memory use in the server and the database."""

from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from app.models.orm import ChunkRow

CHUNK_BYTES = 4 * 1024**2


def open_spooled_file() -> IO[bytes]:
    """Open a temporary file that stays in memory while it is small and is deleted on close."""
    return SpooledTemporaryFile(4 * CHUNK_BYTES)


def store_chunks(session: Session, owner_id: str, file: IO[bytes]) -> None:
    file.seek(0)
    for position, data in enumerate(iter(partial(file.read, CHUNK_BYTES), b"")):
        session.execute(
            insert(ChunkRow), {"owner_id": owner_id, "position": position, "data": data}
        )


def copy_chunks(session: Session, owner_id: str, file: IO[bytes]) -> bool:
    """Write the chunks of `owner_id` to `file`, rewind it, and return whether there were any.

    A single query reads all chunks, so a concurrent deletion cannot truncate the file.
    """
    query = select(ChunkRow.data).filter_by(owner_id=owner_id).order_by(ChunkRow.position)
    for data in session.scalars(query.execution_options(yield_per=1)):
        file.write(data)
    has_chunks = file.tell() > 0
    file.seek(0)
    return has_chunks


def delete_chunks(session: Session, owner_id: str) -> None:
    session.execute(delete(ChunkRow).filter_by(owner_id=owner_id))
