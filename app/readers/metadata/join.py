"""The join of a sample sheet to the samples of a data file."""

from collections import Counter
from collections.abc import Callable
from itertools import product

from app.core.data.name_matching import NO_MATCH
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.metadata.ids import find_identifiers
from app.readers.request import ReadRequest
from app.readers.table import column_names
from app.readers.table.fields import (
    MetadataField,
    get_field,
    is_row_numbering,
    list_metadata_fields,
    merge_fields,
)
from app.readers.table.frame import Frame
from app.readers.table.id_matching import match_ids, match_partial_ids


def join_sample_sheet(
    sample_sheet: Frame, identifiers: list[MetadataField], frame: Frame, request: ReadRequest
) -> tuple[list[MetadataField], ReadFindings]:
    """Return the fields of `sample_sheet` as annotations of `frame`, in sample order.

    `identifiers` are the fields of `frame` to join on. An unmatched sample gets empty strings.
    """
    label = request.options.label
    fields = list_metadata_fields(sample_sheet)
    key_fields, has_id_key = _find_key_fields(fields, sample_sheet, request)
    fields = merge_fields(fields, key_fields)
    for name in (label, *request.options.annotation_names):
        if name and column_names.find_name_index(name, sample_sheet.names) is not None:
            fields = merge_fields(fields, [get_field(name, fields, sample_sheet, "label")])
    # Row numbers match by coincidence, so they are used only if there are no other ids.
    id_fields = [field for field in identifiers if not is_row_numbering(field.values)]
    id_fields = id_fields or identifiers

    key_field, rows = _find_best_match(key_fields, id_fields, match_ids)
    # Samples that match the same key belong to one subject, so the key is retained for grouping.
    is_subject_key = False
    if key_field is None and has_id_key:
        key_field, rows = _find_best_match(key_fields, id_fields, match_partial_ids)
        is_subject_key = len(set(rows) - {NO_MATCH}) < len(rows) - rows.count(NO_MATCH)
    if key_field is not None and (has_id_key or 2 * rows.count(NO_MATCH) < len(rows)):
        _check_index_base(key_field, rows)
        _check_duplicate_keys(key_field, rows, fields, label)
        findings = ReadFindings({"labels_joined_by": "id"})
    elif id_fields and has_id_key:
        raise _make_no_match_error(id_fields[0], key_fields[0])
    else:
        key_field = None
        rows, findings = _join_by_position(sample_sheet, frame, request.options.labels_id_column)

    joined_fields = []
    for field in fields:
        if field is not key_field or is_subject_key:
            values = ["" if row == NO_MATCH else field.values[row] for row in rows]
            joined_fields.append(MetadataField(field.name, frame, annotation_values=values))
    return joined_fields, findings


def _find_key_fields(
    fields: list[MetadataField], sample_sheet: Frame, request: ReadRequest
) -> tuple[list[MetadataField], bool]:
    """Return the fields that may contain the sample ids, and whether one is known to."""
    key_name = request.options.labels_id_column
    if key_name == "none" or len(fields) == 1:
        return [], False
    if key_name:
        return [get_field(key_name, fields, sample_sheet, "labels_id_column")], True
    identifiers = find_identifiers(fields, request.sample_sheet_ids)
    id_fields = [field for field in identifiers if not field.is_row_index]
    unique_fields = [field for field in fields if field.is_mostly_unique]
    if id_fields:
        return id_fields + [field for field in unique_fields if field not in identifiers], True
    return unique_fields, False


def _find_best_match(
    key_fields: list[MetadataField],
    id_fields: list[MetadataField],
    match_function: Callable[[list[str], list[str]], list[int]],
) -> tuple[MetadataField | None, list[int]]:
    """Return the key field with the most matched rows, and each sample's row in the sheet."""
    best_key_field = None
    best_rows: list[int] = []
    best_match_count = 0
    for key_field, id_field in product(key_fields, id_fields):
        rows = match_function(id_field.values, key_field.values)
        match_count = len(set(rows) - {NO_MATCH})
        if match_count > best_match_count:
            best_key_field = key_field
            best_rows = rows
            best_match_count = match_count
        if match_count == len(rows):
            break
    return best_key_field, best_rows


def _check_index_base(key_field: MetadataField, rows: list[int]) -> None:
    """Reject a join of 0-based and 1-based row numbers, which would shift every label by one."""
    keys = key_field.values
    if NO_MATCH in rows and len(keys) == len(rows) and is_row_numbering(keys):
        raise InputError(
            f"Both files have {len(rows):,} samples, but number them differently. If they are in "
            "the same order, set `labels_id_column` to none; otherwise use the same ids in both."
        )


def _check_duplicate_keys(
    key_field: MetadataField, rows: list[int], fields: list[MetadataField], label: str | None
) -> None:
    """Allow several rows per sample, such as one per sequencing lane, only if the labels agree."""
    keys = key_field.values
    key_counts = Counter(keys)
    duplicate_keys = {keys[row] for row in rows if row != NO_MATCH and key_counts[keys[row]] > 1}
    if not duplicate_keys:
        return
    columns = [field.values for field in _find_possible_label_fields(fields, label)]
    first_rows: dict[str, tuple[str, ...]] = {}
    for key, cells in zip(keys, zip(*columns, strict=True), strict=True):
        if key in duplicate_keys and first_rows.setdefault(key, cells) != cells:
            raise InputError(
                f"The labels file has conflicting rows for the sample {format_names([key])}. Keep "
                "one row per sample, or set `labels_id_column` to a column of unique ids."
            )


def _find_possible_label_fields(
    fields: list[MetadataField], label: str | None
) -> list[MetadataField]:
    if label:
        index = column_names.find_name_index(label, [field.name for field in fields])
        if index is not None:
            return [fields[index]]
    class_fields = [field for field in fields if field.is_class_like]
    named_fields = [
        field
        for field in class_fields
        if field.matches_pattern(column_names.LABEL, column_names.LIKELY_LABEL)
    ]
    return named_fields or class_fields or fields


def _make_no_match_error(id_field: MetadataField, key_field: MetadataField) -> InputError:
    return InputError(
        f"No sample id of the data file ({format_names(id_field.values, 3)}) occurs in the labels "
        f"file ({format_names(key_field.values, 3)}). Use the same ids in both, or set "
        "`id_column`, `labels_id_column` or `orientation`. If both files are in the same order, "
        "set `labels_id_column` to none."
    )


def _join_by_position(
    sample_sheet: Frame, frame: Frame, labels_id_column: str | None
) -> tuple[list[int], ReadFindings]:
    label_count = sample_sheet.row_count
    sample_count = frame.row_count
    if label_count != sample_count:
        message = (
            f"The labels file has {label_count:,} labels for {sample_count:,} samples, and the "
            "files have no ids in common. Provide one label per sample, or sample ids in both."
        )
        if label_count == sample_count + 1:
            message += " If its first line is a header, name the column `label`."
        raise InputError(message)
    findings = ReadFindings({"labels_joined_by": "position"})
    if not sample_sheet.label_name and labels_id_column != "none":
        findings += ReadFindings.from_warning(
            "joined_by_position",
            "The two files have no ids in common, so the labels were joined by position. "
            "Check the preview.",
        )
    return list(range(sample_count)), findings
