from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from app.core.data.types import Columns
from app.core.training.pipeline import train_model
from tests.core.simulated_data import METHODS, make_plan, make_samples


def get_features_by_name(model):
    return {feature.name: feature for feature in model.features.page(model.features.total)}


@pytest.mark.parametrize("method", METHODS)
def test_informative_features_rank_first(method):
    samples = make_samples((30, 30, 30), 100, signal=2.5)
    samples.values[:, 50] = 3
    model = train_model(samples, make_plan(method))
    features = get_features_by_name(model)
    markers = [features[f"gene{index}"] for index in range(9)]
    assert sorted(marker.rank for marker in markers) == list(range(1, 10))
    assert [marker.high_in for marker in markers] == list("AAABBBCCC")
    assert all(marker.stability == 1 and marker.q_value < 1e-6 for marker in markers)
    assert sum(marker.reliance for marker in markers) > 0.3
    assert sum(feature.reliance for feature in features.values()) == pytest.approx(1)
    constant = features["gene50"]
    assert (constant.reliance, constant.high_in, constant.q_value) == (0, None, 1)
    summary = model.features.summary
    assert (summary.n_constant, sum(summary.histogram.counts)) == (1, 100)
    assert (markers[0].stratum == "strong") == (method in ("srf", "auto"))
    assert (markers[0].su is not None) == (method in ("rpe", "auto"))
    assert (summary.subsets is not None) == (method in ("rpe", "auto"))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_statistics_match_scipy_on_input_values(container):
    samples = make_samples((25, 15, 20), signal=1)
    values = np.where(samples.values > 11.2, np.exp(samples.values - 10), 0)
    model = train_model(replace(samples, values=container(values)), make_plan())
    features_by_name = get_features_by_name(model)
    features = [features_by_name[name] for name in samples.columns.names]
    labels = np.array(samples.labels)
    p_values = stats.f_oneway(*(values[labels == name] for name in "ABC")).pvalue
    assert [feature.p_value for feature in features] == pytest.approx(p_values, rel=1e-2)
    q_values = stats.false_discovery_control(p_values)
    assert [feature.q_value for feature in features] == pytest.approx(q_values, rel=1e-2)
    for feature, column in zip(features, values.T, strict=True):
        is_top_class = labels == feature.high_in
        top_mean = column[is_top_class].mean()
        assert top_mean == max(column[labels == name].mean() for name in "ABC")
        squares = sum(column[labels == name].var() * (labels == name).sum() for name in "ABC")
        expected_effect = (top_mean - column[~is_top_class].mean()) / np.sqrt(squares / 57)
        assert feature.effect == pytest.approx(expected_effect, abs=1e-3)


def test_duplicate_feature_is_listed_as_substitute():
    samples = make_samples(signal=2)
    samples.values[np.array(samples.labels) == "A", 0] += 3
    samples.values[:, 40] = samples.values[:, 0]
    features = get_features_by_name(train_model(samples, make_plan("rpe")))
    assert features["gene0"].substitutes[0] == "gene40"
    assert features["gene40"].represented_by == "gene0"
    assert (features["gene0"].subset, features["gene40"].subset) == (1, 2)


@pytest.mark.parametrize("method", METHODS)
def test_substitutes_need_within_class_correlation_and_comparable_effect(method):
    samples = make_samples((60, 60), signal=0)
    values, is_first_class = samples.values, np.array(samples.labels) == "A"
    # Columns 0 to 3 are one marker, its noisy copy, its mirror image and a weaker copy.
    values[:, 1] = values[:, 0] + 0.2 * values[:, 1]
    values[:, 2] = -values[:, 0] + 0.3 * values[:, 2]
    values[:, 3] = values[:, 0]
    values[:, :6] += np.outer(is_first_class, [2, 1.9, -1.9, 1, 8, 8])
    assert np.corrcoef(values.T)[[0, 4], [3, 5]].min() > 0.9
    features = get_features_by_name(train_model(samples, make_plan(method, normalization="none")))
    assert features["gene0"].substitutes == ["gene1", "gene2"]
    assert features["gene4"].substitutes == []  # only the class correlates it with gene5
    for feature in features.values():
        if feature.represented_by:
            marker = features[feature.represented_by]
            assert marker.rank < feature.rank
            assert feature.name in marker.substitutes


def test_chance_correlations_of_few_samples_give_no_substitutes():
    samples = make_samples((4, 4), 300, signal=0)
    samples.values[:4] += 8
    model = train_model(samples, make_plan(normalization="none"))
    assert model.features.summary.n_significant == 300
    assert sum(len(feature.substitutes) for feature in model.features.page(100)) < 15


def test_sparse_duplicate_is_listed_as_substitute():
    samples = make_samples((100, 100), 300, signal=2)
    values = np.where(samples.values > 12.2, samples.values, 0)
    values[:, 40] = 2 * values[:, 0]
    plan = make_plan(normalization="none")
    model = train_model(replace(samples, values=sparse.csr_array(values)), plan)
    assert get_features_by_name(model)["gene0"].substitutes == ["gene40"]


@pytest.mark.parametrize("method", METHODS)
def test_nominal_feature_has_one_row_for_best_level(get_nominal_model, method):
    table = get_nominal_model(method).features
    [feature] = table.page(1)
    assert (feature.name, feature.level, feature.high_in) == ("tissue", "Liver", "A")
    assert table.total == 60
    assert "tissue" not in [feature.represented_by, *feature.substitutes]


def test_validation_rejects_substitute_out_of_range(get_nominal_model):
    table = replace(get_nominal_model("srf").features, substitute_pairs=np.int32([[0, 60]]))
    with pytest.raises(ValueError, match="substitute_pairs"):
        table.validate()


def test_pages_are_in_rank_order(get_nominal_model):
    table = get_nominal_model("srf").features
    features = table.page(1000)
    assert [feature.rank for feature in features] == list(range(1, 61))
    assert table.page(10, 55) == features[55:]
    high_in_b = [feature for feature in features if feature.high_in == "B"]
    assert table.page(3, high_in="B") == high_in_b[:3]
    assert table.page(3, high_in="unknown") == []


@pytest.mark.parametrize("rare_code", [0, 1])
def test_two_level_column_is_described_by_its_rarer_level(rare_code):
    samples = make_samples((20, 20, 20), n_features=5, signal=0)
    samples.values[:, 0] = np.where(np.array(samples.labels) == "C", rare_code, 1 - rare_code)
    samples = replace(samples, columns=Columns(samples.columns.names, {0: ["x", "y"]}))
    [feature] = train_model(samples, make_plan()).features.page(1)
    assert (feature.level, feature.high_in) == ("xy"[rare_code], "C")
