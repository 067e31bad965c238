"""GenePattern's GCT matrices, versions 1.2 and 1.3, and their CLS label files."""

import mmap
import re

import numpy as np

from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.formats.delimited import read_grid
from app.readers.layout.transpose import transpose_frame
from app.readers.request import ReadRequest
from app.readers.table.column_names import make_unique_names
from app.readers.table.frame import Frame
from app.readers.table.grid import ALL
from app.readers.text.lines import get_content_start

SIGNATURE = re.compile(rb'\s*"?#1\.[23]"?[\s,;]+(\d{1,12}(?:[ \t,;]+\d{1,12}){1,3})[ \t,;]*[\r\n]+')
CLS_SIGNATURE = re.compile(rb"\s*\d{1,9}[ \t]+\d{1,9}[ \t]+1\s*[\r\n]\s*#")


def read_gct(text: mmap.mmap, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    preamble = SIGNATURE.match(text, get_content_start(text))
    assert preamble is not None
    dimensions = [int(number) for number in re.findall(rb"\d+", preamble[1])]
    # Version 1.2 implies one feature annotation column and no sample annotation rows.
    dimensions += [1, 0]
    feature_count, sample_count, annotation_column_count, annotation_row_count = dimensions[:4]
    request.limits.enforce_shape(feature_count, sample_count)
    grid, line_numbers, line_lengths, findings = read_grid(
        text, request, (preamble.end(), len(text))
    )
    rows = np.flatnonzero(grid.counts_by_row.non_blank)
    header = grid.get_row_text(0)
    column_count = max((column + 1 for column, name in enumerate(header) if name), default=0)
    first_sample_column = 1 + annotation_column_count
    first_feature_row = 1 + annotation_row_count
    actual_shape = (len(rows) - first_feature_row, column_count - first_sample_column)
    if actual_shape != (feature_count, sample_count) or 0 in actual_shape:
        raise InputError(
            f"The GCT file declares {feature_count:,} features and {sample_count:,} samples, but "
            f"has {actual_shape[0]:,} and {actual_shape[1]:,}. Correct its second line, or check "
            "whether the file is truncated."
        )
    has_extra_cells = grid.take(ALL, slice(column_count, None)).counts_by_row.non_blank > 0
    is_ragged = (line_lengths < column_count) | has_extra_cells
    ragged_rows = rows[is_ragged[rows]]
    if len(ragged_rows):
        raise InputError(
            f"Line {line_numbers[ragged_rows[0]]:,} does not have the header's {column_count:,} "
            "cells. Correct that line; if it is the last, the file may be truncated."
        )
    findings += ReadFindings({"header": int(line_numbers[0])})
    annotation_rows = [grid.get_row_text(row)[:column_count] for row in rows[1:first_feature_row]]
    annotation_names = make_unique_names([cells[0] for cells in annotation_rows])
    annotations = dict(zip(annotation_names, annotation_rows, strict=True))
    frame = Frame(grid.take(rows[first_feature_row:], slice(column_count)), header[:column_count])
    sample_columns = list(range(first_sample_column, column_count))
    frame, transpose_findings = transpose_frame(frame, request, annotations, sample_columns)
    return frame, findings + transpose_findings


def read_cls(text: mmap.mmap, _request: ReadRequest) -> tuple[Frame, ReadFindings]:
    """Read labels that are class names, class indices, or codes in order of first occurrence."""
    lines = text[get_content_start(text) :].decode(errors="replace").splitlines()
    count_line, class_line, *label_lines = filter(str.strip, lines)
    declared_count = count_line.split()[0]
    class_names = class_line.strip().removeprefix("#").split()
    labels = " ".join(label_lines).split()
    if len(labels) != int(declared_count):
        raise InputError(
            f"The CLS file declares {declared_count} samples and lists {len(labels):,} labels. "
            "Correct line 1."
        )
    codes = list(dict.fromkeys(labels))
    if not set(codes) <= set(class_names):
        class_indices = [str(index) for index in range(len(class_names))]
        if set(codes) <= set(class_indices):
            codes = class_indices
        elif len(codes) != len(class_names):
            raise InputError(
                f"The CLS file declares the classes {format_names(class_names)} but uses "
                f"{format_names(codes)}. List one name per class on line 2."
            )
        names_by_code = dict(zip(codes, class_names, strict=True))
        labels = [names_by_code[code] for code in labels]
    return Frame.from_annotations({"class": labels}, label_name="class"), ReadFindings()
