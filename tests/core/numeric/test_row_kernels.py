"""The gather, batching and comparison kernels, against NumPy."""

import numpy as np
import pytest
from scipy import sparse

from app.core.data.types import to_dense
from app.core.numeric.comparisons import are_rows_regular, find_narrow_margins
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.kernel_input import apply_in_batches, is_kernel_input

VALUES = np.random.default_rng(0).random((600, 37), np.float32)
LAYOUTS = {
    "row_major": VALUES,
    "column_major": np.asfortranarray(VALUES),
    "read_only": np.frombuffer(VALUES.tobytes(), np.float32).reshape(VALUES.shape),
    "float64": VALUES.astype(np.float64),
    "sparse": sparse.csr_array(VALUES),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_take_dense_columns(layout):
    columns = np.array([36, 0, 5, 5], np.int32)
    cells = take_dense_columns(LAYOUTS[layout], columns)
    assert is_kernel_input(cells)
    np.testing.assert_array_equal(cells, VALUES[:, columns])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row_count", [0, 1, 17, 600])
def test_apply_in_batches(layout, row_count):
    def multiply_rows(rows, factor):
        assert is_kernel_input(rows)
        return rows * factor

    values = LAYOUTS[layout][:row_count]
    np.testing.assert_array_equal(apply_in_batches(multiply_rows, values, 2), 2 * to_dense(values))


@pytest.mark.parametrize("column", [0, 20, 36, slice(None)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0, 3e38])
def test_are_rows_regular(column, value):
    values = VALUES[:3].copy()
    values[2, column] = value
    expected = np.isfinite(values).all() and (values.min(axis=1) < values.max(axis=1)).all()
    assert are_rows_regular(values) == expected


def test_find_narrow_margins():
    votes, probabilities = VALUES[:, :4].copy(), VALUES[:, 4:8].copy()
    min_margins = np.array([0, 0.1, 0.2, 0.4], np.float32)
    runner_up, largest = np.sort(votes)[:, -2:].T
    is_narrow = largest - runner_up < min_margins[votes.argmax(axis=1)]
    expected = is_narrow & (probabilities.max(axis=1) >= 0.9)
    actual = find_narrow_margins(votes, min_margins, probabilities, 0.9)
    np.testing.assert_array_equal(actual, expected)
