"""The method that `auto` selects for each kind of data."""

import numpy as np
import pytest
from scipy import sparse

from app.core import SampleNormalizer
from app.core.preprocessing.normalization.selection import Selection, select_method
from tests.core.assay_data import (
    make_counts,
    make_intensities,
    make_labels,
    make_log_values,
    make_mixed_units,
    make_spectra,
    to_proportions,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(60)
N_ROWS, N_COLUMNS = SHAPE = (60, 1000)


def make_datasets_by_method():
    rng = np.random.default_rng(0)
    gains = rng.lognormal(0, 0.4, (N_ROWS, 1))
    means = rng.lognormal(3, 1.5, N_COLUMNS) * gains
    counts = rng.negative_binomial(5, 5 / (5 + means))
    sparse_counts = make_counts(LABELS, N_COLUMNS, mean_count=0.5)
    log_values, intensities = make_log_values(LABELS), make_intensities(LABELS)
    mixed_units = make_mixed_units(LABELS)
    return {
        "log": {
            "poisson": rng.poisson(means),
            "poisson with one mean": rng.poisson(20, SHAPE),
            "negative binomial": counts,
            "negative binomial with one mean": rng.negative_binomial(5, 0.1, SHAPE),
            "sparse counts": sparse.csr_array(sparse_counts),
            "proportions": to_proportions(sparse_counts),
            "percentages": 100 * to_proportions(sparse_counts),
            "counts per million": 1e6 * to_proportions(counts),
            "30 columns of counts": counts[:, :30],
            "word counts": rng.poisson(rng.lognormal(-3, 1.5, N_COLUMNS), SHAPE),
            "dense proportions": rng.dirichlet(np.full(N_COLUMNS, 0.5), N_ROWS),
            "intensities": intensities,
            "rounded intensities": (100 * gains * intensities).round(),
            "background-subtracted intensities": intensities - 50,
            "censored intensities": np.where(intensities < 60, np.nan, intensities),
        },
        "snv": {
            "log intensities": log_values,
            "log counts": np.log2(1 + counts),
            "censored log intensities": np.where(log_values < 6, np.nan, log_values),
        },
        "derivative": {"spectra": make_spectra(LABELS)},
        "none": {
            "narrow mixed units": mixed_units[:, :12],
            "wide mixed units": mixed_units,
            "rounded mixed units": mixed_units.round(),
            "centered mixed units": mixed_units - mixed_units.mean(axis=0),
            "table with flags": np.hstack([intensities, rng.integers(0, 2, (N_ROWS, 40))]),
            "skewed mixed units": np.logspace(-2, 4, N_COLUMNS) * rng.lognormal(0, 0.5, SHAPE),
            "sparse log counts": sparse.csr_array(np.log1p(1e4 * to_proportions(sparse_counts))),
            "z-scores": rng.normal(size=SHAPE),
            "genotypes": rng.binomial(2, rng.uniform(0.05, 0.5, N_COLUMNS), SHAPE),
            "pixels": rng.integers(0, 256, SHAPE),
            "methylation": rng.beta(*rng.uniform(0.5, 8, (2, N_COLUMNS)), SHAPE),
            "word indicators": rng.binomial(1, 0.02, SHAPE),
            "zeros": np.zeros(SHAPE),
            "missing values": np.full(SHAPE, np.nan),
        },
    }


@pytest.mark.parametrize(
    ("values", "expected_method"),
    [
        pytest.param(values, method, id=name)
        for method, datasets in make_datasets_by_method().items()
        for name, values in datasets.items()
    ],
)
def test_auto_selects_method(values, expected_method):
    assert SampleNormalizer().fit(values).method_ == expected_method


@pytest.mark.parametrize("n_columns", [20, 40, 80])
@pytest.mark.parametrize("seed", range(5))
def test_small_table_of_overdispersed_counts_has_a_depth(n_columns, seed):
    rng = np.random.default_rng(seed)
    means = rng.permutation(np.geomspace(2, 2000, n_columns)) * np.tile([[1], [2.5]], (15, 1))
    counts = rng.poisson(means * rng.gamma(12, 1 / 12, means.shape)).astype(np.float32)
    assert select_method(counts) == Selection("log", is_count_data=True)


def test_nominal_columns_do_not_affect_selection():
    codes = np.random.default_rng(0).integers(0, 3, (N_ROWS, 40))
    values = np.hstack([codes, make_intensities(LABELS)])
    assert SampleNormalizer(nominal=range(40)).fit(values).method_ == "log"


def test_mixed_units_are_unchanged():
    values = make_mixed_units(LABELS)
    np.testing.assert_array_equal(SampleNormalizer().fit_transform(values, LABELS), values)
