"""The report fields, warnings and exclusions that a reader stage returns with its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypedDict

from app.readers.table.column_names import UNNAMED
from widefold.schemas.base import Notice
from widefold.schemas.datasets import (
    MAX_LISTED_NAMES,
    AnnotationSummary,
    DataFormat,
    ExcludedColumns,
    ExclusionReason,
    Grouping,
    Orientation,
)

_EXPLANATIONS: dict[ExclusionReason, str] = {
    "ignored": "Listed in `ignore`.",
    "row_number": "Row numbers. The row order often correlates with the class.",
    "identifier": "Sample identifiers, not measurements.",
    "group": "Group ids, which assign related samples to the same fold.",
    "batch": "The batch, which the model must not learn.",
    "covariate": "Covariates, which are scored separately from the measurements.",
    "restates_label": "Columns that leak the class label. List a column in `keep` to use it.",
    "annotation": "Feature or sample annotations, not measurements.",
    "total": "Totals or summary statistics of the other rows.",
}


class ReportFields(TypedDict, total=False):
    """The fields of `ReadingReport` that a stage can set."""

    format: DataFormat
    orientation: Orientation
    sheet: str
    other_sheets: list[str]
    encoding: str
    delimiter: str
    decimal: str
    header: int
    names_column: str
    label: str | None
    label_candidates: list[str]
    labels_joined_by: Literal["id", "position"]
    id_column: str | None
    grouping: Grouping
    batch: str | None
    annotations: list[AnnotationSummary]
    n_unlabelled: int
    unlabelled: list[str]
    n_nominal: int
    n_missing: int


class Exclusion(NamedTuple):
    """Names of columns, rows or samples that were excluded for one reason."""

    reason: ExclusionReason
    names: tuple[str, ...]


@dataclass(frozen=True)
class ReadFindings:
    """An immutable part of the reading report. Combine the parts with `+`, in stage order."""

    report: ReportFields = field(default_factory=ReportFields)
    warnings: tuple[Notice, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()

    @classmethod
    def from_warning(cls, code: str, message: str) -> "ReadFindings":
        return cls(warnings=(Notice(code=code, message=message),))

    @classmethod
    def from_exclusion(cls, reason: ExclusionReason, names: Sequence[str]) -> "ReadFindings":
        """Return empty findings if `names` is empty."""
        if not names:
            return cls()
        display_names = tuple(name or UNNAMED for name in names)
        return cls(exclusions=(Exclusion(reason, display_names),))

    def __add__(self, other: "ReadFindings") -> "ReadFindings":
        """Concatenate warnings and exclusions. Report fields of `other` take precedence."""
        return ReadFindings(
            self.report | other.report,
            self.warnings + other.warnings,
            self.exclusions + other.exclusions,
        )

    @property
    def excluded_names(self) -> list[str]:
        return [name for names in self._group_exclusions().values() for name in names]

    def summarize_exclusions(self) -> list[ExcludedColumns]:
        """Return the report's `left_out`: one entry per reason, in order of first occurrence."""
        return [
            ExcludedColumns(
                reason=reason,
                explanation=_EXPLANATIONS[reason],
                count=len(names),
                names=list(dict.fromkeys(names))[:MAX_LISTED_NAMES],
            )
            for reason, names in self._group_exclusions().items()
        ]

    def _group_exclusions(self) -> dict[ExclusionReason, list[str]]:
        names_by_reason: dict[ExclusionReason, list[str]] = {}
        for reason, names in self.exclusions:
            names_by_reason.setdefault(reason, []).extend(names)
        return names_by_reason
