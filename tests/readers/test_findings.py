"""The values that reader stages return."""

import numpy as np

from app.readers.findings import ReadFindings, ReportFields
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions
from app.readers.request import ReadRequest
from app.readers.samples.features import extract_features
from app.readers.table.frame import Frame
from app.readers.table.grid import Grid
from widefold.schemas.datasets import ReadingReport


def test_report_fields_match_reading_report():
    stage_fields = set(ReportFields.__annotations__)
    assert stage_fields | {"left_out", "preview"} == set(ReadingReport.model_fields)


def test_adding_findings_preserves_order_and_operands():
    first = ReadFindings({"header": 1}) + ReadFindings.from_warning("first", "First.")
    second = ReadFindings({"header": 2}) + ReadFindings.from_warning("second", "Second.")
    combined = first + second
    assert combined.report == {"header": 2}
    assert [warning.code for warning in combined.warnings] == ["first", "second"]
    assert first.report == {"header": 1}
    assert len(first.warnings) == 1


def test_exclusions_are_grouped_by_reason_in_order_of_first_occurrence():
    findings = ReadFindings.from_exclusion("ignored", [])
    findings += ReadFindings.from_exclusion("total", ["Sum"])
    findings += ReadFindings.from_exclusion("ignored", ["", ""])
    findings += ReadFindings.from_exclusion("total", ["Mean"])
    summary = [(item.reason, item.count, item.names) for item in findings.summarize_exclusions()]
    assert summary == [("total", 2, ["Sum", "Mean"]), ("ignored", 2, ["(unnamed)"])]


def test_extract_features_encodes_levels_without_copying_matrix():
    storage = np.float32([[7, -999], [9, 2]])
    frame = Frame(Grid.from_matrix(storage), ["site", "dose"])
    request = ReadRequest(ReadOptions(missing=["-999"]), ReadLimits())
    values, columns, findings = extract_features(
        frame, np.arange(2), frame.names, np.array([0]), ["S1", "S2"], request
    )
    np.testing.assert_array_equal(values, [[0, np.nan], [1, 2]])
    assert columns.levels == {0: ["7", "9"]}
    assert findings.report == {"n_missing": 1, "n_nominal": 1}
    assert np.shares_memory(values, storage)
