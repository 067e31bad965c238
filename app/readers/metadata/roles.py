"""Assignment of the id, label, group, batch and covariate roles to fields."""

from dataclasses import dataclass

from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.metadata.ids import Identifiers, find_identifiers, select_id_field
from app.readers.metadata.join import join_sample_sheet
from app.readers.metadata.labels import select_label_field
from app.readers.request import ReadRequest
from app.readers.table.fields import MetadataField, get_field, list_metadata_fields, merge_fields
from app.readers.table.frame import Frame
from widefold.schemas.datasets import DataFormat


@dataclass(frozen=True)
class FieldRoles:
    id: MetadataField | None
    label: MetadataField | None
    group: MetadataField | None
    batch: MetadataField | None
    covariates: list[MetadataField]
    identifiers: Identifiers
    # Sample metadata from the file's header lines or from the sample sheet.
    annotations: list[MetadataField]


def assign_roles(
    frame: Frame, sample_sheet: Frame | None, data_format: DataFormat, request: ReadRequest
) -> tuple[FieldRoles, ReadFindings]:
    """Join `sample_sheet` to `frame`, and select the field of each role."""
    options = request.options
    fields = list_metadata_fields(frame)
    identifiers = find_identifiers(fields, request.sample_sheet_ids)
    id_field = select_id_field(identifiers, fields, frame, options)
    id_fields = [] if id_field is None else [id_field]
    fields = merge_fields(fields, id_fields)

    findings = ReadFindings()
    joined_fields: list[MetadataField] = []
    if sample_sheet is not None:
        join_fields = id_fields if options.id_column else list(identifiers)
        joined_fields, findings = join_sample_sheet(sample_sheet, join_fields, frame, request)
        identifiers |= find_identifiers(joined_fields, request.sample_sheet_ids)
    fields = joined_fields + fields

    if sample_sheet is None or options.label:
        label, label_findings = select_label_field(
            fields, frame, frame.label_name, data_format, options, id_field
        )
    else:
        label, label_findings = select_label_field(
            joined_fields, frame, sample_sheet.label_name, data_format, options, id_field
        )
        label = label or _get_only_field(joined_fields)
    if label is id_field and not options.id_column:
        id_field = None

    default_group_name = frame.group_name if options.grouping == "auto" else None
    group_name = options.group or default_group_name
    group = get_field(group_name, fields, frame, "group") if group_name else None

    batch = None
    if options.batch and options.batch != "none":
        batch = get_field(options.batch, fields, frame, "batch")
    covariates = merge_fields(
        [], (get_field(name, fields, frame, "covariates") for name in options.covariates)
    )
    _check_distinct_roles(label, id_field, group, batch, covariates)

    findings += label_findings
    findings += ReadFindings(
        {
            "id_column": id_field.display_name if id_field else None,
            "label": label.display_name if label else None,
        }
    )
    annotations = [field for field in fields if field.is_annotation]
    return FieldRoles(id_field, label, group, batch, covariates, identifiers, annotations), findings


def _check_distinct_roles(
    label: MetadataField | None,
    id_field: MetadataField | None,
    group: MetadataField | None,
    batch: MetadataField | None,
    covariates: list[MetadataField],
) -> None:
    """Reject a batch or a covariate that has another role."""
    other_roles = {"label": label, "id_column": id_field, "group": group, "batch": batch}
    for option, field in [("batch", batch), *(("covariates", field) for field in covariates)]:
        for other_option, other_field in other_roles.items():
            if field and other_field and option != other_option and field.name == other_field.name:
                raise InputError(
                    f"`{option}` names {format_names([field.display_name])}, which is also the "
                    f"`{other_option}`. A column has one role: change `{option}` or "
                    f"`{other_option}`."
                )


def _get_only_field(joined_fields: list[MetadataField]) -> MetadataField:
    if len(joined_fields) != 1:
        raise InputError(
            "No column of class labels was detected in the labels file. Set `label` to one of its "
            f"columns: {format_names([field.name for field in joined_fields])}."
        )
    return joined_fields[0]
