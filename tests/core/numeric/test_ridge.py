from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

from app.core.numeric.ridge import (
    CenteredMatrix,
    encode_class_targets,
    solve_ridge_cg,
    solve_ridge_dual,
)


@pytest.mark.parametrize(
    "solve_ridge",
    [solve_ridge_dual, partial(solve_ridge_cg, tolerance=1e-6, max_iterations=200)],
    ids=["dual", "cg"],
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("penalty", [2, 50])
def test_solver_matches_sklearn_for_fixed_penalty(solve_ridge, container, penalty):
    rng = np.random.default_rng(0)
    values = rng.normal(0.5, 1, (40, 90)).astype(np.float32)
    weights = rng.uniform(0.5, 2, 40)
    weights /= weights.mean()
    targets, _ = encode_class_targets(np.arange(40, dtype=np.int32) % 3, weights, 3)
    matrix = CenteredMatrix(container(values), weights)
    coefficients = solve_ridge(matrix, targets * matrix.row_scales, penalty)
    expected = Ridge(penalty).fit(values, targets, weights).coef_.T
    assert coefficients == pytest.approx(expected, abs=1e-5)
