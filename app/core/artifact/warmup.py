"""Compiles the prediction kernels, or loads them from the cache, before the first request."""

import numpy as np
from scipy import sparse

from app.core.checks.distance import ClassDistance
from app.core.checks.scale import ScaleCheck
from app.core.estimators.calibration import Calibration
from app.core.estimators.registry import METHODS
from app.core.numeric.comparisons import are_rows_regular, count_ordered_pairs, find_narrow_margins
from app.core.preprocessing.normalization.fitting import fit_normalizer
from app.core.preprocessing.preprocessor import Preprocessor
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS


def warm_up_prediction() -> None:
    row = np.ones((1, 1), np.float32)
    ScaleCheck.fit(row, []).find_outliers(row)
    are_rows_regular(row)
    find_narrow_margins(row, row[0], row, 1.0)
    count_ordered_pairs(row)
    ClassDistance.fit(row, np.zeros(1, np.int32)).compute_distances(row)
    wide_row = np.ones((1, 8), np.float32)
    for name in NORMALIZATION_DESCRIPTIONS:
        fit_normalizer(name, wide_row).transform(wide_row)
    for values in (row, sparse.csr_array(row)):
        prepared = Preprocessor.create_minimal().transform(values)
        for method in METHODS.values():
            Calibration().apply(method.predictor_type.create_minimal().predict_votes(prepared))
