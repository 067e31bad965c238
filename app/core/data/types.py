"""The array and sample types that readers, storage, training and prediction share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from app.core.data.name_matching import FeatureNameMatcher
from app.core.data.stored_keys import StoredAs
from widefold.schemas.datasets import AnnotationRole

Float32Array: TypeAlias = NDArray[np.float32]
Float64Array: TypeAlias = NDArray[np.float64]
Int32Array: TypeAlias = NDArray[np.int32]
IndexArray: TypeAlias = NDArray[np.intp]
SparseMatrix: TypeAlias = sparse.csr_array[np.float32, tuple[int, int]]
# One row per sample. NaN is a missing value.
Matrix: TypeAlias = Float32Array | SparseMatrix

# The value of a feature that a sample's assay does not measure. It is a NaN with a payload, because
# an ordinary NaN may mean "below the detection limit", which is evidence about the class.
ABSENT_BITS = np.uint32(0x7FC0_0001)
ABSENT = ABSENT_BITS.view(np.float32)


def find_absent_cells(values: Float32Array) -> NDArray[np.bool_]:
    return np.asarray(values.view(np.uint32) == ABSENT_BITS)


def to_dense(matrix: Matrix) -> Float32Array:
    """Return `matrix` as an ndarray, without copying one that is already dense."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


@dataclass(frozen=True)
class Columns:
    """Unique feature names. A nominal column's values are indices into its `levels`."""

    names: Annotated[list[str], StoredAs("names")]
    levels: Annotated[dict[int, list[str]], StoredAs("levels")] = field(default_factory=dict)

    @cached_property
    def name_to_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def name_matcher(self) -> FeatureNameMatcher:
        return FeatureNameMatcher(self.name_to_index)

    def select(self, indices: IndexArray) -> "Columns":
        columns = indices.tolist()
        levels = {
            index: self.levels[column]
            for index, column in enumerate(columns)
            if column in self.levels
        }
        return Columns([self.names[column] for column in columns], levels)


@dataclass(frozen=True)
class Annotation:
    """A property of the samples that is not a feature, such as the site or the age."""

    name: str
    role: AnnotationRole
    values: list[str]  # one per sample; "" is a missing value
    is_numeric: bool = False  # if so, `float` parses every value that is not missing


@dataclass(frozen=True)
class Samples:
    """A matrix with its column names and sample ids. A group is never split across folds."""

    values: Matrix
    columns: Columns
    ids: list[str]
    labels: list[str] | None = None
    groups: list[str] | None = None
    annotations: Sequence[Annotation] = ()  # at most one has the role "batch"

    @property
    def batch(self) -> Annotation | None:
        return next((item for item in self.annotations if item.role == "batch"), None)

    @property
    def covariates(self) -> list[Annotation]:
        return [item for item in self.annotations if item.role == "covariate"]
