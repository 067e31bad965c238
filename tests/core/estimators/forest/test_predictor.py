from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from app.core.estimators.forest.classifier import StratifiedRandomForestClassifier
from app.core.estimators.forest.predictor import Forest

N_FEATURES = 300


@pytest.fixture(scope="module")
def forest():
    X = np.random.default_rng(0).normal(size=(90, N_FEATURES))
    y = np.arange(90) % 3
    X[:, :60] += y[:, None] * 0.5
    return StratifiedRandomForestClassifier(n_estimators=15, random_state=0).fit(X, y).predictor_


@pytest.fixture(scope="module")
def X_test():
    return np.random.default_rng(1).normal(size=(600, N_FEATURES)).astype(np.float32)


def traverse_tree(forest, node, row):
    while node >= 0:
        entries = slice(forest.offsets[node], forest.offsets[node + 1])
        projection = forest.weights[entries] @ row[forest.features[entries]]
        node = forest.children[node, int(projection > forest.thresholds[node])]
    return -1 - node


def test_votes_match_reference_traversal(forest, X_test):
    X = X_test[:80]
    expected = np.array([[traverse_tree(forest, root, row) for root in forest.roots] for row in X])
    assert (forest.predict_per_tree(X) == expected).all()
    assert forest.predict_votes(X) == pytest.approx(np.eye(3)[expected].mean(axis=1))


def test_votes_are_independent_of_batch_size_and_sparsity(forest, X_test):
    votes = forest.predict_votes(X_test)
    assert (votes == np.vstack([forest.predict_votes(row[None]) for row in X_test])).all()
    assert (votes == forest.predict_votes(sparse.csr_array(X_test))).all()
    assert forest.predict_votes(X_test[:0]).shape == (0, 3)


def make_first_element_setter(value):
    def set_first_element(array):
        modified = array.copy()
        modified.flat[0] = value
        return modified

    return set_first_element


@pytest.mark.parametrize(
    ("field", "corrupt_field"),
    [
        ("n_classes", lambda _: 4),
        ("n_classes", float),
        ("roots", lambda roots: roots[:0]),
        ("roots", make_first_element_setter(10**6)),
        ("roots", make_first_element_setter(-4)),
        ("roots", list),
        ("children", make_first_element_setter(0)),
        ("children", make_first_element_setter(-4)),
        ("children", np.ravel),
        ("children", np.asfortranarray),
        ("thresholds", make_first_element_setter(np.nan)),
        ("offsets", make_first_element_setter(-1)),
        ("offsets", lambda offsets: offsets[[0, 2, 1, *range(3, len(offsets))]]),
        ("offsets", lambda offsets: offsets * 2),
        ("features", make_first_element_setter(N_FEATURES)),
        ("features", make_first_element_setter(-1)),
        ("features", lambda features: features[1:]),
        ("weights", make_first_element_setter(np.inf)),
        ("weights", np.float64),
    ],
)
def test_validate_rejects_corrupt_field(forest, field, corrupt_field):
    forest.validate(N_FEATURES, 3)
    corrupt_forest = replace(forest, **{field: corrupt_field(getattr(forest, field))})
    with pytest.raises(ValueError, match=rf"'forest\.{field}'"):
        corrupt_forest.validate(N_FEATURES, 3)


def test_validate_rejects_inconsistent_split_count(forest):
    with pytest.raises(ValueError, match=r"'forest\.offsets' has shape"):
        replace(forest, thresholds=forest.thresholds[1:]).validate(N_FEATURES, 3)


def test_minimal_forest_is_valid():
    forest = Forest.create_minimal()
    forest.validate(1, 2)
    assert forest.predict_votes(np.float32([[0], [2]])).tolist() == [[1, 0], [0, 1]]
