"""Assignment of groups and annotation roles, from the options or else from the data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from app.core.data.types import Annotation, Samples
from app.readers.findings import ReadFindings
from app.readers.metadata import annotation_names
from app.readers.metadata.design.batches import describe_evidence, find_batches, make_batch_test
from app.readers.metadata.design.consecutive import list_consecutive_partitions
from app.readers.metadata.design.groups import (
    assign_groups,
    make_detected_rule,
    make_requested_rule,
)
from app.readers.metadata.design.id_tokens import list_id_partitions
from app.readers.metadata.design.partition import NamedRole, Partition, encode_keys
from app.readers.metadata.design.subjects import Subjects, find_subjects, make_subject_test
from app.readers.options import ReadOptions
from app.readers.table import column_names
from app.readers.table.column_names import matches_pattern
from widefold.schemas.datasets import AnnotationRole

_MAX_COLUMN_CANDIDATES = 300
_MAX_ID_COLUMNS = 4


def detect_design(
    samples: Samples, id_columns: dict[str, list[str]], options: ReadOptions
) -> tuple[Samples, dict[str, str], ReadFindings]:
    """Return `samples` with groups and final roles, and the evidence for each detected role.

    `id_columns` are the columns whose tokens may name a subject or a batch, best id first.
    """
    partitions = []
    if samples.labels and (options.grouping == "auto" or options.batch is None):
        partitions = list(_list_partitions(samples.annotations, id_columns))
    samples, evidence, findings = _assign_subjects(samples, partitions, options)
    if partitions and options.batch is None:
        batches, batch_findings = find_batches(
            (item for item in partitions if item.name not in evidence),
            encode_keys(samples.groups) if samples.groups else None,
            list(set(samples.labels or [])),
            make_batch_test(samples),
        )
        findings += batch_findings
        if batches:
            evidence[batches.partition.name] = describe_evidence(batches)
            samples = _assign_role(samples, batches.partition, "batch")
    return samples, evidence, findings


def _assign_subjects(
    samples: Samples, partitions: list[Partition], options: ReadOptions
) -> tuple[Samples, dict[str, str], ReadFindings]:
    """Group by the options if they put any two samples together, and otherwise by detection."""
    group = next((item for item in samples.annotations if item.role == "subject"), None)
    rule = make_requested_rule(group, samples.ids, options.group_pattern)
    has_pairs = rule is not None and rule.has_pairs
    subjects = None
    if samples.labels and options.grouping == "auto" and not has_pairs:
        test = make_subject_test(samples)
        subjects = find_subjects(partitions, test) or find_subjects(
            list_consecutive_partitions(samples, test.class_codes), test
        )
    findings = ReadFindings()
    if rule and not has_pairs and (options.group or options.group_pattern):
        findings = _warn_about_distinct_groups(rule.description, subjects is not None)
    if subjects:
        rule = make_detected_rule(subjects, samples.ids)
    groups, group_findings = assign_groups(samples, rule, options)
    samples = replace(samples, groups=groups)
    findings += group_findings
    if not subjects:
        return samples, {}, findings

    if group:
        samples = _assign_role(samples, Partition(group.name, "column", group.values), "unused")
    samples = _assign_role(samples, subjects.partition, "subject")
    grouping = findings.report["grouping"]
    evidence = _describe_subject_evidence(subjects)
    findings += ReadFindings.from_warning(
        "grouped",
        f"The {len(samples.ids):,} samples form {grouping.n_groups:,} groups. "
        f"{grouping.explanation} {evidence} If a subject spans several groups, scores are biased "
        "upward: set `group` or `group_pattern`. To turn detection off, set `grouping`.",
    )
    return samples, {subjects.partition.name: evidence}, findings


def _list_partitions(
    annotations: Sequence[Annotation], id_columns: dict[str, list[str]]
) -> Iterator[Partition]:
    """Yield the partitions by unused annotations and by ids that have a repeated key."""
    used_names = {item.name for item in annotations if item.role != "unused"}
    columns = {
        item.name: item.values
        for item in annotations
        if not (item.is_numeric and any("." in value for value in item.values))
    }
    column_partitions = [
        # A repeated sample id is a prefix with an empty suffix.
        Partition(name, "column", keys, _get_named_role(name), 1 if _is_sample_id(name) else None)
        for name, keys in (columns | id_columns).items()
        if name not in used_names and 1 < len(set(keys)) < len(keys)
    ]
    column_partitions.sort(key=lambda item: item.named_role not in ("subject", "batch"))
    yield from column_partitions[:_MAX_COLUMN_CANDIDATES]
    batch_keys = [item.values for item in annotations if item.role == "batch"]
    batch_keys += [item.keys for item in column_partitions if item.named_role == "batch"]
    batch_codes = {encode_keys(keys).tobytes() for keys in batch_keys}
    for name, ids in islice(id_columns.items(), _MAX_ID_COLUMNS):
        # An id prefix that repeats a batch column is not a subject id.
        yield from (
            item
            for item in list_id_partitions(name, ids)
            if item.codes.tobytes() not in batch_codes
        )


def _is_sample_id(name: str) -> bool:
    return name == column_names.UNNAMED or matches_pattern(name, annotation_names.SAMPLE)


def _get_named_role(name: str) -> NamedRole | None:
    if matches_pattern(name, column_names.SUBJECT):
        return "subject"
    if matches_pattern(name, annotation_names.BATCH):
        return "batch"
    # GEO's descriptions usually name the tissue.
    if matches_pattern(name, annotation_names.BIOLOGICAL, column_names.SAMPLE_DESCRIPTION):
        return "biological"
    return None


def _assign_role(samples: Samples, partition: Partition, role: AnnotationRole) -> Samples:
    """Give `role` to the annotation of `partition`, which is added if it is not a column."""
    annotations = {item.name: item for item in samples.annotations}
    annotation = annotations.get(partition.name, Annotation(partition.name, role, partition.keys))
    annotations[partition.name] = replace(annotation, role=role)
    return replace(samples, annotations=list(annotations.values()))


def _describe_subject_evidence(subjects: Subjects) -> str:
    if subjects.similarity.is_sufficient:
        return (
            "Samples of one group are more similar than other samples of their class "
            f"(z = {subjects.similarity.z_score:.1f})."
        )
    return "The names indicate repeated subjects, although the measurements do not confirm it."


def _warn_about_distinct_groups(description: str, has_subjects: bool) -> ReadFindings:
    message = f"No two samples have {description}, so that setting groups nothing."
    if has_subjects:
        message += " The detected groups are used instead, unless `grouping` is duplicates or off."
    else:
        message += " If a subject has several samples, set `group` to the column of subject ids."
    return ReadFindings.from_warning("distinct_groups", message)
