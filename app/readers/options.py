"""The caller's input to a reader: the file and the parsing options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field

from widefold.schemas.datasets import Orientation

# An HTML form submits an empty field as "".
_EMPTY_TO_NONE = BeforeValidator(lambda value: None if value == "" else value)
OptionalString: TypeAlias = Annotated[str | None, _EMPTY_TO_NONE]
DecimalMark: TypeAlias = Literal["point", "comma"]


@dataclass(frozen=True)
class SourceFile:
    """A file on disk, and the file name that the client sent."""

    path: Path
    filename: str


class ReadOptions(BaseModel):
    """Overrides for automatic detection. With samples in columns, "column" refers to a row."""

    label: OptionalString = Field(
        None, description="The column of class labels, in the file or in `labels`; or `none`."
    )
    id_column: OptionalString = Field(
        None, description="The column of sample ids; `none` numbers the samples."
    )
    group: OptionalString = Field(
        None,
        description="A column of group ids, such as the patient. Samples with the same value are "
        "assigned to one fold.",
    )
    group_pattern: OptionalString = Field(
        None,
        max_length=500,
        description="A regular expression that extracts the group from each sample id, or from "
        "`group`: the first capture group, or else the whole match. For example `^(.+)_\\d+$`.",
    )
    grouping: Literal["auto", "duplicates", "off"] = Field(
        "auto",
        description="Automatic grouping into folds: replicates and duplicate rows (`auto`), only "
        "duplicate rows (`duplicates`), or `off`.",
    )
    batch: OptionalString = Field(
        None,
        description="The column of the site, study, plate or run, in the file or in `labels`; "
        "`none` turns detection off.",
    )
    covariates: list[str] = Field(
        [],
        description="Clinical columns, in the file or in `labels`, to compare the measurements "
        "with. They are never features.",
    )
    ignore: list[str] = Field([], description="Columns, sample ids or classes to exclude.")
    keep: list[str] = Field(
        [], description="Columns to use although they would be excluded automatically."
    )
    nominal: list[str] = Field([], description="Numeric columns to treat as categorical.")
    missing: list[str] = Field([], description="Additional missing-value tokens, such as -999.")
    orientation: Annotated[Orientation | None, _EMPTY_TO_NONE] = Field(
        None, description="Whether the samples are in `rows` or in `columns`."
    )
    names_column: OptionalString = Field(
        None, description="With samples in columns, the column of feature names; or `none`."
    )
    measure: OptionalString = Field(
        None,
        description="With several columns per sample, the prefix or suffix of the columns to "
        "read, such as `LFQ intensity`; or `none`.",
    )
    header: OptionalString = Field(None, description="The line number of the header; or `none`.")
    sheet: OptionalString = Field(
        None, description="The sheet of a workbook, or the matrix of an npz or MATLAB file."
    )
    labels_sheet: OptionalString = Field(
        None, description="The sheet of a workbook sent as `labels`."
    )
    labels_id_column: OptionalString = Field(
        None, description="The column of sample ids in `labels`; `none` joins by position."
    )
    delimiter: Annotated[
        Literal["comma", "tab", "semicolon", "pipe", "space"] | None, _EMPTY_TO_NONE
    ] = Field(None, description="The cell delimiter of a text file.")
    decimal: Annotated[DecimalMark | None, _EMPTY_TO_NONE] = Field(
        None, description="The decimal mark. The other mark is accepted as a thousands separator."
    )
    encoding: OptionalString = Field(
        None, description="The codec of text that is not Unicode or Windows-1252, such as `gbk`."
    )

    @property
    def annotation_names(self) -> list[str]:
        """The columns that `group`, `batch` and `covariates` name."""
        batch = None if self.batch == "none" else self.batch
        return [name for name in (self.group, batch, *self.covariates) if name]


REPEATABLE_READ_OPTIONS = frozenset(
    name for name, field in ReadOptions.model_fields.items() if field.default == []
)
