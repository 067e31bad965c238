"""GEO series matrix files, whose header lines contain the sample annotations."""

import mmap
import re
from collections import defaultdict

from app.core.errors import InputError
from app.readers.findings import ReadFindings
from app.readers.formats.delimited import read_grid
from app.readers.layout.table_extraction import extract_table
from app.readers.layout.transpose import transpose_frame
from app.readers.limits import ReadLimits
from app.readers.request import ReadRequest
from app.readers.table.column_names import make_unique_names
from app.readers.table.frame import Frame
from app.readers.text.lines import Dialect, SourceText, get_content_start, tokenize_lines

SIGNATURE = re.compile(rb'\s*"?!(?:Series_|Sample_|series_matrix_table_begin)')
_TABLE_BEGIN = re.compile(rb"!series_matrix_table_begin[^\r\n]*")
_TABLE_END = b"!series_matrix_table_end"
# Older series have several characteristics in one cell: `sex: F; stage: II`.
_CHARACTERISTIC = re.compile(r"([^:]{1,200}+):(.*?)(?:;(?=[^;:]{1,60}:)|,(?=[^;,:]{1,60}: )|;?$)")
_ANNOTATION_LINE = re.compile(
    r"!Sample_(title|geo_accession|description|(?:source_name|characteristics)_ch\d)"
)


def read_series_matrix(text: mmap.mmap, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    begin_marker = _TABLE_BEGIN.search(text)
    table_end = text.rfind(_TABLE_END)
    if begin_marker is None or table_end < begin_marker.end():
        raise InputError(
            "The series matrix lacks the begin or end marker of its table. The file may be "
            "truncated: download it again."
        )
    annotations = _read_annotations(text, begin_marker.start(), request.limits)
    if request.is_sample_sheet and annotations:
        sample_annotations = {name: cells[1:] for name, cells in annotations.items()}
        return Frame.from_annotations(sample_annotations), ReadFindings()
    if text[table_end - 1 : table_end] == b'"':
        table_end -= 1
    grid, line_numbers, line_lengths, grid_findings = read_grid(
        text, request, (begin_marker.end(), table_end)
    )
    if grid.shape[0] < 2:
        raise InputError(
            "The series matrix has no measurements, which is typical of sequencing data. Send "
            "the series' supplementary table as `file`, and this file as `labels`."
        )
    frame, table_findings = extract_table(grid, line_numbers, line_lengths, request)
    column_count = len(frame.names)
    if any(len(cells) != column_count for cells in annotations.values()):
        raise InputError(
            "The header lines and the table of the series matrix have different numbers of "
            "samples. Download the file again."
        )
    annotations.pop("geo_accession", None)  # The table's header has the same values.
    sample_columns = list(range(1, column_count))
    frame, transpose_findings = transpose_frame(frame, request, annotations, sample_columns)
    return frame, grid_findings + table_findings + transpose_findings


def _read_annotations(text: mmap.mmap, end: int, limits: ReadLimits) -> dict[str, list[str]]:
    """Return the annotation lines before `end`, named as in GEO's tools, with their first cell."""
    dialect = Dialect(b"\t")
    lines = tokenize_lines(text, dialect, limits, (get_content_start(text), end))
    source = SourceText(text, dialect, lines.offsets)
    names_by_line = {}
    for line, first_cell in enumerate(source.read_column(0)):
        if match := _ANNOTATION_LINE.fullmatch(first_cell):
            names_by_line[line] = match[1]
    column_count = int(lines.lengths[list(names_by_line)].max(initial=0))
    limits.enforce_shape(len(names_by_line), column_count)
    unkeyed_lines: list[tuple[str, list[str]]] = []
    # If a sample lacks one characteristic, its others shift to earlier lines, so they are
    # collected by key and not by line.
    characteristics = defaultdict[str, list[str]](lambda: [""] * column_count)
    for line, name in names_by_line.items():
        cells = source.read_row(line, column_count)
        has_keys = 2 * sum(":" in cell for cell in cells) > sum(map(bool, cells[1:]))
        if "characteristics" not in name or not has_keys:
            unkeyed_lines.append((name, cells))
            continue
        channel_suffix = ":ch2" if name.endswith("2") else ""
        for column, cell in enumerate(cells[1:], 1):
            for key, value in _CHARACTERISTIC.findall(cell):
                characteristics[key.strip() + channel_suffix][column] = value.strip()
    annotations = [*characteristics.items(), *unkeyed_lines]
    names = make_unique_names([name for name, _ in annotations])
    return {name: cells for name, (_, cells) in zip(names, annotations, strict=True)}
