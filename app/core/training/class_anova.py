"""The analysis of variance of the class, with replicates, paired subjects and batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from app.core.artifact.feature_table import NO_INDEX
from app.core.data.types import Float64Array, IndexArray
from app.core.training.labeled_rows import LabeledRows
from app.core.training.least_squares import (
    Design,
    LinearFit,
    LinearModel,
    ObservedColumns,
    Responses,
    build_indicators,
    sum_rows,
)
from widefold.schemas.features import MAX_EFFECT

MIN_UNITS_PER_CLASS = 3
_RELATIVE_ROUNDING_ERROR = 1e-10  # of a sum of squares
# As a lower bound, it keeps the F ratio of a perfectly separating column finite.
_MIN_RESIDUAL_FRACTION = 1e-5


class WeightedPValues(NamedTuple):
    p_values: Float64Array
    weights: Float64Array  # 0 where the test is undefined


class AnovaResult(NamedTuple):
    top_labels: IndexArray  # the class with the largest adjusted mean, or NO_INDEX
    effect_sizes: Float64Array  # Cohen's d of that class against the others
    p_values: Float64Array


class _NestedModels(NamedTuple):
    with_classes: LinearModel
    without_classes: LinearModel


class _Stratum(NamedTuple):
    unit_indices: IndexArray
    models: _NestedModels

    def test_columns(self, units: ObservedColumns, is_binary: bool) -> WeightedPValues:
        columns = units.select_rows(self.unit_indices)
        full, reduced = (model.fit(columns) for model in self.models)
        return _test_nested_fits(full, reduced, columns, is_binary)


class ClassAnova:
    """Tests the class after the batch. A unit is the mean of a subject's rows in one class.

    If some subjects have units in several classes, two tests are combined: one of the differences
    within subjects, and one between subjects, which takes one unit of each. The second is
    redundant if every subject has every class.
    """

    def __init__(self, data: LabeledRows) -> None:
        self._labels, labels = np.unique(data.labels, return_inverse=True)
        n_classes = len(self._labels)
        self._row_units = self._row_batches = batches = None
        if data.batches is not None:
            self._row_batches = batches = build_indicators(np.unique_inverse(data.batches)[1])
        subjects = np.arange(data.n_rows)
        if data.groups is not None:
            unit_keys, row_units = np.unique_inverse(
                np.unique_inverse(data.groups)[1] * n_classes + labels
            )
            subjects, labels = np.divmod(unit_keys, n_classes)
            self._row_units = build_indicators(row_units)
            if batches is not None:  # a unit's covariates are its fractions of each batch
                fractions, _ = _average_cells(self._row_units, batches, np.ones((data.n_rows, 1)))
                batches = sparse.csr_array(fractions)
        self._unit_models = _build_one_way_models(labels, batches)
        self._strata = _build_paired_strata(subjects, labels, batches)
        models = [self._unit_models, *(stratum.models for stratum in self._strata)]
        # These bound the size of a fit's temporary arrays.
        self.parameter_count = max(pair.with_classes.parameter_count for pair in models)
        self.slope_count = max(pair.with_classes.slope_count for pair in models)

    def test_columns(
        self, values: Responses, is_observed: Float64Array, is_binary: bool = False
    ) -> AnovaResult:
        """Test the columns of `values`, which are 0 where `is_observed` is 0.

        `is_observed` may have one column for all. If `is_binary`, a score test replaces the F test.
        """
        units = self._average_replicates(values, is_observed)
        reduced = self._unit_models.without_classes.fit(units)
        full = self._unit_models.with_classes.fit(units, reduced.slopes)
        tests = [_test_nested_fits(full, reduced, units, is_binary)]
        has_effect = tests[0].weights > 0
        if self._strata:
            tests = [stratum.test_columns(units, is_binary) for stratum in self._strata]
        top_classes, effect_sizes = _compute_effect_sizes(full)
        return AnovaResult(
            top_labels=np.where(has_effect, self._labels[top_classes], NO_INDEX),
            effect_sizes=np.where(has_effect, effect_sizes, 0),
            p_values=combine_p_values(tests),
        )

    def _average_replicates(self, values: Responses, is_observed: Float64Array) -> ObservedColumns:
        if self._row_units is None:
            return ObservedColumns(values, is_observed)
        if self._row_batches is not None and not is_observed.all():
            # A missing replicate changes the mix of batches in its unit, so remove their means.
            batch_means, _ = _average_cells(self._row_batches, values, is_observed)
            values = np.asarray(values - self._row_batches @ batch_means) * is_observed
        means, counts = _average_cells(self._row_units, values, is_observed)
        return ObservedColumns(means, np.sign(counts))


def combine_p_values(tests: Sequence[WeightedPValues]) -> Float64Array:
    """Return the smallest p-value of `tests`, with a weighted Sidak correction."""
    total_weights = np.sum([weights for _, weights in tests], axis=0)
    combined = np.ones(len(total_weights))
    for p_values, weights in tests:
        is_defined = (weights > 0) & (p_values < 1)
        exponents = total_weights[is_defined] / weights[is_defined]
        corrected = -np.expm1(exponents * np.log1p(-p_values[is_defined]))
        combined[is_defined] = np.minimum(combined[is_defined], corrected)
    return combined


def _build_one_way_models(levels: IndexArray, batches: Design | None) -> _NestedModels:
    return _NestedModels(LinearModel(levels, batches), LinearModel(np.zeros_like(levels), batches))


def _build_paired_strata(
    subjects: IndexArray, labels: IndexArray, batches: Design | None
) -> list[_Stratum]:
    """Return no stratum if every subject has one unit. `subjects` are ascending."""
    unit_counts = np.bincount(subjects)
    if unit_counts.max() == 1:
        return []
    classes = build_indicators(labels)
    covariates = classes if batches is None else sparse.hstack([classes, batches], "csr")
    within_models = _NestedModels(LinearModel(subjects, covariates), LinearModel(subjects, batches))
    within = _Stratum(np.arange(len(labels)), within_models)
    if unit_counts.min() == classes.shape[1]:
        return [within]
    # Subject means would have unequal variances. Successive subjects give different classes.
    units = unit_counts.cumsum() - 1 - np.arange(len(unit_counts)) % unit_counts
    between_models = _build_one_way_models(
        labels[units], None if batches is None else batches[units]
    )
    return [within, _Stratum(units, between_models)]


def _average_cells(
    indicators: Design, values: Responses, is_observed: Float64Array
) -> tuple[Responses, Float64Array]:
    """Return the mean and the count of the observed cells of each level of `indicators`."""
    counts = sum_rows(indicators, is_observed)
    means = (indicators.T @ values) * (1 / counts.clip(1))
    return means if isinstance(means, np.ndarray) else sparse.csr_array(means), counts


def _test_nested_fits(
    full: LinearFit, reduced: LinearFit, columns: ObservedColumns, is_binary: bool
) -> WeightedPValues:
    """Return the p-values, weighted by the residual degrees of freedom."""
    class_df = reduced.residual_df - full.residual_df
    has_variance = reduced.residual_squares > _RELATIVE_ROUNDING_ERROR * columns.squares
    is_defined = has_variance & (class_df > 0) & (full.residual_df > 0)
    total_squares = np.where(is_defined, reduced.residual_squares, 1)
    residual_fractions = (full.residual_squares / total_squares).clip(_MIN_RESIDUAL_FRACTION, 1)
    if is_binary:
        p_values = special.chdtrc(class_df, (1 - residual_fractions) * reduced.residual_df)
    else:
        p_values = special.betainc(full.residual_df / 2, class_df / 2, residual_fractions)
    return WeightedPValues(np.where(is_defined, p_values, 1), is_defined * full.residual_df)


def _compute_effect_sizes(fit: LinearFit) -> tuple[IndexArray, Float64Array]:
    """Return the top class of each column, and its Cohen's d. The levels of `fit` are classes."""
    counts = fit.level_counts
    is_frequent = counts >= MIN_UNITS_PER_CLASS
    is_candidate = np.where(is_frequent.sum(axis=0) >= 2, is_frequent, counts > 0)
    top_classes = np.where(is_candidate, fit.intercepts, -np.inf).argmax(axis=0)
    columns = np.arange(len(top_classes))
    counts = np.broadcast_to(counts * is_candidate, fit.intercepts.shape)
    rest_counts = counts.sum(axis=0) - counts[top_classes, columns]
    gaps = fit.intercepts[top_classes, columns] - fit.intercepts
    differences = np.einsum("lj,lj->j", counts, gaps) / rest_counts.clip(1)
    pooled_stds = np.sqrt(fit.residual_squares.clip(1e-30) / fit.residual_df.clip(1))
    return top_classes, np.minimum(differences / pooled_stds, MAX_EFFECT)
