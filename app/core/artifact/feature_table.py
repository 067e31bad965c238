"""A model's ranked features, stored as arrays and read in pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float64Array, Int32Array
from app.core.data.validation import validate_array, validate_array_layout
from widefold.schemas.features import MAX_SUBSTITUTES, Feature, FeatureSummary

NO_INDEX = -1


@dataclass(frozen=True)
class FeatureCoefficients:
    """The coefficients of a linear model. Those of other table rows are 0."""

    rows: Annotated[Int32Array, StoredAs("rows")]
    values: Annotated[Float64Array, StoredAs("values")]  # rows x classes


@dataclass(frozen=True)
class FeatureTable:
    """The columns are in rank order, and a reference to a feature is an index into that order."""

    summary: Annotated[FeatureSummary, StoredAs("summary")]
    names: Annotated[list[str], StoredAs("names")]
    classes: Annotated[list[str], StoredAs("classes")]
    levels: Annotated[dict[int, str], StoredAs("levels")]
    numbers: Annotated[dict[str, Float64Array], StoredAs("numbers")]  # by field of `Feature`
    high_in: Annotated[Int32Array, StoredAs("high_in")]
    in_panel: Annotated[NDArray[np.bool_], StoredAs("in_panel")]
    strong: Annotated[NDArray[np.bool_] | None, StoredAs("strong")] = None
    subset: Annotated[Int32Array | None, StoredAs("subset")] = None  # 0 for none
    represented_by: Annotated[Int32Array | None, StoredAs("represented_by")] = None
    # Each row has a marker and one of its substitutes
    substitute_pairs: Annotated[Int32Array | None, StoredAs("substitute_pairs")] = None
    by_detection: Annotated[NDArray[np.bool_] | None, StoredAs("by_detection")] = None
    coefficients: Annotated[FeatureCoefficients | None, StoredAs("coefficients")] = None

    @property
    def total(self) -> int:
        return len(self.names)

    def find_rows(
        self, high_in: str | None = None, in_panel: bool | None = None
    ) -> NDArray[np.intp]:
        """Return the ascending indices of the features that have the given field values."""
        is_selected = np.ones(self.total, np.bool_)
        if high_in is not None:
            class_index = (
                self.classes.index(high_in) if high_in in self.classes else len(self.classes)
            )
            is_selected &= self.high_in == class_index
        if in_panel is not None:
            is_selected &= self.in_panel == in_panel
        return np.flatnonzero(is_selected)

    def page(
        self, limit: int, offset: int = 0, high_in: str | None = None, in_panel: bool | None = None
    ) -> list[Feature]:
        """Return `limit` features from `offset`, among those that `find_rows` selects."""
        rows = self.rows(self.find_rows(high_in, in_panel)[offset : offset + limit])
        return [Feature(**dict(zip(Feature.model_fields, row, strict=True))) for row in rows]

    def rows(self, indices: NDArray[np.intp]) -> Iterator[tuple[Any, ...]]:
        """Yield one tuple per index, with the values in the field order of `Feature`."""
        index_list = indices.tolist()
        columns: dict[str, list[Any]] = {
            "name": _look_up_names(self.names, indices),
            "rank": (indices + 1).tolist(),
            "high_in": _look_up_names(self.classes, self.high_in[indices]),
            "level": list(map(self.levels.get, index_list)),
            "in_panel": self.in_panel[indices].tolist(),
            "substitutes": [self._substitutes.get(index, []) for index in index_list],
            "by_detection": [False] * len(index_list),
        }
        columns |= {name: column[indices].tolist() for name, column in self.numbers.items()}
        if self.strong is not None:
            columns["stratum"] = np.where(self.strong[indices], "strong", "weak").tolist()
        if self.subset is not None:
            columns["subset"] = [number or None for number in self.subset[indices].tolist()]
        if self.represented_by is not None:
            columns["represented_by"] = _look_up_names(self.names, self.represented_by[indices])
        if self.by_detection is not None:
            columns["by_detection"] = self.by_detection[indices].tolist()
        if self.coefficients is not None:
            columns["coefficients"] = self._look_up_coefficients(self.coefficients, index_list)
        null_column = [None] * len(index_list)
        return zip(*(columns.get(name, null_column) for name in Feature.model_fields), strict=True)

    def validate(self) -> None:
        """Raise ValueError unless every page can be read."""
        shape, histogram = (self.total,), self.summary.histogram
        if not self.names:
            raise ValueError("'features.names' is empty.")
        if len(histogram.edges) != len(histogram.counts) + 1:
            raise ValueError("The feature histogram must have one more edge than counts.")
        float_fields = {
            name for name, field in Feature.model_fields.items() if field.annotation is float
        }
        if self.numbers.keys() - {"su"} != float_fields:
            raise ValueError("'features.numbers' has a missing or unknown column.")
        for name, column in self.numbers.items():
            validate_array(f"features.numbers.{name}", column, np.float64, shape)
        last_class = len(self.classes) - 1
        validate_array("features.high_in", self.high_in, np.int32, shape, NO_INDEX, last_class)
        validate_array_layout("features.in_panel", self.in_panel, np.bool_, shape)
        self._validate_optional_columns()

    def _validate_optional_columns(self) -> None:
        shape, last_feature = (self.total,), self.total - 1
        for name, flags in (("strong", self.strong), ("by_detection", self.by_detection)):
            if flags is not None:
                validate_array_layout(f"features.{name}", flags, np.bool_, shape)
        if self.subset is not None:
            validate_array_layout("features.subset", self.subset, np.int32, shape)
        if (representatives := self.represented_by) is not None:
            validate_array(
                "features.represented_by", representatives, np.int32, shape, NO_INDEX, last_feature
            )
        if (pairs := self.substitute_pairs) is not None:
            validate_array("features.substitute_pairs", pairs, np.int32, (None, 2), 0, last_feature)
        if self.coefficients is not None:
            rows, values = self.coefficients.rows, self.coefficients.values
            [count] = validate_array(
                "features.coefficients.rows", rows, np.int32, (None,), 0, last_feature
            )
            validate_array(
                "features.coefficients.values", values, np.float64, (count, len(self.classes))
            )

    def _look_up_coefficients(
        self, coefficients: FeatureCoefficients, indices: list[int]
    ) -> list[dict[str, float]]:
        values_by_row = dict(zip(coefficients.rows.tolist(), coefficients.values, strict=True))
        zeros = np.zeros(len(self.classes))
        return [
            dict(zip(self.classes, values_by_row.get(index, zeros).tolist(), strict=True))
            for index in indices
        ]

    @cached_property
    def _substitutes(self) -> dict[int, list[str]]:
        pairs: list[list[int]] = []
        if self.substitute_pairs is not None:
            pairs = self.substitute_pairs.tolist()
        elif self.represented_by is not None:  # statistics version 1
            pairs = [[marker, row] for row, marker in enumerate(self.represented_by.tolist())]
        substitutes: dict[int, list[str]] = {}
        for marker, row in pairs:
            names = substitutes.setdefault(marker, [])
            if len(names) < MAX_SUBSTITUTES:
                names.append(self.names[row])
        return substitutes


def _look_up_names(names: list[str], indices: NDArray[np.integer]) -> list[str | None]:
    return [None if index == NO_INDEX else names[index] for index in indices.tolist()]
