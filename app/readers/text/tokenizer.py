"""The kernels that split text into cells, for every text format.

Data frame libraries have a per-column overhead that makes them several times slower on wide files.
They also return a cell either as a number or as its source text, while ids and labels need both.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, Int32Array
from app.core.numeric.jit import inlined, kernel
from app.readers.table.string_table import NAN_BITS
from app.readers.text.number_parser import ByteArray, get_byte, parse_number

OffsetArray: TypeAlias = NDArray[np.int64]

# Byte classes; the kernels depend on their order. PADDING is trimmed from cells. Consecutive
# SPACE_DELIMITER bytes act as one DELIMITER.
CONTENT, QUOTE, ESCAPE, PADDING, SPACE_DELIMITER, DELIMITER, COMMENT, LINE_END = range(8)
# Returned instead of a string code or an offset when the interner has no capacity left.
INTERNER_FULL = -1

_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")
_SPACE = ord(" ")
_MAX_BUCKET_BITS = 19
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class StringInterner(NamedTuple):
    """A chained hash table that assigns a code to each distinct string. Code 0 is ""."""

    # The code of the string that was last added to each bucket.
    buckets: Int32Array
    # For each code: the string's offset in `buffer`, and the previous code in its bucket. Code 0
    # is in no bucket, so entries[0, 1] stores the number of strings instead.
    entries: Int32Array
    # The NUL-terminated strings.
    buffer: ByteArray

    @classmethod
    def from_capacity(cls, max_strings: int, max_bytes: int) -> "StringInterner":
        buckets = np.zeros(2 ** min(max_strings.bit_length(), _MAX_BUCKET_BITS), np.int32)
        entries = np.empty((max_strings, 2), np.int32)
        entries[0] = (0, 1)
        entries[1] = (1, 0)
        buffer = np.empty(max_bytes, np.uint8)
        buffer[0] = 0
        return cls(buckets, entries, buffer)

    def to_bytes(self) -> bytes:
        """Return the strings in code order, separated by NUL bytes."""
        string_count = self.entries[0, 1]
        used_bytes = self.entries[string_count, 0]
        return self.buffer[: used_bytes - 1].tobytes()


@inlined
def _get_byte_class(text: ByteArray, offset: int, byte_classes: ByteArray) -> int:
    byte_class: int = byte_classes[np.uint64(get_byte(text, offset))]
    return byte_class


@inlined
def _skip_whitespace(text: ByteArray, offset: int, byte_classes: ByteArray) -> int:
    while _get_byte_class(text, offset, byte_classes) in (PADDING, SPACE_DELIMITER):
        offset += 1
    return offset


@inlined
def _find_closing_quote(text: ByteArray, opening_offset: int, byte_classes: ByteArray) -> int:
    """Return the closing quote's offset, or `opening_offset` for a literal quote, as in "5 inch."""
    quote = text[opening_offset]
    offset = opening_offset + 1
    while offset < len(text):
        byte = text[offset]
        if byte_classes[byte] == ESCAPE or (byte == quote and get_byte(text, offset + 1) == quote):
            offset += 2
        elif byte != quote:
            offset += 1
        else:
            next_offset = offset + 1
            while _get_byte_class(text, next_offset, byte_classes) == PADDING:
                next_offset += 1
            is_cell_end = _get_byte_class(text, next_offset, byte_classes) >= SPACE_DELIMITER
            return offset if is_cell_end else opening_offset
    return opening_offset


@inlined
def _find_cell_bounds(text: ByteArray, start: int, byte_classes: ByteArray) -> tuple[int, int, int]:
    """Return the start and end of the cell's unquoted, trimmed content, and the cell's end."""
    end = start
    cell_end = start
    if _get_byte_class(text, start, byte_classes) == QUOTE:
        end = _find_closing_quote(text, start, byte_classes)
    if end > start:
        start += 1
        cell_end = end + 1
    else:
        while _get_byte_class(text, cell_end, byte_classes) < SPACE_DELIMITER:
            cell_end += 1
        end = cell_end
    while start < end and text[start] <= _SPACE:
        start += 1
    while start < end and text[end - 1] <= _SPACE:
        end -= 1
    return start, end, cell_end


@inlined
def _find_next_cell(text: ByteArray, cell_end: int, byte_classes: ByteArray) -> tuple[int, bool]:
    """Return the offset of the cell after `cell_end`, and whether the line has such a cell."""
    offset = _skip_whitespace(text, cell_end, byte_classes)
    byte_class = _get_byte_class(text, offset, byte_classes)
    if byte_class == DELIMITER:
        return _skip_whitespace(text, offset + 1, byte_classes), True
    return offset, byte_class < COMMENT


@inlined
def _find_next_line(text: ByteArray, offset: int, byte_classes: ByteArray) -> int:
    while _get_byte_class(text, offset, byte_classes) != LINE_END:
        offset += 1
    if get_byte(text, offset) == _CARRIAGE_RETURN and get_byte(text, offset + 1) == _LINE_FEED:
        return offset + 2
    return offset + 1


@inlined
def _intern_string(text: ByteArray, start: int, end: int, interner: StringInterner) -> int:
    """Return the code of `text[start:end]`, adding the string if it is new, or INTERNER_FULL."""
    buckets, entries, buffer = interner
    string_count: int = entries[0, 1]
    used_bytes = entries[string_count, 0]
    length = end - start
    if used_bytes + length >= len(buffer) or string_count + 1 == len(entries):
        return INTERNER_FULL
    digest = 0
    for index in range(length):
        # NUL terminates a string in `buffer`, so it is stored as a space.
        buffer[used_bytes + index] = text[start + index] or _SPACE
        digest = (digest ^ text[start + index]) * _HASH_MULTIPLIER
    bucket = (digest >> 40) & (len(buckets) - 1)
    code: int = buckets[bucket]
    while code:
        is_equal = entries[code + 1, 0] - entries[code, 0] == length + 1
        if is_equal:
            for index in range(length):
                is_equal &= buffer[entries[code, 0] + index] == buffer[used_bytes + index]
        if is_equal:
            return code
        code = entries[code, 1]
    buffer[used_bytes + length] = 0
    entries[string_count, 1] = buckets[bucket]
    buckets[bucket] = string_count
    entries[string_count + 1, 0] = used_bytes + length + 1
    entries[0, 1] = string_count + 1
    return string_count


@kernel(allocates=False)
def scan_lines(
    text: ByteArray,
    offset: int,
    stop: int,
    byte_classes: ByteArray,
    decimal_byte: int,
    cells: Float32Array,
    lines: OffsetArray,
    interner: StringInterner,
) -> tuple[int, int, int]:
    """Parse the lines that start between `offset` and `stop`, until an output array is full.

    Write the values to `cells`, and each line's offset and cell count to `lines`. Return the offset
    reached (or INTERNER_FULL), the number of cells and the number of lines.
    """
    bits = cells.view(np.uint32)
    cell_count = 0
    line_count = 0
    while offset < stop and line_count < len(lines):
        lines[line_count, 0] = offset
        first_cell = cell_count
        offset = _skip_whitespace(text, offset, byte_classes)
        has_cell = _get_byte_class(text, offset, byte_classes) < COMMENT
        while has_cell:
            if cell_count == len(cells):
                return offset, cell_count, line_count
            value, cell_end = parse_number(text, offset, decimal_byte)
            cells[cell_count] = value
            if np.isnan(value) or _get_byte_class(text, cell_end, byte_classes) < SPACE_DELIMITER:
                start, end, cell_end = _find_cell_bounds(text, offset, byte_classes)
                value, number_end = parse_number(text, start, decimal_byte)
                cells[cell_count] = value
                if np.isnan(value) or number_end != end:
                    code = _intern_string(text, start, end, interner) if start < end else 0
                    if code < 0:
                        return INTERNER_FULL, cell_count, line_count
                    bits[cell_count] = NAN_BITS + code
            cell_count += 1
            offset, has_cell = _find_next_cell(text, cell_end, byte_classes)
        offset = _find_next_line(text, offset, byte_classes)
        lines[line_count, 1] = cell_count - first_cell
        line_count += 1
    return offset, cell_count, line_count


@kernel(allocates=False)
def find_cell_spans(
    text: ByteArray,
    line_offsets: OffsetArray,
    first_column: int,
    byte_classes: ByteArray,
    spans: OffsetArray,
) -> None:
    """Write the start and end offsets of column `first_column + i` to `spans[line, i]`."""
    for line in range(len(line_offsets)):
        offset = _skip_whitespace(text, line_offsets[line], byte_classes)
        has_cell = True
        for column in range(first_column + spans.shape[1]):
            if not has_cell:
                break
            start, end, cell_end = _find_cell_bounds(text, offset, byte_classes)
            if column >= first_column:
                spans[line, column - first_column, 0] = start
                spans[line, column - first_column, 1] = end
            offset, has_cell = _find_next_cell(text, cell_end, byte_classes)
