"""Writes a linear model as an equation in the units of its normalized input."""

import numpy as np

from app.core.artifact.model import Model
from app.core.data.types import Float64Array, Int32Array
from app.core.errors import InputError
from app.core.estimators.linear_terms import LinearPredictor, LinearTerms
from app.core.preprocessing.preprocessor import Preprocessor
from widefold.schemas.equations import (
    Equation,
    EquationNormalization,
    EquationTerm,
    NormalizationReference,
)

_SNV_FORMULA = (
    "(v - a) * sqrt(B / A) + b. Over the references that are not blank, a is the mean of v, A is "
    "the sum of (v - a)^2, b is the mean of `mean`, and B is the sum of (mean - b)^2 + scale^2."
)
_NORMALIZATION_FORMULAS = {
    "none": "v",
    "log": "sign(v) * ln(1 + |v| / (s * pseudocount)). Over the references that are not blank, "
    "s = (sum of scale * sqrt(max(v, 0)) / sum of scale * mean)^2, or 1 if a sum is 0.",
    "snv": _SNV_FORMULA,
    "derivative": "Replace each v, even a blank one, by the least-squares slope of the values "
    f"within `half_window` columns of it. Then take {_SNV_FORMULA} Blank cells then become "
    "blank again.",
    "rank": "(r - 0.5) / n, where r is the rank of v among the sample's n numeric cells. Ties "
    "share their mean rank, and blank cells rank lowest.",
}


def has_equation(model: Model) -> bool:
    return isinstance(model.predictor, LinearPredictor) and model.site is None


def build_equation(model: Model) -> Equation:
    """Return the equation of `model`, or raise InputError if it has none."""
    if not isinstance(model.predictor, LinearPredictor):
        raise InputError(
            f"A model of the method `{model.card.method}` has no equation. Train one with a "
            "linear method, such as `logistic`."
        )
    if model.site is not None:
        raise InputError(
            "An adapted model has no equation, because it corrects its probabilities for its "
            "site. Request the equation of its parent."
        )
    terms = model.predictor.get_linear_terms()
    order = np.argsort(-np.linalg.norm(terms.coefficients, axis=0), kind="stable")
    coefficients = unscale_coefficients(terms, model.preprocessor)
    intercepts = terms.intercepts - coefficients @ model.preprocessor.center[terms.columns]
    return Equation(
        intercepts=dict(zip(model.classes, intercepts.tolist(), strict=True)),
        terms=_build_terms(model, terms.columns[order], coefficients.T[order]),
        normalization=_describe_normalization(model),
        log_transform=model.preprocessor.log_transform,
    )


def unscale_coefficients(terms: LinearTerms, preprocessor: Preprocessor) -> Float64Array:
    """Return the (classes x terms) coefficients per unit of the values before scaling."""
    return np.asarray(terms.coefficients * preprocessor.scale[terms.columns].astype(np.float64))


def _build_terms(
    model: Model, columns: Int32Array, coefficients: Float64Array
) -> list[EquationTerm]:
    preprocessor = model.preprocessor
    terms = []
    for column, term_coefficients in zip(columns.tolist(), coefficients.tolist(), strict=True):
        source, level = preprocessor.source.item(column), preprocessor.level.item(column)
        median = preprocessor.center.item(column)
        censored_value = preprocessor.censored_value.item(column)
        term = EquationTerm(
            name=model.columns.names[source],
            level=_get_level_name(model.columns.levels.get(source, []), level),
            coefficients=dict(zip(model.classes, term_coefficients, strict=True)),
            missing_value=median if np.isnan(censored_value) else censored_value,
            absent_value=median,
        )
        terms.append(term)
    return terms


def _get_level_name(names: list[str], code: float) -> str | None:
    if np.isnan(code):
        return None
    if not 0 <= code < len(names):
        raise InputError(
            f"The model file is damaged: 'preprocessor.level' has the unknown code {code:g}. "
            "Export the model again."
        )
    return names[int(code)]


def _describe_normalization(model: Model) -> EquationNormalization:
    normalizer = model.normalizer
    references = zip(
        normalizer.reference_columns.tolist(),
        normalizer.reference_means.tolist(),
        normalizer.reference_scales.tolist(),
        strict=True,
    )
    return EquationNormalization(
        method=normalizer.method,
        formula=_NORMALIZATION_FORMULAS[normalizer.method],
        references=[
            NormalizationReference(name=model.columns.names[column], mean=mean, scale=scale)
            for column, mean, scale in references
        ],
        pseudocount=normalizer.pseudocount if normalizer.method == "log" else None,
        half_window=normalizer.half_window if normalizer.method == "derivative" else None,
    )
