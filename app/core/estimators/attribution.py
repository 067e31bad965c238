"""Attribution of a predictor's votes to the prepared columns of one row.

`endpoints` holds two prepared rows: the reference, then the row to explain. An attribution divides
the change of `class_weights @ votes` between them among the columns. A slope is a gradient averaged
over that change, so slopes obey the chain rule, and an attribution is a slope times a difference.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from app.core.data.types import Float32Array, Float64Array
from app.core.estimators.predictor import AttributingPredictor, Predictor

MAX_PROBED_COLUMNS = 1000
_MAX_BATCH_CELLS = 2**20
_QUADRATURE_ORDER = 48
_MIN_SECANT_WIDTH = 1e-9


def attribute_votes(
    predictor: Predictor,
    endpoints: Float32Array,
    class_weights: Float64Array,
    reliance: Float64Array,
) -> Float64Array:
    """Return one attribution per column, from the predictor's own method if it has one."""
    if isinstance(predictor, AttributingPredictor):
        return predictor.attribute_votes(endpoints, class_weights)
    return attribute_by_probing(predictor, endpoints, class_weights, reliance)


def attribute_by_probing(
    predictor: Predictor,
    endpoints: Float32Array,
    class_weights: Float64Array,
    reliance: Float64Array,
) -> Float64Array:
    """Estimate Shapley values of the log votes, from one column order and its reverse.

    This is exact for a softmax of linear scores. Only the MAX_PROBED_COLUMNS columns with the
    largest `reliance` times difference are attributed; the others are added in one step.
    """
    reference, row = endpoints
    order = np.flatnonzero(row != reference)
    order = order[np.argsort(-(reliance * abs(row - reference))[order], kind="stable")]
    probed = order[:MAX_PROBED_COLUMNS]
    steps = np.full(len(row), len(probed))
    steps[probed] = np.arange(len(probed))
    # Row i of a path has the columns of its first i steps.
    paths = np.array([steps, len(probed) - steps])
    lengths = np.arange(len(probed) + 2)
    batches = np.array_split(
        lengths, min(len(lengths), 1 + len(lengths) * len(row) // _MAX_BATCH_CELLS)
    )
    votes = np.array(
        [
            np.vstack(
                [
                    predictor.predict_votes(np.where(path < batch[:, None], row, reference))
                    for batch in batches
                ]
            )
            for path in paths
        ],
        np.float64,
    )
    logits = np.log(votes.clip(votes[votes > 0].min() / 2))
    slopes = compute_softmax_slopes(logits[0, 0], logits[0, -1], class_weights)
    forward, backward = np.diff(logits, axis=1) @ slopes
    attributions = np.zeros(len(row))
    attributions[probed] = (forward + backward[::-1])[:-1] / 2
    return attributions


def compute_softmax_slopes(
    start: Float64Array, end: Float64Array, class_weights: Float64Array
) -> Float64Array:
    """Return the slopes of `class_weights @ softmax(logits)`. Classes are on the last axis."""
    positions, weights = _get_quadrature_rule()
    probabilities = special.softmax(start + np.multiply.outer(positions, end - start), axis=-1)
    gradients = probabilities * (class_weights - (probabilities @ class_weights)[..., None])
    return np.tensordot(weights, gradients, 1)


def compute_secant_slopes(
    function: Callable[[Float64Array], Float64Array],
    start: NDArray[np.floating],
    end: NDArray[np.floating],
) -> Float64Array:
    """Return the slopes of an elementwise `function`, or its derivative where `start == end`."""
    low = np.minimum(start, end, dtype=np.float64)
    widths = np.maximum(np.maximum(start, end) - low, _MIN_SECANT_WIDTH)
    return np.asarray((function(low + widths) - function(low)) / widths)


def compute_rbf_slopes(squared_distances: Float32Array, gammas: Float32Array) -> Float64Array:
    """Return the slope of each kernel value in its squared distance, as gammas x vectors.

    Axis 0 of `squared_distances` is the reference r, then the row x. Column j changes the squared
    distance to a support vector s by (x[j] - r[j]) * (x[j] + r[j] - 2 * s[j]).
    """
    start, end = squared_distances.clip(0)
    return compute_secant_slopes(lambda distances: np.exp(-gammas[:, None] * distances), start, end)


@cache
def _get_quadrature_rule() -> tuple[Float64Array, Float64Array]:
    """Return the Gauss-Legendre positions and weights for the interval from 0 to 1."""
    positions, weights = np.polynomial.legendre.leggauss(_QUADRATURE_ORDER)
    return (positions + 1) / 2, weights / 2
