"""A division of the samples into levels, and its relation to the classes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from app.core.data.types import IndexArray
from app.core.numeric.levels import run_chi_square_test

NamedRole: TypeAlias = Literal["subject", "batch", "biological"]

_MAX_ASSOCIATION_P_VALUE = 0.01


@dataclass(frozen=True, eq=False)
class Partition:
    """A candidate for the subjects or the batches."""

    name: str
    source: Literal["column", "ids", "order"]
    # One key per sample. "" is a missing value.
    keys: list[str]
    # What the name of the column, or a word in the keys, says that the levels are.
    named_role: NamedRole | None = None
    # If the keys are prefixes of the ids, the number of distinct remainders.
    suffix_count: int | None = None

    @cached_property
    def codes(self) -> IndexArray:
        """The level of each sample. The missing values form one level."""
        return encode_keys(self.keys)


def encode_keys(keys: Sequence[Hashable]) -> IndexArray:
    """Number the distinct `keys` in order of first occurrence."""
    codes = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    return np.fromiter(map(codes.__getitem__, keys), np.intp, len(keys))


def combine_codes(first: IndexArray, second: IndexArray) -> IndexArray:
    """Return one code for each distinct pair of codes."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def is_nested(inner: IndexArray, outer: IndexArray) -> bool:
    """Return whether each level of `inner` lies within one level of `outer`."""
    return bool(combine_codes(inner, outer).max() + 1 == len(np.unique(inner)))


def measure_association(table: IndexArray) -> float:
    """Return the squared Cramér's V of a cross-table, or 0 if it is not significant."""
    chi_square, degrees_of_freedom, p_value = run_chi_square_test(table)
    if p_value > _MAX_ASSOCIATION_P_VALUE:
        return 0.0
    return float((chi_square - degrees_of_freedom) / (table.sum() * (min(table.shape) - 1)))
