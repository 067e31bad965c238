"""The immutable input that the reader stages share."""

from dataclasses import dataclass

from app.core.data.types import Columns
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions


@dataclass(frozen=True)
class ReadRequest:
    """The options and limits for one file, and hints from the model or the sample sheet."""

    options: ReadOptions
    limits: ReadLimits
    # The model's columns, if the file is read for prediction.
    expected: Columns | None = None
    # Normalized values of the sample sheet's columns that may contain sample ids.
    sample_sheet_ids: frozenset[str] = frozenset()
    # 0 if there is no sample sheet.
    sample_sheet_row_count: int = 0
    # Whether the file being read is the sample sheet (the `labels` file).
    is_sample_sheet: bool = False
