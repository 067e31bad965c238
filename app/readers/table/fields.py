"""Columns and annotations that may be sample metadata instead of measurements."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from app.readers.table import column_names
from app.readers.table.frame import Frame
from app.readers.table.numeric_strings import is_number
from app.readers.table.string_table import count_values


@dataclass(frozen=True, eq=False)
class MetadataField:
    """A column of `frame` or, if `column` is None, an annotation. Fields compare by identity."""

    name: str
    frame: Frame
    column: int | None = None
    annotation_values: list[str] = field(default_factory=list)

    @cached_property
    def values(self) -> list[str]:
        if self.column is None:
            return self.annotation_values
        return self.frame.get_column_text(self.column)

    @cached_property
    def value_counts(self) -> Counter[str]:
        return count_values(self.values)

    @property
    def is_annotation(self) -> bool:
        return self.column is None

    @cached_property
    def is_text(self) -> bool:
        if self.column is None:
            return not all(map(is_number, self.value_counts))
        return bool(self.frame.is_text_column[self.column])

    @property
    def is_fractional(self) -> bool:
        return self.column in self.frame.fractional_candidates

    @cached_property
    def is_mostly_unique(self) -> bool:
        """Whether most samples have a value that no other sample has."""
        return _is_mostly_unique(self.value_counts)

    @property
    def is_class_like(self) -> bool:
        return len(self.value_counts) > 1 and not self.is_mostly_unique

    @property
    def is_row_index(self) -> bool:
        """Whether both the name and the values are those of a column of row numbers."""
        return self.matches_pattern(column_names.ROW_INDEX) and is_row_numbering(self.values)

    @property
    def display_name(self) -> str:
        return self.name or column_names.UNNAMED

    def matches_pattern(self, *patterns: re.Pattern[str]) -> bool:
        """Return whether the field's name matches one of `patterns`."""
        return column_names.matches_pattern(self.name, *patterns)


def list_metadata_fields(frame: Frame) -> list[MetadataField]:
    """Return the annotations of `frame`, followed by its metadata candidates."""
    annotations = [
        MetadataField(name, frame, annotation_values=values)
        for name, values in frame.annotations.items()
    ]
    columns = [
        MetadataField(frame.names[column], frame, column) for column in frame.metadata_candidates
    ]
    return annotations + columns


def get_field(name: str, fields: list[MetadataField], frame: Frame, option: str) -> MetadataField:
    """Return the field called `name`, which is the value of `option`.

    If `name` is a column of `frame` that is not in `fields`, return a new field for it.
    """
    annotations = [candidate for candidate in fields if candidate.is_annotation]
    names = [annotation.name for annotation in annotations] + frame.names
    index = column_names.get_name_index(name, names, option)
    if index < len(annotations):
        return annotations[index]
    column = index - len(annotations)
    for candidate in fields:
        if candidate.column == column:
            return candidate
    return MetadataField(frame.names[column], frame, column)


def merge_fields(
    fields: list[MetadataField], extra_fields: Iterable[MetadataField]
) -> list[MetadataField]:
    """Return `fields`, followed by the `extra_fields` that it does not contain."""
    return list(dict.fromkeys([*fields, *extra_fields]))


def is_class_like(values: Sequence[str]) -> bool:
    """Return whether there are several distinct values, and at most half occur only once."""
    value_counts = count_values(values)
    return len(value_counts) > 1 and not _is_mostly_unique(value_counts)


def is_row_numbering(values: Sequence[str]) -> bool:
    """Return whether `values` are the consecutive integers from 0 or from 1."""
    start = 1 if values[0] == "1" else 0
    return all(value == str(number) for number, value in enumerate(values, start))


def _is_mostly_unique(value_counts: Counter[str]) -> bool:
    singleton_count = list(value_counts.values()).count(1)
    return 2 * singleton_count > value_counts.total()
