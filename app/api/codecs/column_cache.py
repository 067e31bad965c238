"""A cache of the column names that requests send."""

from functools import lru_cache

import simdjson

from app.core.data.types import Columns
from app.core.errors import InputError

MAX_CACHED_NAMES_BYTES = 2**19


def parse_columns(names_json: bytes) -> Columns:
    """Return the columns for a JSON array of names.

    A client sends the same names in every request, and indexing them is slower than a prediction.
    """
    if len(names_json) < MAX_CACHED_NAMES_BYTES:
        return _parse_columns_cached(names_json)
    return _parse_columns(names_json)


def _parse_columns(names_json: bytes) -> Columns:
    names = simdjson.Parser().parse(names_json, True)
    if not isinstance(names, list) or not {str}.issuperset(map(type, names)):
        raise InputError("`columns` must be a list of names, as strings.")
    return Columns(names)


_parse_columns_cached = lru_cache(maxsize=8)(_parse_columns)
