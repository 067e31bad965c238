"""Detection of the header row of a table."""

from collections import Counter

import numpy as np

from app.core.data.name_matching import normalize_sample_id
from app.core.data.types import Float32Array
from app.readers.findings import ReadFindings
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.fields import is_class_like
from app.readers.table.grid import ALL, BoolArray, Grid, has_fractions, select_evenly_spaced
from app.readers.table.numeric_strings import is_number

_MAX_PROBE_LENGTH = 200
_HEADER_NAME_PATTERNS = (
    column_names.LABEL,
    column_names.LIKELY_LABEL,
    column_names.SAMPLE_ID,
    column_names.FEATURE_ID,
)


def find_header_row(table: Grid, request: ReadRequest) -> tuple[int | None, ReadFindings]:
    """Return the index of the header row in `table` (0 or 1), or None if there is no header."""
    if request.options.header == "none":
        return None, ReadFindings()
    if request.options.header is not None:
        return 0, ReadFindings()
    row_count, column_count = table.shape
    if request.is_sample_sheet and row_count == 1 and is_class_like(table.get_row_text(0)):
        return None, ReadFindings()
    columns = np.union1d(
        select_evenly_spaced(column_count, _MAX_PROBE_LENGTH), np.arange(min(column_count, 5))
    )
    probe = table.take(slice(_MAX_PROBE_LENGTH), columns)
    if not _is_first_row_header(probe, request):
        return None, ReadFindings.from_warning(
            "no_header",
            "The first line was parsed as data, so the columns are named V1, V2 and so on. If it "
            "is a header, set `header` to its line number.",
        )
    header_row = 1 if row_count > 2 and _is_second_row_header(probe) else 0
    return header_row, ReadFindings()


def is_index_name_omitted(
    body: Grid, header: list[str], has_data: BoolArray, is_header_short: bool
) -> bool:
    """Return whether `header` lacks a cell above the row names, as in files written by R."""
    last_column = np.flatnonzero(has_data)[-1]
    if header[last_column] or not header[0] or last_column == 0 or not header[last_column - 1]:
        return False
    if is_header_short:
        return True
    # A spreadsheet program pads such a header to the full width when it saves the file.
    is_text = body.counts_by_column.is_text[0]
    is_unique = len(set(body.get_column_text(0))) == body.shape[0]
    has_header_name = column_names.matches_pattern(header[0], *_HEADER_NAME_PATTERNS)
    return bool(is_text and is_unique and not has_header_name)


def _is_first_row_header(probe: Grid, request: ReadRequest) -> bool:
    first_row = probe.get_row_text(0)
    body = probe.take(slice(1, None))
    is_text = probe.take([0]).counts_by_column.text > 0
    is_numeric_column = body.counts_by_column.numeric > body.counts_by_column.text
    if (is_text & is_numeric_column).any() or _has_expected_names(first_row, request):
        return True
    body_counts = {
        column: Counter(body.format_cells(ALL, [column]))
        for column in np.flatnonzero(is_text).tolist()
    }
    unique_strings = [
        first_row[column]
        for column, counts in body_counts.items()
        if first_row[column] not in counts
    ]
    if any(column_names.matches_pattern(text, *_HEADER_NAME_PATTERNS) for text in unique_strings):
        return True
    if len(unique_strings) < len(body_counts):  # A string that recurs is data, such as a class.
        return False
    has_blank_index_name = not first_row[0] and body.counts_by_column.is_text[0]
    if not any(map(is_number, first_row)) or has_blank_index_name:
        return True
    # The row can only be a header with numeric names, such as wavelengths, masses or patient ids.
    if any(min(counts.values(), default=0) > 1 for counts in body_counts.values()):
        return True
    if body.shape[0] == 0:
        return False
    cells = probe.get_block([0])[0]
    numeric_columns = np.flatnonzero(~np.isnan(cells))
    return _is_numeric_header(cells[numeric_columns], body.get_block(ALL, numeric_columns))


def _is_second_row_header(probe: Grid) -> bool:
    """Return whether the first row has groups or classes, and the second has the column names."""
    numeric_counts = probe.counts_by_row.numeric
    if numeric_counts[1] > 0 or not numeric_counts[2:].any():
        return False
    first_distinct_count = len(set(probe.get_row_text(0)) - {""})
    second_distinct_count = len(set(probe.get_row_text(1)) - {""})
    return second_distinct_count > max(first_distinct_count, 0.8 * probe.shape[1])


def _has_expected_names(row: list[str], request: ReadRequest) -> bool:
    """Return whether `row` contains names from the options, the model or the sample sheet."""
    options = request.options
    option_values = {options.label, options.id_column, options.group, options.names_column}
    if any(text in option_values for text in row if not is_number(text)):
        return True
    names = set(row)
    feature_count = 0
    if request.expected is not None:
        feature_count = len(request.expected.name_to_index.keys() & names)
    sample_count = 0
    if request.sample_sheet_ids:
        sample_count = len(request.sample_sheet_ids & set(map(normalize_sample_id, names)))
    return max(feature_count, sample_count) > max(0.8 * len(row) - 2, 1)


def _is_numeric_header(first_row: Float32Array, body: Float32Array) -> bool:
    """Return whether `first_row`, unlike the rows of `body`, is monotonic or has only integers."""
    length = len(first_row)
    if len(set(first_row.tolist())) < length or length < 2:
        return False
    rows = np.vstack([first_row, body[:5]])
    increase_counts = (rows[:, 1:] > rows[:, :-1]).sum(axis=1)
    decrease_counts = (rows[:, 1:] < rows[:, :-1]).sum(axis=1)
    is_monotonic = np.maximum(increase_counts, decrease_counts) == length - 1
    is_range = np.array_equal(first_row, np.arange(length))
    if (is_range or length >= 6) and is_monotonic[0] and not is_monotonic[1:].all():
        return True
    return bool(length >= 4 and not has_fractions(first_row) and has_fractions(body).mean() > 0.8)
