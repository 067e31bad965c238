"""Seeded simulations of assays, and helpers that train and compare models on them."""

import io

import numpy as np
from scipy import sparse

from app.core import load_model, save_model
from app.core.data.types import Columns, Samples
from app.core.training.pipeline import train_model
from app.core.training.plan import Plan

MARKER_COUNT = 10  # per class
TISSUES = ["liver", "lung", "skin"]


def make_labels(n_rows, n_classes=2):
    return np.arange(n_rows) % n_classes


def make_log_values(labels, n_columns=200, seed=0, effect=1.5, spread=2.0):
    """Return log2 expression. Class k is high in `MARKER_COUNT` columns from k * MARKER_COUNT.

    The column means do not depend on `seed`, so all seeds sample the same population.
    """
    means = np.random.default_rng(999).normal(8, spread, n_columns)
    noise = np.random.default_rng(seed).normal(0, 0.5, (len(labels), n_columns))
    is_marker = np.arange(n_columns) // MARKER_COUNT == labels[:, None]
    return (means + noise + effect * is_marker).astype(np.float32)


def make_intensities(labels, n_columns=200, seed=0, effect=1.5):
    return np.exp2(make_log_values(labels, n_columns, seed, effect))


def make_counts(labels, n_columns=200, seed=0, effect=1.5, mean_count=50, depths=1.0):
    """Return overdispersed counts. `depths` multiplies the mean count of each row."""
    rng = np.random.default_rng(seed + 1000)
    rates = make_intensities(labels, n_columns, seed, effect)
    sizes = mean_count * depths * rng.lognormal(0, 0.2, len(labels))
    return rng.poisson(rates * (sizes / rates.mean(axis=1))[:, None]).astype(np.float32)


def to_proportions(counts):
    return counts / counts.sum(axis=1, keepdims=True)


def make_spectra(labels, n_columns=300, seed=0, noise=0.001):
    """Return overlapping bands with a gain, an offset and a slope per row."""
    rng, n_rows = np.random.default_rng(seed), len(labels)
    positions = np.linspace(0, 1, n_columns)
    bands = np.exp(-(((positions - np.linspace(0.1, 0.9, 5)[:, None]) / 0.08) ** 2))
    heights = rng.normal([1, 0.5, 0.8, 0.3, 0.6], 0.03, (n_rows, 5))
    heights[:, 1] += 0.15 * labels
    baselines = rng.normal(0.3, 0.05, (n_rows, 1)) + rng.normal(0, 0.05, (n_rows, 1)) * positions
    spectra = rng.lognormal(0, 0.1, (n_rows, 1)) * (heights @ bands) + baselines
    return (spectra + rng.normal(0, noise, spectra.shape)).astype(np.float32)


def make_mixed_units(labels, n_columns=200, seed=0):
    """Return normally distributed measurements, each column in its own unit."""
    units = 10 ** np.random.default_rng(999).uniform(-2, 4, n_columns)
    scores = np.random.default_rng(seed).normal(size=(len(labels), n_columns))
    scores[:, :3] += 2 * labels[:, None]
    return (units * (1 + 0.2 * scores)).astype(np.float32)


def to_samples(values, labels=None, *, columns=None, nominal=(), groups=None, id_prefix="s"):
    """Name the classes A, B, ... and the columns f0, f1, ..., or by the indices in `columns`."""
    if sparse.issparse(values):
        values = sparse.csr_array(values, dtype=np.float32)
    else:
        values = np.ascontiguousarray(values, np.float32)
    indices = range(values.shape[1]) if columns is None else columns
    return Samples(
        values,
        Columns([f"f{index}" for index in indices], dict.fromkeys(nominal, TISSUES)),
        [f"{id_prefix}{row}" for row in range(values.shape[0])],
        None if labels is None else to_class_names(labels),
        groups,
    )


def to_class_names(labels):
    return ["ABCDEFGH"[label] for label in labels]


def train_on_samples(samples, method="srf", normalization="auto", folds=2, **params):
    params = ({"n_estimators": 40} if method == "srf" else {}) | params
    plan = Plan(
        method=method, params=params, normalization=normalization, evaluation={"folds": folds}
    )
    return train_model(samples, plan, n_jobs=1)


def train_on_values(values, labels, **options):
    return train_on_samples(to_samples(values, labels), **options)


def serialize_model(model):
    stream = io.BytesIO()
    save_model(model, stream)
    return stream.getvalue()


def reload_model(model):
    return load_model(io.BytesIO(serialize_model(model)))


def compute_accuracy(result, labels):
    return np.mean(np.array(result.labels) == np.array(to_class_names(labels)))


def get_reason_codes(result):
    return [reason and reason.code for reason in result.reasons]


def assert_equal_results(actual, expected):
    np.testing.assert_array_equal(actual.probabilities, expected.probabilities)
    assert actual.labels == expected.labels
    assert actual.statuses == expected.statuses
    assert actual.reasons == expected.reasons
