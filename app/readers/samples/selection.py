"""Selection of the rows and columns of a frame that become a dataset's samples and features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from app.core.data.types import IndexArray, Int32Array
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.metadata.clinical import find_clinical_columns
from app.readers.metadata.leakage import find_label_leaks
from app.readers.metadata.roles import FieldRoles
from app.readers.options import ReadOptions
from app.readers.table import column_names
from app.readers.table.frame import Frame
from app.readers.table.grid import ALL
from app.readers.table.string_table import MISSING_TOKENS
from widefold.schemas.datasets import MAX_LISTED_NAMES, ExclusionReason


class SelectedColumns(NamedTuple):
    features: IndexArray
    # The excluded columns that describe the samples.
    annotations: list[int]


def resolve_ignored_names(entries: list[str], file_names: list[str]) -> set[str]:
    """Return the `file_names` that the `ignore` entries refer to, ignoring letter case.

    An entry that is not itself a name is split at commas.
    """
    lookup = {name.casefold(): name for name in file_names}
    lookup |= {name: name for name in file_names}
    ignored_names = set()
    for entry in entries:
        names = [entry] if entry in lookup else [name.strip() for name in entry.split(",")]
        for name in names:
            resolved_name = lookup.get(name) or lookup.get(name.casefold())
            if resolved_name is None:
                raise InputError(
                    f"`ignore` lists {format_names([name])}, but the file has no such column, "
                    "sample or class. Check its spelling."
                )
            ignored_names.add(resolved_name)
    return ignored_names


def select_rows(
    ids: list[str], labels: list[str] | None, ignored_names: set[str], missing: list[str]
) -> tuple[list[int], ReadFindings]:
    """Return the rows that are not ignored and, if there are `labels`, have a label."""
    rows = list(range(len(ids)))
    findings = ReadFindings()
    if ignored_names:
        ignored_rows = {
            row
            for row in rows
            if ids[row] in ignored_names or (labels is not None and labels[row] in ignored_names)
        }
        findings += ReadFindings.from_exclusion(
            "ignored", [ids[row] for row in sorted(ignored_rows)]
        )
        rows = [row for row in rows if row not in ignored_rows]
    missing_tokens = MISSING_TOKENS.union(missing)
    if labels is not None and not missing_tokens.isdisjoint(labels):
        unlabeled_ids = [ids[row] for row in rows if labels[row] in missing_tokens]
        if unlabeled_ids:
            findings += ReadFindings(
                {"n_unlabelled": len(unlabeled_ids), "unlabelled": unlabeled_ids[:MAX_LISTED_NAMES]}
            )
            findings += ReadFindings.from_warning(
                "unlabelled",
                f"{len(unlabeled_ids):,} of {len(rows):,} samples have no label and were "
                f"excluded: {format_names(unlabeled_ids)}.",
            )
            rows = [row for row in rows if labels[row] not in missing_tokens]
    if not rows:
        raise InputError("Every sample is unlabeled or ignored. Check `label` and `ignore`.")
    return rows, findings


def select_columns(
    frame: Frame,
    feature_names: list[str],
    roles: FieldRoles,
    class_codes: Int32Array | None,
    *,
    ignored_names: set[str],
    nominal_columns: IndexArray,
    options: ReadOptions,
    is_transposed: bool,
) -> tuple[SelectedColumns, ReadFindings]:
    """Select the features. Each excluded column is reported under its first reason."""
    # With samples in columns, `keep` may also name a sample, which transposition has handled.
    keep_names = set(options.keep).difference(roles.id.values if roles.id else [])
    keep_columns = {column_names.get_name_index(name, feature_names, "keep") for name in keep_names}
    _check_requested_annotations(roles, keep_columns, ignored_names)
    is_feature = np.ones(len(feature_names), np.bool_)
    is_feature[_get_label_and_id_columns(roles)] = False

    findings = ReadFindings()
    annotation_columns = []
    rules = _iterate_exclusion_rules(frame, feature_names, roles, ignored_names, is_transposed)
    for reason, columns in rules:
        columns = [
            column for column in columns if is_feature[column] and column not in keep_columns
        ]
        is_feature[columns] = False
        if reason in ("group", "batch", "covariate", "identifier"):
            annotation_columns += columns
        names = [frame.names[column] for column in columns]
        if reason == "annotation":
            names = _get_unused_annotation_names(roles) + names
        findings += ReadFindings.from_exclusion(reason, names)

    if class_codes is not None:
        leaks = find_label_leaks(frame, np.flatnonzero(is_feature), class_codes)
        leaks = [column for column in leaks if column not in keep_columns]
        if leaks:
            is_feature[leaks] = False
            findings += _report_label_leaks(leaks, frame, feature_names)
            annotation_columns += leaks
    # Listing a column in `nominal` asks for it as a feature, as `keep` does.
    keep_columns.update(
        index
        for name in options.nominal
        if (index := column_names.find_name_index(name, feature_names)) is not None
    )
    clinical_columns = find_clinical_columns(frame, np.flatnonzero(is_feature), nominal_columns)
    clinical_columns = [column for column in clinical_columns if column not in keep_columns]
    if clinical_columns:
        is_feature[clinical_columns] = False
        findings += _report_clinical_columns([feature_names[column] for column in clinical_columns])
        annotation_columns += clinical_columns
    if not is_feature.any():
        raise InputError(
            "The file has no features: every column is a label or an id, or leaks the label. "
            "Check `delimiter`, `ignore` and `keep`."
        )
    return SelectedColumns(np.flatnonzero(is_feature), sorted(annotation_columns)), findings


def _check_requested_annotations(
    roles: FieldRoles, keep_columns: set[int], ignored_names: set[str]
) -> None:
    for field in filter(None, (roles.batch, *roles.covariates)):
        if field.column in keep_columns or field.name in ignored_names:
            option = "batch" if field is roles.batch else "covariates"
            other_option = "keep" if field.column in keep_columns else "ignore"
            raise InputError(
                f"{format_names([field.display_name])} is in both `{option}` and `{other_option}`. "
                "Remove it from one of them."
            )


def _get_label_and_id_columns(roles: FieldRoles) -> list[int]:
    """Return the label and id columns. Row numbers used as ids are reported as excluded instead."""
    columns = []
    if roles.label and roles.label.column is not None:
        columns.append(roles.label.column)
    if roles.id and roles.id.column is not None and roles.identifiers.get(roles.id) != "row_number":
        columns.append(roles.id.column)
    return columns


def _get_unused_annotation_names(roles: FieldRoles) -> list[str]:
    used_fields = (roles.id, roles.label, roles.group, roles.batch, *roles.covariates)
    return [field.name for field in roles.annotations if field not in used_fields]


def _iterate_exclusion_rules(
    frame: Frame,
    feature_names: list[str],
    roles: FieldRoles,
    ignored_names: set[str],
    is_transposed: bool,
) -> Iterator[tuple[ExclusionReason, list[int]]]:
    """Yield each reason for exclusion with the columns it applies to, in order of precedence."""
    if ignored_names:
        name_pairs = enumerate(zip(feature_names, frame.names, strict=True))
        yield "ignored", [column for column, pair in name_pairs if ignored_names.intersection(pair)]
    candidate_names = {column: frame.names[column] for column in frame.metadata_candidates}
    if roles.label and frame.has_names:
        # The sample sheet's label overrides a column with the same name in the data file.
        columns = [column for column, name in candidate_names.items() if name == roles.label.name]
        yield "restates_label", columns
    if roles.group and roles.group.column is not None:
        yield "group", [roles.group.column]
    if roles.batch and roles.batch.column is not None:
        yield "batch", [roles.batch.column]
    yield "covariate", [field.column for field in roles.covariates if field.column is not None]
    for field, reason in roles.identifiers.items():
        if field.column is not None:
            yield reason, [field.column]
    yield "annotation", _find_uninformative_columns(frame)
    if is_transposed:
        columns = [
            column
            for column, name in candidate_names.items()
            if column_names.matches_pattern(name, column_names.UNASSIGNED_READS)
        ]
        yield "total", columns


def _find_uninformative_columns(frame: Frame) -> list[int]:
    """Return the non-numeric columns that are unnamed, constant text or empty placeholders."""
    if 2 * frame.is_text_column.sum() > max(len(frame.names), 20):  # The features are text.
        return []
    numeric_counts = frame.grid.counts_by_column.numeric
    candidates = [
        column
        for column in frame.metadata_candidates
        if numeric_counts[column] == 0 and column not in frame.levels
    ]
    bits = frame.grid.get_block(ALL, candidates).view(np.uint32)
    is_constant = (bits == bits[0]).all(axis=0) & (len(bits) > 1)
    columns = []
    for index, column in enumerate(candidates):
        name = frame.names[column]
        is_placeholder = column_names.matches_pattern(name, column_names.PLACEHOLDER)
        if not name or (is_constant[index] and (frame.is_text_column[column] or is_placeholder)):
            columns.append(column)
    return columns


def _report_clinical_columns(names: list[str]) -> ReadFindings:
    return ReadFindings.from_exclusion("annotation", names) + ReadFindings.from_warning(
        "annotation_columns",
        "Columns that describe the samples were set aside as annotations: "
        f"{format_names(names, MAX_LISTED_NAMES)}. List a column in `covariates` to compare the "
        "measurements with it, or in `keep` to use it as a feature.",
    )


def _report_label_leaks(columns: list[int], frame: Frame, feature_names: list[str]) -> ReadFindings:
    exclusion = ReadFindings.from_exclusion(
        "restates_label", [frame.names[column] for column in columns]
    )
    names = [feature_names[column] for column in columns]
    return exclusion + ReadFindings.from_warning(
        "restates_label",
        f"Columns that leak the class label were excluded: {format_names(names)}. List a column "
        "in `keep` if it is available at prediction time. If it contains subject ids, set `group` "
        "to it.",
    )
