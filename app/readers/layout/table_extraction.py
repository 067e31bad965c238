"""Extraction of the header and the body from lines that may include titles and footers."""

import numpy as np

from app.core.data.types import IndexArray
from app.core.errors import InputError, format_names
from app.readers.errors import make_empty_file_error
from app.readers.findings import ReadFindings
from app.readers.layout.header import find_header_row, is_index_name_omitted
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.frame import Frame
from app.readers.table.grid import ALL, BoolArray, CountArray, Grid
from app.readers.table.numeric_strings import is_number

# The maximum number of lines that are skipped above the table, and below it.
_MAX_SKIPPED_LINES = 200


def extract_table(
    grid: Grid, line_numbers: IndexArray, line_lengths: IndexArray | None, request: ReadRequest
) -> tuple[Frame, ReadFindings]:
    """Return the table in `grid`, with column names from its header.

    `line_numbers` has each row's line number in the file. `line_lengths` has each row's cell
    count, and is None for a worksheet.
    """
    non_blank_counts = grid.counts_by_row.non_blank
    rows = np.flatnonzero(non_blank_counts)
    if not len(rows):
        raise make_empty_file_error()
    title_count = _count_title_rows(grid, rows, line_numbers, request.options.header)
    rows = _drop_comment_rows(grid, rows[title_count:])
    # In text, a table row has all its delimiters even if its cells are blank.
    cell_counts = non_blank_counts if line_lengths is None else line_lengths
    rows, footer_findings = _drop_footer_rows(grid, rows, cell_counts, line_numbers)
    header_index, header_findings = find_header_row(grid.take(rows), request)
    findings = footer_findings + header_findings

    body_rows = rows if header_index is None else np.delete(rows, header_index)
    if not len(body_rows):
        raise InputError(
            "The file has a header and no data rows. Export it again, or set `delimiter`."
        )
    body = grid.take(body_rows)
    has_data = body.counts_by_column.non_blank > 0
    if line_lengths is not None:
        _check_row_lengths(body, line_lengths[body_rows], line_numbers[body_rows])
    if header_index is None:
        names = column_names.make_numbered_names(int(has_data.sum()))
        return Frame(body.take(ALL, has_data), names, has_names=False), findings

    header_row = rows[header_index]
    header_line_number = int(line_numbers[header_row])
    header = _strip_comment_marker(grid.get_row_text(header_row), has_data)
    is_header_short = False
    if line_lengths is not None:
        header_length = int(line_lengths[header_row])
        body_length = int(line_lengths[body_rows].max())
        _check_header_length(header, header_line_number, header_length, body_length, has_data)
        is_header_short = header_length < line_lengths[body_rows[0]]
    if is_index_name_omitted(body, header, has_data, is_header_short):
        header = ["", *header[:-1]]
    is_used = has_data | np.fromiter(map(bool, header), np.bool_)
    names = header if is_used.all() else [header[column] for column in np.flatnonzero(is_used)]
    findings += ReadFindings({"header": header_line_number})
    return Frame(body.take(ALL, is_used), names), findings


def _count_title_rows(
    grid: Grid, rows: IndexArray, line_numbers: IndexArray, header_option: str | None
) -> int:
    """Return how many of `rows` precede the table."""
    if header_option is not None and header_option != "none":
        choices = [str(number) for number in line_numbers[rows[:_MAX_SKIPPED_LINES]]]
        return column_names.get_name_index(header_option, choices, "header", "non-blank line")
    non_blank_counts = grid.counts_by_row.non_blank
    median_count = np.median(non_blank_counts[rows[len(rows) // 2 :]])
    for index, row in enumerate(rows[:-1][:_MAX_SKIPPED_LINES]):
        cell_count = non_blank_counts[row]
        first_cell = grid.format_cells([row], [0])[0]
        precedes_blank_line = line_numbers[rows[index + 1]] > line_numbers[row] + 1
        # A header may be one cell short, unless a blank line separates it from the next row.
        min_count = median_count if precedes_blank_line and first_cell else median_count - 1
        is_short = 2 * cell_count < median_count or (cell_count <= 2 and cell_count < min_count)
        is_directive = first_cell.startswith(("##", "```", "sep="))
        is_caption = cell_count <= 2 and first_cell.endswith(":")
        is_comment = first_cell.startswith("#") and cell_count < median_count
        if not (is_short or is_directive or is_caption or is_comment):
            return index
        if grid.take([row]).counts_by_row.text[0] == 0 and cell_count > 2:
            return index  # A numeric row is a sample with many missing values.
    return min(len(rows) - 1, _MAX_SKIPPED_LINES)


def _drop_comment_rows(grid: Grid, rows: IndexArray) -> IndexArray:
    single_cell_rows = rows[1:][grid.counts_by_row.non_blank[rows[1:]] == 1]
    first_cells = grid.format_cells(single_cell_rows, [0])
    comment_rows = [
        row
        for row, first_cell in zip(single_cell_rows, first_cells, strict=True)
        if first_cell.startswith("# ")
    ]
    return np.setdiff1d(rows, comment_rows, assume_unique=True) if comment_rows else rows


def _drop_footer_rows(
    grid: Grid, rows: IndexArray, cell_counts: CountArray, line_numbers: IndexArray
) -> tuple[IndexArray, ReadFindings]:
    """Return `rows` without trailing totals and single-cell footnotes."""
    findings = ReadFindings()
    for _ in range(min(len(rows) - 2, _MAX_SKIPPED_LINES)):
        last_row = grid.take(rows[-1:])
        column = int(last_row.counts_by_column.text.argmax())
        text = last_row.format_cells(ALL, [column])[0]
        is_single_cell = cell_counts[rows[-1]] == 1 and cell_counts[rows[len(rows) // 2]] > 1
        if (
            column_names.matches_pattern(text, column_names.TOTAL)
            and grid.take(rows).get_column_text(column).count(text) == 1
        ):
            findings += ReadFindings.from_exclusion("total", [text])
        elif is_single_cell and not is_number(text):
            findings += ReadFindings.from_warning(
                "skipped_line",
                f"Line {line_numbers[rows[-1]]:,} contains only {format_names([text])} and was "
                "skipped.",
            )
        else:
            break
        rows = rows[:-1]
    return rows, findings


def _strip_comment_marker(header: list[str], has_data: BoolArray) -> list[str]:
    """Remove the "# " that `numpy.savetxt` writes before the header."""
    header = [header[0].removeprefix("# "), *header[1:]]
    if header[0] == "#" and not has_data[-1] and header[-1]:
        return [*header[1:], ""]
    return header


def _check_row_lengths(body: Grid, line_lengths: IndexArray, line_numbers: IndexArray) -> None:
    """Raise InputError if rows differ in length other than by trailing delimiters."""
    modal_length = int(np.bincount(line_lengths).argmax())
    last_data_column = np.flatnonzero(body.counts_by_column.non_blank)[-1]
    is_invalid = line_lengths < min(modal_length, last_data_column + 1)
    if last_data_column >= modal_length:
        is_invalid |= body.take(ALL, slice(modal_length, None)).counts_by_row.non_blank > 0
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"Line {line_numbers[row]:,} has {line_lengths[row]:,} cells and most lines have "
            f"{modal_length:,}. Write one cell per column on every line, and quote cells that "
            "contain the delimiter. If it is the last line, the file may be truncated."
        )


def _check_header_length(
    header: list[str], line_number: int, header_length: int, body_length: int, has_data: BoolArray
) -> None:
    """Raise InputError if the header is longer than the body, or more than one cell shorter."""
    if any(header[body_length:]) or has_data[header_length + 1 :].any():
        raise InputError(
            f"Line {line_number} has {header_length:,} names and the lines below it have "
            f"{body_length:,} cells. Write one name per column, or set `header`, `delimiter` or "
            "`decimal`. Decimal commas in a comma-delimited file must be quoted."
        )
