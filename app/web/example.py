"""The example dataset: 30 real features and 1,970 noise features.

The real features are the Breast Cancer Wisconsin (Diagnostic) data of Wolberg, Mangasarian,
Street and Street (UCI Machine Learning Repository, CC BY 4.0), which scikit-learn ships.
"""

import csv
import io
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_breast_cancer

N_TRAINING_SAMPLES = 160
N_TEST_SAMPLES = 40
N_FEATURES = 2000


class ExampleFiles(NamedTuple):
    """Two CSV files with the same columns and disjoint samples."""

    training_csv: bytes
    test_csv: bytes


@cache
def generate_example() -> ExampleFiles:
    source = load_breast_cancer()
    rng = np.random.default_rng(0)
    sample_indices = rng.permutation(len(source.target))[: N_TRAINING_SAMPLES + N_TEST_SAMPLES]
    real_values = source.data[sample_indices]
    # A permuted copy of a real feature keeps its distribution but is independent of the label.
    n_real_features = real_values.shape[1]
    n_noise_features = N_FEATURES - n_real_features
    copied_columns = rng.integers(n_real_features, size=n_noise_features)
    noise_values = rng.permuted(real_values[:, copied_columns], axis=0)

    noise_names = [f"noise {number:04}" for number in range(1, n_noise_features + 1)]
    header = ["sample", "diagnosis", *source.feature_names, *noise_names]
    value_rows = np.hstack([real_values, noise_values]).tolist()
    rows = [
        [f"T{index:03}", source.target_names[source.target[index]], *values]
        for index, values in zip(sample_indices, value_rows, strict=True)
    ]
    return ExampleFiles(
        training_csv=_encode_csv([header, *rows[:N_TRAINING_SAMPLES]]),
        test_csv=_encode_csv([header, *rows[N_TRAINING_SAMPLES:]]),
    )


def _encode_csv(rows: list[list[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue().encode()
