"""Decimal number parsing, inlined into the tokenizer's kernels."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.numeric.jit import inlined

ByteArray: TypeAlias = NDArray[np.uint8]
Integer: TypeAlias = int | np.int64

_LINE_FEED = ord("\n")
_PLUS = ord("+")
_MINUS = ord("-")
_ZERO = ord("0")
_LOWERCASE_E = ord("e")
_LOWERCASE_BIT = 32
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(64)])
_MIN_NORMAL_FLOAT32 = float(np.finfo(np.float32).tiny)


@inlined
def get_byte(text: ByteArray, offset: int) -> Integer:
    """Return `text[offset]`, or a line feed if `offset` is past the end."""
    return np.int64(text[np.uint64(offset)]) if offset < len(text) else _LINE_FEED


@inlined
def _parse_digits(text: ByteArray, offset: int, value: Integer) -> tuple[Integer, int, int]:
    """Append the digits at `offset` to `value`.

    Return the new value, the end offset and the number of digits dropped to avoid overflow.
    """
    dropped_count = 0
    while True:
        digit = get_byte(text, offset) - _ZERO
        if digit < 0 or digit > 9:
            return value, offset, dropped_count
        if value < 10**17:
            value = value * 10 + digit
        else:
            dropped_count += 1
        offset += 1


@inlined
def _parse_sign(text: ByteArray, offset: int) -> tuple[int, int]:
    """Return 1 or -1, and the offset after the optional sign."""
    byte = get_byte(text, offset)
    # Branch-free, because the signs in real data are unpredictable.
    is_negative = byte == _MINUS
    has_sign = is_negative | (byte == _PLUS)
    return 1 - 2 * is_negative, offset + has_sign


@inlined
def parse_number(text: ByteArray, start: int, decimal_byte: int) -> tuple[float, int]:
    """Return the number at `start` and its end offset, or NaN if there is no number."""
    sign, digits_start = _parse_sign(text, start)
    significand, offset, dropped_count = _parse_digits(text, digits_start, 0)
    exponent: Integer = dropped_count
    digit_count = offset - digits_start
    if get_byte(text, offset) == decimal_byte:
        fraction_start = offset + 1
        significand, offset, dropped_count = _parse_digits(text, fraction_start, significand)
        digit_count += offset - fraction_start
        exponent -= offset - fraction_start - dropped_count
    if not digit_count:
        return np.nan, start
    if get_byte(text, offset) | _LOWERCASE_BIT == _LOWERCASE_E:
        exponent_sign, exponent_start = _parse_sign(text, offset + 1)
        magnitude, exponent_end, _ = _parse_digits(text, exponent_start, 0)
        if exponent_end > exponent_start:
            exponent += exponent_sign * magnitude
            offset = exponent_end
    return sign * _apply_exponent(significand, exponent), offset


@inlined
def _apply_exponent(significand: Integer, exponent: Integer) -> float:
    """Return `significand` * 10**`exponent`, so that it rounds to float32 as Python's `float` does.

    Return NaN if that cannot be guaranteed. The cell is then stored as a string and parsed later.
    """
    if exponent <= -len(_POWERS_OF_TEN) or exponent >= len(_POWERS_OF_TEN):
        return np.nan
    value: float = (
        significand / _POWERS_OF_TEN[-exponent]
        if exponent < 0
        else significand * _POWERS_OF_TEN[exponent]
    )
    if significand < 2**53 and -22 <= exponent <= 22:  # Both operands are exact in float64.
        return value
    # Rounding to float32 discards 29 bits. Near their midpoint, a small error changes the result.
    discarded_bits = np.float64(value).view(np.int64) & (2**29 - 1)
    if abs(discarded_bits - 2**28) < 8 or value < _MIN_NORMAL_FLOAT32:
        return np.nan
    return value
