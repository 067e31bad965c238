"""Subspace sizes, feature sampling and bootstrap sampling."""

import numpy as np
import pytest

from app.core.estimators.forest.block import NO_INDEX
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.forest.sampling import (
    clear_subspace,
    make_bootstrap_sampler,
    sample_bootstrap,
    sample_subspace,
)
from app.core.estimators.forest.strata import Strata, make_feature_sampler, make_feature_samplers
from app.core.numeric.jit import kernel


def make_params(**params):
    return ForestParams(**params).apply_preset()


def make_strata(n_strong, n_features, n_rows=100):
    scores = np.linspace(2, 1, n_features)
    return Strata(scores / scores.sum(), 0.0, n_rows).select_top_features(n_strong)


@kernel()
def sample_subspaces(sampler, n_features, n_subspaces):
    random_state = np.ones(1, np.uint64)
    feature_to_column = np.full(n_features, NO_INDEX, np.int32)
    subspace_size = sampler.strong_sample_size + sampler.weak_sample_size
    subspaces = np.empty((n_subspaces, subspace_size), np.int32)
    for subspace in subspaces:
        n_columns = sample_subspace(sampler, random_state, subspace, feature_to_column)
        clear_subspace(subspace, feature_to_column, n_columns)
    return subspaces


def sample_multiplicities(labels, class_weights):
    sampler = make_bootstrap_sampler(labels, np.array(class_weights))
    multiplicities = np.empty_like(labels)
    sample_bootstrap(sampler, np.ones(1, np.uint64), multiplicities)
    return multiplicities


@pytest.mark.parametrize(
    ("subspace", "expected"),
    [
        ("log2", (2, 9)),
        ("10L", (22, 88)),
        ("sqrt", (6, 26)),
        (50, (10, 40)),
        (0.25, (50, 200)),
        (2, (1, 1)),
        (5000, (200, 800)),
        ("adaptive", (55, 13)),
    ],
)
def test_subspace_sample_sizes(subspace, expected):
    sampler = make_feature_sampler(make_strata(200, 1000), make_params(subspace=subspace))
    assert (sampler.strong_sample_size, sampler.weak_sample_size) == expected


def test_adaptive_threshold_varies_strong_stratum_size():
    strata = make_strata(500, 10_000)
    strata.informativeness[:3] *= 1000

    def get_strong_counts(**params):
        samplers = make_feature_samplers(strata, make_params(**params))
        return [sampler.n_strong for sampler in samplers]

    assert get_strong_counts() == [500, 500, 1500, 38, 5]
    assert max(get_strong_counts(strata="strong_only")) == 500
    assert get_strong_counts(threshold="fdr") == [500]


@pytest.mark.parametrize(
    ("params", "strong_probability", "weak_probability"),
    [
        ({}, 3 / 6, 1 / 14),
        ({"sampling": "uniform"}, 0.2, 0.2),
        ({"strata": "strong_only"}, 4 / 6, 0),
    ],
)
def test_sampling_is_uniform_within_stratum_and_without_replacement(
    params, strong_probability, weak_probability
):
    sampler = make_feature_sampler(make_strata(6, 20, n_rows=20), make_params(**params))
    subspaces = sample_subspaces(sampler, 20, 20_000)
    assert (np.diff(np.sort(subspaces)) > 0).all()
    frequencies = np.bincount(subspaces.ravel(), minlength=20) / len(subspaces)
    expected = [strong_probability] * 6 + [weak_probability] * 14
    assert frequencies == pytest.approx(expected, abs=0.015)


def test_weighted_sampling_is_proportional_to_informativeness():
    informativeness = np.array([0.5, 0.0, 0.3, 0.15, 0.05])
    params = make_params(sampling="weighted", subspace=5)
    sampler = make_feature_sampler(Strata(informativeness, 0.2, 10), params)
    subspaces = sample_subspaces(sampler, 5, 20_000)
    assert (np.sort(subspaces) == np.arange(5)).all()
    first_column_frequencies = np.bincount(subspaces[:, 0], minlength=5) / len(subspaces)
    assert first_column_frequencies == pytest.approx(informativeness, abs=0.015)


def test_bootstrap_class_sizes_follow_class_weights():
    labels = np.repeat(np.int32([1, 0]), [9000, 1000])
    multiplicities = sample_multiplicities(labels, [1.0, 1.0])
    assert multiplicities.sum() == 10_000
    assert (multiplicities == 0).mean() == pytest.approx(1 / np.e, abs=0.015)
    multiplicities = sample_multiplicities(labels, [9.0, 1.0])
    assert np.bincount(labels, multiplicities).tolist() == [1000, 1000]
    labels[9002:] = 1
    multiplicities = sample_multiplicities(labels, [4999.0, 1.0])
    assert np.bincount(labels, multiplicities) == pytest.approx([5000**0.5] * 2, abs=1)
