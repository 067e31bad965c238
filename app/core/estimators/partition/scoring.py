"""Prediction kernels: factor damping, the margins of every SVM, and vote aggregation.

Each row is processed independently, so its result is bit-identical alone or in a batch.
"""

import math
from typing import TypeAlias

import numpy as np

from app.core.data.types import Float32Array, Int32Array
from app.core.numeric.jit import inlined, kernel

# The `SvmEnsemble` fields (support_values, support_offsets, support_indices).
_SupportArrays: TypeAlias = tuple[Float32Array, Int32Array, Int32Array]
# The `SvmEnsemble` fields (gammas, coefficients, pooled_coefficients, intercepts).
_SvmArrays: TypeAlias = tuple[Float32Array, Float32Array, Float32Array, Float32Array]

_LOG2_E = np.float32(math.log2(math.e))
_MIN_BASE2_EXPONENT = np.float32(-60)
# Adding this to a float32 leaves the nearest integer in the low mantissa bits.
_ROUNDING_OFFSET = np.float32(1.5 * 2**23)
# The Taylor series of 2 ** x, highest order first. Accurate to float32 precision for |x| <= 1/2.
_EXP2_COEFFICIENTS = tuple(
    np.float32(math.log(2) ** order / math.factorial(order)) for order in range(6, -1, -1)
)


@kernel(allocates=False, fastmath={"contract"})
def damp_rows(rows: Float32Array, factors: Float32Array, damped: Float32Array) -> None:
    """Subtract F'F x from each row x of `damped`, which must be a copy of `rows`."""
    for row in range(len(rows)):
        damped_row = damped[row]
        for factor_index in range(len(factors)):
            factor = factors[factor_index]
            score = _compute_dot_product(factor, rows[row])
            for column in range(len(damped_row)):
                damped_row[column] -= score * factor[column]


@kernel(allocates=False)
def score_rows(
    rows: Float32Array,
    segment_offsets: Int32Array,
    support: _SupportArrays,
    squared_norms: Float32Array,
    svms: _SvmArrays,
    scratch: Float32Array,
    margins: Float32Array,
) -> None:
    """Fill `margins` for `rows`, which holds the ensemble's scaled columns.

    `SvmEnsemble` documents the fitted arrays. `scratch` has shape (2, n_vectors).
    """
    gammas, coefficients, pooled_coefficients, intercepts = svms
    distances = scratch[0]
    pooled_distances = scratch[1]
    for row in range(len(rows)):
        for vector in range(len(pooled_distances)):
            pooled_distances[vector] = 0
        for segment in range(len(squared_norms)):
            start = segment_offsets[segment]
            stop = segment_offsets[segment + 1]
            _compute_distances(rows[row], start, stop, support, squared_norms[segment], distances)
            for vector in range(len(pooled_distances)):
                pooled_distances[vector] += distances[vector]
            if segment < len(gammas):
                is_subset = segment < len(coefficients)
                _evaluate_kernel_expansion(
                    distances if is_subset else pooled_distances,
                    gammas[segment],
                    coefficients[segment] if is_subset else pooled_coefficients,
                    intercepts[segment],
                    margins[row, segment],
                )


@kernel(allocates=False, fastmath={"contract"})
def _compute_distances(
    values: Float32Array,
    start: int,
    stop: int,
    support: _SupportArrays,
    squared_norms: Float32Array,
    distances: Float32Array,
) -> None:
    """Fill `distances` with the squared distance of `values[start:stop]` to each support vector."""
    support_values, support_offsets, support_indices = support
    is_sparse = len(support_offsets) > 0
    n_vectors = len(distances)
    row_norm = np.float32(0)
    for column in range(start, stop):
        row_norm += values[column] * values[column]
    for vector in range(n_vectors):
        distances[vector] = squared_norms[vector] + row_norm

    # Unrolling four dense columns divides the loads and stores of `distances` by four.
    unrolled_stop = start if is_sparse else stop - (stop - start) % 4
    for column in range(start, unrolled_stop, 4):
        value_0 = values[column]
        value_1 = values[column + 1]
        value_2 = values[column + 2]
        value_3 = values[column + 3]
        offset = column * n_vectors
        support_0 = support_values[offset:]
        support_1 = support_values[offset + n_vectors :]
        support_2 = support_values[offset + 2 * n_vectors :]
        support_3 = support_values[offset + 3 * n_vectors :]
        for vector in range(n_vectors):
            product = (
                value_0 * support_0[vector]
                + value_1 * support_1[vector]
                + value_2 * support_2[vector]
                + value_3 * support_3[vector]
            )
            distances[vector] -= product + product

    for column in range(unrolled_stop, stop):
        doubled_value = values[column] + values[column]
        if not is_sparse:
            support_column = support_values[column * n_vectors :]
            for vector in range(n_vectors):
                distances[vector] -= doubled_value * support_column[vector]
        elif doubled_value:
            for entry in range(support_offsets[column], support_offsets[column + 1]):
                distances[support_indices[entry]] -= doubled_value * support_values[entry]


@kernel(allocates=False)
def _evaluate_kernel_expansion(
    distances: Float32Array,
    gamma: float,
    coefficients: Float32Array,
    intercepts: Float32Array,
    margins: Float32Array,
) -> None:
    """Fill `margins` for one SVM, overwriting `distances` with kernel values."""
    for vector in range(coefficients.shape[1]):
        distances[vector] = _approximate_negative_exp(gamma * distances[vector])
    for output in range(len(margins)):
        margins[output] = intercepts[output] + _compute_dot_product(coefficients[output], distances)


@kernel(allocates=False, fastmath={"contract", "reassoc"})
def _compute_dot_product(weights: Float32Array, values: Float32Array) -> np.float32:
    total = np.float32(0)
    for index in range(len(weights)):
        total += weights[index] * values[index]
    return total


@inlined
def _approximate_negative_exp(value: np.float32) -> np.float32:
    """Return exp(-value), clamped to [0, 1] even for NaN. Unlike `math.exp`, this vectorizes."""
    exponent = -value * _LOG2_E
    is_in_range = exponent > _MIN_BASE2_EXPONENT  # false for NaN
    exponent = min(exponent, np.float32(0)) if is_in_range else _MIN_BASE2_EXPONENT
    shifted = np.float32(exponent + _ROUNDING_OFFSET)
    fraction = exponent - (shifted - _ROUNDING_OFFSET)
    polynomial = np.float32(0)
    for coefficient in _EXP2_COEFFICIENTS:
        polynomial = polynomial * fraction + coefficient
    power_of_two = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return polynomial * power_of_two


@kernel()
def aggregate_votes(
    margins: Float32Array,
    vote_weights: Float32Array,
    inverse_temperature: float,
    uses_majority_vote: bool,
    votes: Float32Array,
) -> None:
    """Fill `votes` with the softmax of the weighted mean of `margins`.

    With `uses_majority_vote`, each SVM casts one vote, and the softmax counts as half a vote so
    that it only breaks ties.
    """
    n_rows, n_svms, n_outputs = margins.shape
    n_classes = votes.shape[1]
    vote_counts = np.empty(n_classes)
    scores = np.empty(n_classes)
    for row in range(n_rows):
        vote_counts[:] = 0
        scores[:] = 0
        for svm in range(n_svms):
            predicted_label = 0
            max_margin = -np.inf
            for label in range(n_classes):
                margin = np.float64(margins[row, svm, min(label, n_outputs - 1)])
                if n_outputs == 1 and label == 0:
                    margin = -margin
                scores[label] += vote_weights[svm] * margin
                if margin > max_margin:
                    predicted_label = label
                    max_margin = margin
            vote_counts[predicted_label] += 1
        max_score = -np.inf
        for score in scores:
            max_score = max(max_score, score)
        normalizer = 0.0
        for label in range(n_classes):
            scores[label] = math.exp(inverse_temperature * (scores[label] - max_score))
            normalizer += scores[label]
        for label in range(n_classes):
            probability = scores[label] / normalizer
            if uses_majority_vote:
                votes[row, label] = (vote_counts[label] + probability / 2) / (n_svms + 0.5)
            else:
                votes[row, label] = probability
