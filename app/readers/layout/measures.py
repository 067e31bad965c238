"""Selection of one measure in tables with several columns per sample, such as count and FPKM."""

import re
from collections import defaultdict

from app.core.data.name_matching import normalize_sample_id
from app.core.errors import InputError, format_names
from app.readers.errors import AmbiguousFileError
from app.readers.request import ReadRequest

# Prefixes and suffixes that proteomics, microarray and sequencing tools add to sample names.
_MEASURE_NAMES = (
    r"(?:lfq|maxlfq|total|unique|reporter) intensity(?: corrected| count)?|intensity|ibaq"
    r"|(?:unique |total )?spectral count|peak (?:area|height)|avg[_.](?:beta|signal)"
    r"|(?:read_?)?counts?|[fr]pkm|tpm"
)
_MEASURE_PATTERN = re.compile(rf"(?i)^({_MEASURE_NAMES})[ ._:]+.|.[ ._:]({_MEASURE_NAMES})$")


def select_measure_columns(
    columns: list[int], header: list[str], request: ReadRequest
) -> list[int]:
    """Return those of the numeric `columns` that belong to the requested or only measure."""
    measure = request.options.measure
    if measure == "none":
        return columns
    if measure:
        return _select_requested_measure(measure, columns, header)
    groups = {
        name: group for name, group in _group_by_measure(columns, header).items() if len(group) > 1
    }
    # A few names may match by chance, but a real measure has a column for every sample.
    if 10 * max(map(len, groups.values()), default=0) <= len(columns):
        return columns
    sheet_columns = {
        column
        for column in columns
        if normalize_sample_id(header[column]) in request.sample_sheet_ids
    }
    if sheet_columns:
        groups = {name: group for name, group in groups.items() if sheet_columns & set(group)}
    if not groups:
        return columns
    if len(groups) > 1:
        raise AmbiguousFileError("Each sample has several columns.", "measure", list(groups))
    (measure_columns,) = groups.values()
    return sorted(sheet_columns.union(measure_columns))


def _select_requested_measure(measure: str, columns: list[int], header: list[str]) -> list[int]:
    pattern = re.compile(rf"(?i)^{re.escape(measure)}.|.{re.escape(measure)}$")
    matching_columns = [column for column in columns if pattern.search(header[column])]
    if not matching_columns:
        names = [header[column] for column in columns]
        raise InputError(
            f"`measure` is {format_names([measure])}, but no numeric column has that prefix or "
            f"suffix. The numeric columns are {format_names(names)}."
        )
    # Prefer an exact measure name, so that "Intensity" does not select "LFQ intensity".
    return _group_by_measure(matching_columns, header).get(measure.lower(), matching_columns)


def _group_by_measure(columns: list[int], header: list[str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for column in columns:
        if match := _MEASURE_PATTERN.search(header[column]):
            measure = match[1] or match[2]
            groups[measure.lower()].append(column)
    return groups
