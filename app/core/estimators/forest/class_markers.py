"""The marker features of each class: those that separate it from the most similar class.

The strata rank features over all classes. In that ranking, the few features that separate two
subtypes are outnumbered by those that separate broader class families, although only the former
are useful in a node that holds just the two subtypes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, IndexArray, Int32Array, Matrix
from app.core.numeric.significance import get_degrees_of_freedom
from app.core.numeric.univariate import compute_class_means, compute_null_f_ratio

_MAX_MARKERS_PER_CLASS = 32
_MAX_SIGNIFICANT_FRACTION = 0.2  # relative to the size of the strong stratum


class ClassMarkers(NamedTuple):
    """The markers of class `label` are `features[label, : counts[label]]`."""

    features: Int32Array
    counts: Int32Array


def make_empty_markers(n_classes: int) -> ClassMarkers:
    return ClassMarkers(np.empty((n_classes, 0), np.int32), np.zeros(n_classes, np.int32))


def find_class_markers(
    prepared: Matrix, labels: Int32Array, is_strong: NDArray[np.bool_], n_jobs: int | None = None
) -> ClassMarkers:
    """Select the features whose mean differs most, and significantly, from the nearest class's.

    A class with many significant features gets no markers: sampling from the strata already finds
    those features, and markers would only increase the correlation between trees.
    """
    class_counts = np.bincount(labels)
    n_classes = len(class_counts)
    means = compute_class_means(prepared, labels, n_jobs)
    _, within_df = get_degrees_of_freedom(labels)
    null_f_ratio = compute_null_f_ratio(1, within_df, len(is_strong))
    max_significant = max(_MAX_MARKERS_PER_CLASS, _MAX_SIGNIFICANT_FRACTION * is_strong.sum())
    markers = ClassMarkers(
        features=np.zeros((n_classes, _MAX_MARKERS_PER_CLASS), np.int32),
        counts=np.zeros(n_classes, np.int32),
    )
    for label, neighbor in enumerate(_find_nearest_neighbors(means[:, is_strong])):
        squared_differences = (means[label] - means[neighbor]) ** 2
        critical_value = null_f_ratio / class_counts[label] + null_f_ratio / class_counts[neighbor]
        features = np.flatnonzero(squared_differences > float(critical_value))
        if len(features) > max_significant:
            continue
        if len(features) > _MAX_MARKERS_PER_CLASS:
            order = np.argpartition(squared_differences[features], -_MAX_MARKERS_PER_CLASS)
            features = np.sort(features[order[-_MAX_MARKERS_PER_CLASS:]])
        markers.features[label, : len(features)] = features
        markers.counts[label] = len(features)
    return markers


def _find_nearest_neighbors(points: Float32Array) -> IndexArray:
    """Return, for each row of `points`, the index of the nearest other row (Euclidean)."""
    similarities = points @ points.T
    similarities -= similarities.diagonal() / 2
    np.fill_diagonal(similarities, -np.inf)
    return np.asarray(similarities.argmax(axis=1))
