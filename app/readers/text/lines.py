"""Tokenization of memory-mapped text into lines of cells."""

import codecs
import mmap
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from app.core.data.types import Float32Array, IndexArray
from app.readers.errors import make_encoding_error
from app.readers.limits import ReadLimits
from app.readers.table.grid import BoolArray
from app.readers.table.string_table import MAX_STRINGS, make_string_limit_error, normalize_text
from app.readers.text import tokenizer
from app.readers.text.number_parser import ByteArray
from app.readers.text.tokenizer import OffsetArray

# Mapped pages count toward the process's memory, so they are released after each block.
_BLOCK_BYTES = 2**24
_MAX_STRING_BYTES = 2**30
_ESCAPE_SEQUENCES = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass(frozen=True)
class Dialect:
    """The special bytes of a text format."""

    delimiters: bytes = b""
    # Consecutive bytes from this set act as one delimiter.
    space_delimiters: bytes = b""
    quotes: bytes = b'"'
    escapes: bytes = b""
    comments: bytes = b""
    decimal: bytes = b"."

    @cached_property
    def byte_classes(self) -> ByteArray:
        """The tokenizer's class for each byte value."""
        classes = np.full(256, tokenizer.CONTENT, np.uint8)
        classes[list(b" \t\0\x1a")] = tokenizer.PADDING
        classes[list(self.quotes)] = tokenizer.QUOTE
        classes[list(self.escapes)] = tokenizer.ESCAPE
        classes[list(self.space_delimiters)] = tokenizer.SPACE_DELIMITER
        classes[list(self.delimiters)] = tokenizer.DELIMITER
        classes[list(self.comments)] = tokenizer.COMMENT
        classes[list(b"\r\n")] = tokenizer.LINE_END
        return classes

    def decode_cells(self, encoded_cells: bytes) -> list[str]:
        """Decode and unescape NUL-separated cells."""
        try:
            text = encoded_cells.decode()
        except UnicodeDecodeError as error:
            raise make_encoding_error("utf-8") from error
        if self.escapes:
            text = re.sub(
                r"\\([^\0])", lambda match: _ESCAPE_SEQUENCES.get(match[1], match[1]), text
            )
        else:
            text = text.replace('""', '"')
        strings = text.split("\0")
        return strings if text.isascii() else list(map(normalize_text, strings))


@dataclass(frozen=True)
class SourceText:
    """Verbatim access to the cells of tokenized text, which distinguishes the ids 007 and 7."""

    text: mmap.mmap
    dialect: Dialect
    line_offsets: OffsetArray

    def read_row(self, row: int, column_count: int) -> list[str]:
        return self._read_cells(self.line_offsets[row : row + 1], 0, column_count)

    def read_column(self, column: int) -> list[str]:
        block_starts = np.flatnonzero(np.diff(self.line_offsets // _BLOCK_BYTES)) + 1
        blocks = np.split(self.line_offsets, block_starts)
        return [cell for offsets in blocks for cell in self._read_cells(offsets, column, 1)]

    def _read_cells(
        self, line_offsets: OffsetArray, first_column: int, column_count: int
    ) -> list[str]:
        text = self.text
        spans = np.zeros((len(line_offsets), column_count, 2), np.int64)
        tokenizer.find_cell_spans(
            np.frombuffer(text, np.uint8),
            line_offsets,
            first_column,
            self.dialect.byte_classes,
            spans,
        )
        cells = [
            text[start:end].replace(b"\0", b" ") for start, end in spans.reshape(-1, 2).tolist()
        ]
        text.madvise(mmap.MADV_DONTNEED)
        return self.dialect.decode_cells(b"\0".join(cells))


@dataclass(frozen=True)
class TokenizedLines:
    # The cells of all lines, concatenated. Strings are NaN-boxed indices into `strings`.
    cells: Float32Array
    strings: list[str]
    # For each line: its cell count, its byte offset and its 1-based line number in the file.
    lengths: IndexArray
    offsets: OffsetArray
    line_numbers: IndexArray

    def drop_blank_lines(self, keep: BoolArray | bool = False) -> "TokenizedLines":
        """Return the lines that have cells, and those that the mask `keep` selects."""
        mask = (self.lengths > 0) | keep
        return TokenizedLines(
            self.cells,
            self.strings,
            self.lengths[mask],
            self.offsets[mask],
            self.line_numbers[mask],
        )

    def to_padded_matrix(self, limits: ReadLimits) -> Float32Array:
        """Return one row per line, padding short lines with blank cells."""
        row_count = len(self.lengths)
        column_count = int(self.lengths.max())
        limits.enforce_shape(row_count, column_count)
        if row_count * column_count == len(self.cells):
            return self.cells.reshape(row_count, column_count)
        matrix = np.empty((row_count, column_count), np.float32)
        # Copy each run of lines with equal length in one step.
        length_changes = np.flatnonzero(np.diff(self.lengths)) + 1
        offset = 0
        for start, end in pairwise([0, *length_changes.tolist(), row_count]):
            length = int(self.lengths[start])
            run_cells = self.cells[offset : offset + (end - start) * length]
            matrix[start:end, :length] = run_cells.reshape(end - start, length)
            matrix[start:end, length:] = np.nan
            offset += len(run_cells)
        return matrix


def get_content_start(text: mmap.mmap) -> int:
    """Return the offset after the UTF-8 byte-order mark, or 0 if there is none."""
    return len(codecs.BOM_UTF8) if text[:3] == codecs.BOM_UTF8 else 0


def tokenize_lines(
    text: mmap.mmap,
    dialect: Dialect,
    limits: ReadLimits,
    span: tuple[int, int] | None = None,
    cells_per_value: int = 1,
) -> TokenizedLines:
    """Tokenize all lines in the byte range `span`, including blank ones.

    `cells_per_value` is 2 for sparse formats, whose indices do not count toward `limits`.
    """
    offset, end = span or (get_content_start(text), len(text))
    first_line_number = 1 + text[:offset].replace(b"\r\n", b"\n").replace(b"\r", b"\n").count(b"\n")
    # Allocate for the worst case. Pages that are never written use no physical memory.
    capacity = end - offset + 2
    max_axis_length = max(limits.max_rows, limits.max_columns)
    cells = np.empty(min(capacity, cells_per_value * limits.max_cells + 1), np.float32)
    lines = np.empty((min(capacity, 2 * max_axis_length + 1000), 2), np.int64)
    interner = tokenizer.StringInterner.from_capacity(
        min(capacity // 2 + 3, MAX_STRINGS), min(capacity, _MAX_STRING_BYTES)
    )
    text_bytes = np.frombuffer(text, np.uint8, end)
    cell_count = 0
    line_count = 0
    while offset < end:
        offset, block_cell_count, block_line_count = tokenizer.scan_lines(
            text_bytes,
            offset,
            min(offset + _BLOCK_BYTES, end),
            dialect.byte_classes,
            dialect.decimal[0],
            cells[cell_count:],
            lines[line_count:],
            interner,
        )
        text.madvise(mmap.MADV_DONTNEED)
        max_length = int(lines[line_count : line_count + block_line_count, 1].max(initial=0))
        cell_count += block_cell_count
        line_count += block_line_count
        value_count = (cell_count + cells_per_value - 1) // cells_per_value
        limits.enforce_limit("max_cells", value_count)
        limits.enforce_axis_length(max(max_length // cells_per_value, line_count // 2))
        if offset == tokenizer.INTERNER_FULL:
            raise make_string_limit_error()
    strings = dialect.decode_cells(interner.to_bytes())
    offsets, lengths = lines[:line_count].T.copy()
    line_numbers = np.arange(line_count) + first_line_number
    return TokenizedLines(cells[:cell_count], strings, lengths, offsets, line_numbers)
