"""Numbers that the tokenizer leaves as strings: thousands separators, percentages, infinities."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array
from app.core.errors import format_names
from app.core.numeric.jit import kernel
from app.readers.errors import AmbiguousFileError
from app.readers.options import DecimalMark
from app.readers.table.string_table import NAN_BITS, StringTable, encode_string_codes

# In these templates, {0} is the decimal mark and {1} is the thousands separator.
_INTEGER_TEMPLATE = r"(?:\d+|[1-9]\d{{0,2}}(?:[{1} '\u2019]\d{{3}})+)"
_NUMBER_TEMPLATE = r"[-+]?(?:" + _INTEGER_TEMPLATE + r"(?:[{0}]\d*)?|[{0}]\d+)(?:[eE][-+]?\d+)?"
_NUMBER_PATTERNS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(_NUMBER_TEMPLATE.format(".", ","), re.ASCII),
    "comma": re.compile(_NUMBER_TEMPLATE.format(",", "."), re.ASCII),
}
_PYTHON_TRANSLATIONS: dict[DecimalMark, dict[int, int | None]] = {
    "point": str.maketrans("", "", ", '\u2019"),
    "comma": str.maketrans(",", ".", ". '\u2019"),
}
# Matches a possible number in a NUL-separated list of strings.
_CANDIDATE_PATTERN = re.compile(
    r"\x00([-+\u2212]?(?:[\d.,][-+\d.,eE\s'\u2019\uff0e]*+%?|(?i:infinity|inf)))(?=\x00)"
)


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return bool(
        _NUMBER_PATTERNS["point"].fullmatch(text) or _NUMBER_PATTERNS["comma"].fullmatch(text)
    )


def detect_decimal_mark(strings: Iterable[str], ambiguous_marks: str = ",") -> DecimalMark | None:
    """Return the decimal mark that most numbers in `strings` require, or None if none does.

    A number such as 1,234 is valid with both marks. Raise AmbiguousFileError if such numbers far
    outnumber the unambiguous ones, or if no number is unambiguous and they contain one of the
    characters in `ambiguous_marks`.
    """
    candidates = {text.rstrip("% ") for text in strings if "," in text or "." in text}
    matches = {
        mark: set(filter(pattern.fullmatch, candidates))
        for mark, pattern in _NUMBER_PATTERNS.items()
    }
    valid_with_both = matches["point"] & matches["comma"]
    best_mark = max(matches, key=lambda mark: len(matches[mark]))
    unambiguous_count = len(matches[best_mark]) - len(valid_with_both)
    decimal = best_mark if unambiguous_count else None
    conflicting_marks = {None: ambiguous_marks, "point": ",", "comma": "."}[decimal]
    ambiguous_numbers = sorted(
        {text for mark in conflicting_marks for text in valid_with_both if mark in text}
    )
    if len(ambiguous_numbers) > 4 * unambiguous_count:
        raise AmbiguousFileError(
            f"In numbers such as {format_names(ambiguous_numbers[:1])}, the separator may be a "
            "decimal mark or a thousands separator.",
            "decimal",
            list(_NUMBER_PATTERNS),
        )
    return decimal


def convert_numeric_strings_in_place(
    cells: Float32Array, strings: list[str], decimal: DecimalMark | None, missing: Sequence[str]
) -> tuple[StringTable, DecimalMark]:
    """Replace the boxed strings in `cells` that are numbers, such as 1 234,5, by their values.

    A format reader calls this on the buffer that it has just filled, to avoid copying the table.
    Return the string table and the decimal mark, which is detected if `decimal` is None.
    """
    candidate_set = set(_CANDIDATE_PATTERN.findall("\0".join([*strings, ""])))
    candidates = {}
    if candidate_set:
        candidates = {
            code: unicodedata.normalize("NFKC", text).replace("\u2212", "-")
            for code, text in enumerate(strings)
            if text in candidate_set
        }
    decimal = decimal or detect_decimal_mark(candidates.values()) or "point"
    string_table = StringTable.from_strings(strings, missing)
    numbers = _parse_numbers(candidates, decimal)
    if numbers:
        replacements = encode_string_codes(np.arange(len(strings)))
        with np.errstate(over="ignore"):
            replacements[list(numbers)] = list(numbers.values())
        _replace_boxed_strings(cells.reshape(-1).view(np.uint32), replacements.view(np.uint32))
    return string_table, decimal


def _parse_numbers(candidates: dict[int, str], decimal: DecimalMark) -> dict[int, float]:
    """Return the value of each candidate that is a valid number, by string code."""
    pattern = _NUMBER_PATTERNS[decimal]
    translation = _PYTHON_TRANSLATIONS[decimal]
    numbers = {}
    for code, text in candidates.items():
        number_text = text.rstrip("% ")
        if pattern.fullmatch(number_text) or text.lower().lstrip("+-") in ("inf", "infinity"):
            # A spreadsheet stores 0.125 and exports it as 12.5%.
            divisor = 100 if "%" in text else 1
            numbers[code] = float(number_text.translate(translation)) / divisor
    return numbers


@kernel(allocates=False)
def _replace_boxed_strings(bits: NDArray[np.uint32], replacements: NDArray[np.uint32]) -> None:
    for index in range(len(bits)):
        if NAN_BITS <= bits[index] < NAN_BITS + len(replacements):
            bits[index] = replacements[bits[index] - NAN_BITS]
