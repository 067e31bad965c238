"""A small dataset whose names contain HTML, template, formula and terminal markup."""

import numpy as np

from tests.example_data import encode_csv
from tests.status_helpers import MIXED_STATUSES, make_mixed_rows

HTML_INJECTION = "<img src=x onerror=alert(1)>"
CLASS_NAMES = [HTML_INJECTION, "=1+1", "腫瘍 [red]$x$"]
FEATURE_NAMES = [
    "</td><script>alert(2)</script>",
    "[bold]{{ 7*7 }}[/nope]",
    "$\\frac{$",
    "遺伝子",
    "גן",
    "very long " * 30 + "name",
    *(f"gene {number}" for number in range(34)),
]


def make_samples(n_samples=45, seed=0):
    """Return ids, labels and values. Each class is high in two of the first six features."""
    class_indices = np.arange(n_samples) % 3
    values = np.random.default_rng(seed).normal(8, 1, (n_samples, len(FEATURE_NAMES)))
    values[:, :6] += 5 * (np.arange(6) // 2 == class_indices[:, None])
    ids = [f"<i>試料{seed}{index:03}" for index in range(n_samples)]
    labels = [CLASS_NAMES[class_index] for class_index in class_indices]
    return ids, labels, values.round(4)


def write_samples(path, n_samples=45, seed=0):
    """Write the samples of `make_samples` to `path` as CSV, and return `path`."""
    ids, labels, values = make_samples(n_samples, seed)
    samples = zip(ids, labels, values.tolist(), strict=True)
    rows = [[sample_id, label, *row] for sample_id, label, row in samples]
    path.write_bytes(encode_csv([["id", "label", *FEATURE_NAMES], *rows]))
    return path


def write_samples_without_first_feature(path):
    """Write three unlabeled samples that lack FEATURE_NAMES[0] to `path`, and return `path`."""
    _, _, values = make_samples(3)
    path.write_bytes(encode_csv([FEATURE_NAMES[1:], *values[:, 1:].tolist()]))
    return path


def write_mixed_samples(path):
    """Write labeled samples that have MIXED_STATUSES to `path`, and return `path`."""
    ids, labels, values = make_samples(len(MIXED_STATUSES), seed=1)
    samples = zip(ids, labels, make_mixed_rows(values), strict=True)
    rows = [[sample_id, label, *row] for sample_id, label, row in samples]
    path.write_bytes(encode_csv([["id", "label", *FEATURE_NAMES], *rows]))
    return path
