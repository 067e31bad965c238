"""A small simulated dataset for the tests and benchmarks that call the API."""

import csv
import io

import numpy as np

CLASSES = ["007", "=rare", "腫瘍"]
N_FEATURES = 40


def make_feature_names(n_features):
    return [f"gene {number}" for number in range(n_features)]


FEATURE_NAMES = make_feature_names(N_FEATURES)


def make_rows(n_rows, seed, n_features=N_FEATURES):
    """Return rows and labels of three classes, each high in three of the first nine features."""
    class_indices = np.arange(n_rows) % 3
    values = np.random.default_rng(seed).normal(8, 1, (n_rows, n_features))
    values[:, :9] += 3 * (np.arange(9) // 3 == class_indices[:, None])
    return values.round(4).tolist(), [CLASSES[index] for index in class_indices]


def encode_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue().encode()


def make_csv(n_rows=45, seed=0, n_features=N_FEATURES):
    rows, labels = make_rows(n_rows, seed, n_features)
    lines = [[f"s{seed}x{index:03}", labels[index], *row] for index, row in enumerate(rows)]
    return encode_csv([["id", "label", *make_feature_names(n_features)], *lines])
