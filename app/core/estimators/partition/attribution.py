"""Attribution of an SVM ensemble's votes to the columns of one row."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from app.core.data.types import Float32Array, Float64Array, Matrix
from app.core.estimators.attribution import compute_rbf_slopes, compute_softmax_slopes

if TYPE_CHECKING:
    from app.core.estimators.partition.predictor import SvmEnsemble

# A majority vote has no slope, so each SVM's vote is replaced by a softmax of its margins.
_MAJORITY_INVERSE_TEMPERATURE = 4


def attribute_ensemble_votes(
    ensemble: "SvmEnsemble", endpoints: Float32Array, class_weights: Float64Array
) -> Float64Array:
    """Pass the slopes back through the margins, the kernels and the factor damping."""
    factors = ensemble.factors
    cells = (endpoints - (endpoints @ factors.T) @ factors)[:, ensemble.columns] * ensemble.scales
    support = _get_support_matrix(ensemble)
    segments = [slice(*bounds) for bounds in pairwise(ensemble.segment_offsets.tolist())]
    blocks = [(cells[:, segment], support[segment]) for segment in segments]
    terms = [
        np.square(rows).sum(axis=1)[:, None] - 2 * (rows @ vectors) for rows, vectors in blocks
    ]
    distances = np.stack(terms, axis=1) + ensemble.squared_norms
    margin_slopes = _compute_margin_slopes(ensemble, endpoints, class_weights)
    distance_slopes = _compute_distance_slopes(ensemble, distances, margin_slopes)
    cell_slopes = np.concatenate(
        [
            rows.sum(axis=0) * slopes.sum() - 2 * (vectors @ slopes)
            for (rows, vectors), slopes in zip(blocks, distance_slopes, strict=True)
        ]
    )
    reference, row = endpoints
    damped_slopes = np.bincount(ensemble.columns, cell_slopes * ensemble.scales, len(row))
    return np.asarray((row - reference) * (damped_slopes - (factors @ damped_slopes) @ factors))


def _get_support_matrix(ensemble: "SvmEnsemble") -> Matrix:
    shape = (len(ensemble.columns), ensemble.squared_norms.shape[1])
    if not len(ensemble.support_offsets):
        return ensemble.support_values.reshape(shape)
    arrays = (ensemble.support_values, ensemble.support_indices, ensemble.support_offsets)
    return sparse.csr_array(arrays, shape)


def _compute_margin_slopes(
    ensemble: "SvmEnsemble", endpoints: Float32Array, class_weights: Float64Array
) -> Float64Array:
    """Return the slope in each margin, as SVMs x outputs."""
    margins = ensemble.compute_margins(endpoints)
    is_binary = margins.shape[2] == 1
    output_to_class = np.array([[-1.0, 1.0]]) if is_binary else np.eye(margins.shape[2])
    scores = margins @ output_to_class
    if ensemble.uses_majority_vote:
        start, end = _MAJORITY_INVERSE_TEMPERATURE * scores
        factor = _MAJORITY_INVERSE_TEMPERATURE / len(start)
        slopes = factor * compute_softmax_slopes(start, end, class_weights)
    else:
        svm_weights = ensemble.inverse_temperature * ensemble.vote_weights
        start, end = svm_weights @ scores
        slopes = np.outer(svm_weights, compute_softmax_slopes(start, end, class_weights))
    return np.asarray(slopes @ output_to_class.T)


def _compute_distance_slopes(
    ensemble: "SvmEnsemble", distances: Float32Array, margin_slopes: Float64Array
) -> Float32Array:
    """Return slopes as segments x vectors. `distances` has one such matrix per endpoint."""
    gammas = ensemble.gammas
    n_subsets, _, n_subset_vectors = ensemble.coefficients.shape
    subsets = np.s_[:n_subsets, :n_subset_vectors]
    slopes = np.zeros(distances.shape[1:], np.float32)
    coefficients = np.einsum("so,sov->sv", margin_slopes[:n_subsets], ensemble.coefficients)
    kernel_slopes = compute_rbf_slopes(distances[:, *subsets], gammas[:n_subsets])
    slopes[subsets] = coefficients * kernel_slopes
    if len(gammas) > n_subsets:
        kernel_slopes = compute_rbf_slopes(distances.sum(axis=1), gammas[-1:])
        slopes += (margin_slopes[-1] @ ensemble.pooled_coefficients) * kernel_slopes
    return slopes
