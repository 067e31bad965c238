"""The fields of a frame that are stored as annotations, and their use as a model's features."""

from dataclasses import replace

import numpy as np

from app.core.data.types import Annotation, Columns, Samples
from app.readers.findings import ReadFindings
from app.readers.metadata.annotations import check_requested_annotation, make_annotation
from app.readers.metadata.roles import FieldRoles
from app.readers.options import DecimalMark
from app.readers.table import column_names
from app.readers.table.fields import MetadataField
from app.readers.table.frame import Frame
from widefold.schemas.datasets import AnnotationRole


def collect_annotations(
    roles: FieldRoles,
    names_by_column: dict[int, str],
    frame: Frame,
    rows: list[int],
    *,
    ignored_names: set[str],
    nominal_names: set[str],
    decimal: DecimalMark,
    missing: list[str],
) -> tuple[list[Annotation], ReadFindings]:
    """Return the `rows` of the fields with a role, the header lines and the excluded columns."""
    roles_by_field: dict[MetadataField, AnnotationRole] = {}
    if roles.group:
        roles_by_field[roles.group] = "subject"
    if roles.batch:
        roles_by_field[roles.batch] = "batch"
    roles_by_field |= dict.fromkeys(roles.covariates, "covariate")
    column_fields = [MetadataField(name, frame, column) for column, name in names_by_column.items()]
    unused_fields = [
        field
        for field in roles.annotations + column_fields
        if field not in (roles.id, roles.label) and field.name not in ignored_names
    ]
    annotations: dict[str, Annotation] = {}
    findings = ReadFindings()
    for field in [*roles_by_field, *unused_fields]:
        # The sample sheet's field overrides a column with the same name in the data file.
        if field.display_name in annotations:
            continue
        role = roles_by_field.get(field, "unused")
        # Ids are kept verbatim: 1.10 is not 1.1.
        is_id = role == "subject" or (
            role == "unused" and field.matches_pattern(column_names.SUBJECT)
        )
        annotation = make_annotation(
            field.display_name,
            role,
            [field.values[row] for row in rows],
            is_nominal=is_id or field.name in nominal_names or field.column in frame.levels,
            decimal=decimal,
            missing=missing,
        )
        annotations[annotation.name], role_findings = check_requested_annotation(annotation)
        findings += role_findings
    return list(annotations.values()), findings


def restore_feature_columns(samples: Samples, expected: Columns) -> Samples:
    """Append the annotations that are among a model's `expected` features to the matrix.

    An upload does not know the model, so it may set aside a column that training kept.
    """
    if not samples.annotations or not isinstance(samples.values, np.ndarray):
        return samples
    names = samples.columns.names
    annotation_names = [annotation.name for annotation in samples.annotations]
    matched_names = expected.name_matcher.match_spellings(names + annotation_names)
    absent_names = expected.name_to_index.keys() - set(matched_names[: len(names)])
    restored_names: list[str] = []
    restored_cells = []
    levels = dict(samples.columns.levels)
    for annotation, name in zip(samples.annotations, matched_names[len(names) :], strict=True):
        if name not in absent_names:
            continue
        if annotation.is_numeric and expected.name_to_index[name] not in expected.levels:
            cells = [float(value or "nan") for value in annotation.values]
        else:
            column_levels = sorted(set(annotation.values) - {""})
            levels[len(names) + len(restored_names)] = column_levels
            codes = {level: float(code) for code, level in enumerate(column_levels)}
            cells = [codes.get(value, np.nan) for value in annotation.values]
        restored_names.append(name)
        restored_cells.append(cells)
    if not restored_names:
        return samples
    values = np.hstack([samples.values, np.array(restored_cells, np.float32).T])
    return replace(samples, values=values, columns=Columns(names + restored_names, levels))
