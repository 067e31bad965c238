"""Detection of columns that describe the samples, beside a wide block of measurements."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from app.core.data.types import Float32Array, IndexArray
from app.readers.metadata import annotation_names
from app.readers.table.column_names import matches_pattern
from app.readers.table.frame import EDGE_COLUMN_COUNT, Frame
from app.readers.table.grid import has_fractions, select_evenly_spaced

# The numeric columns that a table needs before its text columns, or any others, are set aside.
_MIN_BLOCK_FOR_TEXT = 30
_MIN_BLOCK_FOR_NUMBERS = 50
# More columns than this at one edge, or this many with one name template, are a second block.
_MAX_EDGE_ANNOTATIONS = 30
_MIN_TEMPLATE_BLOCK = 5
_MAX_PROBE_LENGTH = 200
_MIN_CODE_SAMPLES = 20
_RARE_FRACTION = 0.02
_NAME_TRAITS = [
    re.compile(pattern) for pattern in (r"\d", "[a-z]", "[A-Z]", " ", "_", r"^[\W_]", r"[(\[]")
]
_UNIT_PATTERN = re.compile(r"[(\[][^)\]]*[/%][^)\]]*[)\]]$")


@dataclass(frozen=True)
class _Block:
    """The properties of the columns in the middle of a table."""

    trait_fractions: list[float]
    clinical_fraction: float
    is_fractional: bool
    is_integer: bool
    has_many_values: bool
    minimum: float
    maximum: float

    @classmethod
    def from_columns(cls, names: list[str], cells: Float32Array) -> "_Block":
        is_fractional = has_fractions(cells)[np.fmax.reduce(cells) > np.fmin.reduce(cells)]
        return cls(
            [
                sum(bool(trait.search(name)) for name in names) / len(names)
                for trait in _NAME_TRAITS
            ],
            sum(map(_has_clinical_name, names)) / len(names),
            is_fractional=(~is_fractional).sum() < _RARE_FRACTION * len(is_fractional),
            is_integer=not is_fractional.any(),
            has_many_values=sum(map(_is_code, cells.T)) < _RARE_FRACTION * len(names),
            minimum=float(np.fmin.reduce(cells, axis=None)),
            maximum=float(np.fmax.reduce(cells, axis=None)),
        )

    def count_differences(self, name: str, cells: Float32Array) -> int:
        """Count the independent signs that a column does not belong to the block."""
        has_foreign_name = any(
            (fraction if trait.search(name) else 1 - fraction) < _RARE_FRACTION
            for trait, fraction in zip(_NAME_TRAITS, self.trait_fractions, strict=True)
        )
        has_clinical_name = self.clinical_fraction < _RARE_FRACTION and _has_clinical_name(name)
        # Among words, "age" is a feature. Names of genes and probes often have digits.
        is_demographic = self.trait_fractions[0] > 0.2 and matches_pattern(
            name, annotation_names.DEMOGRAPHIC
        )
        is_code = self.has_many_values and _is_code(cells)
        return sum(
            (has_foreign_name, has_clinical_name, is_demographic, is_code, self._excludes(cells))
        )

    def _excludes(self, cells: Float32Array) -> bool:
        numbers = cells[np.isfinite(cells)]
        if not len(numbers) or numbers.min() == numbers.max():
            return False
        has_other_type = self.is_integer if has_fractions(numbers) else self.is_fractional
        # The probe misses the block's extremes, so its range is doubled.
        margin = (self.maximum - self.minimum) / 2
        is_outside = (numbers < self.minimum - margin) | (numbers > self.maximum + margin)
        return bool(has_other_type or is_outside.mean() > 0.5)


def find_clinical_columns(
    frame: Frame, columns: IndexArray, nominal_columns: IndexArray
) -> list[int]:
    """Return those of `columns` that are annotations. The frame's other columns are metadata."""
    if not frame.has_names or not isinstance(frame.grid.storage, np.ndarray):
        return []
    is_nominal = np.isin(columns, nominal_columns, kind="table")
    text_columns = columns[is_nominal].tolist()
    numeric_columns = columns[~is_nominal]
    clinical_columns = _find_batch_columns(frame, columns)
    if len(numeric_columns) >= max(_MIN_BLOCK_FOR_TEXT, 6 * len(text_columns)):
        clinical_columns += _drop_blocks(frame, text_columns)
    if len(numeric_columns) >= max(_MIN_BLOCK_FOR_NUMBERS, len(text_columns)):
        clinical_columns += _find_numeric_edge_columns(frame, numeric_columns)
    return sorted(set(clinical_columns))


def _find_batch_columns(frame: Frame, columns: IndexArray) -> list[int]:
    """Return the columns with a batch's name and values, in a table of any width."""
    candidates = np.array(frame.metadata_candidates)
    # Among counts, such as those of words, a column called "site" may be a feature.
    has_measurements = 2 * len(frame.fractional_candidates) > len(candidates)
    return [
        column
        for column in candidates[np.isin(candidates, columns, kind="table")].tolist()
        if frame.is_text_column[column]
        or (has_measurements and column not in frame.fractional_candidates)
        if matches_pattern(frame.names[column], annotation_names.BATCH)
    ]


def _find_numeric_edge_columns(frame: Frame, numeric_columns: IndexArray) -> list[int]:
    """Return the outer columns with two signs of not belonging to the block between them."""
    edge_length = min(EDGE_COLUMN_COUNT, len(numeric_columns) // 4)
    rows = select_evenly_spaced(frame.row_count, _MAX_PROBE_LENGTH)
    inner_columns = numeric_columns[edge_length:-edge_length]
    inner_columns = inner_columns[select_evenly_spaced(len(inner_columns), _MAX_PROBE_LENGTH)]
    block = _Block.from_columns(
        [frame.names[column] for column in inner_columns], _get_numbers(frame, rows, inner_columns)
    )
    clinical_columns = []
    # Each edge runs outward, and starts with the block's outermost column.
    for edge in (numeric_columns[edge_length::-1], numeric_columns[-edge_length - 1 :]):
        found_columns: list[int] = []
        is_separated = False
        cells = _get_numbers(frame, rows, edge)
        for index, column in enumerate(edge[1:].tolist(), 1):
            # Lying beyond a label, a text column or another annotation is one more sign.
            is_separated |= abs(column - int(edge[index - 1])) > 1 or bool(found_columns)
            if block.count_differences(frame.names[column], cells[:, index]) + is_separated >= 2:
                found_columns.append(column)
        if len(found_columns) <= _MAX_EDGE_ANNOTATIONS:
            clinical_columns += _drop_blocks(frame, found_columns)
    return clinical_columns


def _is_code(cells: Float32Array) -> bool:
    """Return whether `cells` are a few integers, each of which is frequent."""
    numbers = cells[np.isfinite(cells)]
    if len(numbers) < _MIN_CODE_SAMPLES or has_fractions(numbers):
        return False
    counts = np.unique_counts(numbers).counts
    return bool(len(counts) > 1 and counts.min() > 1 and 5 * len(counts) <= len(numbers))


def _get_numbers(frame: Frame, rows: IndexArray, columns: IndexArray) -> Float32Array:
    cells = frame.grid.get_block(rows, columns)
    return np.where(np.isfinite(cells), cells, np.float32(np.nan))


def _drop_blocks(frame: Frame, columns: list[int]) -> list[int]:
    """Remove the `columns` that form a numbered series, such as rs1 to rs20."""
    templates = [re.sub(r"\d+", "0", frame.names[column]) for column in columns]
    counts = Counter(templates)
    return [
        column
        for column, template in zip(columns, templates, strict=True)
        if counts[template] < _MIN_TEMPLATE_BLOCK
    ]


def _has_clinical_name(name: str) -> bool:
    return bool(_UNIT_PATTERN.search(name[-40:])) or matches_pattern(
        name, annotation_names.BIOLOGICAL, annotation_names.BATCH
    )
