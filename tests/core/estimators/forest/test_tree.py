"""Each tree is replayed on its bootstrap sample, and each split compared with a NumPy reference."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import linalg, sparse

from app.core.estimators.forest import builder
from app.core.estimators.forest.block import fill_sparse_block, make_training_matrix
from app.core.estimators.forest.class_markers import ClassMarkers, make_empty_markers
from app.core.estimators.forest.discriminant import DiscriminantOptions
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.forest.sampling import (
    FeatureSampler,
    make_bootstrap_sampler,
    sample_bootstrap,
)
from app.core.estimators.forest.workspace import allocate_workspace

RIDGE = 0.1

parametrize_container = pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])


@dataclass
class ReplayedSplit:
    """A stored split and the bootstrap rows that reach it."""

    X: np.ndarray
    y: np.ndarray
    direction: np.ndarray
    threshold: float
    gain: float
    depth: int

    @property
    def is_right(self):
        return self.X @ self.direction > self.threshold


@dataclass
class ReplayedLeaf:
    """A stored leaf and the labels of the bootstrap rows that reach it."""

    predicted_class: int
    y: np.ndarray


@pytest.fixture(autouse=True)
def exact_solver(monkeypatch):
    options = DiscriminantOptions(
        RIDGE, tolerance=1e-5, max_iterations=100, min_relative_weight=0.6
    )
    monkeypatch.setattr(builder, "choose_discriminant_options", lambda *_: options)


def make_data(n_rows, n_features, n_classes=2, density=1.0):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows, dtype=np.int32) % n_classes
    X = rng.normal(size=(n_rows, n_features))
    X += rng.normal(size=(n_classes, n_features))[y] * 0.4
    X *= rng.random(X.shape) < density
    return X.astype(np.float32), y


def replay_trees(X, y, container=np.asfortranarray, n_trees=4, markers=None, **params):
    """Build trees whose subspaces contain every feature; return their splits and leaves."""
    n_features = X.shape[1]
    n_classes = y.max() + 1
    class_weights = np.ones(n_classes)
    features = np.arange(n_features, dtype=np.int32)
    feature_sampler = FeatureSampler(features, n_features, n_features, 0, np.empty(0))
    seeds = np.random.PCG64(0).random_raw(n_trees)
    if markers is None:
        markers = make_empty_markers(n_classes)
    forest_builder = builder.ForestBuilder(
        container(X), y, class_weights, markers, ForestParams(**params).apply_preset(), n_jobs=1
    )
    forest, gains = forest_builder.build_forest(seeds, [feature_sampler])
    forest.validate(n_features, n_classes)
    splits = []
    leaves = []

    def visit_node(node, rows, depth):
        if node < 0:
            leaves.append(ReplayedLeaf(-1 - node, y[rows]))
            return
        entries = slice(forest.offsets[node], forest.offsets[node + 1])
        direction = np.zeros(n_features)
        direction[forest.features[entries]] = forest.weights[entries]
        split = ReplayedSplit(
            X[rows].astype(float), y[rows], direction, forest.thresholds[node], gains[node], depth
        )
        splits.append(split)
        visit_node(forest.children[node, 0], rows[~split.is_right], depth + 1)
        visit_node(forest.children[node, 1], rows[split.is_right], depth + 1)

    bootstrap_sampler = make_bootstrap_sampler(y, class_weights)
    multiplicities = np.empty_like(y)
    for root, seed in zip(forest.roots, seeds, strict=True):
        sample_bootstrap(bootstrap_sampler, np.array([seed]), multiplicities)
        visit_node(root, np.repeat(np.arange(len(y)), multiplicities), 0)
    assert splits
    return splits, leaves


def compute_ridge_covariance(split):
    covariance = np.atleast_2d(np.cov(split.X.T, bias=True))
    rank = min(len(np.unique(split.X, axis=0)) - 1, len(covariance))
    return covariance + RIDGE * np.trace(covariance) / rank * np.eye(len(covariance))


def compute_class_means(split):
    return np.array([split.X[split.y == label].mean(axis=0) for label in np.unique(split.y)])


def compute_absolute_cosine(left, right):
    return abs(left @ right) / np.linalg.norm(left) / np.linalg.norm(right)


def compute_impurity(y):
    return len(y) - (np.bincount(y) ** 2).sum() / max(len(y), 1)


def compute_gain(y, is_right):
    return compute_impurity(y) - compute_impurity(y[is_right]) - compute_impurity(y[~is_right])


def assert_leaves_pure(leaves):
    assert all(set(leaf.y) == {leaf.predicted_class} for leaf in leaves)


@parametrize_container
@pytest.mark.parametrize(("n_rows", "n_features"), [(30, 101), (150, 9), (41, 16), (40, 1)])
def test_oblique_split_matches_ridge_discriminant(n_rows, n_features, container):
    X, y = make_data(n_rows, n_features, density=1 if n_features == 1 else 0.8)
    splits, _ = replay_trees(X, y, container, split="oblique")
    for split in splits:
        means = compute_class_means(split)
        expected = np.linalg.solve(compute_ridge_covariance(split), means[1] - means[0])
        assert compute_absolute_cosine(split.direction, expected) > 0.9999
        assert split.threshold == pytest.approx((means @ split.direction).mean(), 1e-3, 1e-3)


def test_multiclass_leading_matches_first_discriminant_direction():
    X, y = make_data(300, 6, 4)
    X[:, 0] += 2 * np.array([0, 1, 2, 7])[y]
    splits, _ = replay_trees(X, y, preset="paper", max_depth=1)
    for split in splits:
        means = compute_class_means(split)
        between_covariance = np.cov(means.T, fweights=np.bincount(split.y), bias=True)
        _, eigenvectors = linalg.eigh(between_covariance, compute_ridge_covariance(split))
        assert compute_absolute_cosine(split.direction, eigenvectors[:, -1]) > 0.99
        assert split.threshold == pytest.approx((means @ split.direction).mean(), 1e-3, 1e-3)


@parametrize_container
def test_axis_split_maximizes_gini_gain(container):
    X, y = make_data(400, 4, 3, density=0.6)
    splits, _ = replay_trees(X.round(1), y, container, n_trees=1, split="axis")
    for split in splits:
        max_gain = max(
            compute_gain(split.y, column > threshold)
            for column in split.X.T
            for threshold in np.unique(column)
        )
        assert np.count_nonzero(split.direction) == 1
        assert compute_gain(split.y, split.is_right) == pytest.approx(max_gain)


@pytest.mark.parametrize("split_type", ["mixed", "oblique", "axis"])
def test_stored_splits_reproduce_training_partition(split_type):
    X, y = make_data(300, 12, 3)
    X = X.round() * np.float32(0.37) + np.float32(0.1)
    splits, leaves = replay_trees(X, y, split=split_type)
    assert_leaves_pure(leaves)
    expected_gains = [compute_gain(split.y, split.is_right) for split in splits]
    assert [split.gain for split in splits] == pytest.approx(expected_gains)


def test_mixed_split_uses_single_feature_only_for_nonlinear_target():
    X, _ = make_data(300, 8)
    y_interval = (abs(X[:, 3]) < 0.5).astype(np.int32)
    roots, _ = replay_trees(X, y_interval, n_trees=20, max_depth=1)
    assert np.mean([np.flatnonzero(root.direction).tolist() == [3] for root in roots]) > 0.6
    y_linear = (X.sum(axis=1) > 0).astype(np.int32)
    roots, _ = replay_trees(X, y_linear, n_trees=20, max_depth=1)
    assert all(root.direction.all() for root in roots)


@parametrize_container
def test_marker_split_separates_one_class_along_mean_difference(container):
    X, y = make_data(900, 60, 30, density=0.8)
    marker_features = np.arange(60, dtype=np.int32).reshape(30, 2)
    X[np.arange(900)[:, None], marker_features[y]] += 6
    markers = ClassMarkers(marker_features, np.full(30, 2, np.int32))
    splits, leaves = replay_trees(X / 3, y, container, 20, markers)
    assert_leaves_pure(leaves)
    roots = [split for split in splits if split.depth == 0]
    marker_splits = [split for split in roots if np.count_nonzero(split.direction) == 2]
    assert marker_splits
    for split in marker_splits:
        target_class = np.flatnonzero(split.direction)[0] // 2
        features = marker_features[target_class]
        mean_difference = compute_class_means(split)[target_class] - split.X.mean(axis=0)
        cosine = compute_absolute_cosine(split.direction[features], mean_difference[features])
        assert cosine > 0.9999
        assert (split.is_right == (split.y == target_class)).mean() > 0.99


def test_mixed_split_prunes_small_weights():
    splits, _ = replay_trees(*make_data(30, 101), max_depth=1)
    for split in splits:
        means = compute_class_means(split)
        expected = np.linalg.solve(compute_ridge_covariance(split), means[1] - means[0])
        expected *= abs(expected) > 0.6 * np.sqrt(np.mean(expected**2))
        assert compute_absolute_cosine(split.direction, expected) > 0.998
        assert np.count_nonzero(split.direction) == pytest.approx(np.count_nonzero(expected), abs=1)


def test_n_min_limits_splits_and_leaves_predict_majority_class():
    splits, leaves = replay_trees(*make_data(300, 3, 3), n_min=25)
    assert min(len(split.y) for split in splits) >= 25
    for leaf in leaves:
        assert len(leaf.y) < 25 or len(set(leaf.y)) == 1
        assert (leaf.y == leaf.predicted_class).sum() == np.bincount(leaf.y).max()


def test_max_depth_limits_splits():
    splits, _ = replay_trees(*make_data(300, 3, 3), max_depth=3)
    assert max(split.depth for split in splits) == 2


@pytest.mark.parametrize("multiclass", ["random_groups", "leading"])
def test_row_subsampling_retains_rare_classes(monkeypatch, multiclass):
    monkeypatch.setattr("app.core.estimators.forest.workspace._MIN_BLOCK_ROWS", 16)
    X, _ = make_data(3000, 4)
    y = np.zeros(3000, np.int32)
    y[:4] = 1
    y[4:8] = 2
    _, leaves = replay_trees(X, y, multiclass=multiclass)
    assert_leaves_pure(leaves)


@pytest.mark.parametrize(
    ("rows", "subspace"),
    [
        pytest.param(np.arange(2, 60), [31, 4], id="csc"),
        pytest.param([7, 9], np.arange(40)[::-1], id="csr"),
    ],
)
def test_fill_sparse_block_matches_dense_submatrix(rows, subspace):
    X, _ = make_data(60, 40, density=0.3)
    matrix = make_training_matrix(sparse.csr_array(X))
    rows = np.array(rows, np.int32)
    subspace = np.array(subspace, np.int32)
    workspace = allocate_workspace(matrix, len(subspace))
    workspace.feature_to_column[subspace] = np.arange(len(subspace))
    block = workspace.block
    shape = fill_sparse_block(matrix, rows, subspace, workspace.feature_to_column, block)
    entries = slice(shape.n_entries)
    actual = np.zeros((len(rows), len(subspace)))
    actual[block.entry_rows[entries], block.entry_columns[entries]] = block.values[entries]
    assert (actual == X[np.ix_(rows, subspace)]).all()
