"""Synthetic datasets and constructors for the SVM ensemble's tests."""

import numpy as np
from scipy import sparse

from app.core.estimators.base import TrainingSet
from app.core.estimators.partition.classifier import RedundancyPartitionClassifier
from app.core.estimators.partition.training_rows import TrainingRows


def make_marker_data(n_rows, n_features, n_classes, markers_per_class=3, shift=3.0, seed=0):
    """Generate noise in which each class is shifted in `markers_per_class` leading features."""
    labels = np.arange(n_rows) % n_classes
    values = np.random.default_rng(seed).normal(size=(n_rows, n_features)).astype(np.float32)
    n_markers = markers_per_class * n_classes
    marker_classes = np.arange(n_markers) // markers_per_class
    values[:, :n_markers] += shift * (marker_classes == labels[:, None])
    return values, labels


def make_spectra(n_rows, seed=0):
    """Generate spectra whose classes differ in one peak, by far less than baseline and gain."""
    rng = np.random.default_rng(seed)
    axis = np.linspace(0, 1, 200)
    labels = np.arange(n_rows) % 2
    peaks = np.exp(-(((axis - np.linspace(0.1, 0.9, 5)[:, None]) / 0.05) ** 2))
    heights = 1 + 0.01 * rng.normal(size=(n_rows, 5))
    heights[:, 2] += 0.06 * labels
    offset, slope, gain = rng.normal(size=(3, n_rows, 1))
    values = heights @ peaks * (1 + 0.2 * gain) + offset + slope * axis
    return (values + rng.normal(0, 0.005, values.shape)).astype(np.float32), labels


def make_sparse_counts(n_rows, n_classes=3, seed=0):
    """Generate Poisson counts of 400 features, with a higher rate in 10 features per class."""
    labels = np.arange(n_rows) % n_classes
    rates = np.where(np.arange(400) // 10 == labels[:, None], 0.4, 0.015)
    return sparse.csr_array(np.random.default_rng(seed).poisson(rates).astype(np.float32)), labels


def fit_classifier(values, labels, groups=None, **params):
    return RedundancyPartitionClassifier(random_state=0, **params).fit(values, labels, groups)


def make_training_rows(values, labels, groups=None):
    class_weights = np.ones(labels.max() + 1)
    training = TrainingSet(values, labels.astype(np.int32), class_weights, groups)
    return TrainingRows.from_training_set(training)
