"""Errors that several reader stages raise."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from app.core.errors import InputError, format_names
from widefold.schemas.datasets import MAX_LISTED_NAMES


class AmbiguousFileError(InputError):
    """The file has several interpretations. The option `field` selects one of `candidates`."""

    def __init__(self, cause: str, field: str, candidates: Sequence[str]) -> None:
        super().__init__(f"{cause} Set `{field}` to one of {format_names(candidates)}.")
        self._arguments = (cause, field, list(candidates))
        self.field = field
        self.candidates = list(candidates[:MAX_LISTED_NAMES])

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, list[str]]]:
        return type(self), self._arguments


@contextmanager
def wrap_parse_errors(format_description: str) -> Iterator[None]:
    """Convert any exception that a library raises on a corrupt file to InputError.

    This catches BaseException because a Rust panic is not a subclass of Exception.
    """
    try:
        yield
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise InputError(
            f"The file cannot be read as {format_description} ({str(error)[:200]}). It may be "
            "corrupt or truncated: export and upload it again."
        ) from error


def make_empty_file_error() -> InputError:
    return InputError("The file is empty. Export it again.")


def make_unknown_format_error() -> InputError:
    return InputError(
        "The file is not in a supported format. Send delimited text, xlsx, Parquet, "
        "ARFF, LIBSVM, GCT, a GEO series matrix, npz or a MATLAB file. If it is text, set "
        "`encoding`, for example to utf-16-le."
    )


def make_encoding_error(encoding: str) -> InputError:
    return InputError(
        f"The file cannot be decoded as {format_names([encoding])} text. Save it as UTF-8, or set "
        "`encoding` to its actual encoding, such as cp1252."
    )
