"""Models of the ranks within a sample, which another platform changes less than its values."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy import linalg, special

from app.core.checks.class_moments import compute_class_moments, compute_principal_axes
from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.data.validation import validate_array
from app.core.estimators.blend.kernel_ridge import MAX_MAGNITUDE

_MAX_PATTERNS = 8
_NULL_QUANTILE = 0.999
_MAX_DISCRIMINANT_COLUMNS = 500
# The variance of a site's offsets that the discriminant allows for, in within-class variances
_SITE_VARIANCE = 5
_NUISANCE_WEIGHT = 10
_TYPICAL_LOGIT = 4  # of a class mean, against the other classes


@dataclass(frozen=True)
class RankPatterns:
    """The mean ranks of the training rows and their main axes of variation, made orthonormal.

    A sample of the same assay lies partly in their span, even if it was centered per feature. A
    sample whose values are under the wrong names does not.
    """

    basis: Annotated[Float32Array, StoredAs("basis")]  # patterns x columns

    @classmethod
    def fit(cls, ranks: Float32Array) -> Self:
        profile = ranks.mean(axis=0, dtype=np.float64)
        count = min(_MAX_PATTERNS, len(ranks) // 4, ranks.shape[1] // 25)
        axes, _ = compute_principal_axes(ranks - profile, count)
        return cls.from_vectors(np.vstack([profile, axes]))

    @classmethod
    def from_vectors(cls, vectors: Float64Array) -> Self:
        if vectors.shape[1] < 2:
            return cls(np.empty((0, vectors.shape[1]), np.float32))
        centered = vectors - vectors.mean(axis=1, keepdims=True)
        return cls(np.ascontiguousarray(linalg.orth(centered.T).T, np.float32))

    def compute_significances(self, ranks: Float32Array) -> Float64Array:
        """Return the fraction of each row's variance that the patterns explain, relative to chance.

        One in 1,000 shuffled rows exceeds 1. Absent cells are NaN, and are omitted.
        """
        pattern_count, n_columns = self.basis.shape
        deviations = np.nan_to_num(ranks - 0.5).astype(np.float64)  # a row's mean rank is 0.5
        counts = np.maximum((~np.isnan(ranks)).sum(axis=1), pattern_count + 2)
        explained = np.square(deviations @ self.basis.T).sum(axis=1) * n_columns / counts
        null_limits = special.betaincinv(
            max(pattern_count, 1) / 2, (counts - pattern_count - 1) / 2, _NULL_QUANTILE
        )
        return np.asarray(explained / np.square(deviations).sum(axis=1).clip(1e-12) / null_limits)

    def validate(self, n_columns: int) -> None:
        validate_array("patterns.basis", self.basis, np.float32, (None, n_columns), -1.01, 1.01)


@dataclass(frozen=True)
class RankDiscriminant:
    """A linear discriminant of ranks that tolerates an unknown offset in every feature.

    It prefers large differences between the classes to small, precise ones, and has equal priors.
    """

    class_means: Annotated[Float32Array, StoredAs("class_means")]  # classes x columns
    coefficients: Annotated[Float32Array, StoredAs("coefficients")]  # classes x columns

    @classmethod
    def fit(cls, ranks: Float32Array, labels: Int32Array, n_classes: int) -> Self:
        means, residuals, variances = compute_class_moments(ranks, labels, n_classes)
        profile = means.mean(axis=0)
        between = np.bincount(labels, minlength=n_classes) @ (means - ranks.mean(axis=0)) ** 2
        scores = np.sqrt(between / (variances + variances.mean() + 1e-9))
        order = np.argsort(-scores, kind="stable")[: _MAX_DISCRIMINANT_COLUMNS + 1]
        columns = order[:-1]
        weights = scores[columns] - scores[order[-1]] + 1e-9
        noise_variance = _SITE_VARIANCE * np.average(variances[columns], weights=weights) + 1e-6
        scales = np.sqrt(weights / weights.mean() / noise_variance)
        # On another platform, ranks shift together and follow the mean profile less closely.
        nuisance = _NUISANCE_WEIGHT * np.vstack([np.ones(len(columns)), profile[columns] - 0.5])
        factors = np.vstack([residuals[:, columns] / np.sqrt(len(labels)), nuisance]) * scales
        differences = (means - profile)[:, columns] * scales
        gram = factors @ factors.T + np.eye(len(factors))
        directions = differences - np.linalg.solve(gram, factors @ differences.T).T @ factors
        typical_logit = (directions * differences).sum() / (n_classes - 1)
        coefficients = np.zeros(means.shape, np.float32)
        coefficients[:, columns] = directions * scales * _TYPICAL_LOGIT / max(typical_logit, 1e-6)
        return cls(np.ascontiguousarray(means, np.float32), coefficients)

    def compute_logits(self, ranks: Float32Array) -> Float64Array:
        """Return scores of shape (n_rows, n_classes). Absent cells are NaN, and are omitted."""
        profile = self.class_means.mean(axis=0, dtype=np.float64)
        offsets = self.coefficients * (self.class_means - profile) / 2
        deviations = np.nan_to_num(ranks - profile)
        return np.asarray(deviations @ self.coefficients.T - ~np.isnan(ranks) @ offsets.T)

    def validate(self, n_columns: int, n_classes: int) -> None:
        shape, bounds = (n_classes, n_columns), (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        validate_array("discriminant.class_means", self.class_means, np.float32, shape, *bounds)
        validate_array("discriminant.coefficients", self.coefficients, np.float32, shape, *bounds)
