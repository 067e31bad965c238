"""Transposition of a table with samples in columns."""

import numpy as np

from app.core.data.name_matching import normalize_sample_id
from app.core.errors import InputError
from app.readers.findings import ReadFindings
from app.readers.layout.measures import select_measure_columns
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.column_names import matches_pattern
from app.readers.table.fields import is_row_numbering
from app.readers.table.frame import Frame
from app.readers.table.grid import ALL, has_fractions
from app.readers.table.string_table import count_values

# In a wider table, only the metadata candidates are checked for annotation names.
_MAX_SEARCHED_COLUMNS = 2000


def transpose_frame(
    frame: Frame,
    request: ReadRequest,
    annotations: dict[str, list[str]] | None = None,
    sample_columns: list[int] | None = None,
) -> tuple[Frame, ReadFindings]:
    """Return a frame whose rows are the sample columns of `frame`.

    A format that defines `sample_columns` has its feature names in the first column by default.
    Each of the `annotations` has one value per column of `frame`.
    """
    names_column = _find_names_column(frame, request, has_declared_samples=bool(sample_columns))
    sample_columns = sample_columns or _find_sample_columns(frame, names_column, request)
    if not sample_columns:
        raise InputError(
            "With samples in columns, the file has no column of measurements. Set "
            "`orientation` to rows, or check `delimiter` and `decimal`."
        )
    other_columns = sorted(set(range(len(frame.names))) - {names_column, *sample_columns})
    findings = ReadFindings({"orientation": "columns"})
    findings += ReadFindings.from_exclusion(
        "annotation", [frame.names[column] for column in other_columns]
    )
    if names_column is None:
        index_name = ""
        feature_names = column_names.make_numbered_names(frame.row_count)
    else:
        index_name = frame.names[names_column]
        feature_names = frame.get_column_text(names_column)
        findings += ReadFindings({"names_column": index_name})
    annotations = annotations or {}
    id_name = None
    if frame.has_names:
        id_name = index_name if matches_pattern(index_name, column_names.LABEL) else "sample"
        annotations = {id_name: frame.names} | annotations
    transposed = Frame(
        frame.grid.take(ALL, sample_columns).transpose(),
        feature_names,
        has_names=names_column is not None,
        is_oriented=True,
        annotations={
            name: [values[column] for column in sample_columns]
            for name, values in annotations.items()
        },
        id_name=id_name,
    )
    return transposed, findings


def find_row_name_candidates(frame: Frame) -> list[int]:
    """Return the first column and up to eight text columns with mostly distinct values."""
    probe = frame.grid.take(slice(100))
    text_columns = [column for column in frame.metadata_candidates if frame.is_text_column[column]]
    bits_by_column = probe.get_block(ALL, text_columns).view(np.uint32).T.tolist()
    distinct_columns = [
        column
        for column, bits in zip(text_columns, bits_by_column, strict=True)
        if 2 * len(set(bits)) > probe.shape[0]
    ]
    return sorted({0, *distinct_columns[:8]})


def find_measurement_columns(frame: Frame) -> list[int]:
    """Return the columns whose content and name are consistent with being a sample."""
    counts = frame.grid.counts_by_column
    is_text = frame.is_text_column
    is_measurement = ~counts.is_all_missing
    # If nearly all columns are text, as with genotypes, the text columns are measurements too.
    if is_text.mean() <= 0.8:
        is_measurement &= ~is_text
    for column in np.flatnonzero(is_text & (counts.numeric > 0)).tolist():
        # A sample may consist mostly of one token, such as <LOD.
        cells = frame.grid.get_column(column)
        distinct_string_count = len(np.unique(cells[np.isnan(cells)].view(np.uint32)))
        is_measurement[column] |= distinct_string_count <= 2
    is_wide = len(frame.names) > _MAX_SEARCHED_COLUMNS
    for column in frame.metadata_candidates if is_wide else range(len(frame.names)):
        name = frame.names[column]
        if matches_pattern(name, column_names.FEATURE_ANNOTATION, column_names.ROW_INDEX):
            is_measurement[column] = False
    return np.flatnonzero(is_measurement).tolist()


def _find_names_column(
    frame: Frame, request: ReadRequest, has_declared_samples: bool
) -> int | None:
    """Return the column of feature names, or None if the features are unnamed."""
    requested_name = request.options.names_column
    if requested_name == "none":
        return None
    if requested_name:
        return column_names.get_name_index(requested_name, frame.names, "names_column")
    candidates = {
        column: frame.get_column_text(column) for column in find_row_name_candidates(frame)
    }
    if request.expected is not None:
        feature_names = request.expected.name_to_index.keys()
        match_counts = {column: len(feature_names & names) for column, names in candidates.items()}
        if 2 * max(match_counts.values()) > min(len(request.expected.names), frame.row_count):
            return max(match_counts, key=match_counts.__getitem__)
    if has_declared_samples:
        return 0
    if not frame.is_text_column[0] and (
        not _has_numeric_feature_names(frame, request.sample_sheet_ids)
        or (len(candidates) > 1 and is_row_numbering(candidates[0]))
    ):
        del candidates[0]
    preferred_columns = [
        column
        for column in candidates
        if matches_pattern(frame.names[column], column_names.FEATURE_ID)
        or not matches_pattern(frame.names[column], column_names.FEATURE_ANNOTATION)
    ]
    columns = preferred_columns or list(candidates)
    if len(columns) < 2:
        return next(iter(columns), None)
    return max(columns, key=lambda column: len(count_values(candidates[column])))


def _has_numeric_feature_names(frame: Frame, sample_sheet_ids: frozenset[str]) -> bool:
    """Return whether a numeric first column has feature names, such as masses or Entrez ids."""
    name = frame.names[0]
    if matches_pattern(name, column_names.FEATURE_ID, column_names.ROW_INDEX):
        return True
    if name.lower() in ("id", "name"):
        return True
    if frame.grid.counts_by_column.text[0]:  # The text is the name of a row of class labels.
        return True
    cells = frame.grid.get_column(0)
    if len(np.unique(cells)) < max(len(cells), 20) or normalize_sample_id(name) in sample_sheet_ids:
        return False
    is_monotonic = (cells[1:] > cells[:-1]).all() or (cells[1:] < cells[:-1]).all()
    return bool(is_monotonic or (sample_sheet_ids and not has_fractions(cells)))


def _find_sample_columns(frame: Frame, names_column: int | None, request: ReadRequest) -> list[int]:
    columns = set(find_measurement_columns(frame))
    # A sample may be named Mean or RT, so the sample sheet and `keep` override the name patterns.
    for column in frame.metadata_candidates:
        name = frame.names[column]
        is_in_sample_sheet = (
            name != ""
            and not frame.is_text_column[column]
            and normalize_sample_id(name) in request.sample_sheet_ids
        )
        if is_in_sample_sheet or name in request.options.keep:
            columns.add(column)
    columns.discard(names_column)
    return select_measure_columns(sorted(columns), frame.names, request)
