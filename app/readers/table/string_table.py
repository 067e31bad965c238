"""Storage and classification of non-numeric cells.

A table with mixed cell types is one float32 matrix. A string is NaN-boxed: its cell is a NaN whose
payload is the string's code, an index into a `StringTable`. Strings therefore need no more memory
than numbers, and are sliced and transposed together with them.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from app.core.data.types import Float32Array
from app.core.errors import LimitError

NAN_BITS = 0x7FC00000
STRING_CODE_MASK = 0x3FFFFF
MAX_STRINGS = STRING_CODE_MASK
# Cell types. An AMBIGUOUS string is a missing value in a numeric column and a level in a text one.
BLANK, MISSING, AMBIGUOUS, TEXT, INFINITE = range(5)
CELL_TYPE_COUNT = INFINITE + 1

_TOKENS_BY_TYPE = {
    BLANK: "",
    MISSING: (
        "NA|N/A|n.a.|#N/A|#NA|<NA>|NaN|-NaN|NULL|?|.|\\N|'--|missing|[Not Available]"
        "|[Not Applicable]|#DIV/0!|#VALUE!|#NUM!|#REF!|#NAME?|#NULL!"
    ),
    AMBIGUOUS: "none|-|--|---|\u2013|\u2014|ND|n.d.|n/d|filtered",
}
_TYPE_BY_TOKEN = {
    convert_case(token): cell_type
    for cell_type, tokens in _TOKENS_BY_TYPE.items()
    for token in tokens.split("|")
    for convert_case in (str, str.lower, str.upper, str.title, str.capitalize)
} | {"Na": AMBIGUOUS, "Null": AMBIGUOUS}  # Na can be sodium, and Null a genotype.
# The strings that denote a missing value in any column.
MISSING_TOKENS = frozenset(
    token for token, cell_type in _TYPE_BY_TOKEN.items() if cell_type <= MISSING
)


@dataclass(frozen=True)
class StringTable:
    """The distinct strings of a file and their cell types, indexed by string code."""

    strings: list[str]
    cell_types: NDArray[np.uint8]

    @classmethod
    def from_strings(cls, strings: list[str], missing: Sequence[str] = ()) -> "StringTable":
        """Classify `strings`, whose first item must be "". `missing` adds missing-value tokens."""
        if len(strings) > MAX_STRINGS:
            raise make_string_limit_error()
        extra_types = {token: MISSING for token in map(normalize_text, missing) if token}
        type_by_token = _TYPE_BY_TOKEN | extra_types
        cell_types = bytearray(map(type_by_token.get, strings, repeat(TEXT)))
        return cls(strings, np.frombuffer(cell_types, np.uint8))

    def to_strings(self, cells: Float32Array) -> list[str]:
        """Unbox the strings in `cells` and format the numbers. An unknown code yields ""."""
        is_string = np.isnan(cells)
        codes = np.where(is_string, cells.view(np.uint32) & STRING_CODE_MASK, 0)
        codes[codes >= len(self.strings)] = 0
        strings = list(map(self.strings.__getitem__, codes.tolist()))
        for index in np.flatnonzero(~is_string).tolist():
            strings[index] = str(cells[index]).removesuffix(".0")
        return strings


def make_string_limit_error() -> LimitError:
    return LimitError(
        f"The file exceeds the limit of {MAX_STRINGS:,} distinct strings, or 1 GiB of them. If "
        "they are numbers, set `delimiter` and `decimal`; otherwise remove the text columns."
    )


def encode_string_codes(codes: ArrayLike) -> Float32Array:
    """Return the NaN-boxed cells for the string `codes`."""
    bits = np.asarray(codes, np.uint32) | np.uint32(NAN_BITS)
    return np.asarray(bits).view(np.float32)


def normalize_text(text: str) -> str:
    """Apply Unicode NFC, replace characters that cannot be stored and strip whitespace."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
        text = text.replace("\xa0", " ").replace("\ufeff", "")
    return text.replace("\0", " ").strip()


def count_values(values: Iterable[str]) -> Counter[str]:
    """Count the occurrences of each value that is not a missing-value token."""
    counts = Counter(values)
    for token in counts.keys() & MISSING_TOKENS:
        del counts[token]
    return counts
