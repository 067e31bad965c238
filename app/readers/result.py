"""The result of reading a file."""

from dataclasses import dataclass

from app.core.data.types import Samples
from widefold.schemas.base import Notice
from widefold.schemas.datasets import ReadingReport


@dataclass(frozen=True)
class ReadResult:
    samples: Samples
    reading: ReadingReport
    warnings: list[Notice]
