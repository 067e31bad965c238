"""Logging to stderr: one JSON object per line, without data values, keys or passwords."""

import logging
import os
import sqlite3
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import TextIO

import orjson

# Any other attribute of a log record was passed in `extra`.
STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
# Below level WARNING, these log connection strings, statements or addresses.
VERBOSE_LOGGERS = ("alembic", "asyncio", "dbos", "httpcore", "httpx", "numba", "sqlalchemy")
# These log the bytes that they could not parse.
SUPPRESSED_LOGGERS = ("python_multipart",)


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    for name in VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))
    for name in SUPPRESSED_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # DBOS installs a plain-text handler unless it finds one.
    logging.getLogger("dbos").handlers = [logging.NullHandler()]
    logging.getLogger("dbos").propagate = True
    warnings.showwarning = _log_warning
    sys.excepthook = lambda _type, error, _traceback: _log_uncaught_exception(error)
    threading.excepthook = lambda args: _log_uncaught_exception(args.exc_value)
    logging.raiseExceptions = False  # on a full disk, do not print a traceback per record


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            name: value for name, value in vars(record).items() if name not in STANDARD_FIELDS
        }
        if record.exc_info and record.exc_info[1]:
            fields["exception"] = describe_exception(record.exc_info[1])
        return _format_entry(record.levelname.lower(), record.name, record.getMessage(), fields)


def log_frequent_event(logger: logging.Logger, message: str, fields: dict[str, object]) -> None:
    """Write what `logger.info(message, extra=fields)` would, without the cost of a LogRecord."""
    if logger.isEnabledFor(logging.INFO):
        with suppress(OSError):  # a full disk must not fail a request
            sys.stderr.write(_format_entry("info", logger.name, message, fields) + "\n")


def _format_entry(level: str, logger_name: str, message: str, fields: dict[str, object]) -> str:
    entry = {
        "time": datetime.now(UTC),
        "level": level,
        "logger": logger_name,
        "pid": os.getpid(),
        "message": message,
        **fields,
    }
    try:
        return orjson.dumps(entry, default=str).decode()
    except orjson.JSONEncodeError:  # lone surrogates, which a request path may contain
        return orjson.dumps({name: ascii(value) for name, value in entry.items()}).decode()


def describe_exception(error: BaseException, max_depth: int = 5) -> dict[str, object]:
    """Return the type, frames and causes of `error`. Omit messages, which may quote user data."""
    description: dict[str, object] = {
        "type": type(error).__name__,
        "frames": [
            f"{frame.f_code.co_filename}:{line_number} {frame.f_code.co_name}"
            for frame, line_number in traceback.walk_tb(error.__traceback__)
        ],
    }
    if reason := _get_system_reason(error):
        description["reason"] = reason
    if in_child := getattr(error, "in_child", None):
        description["in_child"] = in_child
    cause = error.__cause__ or error.__context__
    if cause and max_depth > 0:
        description["cause"] = describe_exception(cause, max_depth - 1)
    return description


def _get_system_reason(error: BaseException) -> str | None:
    """Return the interpreter's, operating system's or database's description of `error`."""
    if isinstance(error, ImportError):
        return error.msg
    if isinstance(error, OSError):
        return error.strerror
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", None)
    return getattr(error, "sqlstate", None)


def _log_uncaught_exception(error: BaseException | None) -> None:
    logging.getLogger(__name__).critical("uncaught exception", exc_info=error)


def _log_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    logging.getLogger("warnings").warning("%s at %s:%d", category.__name__, filename, lineno)
