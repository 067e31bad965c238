"""Scores the covariates alone and with the measurements, on the model's own folds.

The combination is fitted on probabilities that the measurements gave for held-out rows, which is
pre-validation (Tibshirani and Efron, 2002). Fitted probabilities would always look perfect.
"""

from collections.abc import Sequence

import numpy as np

from app.core.data.labels import encode_labels
from app.core.data.types import Annotation, Float32Array, IndexArray, to_dense
from app.core.evaluation.gain import compute_gain
from app.core.evaluation.logistic_fit import LogisticFit
from app.core.evaluation.scores import GroundTruth, compute_scores
from app.core.preprocessing.fitting import fit_preprocessor
from app.core.training.cross_validation import CrossValidationResult, FoldPredictions, merge_folds
from app.core.training.plan import Plan
from widefold.schemas.study_design import CovariateAnalysis

_PENALTY = 1.0  # on standardized covariates


def score_covariates(
    covariates: Sequence[Annotation],
    rows: IndexArray,
    ground_truth: GroundTruth,
    cv_result: CrossValidationResult,
    plan: Plan,
) -> CovariateAnalysis | None:
    """`rows` are the samples of `ground_truth`. Return None if there is no covariate."""
    if not covariates:
        return None
    values = np.column_stack([_encode_covariate(covariate)[rows] for covariate in covariates])
    nominal = [index for index, covariate in enumerate(covariates) if not covariate.is_numeric]
    results = [
        _predict_fold(values, nominal, ground_truth, fold, plan.is_balanced)
        for fold in cv_result.folds
    ]
    test_sets = [fold.test for fold in cv_result.folds]
    alone = merge_folds([result[0] for result in results], test_sets)
    combined = merge_folds([result[1] for result in results], test_sets)
    return CovariateAnalysis(
        names=[covariate.name for covariate in covariates],
        covariates=compute_scores(ground_truth, alone),
        measurements=compute_scores(ground_truth, cv_result.probabilities),
        both=compute_scores(ground_truth, combined),
        gain=compute_gain(ground_truth, combined, alone, plan.seed),
    )


def _encode_covariate(covariate: Annotation) -> Float32Array:
    """Return numbers or level codes, with NaN for a missing value."""
    if covariate.is_numeric:
        numbers = np.array([float(value or "nan") for value in covariate.values])
        return numbers.clip(-1e30, 1e30).astype(np.float32)
    codes = encode_labels(covariate.values, sorted({"", *covariate.values}))
    return np.where(codes > 0, codes - 1, np.nan).astype(np.float32)


def _predict_fold(
    values: Float32Array,
    nominal: list[int],
    ground_truth: GroundTruth,
    fold: FoldPredictions,
    is_balanced: bool,
) -> tuple[Float32Array, Float32Array]:
    """Return the test rows' probabilities from the covariates alone and from both."""
    preprocessor, _ = fit_preprocessor(values[fold.train], nominal, False, soften_tails=True)
    prepared = to_dense(preprocessor.transform(values))

    def predict_test_rows(
        rows: IndexArray, train: Float32Array, test: Float32Array
    ) -> Float32Array:
        truth = ground_truth.select_rows(rows)
        weights = truth.balanced_weights if is_balanced else truth.weights
        weights = weights * len(rows) / (weights.sum() or 1)
        fit = LogisticFit.fit(prepared[rows], train, truth.labels, weights, _PENALTY)
        return fit.predict(prepared[fold.test], test)

    ones = np.ones((len(values), len(ground_truth.classes)), np.float32)
    return (
        predict_test_rows(fold.train, ones[fold.train], ones[fold.test]),
        predict_test_rows(fold.inner_rows, fold.inner_probabilities, fold.probabilities),
    )
