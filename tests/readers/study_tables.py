"""Simulated studies with subjects, batches and clinical columns."""

import numpy as np

N_FEATURES = 80


def simulate_values(levels, effect=1.0, seed=0, n_features=N_FEATURES):
    """Return unit noise plus one random profile per level, scaled by `effect`."""
    rng = np.random.default_rng(seed)
    codes = np.unique(levels, return_inverse=True)[1]
    profiles = rng.normal(0, effect, (codes.max() + 1, n_features))
    return profiles[codes] + rng.normal(size=(len(codes), n_features))


def make_study(values, labels, ids=None, names=None, **columns):
    """Return a table with an id, a label, the annotation `columns` and the features."""
    ids = ids or [f"S{index}" for index in range(len(values))]
    names = names or [f"G{index}" for index in range(values.shape[1])]
    rows = zip(ids, labels, *columns.values(), *np.round(values, 5).T.tolist(), strict=True)
    return [["id", "label", *columns, *names], *map(list, rows)]


def make_sites(majority_count=34, site_size=40):
    """Return sites and labels. Each site has `majority_count` samples of its own class."""
    minority_count = site_size - majority_count
    labels = ["ill"] * majority_count + ["well"] * minority_count
    labels += ["ill"] * minority_count + ["well"] * majority_count
    return ["north"] * site_size + ["south"] * site_size, labels


def get_roles(table):
    return {annotation.name: annotation.role for annotation in table.samples.annotations}


def is_same_partition(first, second):
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
