"""Conversion of a frame to samples for training or evaluation: ids, labels, features and groups."""

import numpy as np

from app.core.data.labels import encode_labels
from app.core.data.types import Samples
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.metadata.annotations import report_annotations
from app.readers.metadata.design.detection import detect_design
from app.readers.metadata.ids import get_sample_ids
from app.readers.metadata.labels import check_labels
from app.readers.metadata.leakage import check_separating_features
from app.readers.metadata.roles import FieldRoles, assign_roles
from app.readers.request import ReadRequest
from app.readers.samples.annotations import collect_annotations
from app.readers.samples.features import extract_features, find_nominal_columns, make_feature_names
from app.readers.samples.selection import resolve_ignored_names, select_columns, select_rows
from app.readers.table import column_names
from app.readers.table.fields import merge_fields
from app.readers.table.frame import EDGE_COLUMN_COUNT, Frame
from app.readers.table.string_table import MISSING_TOKENS


def build_dataset_samples(
    frame: Frame, sample_sheet: Frame | None, file_findings: ReadFindings, request: ReadRequest
) -> tuple[Samples, ReadFindings]:
    """Return the labeled, grouped samples of `frame`, and the findings of this stage alone.

    `file_findings` supplies the file's format, its orientation and the names already excluded.
    """
    options = request.options
    roles, findings = assign_roles(frame, sample_sheet, file_findings.report["format"], request)
    ids = get_sample_ids(roles.id, frame)
    labels = roles.label.values if roles.label else None
    names, name_findings = make_feature_names(frame)
    findings += name_findings

    ignored_names: set[str] = set()
    if options.ignore:
        annotation_names = [field.name for field in roles.annotations]
        file_names = [*names, *frame.names, *annotation_names, *ids, *(labels or [])]
        file_names += file_findings.excluded_names
        ignored_names = resolve_ignored_names(options.ignore, file_names)
    rows, row_findings = select_rows(ids, labels, ignored_names, options.missing)
    findings += row_findings
    unfiltered_frame = frame
    if len(rows) < len(ids):
        frame = frame.take_rows(rows)
        ids = _take_values(ids, rows)

    nominal_names = _resolve_nominal_names(options.nominal, names, roles)
    class_codes = None
    if roles.label:
        labels = _take_values(roles.label.values, rows)
        is_nominal = roles.label.name in nominal_names
        findings += check_labels(labels, roles.label.name, request.limits, is_nominal)
        class_codes = encode_labels(labels, list(dict.fromkeys(labels)))
    else:
        findings += ReadFindings.from_warning(
            "no_labels",
            "No class labels were detected, so this dataset can only adapt a model, with stated "
            "class proportions. To train or evaluate, set `label` to their column, or send a "
            "second file as `labels`. The same workbook can be sent as both `file` and `labels`.",
        )

    nominal_columns = find_nominal_columns(frame)
    selected_columns, column_findings = select_columns(
        frame,
        names,
        roles,
        class_codes,
        ignored_names=ignored_names,
        nominal_columns=nominal_columns,
        options=options,
        is_transposed=file_findings.report.get("orientation") == "columns",
    )
    annotations, annotation_findings = collect_annotations(
        roles,
        {column: names[column] for column in selected_columns.annotations},
        unfiltered_frame,
        rows,
        ignored_names=ignored_names,
        nominal_names=nominal_names,
        decimal="comma" if file_findings.report.get("decimal") == "comma" else "point",
        missing=options.missing,
    )
    id_columns = _get_id_columns(roles, rows, ignored_names)
    findings += column_findings + annotation_findings
    requested_nominal = [names.index(name) for name in nominal_names if name in names]
    nominal_columns = np.union1d(nominal_columns, np.array(requested_nominal, np.intp))
    feature_columns = selected_columns.features
    if len(feature_columns) < len(names):
        names = _take_values(names, feature_columns.tolist())
    values, columns, feature_findings = extract_features(
        frame, feature_columns, names, nominal_columns, ids, request
    )
    findings += feature_findings

    samples = Samples(values, columns, ids, labels, annotations=annotations)
    _check_not_long_format(samples, options.nominal)
    if class_codes is not None:
        findings += check_separating_features(samples, class_codes)
    samples, evidence, design_findings = detect_design(samples, id_columns, options)
    return samples, findings + design_findings + report_annotations(samples, evidence)


def _resolve_nominal_names(entries: list[str], names: list[str], roles: FieldRoles) -> set[str]:
    """Return the names of the columns and annotations that the `nominal` entries refer to."""
    if not entries:
        return set()
    names = names + [field.name for field in roles.annotations]
    return {names[column_names.get_name_index(entry, names, "nominal")] for entry in entries}


def _take_values(values: list[str], indices: list[int]) -> list[str]:
    """Return the `values` at the ascending `indices`, without a copy if all are selected."""
    return values if len(indices) == len(values) else [values[index] for index in indices]


def _check_not_long_format(samples: Samples, nominal_names: list[str]) -> None:
    """Reject a table with one row per sample and feature, which would train without an error."""
    columns = samples.columns
    if len(columns.names) >= EDGE_COLUMN_COUNT:
        return
    for column, levels in columns.levels.items():
        name = columns.names[column]
        if (
            column_names.matches_pattern(name, column_names.FEATURE_ID, column_names.VARIABLE)
            and name not in nominal_names
            and 10 <= len(levels) <= 2 * len(samples.ids) // len(set(samples.ids))
        ):
            raise InputError(
                "The file appears to be in long format, with one row per sample and "
                f"{format_names([name])}. Pivot it to one row or column per sample. If its rows "
                "are samples, list that column in `nominal`."
            )


def _get_id_columns(
    roles: FieldRoles, rows: list[int], ignored_names: set[str]
) -> dict[str, list[str]]:
    """Return the selected `rows` of the fields whose tokens may name a subject or a batch."""
    id_columns = {
        field.display_name: _take_values(field.values, rows)
        for field in merge_fields([roles.id] if roles.id else [], roles.identifiers)
        if field is not roles.label and field.name not in ignored_names
        if roles.identifiers.get(field) != "row_number"
        if field is roles.id
        or field.matches_pattern(column_names.SAMPLE_ID, column_names.SAMPLE_DESCRIPTION)
    }
    return {name: _clear_missing_tokens(values) for name, values in id_columns.items()}


def _clear_missing_tokens(values: list[str]) -> list[str]:
    if MISSING_TOKENS.isdisjoint(values):
        return values
    return ["" if value in MISSING_TOKENS else value for value in values]
