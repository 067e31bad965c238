"""The distance of a sample from its nearest class, in the most informative prepared columns."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.core.checks.class_moments import compute_class_moments, compute_principal_axes
from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.data.validation import validate_array
from app.core.estimators.blend.kernel_ridge import MAX_MAGNITUDE
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.mahalanobis import compute_nearest_distances
from app.core.numeric.univariate import compute_f_ratios

MAX_COLUMNS = 512
_MAX_FACTORS = 10
# Prepared columns have a variance near 1. This limits the weight of one that is constant by chance.
_VARIANCE_FLOOR = 0.1


@dataclass(frozen=True)
class ClassDistance:
    """The arguments of `compute_nearest_distances`, and the prepared columns that they describe."""

    columns: Annotated[Int32Array, StoredAs("columns")]
    scales: Annotated[Float32Array, StoredAs("scales")]
    factors: Annotated[Float32Array, StoredAs("factors")]  # factors x columns
    centroids: Annotated[Float32Array, StoredAs("centroids")]  # classes x columns

    @classmethod
    def fit(cls, prepared: Matrix, labels: Int32Array) -> Self:
        """Fit a within-class covariance that is diagonal plus low-rank."""
        classes, label_indices = np.unique(labels, return_inverse=True)
        labels = label_indices.astype(np.int32)
        columns = select_informative_columns(prepared, labels, MAX_COLUMNS)
        moments = compute_class_moments(take_dense_columns(prepared, columns), labels, len(classes))
        scales = 1 / np.sqrt(moments.variances + _VARIANCE_FLOOR)
        factor_count = min(_MAX_FACTORS, len(labels) // 4)
        axes, variances = compute_principal_axes(moments.residuals * scales, factor_count)
        factors = axes * np.sqrt(1 - 1 / np.sqrt(variances.clip(1)))[:, None]
        centroids = moments.means * scales
        centroids -= centroids @ factors.T @ factors
        arrays = (np.ascontiguousarray(array, np.float32) for array in (scales, factors, centroids))
        return cls(columns, *arrays)

    def compute_distances(self, prepared: Matrix) -> Float64Array:
        cells = take_dense_columns(prepared, self.columns)
        return compute_nearest_distances(cells, self.scales, self.factors, self.centroids)

    def validate(self, n_features: int) -> None:
        """Raise ValueError unless the arrays are safe to use on `n_features` prepared columns."""
        [count] = validate_array(
            "distance.columns", self.columns, np.int32, (None,), 0, n_features - 1
        )
        bounds = (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        validate_array("distance.scales", self.scales, np.float32, (count,), *bounds)
        validate_array("distance.factors", self.factors, np.float32, (None, count), -1.01, 1.01)
        validate_array("distance.centroids", self.centroids, np.float32, (None, count), *bounds)


def select_informative_columns(prepared: Matrix, labels: Int32Array, count: int) -> Int32Array:
    """Return, ascending, the `count` columns with the largest F ratios."""
    if prepared.shape[1] <= count or not labels.any():
        return np.arange(min(count, prepared.shape[1]), dtype=np.int32)
    top_columns = np.argsort(-compute_f_ratios(prepared, labels), kind="stable")[:count]
    return np.sort(top_columns).astype(np.int32)
