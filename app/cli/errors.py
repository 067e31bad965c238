"""Error output and exit codes of the commands."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from widefold import WidefoldError

# The API's parsing fields that have an option of the same name. The others are set with --read.
FIELDS_WITH_OPTIONS = ("label", "id_column", "orientation", "sheet", "group", "ignore", "keep")
# The options for the other fields that the server's error messages name.
OPTIONS_BY_FIELD = {
    "impute_missing": "--impute-missing",
    "absent_features": "--absent-features zero",
    "class_proportions": "--class-proportion CLASS=FRACTION",
}
# Control characters, line separators, bidirectional overrides and isolates, and surrogates.
CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class ExitCode(IntEnum):
    JOB_FAILED = 1
    USAGE_ERROR = 2
    REQUEST_REJECTED = 3
    NOT_FOUND = 4
    ACCESS_DENIED = 5
    SERVER_UNAVAILABLE = 6
    SAMPLES_REJECTED = 7


def escape_control_characters(value: object) -> str:
    """Convert `value` to a string that cannot inject terminal escape sequences."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], str(value))


@contextmanager
def exit_on_error(as_json: bool) -> Iterator[None]:
    """Print a client or file error to standard error, and exit with its `ExitCode`."""
    from widefold import JobError, WidefoldError

    try:
        yield
    except WidefoldError as error:
        _print_error(str(error), as_json, _format_hint(error), **vars(error))
        raise typer.Exit(_get_exit_code(error)) from None
    except JobError as error:
        _print_error(str(error), as_json, job_id=error.job.id)
        raise typer.Exit(ExitCode.JOB_FAILED) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        _print_error(f"{error.filename or 'The file'}: {error.strerror}.", as_json)
        raise typer.Exit(ExitCode.USAGE_ERROR) from None


def _print_error(detail: str, as_json: bool, hint: str = "", **json_fields: object) -> None:
    if as_json:
        typer.echo(json.dumps({"detail": detail, **json_fields}), err=True)
        return
    prefix = typer.style("Error:", "red", bold=True)
    message = escape_control_characters(f"{detail} {hint}".strip())
    typer.echo(f"{prefix} {message}", err=True)


def _get_exit_code(error: "WidefoldError") -> ExitCode:
    if error.is_outage:
        return ExitCode.SERVER_UNAVAILABLE
    if error.status in (401, 403):
        return ExitCode.ACCESS_DENIED
    if error.status == 404:
        return ExitCode.NOT_FOUND
    return ExitCode.REQUEST_REJECTED


def _format_hint(error: "WidefoldError") -> str:
    """Translate the remedy in `error` from API fields to command-line options."""
    if error.status == 401:
        return "On the command line, set WIDEFOLD_KEY or add --key."
    if names := [name for name in OPTIONS_BY_FIELD if f"`{name}`" in str(error)]:
        return f"On the command line: {', '.join(OPTIONS_BY_FIELD[name] for name in names)}."
    if not (error.field and error.candidates):
        return ""
    if error.field in FIELDS_WITH_OPTIONS:
        arguments = [f"--{error.field.replace('_', '-')}", error.candidates[0]]
    else:
        arguments = ["--read", f"{error.field}={error.candidates[0]}"]
    hint = f"For example, add: {shlex.join(arguments)}"
    if error.field == "label":
        hint += " (or --labels FILE, if a sample sheet has the classes)"
    return hint
