"""Errors for invalid input. Every message names the cause and the remedy."""

from collections.abc import Sequence


class InputError(ValueError):
    """The input is invalid."""


class LimitError(InputError):
    """The input exceeds a documented limit."""


def format_names(names: Sequence[object], limit: int = 10) -> str:
    """Quote the first `limit` names for a message, and count the rest."""
    quoted = ", ".join(repr(str(name)[:80]) for name in names[:limit])
    return quoted if len(names) <= limit else f"{quoted} and {len(names) - limit:,} more"
