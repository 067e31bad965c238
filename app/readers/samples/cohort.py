"""Conversion of a frame to samples for prediction: ids and the model's feature columns."""

import numpy as np

from app.core.data.types import Columns, Samples
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.metadata.ids import find_identifiers, get_sample_ids, select_id_field
from app.readers.options import ReadOptions
from app.readers.request import ReadRequest
from app.readers.samples.features import extract_features, make_feature_names
from app.readers.table.column_names import make_numbered_names
from app.readers.table.fields import MetadataField, is_class_like, list_metadata_fields
from app.readers.table.frame import Frame
from widefold.schemas.datasets import DataFormat


def build_cohort_samples(
    frame: Frame, expected: Columns, data_format: DataFormat, request: ReadRequest
) -> tuple[Samples, ReadFindings]:
    """Return the rows of `frame`, with the columns that match the `expected` features."""
    fields = list_metadata_fields(frame)
    ignored_names = set(request.options.ignore)
    if frame.has_names or data_format == "libsvm":
        names, findings = make_feature_names(frame)
        names = expected.name_matcher.match_spellings(names)
    else:
        names = _assign_names_by_position(frame, fields, expected, request.options)
        findings = ReadFindings()
    feature_columns = [
        column
        for column, name in enumerate(names)
        if name in expected.name_to_index and name not in ignored_names
    ]
    if not feature_columns and data_format != "libsvm":
        raise InputError(
            f"The file has none of the model's columns. It has {format_names(names, 5)}, and the "
            f"model expects {format_names(expected.names, 5)}. Use the names of the training "
            "data, or set `orientation`, `header` or `names_column`."
        )

    non_feature_fields = [
        field
        for field in fields
        if field.column is None or names[field.column] not in expected.name_to_index
    ]
    identifiers = find_identifiers(non_feature_fields, request.sample_sheet_ids)
    id_field = select_id_field(identifiers, fields, frame, request.options)
    findings += ReadFindings({"id_column": id_field.display_name if id_field else None})
    ids = get_sample_ids(id_field, frame)
    if ignored_names.intersection(ids):
        rows = [row for row, sample_id in enumerate(ids) if sample_id not in ignored_names]
        frame = frame.take_rows(rows)
        ids = [ids[row] for row in rows]
    if not ids:
        raise InputError("`ignore` lists every sample. Remove at least one sample id from it.")

    nominal_columns = list(frame.levels)
    if isinstance(frame.grid.storage, np.ndarray) and expected.levels:
        nominal_columns += [
            column
            for column in feature_columns
            if expected.name_to_index[names[column]] in expected.levels
        ]
    values, columns, feature_findings = extract_features(
        frame,
        np.array(feature_columns, np.intp),
        [names[column] for column in feature_columns],
        np.array(nominal_columns, np.intp),
        ids,
        request,
    )
    return Samples(values, columns, ids), findings + feature_findings


def _assign_names_by_position(
    frame: Frame, fields: list[MetadataField], expected: Columns, options: ReadOptions
) -> list[str]:
    """Map unnamed columns to the `expected` features. Raise InputError if that is ambiguous."""
    feature_count = len(expected.names)
    non_feature_names = {options.id_column, options.label, *options.ignore}
    columns = [column for column, name in enumerate(frame.names) if name not in non_feature_names]
    if len(columns) > feature_count and not expected.levels:
        columns = [column for column in columns if not frame.is_text_column[column]]
    if len(columns) == feature_count:
        names = dict(zip(columns, expected.names, strict=True))
        return [names.get(column, "") for column in range(len(frame.names))]
    # A model trained on a headerless file has positional names. If those are V1 to Vn, the extra
    # columns may precede the features, unless the last column is a label.
    has_consecutive_names = expected.names == make_numbered_names(feature_count)
    may_be_shifted = has_consecutive_names and not is_class_like(fields[-1].values)
    if expected.name_to_index.keys() <= set(frame.names) and not may_be_shifted:
        return frame.names
    raise InputError(
        f"The file has {len(columns):,} unnamed columns and the model expects {feature_count:,}. "
        "Add a header, send exactly the model's columns, or list the other columns in `ignore`."
    )
