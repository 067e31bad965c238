"""The linear baseline that is fitted on every fold."""

import numpy as np

from app.core.data.types import Float32Array
from app.core.numeric.ridge import encode_class_targets, fit_ridge
from app.core.preprocessing.preprocessor import Preprocessor
from app.core.training.labeled_rows import LabeledRows


def compute_linear_scores(
    train: LabeledRows, test: LabeledRows, preprocessor: Preprocessor, balanced: bool
) -> Float32Array:
    """Fit ridge regression on class indicators, and return its scores for `test`."""
    weights = train.compute_row_weights(balanced)
    targets, priors = encode_class_targets(train.labels, weights, train.n_classes)
    coefficients, intercepts = fit_ridge(train.to_prepared_matrix(preprocessor), targets, weights)
    prepared = test.normalize(train.normalizer).to_prepared_matrix(preprocessor)
    return np.asarray(prepared @ coefficients + intercepts + priors)
