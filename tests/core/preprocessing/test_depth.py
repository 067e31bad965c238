"""Sequencing depth must not be learnable, and a real signal must remain so."""

import numpy as np
import pytest
from scipy import sparse

from app.core import SampleNormalizer
from app.core.preprocessing.normalization.depth import equalize_depths
from app.core.preprocessing.normalization.fitting import resolve_method
from tests.core.assay_data import (
    make_counts,
    make_intensities,
    make_labels,
    to_proportions,
    train_on_values,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = make_labels(120)
DEPTHS = np.where(LABELS == 0, 0.3, 1)
COUNTS = make_counts(LABELS, effect=0, depths=DEPTHS)
# The mean count, the conversion of the counts, and the training options
SCENARIOS = {
    "dense": (20, np.asarray, {}),
    "sparse": (1, sparse.csr_array, {}),
    "proportions": (2, to_proportions, {}),
    "log counts per million": (2, lambda counts: np.log1p(1e6 * to_proportions(counts)), {}),
    "shallow": (0.15, np.asarray, {}),
    "panel": (5, np.asarray, {"max_features": 20}),
}


def score_scenario(name, effect, seed=0, **options):
    mean_count, convert, scenario_options = SCENARIOS[name]
    counts = make_counts(LABELS, 500, seed, effect, mean_count, DEPTHS)
    model = train_on_values(convert(counts), LABELS, **scenario_options, **options)
    return model.metrics.balanced_accuracy


@pytest.mark.parametrize("name", SCENARIOS)
def test_classes_that_differ_only_in_depth_score_at_chance(name):
    assert score_scenario(name, effect=0, normalization="none") >= 0.7
    # The score of one dataset has a standard deviation of about 0.08.
    assert np.mean([score_scenario(name, effect=0, seed=seed) for seed in range(4)]) <= 0.62


@pytest.mark.parametrize("name", SCENARIOS)
def test_signal_is_learned_despite_a_depth_difference(name):
    assert score_scenario(name, effect=3) >= 0.85


def test_subsampling_equalizes_depth_quantiles():
    thinned = equalize_depths(COUNTS, LABELS, [], seed=0)
    shallow, deep = (np.sort(thinned[label == LABELS].sum(axis=1)) for label in (0, 1))
    np.testing.assert_allclose(deep, shallow, rtol=0.05)
    np.testing.assert_array_equal(thinned[LABELS == 0], COUNTS[LABELS == 0])
    np.testing.assert_array_equal(thinned, thinned.round())
    assert (thinned <= COUNTS).all()


def test_sparse_and_dense_subsampling_agree_and_preserve_other_cells():
    values = COUNTS.copy()
    values[:, 0], values[:, 1] = 2, np.nan
    matrix = sparse.csr_array(values)
    thinned = equalize_depths(matrix, LABELS, [0], seed=0).toarray()
    np.testing.assert_array_equal(thinned, equalize_depths(values, LABELS, [0], seed=0))
    np.testing.assert_array_equal(thinned[:, :2], values[:, :2])
    np.testing.assert_array_equal(matrix.toarray(), values)


def test_equal_depths_are_not_subsampled():
    values = COUNTS.repeat(2, axis=0)
    assert equalize_depths(values, make_labels(len(values)), [], seed=0) is values


def test_one_shallow_row_does_not_lower_the_common_depth():
    counts, labels = COUNTS.copy(), LABELS.copy()
    counts[0], labels[0] = counts[0] // 100, 2
    thinned = equalize_depths(counts, labels, [], seed=0)
    np.testing.assert_array_equal(thinned[labels == 0], counts[labels == 0])


def test_transformer_subsamples_only_in_fit_transform_with_labels():
    normalizer = SampleNormalizer(random_state=0)
    np.testing.assert_array_equal(normalizer.fit_transform(COUNTS) == 0, COUNTS == 0)
    thinned = normalizer.fit_transform(COUNTS, LABELS)
    assert np.count_nonzero(thinned) < np.count_nonzero(COUNTS)
    np.testing.assert_array_equal(normalizer.fit_transform(COUNTS, LABELS), thinned)
    np.testing.assert_array_equal(normalizer.transform(COUNTS) == 0, COUNTS == 0)


def test_proportions_are_subsampled_only_if_they_derive_from_counts():
    proportions = to_proportions(COUNTS)
    assert np.mean(proportions == 0) < 0.1
    assert resolve_method("auto", proportions, []).is_count_data
    assert not resolve_method("auto", to_proportions(make_intensities(LABELS)), []).is_count_data
