"""Conversion of metadata fields to stored annotations, and their description in the report."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from app.core.data.types import Annotation, Samples
from app.core.errors import InputError, format_names
from app.readers.errors import AmbiguousFileError
from app.readers.findings import ReadFindings
from app.readers.metadata.design.batches import MAX_LEVELS
from app.readers.options import DecimalMark
from app.readers.table.numeric_strings import (
    convert_numeric_strings_in_place,
    detect_decimal_mark,
)
from app.readers.table.string_table import MISSING, TEXT, encode_string_codes
from widefold.schemas.datasets import MAX_LISTED_NAMES, AnnotationRole, AnnotationSummary

# A covariate with more distinct values is a measurement or an id, and not a category.
_MAX_CATEGORY_COUNT = 10
_INTEGER_PATTERN = re.compile(r"([0-9]+)(?:\.0)?")


def make_annotation(
    name: str,
    role: AnnotationRole,
    values: list[str],
    *,
    is_nominal: bool,
    decimal: DecimalMark,
    missing: list[str],
) -> Annotation:
    """Replace missing values by "", and write the numbers of a numeric column as Python does.

    `decimal` is the file's decimal mark, which applies unless `values` require the other one.
    """
    strings = list(dict.fromkeys(["", *values, *missing]))
    with suppress(AmbiguousFileError):
        decimal = detect_decimal_mark(strings, ambiguous_marks="") or decimal
    numbers = encode_string_codes(np.arange(len(strings)))
    string_table, _ = convert_numeric_strings_in_place(numbers, strings, decimal, missing)
    is_missing = string_table.cell_types <= MISSING
    is_missing |= np.isin(numbers, numbers[is_missing])  # -999 in `missing` also matches -999.0.
    is_number = np.isfinite(numbers) & ~is_missing
    is_text = (string_table.cell_types == TEXT) & ~is_number & ~is_missing
    is_numeric = bool(is_number.any() and not is_text.any()) and not is_nominal
    replacements = {}
    for index, string in enumerate(strings):
        if is_missing[index] or (is_numeric and not is_number[index]):
            replacements[string] = ""
        elif is_numeric:
            # Long integer codes, such as dates, would lose digits as float32.
            integer = _INTEGER_PATTERN.fullmatch(string)
            replacements[string] = integer[1] if integer else str(numbers[index]).removesuffix(".0")
    is_measurement = not is_nominal and is_number.sum() > max(_MAX_CATEGORY_COUNT, is_text.sum())
    if role == "covariate" and is_measurement and is_text.any():
        raise InputError(
            f"The covariate {format_names([name])} contains "
            f"{format_names([strings[is_text.argmax()]])}; expected a number. Correct the cell, "
            "or list that text in `missing`. If the values are categories, list the column in "
            "`nominal`."
        )
    return Annotation(name, role, list(map(replacements.get, values, values)), is_numeric)


def check_requested_annotation(annotation: Annotation) -> tuple[Annotation, ReadFindings]:
    """Reject a batch or a covariate that cannot serve as one. A constant batch becomes unused."""
    if annotation.role not in ("batch", "covariate"):
        return annotation, ReadFindings()
    option = "batch" if annotation.role == "batch" else "covariates"
    prefix = f"`{option}` names {format_names([annotation.name])}, which"
    level_count = len(set(annotation.values) - {""})
    if not level_count:
        raise InputError(f"{prefix} has no values. Choose another column.")
    if annotation.role == "covariate" and annotation.is_numeric:
        return annotation, ReadFindings()
    sample_count = len(annotation.values)
    if level_count > min(MAX_LEVELS, max(_MAX_CATEGORY_COUNT, sample_count / 2)):
        raise InputError(
            f"{prefix} has {level_count:,} distinct values in {sample_count:,} samples; expected "
            "a few categories. Choose another column. If it identifies subjects, set `group` to it."
        )
    if annotation.role == "batch" and len(set(annotation.values)) == 1:
        message = f"{prefix} has the same value in every sample, so the dataset has no batches."
        return replace(annotation, role="unused"), ReadFindings.from_warning("one_batch", message)
    return annotation, ReadFindings()


def report_annotations(samples: Samples, evidence: dict[str, str]) -> ReadFindings:
    """Describe every annotation. `evidence` explains the roles that were detected, by name."""
    summaries = [
        AnnotationSummary(
            name=annotation.name,
            role=annotation.role,
            is_numeric=annotation.is_numeric,
            n_levels=len(set(annotation.values) - {""}),
            n_missing=annotation.values.count(""),
            evidence=evidence.get(annotation.name),
            levels=_count_classes(annotation, samples) if annotation.role == "batch" else None,
        )
        for annotation in samples.annotations
    ]
    batch = samples.batch
    return ReadFindings({"batch": batch.name if batch else None, "annotations": summaries})


def _count_classes(batch: Annotation, samples: Samples) -> dict[str, dict[str, int]]:
    levels = sorted(level for level, _ in Counter(batch.values).most_common(MAX_LISTED_NAMES))
    counts = Counter(zip(batch.values, samples.labels or [], strict=False))
    classes = sorted(set(samples.labels or []))
    return {level: {name: counts[level, name] for name in classes} for level in levels}
