"""ANOVA p-values and their correction for multiple testing."""

import numpy as np
from scipy import special

from app.core.data.types import Float64Array, Int32Array


def get_degrees_of_freedom(labels: Int32Array) -> tuple[int, int]:
    """Return the degrees of freedom between classes and within classes."""
    n_classes = int(labels.max()) + 1
    return n_classes - 1, max(len(labels) - n_classes, 1)


def compute_anova_p_values(f_ratios: Float64Array, labels: Int32Array) -> Float64Array:
    return np.asarray(special.fdtrc(*get_degrees_of_freedom(labels), f_ratios))


def compute_q_values(p_values: Float64Array) -> Float64Array:
    """Adjust `p_values` by the Benjamini-Hochberg procedure."""
    order = np.argsort(-p_values)
    q_values = np.empty_like(p_values)
    q_values[order] = np.minimum.accumulate(
        p_values[order] * len(order) / np.arange(len(order), 0, -1)
    )
    return q_values
