"""LIBSVM and SVMlight files: a label, then an index:value pair for each nonzero feature."""

import mmap
import re

import numpy as np

from app.core.data.types import Float32Array
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.formats.sparse_pairs import build_sparse_matrix
from app.readers.request import ReadRequest
from app.readers.table.frame import Frame
from app.readers.table.grid import Grid
from app.readers.table.numeric_strings import convert_numeric_strings_in_place
from app.readers.table.string_table import StringTable
from app.readers.text.lines import Dialect, SourceText, TokenizedLines, tokenize_lines

# Any comments and all-zero samples, then a line that begins with a label and a pair.
SIGNATURE = re.compile(
    rb"(?: *+[\r\n]|#[^\r\n]*+|[-+.\d]++[ \t]*+[\r\n])*+ *+(?:[-+.\deE]++[ \t]++)?(?:qid:\d++ ++)?"
    rb"\d++:[-+.\deE]++(?:[ \t]++\d++:|[ \t]*+(?:[\r\n#]|\Z))"
)
_DIALECT = Dialect(space_delimiters=b" \t:", quotes=b"", comments=b"#")
_MISSING_TOKENS = {"nan", "NaN", "?"}


def read_libsvm(text: mmap.mmap, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    lines = tokenize_lines(text, _DIALECT, request.limits, cells_per_value=2).drop_blank_lines()
    string_table, decimal = convert_numeric_strings_in_place(
        lines.cells, lines.strings, request.options.decimal or "point", request.options.missing
    )
    annotations, prefix_length = _read_line_prefixes(text, lines)
    line_starts = np.cumsum(lines.lengths) - lines.lengths
    prefix_indices = line_starts[:, None] + np.arange(prefix_length)
    is_pair_cell = np.ones(len(lines.cells), np.bool_)
    is_pair_cell[prefix_indices.clip(max=len(is_pair_cell) - 1)] = False
    cells = lines.cells[is_pair_cell]
    _check_cells_numeric(cells, string_table)

    line_lengths = lines.lengths - prefix_length
    max_index = 0
    if not (line_lengths % 2).any():  # Otherwise, build_sparse_matrix reports the incomplete pair.
        max_index = int(np.nan_to_num(cells[::2]).max(initial=0))
    request.limits.enforce_limit("max_columns", max_index)
    storage = build_sparse_matrix(cells, line_lengths, lines.line_numbers, max_index + 1)
    # Features are named after their index in the file, so 0-based files align with each other too.
    first_index = 0 if (storage.indices == 0).any() else 1
    storage = storage[:, first_index:]
    storage.eliminate_zeros()
    frame = Frame(
        Grid.from_matrix(storage),
        [f"V{index}" for index in range(first_index, max_index + 1)],
        has_names=False,
        is_oriented=True,
        annotations=annotations,
        label_name="label" if "label" in annotations else None,
    )
    return frame, ReadFindings({"decimal": decimal})


def _read_line_prefixes(text: mmap.mmap, lines: TokenizedLines) -> tuple[dict[str, list[str]], int]:
    """Return the optional label and qid annotations, and the number of cells that they occupy."""
    source = SourceText(text, _DIALECT, lines.offsets)
    annotations = {}
    prefix_length = 0
    if lines.lengths[0] % 2 == 1:
        annotations["label"] = source.read_column(0)
        prefix_length += 1
    if "qid" in lines.strings and set(source.read_column(prefix_length)) == {"qid"}:
        annotations["qid"] = source.read_column(prefix_length + 1)
        prefix_length += 2
    return annotations, prefix_length


def _check_cells_numeric(cells: Float32Array, string_table: StringTable) -> None:
    invalid_strings = set(string_table.to_strings(cells[np.isnan(cells)])) - _MISSING_TOKENS
    if invalid_strings:
        raise InputError(
            f"The LIBSVM file contains {format_names(sorted(invalid_strings))}; expected a number. "
            "Write each line as a label followed by index:value pairs."
        )
