"""Normalization of a panel, which cannot use columns that the model does not receive."""

import numpy as np

from app.core.data.types import Float64Array, IndexArray, Matrix, to_dense
from app.core.preprocessing.normalization.fitting import fit_normalizer, select_sample_rows
from app.core.preprocessing.normalization.normalizer import Normalizer
from app.core.training.labeled_rows import LabeledRows

# "snv" removes two degrees of freedom from a row, and "log" one. With fewer columns than these,
# that is more signal than noise, so "auto" steps down from "snv" to "log" and then to "none".
_MIN_AUTO_SNV_COLUMNS = 50
_MIN_AUTO_LOG_COLUMNS = 5
# With fewer numeric columns, the method leaves little or no variation, even if the plan names it.
_MIN_COLUMNS = {"log": 2, "snv": 3, "rank": 3}


def normalize_panel_rows(
    requested_method: str, train: LabeledRows, columns: IndexArray, panel_size: int
) -> LabeledRows:
    """Return `columns` of `train`, normalized among themselves as in a panel of `panel_size`."""
    rows = train.select_columns(columns)
    numeric_count = min(panel_size, rows.n_columns - len(rows.nominal_columns))
    method = select_panel_method(requested_method, train.normalizer.method, numeric_count)
    return rows.normalize(fit_normalizer(method, rows.values, rows.nominal_columns))


def compute_gain_responses(normalizer: Normalizer, normalized: Matrix) -> Float64Array:
    """Return the direction that `normalizer` removes from a row, with one entry per column.

    With "log" it is the mean derivative by the log of the gain, which leaves zeros unchanged.
    """
    responses = np.full(normalized.shape[1], float(normalizer.method != "none"))
    if normalizer.method == "log":
        cells = np.nan_to_num(to_dense(normalized[select_sample_rows(*normalized.shape)]))
        responses = (np.sign(cells) * -np.expm1(-abs(cells))).mean(axis=0, dtype=np.float64)
    responses[normalizer.nominal_columns] = 0
    return responses


def select_panel_method(requested_method: str, method: str, numeric_count: int) -> str:
    """Return the method for a panel with `numeric_count` numeric columns.

    `requested_method` is the plan's normalization, which resolved to `method` on all columns.
    """
    if method == "derivative":  # the panel's columns are not adjacent
        method = "snv"
    if method == "snv" and requested_method == "auto" and numeric_count < _MIN_AUTO_SNV_COLUMNS:
        method = "log" if numeric_count >= _MIN_AUTO_LOG_COLUMNS else "none"
    return method if numeric_count >= _MIN_COLUMNS.get(method, 0) else "none"
