"""The simdjson parser behind every prediction body, with guards for the library's limitations."""

import json
import re
import sys
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import simdjson
from simdjson import Array, Object

from app.core.data.types import Float64Array, IndexArray
from app.core.errors import InputError, LimitError, format_names

# Arrays and objects are lazy proxies into the parsed document.
JsonValue: TypeAlias = Array | Object | str | float | bool | None

# simdjson stores a length in 24 bits, and reports this value for any longer array.
MAX_ARRAY_LENGTH = 0xFFFFFF

_ESCAPE_SEQUENCE = re.compile(rb"\\.", re.DOTALL)
_STRING_OR_NUMBER = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?|(-?(?:Infinity|(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?))'
)


class JsonBody:
    """A parsed request body whose root is an object."""

    def __init__(self, content: bytes) -> None:
        root = _parse_json(content)
        if not isinstance(root, Object):
            raise InputError("The body must be a JSON object. See /docs for its fields.")
        self.root = root
        self._content = content

    def has_extra_arrays(self, expected_count: int) -> bool:
        """Return whether the body has more than `expected_count` arrays, at any depth.

        `Array.as_buffer` flattens nested arrays silently, so it would read the cell `[1]` as 1.
        """
        offset = -1
        for _ in range(expected_count + 1):
            offset = self._content.find(b"[", offset + 1)
            if offset < 0:
                return False
        return len(_find_outside_strings(self._content, b"[")) > expected_count

    def to_python(self, value: object) -> object:
        """Convert a proxy to a list or a dict, recursively. Other values are returned as is."""
        if isinstance(value, Array | Object):
            self.check_length(value)
            return value.as_list() if isinstance(value, Array) else value.as_dict()
        return value

    def check_length(self, container: Array | Object) -> None:
        """Raise LimitError unless `container` can be converted to Python objects safely.

        pysimdjson allocates a list from the reported length, and a longer array overflows it.
        """
        can_overflow = len(self._content) > 2 * MAX_ARRAY_LENGTH
        if can_overflow and container.mini.count(b",") >= MAX_ARRAY_LENGTH:
            raise LimitError(
                f"A row or a field of the body has more than {MAX_ARRAY_LENGTH:,} values. "
                "Send only the model's columns."
            )


def get_fields(container: Object, names: Collection[str]) -> dict[str, JsonValue]:
    """Return the fields of `container` that are in `names`, without converting their values."""
    keys = [key for key in container if key in names]
    fields = {key: container[key] for key in dict.fromkeys(keys)}
    if len(fields) < len(keys):
        duplicates = [key for key, count in Counter(keys).items() if count > 1]
        raise InputError(
            f"The field {format_names(duplicates)} is given twice. Remove the duplicate."
        )
    return fields


def get_length(array: Array) -> int:
    """Return the number of elements, including for an array longer than MAX_ARRAY_LENGTH."""
    length = len(array)
    return length if length < MAX_ARRAY_LENGTH else sum(1 for _ in array)


def read_numbers(array: Array) -> Float64Array | None:
    """Return the flattened elements, or None if any is not a number. See `has_extra_arrays`."""
    try:
        return np.frombuffer(array.as_buffer(of_type="d"), np.float64)
    except TypeError:
        return None


def _parse_json(content: bytes) -> JsonValue:
    """Parse `content`. On failure, rewrite the numbers that simdjson rejects and try again."""
    # One parser per body: a reused one retains buffers for its largest input and saves no time.
    parser = simdjson.Parser()
    with suppress(ValueError):
        return parser.parse(content)
    rewritten = _replace_nans(content)
    with suppress(ValueError):
        return parser.parse(rewritten)
    # Checked before the second rewrite, which is slow.
    if syntax_error := _locate_syntax_error(content):
        raise InputError(f"The body is not valid JSON: {syntax_error}.")
    try:
        return parser.parse(_replace_large_numbers(rewritten))
    except ValueError as error:
        raise InputError(f"The body is not valid JSON: {str(error).rstrip('.')}.") from error


def _replace_nans(content: bytes) -> bytes:
    """Replace the bare NaN that Python's `json.dumps` writes with null."""
    segments = []
    start = 0
    for offset in _find_outside_strings(content, b"N").tolist():
        if offset >= start and content.startswith(b"NaN", offset):
            segments.append(content[start:offset])
            start = offset + len(b"NaN")
    segments.append(content[start:])
    return b"null".join(segments)


def _replace_large_numbers(content: bytes) -> bytes:
    """Rewrite Infinity, float64 overflows and integers of over 64 bits as finite float64 values.

    A value that overflows float32 is rejected later, with its row and column.
    """

    def replace_token(match: re.Match[bytes]) -> bytes:
        if match[1] is None or -(2**63) < float(match[1]) < 2**64:
            return match[0]
        number = max(-sys.float_info.max, min(float(match[1]), sys.float_info.max))
        return b" %r " % number  # The spaces keep it from merging with an adjacent token.

    return _STRING_OR_NUMBER.sub(replace_token, content)


def _find_outside_strings(content: bytes, character: bytes) -> IndexArray:
    """Return the offsets of `character` that follow an even number of unescaped quotes."""
    if b"\\" in content:
        content = _ESCAPE_SEQUENCE.sub(b"__", content)
    codes = np.frombuffer(content, np.uint8)
    offsets = np.flatnonzero(codes == ord(character))
    quote_counts = np.searchsorted(np.flatnonzero(codes == ord('"')), offsets)
    return offsets.compress(quote_counts % 2 == 0)


def _locate_syntax_error(content: bytes) -> str | None:
    """Return the standard library's message, because simdjson reports no line or column."""
    try:
        json.loads(content)
    except (ValueError, RecursionError) as error:
        return str(error)
    return None
