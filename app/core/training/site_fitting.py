"""Estimates a site's scale, feature offsets and remaining errors from its reference samples."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.core.artifact.model import Model
from app.core.checks.scale import ScaleCorrection
from app.core.checks.site import Site
from app.core.data.hashing import hash_rows
from app.core.data.types import (
    Float32Array,
    Float64Array,
    Int32Array,
    Matrix,
    to_dense,
)
from app.core.estimators.blend.kernel_ridge import LinearRidge
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.splits import sample_stratified_rows
from app.core.preprocessing.preprocessor import Preprocessor
from app.core.training.check_adaptation import adapt_distance_limits, adapt_rank_models

_MAX_ROWS = 1000
_MAX_CELLS = 2**26
_MIN_ROWS = 50
_OFFSET_ITERATIONS = 3
_MIN_WITHIN_VARIANCE = 0.05
_MAX_CENTER = float(np.finfo(np.float32).max) / 2


@dataclass(frozen=True)
class ReferenceRows:
    values: Matrix  # aligned to the model's columns
    ids: list[str]
    labels: Int32Array | None
    proportions: Float64Array  # of the classes


class _Conversion(NamedTuple):
    site: Site
    rows: Matrix  # the reference rows, converted by `site`
    preprocessor: Preprocessor  # with the site's offsets
    prepared: Matrix


def fit_site(model: Model, references: ReferenceRows) -> Model:
    """Return `model` with the same predictor, and everything around it fitted to the site."""
    n_rows, n_classes = len(references.ids), len(model.classes)
    previous = model.site or Site.create_identity(len(model.columns.names), n_classes)
    row_count = int(np.clip(_MAX_CELLS // len(previous.is_measured), _MIN_ROWS, _MAX_ROWS))
    strata = np.zeros(n_rows, np.int32) if references.labels is None else references.labels
    sampled = sample_stratified_rows(strata, row_count, 0)
    site = replace(
        previous,
        correction=ScaleCorrection(),
        uniform_weight=1 / (len(sampled) + 2),
        reference_hashes=np.union1d(previous.reference_hashes, hash_rows(references.values)),
        reference_ids=list(dict.fromkeys([*previous.reference_ids, *references.ids])),
    )
    classifier = replace(model.row_classifier, site=None)
    values, nominal_columns = references.values[sampled], classifier.nominal_columns

    def fit_conversion(candidate: Site) -> _Conversion:
        rows = candidate.convert_rows(values, nominal_columns)
        normalized = model.normalizer.transform(rows)
        preprocessor = _fit_offsets(model, normalized, references.proportions)
        return _Conversion(candidate, rows, preprocessor, preprocessor.transform(normalized))

    conversion = fit_conversion(site)
    if correction := classifier.find_correction(to_dense(conversion.rows)):
        # Offsets alone can look like another scale. Only a real one also changes the variance.
        corrected = fit_conversion(replace(site, correction=correction))
        conversion = min(corrected, conversion, key=_compute_variance_mismatch)
    site, rows, preprocessor, prepared = conversion
    votes = model.predictor.predict_votes(prepared)
    errors = np.zeros(votes.shape)
    if references.labels is not None:
        errors = (strata[sampled, None] == np.arange(n_classes)) - model.calibration.apply(votes)
    columns = model.checks.distance.columns
    residual_model = _fit_residual_model(take_dense_columns(prepared, columns), errors)
    site = replace(site, residual_columns=columns, residual_model=residual_model)
    checks = adapt_distance_limits(model, site, prepared, votes)
    checks = adapt_rank_models(checks, rows, references.proportions)
    return replace(model, preprocessor=preprocessor, checks=checks, site=site)


def _compute_variance_mismatch(conversion: _Conversion) -> float:
    """Return the absolute log of the measured columns' mean variance, which was 1 in training."""
    is_measured = conversion.site.is_measured[conversion.preprocessor.source]
    prepared = to_dense(conversion.prepared)[:, is_measured]
    if len(prepared) < 2 or not is_measured.any():
        return 0
    return abs(float(np.log(prepared.var(axis=0, ddof=1, dtype=np.float64).mean() + 1e-30)))


def _fit_offsets(model: Model, normalized: Matrix, proportions: Float64Array) -> Preprocessor:
    """Move each center until the site's prepared mean is that of its classes in training.

    The offsets are shrunk by empirical Bayes, so that a site without any keeps its model.
    """
    original = preprocessor = model.preprocessor
    is_numeric = np.isnan(original.level)
    expected_means = proportions @ model.class_means

    def shift_centers(offsets: Float64Array) -> Preprocessor:
        centers = (original.center + offsets / original.scale).clip(-_MAX_CENTER, _MAX_CENTER)
        return replace(original, center=centers.astype(np.float32))

    # Tail compression makes a prepared value nonlinear in the center.
    offsets = np.zeros(len(is_numeric))
    is_observed = (~np.isnan(to_dense(normalized))).sum(axis=0)[original.source] > 0
    is_shifted = is_numeric & is_observed
    for _ in range(_OFFSET_ITERATIONS):
        means = preprocessor.transform(normalized).mean(axis=0, dtype=np.float64)
        differences = (means - expected_means) * is_shifted
        slopes = np.maximum(1, original.compression * abs(differences))
        offsets += differences * slopes
        preprocessor = shift_centers(offsets)
    # The columns' own variances are not stored; their mean is 1.
    within_variances = (1 - model.class_means.var(axis=0)).clip(_MIN_WITHIN_VARIANCE)
    noise_variances = within_variances / normalized.shape[0]
    site_variance = max(0, (offsets**2 - noise_variances) @ is_shifted / max(is_shifted.sum(), 1))
    return shift_centers(offsets * site_variance / (site_variance + noise_variances))


def _fit_residual_model(cells: Float32Array, errors: Float64Array) -> LinearRidge:
    """Fit ridge regression, with a penalty of one average row's squared norm."""
    means = cells.mean(axis=0, dtype=np.float64)
    deviations = cells - means
    gram = deviations @ deviations.T
    gram[np.diag_indices_from(gram)] += max(gram.trace() / len(gram), 1)
    coefficients = np.linalg.solve(gram, errors - errors.mean(axis=0)).T @ deviations
    return LinearRidge(coefficients.astype(np.float32), (-coefficients @ means).astype(np.float32))
