"""Size limits for uploaded files."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field, PositiveInt

from app.core.data.labels import MAX_CLASSES
from app.core.errors import LimitError
from widefold.schemas.datasets import MAX_LISTED_NAMES

LimitName: TypeAlias = Literal[
    "max_upload_bytes", "max_unpacked_bytes", "max_cells", "max_columns", "max_rows", "max_classes"
]


class ReadLimits(BaseModel):
    """The maximum size of a file and of the table in it."""

    max_upload_bytes: PositiveInt = Field(5 * 2**30, description="Bytes of a file as uploaded.")
    max_unpacked_bytes: PositiveInt = Field(
        5 * 2**30, description="Bytes of a file after decompression."
    )
    max_cells: PositiveInt = Field(
        400_000_000, description="Cells of a dense table, or stored values of a sparse one."
    )
    max_columns: PositiveInt = Field(2_000_000, description="Features, in either orientation.")
    max_rows: PositiveInt = Field(1_000_000, description="Samples, in either orientation.")
    max_classes: PositiveInt = Field(MAX_CLASSES, description="Distinct labels.")

    def enforce_limit(self, name: LimitName, count: int) -> None:
        """Raise LimitError if `count` exceeds the limit called `name`."""
        limit = getattr(self, name)
        if count > limit:
            unit = name.removeprefix("max_").replace("_", " ")
            raise LimitError(
                f"The file has at least {count:,} {unit}; the limit is {limit:,}. Send a "
                f"smaller file, or raise WIDEFOLD_{name.upper()} on the server."
            )

    def enforce_axis_length(self, length: int) -> None:
        """Raise LimitError if an axis of `length` is too long in either orientation."""
        # Allow for header and annotation lines. The exact limits apply after layout detection.
        if length - MAX_LISTED_NAMES > max(self.max_columns, self.max_rows):
            raise LimitError(
                f"The file has at least {length:,} rows or columns; the limits are "
                f"{self.max_rows:,} samples and {self.max_columns:,} features. Send a smaller "
                "file, or raise WIDEFOLD_MAX_ROWS or WIDEFOLD_MAX_COLUMNS on the server."
            )

    def enforce_shape(self, row_count: int, column_count: int) -> None:
        """Raise LimitError if a dense table of this shape is too large in either orientation."""
        self.enforce_axis_length(max(row_count, column_count))
        self.enforce_limit("max_cells", row_count * column_count)
