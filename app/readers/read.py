"""The read pipeline: parse a file into a Frame, orient it and convert it to samples.

Each stage returns its result and a `ReadFindings`, from which this module builds the report.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from app.core.data.name_matching import normalize_sample_id
from app.core.data.types import Columns, Samples, to_dense
from app.core.errors import InputError
from app.readers.errors import AmbiguousFileError
from app.readers.findings import ReadFindings
from app.readers.formats.detection import read_frame
from app.readers.layout.orientation import orient_frame, orient_sample_sheet
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions, SourceFile
from app.readers.request import ReadRequest
from app.readers.result import ReadResult
from app.readers.samples.cohort import build_cohort_samples
from app.readers.samples.dataset import build_dataset_samples
from app.readers.table.column_names import LABEL, LIKELY_LABEL
from app.readers.table.fields import is_row_numbering, list_metadata_fields
from app.readers.table.frame import Frame
from widefold.schemas.datasets import DataPreview, ReadingReport

_PREVIEW_ROW_COUNT = 5
_PREVIEW_COLUMN_COUNT = 8


def read_dataset(
    file: SourceFile, labels: SourceFile | None, options: ReadOptions, limits: ReadLimits
) -> ReadResult:
    """Read samples with their labels, groups and annotations, and run the data leakage checks."""
    request = ReadRequest(options, limits)
    sample_sheet = None
    if labels is not None:
        sample_sheet = _read_sample_sheet(labels, options, limits)
        request = replace(
            request,
            sample_sheet_ids=_collect_candidate_ids(sample_sheet),
            sample_sheet_row_count=sample_sheet.row_count,
        )
    frame, file_findings = _read_oriented_frame(file, request)
    samples, sample_findings = build_dataset_samples(frame, sample_sheet, file_findings, request)
    return _build_result(samples, file_findings + sample_findings)


def read_cohort(
    file: SourceFile, options: ReadOptions, limits: ReadLimits, expected: Columns
) -> ReadResult:
    """Read samples for prediction, with those of the `expected` columns that `file` contains."""
    request = ReadRequest(options, limits, expected)
    frame, file_findings = _read_oriented_frame(file, request)
    data_format = file_findings.report["format"]
    samples, sample_findings = build_cohort_samples(frame, expected, data_format, request)
    result = _build_result(samples, file_findings + sample_findings)
    return replace(result, samples=fill_omitted_columns(samples, result.reading, expected))


def fill_omitted_columns(samples: Samples, reading: ReadingReport, expected: Columns) -> Samples:
    """Append a zero column for each `expected` feature V<n> that a LIBSVM file lacks.

    LIBSVM files omit zeros, so trailing all-zero columns do not occur in the file.
    """
    if reading.format != "libsvm":
        return samples
    columns = samples.columns
    missing_names = [
        name
        for name in expected.names
        if name not in columns.name_to_index and name[:1] == "V" and name[1:].isdigit()
    ]
    if not missing_names:
        return samples
    zeros = sparse.csr_array((len(samples.ids), len(missing_names)), dtype=np.float32)
    values = sparse.hstack([sparse.csr_array(samples.values), zeros], format="csr")
    padded_columns = Columns(columns.names + missing_names, columns.levels)
    return replace(samples, values=values, columns=padded_columns)


def orient_unlabeled_samples(samples: Samples, expected: Columns) -> Samples:
    """Transpose an unlabeled dataset if only its ids match the `expected` features.

    Without labels or a model, an upload may have only the table's shape to infer orientation from.
    """
    if samples.labels is not None or samples.columns.levels:
        return samples

    def has_features(names: list[str]) -> bool:
        matched_names = expected.name_matcher.match_spellings(names)
        return not expected.name_to_index.keys().isdisjoint(matched_names)

    # Row numbers may match numeric feature names by coincidence.
    if has_features(samples.columns.names) or is_row_numbering(samples.ids):
        return samples
    if not has_features(samples.ids):
        return samples
    values = np.ascontiguousarray(to_dense(samples.values).T)
    return Samples(values, Columns(samples.ids), samples.columns.names)


def warm_up_readers() -> None:
    """Load or compile the kernels before the first upload needs them. Starts no thread."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"gene,1,2,3,4\nclass,a,a,b,b\nx,1 000,2,3,4\ny,4,3,1,2\n")
        file.flush()
        read_dataset(SourceFile(Path(file.name), ""), None, ReadOptions(), ReadLimits())


def _read_oriented_frame(file: SourceFile, request: ReadRequest) -> tuple[Frame, ReadFindings]:
    frame, format_findings = read_frame(file.path, request)
    frame, orientation_findings = orient_frame(frame, request)
    request.limits.enforce_limit("max_rows", frame.row_count)
    return frame, format_findings + orientation_findings


def _read_sample_sheet(labels: SourceFile, options: ReadOptions, limits: ReadLimits) -> Frame:
    """Read the `labels` file. Its findings are discarded: the report describes the data file."""
    sheet_options = ReadOptions(
        label=options.label,
        sheet=options.labels_sheet,
        encoding=options.encoding,
        missing=options.missing,
    )
    request = ReadRequest(sheet_options, limits, is_sample_sheet=True)
    try:
        frame, _ = read_frame(labels.path, request)
        return orient_sample_sheet(frame, request)
    except AmbiguousFileError as error:
        if error.field != "sheet":
            raise InputError(f"In the labels file: {error}") from error
        cause = "The labels file has several sheets."
        raise AmbiguousFileError(cause, "labels_sheet", error.candidates) from error
    except InputError as error:
        raise type(error)(f"In the labels file: {error}") from error


def _collect_candidate_ids(sample_sheet: Frame) -> frozenset[str]:
    """Return the normalized values of the columns with enough distinct values to be sample ids."""
    if len(sample_sheet.names) + len(sample_sheet.annotations) <= 1:
        return frozenset()
    value_sets = [
        set(field.values)
        for field in list_metadata_fields(sample_sheet)
        if not field.is_row_index
        # With one sample per class, class codes are distinct, but they are not ids.
        if field.is_text or not field.matches_pattern(LABEL, LIKELY_LABEL)
    ]
    id_sets = [values for values in value_sets if 2 * len(values) >= sample_sheet.row_count]
    return frozenset(normalize_sample_id(value) for values in id_sets for value in values if value)


def _build_result(samples: Samples, findings: ReadFindings) -> ReadResult:
    report = ReadingReport(
        **findings.report,
        left_out=findings.summarize_exclusions(),
        preview=_build_preview(samples),
    )
    return ReadResult(samples, report, list(findings.warnings))


def _build_preview(samples: Samples) -> DataPreview:
    def format_cell(column: int, value: np.float32) -> float | str | None:
        if np.isnan(value):
            return None
        levels = samples.columns.levels.get(column)
        return levels[int(value)] if levels else float(str(value))

    block = to_dense(samples.values[:_PREVIEW_ROW_COUNT, :_PREVIEW_COLUMN_COUNT])
    return DataPreview(
        columns=samples.columns.names[:_PREVIEW_COLUMN_COUNT],
        ids=samples.ids[:_PREVIEW_ROW_COUNT],
        labels=None if samples.labels is None else samples.labels[:_PREVIEW_ROW_COUNT],
        rows=[[format_cell(column, value) for column, value in enumerate(row)] for row in block],
    )
