"""Selection and validation of the field that contains the class labels."""

from collections import Counter
from difflib import SequenceMatcher
from itertools import combinations, islice
from unicodedata import normalize

from app.core.errors import InputError, format_names
from app.readers.errors import AmbiguousFileError
from app.readers.findings import ReadFindings
from app.readers.limits import ReadLimits
from app.readers.metadata.ids import is_requested_annotation
from app.readers.metadata.outcome import check_not_continuous
from app.readers.options import ReadOptions
from app.readers.table import column_names
from app.readers.table.fields import MetadataField, get_field
from app.readers.table.frame import Frame
from widefold.schemas.datasets import MAX_LISTED_NAMES, DataFormat

_MAX_FRACTIONAL_CLASSES = 10
_MAX_SIMILAR_CLASS_WARNINGS = 5
# Up to this many samples may each have a class of their own, as the references of an adaptation do.
_MAX_SINGLETON_CLASSES = 20


def select_label_field(
    fields: list[MetadataField],
    frame: Frame,
    default_name: str | None,
    data_format: DataFormat,
    options: ReadOptions,
    id_field: MetadataField | None,
) -> tuple[MetadataField | None, ReadFindings]:
    """Return the field named by `label` or by the format's `default_name`, or else infer it."""
    label_name = options.label or default_name
    if label_name == "none":
        return None, ReadFindings()
    available_fields = [
        field
        for field in fields
        if field.name not in (*options.ignore, options.group)
        if field.matches_pattern(column_names.LABEL) or not is_requested_annotation(field, options)
    ]
    # In count data, such as word counts, any name can be a feature, so a numeric label must be
    # one of the outermost columns.
    is_count_data = 2 * len(frame.fractional_candidates) < len(frame.metadata_candidates)
    code_fields = _get_outer_numeric_fields(available_fields) if is_count_data else available_fields
    eligible_fields = [
        field
        for field in available_fields
        if field.is_annotation or field.is_text or field in code_fields
        if not field.is_fractional or _is_fractional_label(field)
        if not field.matches_pattern(column_names.SUBJECT)
    ]
    candidates = [
        field
        for field in eligible_fields
        if field.is_annotation or field.is_text or _has_label_name(field)
        if field.is_class_like
    ]
    label: MetadataField | None
    if label_name:
        label = get_field(label_name, fields, frame, "label")
    else:
        singleton_fields = [
            field
            for field in eligible_fields
            if field is not id_field and _has_singleton_classes(field)
        ]
        _check_no_competing_fields(singleton_fields, candidates)
        label = _select_candidate(candidates or singleton_fields, data_format)
    if label is None:
        # The label of a single-class cohort is constant, so it is not among the candidates.
        label_fields = (
            field for field in eligible_fields if field.matches_pattern(column_names.LABEL)
        )
        label = next(label_fields, None)
    if label is None and frame.id_name is None:
        _check_no_class_codes([field for field in eligible_fields if field in code_fields])
    alternatives = [field.display_name for field in candidates if field is not label]
    return label, ReadFindings({"label_candidates": alternatives[:MAX_LISTED_NAMES]})


def check_labels(
    labels: list[str], label_name: str, limits: ReadLimits, is_nominal: bool
) -> ReadFindings:
    """Reject `labels` that are not classes, and warn about a single class or similar names."""
    class_sizes = Counter(labels)
    if not is_nominal:
        check_not_continuous(class_sizes, label_name)
    if len(labels) > _MAX_SINGLETON_CLASSES and len(class_sizes) > 0.9 * len(labels):
        raise InputError(
            f"The label {format_names([label_name])} has {len(class_sizes):,} distinct values in "
            f"{len(labels):,} samples, which indicates ids or measurements, not classes. Set "
            "`label` to a column of class labels."
        )
    limits.enforce_limit("max_classes", len(class_sizes))
    findings = ReadFindings()
    if len(class_sizes) == 1:
        findings += ReadFindings.from_warning(
            "one_class",
            f"Every sample has the class {format_names(labels[:1])}. A model can be evaluated on "
            "this dataset, but training requires at least two classes.",
        )
    similar_pairs = (
        (first, second)
        for first, second in combinations(list(class_sizes)[:MAX_LISTED_NAMES], 2)
        if _is_similar_name(first, second, 1 in (class_sizes[first], class_sizes[second]))
    )
    for pair in islice(similar_pairs, _MAX_SIMILAR_CLASS_WARNINGS):
        findings += ReadFindings.from_warning(
            "similar_classes",
            f"The classes {format_names(pair)} may be two spellings of one class. If so, combine "
            "them with the training job's `merge_classes`.",
        )
    return findings


def _has_label_name(field: MetadataField) -> bool:
    return field.matches_pattern(column_names.LABEL, column_names.LIKELY_LABEL)


def _has_singleton_classes(field: MetadataField) -> bool:
    """Return whether `field` is named as a label and has about one sample per class."""
    if not _has_label_name(field) or len(field.values) > _MAX_SINGLETON_CLASSES:
        return False
    class_codes = set(map(str, range(-1, len(field.values) + 1)))
    is_categorical = field.is_text or class_codes.issuperset(field.value_counts)
    return is_categorical and field.is_mostly_unique and len(field.value_counts) > 1


def _check_no_competing_fields(
    singleton_fields: list[MetadataField], candidates: list[MetadataField]
) -> None:
    """Raise AmbiguousFileError if one field has a label's name and another its repeated values."""
    if singleton_fields and candidates and not any(map(_has_label_name, candidates)):
        raise _make_ambiguity_error(singleton_fields + candidates)


def _make_ambiguity_error(ranked_fields: list[MetadataField]) -> AmbiguousFileError:
    return AmbiguousFileError(
        "Several columns could contain the class labels.",
        "label",
        [field.display_name for field in ranked_fields],
    )


def _is_fractional_label(field: MetadataField) -> bool:
    """Return whether `field` is named as the label and has few distinct values, such as doses."""
    return (
        field.matches_pattern(column_names.LABEL)
        and len(field.value_counts) <= _MAX_FRACTIONAL_CLASSES
        and field.is_class_like
    )


def _get_outer_numeric_fields(fields: list[MetadataField]) -> list[MetadataField]:
    numeric_fields = [field for field in fields if not field.is_annotation and not field.is_text]
    return numeric_fields[:2] + numeric_fields[-2:]


def _select_candidate(
    candidates: list[MetadataField], data_format: DataFormat
) -> MetadataField | None:
    """Return the candidate with the highest priority. Raise AmbiguousFileError for a tie."""
    if data_format == "geo":
        # Any characteristic of a GEO series may be the study's outcome, whatever its name.
        best_fields = candidates
    else:
        best_fields = (
            [field for field in candidates if field.matches_pattern(column_names.LABEL)]
            or [field for field in candidates if field.matches_pattern(column_names.LIKELY_LABEL)]
            or candidates
        )
    # Fields that partition the samples identically differ only in their class names.
    if len(best_fields) > 1 and len({_encode_partition(field.values) for field in best_fields}) > 1:
        ranked_fields = best_fields + [field for field in candidates if field not in best_fields]
        raise _make_ambiguity_error(ranked_fields)
    return max(best_fields, key=lambda field: (_has_label_name(field), field.is_text), default=None)


def _encode_partition(values: list[str]) -> tuple[int, ...]:
    """Replace each value by its rank in order of first occurrence."""
    codes: dict[str, int] = {}
    return tuple(codes.setdefault(value, len(codes)) for value in values)


def _check_no_class_codes(fields: list[MetadataField]) -> None:
    """Raise AmbiguousFileError if one of `fields` could contain integer class codes."""
    if names := [field.name for field in fields if field.is_class_like]:
        raise AmbiguousFileError(
            "No column has a label name, but an integer column with few distinct values could be "
            "the label; `none` declares that the file has no labels.",
            "label",
            [*names, "none"],
        )


def _is_similar_name(first: str, second: str, has_singleton_class: bool) -> bool:
    """Compare two class names. Typos are considered only if one class has a single sample."""
    first = _normalize_class_name(first)
    second = _normalize_class_name(second)
    if first.split() == second.split():
        return True
    if not has_singleton_class:
        return False
    has_same_digits = list(filter(str.isdigit, first)) == list(filter(str.isdigit, second))
    return has_same_digits and SequenceMatcher(None, first, second).ratio() > 0.85


def _normalize_class_name(name: str) -> str:
    name = normalize("NFKC", name).casefold().replace("_", " ")
    return name.removesuffix(".0").rstrip(".")[:100]
