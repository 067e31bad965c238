"""Input validation that the scikit-learn estimators and transformers share."""

from typing import Any

import numpy as np
from scipy import sparse

from app.core.data.types import Matrix

# For `sklearn.utils.validation.validate_data`
VALIDATION_OPTIONS: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": np.float32,
    "ensure_all_finite": "allow-nan",
}


def to_matrix(values: Any) -> Matrix:
    return values if isinstance(values, np.ndarray) else sparse.csr_array(values)
