"""Simulated samples, and plans that train quickly."""

from dataclasses import replace

import numpy as np
import pandas as pd

from app.core.data.types import Annotation, Columns, Samples
from app.core.estimators import registry
from app.core.training.plan import Plan

METHODS = tuple(registry.METHODS)


def make_samples(counts=(30, 30), n_features=60, signal=1.5, seed=0, replicates=1):
    """Class k is high in features 3k to 3k + 2. Replicates of a subject are nearly equal."""
    rng = np.random.default_rng(seed)
    classes = np.repeat(np.arange(len(counts)), counts)
    values = rng.normal(10, 1, (len(classes), n_features))
    values += signal * (np.arange(n_features) // 3 == classes[:, None])
    subjects = np.repeat(np.arange(len(classes)), replicates)
    values = values[subjects] + rng.normal(0, 0.1, (len(subjects), n_features))
    return Samples(
        values.astype(np.float32),
        Columns([f"gene{number}" for number in range(n_features)]),
        [f"s{seed}-{row}" for row in range(len(subjects))],
        ["ABCDEFGH"[label] for label in classes[subjects]],
        [f"m{seed}-{subject}" for subject in subjects] if replicates > 1 else None,
    )


def make_plan(method="srf", params=None, **fields):
    default_params = {"n_estimators": 100} if method == "srf" else {}
    return Plan(method=method, params=default_params | (params or {}), **fields)


def compute_probabilities(model, values):
    """Return the probabilities of aligned rows, including those of rejected rows."""
    return model.classify_rows(values, force=True).probabilities


def get_warning_codes(warnings):
    return [warning.code for warning in warnings]


def with_tissue_column(samples):
    """Replace the last column by a nominal one that separates the first class from the rest."""
    last_column = samples.values.shape[1] - 1
    values = samples.values.copy()
    other_levels = 1 + np.arange(len(values)) % 2
    values[:, last_column] = np.where(np.array(samples.labels) == "A", 0, other_levels)
    columns = Columns(
        [*samples.columns.names[:last_column], "tissue"], {last_column: ["Liver", "Lung", "7"]}
    )
    return Samples(values, columns, samples.ids, samples.labels, samples.groups)


def make_batch_samples(table, signal=1.5, seed=0):
    """Return samples with these counts per batch and class. A batch shifts the last features."""
    table = np.array(table)
    samples = make_samples(table.sum(axis=0), signal=signal, seed=seed)
    batches = np.concatenate([np.repeat(np.arange(len(table)), counts) for counts in table.T])
    order = np.argsort(batches, kind="stable")
    values = samples.values[order]
    values[:, 20:] += np.random.default_rng(0).normal(0, 1, (len(table), 40))[batches[order]]
    site = Annotation("site", "batch", [f"site {batch}" for batch in batches[order]])
    labels = [samples.labels[row] for row in order]
    return replace(samples, values=values, labels=labels, annotations=[site])


def make_study_frame(table, seed=0):
    samples = make_batch_samples(table, signal=1, seed=seed)
    frame = pd.DataFrame(samples.values, columns=samples.columns.names)
    ages = np.random.default_rng(seed).integers(20, 80, len(frame))
    return frame.assign(label=samples.labels, site=samples.batch.values, age=ages)
