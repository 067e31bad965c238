"""Datasets, and the report of how their files were parsed."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from widefold.schemas.base import Notice

DataFormat: TypeAlias = Literal[
    "delimited", "spreadsheet", "parquet", "arff", "libsvm", "gct", "geo", "numpy", "matlab"
]
Orientation: TypeAlias = Literal["rows", "columns"]
ExclusionReason: TypeAlias = Literal[
    "ignored",
    "row_number",
    "identifier",
    "group",
    "batch",
    "covariate",
    "restates_label",
    "annotation",
    "total",
]
AnnotationRole: TypeAlias = Literal["subject", "batch", "covariate", "unused"]
GroupingSource: TypeAlias = Literal["column", "pattern", "ids", "order", "duplicates"]
MAX_LISTED_NAMES = 50


class ExcludedColumns(BaseModel):
    """Columns that were excluded from the features for the same reason."""

    reason: ExclusionReason = Field(description="Machine-readable reason for the exclusion.")
    explanation: str = Field(description="Human-readable reason for the exclusion.")
    count: int = Field(description="Number of columns excluded for this reason.")
    names: list[str] = Field(description=f"The first {MAX_LISTED_NAMES} column names.")


class Grouping(BaseModel):
    """Groups of samples that are always assigned to the same fold."""

    by: list[GroupingSource] = Field(description="Sources from which the groups were derived.")
    explanation: str = Field(description="Human-readable description of `by`.")
    n_groups: int = Field(description="Number of groups; an ungrouped sample counts as one.")
    largest: int = Field(description="Number of samples in the largest group.")


class AnnotationSummary(BaseModel):
    """A property of the samples that is stored with the dataset and is not a feature."""

    name: str = Field(description="The column, or a description of a part of the sample ids.")
    role: AnnotationRole = Field(description="How training uses the annotation.")
    is_numeric: bool = Field(description="Whether the values are numbers instead of categories.")
    n_levels: int = Field(description="Number of distinct values, without the missing value.")
    n_missing: int = Field(description="Number of samples without a value.")
    evidence: str | None = Field(
        None, description="Why the role was detected; null if it was set or is `unused`."
    )
    levels: dict[str, dict[str, int]] | None = Field(
        None,
        description=f"For the batch, the samples per class in its {MAX_LISTED_NAMES} largest "
        "levels. The empty string is the level of the missing values.",
    )


class DataPreview(BaseModel):
    """The first samples and features, after parsing."""

    columns: list[str] = Field(description="Feature names.")
    ids: list[str] = Field(description="Sample ids.")
    labels: list[str] | None = Field(description="Class label of each sample.")
    rows: list[list[float | str | None]] = Field(
        description="Feature values of each sample; null is a missing value."
    )


class ReadingReport(BaseModel):
    """How a file was parsed."""

    format: DataFormat = Field(description="File format, detected from the content.")
    orientation: Orientation = Field("rows", description="Whether samples are rows or columns.")
    sheet: str | None = Field(None, description="The sheet or matrix that was parsed.")
    other_sheets: list[str] = Field([], description="Sheets or matrices that were not parsed.")
    encoding: str | None = Field(None, description="Character encoding of a text file.")
    delimiter: str | None = Field(None, description="Field delimiter of a text file.")
    decimal: str | None = Field(None, description="Decimal separator of a text file.")
    header: int | None = Field(None, description="Line number of the column names.")
    names_column: str | None = Field(
        None, description="The column of feature names, if samples are columns."
    )
    label: str | None = Field(None, description="The column of class labels.")
    label_candidates: list[str] = Field([], description="Other possible label columns.")
    labels_joined_by: Literal["id", "position"] | None = Field(
        None, description="How the labels of a sample sheet were joined to the samples."
    )
    id_column: str | None = Field(None, description="The column of sample ids.")
    grouping: Grouping | None = Field(None, description="Null if no samples are grouped.")
    batch: str | None = Field(None, description="The name of the annotation that is the batch.")
    annotations: list[AnnotationSummary] = Field([], description="Sample annotations and roles.")
    left_out: list[ExcludedColumns] = Field([], description="Excluded columns, by reason.")
    n_unlabelled: int = Field(0, description="Number of samples excluded for a missing label.")
    unlabelled: list[str] = Field(
        [], description=f"The first {MAX_LISTED_NAMES} ids of samples with a missing label."
    )
    n_nominal: int = Field(0, description="Number of nominal (categorical) features.")
    n_missing: int = Field(0, description="Number of missing values.")
    preview: DataPreview | None = Field(None, description="The first samples and features.")


class Dataset(BaseModel):
    id: str | None = Field(description="Null after a dry run, which stores nothing.")
    name: str
    created_at: datetime
    n_samples: int
    n_features: int
    label: str | None = Field(description="The column or row of class labels.")
    classes: dict[str, int] = Field(description="Number of samples in each class.")
    reading: ReadingReport
    warnings: list[Notice]
