"""Detection of whether the samples are the rows or the columns of a table."""

from dataclasses import replace

import numpy as np

from app.core.data.name_matching import normalize_sample_id
from app.core.data.types import Columns
from app.core.errors import format_names
from app.readers.errors import AmbiguousFileError
from app.readers.findings import ReadFindings
from app.readers.layout.transpose import (
    find_measurement_columns,
    find_row_name_candidates,
    transpose_frame,
)
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.column_names import find_name_index, matches_pattern
from app.readers.table.fields import is_class_like
from app.readers.table.frame import Frame
from app.readers.table.grid import ALL, select_evenly_spaced
from app.readers.table.id_matching import find_contained_keys
from app.readers.table.string_table import AMBIGUOUS
from widefold.schemas.datasets import Orientation

_MAX_PROBE_LENGTH = 2000
# Rows of class labels are searched for in this many first and last rows.
_EDGE_ROW_COUNT = 30


def orient_frame(frame: Frame, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    """Return `frame` with one row per sample."""
    if frame.is_oriented:
        return frame, ReadFindings()
    orientation = request.options.orientation or _detect_orientation(frame, request)
    if orientation == "columns":
        return transpose_frame(frame, request)
    frame, findings = _drop_subheader_rows(frame)
    return frame, ReadFindings({"orientation": "rows"}) + findings


def orient_sample_sheet(sample_sheet: Frame, request: ReadRequest) -> Frame:
    """Transpose a sample sheet whose labels are on one line, with or without ids above them."""
    row_count, column_count = sample_sheet.grid.shape
    if sample_sheet.is_oriented or row_count > 2 or column_count <= 4:
        return sample_sheet
    last_row = sample_sheet.grid.get_row_text(-1)
    if not is_class_like(last_row):
        return sample_sheet
    if sample_sheet.has_names or row_count > 1:
        transposed, _ = transpose_frame(sample_sheet, request)
        return transposed
    return Frame.from_annotations({"label": last_row})


def _detect_orientation(frame: Frame, request: ReadRequest) -> Orientation:
    options = request.options
    if request.expected is not None:
        return _infer_from_model(frame, request.expected)
    if options.names_column or options.measure:
        return "columns"
    label = None if options.label == "none" else options.label
    return (
        _infer_from_sample_sheet(frame, request)
        or _infer_from_labels(frame, label)
        or _infer_from_shape(frame, label)
    )


def _infer_from_model(frame: Frame, expected: Columns) -> Orientation:
    """Find the axis with the model's feature names or, failing that, its feature count."""
    feature_names = expected.name_to_index.keys()
    feature_count = len(feature_names)
    row_count, column_count = frame.grid.shape
    header_matches = len(feature_names & frame.names) if frame.has_names else 0
    if header_matches == feature_count:
        return "rows"
    row_name_matches = max(
        len(feature_names & frame.get_column_text(column))
        for column in find_row_name_candidates(frame)
    )
    if header_matches or 2 * row_name_matches > min(feature_count, row_count):
        return "columns" if row_name_matches > header_matches else "rows"
    if row_count == feature_count:
        return "rows" if row_count <= column_count < row_count + 3 else "columns"
    # The row names may still match the features after normalization.
    if frame.is_text_column[0] and column_count < feature_count < 2 * row_count:
        return "columns"
    return "rows"


def _infer_from_sample_sheet(frame: Frame, request: ReadRequest) -> Orientation | None:
    """Find the axis with the sample sheet's ids or, failing that, its row count."""
    sample_count = request.sample_sheet_row_count
    if not sample_count:
        return None
    header_fraction = 0.0
    if frame.has_names:
        names = [frame.names[column] for column in np.flatnonzero(~frame.is_text_column)]
        header_fraction = _estimate_match_fraction(names, request.sample_sheet_ids)
    row_name_fraction = max(
        _estimate_match_fraction(frame.get_column_text(column), request.sample_sheet_ids)
        for column in find_row_name_candidates(frame)
    )
    lower_fraction, higher_fraction = sorted([header_fraction, row_name_fraction])
    if higher_fraction > max(0.1, 1.5 * lower_fraction):
        return "columns" if header_fraction > row_name_fraction else "rows"
    matches_row_count = frame.row_count == sample_count
    matches_column_count = len(find_measurement_columns(frame)) - sample_count in (0, 1)
    if matches_row_count and matches_column_count and header_fraction > 0:
        raise AmbiguousFileError(
            "The labels file matches both the rows and the columns.",
            "orientation",
            ["rows", "columns"],
        )
    if matches_row_count:
        return "rows"
    return "columns" if matches_column_count else None


def _estimate_match_fraction(names: list[str], sample_ids: frozenset[str]) -> float:
    """Estimate the fraction of `names` that equal or, if none does, contain one of `sample_ids`."""
    probe = [names[index] for index in select_evenly_spaced(len(names), _MAX_PROBE_LENGTH)]
    if matches := sample_ids.intersection(map(normalize_sample_id, probe)):
        return len(matches) / len(probe)
    probe = probe[:: 1 + len(probe) // 100]
    partial_match_count = sum(bool(find_contained_keys(name, sample_ids)) for name in probe)
    return partial_match_count / max(len(probe), 1)


def _infer_from_labels(frame: Frame, label: str | None) -> Orientation | None:
    """Find the axis along which the class labels run."""
    if label:
        label_column = find_name_index(label, frame.names)
        if label_column is not None:
            is_index_name = label_column == 0 and not is_class_like(frame.get_column_text(0))
            return "columns" if is_index_name and is_class_like(frame.names[1:]) else "rows"
        for column in find_row_name_candidates(frame):
            if find_name_index(label, frame.get_column_text(column)) is not None:
                return "columns"
    if any(map(_is_label_name, _find_class_row_names(frame))):
        return "columns"
    for column in frame.metadata_candidates:
        if not matches_pattern(frame.names[column], column_names.LABEL):
            continue
        if column > 0 or is_class_like(frame.get_column_text(column)):
            return "rows"
    return None


def _infer_from_shape(frame: Frame, label: str | None) -> Orientation:
    """Infer the orientation from the row-name column, the column types and the aspect ratio."""
    row_count, column_count = frame.grid.shape
    is_tall = row_count > column_count
    index_names = [frame.names[column] for column in find_row_name_candidates(frame)]
    if any(matches_pattern(name, column_names.FEATURE_ID) for name in index_names[:2]):
        return "columns" if is_tall or not is_class_like(frame.get_column_text(0)) else "rows"
    if _has_class_column(frame) or label:
        return "rows"
    if is_class_like(frame.names[1:]):
        return "columns"
    if not frame.is_text_column[0]:
        return "rows"
    if _find_class_row_names(frame):
        return "columns"
    is_generic_name = index_names[0].lower() in ("id", "name")
    has_sample_ids = matches_pattern(index_names[0], column_names.SAMPLE_ID) and not is_generic_name
    return "columns" if is_tall and not has_sample_ids else "rows"


def _has_class_column(frame: Frame) -> bool:
    # If most columns are fractional, an integer column is as likely to be a label as a text one.
    is_mostly_fractional = 2 * len(frame.fractional_candidates) > len(frame.metadata_candidates)
    for column in frame.metadata_candidates:
        name = frame.names[column]
        if matches_pattern(name, column_names.FEATURE_ANNOTATION):
            continue
        is_code_column = is_mostly_fractional and column not in frame.fractional_candidates
        is_candidate = frame.is_text_column[column] or _is_label_name(name) or is_code_column
        if is_candidate and is_class_like(frame.get_column_text(column)):
            return True
    return False


def _is_label_name(name: str) -> bool:
    return matches_pattern(name, column_names.LABEL, column_names.LIKELY_LABEL)


def _find_class_row_names(frame: Frame) -> list[str]:
    """Return the first cell of each row near the top or bottom whose values are class-like."""
    rows = np.arange(frame.row_count)
    edge_rows = frame.grid.take(np.union1d(rows[:_EDGE_ROW_COUNT], rows[-_EDGE_ROW_COUNT:]))
    row_names = edge_rows.format_cells(ALL, [0])
    numeric_columns = np.flatnonzero(~frame.is_text_column[1:]) + 1
    probe_indices = select_evenly_spaced(len(numeric_columns), _MAX_PROBE_LENGTH)
    probe = edge_rows.take(ALL, numeric_columns[probe_indices])
    is_text_row = probe.counts_by_row.is_text
    return [
        name
        for row, name in enumerate(row_names)
        if is_text_row[row] or (_is_label_name(name) and row_names.count(name) == 1)
        if is_class_like(probe.format_cells([row], ALL))
    ]


def _drop_subheader_rows(frame: Frame) -> tuple[Frame, ReadFindings]:
    """Drop up to three non-numeric rows below the header, such as units or groups."""
    numeric_columns = np.flatnonzero(frame.grid.counts_by_column.numeric > 0)
    counts = frame.grid.take(slice(min(3, frame.row_count - 1)), numeric_columns).counts_by_row
    subheader_count = int(np.cumprod(counts.numeric == 0).sum())
    if subheader_count == 0 or len(numeric_columns) < 2:
        return frame, ReadFindings()
    if counts.text[0] + counts.by_type[AMBIGUOUS, 0] == 0:  # The first row is only missing values.
        return frame, ReadFindings()
    examples = frame.grid.take(ALL, numeric_columns[:5]).get_row_text(0)
    findings = ReadFindings.from_warning(
        "skipped_line",
        "Rows next to the header that have text in numeric columns were skipped: "
        f"{format_names(examples)}. If these are class labels, set `orientation` to columns.",
    )
    return replace(frame, grid=frame.grid.take(slice(subheader_count, None))), findings
