"""Synthetic datasets for measuring how fit time and memory scale with the matrix shape."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import sparse

from app.core.data.types import Matrix, SparseMatrix
from benchmarks.datasets import BenchmarkDataset, DenseDataset

DatasetFactory: TypeAlias = Callable[[], BenchmarkDataset[Matrix]]

TERMS_PER_ROW = 40


def make_dense_dataset(n_rows: int, n_features: int, n_classes: int = 2) -> DenseDataset:
    """Generate Gaussian noise with class means that differ in the first 50 features."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_rows, n_features), np.float32)
    labels = np.arange(n_rows) % n_classes
    class_means = rng.normal(0, 0.3 if n_classes == 2 else 0.7, (n_classes, 50))
    values[:, :50] += class_means[labels]
    return BenchmarkDataset(f"{n_rows:,} x {n_features:,}, {n_classes} classes", values, labels)


def make_text_dataset(n_rows: int, n_terms: int) -> BenchmarkDataset[SparseMatrix]:
    """Generate Zipf-distributed term counts; 20% of the terms have a class-specific rank offset."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % 3
    rows = np.repeat(np.arange(n_rows), TERMS_PER_ROW)
    ranks = (n_terms ** rng.random(len(rows))).astype(int) - 1
    offsets = np.where(rng.random(len(rows)) < 0.2, 100 * labels[rows], 0)
    columns = (ranks + offsets) % n_terms
    counts = np.ones(len(rows), np.float32)
    coordinates = (rows.astype(np.int32), columns.astype(np.int32))
    values = sparse.csr_array((counts, coordinates), shape=(n_rows, n_terms))
    return BenchmarkDataset(f"{n_rows:,} x {n_terms:,} sparse, 3 classes", values, labels)


# The first six form three pairs; in each, the second matrix is ten times the size of the first.
DATASET_FACTORIES: tuple[DatasetFactory, ...] = (
    partial(make_dense_dataset, 100, 20_000),
    partial(make_dense_dataset, 100, 200_000),
    partial(make_dense_dataset, 1000, 20_000),
    partial(make_dense_dataset, 1000, 200_000),
    partial(make_dense_dataset, 5000, 100),
    partial(make_dense_dataset, 50_000, 100),
    partial(make_dense_dataset, 2000, 1000, 100),
    partial(make_text_dataset, 27_000, 16_840),
)
