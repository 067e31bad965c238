"""Detection of the fields that identify or number the samples."""

from enum import IntEnum, auto
from typing import TypeAlias

import numpy as np

from app.core.data.cells import make_row_ids
from app.readers.options import ReadOptions
from app.readers.table import column_names
from app.readers.table.fields import MetadataField, get_field
from app.readers.table.frame import Frame
from widefold.schemas.datasets import ExclusionReason

# Identifier fields, best id first, each with the reason for excluding it from the features.
Identifiers: TypeAlias = dict[MetadataField, ExclusionReason]

# With fewer rows, a feature can be consecutive, increasing or all distinct by chance.
_MIN_CONSECUTIVE_ROWS = 8
_MIN_INCREASING_ROWS = 20
_MIN_DISTINCT_ROWS = 30


class _IdRank(IntEnum):
    """A field's suitability as the sample id, best first."""

    DECLARED = auto()
    NAMED_TEXT = auto()
    FIRST_TEXT = auto()
    NUMBER = auto()
    TEXT = auto()
    ROW_NUMBER = auto()
    REPEATED = auto()


def find_identifiers(fields: list[MetadataField], sample_sheet_ids: frozenset[str]) -> Identifiers:
    ranks = {}
    for field in fields:
        rank = _rank_field(field, sample_sheet_ids)
        if rank is not None:
            ranks[field] = rank
    return {
        field: "row_number" if ranks[field] == _IdRank.ROW_NUMBER else "identifier"
        for field in sorted(ranks, key=ranks.__getitem__)
    }


def select_id_field(
    identifiers: Identifiers, fields: list[MetadataField], frame: Frame, options: ReadOptions
) -> MetadataField | None:
    """Return the field that `id_column` names, or the best identifier that is mostly filled."""
    if options.id_column == "none":
        return None
    if options.id_column:
        return get_field(options.id_column, fields, frame, "id_column")
    reserved_names = (options.label, *options.keep)
    for field in identifiers:
        is_mostly_filled = 2 * field.value_counts.total() > len(field.values)
        is_reserved = field.name in reserved_names or is_requested_annotation(field, options)
        if is_mostly_filled and not is_reserved:
            return field
    return None


def is_requested_annotation(field: MetadataField, options: ReadOptions) -> bool:
    """Return whether `batch` or `covariates` names `field`."""
    names = filter(None, (options.batch, *options.covariates))
    return any(column_names.find_name_index(name, [field.name]) is not None for name in names)


def get_sample_ids(id_field: MetadataField | None, frame: Frame) -> list[str]:
    """Return the values of `id_field`, with the 1-based row number for a sample without an id."""
    if id_field is None:
        return make_row_ids(frame.row_count)
    return [value or str(row_number) for row_number, value in enumerate(id_field.values, 1)]


def _rank_field(field: MetadataField, sample_sheet_ids: frozenset[str]) -> _IdRank | None:
    """Return None if `field` is not an identifier."""
    if field.is_annotation and field.name == field.frame.id_name:
        return _IdRank.DECLARED
    if field.column not in (None, 0) and field.is_fractional:
        return None
    if field.matches_pattern(column_names.LABEL, column_names.LIKELY_LABEL):
        # Some tools write the sample names in a column called "label" or "group".
        is_unique_text = field.is_text and len(field.value_counts) == len(field.values)
        is_id = is_unique_text and len(field.values) >= _MIN_CONSECUTIVE_ROWS
        return _IdRank.TEXT if is_id else None
    has_id_name = field.matches_pattern(column_names.SAMPLE_ID)
    if has_id_name and (field.is_text or not field.is_fractional) and not field.is_mostly_unique:
        # A word-count feature called "name" is mostly 0, whereas no patient id is that frequent.
        has_dominant_value = 3 * max(field.value_counts.values(), default=0) > len(field.values)
        return _IdRank.REPEATED if field.is_text or not has_dominant_value else None
    if not field.is_text:
        return _rank_numeric_field(field, has_id_name, sample_sheet_ids)
    if not field.is_mostly_unique:
        return None
    if has_id_name or field.matches_pattern(column_names.ROW_INDEX):
        return _IdRank.NAMED_TEXT
    return _IdRank.FIRST_TEXT if field.column == 0 else _IdRank.TEXT


def _rank_numeric_field(
    field: MetadataField, has_id_name: bool, sample_sheet_ids: frozenset[str]
) -> _IdRank | None:
    if has_id_name and (not field.is_fractional or field.column == 0):
        return _IdRank.NUMBER
    if field.column is None or field.is_fractional:
        return None
    if _is_row_number_column(field, field.column):
        return _IdRank.ROW_NUMBER
    if field.column > 0 or len(field.value_counts) < len(field.values):
        return None
    # The first column has distinct integers, and its name does not indicate a role.
    frame = field.frame
    row_count = len(field.values)
    if 2 * len(sample_sheet_ids.intersection(field.value_counts)) > row_count:
        return _IdRank.NUMBER
    is_mostly_fractional = len(frame.fractional_candidates) > 0.8 * len(frame.metadata_candidates)
    return _IdRank.NUMBER if is_mostly_fractional and row_count >= _MIN_DISTINCT_ROWS else None


def _is_row_number_column(field: MetadataField, column: int) -> bool:
    if field.matches_pattern(column_names.ROW_INDEX) and (column == 0 or field.name):
        return field.is_mostly_unique or not field.name
    cells = field.frame.candidate_probes[column]
    cells = cells[np.isfinite(cells)]
    if len(np.unique(cells)) < max(len(cells), 4):
        return False
    if np.ptp(cells) < field.frame.row_count:  # The values are consecutive, in any order.
        return len(cells) >= _MIN_CONSECUTIVE_ROWS or (column == 0 and cells[0] <= 1)
    min_rows = _MIN_CONSECUTIVE_ROWS if column == 0 else _MIN_INCREASING_ROWS
    return len(cells) >= min_rows and bool((np.diff(cells) > 0).all())
