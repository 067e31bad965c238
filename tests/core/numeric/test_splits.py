import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from app.core.numeric.splits import sample_stratified_rows, split_folds

LABEL_GROUP_PAIRS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=2, max_size=60
)


@given(LABEL_GROUP_PAIRS, st.integers(2, 8), st.integers(0, 99))
def test_split_folds_partitions_and_stratifies_rows(pairs, n_folds, seed):
    labels = np.array(pairs)[:, 0]
    all_rows = list(range(len(labels)))
    folds = split_folds(labels, None, n_folds, seed)
    assert sorted(np.concatenate([test for _, test in folds])) == all_rows
    assert all(sorted([*train, *test]) == all_rows for train, test in folds)
    class_counts = np.array([np.bincount(labels[test], minlength=4) for _, test in folds])
    assert np.ptp(class_counts, axis=0).max() <= 1


@given(LABEL_GROUP_PAIRS, st.integers(2, 8), st.integers(0, 99))
def test_train_and_test_groups_are_disjoint(pairs, n_folds, seed):
    labels, groups = np.array(pairs).T
    folds = split_folds(labels, groups, n_folds, seed)
    assert bool(folds) == (len(set(groups)) > 1)
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in folds)


def test_group_folds_are_stratified_and_depend_on_seed():
    groups = np.repeat(np.arange(20), 3)
    labels = groups % 2
    folds = split_folds(labels, groups, 5, seed=0)
    reseeded_folds = split_folds(labels, groups, 5, seed=1)
    assert [np.bincount(labels[test]).tolist() for _, test in folds] == [[6, 6]] * 5
    assert {tuple(test) for _, test in folds} != {tuple(test) for _, test in reseeded_folds}


def test_sample_stratified_rows_preserves_class_proportions():
    labels = np.repeat([0, 1], [900, 100])
    assert np.bincount(labels[sample_stratified_rows(labels, 100, 0)]).tolist() == [90, 10]
    assert sample_stratified_rows(labels, 5000, 0).tolist() == list(range(1000))
