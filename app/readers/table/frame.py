"""A grid with column names and row annotations: the output of every format reader."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from app.core.data.types import Float32Array
from app.readers.table.grid import BoolArray, Grid, has_fractions

# Numeric ids, labels and annotations are searched for in this many first and last columns.
EDGE_COLUMN_COUNT = 40
_MAX_TEXT_CANDIDATES = 200
_MAX_PROBE_ROWS = 1000
_LABEL_NAMES = {"label", "Label", "class", "Class", "target", "Target"}


@dataclass(frozen=True)
class Frame:
    grid: Grid
    names: list[str]
    # Whether `names` come from the file. Otherwise they are generated.
    has_names: bool = True
    # Whether the rows are known to be the samples.
    is_oriented: bool = False
    # The levels that the file declares, by column. Cells of these columns are level indices.
    levels: dict[int, list[str]] = field(default_factory=dict)
    # Metadata outside the grid, with one value per row. Annotations are never features.
    annotations: dict[str, list[str]] = field(default_factory=dict)
    # The annotations or columns that the format defines as the ids, labels and groups.
    id_name: str | None = None
    label_name: str | None = None
    group_name: str | None = None

    @classmethod
    def from_annotations(
        cls, annotations: dict[str, list[str]], label_name: str | None = None
    ) -> "Frame":
        """Build a frame without grid columns, for a sample sheet that is not a table."""
        row_count = len(next(iter(annotations.values())))
        grid = Grid.from_matrix(np.empty((row_count, 0), np.float32))
        return cls(grid, [], is_oriented=True, annotations=annotations, label_name=label_name)

    @property
    def row_count(self) -> int:
        return self.grid.shape[0]

    def get_column_text(self, column: int) -> list[str]:
        levels = self.levels.get(column)
        if levels is None:
            return self.grid.get_column_text(column)
        # A missing value gets code -1, which selects the empty string.
        codes = np.nan_to_num(self.grid.get_column(column), nan=-1).astype(int)
        strings = [*levels, ""]
        return [strings[code] for code in codes.tolist()]

    def take_rows(self, rows: Sequence[int]) -> "Frame":
        annotations = {
            name: [values[row] for row in rows] for name, values in self.annotations.items()
        }
        return replace(self, grid=self.grid.take(np.array(rows, np.intp)), annotations=annotations)

    @cached_property
    def is_text_column(self) -> BoolArray:
        is_text = self.grid.counts_by_column.is_text
        is_text[list(self.levels)] = True
        return is_text

    @cached_property
    def metadata_candidates(self) -> list[int]:
        """The columns that may be ids, labels or annotations instead of features."""
        columns = range(len(self.names))
        candidates = {*columns[:EDGE_COLUMN_COUNT], *columns[-EDGE_COLUMN_COUNT:]}
        with np.errstate(invalid="ignore", over="ignore"):
            increments = np.diff(self.grid.get_block(slice(8)), axis=0)
        counter_columns = np.flatnonzero((increments == 1).all(axis=0))
        candidates.update(counter_columns[:EDGE_COLUMN_COUNT].tolist())
        candidates.update(np.flatnonzero(self.is_text_column)[:_MAX_TEXT_CANDIDATES].tolist())
        if self.has_names:
            candidates.update(map(self.names.index, _LABEL_NAMES.intersection(self.names)))
        return sorted(candidates)

    @cached_property
    def candidate_probes(self) -> dict[int, Float32Array]:
        """The first `_MAX_PROBE_ROWS` cells of each metadata candidate."""
        cells = self.grid.get_block(slice(_MAX_PROBE_ROWS), self.metadata_candidates)
        return dict(zip(self.metadata_candidates, cells.T, strict=True))

    @cached_property
    def fractional_candidates(self) -> set[int]:
        """The numeric metadata candidates with non-integer values, which ids and codes lack."""
        return {
            column
            for column, cells in self.candidate_probes.items()
            if has_fractions(cells) and not self.is_text_column[column]
        }
