import numpy as np
from scipy import sparse

from tests.core.estimators.partition.helpers import make_marker_data, make_training_rows


def test_gather_columns_dense_and_sparse():
    values, labels = make_marker_data(20, 9, 2)
    rows = np.array([7, 2, 11])
    columns = np.array([8, 0, 3, 1])
    for matrix in (values, sparse.csr_array(values)):
        block = make_training_rows(matrix, labels).select_rows(rows).gather_columns(columns)
        np.testing.assert_array_equal(block, values[np.ix_(rows, columns)].T)


def test_shards_cover_rows_and_preserve_rare_class_and_class_weights():
    labels = np.repeat([0, 1, 2], [700, 297, 3])
    rows = make_training_rows(np.zeros((1000, 1), np.float32), labels)
    shards = rows.split_into_shards(shard_size=100, max_shards=16, seed=0)
    assert len(np.unique([shard.row_indices for shard in shards])) == 1000
    for shard in shards:
        assert len(set(shard.row_indices)) == len(shard) < 110
        assert np.bincount(shard.labels)[2] == 3
        np.testing.assert_allclose(np.bincount(shard.labels, shard.weights), [70, 29.7, 0.3], 1e-5)


def test_validation_subsample_has_min_rows_per_class():
    rows = make_training_rows(*make_marker_data(1000, 100, 100, markers_per_class=1))
    subsample = rows.subsample_for_validation(n_rows=80, seed=0)
    assert subsample.n_classes == 10
    assert np.bincount(subsample.labels).tolist() == [8] * 10


def test_inner_folds_do_not_split_groups():
    groups = np.arange(60) % 12
    rows = make_training_rows(*make_marker_data(60, 9, 2), groups.astype(str))
    folds = rows.split_into_folds(n_folds=4, seed=0)
    assert len(folds) == 4
    assert not any(set(groups[train]) & set(groups[test]) for train, test in folds)
