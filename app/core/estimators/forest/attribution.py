"""Attribution of a forest's votes to the columns of one row."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse, special

from app.core.data.types import Float32Array, Float64Array, Int32Array
from app.core.estimators.attribution import compute_secant_slopes

if TYPE_CHECKING:
    from app.core.estimators.forest.predictor import Forest

# The scale of the logistic function that replaces each threshold, in prepared units
_SPLIT_SMOOTHING = 0.1


def attribute_forest_votes(
    forest: "Forest", endpoints: Float32Array, class_weights: Float64Array
) -> Float64Array:
    """Attribute the votes of the forest with smoothed splits.

    With hard splits, a row that shares its leaves with the reference would have no attribution,
    and a column of an oblique split would have an unbounded one.
    """
    reference, row = endpoints
    n_splits = len(forest.thresholds)
    shape = (n_splits, len(row))
    weights = forest.weights.astype(np.float64)
    splits = sparse.csr_array((weights, forest.features, forest.offsets), shape)
    squares = sparse.csr_array((weights**2, forest.features, forest.offsets), shape)
    widths = _SPLIT_SMOOTHING * np.sqrt(squares.sum(axis=1)).clip(1e-30)
    # Axis 0 is the reference, then the row.
    logits = (np.array([splits @ reference, splits @ row]) - forest.thresholds) / widths
    right_fractions = special.expit(logits)
    left, right = forest.children.T
    levels = _list_levels(forest)

    # The last entries are the leaves, so that a negative link indexes its class.
    values = np.tile(np.concatenate([np.zeros(n_splits), class_weights[::-1]]), (2, 1))
    for nodes in reversed(levels):
        left_values, right_values = values[:, left[nodes]], values[:, right[nodes]]
        values[:, nodes] = left_values + right_fractions[:, nodes] * (right_values - left_values)

    # The change of a product is each factor's change times the mean of the other factor.
    mean_values, mean_fractions = values.mean(axis=0), right_fractions.mean(axis=0)
    node_weights = np.full(len(mean_values), 1 / len(forest.roots))
    for nodes in levels:
        node_weights[right[nodes]] = node_weights[nodes] * mean_fractions[nodes]
        node_weights[left[nodes]] = node_weights[nodes] * (1 - mean_fractions[nodes])
    slopes = node_weights[:n_splits] * (mean_values[right] - mean_values[left])
    slopes *= compute_secant_slopes(special.expit, *logits) / widths
    return np.asarray((row - reference) * (splits.T @ slopes))


def _list_levels(forest: "Forest") -> list[Int32Array]:
    """Return the splits at each depth."""
    levels = []
    links = forest.roots
    while len(nodes := links[links >= 0]):
        levels.append(nodes)
        links = forest.children[nodes].ravel()
    return levels
