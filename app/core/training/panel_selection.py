"""Chooses the columns of a panel, from their values as the panel's model will receive them."""

from itertools import islice

import numpy as np

from app.core.data.types import IndexArray, Int32Array, to_dense
from app.core.numeric.levels import number_within_levels, shuffle_within_levels
from app.core.numeric.splits import space_indices
from app.core.numeric.univariate import compute_spread_f_ratios
from app.core.preprocessing.fitting import fit_preprocessor
from app.core.training.forward_selection import select_forward
from app.core.training.labeled_rows import LabeledRows
from app.core.training.panel_normalization import compute_gain_responses, normalize_panel_rows
from app.core.training.plan import Plan

_MAX_STEPS = 200
_TOP_CANDIDATE_COUNT = 500
# Lower-ranked columns can cancel noise, and the top ones may all belong to one redundant block.
_SPACED_CANDIDATE_COUNT = 500
_MAX_PREPARED_COLUMNS = 3000  # a nominal column has one per level
_MAX_ROWS = 4000


def order_panel_columns(
    plan: Plan, train: LabeledRows, ranked_columns: IndexArray, panel_size: int
) -> IndexArray:
    """Reorder `ranked_columns` so that the first `panel_size` are the panel.

    Up to `_MAX_STEPS` columns are selected jointly. The others follow in their original order.
    """
    top_columns, other_columns = np.split(ranked_columns, [_TOP_CANDIDATE_COUNT])
    spaced_columns = other_columns[space_indices(len(other_columns), _SPACED_CANDIDATE_COUNT)]
    candidates = np.concatenate([top_columns, spaced_columns])
    selected = _select_columns(plan, train, candidates, panel_size)
    return np.concatenate([selected, ranked_columns[~np.isin(ranked_columns, selected)]])


def _select_columns(
    plan: Plan, train: LabeledRows, candidates: IndexArray, panel_size: int
) -> IndexArray:
    """Return at most `panel_size` of `candidates`, in the order of their selection."""
    sample = train.select_rows(_sample_rows(train.labels, plan.seed))
    rows = normalize_panel_rows(plan.normalization, sample, candidates, panel_size)
    values = rows.to_matrix()
    classes, class_indices = np.unique(rows.labels, return_inverse=True)
    labels = class_indices.astype(np.int32)
    preprocessor, prepared = fit_preprocessor(
        values, rows.nominal_columns, plan.params.log_transform, soften_tails=True, labels=labels
    )
    if not prepared.shape[1]:
        return candidates[:0]
    f_ratios = compute_spread_f_ratios(prepared, labels)
    kept = np.argsort(-f_ratios, kind="stable")[:_MAX_PREPARED_COLUMNS]
    source = preprocessor.source[kept]
    class_weights = np.bincount(train.labels, train.compute_row_weights(plan.is_balanced))
    steps = select_forward(
        to_dense(prepared[:, kept]),
        labels,
        class_weights[classes].astype(np.float64),
        compute_gain_responses(rows.normalizer, values)[source] * preprocessor.scale[kept],
        train.n_columns,
    )
    selected: dict[int, None] = {}  # an ordered set: the levels of a nominal column count once
    for index in islice(steps, _MAX_STEPS):
        selected[source[index]] = None
        if len(selected) == panel_size:
            break
    return candidates[list(selected)]


def _sample_rows(labels: Int32Array, seed: int) -> IndexArray:
    """Sample at most `_MAX_ROWS` rows, ascending. Large classes are reduced first."""
    order = shuffle_within_levels(labels, np.random.default_rng(seed))
    indices_in_class = number_within_levels(labels[order])
    return np.sort(order[np.argsort(indices_in_class, kind="stable")[:_MAX_ROWS]])
